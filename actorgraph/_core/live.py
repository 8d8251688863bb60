"""Live fields: read at their newest, reduced in commit order, and judged at each commit.

A live field that a subgraph has in common with its parent is one field. The outermost graph that has it is its
*owner*, and a write from any depth is a commit of the owner's.

`ctx.commit` must give the same values when its turn starts over. So each owner keeps the state that the call found,
for as long as the turn that made the call, or the subgraph turn around it, is outstanding.
"""

import reprlib
from collections.abc import Iterator, Mapping
from typing import Any

import attrs

from actorgraph._core.applying import Applier, without
from actorgraph._core.entries import NO_TURN, Step
from actorgraph._core.work import Turn
from actorgraph._errors import BadType, BadValue, ValidationError, suggest
from actorgraph._state.schema import Schema
from actorgraph._values.updates import ABSENT


@attrs.frozen
class LiveCommit:
    """A commit of `graph`, made during `turn`, that leaves `state`."""

    graph: Applier
    turn: Turn
    step: Step
    state: Any


@attrs.frozen
class Found:
    """A call of `ctx.commit`, in the view of its turn. `seq` is that of the commit in the fields' owner."""

    seq: int
    before: Any
    after: Any
    update: Mapping[str, Any]


def require_live(schema: Schema, update: Any) -> None:
    """Raise unless `update` can be given to `ctx.commit`."""
    if not isinstance(update, Mapping):
        raise BadType(f"ctx.commit takes a mapping of live fields, not {reprlib.repr(update)}.")
    if not update:
        raise BadValue("ctx.commit was given an empty update. Name at least one live field.")
    for name in update:
        if name not in schema.live:
            raise BadValue(
                f"ctx.commit takes only live fields, and {name!r} is not one.{suggest(name, schema.live)} Declare it "
                "with ag.field(live=True), or return it in the node's update."
            )


def owners(graph: Applier, turn: Turn) -> Iterator[tuple[Applier, Turn, frozenset[str]]]:
    """The graphs that own the live fields of `graph`, each with its turn around `turn` and the fields that it owns."""
    names = graph.schema.live
    while True:
        if own := names - graph.in_common:
            yield graph, turn, own
        names &= graph.in_common
        if not names or graph.parent is None:
            return
        graph, turn = graph.parent


def commits_for(graph: Applier, turn: Turn, update: Mapping[str, Any]) -> list[LiveCommit]:
    """One commit for each owner of a field in `update`. Each graph on the way judges it, in the view of its turn."""
    if not update:
        return []
    update = graph.schema.apply(graph.view(turn), update).update
    found = commits_of_parents(graph, update)
    if own := without(update, graph.in_common):
        state, write = graph.apply(graph.ledger.state, ((own, None),), None, judged=False)
        found.append(LiveCommit(graph, turn, Step(NO_TURN, turn.node, write, ()), state))
    return found


def commits_of_parents(graph: Applier, *updates: Mapping[str, Any]) -> list[LiveCommit]:
    """As `commits_for`, for just the fields that `graph` has in common with its parent."""
    common = {name: value for update in updates for name, value in update.items() if name in graph.in_common}
    return [] if graph.parent is None else commits_for(*graph.parent, common)


def recall(graph: Applier, turn: Turn, slot: str) -> Found | None:
    """What the turn's call of `ctx.commit` gave, or None unless every owner has had it. Raises its refusal."""
    if (memo := graph.ledger.memo(turn, slot)) is None:
        return None
    if "refusal" in memo.value:
        raise ValidationError(memo.value["refusal"], path=memo.value["path"], node=turn.node)
    values, update, seq = dict[str, Any](), memo.value["update"], 0
    for owner, around, names in owners(graph, turn):
        if (found := owner.ledger.live_reads.get(around.id, {}).get(slot)) is None:
            return None
        held = owner.schema.values(found[1])
        values.update({name: held.get(name, ABSENT) for name in names})
        seq = seq or (0 if names.isdisjoint(update) else found[0] + 1)
    before = graph.schema.assign(graph.view(turn), values)
    applied = graph.schema.apply(before, update, None, False)
    return Found(seq, before, applied.state, applied.update)
