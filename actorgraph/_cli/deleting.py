"""`delete`: choosing threads, showing them, asking, and removing them."""

import time
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import attrs

import actorgraph as ag
from actorgraph._cli.answers import can_prompt, confirm
from actorgraph._cli.errors import DONE, FAILED, CommandError
from actorgraph._cli.reading import show_threads
from actorgraph._cli.screen import Screen
from actorgraph._cli.store_urls import open_store
from actorgraph._cli.tally import Tally, for_each
from actorgraph._cli.text import count
from actorgraph._threads.inbox import Inbox
from actorgraph._threads.lease import ThreadRef
from actorgraph._threads.side_log import FLEET_NOTES, SideLog, release_lease
from actorgraph._threads.store import ref_in

_MOST_SHOWN = 20


@attrs.frozen(kw_only=True)
class Selection:
    """The threads that have one of the `ids` and `statuses`, where any are given, and match the other filters."""

    ids: Sequence[str]
    statuses: Sequence[Any]
    graph: str | None
    metadata: Mapping[str, Any] | None
    older_than: float | None

    def has_filter(self) -> bool:
        return bool(self.statuses or self.metadata) or (self.graph, self.older_than) != (None, None)

    async def find(self, store: ag.Store) -> list[ag.ThreadInfo]:
        if self.ids:
            return [await _describe(store, id) for id in dict.fromkeys(self.ids)]
        before = None if self.older_than is None else time.time() - self.older_than
        found = {
            info.id: info
            for status in self.statuses or [None]
            for info in await store.threads(
                status=status, graph=self.graph, metadata=self.metadata, updated_before=before
            )
        }
        # A thread that cannot be described has no age. It may only be of a newer format.
        return [found[id] for id in sorted(found) if before is None or found[id].updated]


async def _describe(store: ag.Store, id: str) -> ag.ThreadInfo:
    try:
        return await store.thread(id).info()
    except ag.StoreError as error:
        await store.threads(limit=1)  # Raises if it is the store that has failed.
        return ag.ThreadInfo(id=id, graph="", status="failed", metadata={}, error=str(error), updated=0.0)


async def delete(screen: Screen, url: str, selection: Selection, *, yes: bool, dry_run: bool, as_json: bool) -> int:
    async with open_store(url, create=False) as store:
        found = await selection.find(store)
        if not found:
            screen.note([["No thread matches."]])
            return DONE
        if dry_run:
            show_threads(screen, found, as_json)
            screen.note([[f"This would delete {_amount(found)}."]])
            return DONE
        if not as_json:
            show_threads(screen, found[:_MOST_SHOWN], as_json)
            if len(found) > _MOST_SHOWN:
                screen.show([[(f"… {len(found) - _MOST_SHOWN:,} more (--dry-run shows all)", "dim")]])
        if not (yes or await _is_confirmed(screen, found)):
            screen.note([["Nothing was deleted."]])
            return FAILED
        counts = await _delete_all(screen, store, found, as_json)
    kept = len(found) - counts["deleted"]
    screen.note([[f"Deleted {count(counts['deleted'], 'thread')}." + (f" Kept {kept:,}." if kept else "")]])
    return FAILED if kept else DONE


def _amount(found: Sequence[ag.ThreadInfo]) -> str:
    statuses = Counter(info.status for info in found).most_common()
    return f"{count(len(found), 'thread')} ({', '.join(f'{number:,} {status}' for status, number in statuses)})"


async def _is_confirmed(screen: Screen, found: Sequence[ag.ThreadInfo]) -> bool:
    if not can_prompt():
        raise CommandError(f"This would delete {_amount(found)}, and there is no terminal to ask on. Add --yes.")
    return await confirm(screen, f"Delete {_amount(found)} for good?")


async def _delete_if_unchanged(store: ag.Store, listed: ag.ThreadInfo) -> bool:
    """The thread is looked at under its lease, so that no run comes between that and the delete."""
    ref = ref_in(store, listed.id)
    lease = await ref.backend.acquire(ref.id, ref.lease_seconds)
    try:
        with suppress(ag.ThreadNotFound):
            if (await _describe(store, ref.id)).updated != listed.updated:
                return False
        if (await SideLog(ref.backend, FLEET_NOTES, ref.id).head()).end:
            await _erase_fleet_logs(ref)
        await Inbox(ref).delete_with_thread(lease)
        return True
    finally:
        await release_lease(ref.backend, ref.id, lease)


async def _erase_fleet_logs(ref: ThreadRef) -> None:
    try:
        from actorgraph.distributed._client import erase_logs
    except ImportError as error:
        raise ag.StoreError(f"A fleet keeps results beside it, which must go too. {error}") from None
    await erase_logs(ref.backend, ref.id)


async def _delete_all(screen: Screen, store: ag.Store, found: Sequence[ag.ThreadInfo], as_json: bool) -> Counter[str]:
    tally = Tally(screen, "Deleting", len(found), as_json=as_json)

    async def delete_one(info: ag.ThreadInfo) -> None:
        try:
            is_deleted = await _delete_if_unchanged(store, info)
        except ag.ThreadBusy:
            tally.add(info.id, "busy", "A run holds it. Stop that run, or wait for it to end.")
        except ag.StoreError as error:
            tally.add(info.id, "failed", str(error))
        else:
            tally.add(info.id, *(("deleted",) if is_deleted else ("changed", "It has run since it was listed.")))

    await for_each(found, delete_one, tally, stores=[store])
    return tally.counts
