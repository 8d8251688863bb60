"""Copying threads from one store to another, byte for byte, while the source is in use.

A thread is copied together with its side logs, such as its inbox, as they all stood at one moment. Records keep their
positions, since checksums cover those. So a pruned log is first filled with empty records, which are then trimmed.
"""

import hashlib
from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, suppress
from typing import Literal

import attrs
import trio

from actorgraph._errors import StoreError, ThreadBusy
from actorgraph._journal.records import unpack_record
from actorgraph._journal.summary import new_summary, pack_summary, unpack_summary
from actorgraph._threads.side_log import RELAY, acquire_lease, digest, release_lease
from actorgraph.stores import Backend, Head, Lease

_PAGE = 256
_TRIES = 8
_LEASE_SECONDS = 5.0
# The summary of a log while it is being written.
_UNFINISHED = pack_summary(
    attrs.evolve(
        new_summary("", "failed", {}),
        salt="copying",
        error="The copy of this thread was interrupted. Run actorgraph copy again.",
        updated=0.0,
        base=0,
        snapshot=0,
    )
)


class Differs(StoreError):
    """The target has a log that is not an earlier state of the source's."""


@attrs.frozen
class Group:
    """A thread or a saved state, and its side logs in either store. `main` is None if there are only those."""

    main: str | None
    side_logs: Sequence[str]


@attrs.frozen
class Copied:
    """What became of a group. `is_running` is true of a thread that a run held in the source."""

    outcome: Literal["copied", "unchanged", "gone"]
    is_running: bool = False


async def find_groups(source: Backend, target: Backend) -> list[Group]:
    ids = await _all_ids(source)
    side_logs: dict[str, list[str]] = {}  # by the digest of their thread, with which their ids end
    for id in sorted(filter(_is_side_log, {*ids, *await _all_ids(target)})):
        side_logs.setdefault(id[-40:], []).append(id)
    groups = [Group(id, side_logs.pop(digest(id), ())) for id in ids if not _is_side_log(id)]
    in_source = set(ids)
    return groups + [Group(None, logs) for logs in side_logs.values() if not in_source.isdisjoint(logs)]


def _is_side_log(id: str) -> bool:
    return id < "\x1f"


async def _all_ids(backend: Backend) -> list[str]:
    ids: list[str] = []
    while heads := await backend.heads(ids[-1] if ids else None, 500):
        ids += [head.thread for head in heads]
    return [id for id in ids if not id.startswith(RELAY)]


