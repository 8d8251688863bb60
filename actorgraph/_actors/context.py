"""What a turn can see and do besides the state."""

import inspect
from collections.abc import Awaitable, Callable, Mapping
from datetime import datetime, timedelta
from functools import partial
from typing import TYPE_CHECKING, Any, Generic, Protocol

import trio
from typing_extensions import TypeVar

from actorgraph._actors import langgraph_names, logs
from actorgraph._actors.alarms import Deadline
from actorgraph._actors.blocking import is_trio_thread, run_in_nursery
from actorgraph._actors.current import asyncio_link, running_turn
from actorgraph._actors.events import Change, S
from actorgraph._actors.from_asyncio import async_calls_from_asyncio_too, from_asyncio_too
from actorgraph._actors.questions import Interrupt, Rules, checked_signal_name
from actorgraph._actors.report import Result
from actorgraph._actors.slots import Attempt, Slots
from actorgraph._bridge.loops import TrioLoop, this_asyncio_loop
from actorgraph._core.entries import built
from actorgraph._core.memos import Memo
from actorgraph._core.order import digest
from actorgraph._errors import BadCall, BadType, BadValue

if TYPE_CHECKING:
    from structlog.typing import FilteringBoundLogger

    from actorgraph._actors.link import Caller
    from actorgraph._state.schema import Schema

Deps = TypeVar("Deps", default=Any)
Input = TypeVar("Input", default=Any)
T = TypeVar("T")

When = float | timedelta | datetime


class CompiledGraph(Protocol[S]):
    """An `App`."""

    async def run(self, input: Any = None) -> Result[S]: ...


class CurrentTurn(Attempt, Protocol):
    """The running turn behind a `Context`. `slots.py` says what a slot is."""

    @property
    def nursery(self) -> trio.Nursery | None:
        """Where to run a call from an OS thread that trio did not start, so that it is cancelled with the turn."""

    @property
    def steps_left(self) -> int: ...

    @property
    def schema(self) -> "Schema": ...

    def freeze(self, value: Any, name: str) -> Any: ...

    async def emit(self, data: Any, kind: str) -> None: ...

    def recall(self, slot: str) -> Memo | None:
        """The recorded result of an effect, or None if the effect should run."""

    async def record(self, slot: str, name: str, value: Any, effect: Any) -> Any:
        """Record what the function `effect` gave, and return it frozen."""

    async def commit(self, slot: str, update: Any) -> Change: ...

    async def run(self, slot: str, name: str, program: Any, input: Any) -> Result[Any]: ...

    async def sleep(self, slot: str, name: str, deadline: Deadline) -> None: ...

    async def receive(self, slot: str, name: str, deadline: Deadline | None, default: Any) -> Any: ...

    def answer_or_pause(self, slot: str, call: Interrupt) -> Any:
        """Return the answer that this very question has received, or end the turn by asking it."""


def current_context() -> "Context":
    """The `Context` of the running turn, for helpers and tools that were not given it.

    It is found through a context variable, so also in the turn's tasks and in OS threads that copy its context, as
    `trio.to_thread` and `asyncio.to_thread` do. Raises `RuntimeError` outside a turn.
    """
    turn = running_turn.get()
    if turn is None:
        raise BadCall(
            "current_context() was called outside a turn. Call it from a node, or from what a node calls. An OS thread "
            "needs the node's context variables: run its function with contextvars.copy_context().run."
        )
    if not turn.is_running:
        raise BadCall("current_context() was called after its turn had ended. Make the node wait for what it starts.")
    context: Context = turn.context
    return context


