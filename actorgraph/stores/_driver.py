"""What a persistent store implements: the calls of `Backend`, as blocking methods."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import attrs

from actorgraph._errors import StoreError
from actorgraph.stores._backend import Head
from actorgraph.stores._index import IndexDriver

T = TypeVar("T")
Work = Callable[["Driver"], T]


class Unreachable(StoreError):
    """The server does not answer. Calls queued behind the one that found out fail with it, not one by one."""


class Job:
    """Some work and, once it is done, its `error` or else its `value`."""

    __slots__ = ("error", "value", "work")
    work: Work[Any]
    error: Exception | None
    value: Any


@attrs.define
class Acquire:
    thread: str
    seconds: float
    attempt: str

    def __call__(self, driver: "Driver") -> tuple[int, Head | None]:
        return driver.acquire_with_head(self.thread, self.seconds, self.attempt)


@attrs.define
class Append:
    thread: str
    token: int
    position: int
    record: bytes
    summary: bytes | None

    @property
    def changes_index(self) -> bool:
        return self.summary is not None or not self.position

    def __call__(self, driver: "Driver") -> None:
        driver.append(self.thread, self.token, self.position, self.record, self.summary)


@attrs.define
class Release:
    thread: str
    token: int

    def __call__(self, driver: "Driver") -> None:
        driver.release(self.thread, self.token)


Request = Acquire | Append | Release
"""The work that every run does. It is data, so that a driver can send that of many threads as one statement."""

NOT_DONE: Any = object()


class Driver(IndexDriver):
    """One OS thread's access to a store. Creating it does no I/O.

    The methods named as on `Backend` follow its rules, and are only ever called from inside `run`.
    """

    @abstractmethod
    def run(self, work: Work[T]) -> T:
        """Do `work`, connecting first if need be, and turn the failures of the layer below into `StoreError`."""

    def run_all(self, jobs: Sequence[Job]) -> None:
        """Do each job. Never raises."""
        for job in jobs:
            try:
                job.value, job.error = self.run(job.work), None
            except Exception as error:
                job.error = error

    def run_batch(self, jobs: Sequence[Job]) -> None:
        """Do together those `Request`s that succeed at once, and give the others the value `NOT_DONE`. Never raises."""
        for job in jobs:
            job.value = NOT_DONE

    @abstractmethod
    def prepare(self) -> None:
        """Check that this is a store of our layout, creating it if the place is empty."""

    def close(self) -> None:
        """Close the connection, if the driver has one of its own."""

    @abstractmethod
    def acquire(self, thread: str, seconds: float, attempt: str) -> int:
        """`attempt` is unique to one call of `Backend.acquire`, so a retry can recognise its own lease."""

    def acquire_with_head(self, thread: str, seconds: float, attempt: str) -> tuple[int, Head | None]:
        """As `acquire`, with the thread's head if that comes at no cost. A new thread's has the end 0."""
        return self.acquire(thread, seconds, attempt), None

    @abstractmethod
    def renew(self, thread: str, token: int, seconds: float) -> None: ...

    @abstractmethod
    def release(self, thread: str, token: int) -> None: ...

    @abstractmethod
    def append(self, thread: str, token: int, position: int, record: bytes, summary: bytes | None) -> None: ...

    @abstractmethod
    def read(self, thread: str, start: int, limit: int) -> list[bytes]: ...

    @abstractmethod
    def head(self, thread: str) -> Head | None: ...

    @abstractmethod
    def ends(self, threads: Sequence[str]) -> dict[str, int]:
        """The end of each thread, cheaply. Unknown ones may be left out."""

    @abstractmethod
    def trim(self, thread: str, token: int, first: int) -> None: ...

    @abstractmethod
    def delete(self, thread: str, token: int) -> None: ...


@attrs.frozen
class Setup:
    """How to run one store. `label` names it in messages, and holds no password.

    `writers` and `readers` are the most OS threads of each kind. With `group_commit`, the queued writes go to
    `Driver.run_all` together. With `batches`, one more OS thread first gives the queued `Request`s to
    `Driver.run_batch`. `cleanup` is called last, once every driver is closed.
    """

    label: str
    connect: Callable[[], Driver]
    writers: int
    readers: int
    group_commit: bool = False
    batches: bool = False
    is_local: bool = False
    cleanup: Callable[[], None] = lambda: None
