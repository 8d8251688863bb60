"""`ctx.run`: graphs that a turn runs from its own code."""

from collections.abc import Callable
from typing import Any

import trio

from actorgraph._actors.interface import OuterTurn, TurnScope
from actorgraph._actors.messages import EnterNested
from actorgraph._actors.outcomes import note_graph
from actorgraph._actors.program import Program
from actorgraph._actors.report import Report, Result
from actorgraph._core.ledger import LedgerView
from actorgraph._core.work import Turn
from actorgraph._errors import RunError


class NestedCalls:
    """The calls of `ctx.run` that one turn has under way.

    A call whose graph is paused is *parked*. It goes on in place if an answer comes, and ends the turn only once all
    the calls are parked, so that one graph's question does not stop the others. `pause` does that, by raising.
    """

    def __init__(self, scope: TurnScope, turn: Turn, pause: Callable[[tuple[int, ...]], BaseException]) -> None:
        self._scope, self._turn, self._pause = scope, turn, pause
        self._calls = 0
        self._parked: set[int] = set()
        self._changed = trio.Event()

    async def run(self, slot: str, name: str, program: Program, input: Any, outer: OuterTurn) -> Result[Any]:
        """Run the graph, or go on with it, to its end. Raises its error if it fails."""
        scope, began = self._scope, trio.current_time()
        self._calls += 1
        child = None
        try:
            state = program.schema.initial(input, new_id=scope.location.message_ids(self._turn, slot))
            while (finished := scope.finished_run(self._turn, slot, program)) is None:
                child = await scope.request(EnterNested(scope.location.address, self._turn, slot, name, program, state))
                await child.run_subgraph(outer)
                await self._park(child.location.address[0], child.ledger)
        except RunError as error:
            error.state = error.state or (child and child.state)
            note_graph(error, name, f"In the graph that ctx.run({name!r}) ran.")
            raise
        finally:
            self._calls -= 1
            self.wake()
        return result_of(finished, Report(outer.rows[-1], 0, trio.current_time() - began, began))

    def wake(self) -> None:
        """Have the parked calls look again."""
        self._changed.set()
        self._changed = trio.Event()

    async def _park(self, id: int, ledger: LedgerView) -> None:
        self._parked.add(id)
        try:
            while ledger.resting_status() == "paused":
                if len(self._parked) == self._calls:
                    raise self._pause(tuple(sorted(self._parked)))
                await self._changed.wait()
                # A task whose call has just returned may be about to make another.
                await trio.lowlevel.checkpoint()
        finally:
            self._parked.remove(id)


def result_of(finished: LedgerView, report: Report) -> Result[Any]:
    return Result(state=finished.state, status="done", value=finished.value, interrupts=(), report=report)
