"""The stored form of each kind of entry: one line of JSON, in which one key names the kind."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import attrs

from actorgraph._codec.classes import Classes
from actorgraph._codec.codec import Encoder
from actorgraph._codec.declared import Unread, is_declared
from actorgraph._core.entries import (
    Answered,
    Asked,
    Cleared,
    Entered,
    Entry,
    Fired,
    Forked,
    Forwarded,
    InboxRead,
    LiveRead,
    QuorumOpened,
    QuorumTimedOut,
    Recorded,
    Signalled,
    Step,
    Taken,
    Voided,
    Waiting,
    Woken,
    Write,
)
from actorgraph._core.ledger import Ledger
from actorgraph._journal.blueprint import Blueprint, Stamp
from actorgraph._journal.changes import Effect, UpdateReader, UpdateWriter, dump_effect, load_effect, reuse, share_texts
from actorgraph._journal.converter import Decoders, Encoders, Json, dump, load
from actorgraph._journal.turns import MICROSECONDS
from actorgraph._state.schema import Schema
from actorgraph._values.compare import edits
from actorgraph._values.freeze import ATOMS, freeze
from actorgraph._values.json_view import to_json
from actorgraph._values.patch import put
from actorgraph._values.readonly import CONTAINERS
from actorgraph._values.records import is_record, with_fields

# These entries are stored field by field, as the core declares them. Each has the key that names its kind, the field
# that is stored under that key, and what an error calls its value.
_PLAIN_KINDS: Mapping[type, tuple[str, str, str]] = {
    Fired: ("fired", "spot", ""),
    Voided: ("voided", "spots", ""),
    Answered: ("answered", "id", "answer"),
    Recorded: ("recorded", "slot", "result"),
    LiveRead: ("live", "slot", ""),
    Waiting: ("waiting", "address", ""),
    Woken: ("woken", "address", ""),
    Signalled: ("signalled", "name", "value"),
    Taken: ("taken", "address", ""),
    InboxRead: ("inbox", "position", ""),
    QuorumOpened: ("quorum", "spot", ""),
    QuorumTimedOut: ("timed_out", "spot", ""),
}
_SPARSE = ("also", "depth", "more")  # These are left out when they are empty or 0.
_SIZED = {*CONTAINERS, str, bytes}
FORKED = {"forked": True}


@attrs.frozen
class StoredEntered:
    """An `Entered`. The fields that the subgraph `inherits` are stored by name, or each call would store them again.

    The parent may have moved on since the turn read its state, so `edits` lead from its values to the subgraph's.
    """

    entered: int
    seen: int
    schema: Stamp
    nodes: list[str]
    state: Json
    inherits: list[str]
    edits: Effect


def dump_entry(root: Ledger, blueprint: Blueprint, address: Sequence[int], entry: Entry) -> dict[str, Any]:
    """The line for an entry that is about to be applied. Raises `ValidationError` for a value that cannot be stored."""
    classes = blueprint.classes
    match entry:
        case Step():
            line = _dump_step(entry, *_graph_at(root, blueprint, address), classes)
        case Entered():
            line = _dump_entered(entry, *_graph_at(root, blueprint, address), classes)
        case Asked():
            line = {"asked": dump_asked(Encoders(classes), entry)}
        case Cleared():
            line = {"cleared": True}
        case _:
            kind, field, label = _PLAIN_KINDS[type(entry)]
            fields = dump(entry, type(entry), Encoders(classes, label))
            line = {
                kind: fields.pop(field),
                **{key: data for key, data in fields.items() if data or key not in _SPARSE},
            }
    if address:
        line["in"] = address
    return line


def load_entry(line: dict[str, Any], decoders: Decoders) -> Any:
    """Any entry but a `Step` or an `Entered`, which `replay` reads because they change states."""
    for cls, (kind, field, _) in _PLAIN_KINDS.items():
        if kind in line:
            return load({field if key == kind else key: data for key, data in line.items()}, cls, decoders)
    if line == {"cleared": True}:
        return Cleared()
    if line == FORKED:
        return Forked()
    return load_asked(decoders, line["asked"])


def dump_asked(encoders: Encoders, asked: Asked) -> dict[str, Any]:
    """A payload that only `expect=` gives a class is also `shown` as JSON, for a process that lacks the class."""
    question = attrs.evolve(asked.question, payload=asked.payload)
    data: dict[str, Any] = dump(attrs.evolve(asked, question=question, declared=None), Asked, encoders)
    del data["declared"]
    if is_declared(data["question"]["payload"]):
        data["shown"] = encoders.value(freeze(to_json(asked.question.payload)))
    return data


def load_asked(decoders: Decoders, data: dict[str, Any]) -> Asked:
    asked = load({key: value for key, value in data.items() if key != "shown"}, Asked, decoders)
    if not isinstance(declared := asked.question.payload, Unread):
        return asked
    payload = declared.build_if_known(decoders.value(data["shown"]))
    return attrs.evolve(asked, question=attrs.evolve(asked.question, payload=payload), declared=declared)


def with_values(state: Any, pairs: Iterable[tuple[str, Any]]) -> Any:
    return with_fields(state, dict(pairs)) if is_record(state) else put(state, pairs)


def _graph_at(ledger: Ledger, blueprint: Blueprint, address: Sequence[int]) -> tuple[Ledger, Blueprint]:
    for turn in address:
        ledger, blueprint = ledger.children[turn], blueprint.children[ledger.turns[turn].node]
    return ledger, blueprint


def _dump_step(step: Step, ledger: Ledger, blueprint: Blueprint, classes: Classes) -> dict[str, Any]:
    """Steps are most of a journal, so they are converted by hand: through cattrs, a load takes a fifth longer."""
    line: dict[str, Any] = {"step": step.turn, "node": step.node}
    encoders = Encoders(classes)
    if (write := step.write) is not None:
        # The effect comes first, since a load needs nothing else. The updates then refer back to the same values.
        share_texts(encoders, write.updates)
        line["effect"] = dump_effect(encoders, write.effect)
        if write.places:
            line["places"] = [encoders.state.encode_path(place) for place in write.places]
        if write.gathered:
            line["gathered"] = [[encoders.state.encode_path(path), count] for path, count in write.gathered]
        if write.serial:
            line["serial"] = True
        updates = UpdateWriter(encoders, blueprint.schema, ledger.state, write.effect)
        line["updates"] = list(map(updates.dump, write.updates))
    if step.routes:
        line["routes"] = [[node, laps, merges, encoders.value(value)] for node, laps, merges, value in step.routes]
    if step.result is not None:
        line["result"] = encoders.value(step.result, "value")
    if step.isolated:
        line["isolated"] = True
    if step.forwarded is not None:
        line["forwarded"] = [
            _dump_forwarded(edit, *_graph_at(ledger, blueprint, (edit.turn,)), classes) for edit in step.forwarded
        ]
    return line


def _dump_forwarded(edit: Forwarded, ledger: Ledger, blueprint: Blueprint, classes: Classes) -> list[Any]:
    updates = UpdateWriter(Encoders(classes), blueprint.schema, ledger.state)
    revised = [[index, updates.dump((update, None))] for index, update in edit.revised]
    return [edit.turn, _dump_step(edit.step, ledger, blueprint, classes), revised]


def load_step(line: dict[str, Any], decoders: Decoders, state: Callable[[], Any] | None) -> Step:
    """The step without `forwarded`, whose parts each need the decoders of their own subgraph.

    `state` gives the state before the step, which its updates may refer to. With None, they are left out.
    """
    write = None
    if "effect" in line:
        effect = load_effect(decoders, line["effect"])
        places = [decoders.path(place) for place in line.get("places", ())]
        gathered = [(decoders.path(path), count) for path, count in line.get("gathered", ())]
        rows, updates = line["updates"], []
        if state is not None:
            updates = list(map(UpdateReader(decoders, state() if reuse(rows) else None).load, rows))
        write = Write(updates, effect, places, gathered, line.get("serial", False))
        if "at" in line:
            write.time = line["at"] / MICROSECONDS
    routes = [(node, tuple(laps), merges, decoders.value(sent)) for node, laps, merges, sent in line.get("routes", ())]
    return Step(line["step"], line["node"], write, routes, decoders.value(line.get("result")), None, "isolated" in line)


def _dump_entered(entry: Entered, parent: Ledger, blueprint: Blueprint, classes: Classes) -> Any:
    child = blueprint.children[parent.turns[entry.turn].node]
    outer, inner = blueprint.schema.values(parent.state), child.schema.values(entry.state)
    inherited = [name for name, value in inner.items() if name in outer and _is_worth_inheriting(value, outer[name])]
    effect = [edit for name in inherited for edit in edits(outer[name], inner[name], (name,), exact=True)]
    own = Encoder(classes).encode_state(_blanked(entry.state, child.schema, inherited), child.schema)
    stored = StoredEntered(entry.turn, entry.seen, child.stamp, list(child.rank), own, inherited, effect)
    return dump(stored, StoredEntered, Encoders(classes))


def _blanked(state: Any, schema: Schema, names: Iterable[str]) -> Any:
    """The state with None in these fields. A channel keeps its shape, since the codec finds it by position."""
    values, pairs = schema.values(state), []
    for name in names:
        channel = schema.field(name).channel
        pairs.append((name, None if channel is None else _blanked(values[name], channel, channel.values(values[name]))))
    return with_values(state, pairs)


def _is_worth_inheriting(value: Any, outer: Any) -> bool:
    """Whether the edits from the parent's value, `outer`, are likely to take less space than `value` itself."""
    if value is outer:
        return type(value) not in ATOMS - {str, bytes}
    return type(value) is type(outer) and (
        hasattr(value, "__ag_state__") or (type(value) in _SIZED and 2 * len(value) > len(outer))
    )