@attrs.frozen
class Copier:
    """With `replace`, a log that differs in the target is overwritten. With `opaque`, no checksum is tested."""

    source: Backend
    target: Backend
    replace: bool
    opaque: bool

    async def copy(self, group: Group) -> Copied:
        """Raises `Differs`, `ThreadBusy` if a run holds the thread in the target, or another `StoreError`."""
        for _ in range(_TRIES):
            heads = await self._heads(group)
            if await self._heads(Group(None, group.side_logs)) != {id: heads[id] for id in group.side_logs}:
                continue
            try:
                return await self._copy_at(group, heads)
            except StoreError as error:
                # A prune or a delete may have removed records since the heads were read.
                if isinstance(error, Differs) or await self._heads(group) == heads:
                    raise
        raise StoreError("It kept changing while it was being copied. Run the copy again.")

    async def _heads(self, group: Group) -> dict[str, Head | None]:
        """The side logs come first, also in writing: a thread is whole only once they are there."""
        ids = group.side_logs if group.main is None else [*group.side_logs, group.main]
        return {id: _without_lease(await self.source.head(id)) for id in ids}

    async def _copy_at(self, group: Group, heads: dict[str, Head | None]) -> Copied:
        main = None if group.main is None else heads[group.main]
        if main is None and (group.main is not None or not any(heads.values())):
            return Copied("gone")
        hashes = {id: await _hash(self._source_pages(head, head.first)) for id, head in heads.items() if head}
        now = main and await self.source.head(main.thread)
        is_running = bool(now and now.leased_for)
        if all([await self._is_same(id, head, hashes.get(id)) for id, head in heads.items()]):
            return Copied("unchanged", is_running)
        async with AsyncExitStack() as stack:
            leases = {id: await self._lease(id, stack) for id in reversed(heads)}
            starts = {id: await self._start_of(id, head) for id, head in heads.items()}
            if None in starts.values() and not self.replace:
                raise Differs("The target has another version of it, which was left as it is.")
            for id, head in heads.items():
                if starts[id] is None or (head and starts[id] == 0):
                    await self.target.delete(id, leases[id])
                    leases[id] = await self._lease(id, stack)
                if head is not None:
                    await self._write(head, leases[id], starts[id] or 0)
                if not await self._is_same(id, head, hashes.get(id)):
                    raise StoreError("What the target gives back is not what was written to it. Check that store.")
        return Copied("copied", is_running)

    async def _lease(self, id: str, stack: AsyncExitStack) -> Lease:
        """Wait for long enough that the lease of a copy that was killed lapses.

        It is not renewed. If it lapses and another takes it, the store refuses the next write.
        """
        with trio.move_on_after(_LEASE_SECONDS + 1):
            lease = await acquire_lease(self.target, id, _LEASE_SECONDS)
            stack.push_async_callback(release_lease, self.target, id, lease)
            return lease
        raise ThreadBusy("A run holds it in the target. Stop what uses that store, and copy again.", retry_after=1.0)

    async def _source_pages(self, head: Head, start: int) -> AsyncIterator[list[bytes]]:
        """The checksums also tell if the thread has been deleted and made anew since `head` was read."""
        is_checked = head.summary and not (self.opaque or _is_side_log(head.thread))
        salt = unpack_summary(head.summary).salt if is_checked else None
        async for page in _pages(self.source, head.thread, start, head.end):
            if salt is not None:
                for position, record in enumerate(page, start):
                    unpack_record(record, salt, position)
            start += len(page)
            yield page

    async def _is_same(self, id: str, head: Head | None, hash: bytes | None) -> bool:
        with suppress(StoreError):
            if _without_lease(await self.target.head(id)) == head:
                return head is None or await _hash(_pages(self.target, id, head.first, head.end)) == hash
        return False

    async def _start_of(self, id: str, head: Head | None) -> int | None:
        """The position from which to write, 0 to begin afresh, or None if the target has something else."""
        with suppress(_Unreadable):
            if (there := await self._target_head(id)) is None:
                return 0
            if head is not None and _may_lead_to(there, head) and await self._agree(id, head.first, there.end):
                return there.end
            if head is not None and there.summary == _UNFINISHED:
                return 0
        return None

    async def _target_head(self, id: str) -> Head | None:
        try:
            return _without_lease(await self.target.head(id))
        except StoreError:
            raise _Unreadable from None

    async def _agree(self, id: str, start: int, end: int) -> bool:
        """Whether both stores have the same records between these positions."""
        async for page in _pages(self.source, id, start, end):
            try:
                found = [record async for part in _pages(self.target, id, start, start + len(page)) for record in part]
            except StoreError:
                raise _Unreadable from None
            if found != page:
                return False
            start += len(page)
        return True

    async def _write(self, head: Head, lease: Lease, start: int) -> None:
        async def append(position: int, record: bytes) -> None:
            summary = head.summary if position == head.end - 1 else _UNFINISHED if position == start else None
            await self.target.append(head.thread, lease, position, record, summary)

        for position in range(start, head.first):
            await append(position, b"")
        position = max(start, head.first)
        async for page in self._source_pages(head, position):
            for record in page:
                await append(position, record)
                position += 1
        if head.first:
            await self.target.trim(head.thread, lease, head.first)


async def _hash(pages: AsyncIterator[list[bytes]]) -> bytes:
    total = hashlib.sha256()
    async for page in pages:
        for record in page:
            total.update(len(record).to_bytes(8))
            total.update(record)
    return total.digest()


class _Unreadable(Exception):
    """The target's log is damaged, and so differs."""


def _without_lease(head: Head | None) -> Head | None:
    return head and attrs.evolve(head, leased_for=0.0)


def _may_lead_to(earlier: Head, later: Head) -> bool:
    if earlier.end == later.end:
        return earlier.first <= later.first and earlier.summary == later.summary
    return earlier.first <= later.first < earlier.end < later.end


async def _pages(backend: Backend, id: str, start: int, end: int) -> AsyncIterator[list[bytes]]:
    while start < end:
        if not (page := await backend.read(id, start, min(_PAGE, end - start))):
            raise StoreError(f"Record {start} is missing. Restore the store from a backup, or delete the thread.")
        yield page
        start += len(page)
