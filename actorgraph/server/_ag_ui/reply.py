"""The reply to one request: begin the run, pass its events on, and end with the thread as it is stored.

Live events may be lost, as when the client reads slowly. The closing snapshots come from the store, so the client ends
with the right messages and state all the same.
"""

from collections.abc import AsyncIterable, AsyncIterator, Sequence
from contextlib import AsyncExitStack, suppress
from typing import Any, Self

import attrs
import pydantic
import trio
from ag_ui import core as ui
from sse_starlette import EventSourceResponse
from starlette.responses import Response
from starlette.types import Message, Receive, Scope, Send

import actorgraph as ag
from actorgraph._actors.events import describe
from actorgraph._actors.exception_groups import first_error
from actorgraph._host.tails import Tail
from actorgraph._threads.store import redact_of
from actorgraph._values.json_view import to_json
from actorgraph.server._ag_ui.beginning import BadResume, Beginning, compare
from actorgraph.server._ag_ui.client_state import SharedState
from actorgraph.server._ag_ui.conversation import Conversation
from actorgraph.server._ag_ui.interrupts import interrupts_for
from actorgraph.server._ag_ui.translation import Translation
from actorgraph.server._call import Call
from actorgraph.server._hosts import RunHandle
from actorgraph.server._live import open_tail, running_turns_so_far
from actorgraph.server._replies import dumps, refusal_for
from actorgraph.server._requests import bad_request

_FULL_BYTES = 2**18
# How long events may still take to come once the run is known to have ended.
_LAST_EVENTS_SECONDS = 2.0
_ENDINGS = {
    "closing": "The server is shutting down. Send the request again.",
    "deleted": "The thread was deleted.",
}


class _Outbox:
    """The events that wait for the client. The one that ends the run is the last that it takes."""

    def __init__(self) -> None:
        self.is_closed = False
        self._data = bytearray()
        self._changed = trio.lowlevel.ParkingLot()

    def put(self, event: ui.BaseEvent) -> None:
        if not self.is_closed:
            self._data += b"data: %b\n\n" % dumps(event.model_dump(by_alias=True))
            self.is_closed = isinstance(event, ui.RunFinishedEvent | ui.RunErrorEvent)
            self._changed.unpark_all()

    async def wait_until_not_full(self) -> None:
        while len(self._data) >= _FULL_BYTES:
            await self._changed.park()

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> bytes:
        while not self._data:
            if self.is_closed:
                raise StopAsyncIteration
            await self._changed.park()
        data, self._data = bytes(self._data), bytearray()
        self._changed.unpark_all()
        return data


@attrs.frozen
class _Ending:
    """How a run ended. With no `status`, the thread's own says that."""

    status: str | None = None
    value: Any = None
    error: str | None = None


