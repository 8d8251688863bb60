"""Bring a stored state and its outstanding work up to the graph that is declared now, or say why that fails."""

import inspect
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any

from actorgraph._codec.classes import Classes
from actorgraph._codec.restore import Restorer, steps_since
from actorgraph._core.commands import Path
from actorgraph._core.handed import Handed
from actorgraph._core.ledger import Ledger
from actorgraph._core.races import Places
from actorgraph._errors import GraphError, MigrationError, ValidationError
from actorgraph._journal.blueprint import Blueprint
from actorgraph._journal.converter import Lost
from actorgraph._state.options import Migration, takes
from actorgraph._state.schema import Schema
from actorgraph._types.shapes import ANY
from actorgraph._values.readonly import FrozenDict
from actorgraph._values.updates import ABSENT

REMEDY = "Finish the thread with the graph that it began with, or give it new input with discard=True."


def add_field(name: str, *, default: Any) -> Migration:
    """A migration step that gives stored states this value for a field, unless they have one.

    As in every step, the name may be dotted to reach into a channel; a malformed one raises `GraphError`.
    """
    return Migration("add", (name,), default)


def rename_field(old: str, new: str) -> Migration:
    """A migration step that moves a value. Loading raises `MigrationError` if `old` is not stored, or `new` is."""
    return Migration("rename", (old, new))


def transform_field(name: str, fn: Callable[[Any], Any]) -> Migration:
    """A migration step that replaces a value with `fn(value)`, which gets and returns plain, mutable data.

    `fn` may run on every load, so it should be quick and pure. If it raises, loading raises `MigrationError`.
    """
    if not callable(fn) or not takes(fn, 1) or inspect.iscoroutinefunction(fn):
        raise GraphError(f"transform_field({name!r}) needs a plain function of (value), not {fn!r}.")
    return Migration("transform", (name,), fn)


def drop_field(name: str) -> Migration:
    """A migration step that discards a field, if it is stored."""
    return Migration("drop", (name,))


def upgrade(stored: Mapping[str, Any], stored_version: int, schema: Schema, classes: Classes) -> Any:
    """Migrate a state that was read as stand-ins, and build it as a state of `schema`. Raises `MigrationError`.

    Validators run only on the fields that steps wrote.
    """
    with _as_migration_error():
        return Restorer(classes).state(stored, stored_version, schema, ())


def restore(stored: Any, classes: Classes) -> Any:
    """Build any other value that was read as stand-ins, and migrate the states inside it."""
    with _as_migration_error():
        return Restorer(classes).value(stored, ANY, ())


def touched(schema: Schema, stored_version: int) -> set[str]:
    """The top-level fields that the steps since this version rename (from or to), transform or drop."""
    steps = (step for _, step in steps_since(schema, stored_version) if step.action != "add")
    return {name.partition(".")[0] for step in steps for name in step.names}


@contextmanager
def _as_migration_error() -> Iterator[None]:
    try:
        yield
    except MigrationError as error:
        raise MigrationError(str(error)) from error.__cause__
    except Exception as error:  # a class's own default factory, hash or comparison may raise anything
        said = str(error) if isinstance(error, ValidationError) else f"{error!r}."
        raise MigrationError(
            f"A stored value is no longer valid: {said} To convert stored values, raise the state's version and add "
            "ag.transform_field to its migrations."
        ) from error


def require_resumable(ledger: Ledger, blueprint: Blueprint) -> None:
    """Raise `MigrationError` unless the graph can go on with all of the ledger's outstanding work."""
    plan = blueprint.plan
    assert plan is not None
    for node, _ in (spot for epoch in ledger.epochs.values() for spot in epoch.counts):
        if node not in plan.vertices:
            raise MigrationError(f"The thread has work at the node {node!r}, which this graph lacks. {REMEDY}")
    for node, _ in (spot for epoch in ledger.epochs.values() for spot in epoch.quorums):
        if plan.vertices[node].quorum is None:
            raise MigrationError(f"The thread waits for a quorum at {node!r}, which no longer has one. {REMEDY}")
    for turn, child in ledger.children.items():
        node = ledger.turns[turn].node
        if node not in blueprint.children:
            raise MigrationError(f"The thread has work inside {node!r}, which is no longer a subgraph. {REMEDY}")
        require_resumable(child, blueprint.children[node])
    for value in _pending_values(ledger):
        require_known(value)


