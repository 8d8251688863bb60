"""From the lines of a journal back to a ledger. No reducer, router or node runs here."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import attrs

from actorgraph._codec.classes import Classes
from actorgraph._codec.codec import Encoder
from actorgraph._core.entries import NO_TURN, Address, Entered, Fired, Forwarded, LiveRead, Nested, Step, Voided, Write
from actorgraph._core.ledger import Ledger
from actorgraph._core.memos import Memos
from actorgraph._core.nested import NestedRuns
from actorgraph._errors import MigrationError
from actorgraph._journal.blueprint import Blueprint
from actorgraph._journal.changes import UpdateReader
from actorgraph._journal.converter import Decoders, Decoding, Lost, load
from actorgraph._journal.entries import StoredEntered, load_entry, load_step
from actorgraph._journal.laps import fit_laps
from actorgraph._journal.migrations import migrate_work, restore, upgrade
from actorgraph._journal.nested import StoredRun
from actorgraph._journal.records import SnapshotLine, load_line, reading
from actorgraph._journal.sharing import restored, values_of
from actorgraph._journal.snapshot import load_ledger, load_memos
from actorgraph._journal.turns import Line, Tally, is_note
from actorgraph._values.compare import Edit
from actorgraph._values.patch import patch


@attrs.frozen
class Loaded:
    """A thread's ledger under today's schemas.

    It is `stale` if any part was stored under other schemas or loops, and `past` if the thread has later commits.
    `sizes` are the bytes of the snapshot and of the entries that it was rebuilt from.
    """

    ledger: Ledger
    stale: bool
    past: bool
    sizes: tuple[int, int]
    tally: Tally


class Replay:
    """Rebuilds the ledger of a graph from a snapshot and the entries after it. Each subgraph has a replay of its own.

    With no blueprint, values are plain data. A state that was stored under today's schema is *current*, and is built
    at once. Any other is held as stand-ins (see `_codec/instances.py`) until it is asked for, and migrated then.
    Raises `MigrationError` for data that does not fit the blueprint, and `StoreError` for damage.
    """

    _ledger: Ledger
    tally: Tally
    last_step: Step

    @classmethod
    def from_snapshot(cls, blueprint: Blueprint | None, snapshot: SnapshotLine, known: Any = None) -> "Replay":
        """`known` is the state that was given to `dump_snapshot`, if any."""
        with reading("a snapshot"):
            data = load_line(snapshot.text)
            replay = cls(blueprint, data, Classes(()) if blueprint is None else blueprint.classes, blueprint is None)
            nested = data.pop("nested", None)
            memos = replay._restore(data, (), load_memos(data.pop("memos"), replay._how), known).memos
            if nested is not None:
                memos.nested = NestedRuns(int(nested["last"]))
                for run in nested["runs"]:
                    replay._add_nested(load(run, StoredRun))
            replay.tally = attrs.evolve(snapshot.tally)
            return replay

    @classmethod
    def of_nested(cls, blueprint: Blueprint | None, id: int, lines: Sequence[Line], memos: Memos) -> "Replay":
        """Rebuild a nested run from its lines. What they did to the `memos` has been done already."""
        with reading("a nested run"):
            classes = Classes(()) if blueprint is None else blueprint.classes
            replay = cls(blueprint, lines[0], classes, blueprint is None)
            replay._restore({**lines[0]}, (id,), Memos())
            for line in lines[1:]:
                replay._apply_inside({**line})
            replay._ledger.share(memos)
            return replay

    def __init__(
        self, blueprint: Blueprint | None, data: Any, classes: Classes, plain: bool, may_be_current: bool = True
    ) -> None:
        """`data` is a snapshot or an `entered` line. `_restore` or `_start` then makes the ledger from it."""
        stamp = tuple(data["schema"])
        self._blueprint, self._version = blueprint, int(stamp[0])
        self._is_current = may_be_current and blueprint is not None and stamp == blueprint.stamp
        self._schema = blueprint.schema if blueprint is not None and self._is_current else None
        self._rank = {node: i for i, node in enumerate(data["nodes"])} if blueprint is None else blueprint.rank
        self._how = Decoding(classes, False if self._is_current else blueprint is None or "named", plain)
        self._loops = [(outer, nodes) for outer, nodes in data["loops"]] if "loops" in data else None
        self._children: dict[int, Replay] = {}
        self._last_entered: dict[str, Any] = {}
        # Edits wait until the state is needed, so that many appends to one list cost one copy.
        self._edits: list[Edit] = []

    @property
    def seq(self) -> int:
        return self._ledger.seq

    @property
    def ledger(self) -> Ledger:
        """The work so far, as it was stored. Its state may be behind."""
        return self._ledger

    def find(self, address: Address) -> "Replay | None":
        """The replay of the subgraph at `address`, or None if a turn around it is over."""
        if not address:
            return self
        return self._children[address[0]].find(address[1:]) if self._ledger.inner(address[0]) is not None else None

    def state(self) -> Any:
        """The state so far, under today's schema."""
        with reading("an edit"):
            state = self._stored_state()
        if self._is_current or self._blueprint is None:
            return state
        return upgrade(state, self._version, self._blueprint.schema, self._how.classes)

    def update(self, write: Write) -> Any:
        """The update of a commit. Under an older schema it keeps its old names, and a lost class stays plain."""
        if not (self._is_current or self._how.plain):
            with suppress(MigrationError):
                return restore(write.update, self._how.classes)
        return write.update

    def finish(self) -> tuple[Ledger, bool]:
        """The ledger under today's schemas and loops, and whether any part was stored under others."""
        with reading("its outstanding work"):
            stale = self._finish()
            for id, child in self._children.items():
                if id < 0 and self._ledger.inner(id) is not None:
                    child._finish()
            self._ledger.questions(), self._ledger.waits()  # These fail if a wait belongs to no turn.
        return self._ledger, stale

    def finish_nested(self) -> tuple[Ledger, bool]:
        """As `finish`, for a nested run."""
        with reading("a nested run"):
            return self._ledger, self._finish()

    def _finish(self) -> bool:
        ledger = self._ledger
        ledger.state = self.state()
        if not self._is_current and self._blueprint is not None:
            migrate_work(ledger, self._version, self._blueprint.schema, self._how.classes)
        # A subgraph whose first step was refused has no turns either, and must not pass for one that has finished.
        ledger.children = {turn: child for turn, child in ledger.children.items() if child.last_epoch}
        has_other_loops = self._fit_laps()
        return any(
            [not self._is_current, has_other_loops, *(self._children[turn]._finish() for turn in ledger.children)]
        )

    def _fit_laps(self) -> bool:
        """Returns whether the graph's loops are not known to be those that were stored."""
        if self._blueprint is None or self._blueprint.plan is None or self._loops == self._blueprint.loops:
            return False
        try:
            fit_laps(self._ledger, self._loops, self._blueprint.loops)
        except MigrationError as error:
            self._ledger.result = ((), Lost(error))  # The work can still be read, and discarded.
        return True

    def apply(self, text: bytes, *, updates: bool = False) -> Step | None:
        """Apply an entry. Returns it if it is a commit of the outermost graph, with its `updates` if asked."""
        with reading("an entry"):
            return self.apply_line(load_line(text), updates=updates)

    def apply_line(self, line: Line, *, updates: bool = False) -> Step | None:
        """As `apply`, for a line that has been parsed, and which it uses up. Call it under `reading`."""
        self.tally.count(line, self._ledger.seq)
        if "step" not in line:
            if is_note(line):
                return None
            line.pop("at", None)
        if "nested" in line:
            self._add_nested(load(line, StoredRun))
            return None
        if "in" in line and (run := self._ledger.nested_run(line["in"][0])) is not None:
            run.form.append({**line, "in": line["in"][1:]})
        return self._apply_inside(line, updates)

    def _add_nested(self, run: StoredRun) -> None:
        memos, id = self._ledger.memos, run.nested
        self._children = {key: each for key, each in self._children.items() if self._ledger.inner(key) is not None}
        if run.lines is not None:
            self._children[id] = Replay.of_nested(None, id, run.lines, memos)
        ledger = None if run.lines is None else self._children[id].ledger
        memos.apply(Nested(id, run.caller, run.slot, run.name, ledger, None, run.lines))

    def _apply_inside(self, line: Line, updates: bool = False) -> Step | None:
        replay = self
        for turn in line.pop("in", ()):
            replay = replay._children[turn]
        step = replay._apply(line, updates)
        return step if step and step.write and replay is self else None

    def _apply(self, line: Any, updates: bool) -> Step | None:
        ledger = self._ledger
        if "step" in line:
            step = self._read_step(line, updates)
            if step.turn == NO_TURN:
                ledger.amend(step, ledger.state)
            else:
                ledger.advance(step, self._stored_state() if ledger.would_fork(step) else ledger.state)
            self._children.pop(line["step"], None)
            return step
        if "entered" in line:
            self._add_child(line["entered"], line, may_be_current=self._is_current)._start(line, self)
        elif isinstance(entry := load_entry(line, Decoders(self._how)), Fired):
            ledger.fire(entry)
        elif isinstance(entry, Voided):
            ledger.void(entry)
        else:
            if isinstance(entry, LiveRead):
                self._stored_state()
            ledger.note(entry)
        return None

    def _stored_state(self) -> Any:
        """The state so far, not migrated."""
        if self._edits:
            self._ledger.state, self._edits = patch(self._ledger.state, self._edits), []
        return self._ledger.state

    def _add_child(self, turn: int, data: Any, *, may_be_current: bool) -> "Replay":
        blueprint = self._blueprint and self._blueprint.children.get(self._ledger.turns[turn].node)
        child = self._children[turn] = Replay(blueprint, data, self._how.classes, self._how.plain, may_be_current)
        return child

    def _restore(self, data: Any, address: Address, memos: Memos, sibling: Any = None) -> Ledger:
        ledger = self._ledger = load_ledger(data, self._how, self._schema, self._rank, address, memos, sibling)
        siblings: dict[str, Any] = {}
        for turn, inner in data["children"]:
            child, node = self._add_child(turn, inner, may_be_current=True), ledger.turns[turn].node
            ledger.children[turn] = child._restore(inner, (*address, turn), memos, siblings.get(node))
            siblings[node] = ledger.children[turn].state
        return ledger

    def _start(self, line: Any, parent: "Replay") -> None:
        """Start a subgraph from an `entered` line, with the fields that it inherits from `parent`."""
        stored, values = load(line, StoredEntered, Decoders(self._how)), values_of(parent._stored_state())
        inherited = [(name, values[name]) for name in stored.inherits]
        if parent._is_current and not self._is_current:
            # The parent's values are built, and this state must be of stand-ins throughout.
            encode, decode = Encoder(self._how.classes).encode, Decoders(self._how).state.decode
            inherited = [(name, decode(encode(value))) for name, value in inherited]
        own = Decoders(self._how).state.decode_state(stored.state, self._schema)
        node, last = parent._ledger.turns[stored.entered].node, parent._last_entered
        inherited += [(name, values_of(last[node])[name]) for name in stored.repeats]
        state = last[node] = restored(own, inherited, stored.edits)
        self._ledger = parent._ledger.enter(Entered(stored.entered, state, stored.seen), self._rank)

    def _read_step(self, line: Any, updates: bool) -> Step:
        """Read a step, and queue its edits for the states that it changes."""
        # The ledger itself keeps updates only for a parent graph, and for isolated branches.
        is_subgraph = bool(self._ledger.address) and self._ledger.address[-1] > 0
        updates = updates or is_subgraph or self._ledger.history is not None
        step = self.last_step = load_step(line, Decoders(self._how), self._stored_state if updates else None)
        if step.write is not None:
            self._edits += step.write.effect
        if "forwarded" in line:
            step.forwarded = [self._children[row[0]]._read_forwarded(*row) for row in line["forwarded"]]
        return step

    def _read_forwarded(self, turn: int, line: Any, revised: Any) -> Forwarded:
        reader = UpdateReader(Decoders(self._how), self._stored_state())
        updates = [(index, reader.load(row)[0]) for index, row in revised]
        return Forwarded(turn, self._read_step(line, True), updates, self._ledger.state)