class Reply:
    """An ASGI app. What goes wrong before the run has begun is an HTTP error, and later it is `RUN_ERROR`."""

    def __init__(self, call: Call) -> None:
        self.thread, self.ended = call.thread, trio.Event()
        self._call, self._host, self._request = call, call.host, _checked(call)
        self._conversation = Conversation(call.graph)
        self._shared = SharedState(call.graph, self._conversation)
        self._outbox = _Outbox()
        self._translation = Translation(self._request, self._conversation, self._shared, self._outbox.put)
        self._running = trio.CancelScope()
        self._run: RunHandle | None = None
        self._ending: _Ending | None = None
        self._changes: AsyncIterator[ag.Change[Any]] | None = None
        self._has_started = self._was_left = False

    def end(self, last: dict[str, Any]) -> None:
        self._fail(last["type"], _ENDINGS[last["type"]])
        self._running.cancel()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        self._call.service.streams.add(self)
        try:
            async with trio.open_nursery() as nursery:
                response: Response = EventSourceResponse(
                    self._outbox, sep="\n", client_close_handler_callable=self._left
                )
                try:
                    await nursery.start(self._serve)
                except Exception as error:
                    response = refusal_for(first_error(error), self._host.store, self._call.graph).reply()
                await response(scope, receive, send)
                nursery.cancel_scope.cancel()
            if self._was_left and self._call.query["on_disconnect"] == "cancel":
                self._cancel()
        finally:
            self._call.service.streams.remove(self)

    async def _left(self, message: Message) -> None:
        self._was_left = not self._outbox.is_closed

    def _cancel(self) -> None:
        """Cancel the run that this request began, and never a later one."""
        if self._run is not None and self._ending is None and not self._call.service.closing:
            with suppress(ag.Error):
                self._run.cancel()

    async def _serve(self, task_status: trio.TaskStatus[None]) -> None:
        try:
            with self._running:
                async with open_tail(self._host, self.thread.id) as events, AsyncExitStack() as following:
                    if (beginning := await self._begin()) is not None:
                        task_status.started()
                        task_status = trio.TASK_STATUS_IGNORED
                        await self._go_on(beginning, events, following)
        except Exception as error:
            if not self._has_started:
                raise
            body = refusal_for(first_error(error), self._host.store, self._call.graph).body
            self._fail(body["error"], body["message"])
        finally:
            self.ended.set()
        task_status.started()

    async def _begin(self) -> Beginning | None:
        """None if the resume is refused."""
        await self._call.require("cancel", when=self._call.query["on_disconnect"] == "cancel")
        beginning = await compare(self._call, self._request, self._conversation, self._shared)
        try:
            self._run = await beginning.begin()
        except (BadResume, ag.AnswerError) as error:
            self._refuse_resume(error, beginning)
            return None
        self._start()
        return beginning

    def _start(self) -> None:
        if not self._has_started:
            self._has_started = True
            ids: dict[str, Any] = {"thread_id": self._request.thread_id, "run_id": self._request.run_id}
            ours = None if self._run is None else {"actorgraph": {"run_id": self._run.id}}
            self._outbox.put(ui.RunStartedEvent(**ids, protocol_version=ui.PROTOCOL_VERSION, metadata=ours))

    def _fail(self, code: str, message: str, metadata: dict[str, Any] | None = None) -> None:
        self._start()
        self._translation.end_turns()
        self._outbox.put(ui.RunErrorEvent(code=code, message=message, metadata=metadata))

    def _refuse_resume(self, error: Exception, beginning: Beginning) -> None:
        """With the open interrupts, for a client that does not know them."""
        message = str(error)
        if isinstance(error, ag.AnswerError):
            message = refusal_for(error, self._host.store, self._call.graph).body["message"]
        interrupts = interrupts_for(beginning.thread.interrupts if beginning.thread else (), ())
        known = {"interrupts": [each.model_dump(by_alias=True) for each in interrupts]}
        self._fail("invalid_answer", message, {"actorgraph": known})

    async def _go_on(self, beginning: Beginning, events: Tail, following: AsyncExitStack) -> None:
        if ignored := beginning.edits.ignored:
            self._outbox.put(ui.CustomEvent(name="actorgraph.ignored", value=[".".join(path) for path in ignored]))
        if beginning.thread is None and self._run is None:
            self._finish(ui.RunFinishedSuccessOutcome())
            return
        first = beginning.thread or await self.thread.load(at=0)
        self._translation.open(first, [message["id"] for message in beginning.news])
        if self._run is None and first.status == "running":
            for event in running_turns_so_far(events):
                self._translation.take(event)
        if self._run is not None or first.status == "running":
            await self._follow_run(events, following)
        results, is_done = beginning.results_for_later, self._ending is not None and self._ending.status == "done"
        if results and is_done and (run := await beginning.begin_with_results()) is not None:
            self._run, self._ending = run, None
            await self._follow_run(events, following)
        await self._close(self._ending or _Ending(), () if is_done else results)

    async def _follow_run(self, events: AsyncIterable[ag.Event], following: AsyncExitStack) -> None:
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self._wait_for_the_end, relaying := trio.CancelScope())
            with relaying:
                await self._relay(events, following)

    async def _wait_for_the_end(self, relaying: trio.CancelScope) -> None:
        try:
            result = await (self._run.wait() if self._run else self._host.wait(self._call.graph.app, self.thread.id))
        except ag.RunError as error:
            self._ending = _Ending("failed", error=describe(error, redact_of(self._host.store)))
        else:
            self._ending = _Ending(result.status, getattr(result, "value", None), getattr(result, "error", None))
        relaying.deadline = trio.current_time() + _LAST_EVENTS_SECONDS

    async def _relay(self, events: AsyncIterable[ag.Event], following: AsyncExitStack) -> None:
        has_ended = await self._relay_from(events, following)
        while not (has_ended or self._ending):
            async with open_tail(self._host, self.thread.id) as events:
                has_ended = await self._relay_from(events, following)

    async def _relay_from(self, events: AsyncIterable[ag.Event], following: AsyncExitStack) -> bool:
        """Returns False if the subscription has left the client behind."""
        try:
            async for event in events:
                if isinstance(event, ag.RunFinished) and (self._run is None or event.run_id == self._run.id):
                    break
                if isinstance(event, ag.Change) and not event.path:
                    await self._take_change(event, following)
                else:
                    self._translation.take(event)
                if isinstance(event, ag.Change):  # Its cost grows with the conversation, so let other tasks run.
                    await trio.lowlevel.checkpoint()
                await self._outbox.wait_until_not_full()
        except ag.Lagged:
            self._translation.end_turns()
            return False
        return True

    async def _take_change(self, change: ag.Change[Any], following: AsyncExitStack) -> None:
        """A fleet's changes have plain states, which do not tell what their classes hide. Read those from the store."""
        if change.seq > self._translation.seq and isinstance(self._host, ag.Host):
            self._translation.take(change)
        while change.seq > self._translation.seq:
            if self._changes is None:
                self._changes = await following.enter_async_context(self.thread.follow(since=self._translation.seq))
            stored = await anext(self._changes)
            self._translation.take(attrs.evolve(stored, turn=change.turn) if stored.seq == change.seq else stored)

    async def _close(self, ending: _Ending, keep: Sequence[str]) -> None:
        thread = await self.thread.load()
        messages, status = self._translation.close(thread, keep), ending.status or thread.status
        if status in ("failed", "stopped"):
            self._fail("run_failed", ending.error or thread.error or "The run stopped. Send the request again.")
        elif status == "cancelled":
            self._finish(ui.RunFinishedCancelledOutcome())
        elif status == "paused" and thread.interrupts:
            self._finish(ui.RunFinishedInterruptOutcome(interrupts=interrupts_for(thread.interrupts, messages)))
        elif status == "paused":
            self._finish(ui.RunFinishedSuccessOutcome(), metadata={"actorgraph": {"status": status, "due": thread.due}})
        else:
            self._finish(ui.RunFinishedSuccessOutcome(), result=self._result(ending.value))

    def _result(self, value: Any) -> Any:
        """An agent's value repeats its last message."""
        return None if self._conversation.is_hidden_at(()) else to_json(value)

    def _finish(self, outcome: Any, **more: Any) -> None:
        request = self._request
        self._outbox.put(
            ui.RunFinishedEvent(thread_id=request.thread_id, run_id=request.run_id, outcome=outcome, **more)
        )


def _checked(call: Call) -> ui.RunAgentInput:
    try:
        return ui.RunAgentInput.model_validate(call.body)
    except pydantic.ValidationError as error:
        first = error.errors(include_url=False)[0]
        where = ".".join(map(str, first["loc"]))
        raise bad_request(f"The body is not an AG-UI RunAgentInput. At {where[:100]}: {first['msg'][:300]}.") from None
