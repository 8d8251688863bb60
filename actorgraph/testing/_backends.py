"""The conformance suite for a `Backend`. The docstring of each check is the rule it enforces."""

import inspect
import os
from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager, AsyncExitStack, suppress
from typing import Any

import trio

from actorgraph import StoreError, ThreadBusy
from actorgraph._actors.exception_groups import first_error
from actorgraph._bridge.entry import bridged
from actorgraph.stores import Backend, Lease
from actorgraph.stores._query import has_index
from actorgraph.testing._indexes import INDEX_CHECKS
from actorgraph.testing._trial import LONG, Trial, equal, refused, require, sample_records

_BRIEF = 0.05  # A lease that soon lapses, in seconds.
_WAIT_SECONDS = 20.0
_IDS = ["../x", "a/b", "A", "a", "a_b", "a ", "a:b", "线程", "\U0001f600", "\uffff", "é", "e\u0301", ".", "\n", "\\"]
_IDS += ["%", "%25", "*", "?", "'", '"', "{}", "[a]", "1", "01", "1.0"]


async def _empty(t: Trial) -> None:
    """A thread without records has no head, reads as empty and is not listed, even while it is leased."""
    for _ in range(2):
        equal(await t.backend.head(t.thread), None, "head")
        equal(await t.backend.read(t.thread, 0, 10), [], "read")
        equal(await t.listed(100), [], "heads")
        if not t.leases:
            await t.acquire()


async def _round_trip(t: Trial) -> None:
    """Records come back as the same bytes, in order, from any position and within the limit."""
    records = [b"", b"\0", bytes(range(256)), b"\r\n", os.urandom(1 << 20), b"same", b"same", *sample_records(10)]
    lease = await t.acquire()
    for position, record in enumerate(records):
        await t.backend.append(t.thread, lease, position, record, b"\0\xff")
    await t.holds(records, b"\0\xff")
    for start in (0, 5, len(records) - 1):
        page = await t.backend.read(t.thread, start, 3)
        require(1 <= len(page) <= 3, f"read returned {len(page)} records for a limit of 3")
        require(all(type(record) is bytes for record in page), "read returned something other than bytes")
        equal(page, records[start : start + len(page)], f"read from {start}")
    equal(await t.backend.read(t.thread, len(records) + 5, 3), [], "read past the end")


async def _summaries(t: Trial) -> None:
    """The summary starts empty, None keeps it, and any bytes replace it."""
    lease = await t.acquire()
    steps = [(None, b""), (b"one", b"one"), (None, b"one"), (b"two", b"two"), (b"", b""), (None, b"")]
    for position, (given, expected) in enumerate(steps):
        await t.backend.append(t.thread, lease, position, b"x", given)
        await t.holds([b"x"] * (position + 1), expected)


async def _positions(t: Trial) -> None:
    """An append at any position but the end is refused, and changes nothing."""
    lease = await t.fill(3)
    for position in (-1, 0, 2, 4):
        await refused(t.backend.append(t.thread, lease, position, b"other", b"other"), f"append at {position} of 3")
    await t.holds(sample_records(3))


async def _repeats(t: Trial) -> None:
    """Repeating an append succeeds and writes nothing, but only under the lease that made it."""
    lease = await t.fill(2)
    await t.backend.append(t.thread, lease, 2, sample_records(3)[2], b"newer")
    await t.backend.append(t.thread, lease, 2, sample_records(3)[2], b"newer")
    await t.backend.append(t.thread, lease, 0, sample_records(3)[0], b"summary")
    await t.holds(sample_records(3), b"newer")
    await t.backend.release(t.thread, lease)
    await refused(
        t.backend.append(t.thread, await t.acquire(), 2, sample_records(3)[2], None), "another lease's repeat"
    )


async def _exclusion(t: Trial) -> None:
    """A held thread raises ThreadBusy with the time left, which head also reports."""
    lease = await t.fill(1)
    busy = await refused(t.backend.acquire(t.thread, LONG), "a second acquire", ThreadBusy)
    for left in (busy.retry_after, (await t.head()).leased_for):
        require(LONG / 4 < left <= LONG + 1, f"a fresh lease of {LONG} s has {left} s left")
    await t.backend.release(t.thread, lease)
    equal((await t.head()).leased_for, 0.0, "leased_for after a release")


async def _release(t: Trial) -> None:
    """A released lease can do nothing, and the next one has a greater token."""
    old = await t.fill(2)
    await t.backend.release(t.thread, old)
    await t.check_refused(old, 2)
    require((await t.acquire()).token > old.token, "the token did not grow")
    await t.backend.release(t.thread, old)
    await refused(t.backend.acquire(t.thread, LONG), "acquire after an old lease's release", ThreadBusy)
    await t.holds(sample_records(2))


