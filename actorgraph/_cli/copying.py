"""`copy`: every thread of one store to another."""

from collections import Counter
from collections.abc import Iterator

import actorgraph as ag
from actorgraph._cli.errors import DONE, FAILED, CommandError
from actorgraph._cli.screen import Screen
from actorgraph._cli.store_urls import open_store, scheme_of
from actorgraph._cli.tally import Tally, for_each
from actorgraph._cli.text import count
from actorgraph._threads.copying import Copier, Differs, Group, find_groups
from actorgraph._threads.store import backend_of
from actorgraph.stores._open import local_path


async def copy(screen: Screen, source_url: str, target_url: str, *, replace: bool, opaque: bool, as_json: bool) -> int:
    if "memory" in (scheme_of(source_url, "SOURCE"), scheme_of(target_url, "TARGET")):
        raise CommandError("A store in memory ends with this command. Name one that lasts, as sqlite:///runs.db.")
    if (local_path(source_url) or source_url) == (local_path(target_url) or target_url):
        raise CommandError("SOURCE and TARGET are the same store. Name another as the TARGET.")
    async with (
        open_store(source_url, create=False, named="SOURCE") as source,
        open_store(target_url, create=True) as target,
    ):
        copier = Copier(backend_of(source), backend_of(target), replace, opaque)
        groups = await find_groups(copier.source, copier.target)
        tally, kinds = Tally(screen, "Copying", len(groups), as_json=as_json), Counter[str]()

        async def copy_one(group: Group) -> None:
            kind, name = _name(group)
            try:
                copied = await copier.copy(group)
            except (ag.StoreError, ag.ThreadBusy) as error:
                tally.add(name, "differs" if isinstance(error, Differs) else "failed", str(error))
            else:
                tally.add(name, copied.outcome)
                kinds[kind] += copied.outcome == "copied"
                kinds["running"] += copied.is_running

        await for_each(groups, copy_one, tally, stores=(source, target))
    screen.note([[line] for line in _summary(tally.counts, kinds)])
    return FAILED if tally.counts["differs"] or tally.counts["failed"] else DONE


def _name(group: Group) -> tuple[str, str]:
    if group.main is None:
        return "log", group.side_logs[0][1:]
    return ("saved", group.main[1:]) if group.main < " " else ("thread", group.main)


def _summary(outcomes: Counter[str], kinds: Counter[str]) -> Iterator[str]:
    parts = [count(kinds["thread"], "thread")]
    parts += [count(kinds["saved"], "saved state")] if kinds["saved"] else []
    parts += [f"the logs of {count(kinds['log'], 'thread')} that the source lacks"] if kinds["log"] else []
    yield f"Copied and verified {' and '.join(parts)}."
    if outcomes["unchanged"]:
        yield f"Already there, and verified: {outcomes['unchanged']:,}."
    if kinds["running"]:
        yield f"Running in the source: {kinds['running']:,}. A host that recovers the target would run them too."
    if outcomes["differs"]:
        yield f"Not copied, as the target has another version: {outcomes['differs']:,}. --replace overwrites those."
    if outcomes["failed"]:
        yield f"Failed: {outcomes['failed']:,}. If a wrapping backend has changed the records, give --opaque."
