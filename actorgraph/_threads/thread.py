"""A stored thread of one graph, which can also be run."""

from collections.abc import Iterator, Mapping
from contextlib import AbstractAsyncContextManager, contextmanager
from typing import Any, Unpack

import attrs

from actorgraph._actors.events import Change, S
from actorgraph._actors.execution import Execution
from actorgraph._actors.handles import Run, Stream, checked_answers
from actorgraph._actors.middleware import EditInfo, run_info, tell_of_edit
from actorgraph._actors.program import Program
from actorgraph._actors.report import Result
from actorgraph._actors.runner import REPLAY, Resume, Runner, RunOptions, first_ledger
from actorgraph._actors.settings import Settings
from actorgraph._core.ledger import Ledger
from actorgraph._errors import BadType, BadValue, Lagged, ThreadUnfinished, ValidationError
from actorgraph._journal.blueprint import Blueprint
from actorgraph._journal.pieces import Lost
from actorgraph._journal.summary import Summary, ThreadStatus, dump_metadata, metadata_of, new_summary
from actorgraph._journal.unfinished_work import require_known, require_resumable
from actorgraph._plan.plan import START
from actorgraph._threads.journal import Every, Writer
from actorgraph._threads.leases import renewing, take_pen, writing
from actorgraph._threads.pen import Pen
from actorgraph._threads.place import Place
from actorgraph._threads.reader import look
from actorgraph._threads.stored import StoredThread
from actorgraph._threads.takeover import Takeover, count_takeovers, require_recoverable, takeover_failure


class ResumeOptions(RunOptions, total=False):
    """Those of any run, and `save` for this one."""

    save: Every | None


class ThreadOptions(ResumeOptions, total=False):
    """Those of a resume, and `discard` to void a thread's unfinished work for new input."""

    discard: bool


