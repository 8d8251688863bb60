"""Running one turn: middleware, around retries and the error handler, around the node's own code."""

import inspect
import threading
import traceback
from collections.abc import Awaitable, Mapping
from contextlib import suppress
from functools import partial
from typing import Any, Literal

import trio

from actorgraph._actors import logs
from actorgraph._actors.actor import ActorInstance
from actorgraph._actors.blocking import ThreadPermit
from actorgraph._actors.calls import TurnCalls
from actorgraph._actors.context import Context
from actorgraph._actors.current import running_turn
from actorgraph._actors.events import Emitted, describe
from actorgraph._actors.interface import TurnScope
from actorgraph._actors.messages import Ending, WaitingInside
from actorgraph._actors.outcomes import (
    HandedBack,
    as_command,
    freeze_answer,
    is_passed_on,
    reassemble,
    with_message_ids,
)
from actorgraph._actors.program import Function, Node, Subgraph, backoff
from actorgraph._actors.questions import BREAKPOINT, Ask, Pause
from actorgraph._actors.subgraph import SubgraphCall
from actorgraph._bridge.loops import needs_asyncio
from actorgraph._clock import hold_mock_clock
from actorgraph._core.commands import Command, Outcome, Seen
from actorgraph._core.work import Turn
from actorgraph._errors import NodeError, RunError, ValidationError

_ASYNCIO_HINT = (
    '. That looks like asyncio code under trio. Give add_node loop="asyncio", or await it through '
    "actorgraph.aio.to_asyncio."
)

# Any OS thread of a turn may be the first to ask for its context.
_making_context = threading.Lock()


class _TurnTimeout(TimeoutError, trio.TooSlowError):
    """Both of the types that users test a timeout for."""


