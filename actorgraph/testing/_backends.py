"""The conformance suite for a `Backend`. The docstring of each check is the rule it enforces."""

import inspect
import os
from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager, AsyncExitStack, suppress
from typing import Any

import trio

from actorgraph import StoreError, ThreadBusy
from actorgraph._actors.exception_groups import first_error
from actorgraph.stores import Backend, Head, Lease

_LONG, _BRIEF = 120.0, 0.05  # leases, in seconds
_WAIT_SECONDS = 20.0
_IDS = ["../x", "a/b", "A", "a", "a_b", "a ", "a:b", "线程", "\U0001f600", "\uffff", "é", "e\u0301", ".", "\n", "\\"]
_IDS += ["%", "%25", "*", "?", "'", '"', "{}", "[a]", "1", "01", "1.0"]


class _Trial:
    """A backend, and thread ids that nobody else uses."""

    def __init__(self, backend: Backend) -> None:
        self.backend = backend
        self.thread = f"check-{os.urandom(8).hex()}"
        self.leases: dict[str, Lease] = {}

    async def acquire(self, thread: str | None = None, seconds: float = _LONG) -> Lease:
        lease = self.leases[thread or self.thread] = await self.backend.acquire(thread or self.thread, seconds)
        return lease

    async def fill(self, count: int, thread: str | None = None, seconds: float = _LONG) -> Lease:
        lease = await self.acquire(thread, seconds)
        for position, record in enumerate(_records(count)):
            await self.backend.append(thread or self.thread, lease, position, record, None if position else b"summary")
        return lease

    async def take_over(self) -> Lease:
        # By tries, not by time: under a mock clock, sleeping does not move a real store's clock.
        for _ in range(10_000):
            with suppress(ThreadBusy):
                return await self.acquire()
            await trio.sleep(0.001)
        raise AssertionError("a lease did not lapse")

    async def read(self, start: int = 0, thread: str | None = None) -> list[bytes]:
        records: list[bytes] = []
        while page := await self.backend.read(thread or self.thread, start + len(records), 50):
            records += page
            _require(len(records) < 10_000, "read never reached the end")
        return records

    async def head(self) -> Head:
        head = await self.backend.head(self.thread)
        if head is None:
            raise AssertionError("head returned None for a thread with records")
        return head

    async def holds(self, records: list[bytes], summary: bytes = b"summary", first: int = 0) -> None:
        head = await self.head()
        expected = (self.thread, first, first + len(records), summary)
        _equal((head.thread, head.first, head.end, head.summary), expected, "head's (thread, first, end, summary)")
        _equal(await self.read(first), records, "the records")

    async def listed(self, page_size: int) -> list[str]:
        threads: list[str] = []
        while page := await self.backend.heads(threads[-1] if threads else None, page_size):
            _require(len(page) <= page_size, "heads returned more than its limit")
            threads += [head.thread for head in page]
            _require(len(set(threads)) == len(threads), "heads listed a thread twice")
        return [thread for thread in threads if thread in self.leases]

    async def check_refused(self, lease: Lease, end: int) -> None:
        backend, thread = self.backend, self.thread
        await _refused(backend.append(thread, lease, end, b"late", b"late"), "append with an old lease")
        await _refused(backend.renew(thread, lease, _LONG), "renew with an old lease")
        await _refused(backend.trim(thread, lease, end), "trim with an old lease")
        await _refused(backend.delete(thread, lease), "delete with an old lease")

    async def clean_up(self) -> None:
        for thread, lease in self.leases.items():
            await self.backend.release(thread, lease)
            await self.backend.delete(thread, await self.backend.acquire(thread, _LONG))


def _records(count: int) -> list[bytes]:
    return [b"record %d" % position for position in range(count)]


def _require(condition: object, problem: str) -> None:
    if not condition:
        raise AssertionError(problem)


def _equal(found: object, expected: object, what: str) -> None:
    if found != expected:
        raise AssertionError(f"{what}: expected {expected!r:.200}, found {found!r:.200}")


async def _refused(call: Awaitable[object], what: str, kind: type[Exception] = StoreError) -> Any:
    try:
        await call
    except kind as error:
        return error
    raise AssertionError(f"{what} did not raise {kind.__name__}")


async def _empty(t: _Trial) -> None:
    """A thread without records has no head, reads as empty and is not listed, even while it is leased."""
    for _ in range(2):
        _equal(await t.backend.head(t.thread), None, "head")
        _equal(await t.backend.read(t.thread, 0, 10), [], "read")
        _equal(await t.listed(100), [], "heads")
        if not t.leases:
            await t.acquire()


