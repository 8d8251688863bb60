"""Entries as lines of a journal: the writing side. `replay` reads them."""

from collections.abc import Iterable
from typing import Any

from actorgraph._codec.classes import Classes
from actorgraph._codec.codec import Encoder
from actorgraph._codec.declared import dump_recorded
from actorgraph._core.entries import (
    Address,
    Answered,
    Asked,
    Cleared,
    Entered,
    Entry,
    Fired,
    Forwarded,
    Recorded,
    Step,
    Voided,
    Write,
)
from actorgraph._core.ledger import Ledger
from actorgraph._journal.blueprint import Blueprint
from actorgraph._journal.pieces import dump_asked, dump_effect, dump_updates, with_values
from actorgraph._state.schema import Schema
from actorgraph._values.compare import edits
from actorgraph._values.freeze import ATOMS
from actorgraph._values.maps import PMap, PSet
from actorgraph._values.readonly import FrozenDict, FrozenList, FrozenSet
from actorgraph._values.vector import PVector

_COLLECTIONS = (PVector, PMap, PSet, FrozenList, FrozenDict, FrozenSet)


def dump_entry(root: Ledger, blueprint: Blueprint, address: Address, entry: Entry) -> dict[str, Any]:
    """The line for an entry that is about to be applied. Raises `ValidationError` for a value that cannot be stored."""
    classes = blueprint.classes
    if isinstance(entry, Step):
        line = _step(entry, classes)
    elif isinstance(entry, Entered):
        ledger = root
        for turn in address:
            ledger, blueprint = ledger.children[turn], blueprint.children[ledger.turns[turn].node]
        line = _entered(entry, ledger, blueprint, classes)
    else:
        line = _simple(entry, Encoder(classes))
    if address:
        line["in"] = address
    return line


def _step(step: Step, classes: Classes) -> dict[str, Any]:
    line: dict[str, Any] = {"step": step.turn, "node": step.node}
    if step.write is not None:
        _write(step.write, Encoder(classes), line)
    encoder = Encoder(classes)
    if step.routes:
        line["routes"] = [
            [node, laps, merges, None if value is None else encoder.encode(value, ("payload",))]
            for node, laps, merges, value in step.routes
        ]
    if step.result is not None:
        line["result"] = encoder.encode(step.result, ("value",))
    if step.forwarded is not None:
        line["forwarded"] = [_forwarded(edit, classes) for edit in step.forwarded]
    return line


def _forwarded(edit: Forwarded, classes: Classes) -> list[Any]:
    encoder = Encoder(classes)
    return [edit.turn, _step(edit.step, classes), [[index, encoder.encode(update)] for index, update in edit.revised]]


def _write(write: Write, encoder: Encoder, line: dict[str, Any]) -> None:
    # The effect comes first, since a load needs nothing else. The update then refers to the same values.
    line["effect"] = dump_effect(encoder, write.effect)
    if write.places:
        line["places"] = [encoder.encode_path(place) for place in write.places]
    if write.gathered:
        line["gathered"] = [[encoder.encode_path(path), count] for path, count in write.gathered]
    if write.serial:
        line["serial"] = True
    line["updates"] = dump_updates(encoder, write.updates)


def _entered(entry: Entered, parent: Ledger, blueprint: Blueprint, classes: Classes) -> dict[str, Any]:
    """What the child takes from its parent is stored by name, or each call would store the whole state again.

    The parent may have moved on since the turn took its snapshot, so `edits` lead from its values to the child's.
    """
    child = blueprint.children[parent.turns[entry.turn].node]
    outer, inner = blueprint.schema.values(parent.state), child.schema.values(entry.state)
    inherited = [name for name, value in inner.items() if name in outer and _inherits(value, outer[name])]
    effect = [edit for name in inherited for edit in edits(outer[name], inner[name], (name,), exact=True)]
    own = _hollow(entry.state, child.schema, inherited)
    return {
        "entered": entry.turn,
        "seen": entry.seen,
        "schema": child.stamp,
        "nodes": list(child.rank),
        "state": Encoder(classes).encode_state(own, child.schema),
        "inherits": inherited,
        "edits": dump_effect(Encoder(classes), effect),
    }


def _hollow(state: Any, schema: Schema, names: Iterable[str]) -> Any:
    """The state with None in these fields. A channel keeps its shape, since the codec finds it by position."""
    values, pairs = schema.values(state), []
    for name in names:
        channel = schema.field(name).channel
        pairs.append((name, None if channel is None else _hollow(values[name], channel, channel.values(values[name]))))
    return with_values(state, pairs)


def _inherits(value: Any, outer: Any) -> bool:
    if value is outer:
        return type(value) not in ATOMS - {str, bytes}
    return type(value) is type(outer) and (
        hasattr(value, "__ag_state__") or (type(value) in _COLLECTIONS and 2 * len(value) > len(outer))
    )


def _simple(entry: Fired | Voided | Cleared | Asked | Answered | Recorded, encoder: Encoder) -> dict[str, Any]:
    match entry:
        case Fired():
            return {"fired": entry.spot, "epoch": entry.epoch, "first": entry.first}
        case Voided():
            return {"voided": entry.spots, "epoch": entry.epoch}
        case Asked():
            return {"asked": dump_asked(encoder, entry)}
        case Answered():
            return {
                "answered": entry.id,
                "value": dump_recorded(encoder, entry.value, "answer"),
                "expired": entry.expired,
            }
        case Recorded():
            return {"recorded": entry.slot, "turn": entry.turn, "value": dump_recorded(encoder, entry.value, "result")}
        case Cleared():
            return {"cleared": True}