def require_known(value: Any) -> None:
    """Raise `MigrationError` if the value's class is gone."""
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
        yield from (signal.value for signals in ledger.memos.signals.unread.values() for signal in signals)
        yield from (each.signal.value for each in ledger.memos.signals.all_reserved())
        yield from (asked.question.payload for asked in ledger.memos.open.values())
        yield from (v for slots in ledger.memos.slots.values() for m in slots.values() for v in (m.value, m.payload))


def migrate_work(ledger: Ledger, version: int, schema: Schema, classes: Classes) -> None:
    """Migrate what a ledger holds besides its state: earlier writes, and the updates that a subgraph holds."""
    first, ledger.first = ledger.first, None
    if first is not None:
        with suppress(MigrationError):  # It is only compared, so the thread loads without it.
            ledger.first = upgrade(first, version, schema, classes)
    _move_places(ledger.recent, version, schema, classes)
    for epoch in ledger.epochs.values():
        _move_places(epoch.claims, version, schema, classes)
    orders, ledger.gathered.orders = ledger.gathered.orders, {}
    for path, found in orders.items():
        # A transform may change the items, so their orders are dropped, and new items go after them.
        if (moved := _moved(path, version, schema, ends=("drop", "transform"))) is not None:
            ledger.gathered.orders[moved] = found
    try:
        _migrate_history(ledger, version, schema, classes)
        _migrate_live_reads(ledger, version, schema, classes)
        held = ledger.handed.parts
        _require_untouched(schema, version, "An unfinished subgraph", [name for update, _ in held for name in update])
        ledger.handed = Handed([(restore(update, classes), at) for update, at in held], ledger.handed.orders)
    except MigrationError as error:
        ledger.result = ((), Lost(error))


def _require_untouched(schema: Schema, version: int, holder: str, names: Iterable[str]) -> None:
    """A step can convert a value, but not an update that is yet to go through a reducer."""
    if found := touched(schema, version).intersection(names):
        raise MigrationError(f"{holder} holds updates to {min(found)!r}, which is migrated. {REMEDY}")


def _migrate_history(ledger: Ledger, version: int, schema: Schema, classes: Classes) -> None:
    """Keep what isolated branches need: the updates, from anybody, to the fields that those branches have written."""
    if (history := ledger.history) is None:
        return
    stored, start = {commit: commit.updates for commit in history.commits}, history.start
    history.restart(ledger.state, history.commits)
    for commit in stored:
        commit.updates = ()  # This is what stays if the work cannot be migrated, and is discarded.
    written = {name for commit, parts in stored.items() if commit.fork for update, _ in parts for name in update}
    names = {name: _moved((name,), version, schema, ends=("drop",)) for name in written}
    renamed = {name: str(path[0]) for name, path in names.items() if path is not None and len(path) == 1}
    changed = [name for name, path in names.items() if path is not None and not _is_only_renamed(name, schema, version)]
    _require_untouched(schema, version, "A parallel branch", changed)
    values = schema.values(upgrade(start, version, schema, classes))
    history.restart(schema.assign(ledger.state, {new: values.get(new, ABSENT) for new in renamed.values()}), [*stored])
    for commit, parts in stored.items():
        kept = [({renamed[name]: update[name] for name in update if name in renamed}, at) for update, at in parts]
        commit.updates = [(restore(FrozenDict(update), classes), at) for update, at in kept]


def _is_only_renamed(name: str, schema: Schema, version: int) -> bool:
    """Whether the steps do nothing to this top-level field but give it another top-level name."""
    for _, step in steps_since(schema, version):
        if step.action != "add" and any(other.partition(".")[0] == name for other in step.names):
            if step.action != "rename" or step.names[0] != name or "." in step.names[1]:
                return False
            name = step.names[1]
    return True


def _migrate_live_reads(ledger: Ledger, version: int, schema: Schema, classes: Classes) -> None:
    if ledger.live_reads:
        _require_untouched(schema, version, "A turn that has called ctx.commit", schema.live)
    for reads in ledger.live_reads.values():
        reads.update({slot: (seq, upgrade(state, version, schema, classes)) for slot, (seq, state) in reads.items()})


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
    # A channel's own steps are not examined, so any of them counts as a transform.
    return None if channel is not None and channel.migrations and "transform" in ends else path