class RunningTurn:
    """A turn, from its first attempt to its end. It belongs to the task that runs it.

    `seen` is the `seq` of the state that the last attempt read. `error` is what the turn raised, and `rescue` how
    `on_error` dealt with it. An error of the runtime's own is put in `error` as it is raised, and so is not wrapped.
    """

    __slots__ = ("_actor", "_calls", "_context", "_edits_seen", "_emitted", "_has_view", "_node", "_scope", "_state",
                 "_subgraph", "attempt", "error", "is_running", "rescue", "seen", "turn")  # fmt: skip

    def __init__(self, scope: TurnScope, node: Node, actor: ActorInstance | None, turn: Turn) -> None:
        self.turn = turn
        self.attempt = self.seen = self._edits_seen = 0
        self.error: BaseException | None = None
        self.rescue: Literal["skipped", "handled"] | None = None
        self._scope, self._node, self._actor = scope, node, actor
        self._state: Any = None
        self._calls: TurnCalls | None = None
        self._subgraph: SubgraphCall | None = None
        self._context: Context | None = None
        if node.keeps_on_cancel:
            self._emitted: list[Emitted] = []
        self._has_view = (actor is None and scope.ledger.is_isolated(turn)) or scope.shares_live

    @trio.lowlevel.disable_ki_protection
    async def run(self) -> Ending:
        """Run the turn to its end. Only cancellation, Ctrl-C and the like are raised."""
        node = self._node
        self.attempt, self.is_running = 1, True
        running_turn.set(self)  # The worker task runs nothing but turns, so this need not be reset.
        try:
            self._scope.announce_attempt(self.turn, 1, None)
            if node.asks_first:
                await self.context.interrupt(BREAKPOINT)
            if self._scope.middleware:
                _, outcome = await self._through_middleware(0)
            else:
                if self._has_view:
                    await self._read()
                outcome = self._freeze(await (self._supervise() if node.supervised else self._call()), self._state)
            if self._scope.program.schema.has_messages:
                outcome = self._with_message_ids(outcome)
        except Exception as error:
            return self._ask or self._failure(error)
        except Pause:
            return self._ask or WaitingInside()
        except BaseExceptionGroup as group:
            errors, rest = group.split(Exception)
            if errors is not None and rest is not None and rest.split(trio.Cancelled)[1] is None:
                # The node's own nursery was cancelled, and a task in it failed while cleaning up.
                return self._failure(errors)
            if group.split((Pause, Exception))[1] is not None:
                raise
            return self._ask or WaitingInside()
        finally:
            self.is_running = False
            # The context refers to this object, and so do the frames of an error that the report keeps.
            self._context = None
            if not node.keeps_on_cancel:
                self._state = self._subgraph = None
        # A question stands even if the node swallowed the exception that was to end it.
        return outcome if self._calls is None else self._calls.ask or outcome

    async def race(self, cancel_scope: trio.CancelScope) -> Ending:
        """As `run`, for a turn that is cancelled with this scope if it loses a race."""
        with cancel_scope:
            if not cancel_scope.cancel_called:
                return await self.run()
        return None

    async def rehearse(self) -> Ask | None:
        """Run only as far as the first open question, with no events and no new effects, and return that question."""
        self.attempt, self.is_running = 1, True
        self._begin_calls(rehearsing=True)
        outer = running_turn.set(self)
        try:
            await self._rehearse(0)
        except (Pause, Exception):
            pass
        except BaseExceptionGroup as group:
            if group.split((Pause, Exception))[1] is not None:
                raise
        finally:
            self.is_running = False
            running_turn.reset(outer)
            with suppress(Exception):
                await self._stop_actor()
        return self._ask

    async def run_on_cancel(self) -> Outcome | None:
        """The run was cancelled during this turn. Call its `on_cancel`, and return the update to keep, if any.

        Inside a subgraph the update also goes to the turn around it, since only the outermost graph commits it.
        """
        state, self._state, outcome = self._state, None, None
        try:
            if state is not None:
                with trio.CancelScope(shield=True):
                    outcome = await self._in_time(self._on_cancel_update(state), "on_cancel")
        except Exception as error:
            self._scope.fail_run(self._failure(error))
        if outcome is not None and self._scope.outer is not None:
            self._scope.outer.keep(self.turn, outcome)
        return outcome

    async def _on_cancel_update(self, state: Any) -> Outcome | None:
        try:
            parts = [] if self._subgraph is None else list(self._freeze(self._subgraph.kept(state), state).updates)
        except ValidationError as error:
            self._own(error)
            raise
        if (handler := self._node.on_cancel) is not None:
            answer = handler(state, tuple(self._emitted))
            parts += self._freeze(await answer if inspect.isawaitable(answer) else answer, state).updates
        return self._with_message_ids(Outcome(tuple(parts))) if any(update for update, _ in parts) else None

    @property
    def context(self) -> Context:
        if self._context is None:
            with _making_context:
                self._context = self._context or Context(self._begin_calls(), self._scope.loop)
        return self._context

    @property
    def calls(self) -> TurnCalls:
        return self._begin_calls()

    def _begin_calls(self, *, rehearsing: bool = False) -> TurnCalls:
        if self._calls is None:
            self._calls = TurnCalls(self._scope, self.turn, self._emitted if self._node.on_cancel else None, rehearsing)
            self._calls.begin_attempt(self.attempt)
        return self._calls

    @property
    def _ask(self) -> Ask | None:
        return None if self._calls is None else self._calls.ask

    async def _read(self) -> tuple[Any, int]:
        """Take the state that the turn reads now, and its `seq`. Branches that cannot be joined fail the run."""
        scope = self._scope
        try:
            self._state, self.seen = await scope.read(self.turn) if self._has_view else (scope.state, scope.seq)
        except ValidationError as error:
            self._own(error)
            raise
        return self._state, self.seen

    # Middleware.

    async def _through_middleware(self, index: int) -> tuple[Command, Outcome]:
        """The answer of the middleware at `index`, or after the last of the node: as middleware sees it, and frozen."""
        scope, calls = self._scope, list[tuple[Command, Outcome]]()
        if index < len(scope.middleware):
            state, seq = await self._read()
            command, seen = as_command(await self._around(index, state, calls)), Seen(seq)
        else:
            command = as_command(await self._supervise())
            state, seen = self._state, Seen(self.seen, self._edits_seen)
        update = command.update
        if isinstance(self._node.body, Subgraph):
            update = reassemble(update, scope.program.schema)
        outcome = self._freeze(Command(update=update, goto=command.goto, value=command.value), state)
        if not isinstance(update, HandedBack):
            update = outcome.updates[0][0] if outcome.updates else None
        if update:
            outcome = outcome._replace(seen={name: _seen_by_call(name, update, calls) or seen for name in update})
        return Command(update=update, goto=outcome.goto, value=outcome.value), outcome

    async def _around(self, index: int, state: Any, calls: list[tuple[Command, Outcome]]) -> Any:
        """Call one middleware. Its own `ValidationError` fails the run as the keeper's would."""
        from_inside = []

        async def call() -> Command:
            try:
                calls.append(await self._through_middleware(index + 1))
            except ValidationError as error:
                from_inside.append(error)
                raise
            return calls[-1][0]

        try:
            return await self._scope.middleware[index].around_turn(state, self.context, call)
        except ValidationError as error:
            if error not in from_inside:
                self._own(error)
            raise

    async def _rehearse(self, index: int) -> Command:
        """Middleware takes part: the question may be its own, and then the node must not run before the answer."""
        scope = self._scope
        if index < len(scope.middleware):
            call = partial(self._rehearse, index + 1)
            return as_command(await scope.middleware[index].around_turn((await self._read())[0], self.context, call))
        if isinstance(self._node.body, Subgraph):
            raise Pause
        return as_command(await self._attempt())

    # Retries, timeouts and the error handler.

    async def _supervise(self) -> Any:
        node = self._node
        while True:
            started = 0.0 if node.retry is None else trio.current_time()
            try:
                if node.limiter is None:
                    return await self._attempt()
                async with node.limiter:
                    return await self._attempt()
            except Exception as error:
                if self._ask is not None:
                    raise
                wait = None if node.retry is None else backoff(node.retry, self.attempt, error)
                if wait is None:
                    if node.on_error == "fail":
                        raise
                    return await self._rescue(error)
                failure = describe(error, self._scope.location.redact)
                self._scope.note_retry(self.turn, self.attempt, started, error, wait)
                if logs.is_configured():
                    log = logs.logger(self._scope.location.log_bindings(node.name))
                    log.warning("turn will be retried", attempt=self.attempt, error=type(error).__name__, wait=wait)
                await self._stop_actor()
            if node.keeps_on_cancel:
                self._emitted.clear()
            await trio.sleep(wait)
            self.attempt += 1
            if self._calls is not None:
                self._calls.begin_attempt(self.attempt)
            self._scope.announce_attempt(self.turn, self.attempt, failure)

    async def _attempt(self) -> Any:
        """One attempt, within the node's timeout. The wait for an OS thread comes before that."""
        if self._has_view:
            await self._read()
        permit = await self._scope.thread_permit(self._node) if _blocks(self._node.body) else None
        return await self._in_time(self._call(permit), "The turn")

    async def _in_time(self, call: Awaitable[Any], what: str) -> Any:
        timeout = self._node.timeout
        if timeout is None:
            return await call
        with trio.move_on_after(timeout):
            return await call
        raise _TurnTimeout(f"{what} timed out after {timeout:g} seconds.")

    async def _rescue(self, error: Exception) -> Any:
        handler, answer = self._node.on_error, None
        await self._read()
        permit = await self._scope.thread_permit(self._node) if _blocks(handler) else None
        self._edits_seen = 0
        if isinstance(handler, Function):
            answer = await self._in_time(self._handle(handler, error, permit), "The error handler")
        self.rescue, self.error = "skipped" if handler == "skip" else "handled", error
        _clear_frames(error)
        return answer

    async def _handle(self, handler: Function, error: Exception, permit: ThreadPermit | None) -> Any:
        args, node = (self._state, error), self._node
        if permit is None:
            return await handler.fn(*args)
        # A jumping mock clock would time out even an instant handler. The hold is brief, so one that hangs still does.
        with hold_mock_clock(seconds=0.5):
            return await permit.call(handler.fn, args, abandon=node.abandon or node.timeout is not None)

    async def _stop_actor(self) -> None:
        if self._actor is not None:
            await self._actor.stop()

    # The node's own code.

    def _call(self, permit: ThreadPermit | None = None) -> Awaitable[Any]:
        """Start the node's code on its view, which has been read, or else on the newest state."""
        if not self._has_view:
            self._state, self.seen = self._scope.state, self._scope.seq
        body, state = self._node.body, self._state
        if not isinstance(body, Function):
            if isinstance(body, Subgraph):
                return self._call_subgraph(body)
            assert self._actor is not None
            return self._actor.receive(state, self.context)
        if permit is None:
            call: Awaitable[Any] = body.fn(state, self.context) if body.takes_ctx else body.fn(state)
            return call
        return permit.call(body.fn, (state, self.context) if body.takes_ctx else (state,), abandon=self._node.abandon)

    async def _call_subgraph(self, body: Subgraph) -> Any:
        outer = self._begin_calls().for_inner_turns()
        call = self._subgraph = SubgraphCall(self._scope, body, self.turn, self.context, self._read, outer)
        try:
            child = await call.run(afresh=self.attempt > 1)
        except RunError as error:
            self.error = error
            raise
        self.seen, self._edits_seen = child.seen, self.seen
        output = call.output(child)
        try:
            return call.hand_back(child, output, self._state)
        except ValidationError as error:
            self._own(error)
            raise

    def _freeze(self, answer: Any, state: Any) -> Outcome:
        """Freeze the answer at once, before any other task can change what it holds."""
        try:
            outcome = freeze_answer(answer, state, self._scope.program.schema, self.turn.node)
        except (ValidationError, NodeError) as error:
            self._own(error)
            raise
        if self._edits_seen:
            seen = Seen(self.seen, self._edits_seen)
            return outcome._replace(seen={name: seen for update, _ in outcome.updates for name in update})
        return outcome

    def _with_message_ids(self, outcome: Outcome) -> Outcome:
        scope = self._scope
        try:
            return with_message_ids(outcome, scope.program.schema, scope.location.message_ids(self.turn, "update"))
        except ValidationError as error:
            self._own(error)
            raise

    def _own(self, error: RunError) -> None:
        """Mark an error as the runtime's own, so that `_failure` does not wrap it in a `NodeError`."""
        error.node, self.error = self.turn.node, error

    def _failure(self, error: Exception) -> RunError:
        """The run's error for a turn that raised."""
        if error is self.error and isinstance(error, RunError):
            return error
        self.error, name = error, self.turn.node
        tries = f" on attempt {self.attempt}" if self.attempt > 1 else ""
        hint = _ASYNCIO_HINT if needs_asyncio(error) else ""
        failure = NodeError(f"{name!r} failed{tries}: {describe(error)}{hint}", node=name)
        failure.__cause__ = error
        return failure


def _blocks(code: object) -> bool:
    return isinstance(code, Function) and not code.is_async


def _seen_by_call(name: str, update: Mapping[str, Any], calls: list[tuple[Command, Outcome]]) -> Seen | None:
    """If middleware passes a field on as `call()` gave it, the commits that the call had seen.

    Anything else may come from the middleware's own state, which is older if the node was retried.
    """
    for inner, outcome in reversed(calls):
        if inner.update and outcome.seen and name in inner.update and is_passed_on(inner.update[name], update[name]):
            seen: Seen = outcome.seen[name]
            return seen
    return None


def _clear_frames(error: BaseException | None) -> None:
    """The report keeps a handled error, and must not keep the states in its frames."""
    cleared = set()
    while error is not None and id(error) not in cleared:
        cleared.add(id(error))
        traceback.clear_frames(error.__traceback__)
        error = error.__cause__ or error.__context__
