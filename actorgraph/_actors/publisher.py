"""The keeper's last step: making what it has decided and saved visible, and starting the turns that follow."""

from collections.abc import Callable, Sequence
from typing import Any

from actorgraph._actors.announcer import Announcer
from actorgraph._actors.events import Change, TurnStatus
from actorgraph._actors.feed import Feed
from actorgraph._actors.messages import (
    Answer,
    CommitLive,
    Continue,
    Discard,
    Due,
    Ending,
    EnterNested,
    EnterSubgraph,
    Message,
    Read,
    Signal,
    SkipWaits,
    Start,
    StartTurn,
    TurnEnded,
    Update,
)
from actorgraph._actors.questions import Ask
from actorgraph._actors.scope import Scope
from actorgraph._actors.waits import Wakes
from actorgraph._core.core import Decision
from actorgraph._core.entries import Asked
from actorgraph._errors import RunError
from actorgraph._plan.plan import END, START
from actorgraph._values.compare import Edit


class Publisher:
    """Part of the keeper. `root` is the outermost graph's scope, and `on_start` is told that the run has begun."""

    __slots__ = ("_announcer", "_feed", "_on_start", "_root", "subgraphs_to_check")

    def __init__(self, root: Scope, feed: Feed, announcer: Announcer, on_start: Callable[[], None] | None) -> None:
        self._root, self._feed, self._announcer, self._on_start = root, feed, announcer, on_start
        self.subgraphs_to_check: dict[Scope, None] = {}

    def stop_idle_subgraphs(self) -> None:
        """Only at the end of a batch, since a later message in it may start one of a subgraph's turns."""
        while self.subgraphs_to_check:
            self.subgraphs_to_check.popitem()[0].stop_if_idle()

    def publish(self, message: Message, decision: Any) -> Any:
        """Make a decision visible, and return the reply to its message."""
        root = self._root
        match message:
            case TurnEnded():
                self.publish_turn(message, decision)
            case Read():
                return decision
            case CommitLive():
                self._publish_decision(root, START, decision[0])
                return decision[1]
            case Discard():
                self._publish_decision(root, START, decision)
            case EnterSubgraph(address, turn):
                return root.at(address).add_child(turn, *decision)
            case EnterNested(address, turn, slot, name, program):
                return root.at(address).add_nested(turn, slot, name, program, *decision)
            case Start() | Continue():
                self._announcer.run_started()
                self._publish_decision(root, START, decision)
                if self._on_start is not None:
                    self._on_start()
            case Answer() | Signal() | Due() | SkipWaits() if decision:
                self._announcer.run_started()
                self._publish_wakes(decision)
            case Update(_, node):
                return self._publish_decision(root, node, decision)
            case StartTurn(node):
                self._announcer.run_started()
                root.actor(node).sends.assign(decision.began[0])
                self._publish_decision(root, node, decision)
        return None

    def _publish_wakes(self, wakes: Wakes) -> None:
        for address, decision in wakes.quorums:
            if (scope := self._root.find(address)) is not None and not scope.stopped:
                self._publish_decision(scope, END, decision)
            if address and decision.began:
                self._root.wake(address)
        for address in wakes.turns:
            self._root.wake(address)

    def _publish_decision(
        self, scope: Scope, node: str, decision: Decision, turn: int | None = None, attempt: int | None = None
    ) -> Change | None:
        """Show the commits of a decision, and start the next turns. Returns its `Change` if no turn made it."""
        change = None if decision.write is None else scope.show(node, decision, turn, attempt)
        for other in decision.others:
            if (where := self._root.find(other.address)) is not None and not (other.turn is None and where.has_ended):
                where.show(other.node, other.decision, other.turn, None)
        if decision.voided:
            scope.cancel(decision.voided)
        scope.deliver(decision.began)
        return change

    def publish_turn(self, message: TurnEnded, decision: Decision | Ending) -> None:
        """Publish what came of a turn, and add it to the report."""
        turn, scope, error = message.turn, self._root, None
        effect: Sequence[Edit] = ()
        if message.address:
            scope = scope.at(message.address)
            self.subgraphs_to_check[scope] = None
        status: TurnStatus
        if type(decision) is Decision:
            self._publish_decision(scope, turn.node, decision, turn.id, message.attempts)
            assert decision.write is not None
            status, effect = "done" if message.kept is None else "cancelled", decision.write.effect
            if message.rescue is not None:
                status, error = message.rescue, message.error
        else:
            status, error = status_and_error(message, decision)
            if isinstance(decision, Ask) and isinstance(decision.entry, Asked):
                self._announcer.asked(scope.location, message, decision.entry.question)
        row = self._announcer.turn_finished(scope.location, message, status, error, effect, self._root.stopped)
        if scope.outer is not None:
            scope.outer.report(row)
        if message.reserved:
            self._feed.release()
        scope.release(turn)
        # An answer may have come while a subgraph was winding down.
        if status == "paused" and not scope.ledger.is_paused(turn):
            scope.deliver([turn])


def status_and_error(message: TurnEnded, decision: Decision | Ending) -> tuple[TurnStatus, BaseException | None]:
    if type(decision) is Decision:
        if message.rescue is not None:
            return message.rescue, message.error
        return "done" if message.kept is None else "cancelled", None
    if isinstance(decision, RunError):
        return "failed", message.error if decision is message.ending else decision
    return "cancelled" if decision is None else "paused", None
