"""A thread's inbox: the signals and the queued input that wait for it, and the keys that it has seen.

Any process may add to an inbox while another holds the thread. Each of its three parts is a log of its own, so input
that waits for days does not keep read signals from being trimmed. Three rules make each take effect exactly once:

1. The thread, not the inbox, says what has been taken. The write that takes a signal or an input into the thread also
   moves `Summary.inbox_read` or `Summary.queue_read` past it. Removing it from the inbox can then happen at any time.
2. A key is first stored in the same write as its message, as the log's `last_key`. It is copied to the log of keys
   before the next key replaces it.
3. A new message flags its log in the same write, and a host finds flagged logs through the store's index. So a message
   is noticed even if its sender dies, or if it comes just as a run pauses.

Locks are taken in one order: the thread's lease, the keys, the signals, the queue.
"""

from collections.abc import Awaitable, Callable, Collection, Sequence
from contextlib import AsyncExitStack, suppress
from typing import Any

import attrs
import trio

from actorgraph._actors.alarms import now
from actorgraph._actors.questions import checked_signal_name
from actorgraph._actors.waits import MOST_UNREAD_SIGNALS
from actorgraph._codec.classes import Classes
from actorgraph._codec.codec import Decoder, Encoder
from actorgraph._errors import StoreError, ThreadBusy, ValidationError
from actorgraph._journal.records import dump_line
from actorgraph._journal.summary import Summary
from actorgraph._threads.keys import KEYS_KEPT, Keys, KeySeen, SeenKey, key_digest
from actorgraph._threads.lease import ThreadRef
from actorgraph._threads.message_log import Contents, Listed, MessageLog
from actorgraph._threads.reader import read_view
from actorgraph._threads.side_log import release_lease
from actorgraph._values.freeze import freeze
from actorgraph.stores import Lease

SIGNALS, QUEUE = "\x1dsignals", "\x1cqueue"

MOST_SIGNALS = MOST_QUEUED = 1000

_WAIT_SECONDS = 30.0
_TRIM_EVERY = 64


class OthersAreQueued(ThreadBusy):
    """Other input waits in the stored queue, and goes first."""


