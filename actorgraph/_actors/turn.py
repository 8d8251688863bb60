"""One turn: middleware around supervision around the node's own code."""

import inspect
import reprlib
import traceback
from collections.abc import Awaitable, Mapping
from typing import Any

import trio

from actorgraph._actors import logs
from actorgraph._actors.context import context_of
from actorgraph._actors.events import TurnStarted, describe
from actorgraph._actors.messages import Ending, Parked, Work
from actorgraph._actors.program import Function, Subgraph, backoff
from actorgraph._actors.questions import BREAKPOINT, Pause
from actorgraph._actors.subgraph import HandedBack, reassembled, run_subgraph
from actorgraph._clock import ClockHold
from actorgraph._core.commands import Command, Outcome, Send
from actorgraph._errors import NodeError, RunError, ValidationError
from actorgraph._state.detach import detach
from actorgraph._state.freeze import freeze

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
            outcome = _outcome(work, await _through_middleware(work, 0))
        else:
            outcome = _outcome(work, await (_supervise(work) if node.supervised else _call(work)))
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


async def _through_middleware(work: Work, index: int) -> Command:
    answer = await (_around(work, index) if index < len(work.scope.middleware) else _supervise(work))
    command = answer if isinstance(answer, Command) else Command(update=answer)
    update = command.update
    if isinstance(work.actor.node.body, Subgraph):
        update = reassembled(update, work.scope.program.schema)
    outcome = _outcome(work, Command(update=update, goto=command.goto, value=command.value))
    if not isinstance(update, HandedBack):
        update = outcome.updates[0][0] if outcome.updates else None
    return Command(update=update, goto=outcome.goto, value=outcome.value)


async def _around(work: Work, index: int) -> Any:
    """One middleware's part in a turn. Its own refusal of the update fails the run as the keeper's would."""
    from_inside = []

    async def call() -> Command:
        try:
            return await _through_middleware(work, index + 1)
        except ValidationError as error:
            from_inside.append(error)
            raise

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
    """One attempt, within the node's timeout."""
    return await _in_time(work, _call(work), "The turn")


async def _in_time(work: Work, call: Awaitable[Any], what: str) -> Any:
    timeout = work.actor.node.timeout
    if timeout is None:
        return await call
    with trio.move_on_after(timeout):
        return await call
    raise _TurnTimeout(f"{what} timed out after {timeout:g} seconds.")


def _call(work: Work) -> Awaitable[Any]:
    """Take the snapshot, and start the node's own code on it."""
    scope, body = work.scope, work.actor.node.body
    work.seen = scope.seq
    if not isinstance(body, Function):
        if isinstance(body, Subgraph):
            return run_subgraph(work, body)
        assert work.actor.instance is not None
        return work.actor.instance.receive(scope.state, context_of(work))
    if body.is_async:
        call: Awaitable[Any] = body.fn(scope.state, context_of(work)) if body.takes_ctx else body.fn(scope.state)
        return call
    args = (scope.state, context_of(work)) if body.takes_ctx else (scope.state,)
    return _in_thread(body, args, work.actor.node.abandon)


async def _in_thread(function: Function, args: tuple[Any, ...], abandon: bool) -> Any:
    # A lambda around an async function looks like a plain one until it is called, and trio would refuse the bare
    # coroutine as a thread's result.
    (answer,) = await trio.to_thread.run_sync(lambda: (function.fn(*args),), abandon_on_cancel=abandon)
    return await answer if inspect.iscoroutine(answer) else answer


async def _rescue(work: Work, error: Exception) -> Any:
    node, answer = work.actor.node, None
    work.seen = work.scope.seq
    if isinstance(node.on_error, Function):
        answer = await _in_time(work, _handle(node.on_error, work, error), "The error handler")
    work.rescue, work.error = "skipped" if node.on_error == "skip" else "handled", error
    # The report keeps the error, and must not keep the states in its frames.
    cause: BaseException | None = error
    cleared = set()
    while cause is not None and id(cause) not in cleared:
        cleared.add(id(cause))
        traceback.clear_frames(cause.__traceback__)
        cause = cause.__cause__ or cause.__context__
    return answer


async def _handle(handler: Function, work: Work, error: Exception) -> Any:
    args, node = (work.scope.state, error), work.actor.node
    if handler.is_async:
        return await handler.fn(*args)
    # A jumping mock clock would time out even an instant handler. The hold is brief, so one that hangs still does.
    with ClockHold(seconds=0.5):
        return await _in_thread(handler, args, node.abandon or node.timeout is not None)


def _outcome(work: Work, answer: Any) -> Outcome:
    """Freeze a node's answer at once, before any other task can touch what it holds."""
    if answer is None:
        return _NOTHING
    schema = work.scope.program.schema
    try:
        if type(answer) is dict:
            return Outcome(((detach(schema, answer), None),))
        command = answer if isinstance(answer, Command) else Command(update=answer)
        update, limit = command.update, schema.max_nesting
        if isinstance(update, HandedBack):
            updates = update.parts
        elif isinstance(update, Mapping):
            updates = ((detach(schema, update), None),)
        elif update is None:
            updates = ()
        else:
            raise NodeError(
                f"{work.turn.node!r} returned {reprlib.repr(update)}, which is not an update. Return a mapping of "
                "the fields to change, ag.update(...), None, or ag.Command(update=, goto=, value=)."
            )
        return Outcome(updates, _frozen_goto(command.goto, limit), freeze(command.value, ("value",), limit))
    except (ValidationError, NodeError) as error:
        error.node, work.error = work.turn.node, error
        raise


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
