"""The `Journal` of a run on a thread: it encodes the run's entries, and decides when they and a snapshot are saved."""

import math
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, suppress
from typing import Any
from weakref import WeakKeyDictionary

import attrs
import trio

from actorgraph._actors import logs
from actorgraph._actors.events import TurnStatus
from actorgraph._actors.messages import AttemptFailed, TurnEnded
from actorgraph._actors.program import Program
from actorgraph._actors.storage import Rest
from actorgraph._core.entries import Address, Cleared, Entered, Entry, Fired, InboxRead, QuorumOpened, Step, Voided
from actorgraph._core.ledger import Ledger
from actorgraph._core.nested import NestedRun
from actorgraph._errors import BadType, BadValue, MigrationError, StoreError, ValidationError
from actorgraph._journal.blueprint import Blueprint
from actorgraph._journal.entries import LastEntered
from actorgraph._journal.migrations import require_resumable
from actorgraph._journal.nested import dump_any_entry, dump_whole_snapshot, lines_of, note_entered
from actorgraph._journal.records import SnapshotLine, dump_line, load_line, size_of
from actorgraph._journal.replay import Loaded, Replay
from actorgraph._journal.summary import Summary, ThreadStatus, dump_metadata
from actorgraph._journal.turns import MICROSECONDS, Line, Tally, broken_notes, run_note
from actorgraph._plan.plan import START
from actorgraph._threads.blueprints import blueprint_of
from actorgraph._threads.bulk import in_thread_if_big
from actorgraph._threads.cache import ListCopies
from actorgraph._threads.inbox import Inbox
from actorgraph._threads.lease import LeasedWriter
from actorgraph._threads.recorder import TurnRecorder, timestamp

# A snapshot follows once the entries since the last one are twice its size. So snapshots take space in proportion
# to the entries, and a load reads at most three times the state.
_SNAPSHOT_RATIO = 2
_SNAPSHOT_AFTER_BYTES = 32 * 2**10
_MOST_UNSAVED_BYTES = 8 * 2**20
_NOTHING_WAKES = Rest()
_TIDY_SECONDS = 1.0


@attrs.frozen(kw_only=True)
class Every:
    """Save only after this many `commits` or `seconds`, whichever comes first, so commits are seen before that.

    Input, messages, side effects, questions, answers and the end of a run are still saved at once. A crash loses
    the commits since the last save, and their turns run again.
    """

    commits: int | None = None
    seconds: float | None = None

    def __attrs_post_init__(self) -> None:
        commits_fit = self.commits is None or (type(self.commits) is int and self.commits >= 1)
        seconds_fit = self.seconds is None or (type(self.seconds) in (int, float) and self.seconds > 0)
        if not (commits_fit and seconds_fit) or (self.commits, self.seconds) == (None, None):
            raise BadValue(f"{self!r} needs commits (a whole number, at least 1), seconds (above 0), or both.")


def checked_policy(save: object) -> Every | None:
    if save is not None and not isinstance(save, Every):
        raise BadType(f"save takes ag.Every(commits=, seconds=), or None to save every commit, not {save!r}.")
    return save