async def _round_trip(t: _Trial) -> None:
    """Records come back as the same bytes, in order, from any position and within the limit."""
    records = [b"", b"\0", bytes(range(256)), b"\r\n", os.urandom(1 << 20), b"same", b"same", *_records(10)]
    lease = await t.acquire()
    for position, record in enumerate(records):
        await t.backend.append(t.thread, lease, position, record, b"\0\xff")
    await t.holds(records, b"\0\xff")
    for start in (0, 5, len(records) - 1):
        page = await t.backend.read(t.thread, start, 3)
        _require(1 <= len(page) <= 3, f"read returned {len(page)} records for a limit of 3")
        _require(all(type(record) is bytes for record in page), "read returned something other than bytes")
        _equal(page, records[start : start + len(page)], f"read from {start}")
    _equal(await t.backend.read(t.thread, len(records) + 5, 3), [], "read past the end")


async def _summaries(t: _Trial) -> None:
    """The summary starts empty, None keeps it, and any bytes replace it."""
    lease = await t.acquire()
    steps = [(None, b""), (b"one", b"one"), (None, b"one"), (b"two", b"two"), (b"", b""), (None, b"")]
    for position, (given, expected) in enumerate(steps):
        await t.backend.append(t.thread, lease, position, b"x", given)
        await t.holds([b"x"] * (position + 1), expected)


async def _positions(t: _Trial) -> None:
    """An append at any position but the end is refused, and changes nothing."""
    lease = await t.fill(3)
    for position in (-1, 0, 2, 4):
        await _refused(t.backend.append(t.thread, lease, position, b"other", b"other"), f"append at {position} of 3")
    await t.holds(_records(3))


async def _repeats(t: _Trial) -> None:
    """Repeating an append succeeds and writes nothing, but only under the lease that made it."""
    lease = await t.fill(2)
    await t.backend.append(t.thread, lease, 2, _records(3)[2], b"newer")
    await t.backend.append(t.thread, lease, 2, _records(3)[2], b"newer")
    await t.backend.append(t.thread, lease, 0, _records(3)[0], b"summary")
    await t.holds(_records(3), b"newer")
    await t.backend.release(t.thread, lease)
    await _refused(t.backend.append(t.thread, await t.acquire(), 2, _records(3)[2], None), "another lease's repeat")


async def _exclusion(t: _Trial) -> None:
    """A held thread raises ThreadBusy with the time left, which head also reports."""
    lease = await t.fill(1)
    busy = await _refused(t.backend.acquire(t.thread, _LONG), "a second acquire", ThreadBusy)
    for left in (busy.retry_after, (await t.head()).leased_for):
        _require(_LONG / 4 < left <= _LONG + 1, f"a fresh lease of {_LONG} s has {left} s left")
    await t.backend.release(t.thread, lease)
    _equal((await t.head()).leased_for, 0.0, "leased_for after a release")


async def _release(t: _Trial) -> None:
    """A released lease can do nothing, and the next one has a greater token."""
    old = await t.fill(2)
    await t.backend.release(t.thread, old)
    await t.check_refused(old, 2)
    _require((await t.acquire()).token > old.token, "the token did not grow")
    await t.backend.release(t.thread, old)
    await _refused(t.backend.acquire(t.thread, _LONG), "acquire after an old lease's release", ThreadBusy)
    await t.holds(_records(2))


async def _fencing(t: _Trial) -> None:
    """A lease lapses, and once another holder has taken over, the old one cannot write."""
    old = await t.fill(2, seconds=_BRIEF)
    new = await t.take_over()
    _require(new.token > old.token, "the token did not grow")
    await t.check_refused(old, 2)
    await t.backend.append(t.thread, new, 2, _records(3)[2], None)
    await t.holds(_records(3))


async def _renewal(t: _Trial) -> None:
    """A lease that lapsed but was not taken can still write, and renew extends it."""
    lease = await t.fill(1, seconds=_BRIEF)
    await trio.sleep(2 * _BRIEF)
    await t.backend.append(t.thread, lease, 1, _records(2)[1], None)
    await t.backend.renew(t.thread, lease, _LONG)
    await _refused(t.backend.acquire(t.thread, _LONG), "acquire after a renew", ThreadBusy)


async def _races(t: _Trial) -> None:
    """Of concurrent acquires of a thread, or appends at one position, exactly one succeeds."""
    leases: list[Lease] = []
    written: list[bytes] = []

    async def acquire() -> None:
        with suppress(ThreadBusy):
            leases.append(await t.acquire())

    async def append(record: bytes) -> None:
        with suppress(StoreError):
            await t.backend.append(t.thread, leases[0], 0, record, record)
            written.append(record)

    async with trio.open_nursery() as nursery:
        for _ in range(8):
            nursery.start_soon(acquire)
    _equal(len(leases), 1, "successful acquires")
    async with trio.open_nursery() as nursery:
        for record in _records(8):
            nursery.start_soon(append, record)
    _equal(len(written), 1, "successful appends")
    await t.holds(written, written[0])


async def _independence(t: _Trial) -> None:
    """Concurrent appends to different threads each succeed or fail alone."""

    async def write(thread: str) -> None:
        lease = await t.acquire(thread)
        for position, record in enumerate(_records(4)):
            await t.backend.append(thread, lease, position, record, None)
            await _refused(t.backend.append(thread, lease, 9, b"x", None), "append past the end")
        _equal(await t.read(0, thread), _records(4), "the records")

    async with trio.open_nursery() as nursery:
        for number in range(10):
            nursery.start_soon(write, f"{t.thread}-{number}")


