"""A stored thread of one graph, which can also be run."""

from collections.abc import Mapping
from contextlib import AbstractAsyncContextManager
from typing import Any, Self, Unpack

import attrs

from actorgraph._actors.events import Change, S
from actorgraph._actors.execution import Execution
from actorgraph._actors.handles import Run, Stream
from actorgraph._actors.program import Program
from actorgraph._actors.report import Result
from actorgraph._actors.runner import REPLAY, Resume, Runner, RunOptions, checked_settings
from actorgraph._actors.settings import Settings
from actorgraph._errors import BadType
from actorgraph._journal.blueprint import Blueprint
from actorgraph._threads.graph_thread import GraphThread
from actorgraph._threads.journal import Every, checked_policy
from actorgraph._threads.lease import LeasedWriter, ThreadRef
from actorgraph._threads.store import Store, ref_in
from actorgraph._threads.stored import StoredThread


class ResumeOptions(RunOptions, total=False):
    """Those of any run, and `save` for this one."""

    save: Every | None


class ThreadOptions(ResumeOptions, total=False):
    """Those of a resume, and `discard` to drop a thread's unfinished work for new input."""

    discard: bool


class Thread(StoredThread[S], Runner[S]):
    """A named, stored sequence of runs over one state.

    `run`, `stream` and `start` are as on `App`, and also take `Resume` as input. They raise `ThreadBusy` while
    another run holds the thread, `ThreadUnfinished` for new input to a paused, failed or stopped one, and
    `StoreError` if the store fails. Cancelling them from outside leaves the thread stopped, ready to resume.
    """

    _option_names = ThreadOptions.__optional_keys__

    def __init__(self, thread: GraphThread) -> None:
        super().__init__(thread.ref, thread.blueprint)
        self._thread, self._program = thread, thread.program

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
        return await self._thread.update(update, node)

    async def cancel(self) -> None:
        """Drop the turns and questions of a paused, failed or stopped thread. Has no effect on a finished one."""
        await self._thread.cancel()

    async def _prepare(self, input: Any, settings: Settings, options: Mapping[str, Any]) -> Execution:
        return await self._thread.prepare(input, settings, options)

    def _at(self, ref: ThreadRef) -> Self:
        return type(self)(attrs.evolve(self._thread, ref=ref))

    async def _before_pruning(self, writer: LeasedWriter) -> int:
        """Also store a snapshot, so that all the records before it can go, now or at the next prune."""
        journal = await self._thread.load(writer)
        journal.start_from_snapshot(resets=True)
        await journal.save()
        return journal.ledger.seq


def open_thread(store: Store, id: str, program: Program, blueprint: Blueprint, save: Every | None) -> Thread[Any]:
    if not isinstance(store, Store):
        raise BadType(f"A thread needs what `async with ag.open_store(url)` gives, not a {type(store).__name__}.")
    return Thread(GraphThread(ref_in(store, id), program, blueprint, checked_policy(save)))


def graph_thread_of(thread: Thread[Any]) -> GraphThread:
    """For a host, which prepares a run in one step and drives it in another."""
    return thread._thread


def thread_settings(options: Mapping[str, Any], keep_alive: bool = False, replay: int = 0) -> Settings:
    """Check all of a thread's options, for a run that may wait in a queue or cancel another before it is prepared."""
    settings = checked_settings(options, ThreadOptions.__optional_keys__, keep_alive, replay)
    checked_policy(options.get("save"))
    return settings
