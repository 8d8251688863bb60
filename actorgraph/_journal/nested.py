"""The stored form of the graphs that nodes run with `ctx.run`.

A load does not know such a graph, so it keeps the run's lines as they are: a snapshot of its ledger, and the entries
after that. They are the run's `form` until a call names the graph, and from then on its form is that graph's blueprint.
"""

from typing import Any

import attrs

from actorgraph._core.entries import Address, Entered, Nested
from actorgraph._core.ledger import Ledger
from actorgraph._core.nested import NestedRun
from actorgraph._journal.blueprint import Blueprint
from actorgraph._journal.converter import Json, dump
from actorgraph._journal.entries import LastEntered, dump_entry
from actorgraph._journal.snapshot import dump_ledger, dump_snapshot


@attrs.frozen
class StoredRun:
    """A `NestedRun`, as an entry or in a snapshot. It has no `lines` if it must start afresh."""

    nested: int
    caller: Address
    slot: str
    name: str
    lines: Json


def lines_of(run: NestedRun | Nested) -> Any:
    if isinstance(run.form, Blueprint):
        return [dump_ledger(run.ledger, run.form, run.form.classes)]
    return run.form


def dump_any_entry(
    root: Ledger, blueprint: Blueprint, address: Address, entry: Any, last: LastEntered
) -> dict[str, Any]:
    """As `dump_entry`, for a run that may have nested ones."""
    if isinstance(entry, Nested):
        return _dump_run(entry)
    if not address or (run := root.nested_run(address[0])) is None:
        return dump_entry(root, blueprint, address, entry, last)
    return {**dump_entry(run.ledger, run.form, address[1:], entry, last), "in": address}


def note_entered(last: LastEntered, root: Ledger, address: Address, entry: Entered) -> None:
    """The line for `entry` will be stored, so later ones may refer to it."""
    run = root.nested_run(address[0]) if address else None
    ledger, inside = (root, address) if run is None else (run.ledger, address[1:])
    for turn in inside:
        ledger = ledger.children[turn]
    last.setdefault(ledger, {})[ledger.turns[entry.turn].node] = entry.state


def dump_whole_snapshot(root: Ledger, blueprint: Blueprint, known: Any = None) -> dict[str, Any]:
    """As `dump_snapshot`, with the nested runs."""
    data, nested = dump_snapshot(root, blueprint, known), root.memos.nested
    if nested is not None:
        data["nested"] = {"last": nested.last_id, "runs": [_dump_run(run) for run in nested.by_id.values()]}
    return data


def _dump_run(run: NestedRun | Nested) -> dict[str, Any]:
    data: dict[str, Any] = dump(StoredRun(run.id, run.caller, run.slot, run.name, lines_of(run)), StoredRun)
    return data