class Inbox:
    """Every call raises `StoreError` if the store fails. A `key` is the digest of a caller's."""

    def __init__(self, ref: ThreadRef) -> None:
        self.ref = ref
        self.keys = Keys(ref.backend, ref.id)
        self.signals = MessageLog(ref.backend, SIGNALS, ref.id)
        self.queue = MessageLog(ref.backend, QUEUE, ref.id)

    async def thread_summary(self) -> Summary | None:
        head = await self.ref.backend.head(self.ref.id)
        return None if head is None else await self.ref.summary_in(head)

    async def is_running(self) -> bool:
        """Whether any process holds the thread."""
        head = await self.ref.backend.head(self.ref.id)
        return head is not None and bool(head.leased_for)

    # Signals.

    async def signal(
        self, name: str, value: Any, key: str | None, classes: Classes, before: Callable[[], Awaitable[None]] | None
    ) -> None:
        """Check and store a signal, with the caller's own `key`. `before` is awaited first, under the signals' lock."""
        name = checked_signal_name(name)
        encoded = Encoder(classes).encode(freeze(value, ("value",)), ("value",))
        message, key = self.packed([name, encoded]), key_digest(key)

        async def contents_with_room(lease: Lease) -> Contents:
            summary = (await read_view(self.ref)).summary
            contents = await self.signals.reaching(lease, summary.inbox_read)
            _require_room(self.ref.id, name, waiting := contents.since(summary.inbox_read), summary)
            if before is not None:
                await before()
            return attrs.evolve(contents, graph=summary.graph, waiting=waiting)

        with suppress(KeySeen):
            await self._post(self.signals, contents_with_room, name, message, key, None)

    async def read_signals(self, after: int, classes: Classes) -> tuple[list[tuple[str, Any]], int]:
        """The signals from the position `after` on, and the position that follows them. For the thread's holder."""
        listed = (await self.signals.contents()).since(after)
        signals = [(name, Decoder(classes).decode(value)) for name, value in await self.signals.messages(listed)]
        return signals, listed[-1][0] + 1 if listed else after

    async def wait_for_signals(self, after: int) -> None:
        while not (contents := await self.signals.contents()).since(after):
            await self.signals.wait(contents.end, _WAIT_SECONDS)

    async def should_wake(self, summary: Summary) -> bool:
        """Whether the thread, which has this summary, is due or waits for a signal that has come."""
        if summary.status != "paused" or summary.new_fork:
            return False
        if summary.due is not None and summary.due <= now():
            return True
        return bool(summary.awaits) and _is_awaited(await self.signals.contents(), summary)

    async def tidy_signals(self) -> None:
        """Drop the signals that the thread has taken in, and the flag if the others can wake nobody."""
        await self._revise(self.signals, _tidied_signals)

    # Queued input.

    async def enqueue(
        self, graph: str, label: str, message: bytes, key: str | None, run: str, *, alone: bool
    ) -> Listed:
        """Add input to the queue. Raises `KeySeen`, and with `alone` `OthersAreQueued` unless the queue is empty."""

        async def contents_with_room(lease: Lease) -> Contents:
            summary = await self.thread_summary()
            contents = _tidied_queue(await self.queue.reaching(lease, summary.queue_read if summary else 0), summary)
            if alone and contents.waiting:
                raise others_are_queued(self.ref.id)
            if len(contents.waiting) >= MOST_QUEUED:
                raise queue_full()
            return attrs.evolve(contents, graph=graph)

        return await self._post(self.queue, contents_with_room, label, message, key, run), label

    async def queued(self) -> Contents:
        """The queue as it would be after `tidy_queue`."""
        # The summary first. Whoever moves it past a second input has by then noted the first in the queue.
        summary = await self.thread_summary()
        return _tidied_queue(await self.queue.contents(), summary)

    async def tidy_queue(self) -> Contents:
        """Drop the input that the thread has taken. The thread's holder must do so before it takes the next."""
        return await self._revise(self.queue, _tidied_queue)

    async def withdraw(self, listed: Collection[Listed] | None = None) -> None:
        """Take this input out of the queue, or all of it."""

        def without(contents: Contents, summary: Summary | None) -> Contents:
            kept = () if listed is None else tuple(each for each in contents.waiting if each not in listed)
            return _tidied_queue(attrs.evolve(contents, waiting=kept), summary)

        await self._revise(self.queue, without)

    # All of it.

    async def find_key(self, key: str) -> SeenKey | None:
        async with self.keys.locked() as lease:
            return await self.find_key_under(lease, key)

    async def find_key_under(self, lease: Lease, key: str) -> SeenKey | None:
        """As `find_key`, for one who holds the keys' lock. It first copies the last key of each log, by rule 2."""
        lasts = [last for log in (self.signals, self.queue) if (last := (await log.contents()).last_key)]
        found = await self.keys.find(key, *(last.digest for last in lasts))
        for last in lasts:
            if last.digest not in found:
                await self.keys.add(lease, found.setdefault(last.digest, last))
        return found.get(key)

    def packed(self, message: Any) -> bytes:
        """A message's JSON data as it is stored. Raises `ValidationError` if it is too big."""
        packed, limit = dump_line(message), self.ref.max_update_bytes
        if len(packed) > limit:
            raise too_big(len(packed), limit)
        return packed

    async def delete_with_thread(self, thread_lease: Lease) -> None:
        """Delete the inbox and the thread, even if they are damaged. If cancelled, it deletes both or neither.

        The inbox is emptied first and deleted last. So if this process dies, the thread's name inherits no message,
        and a thread that is left has positions that still count.
        """
        backend = self.ref.backend
        async with AsyncExitStack() as stack:
            leases = {
                log: await stack.enter_async_context(log.locked()) for log in (self.keys, self.signals, self.queue)
            }
            ends = {log: await _end_unless_damaged(log) for log in (self.signals, self.queue)}
            with trio.CancelScope(shield=True):
                await backend.delete(self.keys.id, leases[self.keys])
                for log, end in ends.items():
                    if end:
                        await log.append(leases[log], Contents(end=end))
                await backend.delete(self.ref.id, thread_lease)
                for log, end in ends.items():
                    if end != 0:
                        await backend.delete(log.id, leases[log])

    async def _post(
        self,
        log: MessageLog,
        contents_with_room: Callable[[Lease], Awaitable[Contents]],
        label: str,
        message: bytes,
        key: str | None,
        run: str | None,
    ) -> int:
        """Store a message, and return its position. Raises `KeySeen`."""
        async with AsyncExitStack() as stack:
            keys_lease = None if key is None else await stack.enter_async_context(self.keys.locked())
            lease = await stack.enter_async_context(log.locked())
            if key and keys_lease and (seen := await self.find_key_under(keys_lease, key)):
                raise KeySeen(seen)
            contents = await contents_with_room(lease)
            at = contents.end
            contents = attrs.evolve(
                contents,
                thread=self.ref.id,
                flagged=True,
                waiting=(*contents.waiting, (at, label)),
                last_key=contents.last_key if key is None else SeenKey(key, run, at),
            )
            await log.append(lease, contents, message)
            if at % _TRIM_EVERY == _TRIM_EVERY - 1:  # for a run that never ends, and so never tidies
                await log.trim(lease, contents)
            return at

    async def _revise(self, log: MessageLog, revised: Callable[[Contents, Summary | None], Contents]) -> Contents:
        """Store the revised contents and trim the log. If that would change nothing, it takes no lock."""
        contents = await log.contents()
        if not contents.end or revised(contents, await self.thread_summary()) == contents:
            return contents
        async with log.locked() as lease:
            old = await log.contents()
            if old.end and (new := revised(old, await self.thread_summary())) != old:
                await log.trim(lease, old := await log.append(lease, new))
            return old


