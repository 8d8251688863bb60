"""The run that a key started, for a caller who repeats the key where that run is not going on."""

from typing import Any, NoReturn

import trio

from actorgraph._actors.events import S
from actorgraph._actors.report import Report, Result
from actorgraph._errors import BadCall, RunEnded, RunError
from actorgraph._host.admission import key_of_a_signal
from actorgraph._host.hosted import POLL_SECONDS, HostedRun
from actorgraph._plan.plan import START
from actorgraph._threads.graph_thread import GraphThread
from actorgraph._threads.inbox import Inbox
from actorgraph._threads.keys import SeenKey
from actorgraph._threads.reader import View, read_history, read_unleased, read_view
from actorgraph._threads.stored import info_of

_PAGE = 256
_UNDER_WAY = ("running", "stopped")


class EarlierRun(HostedRun[S]):
    """It has `id`, `thread_id`, `queued` (as of the last call), `started` and `wait`, which read the store.

    If the key came with a signal there is no such run: `id` is empty, and `wait` raises `RunEnded`.
    """

    def __init__(self, thread: GraphThread, seen: SeenKey) -> None:
        self.thread_id = thread.ref.id
        self._thread, self._seen = thread, seen
        self._queued = False
        self._seq: int | None = None

    @property
    def id(self) -> str:
        return self._seen.run or ""

    @property
    def queued(self) -> bool:
        return self._queued

    async def look(self) -> None:
        """Find out whether the run still waits, and if it has begun, with which commit."""
        if self._seen.run is not None:
            queue = await Inbox(self._thread.ref).queued()
            self._queued = self._seen.position in dict(queue.waiting)
            self._seq = dict(queue.started).get(self._seen.position)

    async def started(self) -> None:
        await self.look()
        while self._queued:
            await trio.sleep(POLL_SECONDS)
            await self.look()
        if self._seen.run is None:
            raise key_of_a_signal()
        if self._seq is None:
            raise RunEnded("The run that this key started was withdrawn or dropped before it began, or is long past.")

    async def wait(self) -> Result[S]:
        """The result has an empty `report`, and an error only its text. It includes what resumes have added since.

        Raises `RunEnded` if the thread stays stopped for a lease, which is time enough for a recovery.
        """
        await self.started()
        seq, stopped_for = self._seq or 0, 0.0
        while stopped_for <= self._thread.ref.lease_seconds:
            view = await read_view(self._thread.ref)
            status = info_of(view.ref.id, view.summary, view.leased).status
            seq, is_over = await self._read_on(view, seq)
            if (is_over or status not in _UNDER_WAY) and (result := await self._result(seq, is_over)) is not None:
                return result
            stopped_for = stopped_for + POLL_SECONDS if status == "stopped" else 0.0
            await trio.sleep(POLL_SECONDS)
        raise RunEnded("The run that this key started has stopped. Recover the graph, or resume the thread.")

    async def _read_on(self, view: View, seq: int) -> tuple[int, bool]:
        """The run's last commit so far, given an earlier one, and whether later input follows it."""
        if seq < view.summary.floor:
            raise RunEnded("The run that this key started has been pruned from the thread's history. Load the thread.")
        while changes := await read_history(self._thread.ref, None, seq, _PAGE):
            for change in changes:
                if change.node == START:
                    return seq, True
                seq = change.seq
        return seq, False

    async def _result(self, seq: int, is_over: bool) -> Result[S] | None:
        """None if the thread has moved on since `seq` was read."""

        async def load(view: View) -> tuple[View, Any]:
            return view, (await view.load(self._thread.blueprint, seq if is_over else None)).ledger

        view, ledger = await read_unleased(self._thread.ref, load)
        summary, report = view.summary, Report((), 0, 0.0)
        status: Any = summary.status
        if is_over:
            status = "cancelled" if ledger.turns else "done"
        elif seq != ledger.seq or status in _UNDER_WAY:
            return None
        elif status == "failed":
            error = RunError(summary.error or "The run failed.")
            error.state, error.report = ledger.state, report
            raise error
        asked, due = (ledger.questions(), summary.due) if status == "paused" else ((), None)
        return Result(state=ledger.state, status=status, value=ledger.value, interrupts=asked, report=report, due=due)

    def cancel(self) -> None:
        self._refuse()

    @property
    def _execution(self) -> NoReturn:  # type: ignore[override]
        self._refuse()

    async def _ready(self) -> NoReturn:
        self._refuse()

    def _refuse(self) -> NoReturn:
        raise BadCall(
            "This key's run has ended, or is in another process. Await run.wait(), or go through the host: "
            "host.signal, host.answer or host.cancel."
        )