class Thread(StoredThread[S], Runner[S]):
    """A named, stored sequence of runs over one state.

    `run`, `stream` and `start` are as on `App`, and also take `Resume` as input. They raise `ThreadBusy` while
    another run holds the thread, `ThreadUnfinished` for new input to a paused, failed or stopped one, and
    `StoreError` if the store fails. Cancelling them from outside leaves the thread stopped, ready to resume.
    """

    _option_names = ThreadOptions.__optional_keys__
    _blueprint: Blueprint

    def __init__(self, place: Place, program: Program, blueprint: Blueprint, save: Every | None) -> None:
        super().__init__(place, blueprint)
        self._program = program
        self._save = checked_policy(save)

    async def run(self, input: Any = None, **options: Unpack[ThreadOptions]) -> Result[S]:
        """Run until the graph is done or paused. The first input is the starting state; a later one is a commit."""
        return await self._run(input, options)

    async def resume(self, answers: Mapping[str, Any] | None = None, **options: Unpack[ResumeOptions]) -> Result[S]:
        """Go on with the unfinished work. Raises `AnswerError`, changing nothing, if any answer is refused."""
        return await self._run(Resume(answers), options)

    def stream(self, input: Any = None, **options: Unpack[ThreadOptions]) -> AbstractAsyncContextManager[Stream[S]]:
        """Run, and give every change once it is stored. Leaving the block early cancels the run."""
        return self._stream(input, options)

    def start(
        self, input: Any = None, *, keep_alive: bool = False, replay: int = REPLAY, **options: Unpack[ThreadOptions]
    ) -> AbstractAsyncContextManager[Run[S]]:
        """Run beside the block, holding the thread until the block ends."""
        return self._start(input, keep_alive, replay, options)

    async def update(self, update: Mapping[str, Any], *, node: str = "outside") -> Change[S]:
        """Commit an update between runs. The status and the outstanding work stay as they are.

        Middleware sees it once it is stored. If a hook fails, the update stays, and this raises `RunError`.
        """
        async with writing(self._place) as pen:
            writer, ledger = await self._open(pen, None)
            settings = Settings(metadata=self._metadata_for_middleware(writer.summary), max_pending=len(ledger.turns))
            execution = Execution(self._program, ledger, settings, writer)
            change = await execution.update_alone(update, node)
            change = attrs.evolve(change, id=change.seq)
            info = run_info(execution.location, EditInfo)
            tell_of_edit(self._program.middleware, info, change, _resting_status(writer.summary))
        return change

    def _metadata_for_middleware(self, summary: Summary) -> Mapping[str, Any]:
        """It may hold a class that this process lacks, so it is read only if somebody will see it."""
        return metadata_of(summary, plain=False) if self._program.middleware else {}

    async def cancel(self) -> None:
        """Void the turns and questions of a paused, failed or stopped thread. Has no effect on a finished one."""
        async with writing(self._place) as pen:
            if pen.summary is None or _is_unfinished(pen.summary):
                writer, _ = await self._open(pen, None, discard=True)
                writer.set_status("cancelled")
                await writer.save()

    async def _prepare(self, input: Any, settings: Settings, options: Mapping[str, Any]) -> Execution:
        every = checked_policy(options.get("save", self._save))
        if isinstance(input, Resume) and options.get("discard"):
            raise BadValue("discard=True voids the work that Resume goes on with. Give new input, or drop discard.")
        settings, pen = attrs.evolve(settings, archive=self._archive), await take_pen(self._place)
        try:
            if pen.summary is None and not isinstance(input, Resume):
                execution = self._create(pen, input, settings, every)
            else:
                # Loading, and judging answers, may take longer than the lease.
                async with renewing(pen):
                    execution = await self._go_on(pen, input, settings, every, options)
        except BaseException:
            await pen.release()
            raise
        return execution

    def _create(self, pen: Pen, input: Any, settings: Settings, every: Every | None) -> Execution:
        ledger = first_ledger(self._program, input)
        summary = new_summary(self._program.plan.name, "running", settings.metadata)
        writer = Writer(pen, self._blueprint, ledger, summary, every)
        execution = Execution(self._program, ledger, settings, writer)
        execution.begin(None)
        with _from_start():
            writer.start_over(resets=False)
        return execution

    async def _go_on(
        self, pen: Pen, input: Any, settings: Settings, every: Every | None, options: Mapping[str, Any]
    ) -> Execution:
        resuming = isinstance(input, Resume)
        unfinished = pen.summary is not None and _is_unfinished(pen.summary)
        if pen.summary is not None and unfinished and not (resuming or options.get("discard")):
            status = _resting_status(pen.summary)
            raise ThreadUnfinished(
                f"The thread {self.id!r} is {status}, so it takes no new input. Resume it, or pass discard=True to "
                "void its outstanding turns and questions."
            )
        if pen.summary is not None and isinstance(input, Takeover):
            require_recoverable(self.id, pen.summary)
        writer, ledger = await self._open(pen, every, discard=unfinished and not resuming, needs_value=resuming)
        if options.get("metadata") is None:
            settings = attrs.evolve(settings, metadata=metadata_of(writer.summary, plain=False))
        else:
            writer.summary = attrs.evolve(writer.summary, metadata=dump_metadata(settings.metadata))
        execution = Execution(self._program, ledger, settings, writer)
        if resuming:
            # Nobody has seen the gates of a thread that stopped or failed before it could pause. Nor does a
            # takeover release them, though another process may have brought the thread to a pause meanwhile.
            release = input.answers is None and writer.summary.status == "paused" and not isinstance(input, Takeover)
            await execution.take_up(checked_answers(input.answers), release=release)
        else:
            with _from_start():
                update = self._program.schema.structure(input)
            execution.begin(update)
        if not resuming or unfinished or settings.keep_alive:
            takeovers = count_takeovers(writer.summary, input)
            writer.set_running(self._program.plan.name, takeovers)
            if (failure := takeover_failure(takeovers, ledger)) is not None:
                execution.fail(failure)
        elif writer.summary.status == "cancelled":
            execution.cancel()
        return execution

    async def _open(
        self, pen: Pen, every: Every | None, *, discard: bool = False, needs_value: bool = False
    ) -> tuple[Writer, Ledger]:
        """Load the thread for writing. What is stored changes only with the writer's first save."""
        view = await look(self._place)
        loaded = await view.load(self._blueprint)
        ledger = loaded.ledger
        writer = Writer(pen, self._blueprint, ledger, pen.summary or view.summary, every)
        writer.snapshot_bytes, writer.entry_bytes = loaded.snapshot_bytes, loaded.entry_bytes
        if discard:
            Execution(self._program, ledger, Settings(), writer).discard()
        require_resumable(ledger, self._blueprint)
        if needs_value:
            require_known(ledger.value)
        elif isinstance(ledger.value, Lost):
            ledger.result = None
        if loaded.stale:
            writer.start_over(resets=True)
        return writer, ledger

    async def _before_pruning(self, pen: Pen) -> int:
        """A new snapshot lets go of everything before it, now or at the next prune."""
        writer, ledger = await self._open(pen, None)
        writer.start_over(resets=True)
        await writer.save()
        return ledger.seq

    async def _archive(self, since: int, until: int) -> list[Change[S]]:
        changes = await self.history(since=since, limit=until - since)
        if not changes or (changes[0].seq, changes[-1].seq) != (since + 1, until):
            raise Lagged(f"The changes after {since} are pruned, or not saved yet. Subscribe without since=.")
        return changes


@contextmanager
def _from_start() -> Iterator[None]:
    """What is refused here is the input."""
    try:
        yield
    except ValidationError as error:
        error.node = START
        raise


def _resting_status(summary: Summary) -> ThreadStatus:
    """The status as the holder of the lease sees it: a run that is still marked as running has lost its writer."""
    return "stopped" if summary.status == "running" else summary.status


def _is_unfinished(summary: Summary) -> bool:
    return summary.status not in ("done", "cancelled")


def checked_policy(save: object) -> Every | None:
    if save is not None and not isinstance(save, Every):
        raise BadType(f"save takes ag.Every(commits=, seconds=), or None to save every commit, not {save!r}.")
    return save