@async_calls_from_asyncio_too
class Context(Generic[Deps, Input]):
    """The second argument of a node: its input, its run, and its ways to emit, ask and record side effects.

    Side effects, keys and questions are identified by thread, turn, name and occurrence, so a turn that starts
    over finds them again as long as it makes the calls of one name in the same order. Tasks that run side by side have
    no such order, so they get a `RuntimeError` for sharing the name of an effect or a key.
    """

    __slots__ = ("_caller", "_loop", "_slots", "_turn")

    def __init__(self, turn: CurrentTurn, loop: TrioLoop) -> None:
        self._turn, self._loop = turn, loop
        self._caller: Caller | None = None
        self._slots = Slots(turn)

    def __repr__(self) -> str:
        return f"<Context of {self.node!r}, attempt {self.attempt}>"

    if not TYPE_CHECKING:
        __iter__ = None

        def __getattr__(self, name):
            langgraph_names.no_attribute(self, name, langgraph_names.CONTEXT)

        def __getitem__(self, key):
            raise BadType(langgraph_names.NOT_A_CONFIG)

        __contains__ = __getitem__

    @property
    def input(self) -> Input:
        """The `Send` payload or the predecessor's value. Raises `ValueError` if several arrivals made this turn."""
        inputs = self.inputs
        if not inputs:
            raise BadValue(f"The quorum of {self.node!r} had no arrival, so there is no ctx.input. Read ctx.inputs.")
        if len(inputs) > 1:
            raise BadValue(
                f"{self.node!r} joined {len(inputs)} arrivals, so there is no single ctx.input. Read ctx.inputs, "
                'or give the node join="each" for one turn per arrival.'
            )
        return inputs[0]

    @property
    def inputs(self) -> list[Input]:
        """The values of all arrivals, in graph order."""
        return list(self._turn.turn.inputs)

    @property
    def node(self) -> str:
        """The name of the node whose turn this is."""
        return self._turn.turn.node

    @property
    def path(self) -> tuple[str, ...]:
        """The subgraph nodes around this one, outermost first."""
        return self._turn.location.path

    @property
    def attempt(self) -> int:
        """Counts from 1."""
        return self._turn.attempt

    @property
    def steps_left(self) -> int:
        """How many more turns `max_steps` allows in a chain after this one."""
        return self._turn.steps_left

    @property
    def run_id(self) -> str:
        """New for each run, and so for each resume."""
        return self._turn.location.run_id

    @property
    def thread_id(self) -> str | None:
        """None unless the run is on a thread."""
        return self._turn.location.thread_id

    @property
    def metadata(self) -> Mapping[str, Any]:
        """The run's metadata: read-only, and stored with a thread."""
        return self._turn.location.metadata

    @property
    def deps(self) -> Deps:
        """What the caller passed as `deps`. It is neither frozen nor stored."""
        deps: Deps = self._turn.location.deps
        return deps

    @property
    def log(self) -> "FilteringBoundLogger":
        """A structlog logger with the run, thread, node and metadata bound."""
        return logs.logger(self._turn.location.log_bindings(self.node))

    @property
    def sync(self) -> "BlockingContext":
        """The blocking forms of the async calls, for a `def` node."""
        return BlockingContext(self)

    def emit(self, data: Any, *, kind: str = "custom") -> Awaitable[None]:
        """Publish an `Emitted` event, such as a token. It is not stored. Waits while a `"block"` subscriber is full."""
        link = asyncio_link.get()
        if link is not None and link.serves(self._turn):
            return link.emit(data, kind)  # type: ignore[no-any-return]
        return self._turn.emit(data, kind) if trio.lowlevel.in_trio_task() else self._emit_from_outside(data, kind)

    def once(self, name: str, fn: Callable[..., Awaitable[T]], *args: Any) -> Awaitable[T]:
        """Await `fn(*args)` and record its result, frozen, so that a retry or a resume does not repeat it.

        A crash between the effect and the record does repeat it: pass `idempotency_key` to the other side.
        Raises `ValidationError`, on a retry too and with no second call, if the result cannot be frozen or stored.
        """
        _require_task("once")
        # Numbered at the call, so that `nursery.start_soon(ctx.once, ...)` does not depend on which task runs first.
        return self._once(name, self._ordered_slot("once", name), fn, args, self._caller)

    def commit(self, update: Mapping[str, Any], *, name: str = "commit") -> Awaitable[Change]:
        """Commit to live fields now, in the middle of the turn. Returns the change, as this turn sees the state.

        Raises `ValidationError` if a validator or `check` refuses it, and the run goes on. A retry or a resume gets
        the same values or the same refusal, and commits nothing. Tasks that commit side by side each need a `name`.
        """
        _require_task("commit")
        return self._turn.commit(self._ordered_slot("commit", name), update)

    def interrupt(
        self,
        name: str,
        payload: Any = None,
        *,
        expect: Any = None,
        check: Callable[[Any], object] | None = None,
        expires: When | None = None,
        display: str | None = None,
        wake: bool = False,
    ) -> Awaitable[Any]:
        """Ask a person, and end the turn by a `BaseException` until there is an answer.

        The turn then starts again from its top and this call returns the answer, unless the payload has changed,
        in which case it asks anew. An answer must be of the type `expect`, and `check` must neither raise nor return
        false for it. After `expires` (seconds, a timedelta or an aware datetime) a resume raises `Expired` here.
        `display` is text to show with the question. Unlike the payload it is not compared, so it may vary. With `wake`,
        the run goes on by itself at the expiry, as after `sleep`.
        """
        _require_task("interrupt")
        return self._interrupt(name, payload, Rules(expect, check), expires, display, wake)

    def run(self, name: str, child: CompiledGraph[S], input: Any = None) -> Awaitable[Result[S]]:
        """Run a compiled graph as part of this run, and return its result. Nothing is handed back to the state.

        It is stored with the thread and goes on where it stopped, and its questions pause this turn. Once it has
        finished, a retry or a resume gets the same result. Several may run at once, under different names.
        """
        _require_task("run")
        return self._turn.run(self._ordered_slot("graph", name), name, _program_of(child), input)

    def sleep(self, name: str, when: When) -> Awaitable[None]:
        """End the turn until `when`: seconds from now, a timedelta or an aware datetime. The deadline is stored.

        The turn then starts again from its top, and this call returns. Nothing holds a task or a lease meanwhile.
        """
        _require_task("sleep")
        return self._sleep(self._ordered_slot("sleep", name), name, when)

    def receive(self, name: str, timeout: When | None = None, default: Any = None) -> Awaitable[Any]:
        """Take the oldest signal of this name. With none, end the turn as `sleep` does, until one comes.

        Returns `default` once `timeout` is up; 0 does not wait. The outcome is recorded, as that of `once` is.
        """
        _require_task("receive")
        return self._receive(self._ordered_slot("signal", name), name, timeout, default)

    def idempotency_key(self, name: str) -> str:
        """A key for a side effect, the same on every retry and resume. Each call in a turn gives the next key."""
        where = self._turn.location
        return digest(where.salt, where.thread_id, self._ordered_slot("key", name))

    @from_asyncio_too
    def _emit_from_outside(self, data: Any, kind: str) -> Awaitable[None]:
        _require_task("emit")
        return self._turn.emit(data, kind)

    def _call_for(self, call: Callable[[], Awaitable[T]], caller: "Caller") -> Awaitable[T]:
        """Make a call in the name of an asyncio task."""
        self._caller = caller
        try:
            return call()
        finally:
            self._caller = None

    async def _once(
        self, name: str, slot: str, fn: Callable[..., Any], args: tuple[Any, ...], caller: "Caller | None" = None
    ) -> Any:
        await trio.lowlevel.checkpoint_if_cancelled()
        memo = self._turn.recall(slot)
        if memo is not None:
            await trio.lowlevel.cancel_shielded_checkpoint()
            return built(memo.value, fn)
        with self._slots.inside_effect(slot):
            value = fn(*args) if caller is None else caller.call(fn, *args)
            if inspect.isawaitable(value):
                value = await value
        return await self._turn.record(slot, name, value, fn)

    def _sleep(self, slot: str, name: str, when: When) -> Awaitable[None]:
        return self._turn.sleep(slot, name, Deadline.of(when, "when").require_a_date("when"))

    def _receive(self, slot: str, name: str, timeout: When | None, default: Any) -> Awaitable[Any]:
        deadline = None if timeout is None else Deadline.of(timeout, "timeout").require_a_date("timeout")
        return self._turn.receive(slot, checked_signal_name(name), deadline, default)

    async def _interrupt(self, name: str, payload: Any, rules: Rules, expires: Any, display: Any, wake: bool) -> Any:
        await trio.lowlevel.checkpoint()
        slot = self._slots.next("question", name)
        return self._turn.answer_or_pause(
            slot, Interrupt(name, self._turn.freeze(payload, "payload"), rules, expires, display, wake)
        )

    def _ordered_slot(self, kind: str, name: str) -> str:
        return self._slots.next_for_task(kind, name, self._calling_task())

    def _calling_task(self) -> "trio.lowlevel.Task | Caller | None":
        if trio.lowlevel.in_trio_task():
            return self._caller or trio.lowlevel.current_task()
        if this_asyncio_loop() is None:
            return None
        from actorgraph._actors.link import current_caller

        return current_caller(self._turn)


