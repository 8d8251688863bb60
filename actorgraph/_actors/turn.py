"""One turn: middleware around supervision around the node's own code."""

import reprlib
import traceback
from collections.abc import Awaitable, Mapping
from typing import Any

import trio

from actorgraph._actors import logs
from actorgraph._actors.blocking import ThreadPermit
from actorgraph._actors.context import context_of
from actorgraph._actors.events import TurnStarted, describe
from actorgraph._actors.messages import Ending, Parked, Work
from actorgraph._actors.program import Function, Subgraph, backoff
from actorgraph._actors.questions import BREAKPOINT, Pause
from actorgraph._actors.subgraph import HandedBack, is_handed_back, reassembled, run_subgraph
from actorgraph._clock import ClockHold
from actorgraph._core.commands import Command, Outcome, Seen, Send
from actorgraph._errors import NodeError, RunError, ValidationError, redacting
from actorgraph._state.detach import detach
from actorgraph._state.diff import diff
from actorgraph._state.echoes import echoed, require_no_echo
from actorgraph._state.freeze import freeze
from actorgraph._state.showing import show_type

_NOTHING = Outcome()


class _TurnTimeout(TimeoutError, trio.TooSlowError):
    """Both of the types that users test a timeout for."""


@trio.lowlevel.disable_ki_protection
async def take_turn(work: Work) -> Ending:
    """Run a turn to its end. Only cancellation and the like escape."""
    node = work.actor.node
    work.attempt = 1
    try:
        if work.scope.run.feed.wants_events:
            work.scope.run.feed.publish(TurnStarted(**work.where()))
        if node.asks_first:
            await context_of(work).interrupt(BREAKPOINT)
        if work.scope.middleware:
            _, outcome = await _through_middleware(work, 0)
        else:
            answer = await (_supervise(work) if node.supervised else _call(work))
            outcome = _outcome(work, answer, work.state)
    except Exception as error:
        return work.ask or _failure(work, error)
    except Pause:
        return work.ask or Parked()
    except BaseExceptionGroup as group:
        errors, rest = group.split(Exception)
        if errors is not None and rest is not None and rest.split(trio.Cancelled)[1] is None:
            # The node's own nursery was cancelled, and a task in it failed while cleaning up.
            return _failure(work, errors)
        if group.split((Pause, Exception))[1] is not None:
            raise
        return work.ask or Parked()
    # A question stands even if the node swallowed the exception that was to end it.
    return work.ask or outcome


async def _through_middleware(work: Work, index: int) -> tuple[Command, Outcome]:
    """The answer of the middleware at `index`, or past the last of the node: as middleware sees it, and to commit."""
    calls: list[tuple[Command, Outcome]] = []
    if index < len(work.scope.middleware):
        state, seen = work.scope.state, Seen(work.scope.seq)
        answer = await _around(work, index, calls)
    else:
        answer = await _supervise(work)
        state, seen = work.state, Seen(work.seen, work.edits_seen)
    command = answer if isinstance(answer, Command) else Command(update=answer)
    update = command.update
    if isinstance(work.actor.node.body, Subgraph):
        update = reassembled(update, work.scope.program.schema)
    outcome = _outcome(work, Command(update=update, goto=command.goto, value=command.value), state)
    if not isinstance(update, HandedBack):
        update = outcome.updates[0][0] if outcome.updates else None
    if update:
        outcome.seen = {name: _seen_by_writer(name, update, calls) or seen for name in update}
    return Command(update=update, goto=outcome.goto, value=outcome.value), outcome


def _seen_by_writer(name: str, update: Mapping[str, Any], calls: list[tuple[Command, Outcome]]) -> Seen | None:
    """A field that middleware passes on as `call()` gave it was written in view of what that call saw.

    Anything else may come from the middleware's own snapshot, which is older if the node was retried.
    """
    for inner, outcome in reversed(calls):
        if inner.update and outcome.seen and name in inner.update:
            given, returned = inner.update[name], update[name]
            if not (diff(list(given), list(returned)) if is_handed_back(given, returned) else diff(given, returned)):
                return outcome.seen[name]
    return None


async def _around(work: Work, index: int, calls: list[tuple[Command, Outcome]]) -> Any:
    """One middleware's part in a turn. Its own refusal of the update fails the run as the keeper's would."""
    from_inside = []

    async def call() -> Command:
        try:
            calls.append(await _through_middleware(work, index + 1))
        except ValidationError as error:
            from_inside.append(error)
            raise
        return calls[-1][0]

    try:
        return await work.scope.middleware[index][0].around_turn(work.scope.state, context_of(work), call)
    except ValidationError as error:
        if error not in from_inside:
            error.node, work.error = work.turn.node, error
        raise


async def _supervise(work: Work) -> Any:
    node = work.actor.node
    while True:
        try:
            if node.limiter is None:
                return await timed_call(work)
            async with node.limiter:
                return await timed_call(work)
        except Exception as error:
            if work.ask is not None:
                raise
            wait = None if node.retry is None else backoff(node.retry, work.attempt, error)
            if wait is None:
                if node.on_error == "fail":
                    raise
                return await _rescue(work, error)
            failure = describe(error)
            if work.scope.run.logged:
                log = logs.logger(work.scope.bindings(node.name))
                log.warning("turn will be retried", attempt=work.attempt, error=type(error).__name__, wait=wait)
            await work.actor.stop()
        await trio.sleep(wait)
        work.attempt += 1
        if work.scope.run.feed.wants_events:
            work.scope.run.feed.publish(TurnStarted(**work.where(), error=failure))


