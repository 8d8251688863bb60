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

    @abstractmethod
    def prepare(self) -> None:
        """Check that this is a store of our layout, creating it if the place is empty."""

    def close(self) -> None:
        """Close the connection, if the driver has one of its own."""

    @abstractmethod
    def acquire(self, thread: str, seconds: float, attempt: str) -> int:
        """`attempt` is unique to one call of `Backend.acquire`, so a retry can recognise its own lease."""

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
    `Driver.run_all` together. `cleanup` is called last, once every driver is closed.
    """

    label: str
    connect: Callable[[], Driver]
    writers: int
    readers: int
    group_commit: bool = False
    is_local: bool = False
    cleanup: Callable[[], None] = lambda: None