class BlockingContext:
    """`ctx.sync`: the async calls of a `Context`, from a `def` node or any OS thread that it starts."""

    __slots__ = ("_ctx",)

    def __init__(self, ctx: Context) -> None:
        if trio.lowlevel.in_trio_task():
            raise BadCall("ctx.sync would block the event loop. In an `async def` node, await ctx.emit and so on.")
        self._ctx = ctx

    def emit(self, data: Any, *, kind: str = "custom") -> None:
        """As `Context.emit`. In a callback on an asyncio node's own loop, it never waits."""
        if (link := self._link()) is None:
            self._run(self._ctx._turn.emit, data, kind)
        else:
            link.emit_now(data, kind)

    def once(self, name: str, fn: Callable[..., Any], *args: Any) -> Any:
        """As `Context.once`. A plain `fn` runs in this thread."""
        slot = self._slot("once", name)
        if inspect.iscoroutinefunction(fn):
            return self._run(self._ctx._once, name, slot, fn, args)
        if is_trio_thread():
            trio.from_thread.check_cancelled()
        else:
            self._run(trio.lowlevel.checkpoint_if_cancelled)
        memo = self._ctx._turn.recall(slot)
        if memo is not None:
            return built(memo.value, fn)
        with self._ctx._slots.inside_effect(slot):
            value = fn(*args)
        return self._run(self._ctx._turn.record, slot, name, value, fn)

    def commit(self, update: Mapping[str, Any], *, name: str = "commit") -> Change:
        """As `Context.commit`."""
        return self._run(self._ctx._turn.commit, self._slot("commit", name), update)

    def interrupt(
        self,
        name: str,
        payload: Any = None,
        *,
        expect: Any = None,
        check: Callable[[Any], object] | None = None,
        expires: When | None = None,
        display: str | None = None,
        wake: bool = False,
    ) -> Any:
        """As `Context.interrupt`."""
        return self._run(self._ctx._interrupt, name, payload, Rules(expect, check), expires, display, wake)

    def run(self, name: str, child: CompiledGraph[S], input: Any = None) -> Result[S]:
        """As `Context.run`."""
        return self._run(self._ctx._turn.run, self._slot("graph", name), name, _program_of(child), input)

    def sleep(self, name: str, when: When) -> None:
        """As `Context.sleep`."""
        self._run(_awaited, self._ctx._sleep, self._slot("sleep", name), name, when)

    def receive(self, name: str, timeout: When | None = None, default: Any = None) -> Any:
        """As `Context.receive`."""
        return self._run(_awaited, self._ctx._receive, self._slot("signal", name), name, timeout, default)

    def _slot(self, kind: str, name: str) -> str:
        slot = self._ctx._slots.next(kind, name)
        if not is_trio_thread():
            self._ctx._slots.require_one_thread(name)
        return slot

    def _link(self) -> Any:
        link = asyncio_link.get()
        return link if link is not None and link.serves(self._ctx._turn) else None

    def _run(self, fn: Callable[..., Awaitable[T]], *args: Any) -> T:
        if self._link() is not None:
            raise BadCall("ctx.sync would block the event loop. In an `async def` node, await ctx.once and so on.")
        if is_trio_thread():
            return trio.from_thread.run(fn, *args)
        nursery = self._ctx._turn.nursery
        if nursery is None:  # The turn runs only as far as its question, to judge an answer.
            return trio.from_thread.run(fn, *args, trio_token=self._ctx._loop.token)
        return run_in_nursery(self._ctx._loop.token, nursery, partial(fn, *args))


def was_sent(ctx: Context) -> bool:
    """Whether the turn is for one arrival alone, as that of a `Send` is."""
    return len(ctx._turn.turn.order) > 4


def schema_of(ctx: Context) -> "Schema":
    """The schema of the graph whose turn this is."""
    return ctx._turn.schema


def _program_of(child: Any) -> Any:
    if not hasattr(child, "_program") or not hasattr(child, "thread"):
        remedy = "Give what its compile() returns." if hasattr(child, "compile") else "Call it, or use ctx.once."
        raise BadType(f"ctx.run takes a name and then a compiled graph, not a {type(child).__name__}. {remedy}")
    return child._program


async def _awaited(fn: Callable[..., Awaitable[T]], *args: Any) -> T:
    return await fn(*args)


def _require_task(call: str) -> None:
    if not trio.lowlevel.in_trio_task():
        raise BadCall(f"ctx.{call} is async, and a `def` node runs in a thread. Call ctx.sync.{call} instead.")