async def timed_call(work: Work) -> Any:
    """One attempt, within the node's timeout. The wait for an OS thread comes before that."""
    body = work.actor.node.body
    permit = await _permit(work) if isinstance(body, Function) and not body.is_async else None
    return await _in_time(work, _call(work, permit), "The turn")


def _permit(work: Work) -> Awaitable[ThreadPermit]:
    node, scope = work.actor.node, work.scope
    return scope.run.thread_limits.acquire((*scope.path, node.name), node.concurrency)


async def _in_time(work: Work, call: Awaitable[Any], what: str) -> Any:
    timeout = work.actor.node.timeout
    if timeout is None:
        return await call
    with trio.move_on_after(timeout):
        return await call
    raise _TurnTimeout(f"{what} timed out after {timeout:g} seconds.")


def _call(work: Work, permit: ThreadPermit | None = None) -> Awaitable[Any]:
    """Take the snapshot, and start the node's own code on it."""
    scope, body = work.scope, work.actor.node.body
    work.state, work.seen = scope.state, scope.seq
    if not isinstance(body, Function):
        if isinstance(body, Subgraph):
            return run_subgraph(work, body)
        assert work.actor.instance is not None
        return work.actor.instance.receive(scope.state, context_of(work))
    if permit is None:
        call: Awaitable[Any] = body.fn(scope.state, context_of(work)) if body.takes_ctx else body.fn(scope.state)
        return call
    args = (scope.state, context_of(work)) if body.takes_ctx else (scope.state,)
    return permit.call(body.fn, args, abandon=work.actor.node.abandon)


async def _rescue(work: Work, error: Exception) -> Any:
    node, answer = work.actor.node, None
    permit = await _permit(work) if isinstance(node.on_error, Function) and not node.on_error.is_async else None
    work.state, work.seen, work.edits_seen = work.scope.state, work.scope.seq, 0
    if isinstance(node.on_error, Function):
        answer = await _in_time(work, _handle(node.on_error, work, error, permit), "The error handler")
    work.rescue, work.error = "skipped" if node.on_error == "skip" else "handled", error
    # The report keeps the error, and must not keep the states in its frames.
    cause: BaseException | None = error
    cleared = set()
    while cause is not None and id(cause) not in cleared:
        cleared.add(id(cause))
        traceback.clear_frames(cause.__traceback__)
        cause = cause.__cause__ or cause.__context__
    return answer


async def _handle(handler: Function, work: Work, error: Exception, permit: ThreadPermit | None) -> Any:
    args, node = (work.state, error), work.actor.node
    if permit is None:
        return await handler.fn(*args)
    # A jumping mock clock would time out even an instant handler. The hold is brief, so one that hangs still does.
    with ClockHold(seconds=0.5):
        return await permit.call(handler.fn, args, abandon=node.abandon or node.timeout is not None)


def _outcome(work: Work, answer: Any, state: Any) -> Outcome:
    """Freeze the answer of a node that was given `state` at once, before any other task can touch what it holds."""
    if answer is None:
        return _NOTHING
    schema = work.scope.program.schema
    try:
        if type(answer) is dict and not work.edits_seen:
            if len(answer) > 1 and schema.state_type is not schema.cls:
                require_no_echo(schema, echoed(state, answer))
            return Outcome(((detach(schema, answer), None),))
        command = answer if isinstance(answer, Command) else Command(update=answer)
        update, limit = command.update, schema.max_nesting
        if isinstance(update, HandedBack):
            updates = update.parts
        elif isinstance(update, Mapping):
            require_no_echo(schema, echoed(state, update))
            updates = ((detach(schema, update), None),)
        elif update is None:
            updates = ()
        else:
            raise _not_an_update(work.turn.node, update)
        seen = (
            {name: Seen(work.seen, work.edits_seen) for part, _ in updates for name in part}
            if work.edits_seen
            else None
        )
        return Outcome(updates, _frozen_goto(command.goto, limit), freeze(command.value, ("value",), limit), seen)
    except (ValidationError, NodeError) as error:
        error.node, work.error = work.turn.node, error
        raise


def _not_an_update(node: str, returned: Any) -> NodeError:
    rest = (
        "which is not an update. Return a mapping of the fields to change, ag.update(...), None, or "
        "ag.Command(update=, goto=, value=)."
    )
    error = NodeError(f"{node!r} returned {reprlib.repr(returned)}, {rest}")
    return redacting(error, f"{node!r} returned {show_type(returned)}, {rest}")


def _frozen_goto(goto: Any, limit: int) -> Any:
    if isinstance(goto, (list, tuple)):
        return [_frozen_goto(choice, limit) if isinstance(choice, Send) else choice for choice in goto]
    return Send(goto.node, freeze(goto.payload, ("payload",), limit)) if isinstance(goto, Send) else goto


def _failure(work: Work, error: Exception) -> RunError:
    """The run's error for a turn that raised. The runtime's own, which `work.error` marks, pass as they are."""
    if error is work.error and isinstance(error, RunError):
        return error
    work.error = error
    tries = f" on attempt {work.attempt}" if work.attempt > 1 else ""
    failure = NodeError(f"{work.turn.node!r} failed{tries}: {describe(error)}", node=work.turn.node)
    failure.__cause__ = error
    if isinstance(error, RuntimeError) and "event loop" in str(error):
        failure.add_note("Nodes run on trio. Await asyncio code through actorgraph.aio.to_asyncio.")
    return failure
