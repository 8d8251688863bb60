"""Whether a turn's write races with one that stands."""

from collections.abc import Mapping

from actorgraph._core.applying import Applier
from actorgraph._core.branches import Fork
from actorgraph._core.commands import Path, Seen
from actorgraph._core.entries import Write
from actorgraph._core.races import overwrite_conflict
from actorgraph._core.work import Turn
from actorgraph._state.isolation import accumulations
from actorgraph._values.updates import TOUCH


def require_no_race(graph: Applier, turn: Turn, write: Write, seen: int, by_field: Mapping[str, Seen]) -> None:
    """Raise `ConflictError` for a race. The turn read the commits up to `seen`, or for some fields `by_field`."""
    ledger = graph.ledger
    claims = ledger.epochs[turn.epoch].claims
    if write.places and turn.strand.parents:
        claims.check(write.places, turn.strand, turn.node, write.serial)
    if write.places and ledger.recent.writes:
        ledger.recent.check(write.places, lambda field: by_field.get(field) or Seen(seen), turn.node)
    if turn.fork is not None and (write.places or claims.writes):
        accumulated, overwritten = accumulations(graph.schema, [update for update, _ in write.updates])
        claims.check([(*path, TOUCH) for path in accumulated], turn.strand, turn.node, write.serial)
        for path in overwritten:
            _require_all_seen(graph, turn, turn.fork, path, write.serial)


def _require_all_seen(graph: Applier, turn: Turn, fork: Fork, path: Path, is_actor: bool) -> None:
    """An isolated turn that overwrites a field must follow every commit that accumulated into it."""
    for commit in graph.views(fork).writers(str(path[0])):
        accumulated, overwritten = accumulations(graph.schema, [update for update, _ in commit.updates])
        if path in overwritten:
            return  # That one was tested against the earlier commits.
        is_seen = (is_actor and commit.node == turn.node) or turn.strand.follows(commit.strand)
        if not is_seen and any(other[: len(path)] == path for other in accumulated):
            raise overwrite_conflict(path, commit.node, turn.node)
