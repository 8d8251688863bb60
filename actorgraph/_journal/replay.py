"""From the lines of a journal back to a ledger. No reducer, router or node runs here."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import attrs

from actorgraph._codec.classes import Classes
from actorgraph._codec.codec import Decoder, Encoder
from actorgraph._core.entries import (
    Address,
    Answered,
    Cleared,
    Entered,
    Fired,
    Forwarded,
    Recorded,
    Step,
    Voided,
    Write,
)
from actorgraph._core.ledger import Ledger
from actorgraph._core.memos import Memos
from actorgraph._errors import MigrationError
from actorgraph._journal.blueprint import Blueprint
from actorgraph._journal.damage import reading
from actorgraph._journal.migrations import restore, upgrade
from actorgraph._journal.pieces import Decode, lenient, load_asked, load_effect, load_path, load_updates, with_values
from actorgraph._journal.records import load_line
from actorgraph._journal.snapshot import Load, load_memos
from actorgraph._journal.unfinished_work import carry_work_over
from actorgraph._values.compare import Edit
from actorgraph._values.patch import patch
from actorgraph._values.records import fields_of, is_record


@attrs.define(eq=False)
class _Track:
    """A ledger being rebuilt.

    Its state is `typed` if it was stored under today's schema, and otherwise of stand-ins until upgraded. Edits wait
    until the state is needed, so that many appends to one list cost one copy.
    """

    ledger: Ledger
    blueprint: Blueprint | None
    version: int
    typed: bool
    edits: list[Edit] = attrs.Factory(list)
    children: dict[int, "_Track"] = attrs.Factory(dict)

    def stored_state(self) -> Any:
        if self.edits:
            self.ledger.state, self.edits = patch(self.ledger.state, self.edits), []
        return self.ledger.state


class Replay:
    """Starts from a snapshot and takes entries. With no blueprint, values are plain data.

    Raises `MigrationError` for data that does not fit the blueprint, and `StoreError` for damage.
    """

    def __init__(self, blueprint: Blueprint | None, snapshot: bytes) -> None:
        self._classes = Classes(()) if blueprint is None else blueprint.classes
        self._plain = blueprint is None
        with reading("a snapshot"):
            data = load_line(snapshot)
            self._root = self._restore(data, blueprint, (), load_memos(data["memos"], self._values()))

    @property
    def seq(self) -> int:
        return self._root.ledger.seq

    def state(self) -> Any:
        """The state so far, under today's schema."""
        return self._state(self._root)

    def update(self, write: Write) -> Any:
        """The update of a commit. Under an older schema it keeps its old names, and a lost class stays plain."""
        if not (self._root.typed or self._plain):
            with suppress(MigrationError):
                return restore(write.update, self._classes)
        return write.update

    def finish(self) -> tuple[Ledger, bool]:
        """The ledger under today's schemas, and whether any part of it was stored under another."""
        return self._root.ledger, self._finish(self._root)

    def apply(self, text: bytes) -> Step | None:
        """Apply an entry. Returns it if it is a commit of the outermost graph."""
        with reading("an entry"):
            track, line = self._root, load_line(text)
            for turn in line.get("in", ()):
                track = track.children[turn]
            if "step" in line:
                step = self._step(track, line)
                return step if step.write is not None and track is self._root else None
            if "entered" in line:
                self._enter(track, line)
            else:
                self._simple(track.ledger, line)
            return None

    def _state(self, track: _Track) -> Any:
        with reading("an edit"):
            state = track.stored_state()
        if track.typed or track.blueprint is None:
            return state
        return upgrade(state, track.version, track.blueprint.schema, self._classes)

    def _decoder(self, blueprint: Blueprint | None, typed: bool) -> Decoder:
        return Decoder(self._classes, False if typed else blueprint is None or "named")

    def _finish(self, track: _Track) -> bool:
        ledger = track.ledger
        ledger.state = self._state(track)
        if not track.typed and track.blueprint is not None:
            carry_work_over(ledger, track.version, track.blueprint.schema, self._classes)
            first, ledger.first = ledger.first, None
            if first is not None:
                with suppress(MigrationError):  # It is only compared, so the thread loads without it.
                    ledger.first = upgrade(first, track.version, track.blueprint.schema, self._classes)
        # A subgraph whose first step was refused has no turns either, and must not pass for one that has finished.
        ledger.children = {turn: child for turn, child in ledger.children.items() if child.last_epoch}
        return any([not track.typed, *(self._finish(track.children[turn]) for turn in ledger.children)])

    def _values(self) -> Decode:
        return lenient(self._classes, self._plain)

    def _track(self, data: Any, blueprint: Blueprint | None, address: Address, memos: Memos, typed: bool) -> _Track:
        typed = typed and blueprint is not None and data["schema"] == blueprint.stamp
        schema = blueprint.schema if blueprint is not None and typed else None
        decoder = self._decoder(blueprint, typed)
        state = decoder.decode_state(data["state"], schema)
        rank = {node: i for i, node in enumerate(data["nodes"])} if blueprint is None else blueprint.rank
        ledger = Ledger(state, rank, address, memos)
        if data.get("first") is not None:
            ledger.first = decoder.decode_state(data["first"], schema)
        return _Track(ledger, blueprint, int(data["schema"][0]), typed)

    def _restore(self, data: Any, blueprint: Blueprint | None, address: Address, memos: Memos) -> _Track:
        track = self._track(data, blueprint, address, memos, True)
        ledger = track.ledger
        Load(ledger, data, self._decoder(track.blueprint, track.typed).decode, self._values()).work()
        for turn, stored in data["children"]:
            child = track.children[turn] = self._restore(stored, _inner(track, turn), (*address, turn), memos)
            ledger.children[turn] = child.ledger
        return track

    def _enter(self, track: _Track, line: Any) -> None:
        turn, ledger = line["entered"], track.ledger
        child = self._track(line, _inner(track, turn), (), ledger.memos, track.typed)
        outer = track.stored_state()
        values: Mapping[str, Any] = fields_of(outer) if is_record(outer) else outer
        inherited = [(name, values[name]) for name in line["inherits"]]
        if track.typed and not child.typed:
            encode, decode = Encoder(self._classes).encode, self._decoder(child.blueprint, False).decode
            inherited = [(name, decode(encode(value))) for name, value in inherited]
        state = with_values(child.ledger.state, inherited)
        child.ledger = ledger.enter(Entered(turn, state, line["seen"]), child.ledger.rank)
        child.edits = load_effect(self._decoder(child.blueprint, child.typed).decode, line["edits"])
        child.ledger.first = child.stored_state()
        track.children[turn] = child

    def _step(self, track: _Track, line: Any) -> Step:
        step = self._read_step(track, line)
        track.ledger.advance(step, track.ledger.state)
        track.children.pop(line["step"], None)
        return step

    def _read_step(self, track: _Track, line: Any) -> Step:
        """Read a step, and queue its edits for the states that it changes."""
        write = _write(line, self._decoder(track.blueprint, track.typed).decode) if "effect" in line else None
        value = self._values()
        routes = [(node, tuple(laps), merges, value(sent)) for node, laps, merges, sent in line.get("routes", ())]
        step = Step(line["step"], line["node"], write, routes, value(line.get("result")))
        if write is not None:
            track.edits += write.effect
        if "forwarded" in line:
            step.forwarded = [self._forwarded(track.children[row[0]], *row) for row in line["forwarded"]]
        return step

    def _forwarded(self, child: _Track, turn: int, line: Any, revised: Any) -> Forwarded:
        decode = self._decoder(child.blueprint, child.typed).decode
        updates = [(index, decode(update)) for index, update in revised]
        return Forwarded(turn, self._read_step(child, line), updates, child.ledger.state)

    def _simple(self, ledger: Ledger, line: Any) -> None:
        if "fired" in line:
            node, laps = line["fired"]
            ledger.fire(Fired(line["epoch"], (node, tuple(laps)), line["first"]))
        elif "voided" in line:
            ledger.void(Voided(line["epoch"], tuple((node, tuple(laps)) for node, laps in line["voided"])))
        elif "asked" in line:
            ledger.note(load_asked(self._values(), line["asked"]))
        elif "answered" in line:
            ledger.note(Answered(line["answered"], self._values()(line["value"]), line["expired"]))
        elif "recorded" in line:
            ledger.note(Recorded(line["turn"], line["recorded"], self._values()(line["value"])))
        elif line["cleared"]:
            ledger.note(Cleared())


def _inner(track: _Track, turn: int) -> Blueprint | None:
    return None if track.blueprint is None else track.blueprint.children.get(track.ledger.turns[turn].node)


def _write(line: Any, decode: Decode) -> Write:
    effect = load_effect(decode, line["effect"])
    places = [load_path(decode, place) for place in line.get("places", ())]
    gathered = [(load_path(decode, path), count) for path, count in line.get("gathered", ())]
    return Write(load_updates(decode, line["updates"]), effect, places, gathered, line.get("serial", False))
