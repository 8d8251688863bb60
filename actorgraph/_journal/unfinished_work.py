"""Whether stored work fits today's graph, and carrying it over a migration."""

from collections.abc import Iterator
from typing import Any

from actorgraph._codec.classes import Classes
from actorgraph._codec.reshape import steps_since
from actorgraph._core.commands import Path
from actorgraph._core.ledger import Ledger
from actorgraph._core.races import Places
from actorgraph._errors import MigrationError
from actorgraph._journal.blueprint import Blueprint
from actorgraph._journal.migrations import restore, touched
from actorgraph._journal.pieces import Lost
from actorgraph._state.schema import Schema

_REMEDY = "Finish the thread with the graph that it began with, or give it new input with discard=True."


def require_resumable(ledger: Ledger, blueprint: Blueprint) -> None:
    """Raise `MigrationError` unless the graph can go on with all of the ledger's outstanding work."""
    plan = blueprint.plan
    assert plan is not None
    for node, laps in (spot for epoch in ledger.epochs.values() for spot in epoch.counts):
        if node not in plan.vertices:
            raise MigrationError(f"The thread has work at the node {node!r}, which this graph lacks. {_REMEDY}")
        if len(laps) != len(plan.loops.first_laps(node)):
            raise MigrationError(f"The thread has work at {node!r}, and the loops around it have changed. {_REMEDY}")
    for turn, child in ledger.children.items():
        node = ledger.turns[turn].node
        if node not in blueprint.children:
            raise MigrationError(f"The thread has work inside {node!r}, which is no longer a subgraph. {_REMEDY}")
        require_resumable(child, blueprint.children[node])
    for value in _pending_values(ledger):
        require_known(value)


def require_known(value: Any) -> None:
    if isinstance(value, Lost):
        raise value.error


def _pending_values(ledger: Ledger) -> Iterator[Any]:
    for turn in ledger.turns.values():
        yield from turn.inputs
    for epoch in ledger.epochs.values():
        yield from (value for arrivals in epoch.joins.values() for _, _, value in arrivals)
    if ledger.turns or ledger.address:
        yield ledger.value
    if not ledger.address:
        yield from (asked.question.payload for asked in ledger.memos.open.values())
        yield from (v for slots in ledger.memos.slots.values() for m in slots.values() for v in (m.value, m.payload))


def carry_work_over(ledger: Ledger, version: int, schema: Schema, classes: Classes) -> None:
    """Let race detection and graph order follow renamed fields, and build the updates that a subgraph holds."""
    _move_places(ledger.recent, version, schema, classes)
    for epoch in ledger.epochs.values():
        _move_places(epoch.claims, version, schema, classes)
    orders, ledger.gathered.orders = ledger.gathered.orders, {}
    for path, found in orders.items():
        # A transformed list may have other items, so those it has are sealed.
        if (moved := _moved(path, version, schema, ends=("drop", "transform"))) is not None:
            ledger.gathered.orders[moved] = found
    try:
        if names := touched(schema, version).intersection(name for update, _ in ledger.handed for name in update):
            name = min(names)
            raise MigrationError(f"An unfinished subgraph holds updates to {name!r}, which is migrated. {_REMEDY}")
        ledger.handed = [(restore(update, classes), offsets) for update, offsets in ledger.handed]
    except MigrationError as error:
        ledger.result = ((), Lost(error))


def _move_places(places: Places[Any], version: int, schema: Schema, classes: Classes) -> None:
    writes = dict(places.writes)
    for place in writes:
        places.remove(place)
    for place, write in writes.items():
        if (moved := _moved(place, version, schema, ends=("drop",))) is not None:
            places.put(restore(moved, classes), write)


def _moved(path: Path, version: int, schema: Schema, ends: tuple[str, ...]) -> Path | None:
    """Where `path` is after the migration steps, or None if it meets a step of a kind in `ends`."""
    for _, step in steps_since(schema, version):
        old = tuple(step.names[0].split("."))
        if path[: len(old)] == old and step.action in ends:
            return None
        if path[: len(old)] == old and step.action == "rename":
            path = (*step.names[1].split("."), *path[len(old) :])
    channel = schema.fields[str(path[0])].channel if schema.fields and path[0] in schema.fields else None
    # The steps of a channel are not followed, so its lists are sealed if it has any.
    return None if channel is not None and channel.migrations and "transform" in ends else path
