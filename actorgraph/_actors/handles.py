"""What a caller holds while a run goes on."""

from collections.abc import AsyncIterator, Coroutine, Mapping
from typing import Any, Generic, Unpack

import trio

from actorgraph._actors.events import Change, Event, S
from actorgraph._actors.execution import Execution
from actorgraph._actors.report import Result, Statistics
from actorgraph._actors.subscription import Buffer, SubscribeOptions, Subscription, names
from actorgraph._bridge.entry import Live, any_thread, without_waiting
from actorgraph._errors import BadType, BadValue, suggest
from actorgraph._state.schema import Schema


class Keeper(Live, Generic[S]):
    """Live state with one writer. Any task may update and watch it."""

    def __init__(self, execution: Execution) -> None:
        self._execution = execution

    @property
    def state(self) -> S:
        """The newest committed state."""
        state: S = self._execution.state
        return state

    async def update(self, update: Mapping[str, Any], *, node: str = "outside") -> Change[S]:
        """Commit an update from outside, under the name `node`, and wait until it is visible.

        Raises `ValidationError` if it is refused, which harms nobody else, and `RunEnded` if it comes too late. If
        the call is cancelled, the update is applied whole or not at all.
        """
        return await (await self._ready()).update(update, node)

    def subscribe(self, **options: Unpack[SubscribeOptions]) -> Subscription[Change[S]]:
        """Receive every change from this call on, or from the one after the `seq` in `since`.

        `fields` (dotted for channels) and `nodes` pick changes. When more than `buffer` are unread, `overflow`
        decides: `"error"` drops this subscriber with `Lagged`, `"block"` makes turns wait, `"latest"` merges them.
        A subscriber that keeps reading is not dropped for a fan-out, however wide.
        """
        return self._subscription(False, options)

    async def _ready(self) -> Execution:
        """The run, once it takes messages. Only a run on a host may have to wait for that."""
        return self._execution

    def _subscription(self, all_events: bool, options: SubscribeOptions) -> Subscription[Any]:
        options = checked_fields(self._execution.schema, options)
        return Subscription(Buffer(self._execution.feed, all_events, **options))


class Run(Keeper[S]):
    """A run in progress, to watch, steer and cancel."""

    @property
    def id(self) -> str:
        """The `run_id` of its contexts, events and logs."""
        return self._execution.id

    def events(self, **options: Unpack[SubscribeOptions]) -> Subscription[Event]:
        """As `subscribe`, with lifecycle events, subgraph changes and what nodes emit. `since` is an event's `id`."""
        return self._subscription(True, options)

    def statistics(self) -> Statistics:
        """Counts of the turns, joins and subscribers at this moment."""
        return self._execution.statistics()

    @without_waiting
    def cancel(self) -> None:
        """Cancel the running turns, and drop all outstanding work and questions. Does not block."""
        self._execution.cancel()

    async def wait(self) -> Result[S]:
        """Wait until the run ends or pauses, or with `keep_alive` until it is idle. Raises its error if it failed.

        Cancelling the wait does not cancel the run.
        """
        return await self._execution.wait()

    async def send(self, node: str, payload: Any = None) -> None:
        """Start one turn of `node`, with `payload` as its `ctx.input`.

        Waits while the node's mailbox is full, and returns once the message is accepted (and stored, on a thread).
        Raises `RoutingError` for an unknown node and `RunEnded` if the run is over. If the call is cancelled, the
        message may still have been accepted.
        """
        await (await self._ready()).send(node, payload)

    async def signal(self, name: str, value: Any = None) -> None:
        """Give the run a message for `ctx.receive(name)`, and return once it is accepted (and stored, on a thread).

        Raises `ValidationError` for a value that cannot be frozen or stored, and `RunEnded` if the run is over.
        """
        await (await self._ready()).signal(name, value)

    async def answer(self, id: str, value: Any) -> None:
        """Answer a question. Raises `AnswerError`, changing nothing, if it is unknown, used, late or invalid."""
        await (await self._ready()).answer({id: value})

    async def resume(self, answers: Mapping[str, Any] | None = None) -> None:
        """Raise `Expired` in each turn whose question has expired, and give `answers` by question id.

        With no `answers`, it also releases the `interrupt_before` breakpoints of a run that has paused. Raises
        `AnswerError` as `answer` does, and `RunEnded` if the run is over.
        """
        await (await self._ready()).answer(checked_answers(answers), expire=True, release=answers is None)

    def _hold_until(self, event: trio.Event) -> None:
        """For an asyncio caller, whose block runs in another OS thread and must have the time to subscribe."""
        self._execution.hold_until(event)


class Stream(Live, Generic[S]):
    """Every change of a run, in order. Turns wait for a slow reader. Iteration raises the run's error."""

    def __init__(self, execution: Execution) -> None:
        self._execution = execution
        self._changes: Subscription[Change[S]] = Subscription(Buffer(execution.feed, False, overflow="block"))

    def __aiter__(self) -> AsyncIterator[Change[S]]:
        return self._changes

    @any_thread
    def __anext__(self) -> Coroutine[Any, Any, Change[S]]:
        return self._changes.__anext__()

    @property
    def result(self) -> Result[S]:
        """How the run ended. There is one once iteration is over, or the block has been left."""
        return self._execution.result()


def execution_of(run: Run[Any]) -> Execution:
    """For the package's own use, since a `Run` has no public attribute for it."""
    return run._execution


def checked_answers(answers: object) -> Mapping[str, Any]:
    if answers is not None and not isinstance(answers, Mapping):
        raise BadType("answers maps question ids to values, as in {result.interrupts[0].id: True}.")
    return answers or {}


def checked_fields(schema: Schema, options: SubscribeOptions) -> SubscribeOptions:
    """A filter on a field that does not exist would be silent for ever."""
    given = options.get("fields")
    if given is None:
        return options
    fields = names(given)
    for dotted in fields:
        if not isinstance(dotted, str):
            raise BadType(f"fields takes names, dotted for channels, not {dotted!r}.")
        level: Schema | None = schema
        for name in dotted.split("."):
            if level is None or level.fields is None:
                break
            if name not in level.fields:
                raise BadValue(f"{level.name} has no field {name!r} to watch.{suggest(name, level.fields)}")
            level = level.fields[name].channel
    return {**options, "fields": fields}