async def _fencing(t: Trial) -> None:
    """A lease lapses, and once another holder has taken over, the old one cannot write."""
    old = await t.fill(2, seconds=_BRIEF)
    new = await t.take_over()
    require(new.token > old.token, "the token did not grow")
    await t.check_refused(old, 2)
    await t.backend.append(t.thread, new, 2, sample_records(3)[2], None)
    await t.holds(sample_records(3))


async def _renewal(t: Trial) -> None:
    """A lease that lapsed but was not taken can still write, and renew extends it."""
    lease = await t.fill(1, seconds=_BRIEF)
    await trio.sleep(2 * _BRIEF)
    await t.backend.append(t.thread, lease, 1, sample_records(2)[1], None)
    await t.backend.renew(t.thread, lease, LONG)
    await refused(t.backend.acquire(t.thread, LONG), "acquire after a renew", ThreadBusy)


async def _races(t: Trial) -> None:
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
    equal(len(leases), 1, "successful acquires")
    async with trio.open_nursery() as nursery:
        for record in sample_records(8):
            nursery.start_soon(append, record)
    equal(len(written), 1, "successful appends")
    await t.holds(written, written[0])


async def _independence(t: Trial) -> None:
    """Concurrent appends to different threads each succeed or fail alone."""

    async def write(thread: str) -> None:
        lease = await t.acquire(thread)
        for position, record in enumerate(sample_records(4)):
            await t.backend.append(thread, lease, position, record, None)
            await refused(t.backend.append(thread, lease, 9, b"x", None), "append past the end")
        equal(await t.read(0, thread), sample_records(4), "the records")

    async with trio.open_nursery() as nursery:
        for number in range(10):
            nursery.start_soon(write, f"{t.thread}-{number}")


async def _ids(t: Trial) -> None:
    """Any text is a thread id, different ids are different threads, and heads pages through each once."""
    threads = [t.thread + text for text in _IDS] + [text + t.thread for text in ("\x1f", "../", "/")]
    threads += [t.thread.ljust(511, "\U0001f600") + last for last in "ab"]
    for thread in threads:
        await t.backend.append(thread, await t.acquire(thread), 0, thread.encode(), thread.encode())
    for thread in threads:
        equal(await t.read(0, thread), [thread.encode()], f"the records of {thread!r:.60}")
        head = await t.backend.head(thread)
        equal(head and (head.thread, head.summary), (thread, thread.encode()), "head's (thread, summary)")
    listed = await t.listed(7)
    equal(sorted(listed), sorted(threads), "the threads listed")
    equal(await t.listed(1000), listed, "the order with another page size")


async def _trimming(t: Trial) -> None:
    """Trim drops only the records before its position, which then cannot be read."""
    lease = await t.fill(6)
    for first in (4, 4, 2):
        await t.backend.trim(t.thread, lease, first)
    await refused(t.backend.trim(t.thread, lease, 7), "trim past the end")
    await refused(t.backend.read(t.thread, 3, 10), "read of a trimmed record")
    await t.holds(sample_records(6)[4:], first=4)
    await t.backend.trim(t.thread, lease, 6)
    await t.holds([], first=6)
    await t.backend.append(t.thread, lease, 6, b"more", None)
    await t.holds([b"more"], first=6)


async def _deletion(t: Trial) -> None:
    """Delete removes one thread entirely and releases its lease, and tokens go on growing."""
    await t.fill(2, other := f"{t.thread}-other")
    old = await t.fill(3)
    await t.backend.trim(t.thread, old, 1)
    await t.backend.delete(t.thread, old)
    equal((await t.backend.head(t.thread), await t.read()), (None, []), "head and records after a delete")
    equal((await t.listed(100), await t.read(0, other)), ([other], sample_records(2)), "the threads that are left")
    await refused(t.backend.append(t.thread, old, 0, b"late", None), "append with the lease that deleted")
    new = await t.acquire()
    require(new.token > old.token, "the token did not grow")
    await t.check_refused(old, 0)
    await t.backend.append(t.thread, new, 0, b"anew", None)
    await t.holds([b"anew"], b"")


async def _waiting(t: Trial) -> None:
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
    require(not timeout.cancel_called, f"it was still blocked after {_WAIT_SECONDS} s")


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


@bridged
async def check_backend(
    factory: Callable[[], AbstractAsyncContextManager[Backend] | Awaitable[Backend] | Backend],
) -> None:
    """Check a backend against the rules of `Backend`, and raise `AssertionError` naming the first that it breaks.

    `factory` takes no arguments and gives a backend, or an async context manager that yields one, such as
    `lambda: open_backend(url)`. It is called once. The checks take a few seconds, use thread ids of their own, and
    delete those threads when they pass. They cannot tell whether a write would survive a crash. A backend that has
    `find_heads` is also checked against `IndexedBackend`.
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
    for check in _CHECKS + INDEX_CHECKS if has_index(backend) else _CHECKS:
        trial = Trial(backend)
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
