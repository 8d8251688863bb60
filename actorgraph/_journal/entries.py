"""The stored form of each kind of entry: one line of JSON, in which one key names the kind."""

from collections.abc import Callable, Mapping, MutableMapping, Sequence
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
    Reserved,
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
from actorgraph._journal.sharing import difference
from actorgraph._journal.turns import MICROSECONDS
from actorgraph._values.freeze import freeze
from actorgraph._values.json_view import to_json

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
    Reserved: ("reserved", "address", ""),
    Taken: ("taken", "address", ""),
    InboxRead: ("inbox", "position", ""),
    QuorumOpened: ("quorum", "spot", ""),
    QuorumTimedOut: ("timed_out", "spot", ""),
}
_SPARSE = ("also", "depth", "more")  # These are left out when they are empty or 0.
FORKED = {"forked": True}


@attrs.frozen
class StoredEntered:
    """An `Entered`. The fields that the subgraph `inherits` are stored by name, or each call would store them again.

    Those that it `repeats` come from the state with which its node last entered. The parent may have moved on since
    the turn read its state, so `edits` lead from all those values to the subgraph's.
    """

    entered: int
    seen: int
    schema: Stamp
    nodes: list[str]
    state: Json
    inherits: list[str]
    edits: Effect
    repeats: Sequence[str] = ()
    loops: Json = None


LastEntered = MutableMapping[Ledger, dict[str, Any]]
"""For each graph and node, the state of the last `entered` line since the last snapshot."""


def dump_entry(
    root: Ledger, blueprint: Blueprint, address: Sequence[int], entry: Entry, last: LastEntered
) -> dict[str, Any]:
    """The line for an entry that is about to be applied. Raises `ValidationError` for a value that cannot be stored."""
    classes = blueprint.classes
    match entry:
        case Step():
            line = _dump_step(entry, *_graph_at(root, blueprint, address), classes)
        case Entered():
            line = _dump_entered(entry, *_graph_at(root, blueprint, address), classes, last)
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
    question = attrs.evolve(asked.question, payload=asked.payload, schema=None)
    data: dict[str, Any] = dump(attrs.evolve(asked, question=question, declared=None), Asked, encoders)
    del data["declared"], data["question"]["schema"]
    if asked.question.schema is not None:
        data["schema"] = to_json(asked.question.schema)
    if is_declared(data["question"]["payload"]):
        data["shown"] = encoders.value(freeze(to_json(asked.question.payload)))
    return data


def load_asked(decoders: Decoders, data: dict[str, Any]) -> Asked:
    asked = load({key: value for key, value in data.items() if key not in ("shown", "schema")}, Asked, decoders)
    if "schema" in data:
        asked = attrs.evolve(asked, question=attrs.evolve(asked.question, schema=freeze(data["schema"])))
    if not isinstance(declared := asked.question.payload, Unread):
        return asked
    payload = declared.build_if_known(decoders.value(data["shown"]))
    return attrs.evolve(asked, question=attrs.evolve(asked.question, payload=payload), declared=declared)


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


def _dump_entered(entry: Entered, parent: Ledger, blueprint: Blueprint, classes: Classes, last: LastEntered) -> Any:
    # An isolated turn's view lacks what its siblings have added to the parent, so it is more like theirs.
    turn = parent.turns[entry.turn]
    child = blueprint.children[turn.node]
    sibling = None if turn.fork is None else last.get(parent, {}).get(turn.node)
    found = difference(entry.state, child.schema, sibling, parent.state)
    own, (repeats, inherits) = Encoder(classes).encode_state(found.own, child.schema), found.taken
    stored = StoredEntered(
        entry.turn, entry.seen, child.stamp, list(child.rank), own, inherits, found.effect, repeats, child.loops
    )
    return dump(stored, StoredEntered, Encoders(classes))