class ThreadJournal:
    """Collects the entries of one ledger, and saves them with a snapshot now and then.

    `summary` is the one that the next save stores. `sizes` are the bytes of the last stored snapshot, and of the
    entries since. `tally` is that of the stored lines. `revision` is that of the blueprint's classes before the load.
    """

    def __init__(
        self,
        writer: LeasedWriter,
        blueprint: Blueprint,
        ledger: Ledger,
        summary: Summary,
        every: Every | None,
        sizes: tuple[int, int] = (0, 0),
        tally: Tally | None = None,
        revision: tuple[int, int] | None = None,
    ) -> None:
        self.thread, self.salt, self.redact = writer.ref.id, summary.salt, writer.ref.redact
        self.ledger, self.summary = ledger, summary
        self.deadline = math.inf
        self._writer, self._blueprint, self._every = writer, blueprint, every
        self._snapshot_bytes, self._entry_bytes = sizes
        self._lines: list[bytes] = []
        self._last_entered: LastEntered = WeakKeyDictionary()
        self._first: SnapshotLine | None = None
        self._commits = self._unsaved_bytes = 0
        self._read_at_start = summary.inbox_read, summary.queue_read
        self._revision = revision or blueprint.classes.revision
        self._first_lists = ListCopies(ledger.state, blueprint.schema)
        self._urgent = self._has_failed = False
        self._snapshot_error: StoreError | None = None
        self._recorder, self._tally = TurnRecorder(writer.ref.redact), tally or Tally()
        # What the unsaved lines add to the tally: their notes, and the number of commits that have a turn's facts.
        self._notes: list[Line] = []
        self._committed_turns = 0
        # Of the last step that ended a turn: the turn's address, the index of the line, and its time.
        self._last_step: tuple[Address, int, int] = (), 0, 0

    def log(self, *entries: tuple[Address, Entry]) -> None:
        """Raises `ValidationError`, keeping nothing, if an entry cannot be stored."""
        at = timestamp()
        # Signals from the inbox have passed their sender's limit on size, and it is too late to refuse them.
        limited = not entries or type(entries[-1][1]) is not InboxRead
        for (address, entry), line in [(each, self._encode(*each, at, limited)) for each in entries]:
            if isinstance(entry, Step) and entry.write is not None:
                entry.write.time = at / MICROSECONDS
                if entry.turn:
                    self._last_step = (*address, entry.turn), len(self._lines), at
            self._keep(address, entry, line)

    def log_turn(self, path: tuple[str, ...], end: TurnEnded, status: TurnStatus, error: BaseException | None) -> None:
        address, index, at = self._last_step
        if address != (*end.address, end.turn.id):
            self._note(self._recorder.end_note(path, end, status, error))
            return
        step = self._lines[index]
        self._lines[index] = self._recorder.with_facts(step, at, end, status, error)
        self._unsaved_bytes += len(self._lines[index]) - len(step)
        self._committed_turns += 1
        self._last_step = (), 0, 0

    def log_attempt(self, failed: AttemptFailed) -> None:
        self._note(self._recorder.attempt_note(failed))
        self._urgent |= self._every is None

    def log_run(self, id: str) -> None:
        self._note(run_note(id, timestamp()))

    def log_crash(self) -> None:
        """The last run never stored how it ended. Note the turns that this broke, unless that has been done."""
        for note in () if self._tally.run is None else broken_notes(self.ledger):
            self._note(note)

    def _note(self, note: Line) -> None:
        """A note goes with the next save, and asks for none of its own."""
        self._notes.append(note)
        self._lines.append(line := dump_line(note))
        self._unsaved_bytes += len(line)
        self._urgent |= self._unsaved_bytes > _MOST_UNSAVED_BYTES
        self._start_countdown()

    def _encode(self, address: Address, entry: Entry, at: int, limited: bool = True) -> bytes:
        data = dump_any_entry(self.ledger, self._blueprint, address, entry, self._last_entered)
        if not isinstance(entry, (Fired, Voided, Entered)):  # These happen at the time of the line next to them.
            data["at"] = at
        line = dump_line(data)
        if isinstance(entry, Step) and entry.write is not None and entry.write.reorders:
            # The limit is on one update, and this effect also moves what earlier ones wrote.
            if len(line) > self._writer.ref.max_update_bytes:
                write = attrs.evolve(entry.write, effect=(), reorders=False)
                self._encode(address, attrs.evolve(entry, write=write), at)
        # These hold no value, and follow from a decision that can no longer be refused.
        elif limited and not isinstance(entry, (Fired, Voided, Cleared, QuorumOpened)):
            self._require_within_limit(line)
        return line

    def _keep(self, address: Address, entry: Entry, line: bytes) -> None:
        self._lines.append(line)
        self._unsaved_bytes += len(line)
        if type(entry) is Entered:
            note_entered(self._last_entered, self.ledger, address, entry)
        if self.summary.takeovers and isinstance(entry, Step) and entry.turn is not None:
            self.summary = attrs.evolve(self.summary, takeovers=0)
        elif isinstance(entry, InboxRead):
            self.summary = attrs.evolve(self.summary, inbox_read=entry.position)
        every = self._every
        if every is None or _is_urgent(address, entry):
            self._urgent = True
            return
        self._commits += isinstance(entry, Step) and entry.write is not None
        self._urgent |= self._commits >= (every.commits or math.inf) or self._unsaved_bytes > _MOST_UNSAVED_BYTES
        self._start_countdown()

    def _start_countdown(self) -> None:
        if self._every is not None and self._every.seconds is not None and self.deadline == math.inf:
            self.deadline = trio.current_time() + self._every.seconds

    async def read_signals(self, after: int) -> tuple[Sequence[tuple[str, Any]], int]:
        return await Inbox(self._writer.ref).read_signals(after, self._blueprint.classes)

    async def wait_for_signals(self, after: int) -> None:
        await Inbox(self._writer.ref).wait_for_signals(after)

    def take_queued(self, position: int) -> None:
        """The input that the next save stores is that at this position of the inbox's queue."""
        self.summary = attrs.evolve(self.summary, queue_read=position + 1, queued_seq=self.ledger.seq)

    def form_of(self, program: Program) -> Blueprint:
        return blueprint_of(program)

    def rebuild(self, run: NestedRun, form: Blueprint) -> tuple[Ledger, bool]:
        if isinstance(run.form, Blueprint) and run.form.stamp == form.stamp:
            return run.ledger, False
        lines = load_line(dump_line(lines_of(run))) if isinstance(run.form, Blueprint) else run.form
        ledger, migrated = Replay.of_nested(form, run.id, lines, self.ledger.memos).finish_nested()
        try:
            require_resumable(ledger, form)
        except MigrationError as error:
            raise MigrationError(
                f"ctx.run({run.name!r}) cannot go on with the graph that it was given. {error}"
            ) from None
        return ledger, migrated

    def renewing(self) -> AbstractAsyncContextManager[None]:
        """Keep the lease during a block that comes before the run is driven."""
        return self._writer.renewing()

    async def hold_lease(self, on_lost: Callable[[StoreError], None]) -> None:
        await self._writer.hold_lease(on_lost)

    async def release(self) -> None:
        """Give up the thread, and drop from its inbox what this run has taken. If that fails, a host does it later."""
        await self._writer.release()
        self.keep_in_cache()
        inbox_read, queue_read = self._read_at_start
        if (self.summary.inbox_read, self.summary.queue_read) != self._read_at_start:
            with trio.move_on_after(_TIDY_SECONDS) as scope, suppress(StoreError):
                scope.shield = True
                if self.summary.inbox_read != inbox_read:
                    await Inbox(self._writer.ref).tidy_signals()
                if self.summary.queue_read != queue_read:
                    await Inbox(self._writer.ref).tidy_queue()

    def keep_in_cache(self) -> None:
        """Nothing will move the ledger any more. Keep it for the next writer, if it is what a load would give."""
        ref, summary = self._writer.ref, self.summary
        is_stored = not (self._lines or self._first or self._has_failed) and summary is self._writer.summary
        is_shareable = self._revision == self._blueprint.classes.revision and self._first_lists.are_intact()
        if is_stored and is_shareable and summary.status != "running":
            loaded = Loaded(self.ledger, False, False, (self._snapshot_bytes, self._entry_bytes), self._tally)
            ref.cache.keep(ref.id, self._writer.end, summary, self._blueprint, loaded)
        else:
            ref.cache.drop(ref.id)

    def start_from_snapshot(self, *, resets: bool) -> None:
        """Begin the next save with a snapshot of the ledger as it is now, in place of the unsaved entries.

        With `resets`, a reader of the history starts again from it, since it need not follow from the earlier entries.
        """
        self._first = self._snapshot(resets)
        if self.summary.base < 0:
            self._require_within_limit(self._first.text)
        self._lines, self._urgent = list(map(dump_line, self._notes)), True
        self._unsaved_bytes = size_of(self._lines)

    def set_status(self, status: ThreadStatus, error: str | None = None, rest: Rest = _NOTHING_WAKES) -> None:
        old = self.summary
        if (status, error, *rest) != (old.status, old.error, old.due, old.awaits):
            self.summary = attrs.evolve(old, status=status, error=error, **rest._asdict(), updated=time.time())

    def set_metadata(self, metadata: Mapping[str, Any]) -> None:
        self.summary = attrs.evolve(self.summary, metadata=dump_metadata(metadata))

    def set_running(self, graph: str, takeovers: int) -> None:
        """A run of a stored thread begins. Whoever recovers the thread after a crash finds it by `graph`."""
        running: Any = {"status": "running", "error": None, **_NOTHING_WAKES._asdict(), "updated": time.time()}
        self.summary = attrs.evolve(self.summary, **running, graph=graph, takeovers=takeovers, new_fork=False)

    def is_due(self) -> bool:
        return (
            self._urgent
            or self.summary is not self._writer.summary
            or (self.deadline != math.inf and trio.current_time() >= self.deadline)
        )

    async def save(self, *, last: bool = False) -> None:
        """Write what is unsaved. Nothing may move the ledger meanwhile. With `last`, only `release` may follow."""
        lines, first, signals = self._lines, self._first, self.ledger.memos.signals
        if (signals.unread or self.summary.unread) and (unread := signals.count_unread()) != self.summary.unread:
            self.summary = attrs.evolve(self.summary, unread=unread)
        if not (lines or first or self.summary is not self._writer.summary):
            return
        if first is not None:
            self._snapshot_bytes, self._entry_bytes = len(first.text), 0
        self._entry_bytes += self._unsaved_bytes
        self._lines, self._first, self._urgent, self.deadline = [], None, False, math.inf
        self._commits = self._unsaved_bytes = 0
        self._count_saved_turns()
        needs_snapshot = self._entry_bytes > max(_SNAPSHOT_RATIO * self._snapshot_bytes, _SNAPSHOT_AFTER_BYTES)
        await self._append(lines, first, last and not needs_snapshot)
        if needs_snapshot:
            await self._save_snapshot()

    def _count_saved_turns(self) -> None:
        self._tally.add(self._committed_turns, self._notes)
        self._committed_turns, self._notes, self._last_step = 0, [], ((), 0, 0)

    async def _save_snapshot(self) -> None:
        """Append a snapshot. It only shortens loads, and the entries are stored, so a failure is logged, not raised."""
        size, self._entry_bytes = self._entry_bytes, 0
        self._recorder.snapshot_taken()
        try:
            snapshot = await in_thread_if_big(size, self._snapshot)
            await self._append((), snapshot)
        except (ValidationError, StoreError) as error:
            if isinstance(error, StoreError):
                self._snapshot_error = error
            if logs.is_configured():
                logs.logger({"thread_id": self.thread}).warning("snapshot failed", error=type(error).__name__)
            # Wait for twice as many entries, so that snapshots that keep failing do not slow every save.
            self._snapshot_bytes, self._has_failed = size, True
        else:
            self._snapshot_bytes = len(snapshot.text)

    async def _append(self, lines: Sequence[bytes], snapshot: SnapshotLine | None, last: bool = False) -> None:
        earlier, self._snapshot_error = self._snapshot_error, None
        try:
            self.summary = await self._writer.append(lines, self.summary, snapshot, last=last)
        except BaseException as error:
            self._has_failed = True
            if earlier is None or not isinstance(error, StoreError):
                raise
            # The snapshot may have been stored after all, and then this write fails only for its position.
            raise StoreError(f"A snapshot failed: {earlier} The next write then failed too: {error}") from earlier

    def _snapshot(self, resets: bool = False) -> SnapshotLine:
        self._last_entered.clear()  # A reader may begin here.
        text = dump_line(dump_whole_snapshot(self.ledger, self._blueprint))
        return SnapshotLine(self.ledger.seq, text, resets, attrs.evolve(self._tally))

    def _require_within_limit(self, line: bytes) -> None:
        limit = self._writer.ref.max_update_bytes
        if len(line) > limit:
            raise ValidationError(
                f"This update takes {len(line):,} bytes to store, and the limit is {limit:,}. Keep large data "
                "elsewhere and put a reference in the state, or raise max_update_bytes in open_store."
            )


def _is_urgent(address: Address, entry: Entry) -> bool:
    """Whether the entry is one of those that `Every` does not hold back."""
    if isinstance(entry, Step):
        return entry.turn is None and not address and (entry.write is None or entry.node == START)
    return not isinstance(entry, (Fired, Voided, Entered))