async def delete_thread(ref: ThreadRef) -> None:
    """Delete a thread and its inbox without reading them, since they may be damaged."""
    lease = await ref.backend.acquire(ref.id, ref.lease_seconds)
    ref.cache.drop(ref.id)
    try:
        await Inbox(ref).delete_with_thread(lease)
    except BaseException:
        await release_lease(ref.backend, ref.id, lease)
        raise


def queue_full() -> ThreadBusy:
    return ThreadBusy(f"{MOST_QUEUED} runs are queued on this thread. Try again later.", retry_after=1.0)


def others_are_queued(thread: str) -> ThreadBusy:
    return OthersAreQueued(
        f'The thread {thread!r} has queued input that goes first. Wait for it, or pass on_busy="queue" or "cancel".',
        retry_after=1.0,
    )


def too_big(size: int, limit: int) -> ValidationError:
    return ValidationError(
        f"This takes {size:,} bytes to store, and the limit is {limit:,}. Keep large data elsewhere and send a "
        "reference, or raise max_update_bytes."
    )


def _require_room(thread: str, name: str, waiting: Sequence[Listed], summary: Summary) -> None:
    """The signal that a thread waits for always has room, since it is what makes the thread read the others."""
    if name in summary.awaits and all(name != other for _, other in waiting):
        return
    if len(waiting) >= MOST_SIGNALS or len(waiting) + summary.unread >= MOST_UNREAD_SIGNALS:
        raise ThreadBusy(
            f"The thread {thread!r} has {len(waiting) + summary.unread:,} unread signals. Its inbox holds "
            f"{MOST_SIGNALS:,}, and the thread {MOST_UNREAD_SIGNALS:,} in all. Try again once it has received some, "
            "and check that a node receives each name that is sent.",
            retry_after=1.0,
        )


def _is_awaited(signals: Contents, summary: Summary) -> bool:
    return any(name in summary.awaits for _, name in signals.since(summary.inbox_read))


def _tidied_signals(contents: Contents, summary: Summary | None) -> Contents:
    """A thread that is not running, and awaits none of them, reads its signals before it next waits for any."""
    waiting = () if summary is None else contents.since(summary.inbox_read)
    may_wake = summary is not None and (
        summary.status == "running"
        or (summary.status == "paused" and not summary.new_fork and _is_awaited(contents, summary))
    )
    return attrs.evolve(contents, waiting=waiting, flagged=contents.flagged and may_wake and bool(waiting))


def _tidied_queue(contents: Contents, summary: Summary | None) -> Contents:
    waiting, started = contents.since(0 if summary is None else summary.queue_read), contents.started
    if summary is not None and summary.queue_read > (started[-1][0] + 1 if started else 0):
        started = (*started, (summary.queue_read - 1, summary.queued_seq))[-KEYS_KEPT:]
    return attrs.evolve(contents, waiting=waiting, started=started, flagged=bool(waiting))


async def _end_unless_damaged(log: MessageLog) -> int | None:
    with suppress(StoreError):
        return await log.end()
    return None
