"""The keeper's last phase: what is decided and saved becomes visible, and the next turns start."""

from collections.abc import Sequence

from actorgraph._actors import logs
from actorgraph._actors.events import Change, Interrupted, TurnFinished, TurnStatus, describe, new_change
from actorgraph._actors.messages import Ask, Parked, Work
from actorgraph._actors.scope import Scope
from actorgraph._core.core import Decision
from actorgraph._errors import RunError
from actorgraph._state.compare import Edit

Verdict = Decision | Ask | Parked | RunError | None
"""What the keeper made of a turn: a commit, a pause, a failure, or None if it was cancelled."""


def publish(scope: Scope, node: str, decision: Decision, work: Work | None = None) -> Change | None:
    """Show a decision's commit, if it has one. A turn's is made into a `Change` only if somebody is looking."""
    write, change = decision.write, None
    if write is not None:
        feed, before = scope.run.feed, scope.state
        scope.state = state = decision.state
        scope.seq = seq = decision.seq
        if (feed.wants_changes if scope.owner is None else feed.wants_events) or work is None or scope.middleware:
            outside = None if scope.owner is None else f"{scope.turn_prefix}0"
            turn, attempt = (outside, None) if work is None else (work.label(), work.attempt)
            change = new_change(feed.last_id + 1, node, scope.path, turn, attempt, seq, before, state, write)
            feed.publish(change)
            for middleware, hooks in scope.middleware:
                hooks.tell(middleware.on_commit, change)
        elif scope.owner is None:
            feed.state, feed.seq = state, seq
    for turn_id, inner in decision.inner:
        if (owner := scope.works.get(turn_id)) is not None and owner.child is not None:
            publish(owner.child, node, inner)
    if decision.voided:
        scope.void(decision.voided)
    scope.deliver(decision.began)
    return change


def settle(work: Work, verdict: Verdict) -> None:
    """Publish a turn's verdict, report the turn, and free its place."""
    scope, turn = work.scope, work.turn
    run, error = scope.run, None
    effect: Sequence[Edit] = ()
    status: TurnStatus
    if type(verdict) is Decision:
        publish(scope, turn.node, verdict, work)
        assert verdict.write is not None
        status, effect = "done", verdict.write.effect
        if work.rescue is not None:
            status, error = work.rescue, work.error
    elif isinstance(verdict, RunError):
        status, error = "failed", work.error
    else:
        status = "cancelled" if verdict is None else "paused"
        if isinstance(verdict, Ask) and run.feed.wants_events:
            run.feed.publish(Interrupted(**work.where(), question=verdict.entry.question))
    run.reporter.add((turn.node, scope.path, status, work.attempt, work.started, work.ended, error, effect))
    if run.feed.wants_events or run.logged:
        _tell_of_end(work, status, error)
    if work.reserved:
        run.feed.release()
    run.feed.width -= 1
    work.end = work.ctx = work.state = None
    del scope.works[turn.id]
    work.actor.settled(work)
    # An answer may have come while a subgraph was winding down.
    if status == "paused" and not scope.core.ledger.is_paused(turn):
        scope.deliver([turn])


def _tell_of_end(work: Work, status: TurnStatus, error: BaseException | None) -> None:
    run, duration = work.scope.run, work.ended - work.started
    if run.feed.wants_events and work.attempt:
        run.feed.publish(TurnFinished(**work.where(), status=status, duration=duration, error=describe(error)))
    if run.logged:
        log = logs.logger(work.scope.bindings(work.turn.node))
        failure = {} if error is None else {"error": type(error).__name__}
        (log.warning if failure else log.debug)("turn finished", status=status, attempts=work.attempt, **failure)