async def _ids(t: _Trial) -> None:
    """Any text is a thread id, different ids are different threads, and heads pages through each once."""
    threads = [t.thread + text for text in _IDS] + [text + t.thread for text in ("\x1f", "../", "/")]
    threads += [t.thread.ljust(511, "\U0001f600") + last for last in "ab"]
    for thread in threads:
        await t.backend.append(thread, await t.acquire(thread), 0, thread.encode(), thread.encode())
    for thread in threads:
        _equal(await t.read(0, thread), [thread.encode()], f"the records of {thread!r:.60}")
        head = await t.backend.head(thread)
        _equal(head and (head.thread, head.summary), (thread, thread.encode()), "head's (thread, summary)")
    listed = await t.listed(7)
    _equal(sorted(listed), sorted(threads), "the threads listed")
    _equal(await t.listed(1000), listed, "the order with another page size")


async def _trimming(t: _Trial) -> None:
    """Trim drops only the records before its position, which then cannot be read."""
    lease = await t.fill(6)
    for first in (4, 4, 2):
        await t.backend.trim(t.thread, lease, first)
    await _refused(t.backend.trim(t.thread, lease, 7), "trim past the end")
    await _refused(t.backend.read(t.thread, 3, 10), "read of a trimmed record")
    await t.holds(_records(6)[4:], first=4)
    await t.backend.trim(t.thread, lease, 6)
    await t.holds([], first=6)
    await t.backend.append(t.thread, lease, 6, b"more", None)
    await t.holds([b"more"], first=6)


async def _deletion(t: _Trial) -> None:
    """Delete removes one thread entirely and releases its lease, and tokens go on growing."""
    await t.fill(2, other := f"{t.thread}-other")
    old = await t.fill(3)
    await t.backend.trim(t.thread, old, 1)
    await t.backend.delete(t.thread, old)
    _equal((await t.backend.head(t.thread), await t.read()), (None, []), "head and records after a delete")
    _equal((await t.listed(100), await t.read(0, other)), ([other], _records(2)), "the threads that are left")
    await _refused(t.backend.append(t.thread, old, 0, b"late", None), "append with the lease that deleted")
    new = await t.acquire()
    _require(new.token > old.token, "the token did not grow")
    await t.check_refused(old, 0)
    await t.backend.append(t.thread, new, 0, b"anew", None)
    await t.holds([b"anew"], b"")


async def _waiting(t: _Trial) -> None:
    """Wait returns once its record exists or its time is up, and can be cancelled."""
    lease = await t.fill(1)
    with trio.move_on_after(_WAIT_SECONDS) as timeout:
        await t.backend.wait(t.thread, 0, 10 * _WAIT_SECONDS)
        await t.backend.wait(t.thread, 1, 0.01)
        with trio.move_on_after(0.01):
            await t.backend.wait(t.thread, 1, 10 * _WAIT_SECONDS)
        async with trio.open_nursery() as nursery:
            for _ in range(3):
                nursery.start_soon(t.backend.wait, t.thread, 1, 10 * _WAIT_SECONDS)
            await trio.sleep(0.01)
            await t.backend.append(t.thread, lease, 1, b"x", None)
    _require(not timeout.cancel_called, f"it was still blocked after {_WAIT_SECONDS} s")


_CHECKS = (
    _empty,
    _round_trip,
    _summaries,
    _positions,
    _repeats,
    _exclusion,
    _release,
    _fencing,
    _renewal,
    _races,
    _independence,
    _ids,
    _trimming,
    _deletion,
    _waiting,
)


async def check_backend(
    factory: Callable[[], AbstractAsyncContextManager[Backend] | Awaitable[Backend] | Backend],
) -> None:
    """Check a backend against the rules of `Backend`, and raise `AssertionError` naming the first that it breaks.

    `factory` takes no arguments and gives a backend, or an async context manager that yields one, such as
    `lambda: open_backend(url)`. It is called once. The checks take a few seconds, use thread ids of their own, and
    delete those threads when they pass. They cannot tell whether a write would survive a crash.
    """
    async with AsyncExitStack() as stack:
        made: Any = factory()
        if hasattr(made, "__aenter__"):
            made = await stack.enter_async_context(made)
        elif inspect.isawaitable(made):
            made = await made
        failure = await _first_failure(made)
    # Raised out here, where no nursery of the backend's can wrap it in a group.
    if failure is not None:
        raise failure


async def _first_failure(backend: Backend) -> AssertionError | None:
    for check in _CHECKS:
        trial = _Trial(backend)
        try:
            await check(trial)
            await trial.clean_up()
        except Exception as error:
            cause = first_error(error)
            seen = str(cause) if isinstance(cause, AssertionError) else f"it raised {cause!r}"
            failure = AssertionError(f"The backend breaks this rule: {check.__doc__ or check.__name__}\nHere, {seen}.")
            failure.__cause__ = error
            return failure
    return None
