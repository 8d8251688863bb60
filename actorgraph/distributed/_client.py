"""A host whose runs happen on workers. It keeps nothing, so any number of them can serve the same threads."""

import os
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager, suppress
from functools import partial
from typing import Any, Generic, TypeVar

import attrs
import trio
from temporalio.service import TLSConfig

import actorgraph as ag
from actorgraph._actors.tracing import REMOTE_TRACE
from actorgraph._bridge.entry import Live, bridged
from actorgraph.distributed import _internals as internals
from actorgraph.distributed import _wire as wire
from actorgraph.distributed._events import Events, EventsWithPointers
from actorgraph.distributed._internals import Position, SeenKey, Tail, acquire_lease, admission, release_lease
from actorgraph.distributed._logs import Note, Notes, NoteWriter, Request, Requests, first_of
from actorgraph.distributed._mirror import Mirrors
from actorgraph.distributed._relay_reader import RelayReaders
from actorgraph.distributed._temporal import FleetError, TemporalQueue
from actorgraph.stores import Backend, Lease

S = TypeVar("S")

# After this long with no note, a waiting client asks Temporal whether the thread's workflow has ended.
_SILENCE_SECONDS = 2.0
_WORKER_WAIT_SECONDS = 5.0
_DELETE_LEASE_SECONDS = 10.0


class Client(Live):
    """As `ag.Host`, with the same errors, and `FleetError` if Temporal cannot be reached.

    A call stores a request and waits for a worker's reply. A stored request takes effect exactly once, even if the
    call is cancelled or this process dies.
    """

    def __init__(
        self, task_queue: TemporalQueue, store: ag.Store, nursery: trio.Nursery, mirroring: trio.Nursery
    ) -> None:
        self.store = store
        self._temporal, self._nursery, self._backend = task_queue, nursery, internals.backend_of(store)
        self._closed = trio.Event()
        self._mirrors = Mirrors(self._events_with_pointers, RelayReaders(self._backend, mirroring), mirroring)

    async def start(
        self,
        app: ag.App[S],
        input: Any = None,
        *,
        thread: str | None = None,
        on_busy: admission.OnBusy = "reject",
        key: str | None = None,
        **options: Any,
    ) -> "RemoteRun[S]":
        """Start a run from input or `ag.Resume`, and return once a worker has stored or queued it.

        Waits while every worker is full. `key` is as on a host, and `options` are those of `Thread.run`, except `deps`.
        """
        admission.check_on_busy(on_busy)
        key = admission.checked_key(key, thread, input)
        thread = os.urandom(16).hex() if thread is None else thread
        request = _request(app, "input", on_busy=on_busy, key=key, options=wire.dump_options(app, options))
        if isinstance(input, ag.Resume):
            request = attrs.evolve(request, kind="resume", body=_encode_answers(app, input.answers))
        else:
            request = attrs.evolve(request, body=internals.encode_input(app, input))
        if request.key is not None:
            return await self._send_once(app, thread, request, request.key)
        with suppress(ag.ThreadNotFound):
            stored, is_input = self.store.thread(thread), request.kind == "input"
            info = await stored.info()
            is_busy = on_busy == "reject" and (info.status, info.graph) == ("running", app.name)
            if is_busy and (is_input or not internals.has_expired_question(await stored.load())):
                raise admission.busy(thread, is_input=is_input)
        return await self._send(app, thread, request)

    async def signal(self, app: ag.App[Any], thread: str, name: str, value: Any = None, key: str | None = None) -> None:
        """As `Host.signal`. It returns once the signal is stored, and waits for no worker."""
        admission.require_app(app)
        self._require_open()
        await admission.owned_info(app.name, self.store.thread(thread))
        wake = partial(self._temporal.wake, thread)
        await internals.inbox_of(self.store, thread).signal(name, value, key, internals.classes_of(app), wake)

    async def answer(self, app: ag.App[S], thread: str, id: str, value: Any, **options: Any) -> "RemoteRun[S]":
        """Answer a question of a running or paused thread, and return the run that goes on with it."""
        request = _request(app, "answer", options=wire.dump_options(app, options))
        return await self._send(app, thread, attrs.evolve(request, body=_encode_answers(app, {id: value})))

    async def cancel(self, app: ag.App[Any], thread: str) -> None:
        """Cancel a thread's run and queue, drop its turns and questions, and wait until that is stored."""
        await self._send(app, thread, _request(app, "cancel"))

    async def wait(self, app: ag.App[S], thread: str) -> ag.Snapshot[S]:
        """Wait until the thread has no run going on, through any takeover, and load it. Raises `ThreadNotFound`."""
        admission.require_app(app)
        stored, notes = app.thread(thread, self.store), Notes(self._backend, thread)
        await notes.seek()
        abandoned = False
        while True:
            cursor = notes.cursor
            if abandoned or not (cursor.run or cursor.intent or await self._is_about_to_wake(thread)):
                snapshot = await stored.load()
                waits = snapshot.status in ("paused", "stopped")  # and so does its queue
                if snapshot.status != "running" and (abandoned or waits or not cursor.queue):
                    return snapshot
            abandoned = not await self._wait_for_notes(thread, notes)
            notes.unread.clear()

    async def _is_about_to_wake(self, thread: str) -> bool:
        inbox = internals.inbox_of(self.store, thread)
        return (summary := await inbox.thread_summary()) is not None and await inbox.should_wake(summary)

    def events(self, thread: str) -> Events:
        """Changes (with plain states), questions, and the start and finish of runs. A server also gets turn events."""
        return Events(self.store.thread(thread), Notes(self._backend, thread), self._closed)

    def _events_with_pointers(self, thread: str) -> EventsWithPointers:
        return EventsWithPointers(self.store.thread(thread), Notes(self._backend, thread), self._closed)

    def _tail(self, thread: str, position: Position) -> AbstractAsyncContextManager[Tail]:
        """For the server: `events` with the turn events among them, and with those that a client has missed."""
        return self._mirrors.tail(thread, position)

    async def delete(self, thread: str) -> None:
        """Delete a thread, its inbox and queued input, and the results and errors kept beside it. Needs no worker.

        One that does not exist is no error. Raises `ThreadBusy`, and drops nothing, while it runs.
        """
        lease = await self._lease_idle(self.store.thread(thread))
        try:
            await erase_logs(self._backend, thread)
            # Last, so that a delete that breaks off leaves a thread to delete again.
            await internals.inbox_of(self.store, thread).delete_with_thread(lease)
        finally:
            self._mirrors.forget(thread)
            await release_lease(self._backend, thread, lease)

    async def _lease_idle(self, thread: ag.StoredThread[Any]) -> Lease:
        """A worker also holds an idle thread for a moment, to serve a request that starts no run."""
        with trio.move_on_after(_SILENCE_SECONDS):
            with suppress(ag.ThreadNotFound, ag.StoreError):  # a damaged thread can be deleted too
                if (await thread.info()).status == "running":
                    raise admission.busy(thread.id)
            return await acquire_lease(self._backend, thread.id, _DELETE_LEASE_SECONDS)
        raise admission.busy(thread.id)

    async def _send(self, app: ag.App[S], thread: str, request: Request) -> "RemoteRun[S]":
        stored, record = app.thread(thread, self.store), request.dump()
        if len(record) > (limit := internals.update_limit(self.store)):
            raise internals.too_big(len(record), limit)
        self._require_open()
        await self._temporal.require_workers(_WORKER_WAIT_SECONDS)
        notes = Notes(self._backend, thread)
        notes.position = await notes.end()
        await Requests(self._backend, thread).post(record, partial(self._temporal.wake, thread))
        run = RemoteRun(self, app, stored, request.id, notes)
        if not await run._read_until(lambda: run._replied):
            raise FleetError(
                f"The workflow of the thread {thread!r} ended with no reply: the workers of {self._temporal.queue!r} "
                "use another store, or it was terminated. The request is stored, and is served with the thread's next."
            )
        run._raise_refusal()
        return run

    async def _send_once(self, app: ag.App[S], thread: str, request: Request, key: str) -> "RemoteRun[S]":
        """As `_send`, but return the run that the key has started, if it has. The worker decides which came first."""
        while (seen := await internals.inbox_of(self.store, thread).find_key(key)) is None:
            if not (run := await self._send(app, thread, request))._is_repeat:
                return run
            request = attrs.evolve(request, id=os.urandom(16).hex())
        await admission.owned_info(app.name, self.store.thread(thread))
        return await self._run_of_key(app, thread, seen)

    async def _run_of_key(self, app: ag.App[S], thread: str, seen: SeenKey) -> "RemoteRun[S]":
        run = RemoteRun(self, app, app.thread(thread, self.store), seen.run or "", Notes(self._backend, thread))
        if seen.run is None:
            run._apply_note({"type": "refused", "request": "", "error": wire.dump_error(admission.key_of_a_signal())})
            return run
        run._notes.position = seen.position
        with suppress(ag.Lagged):  # Its notes are gone, which only matters to one who waits for it.
            await run._read_until(lambda: run._replied)
        if not run._was_queued:
            run._raise_refusal()
        return run

    async def _wait_for_notes(self, thread: str, notes: Notes) -> bool:
        """Wait a while for notes. Returns False if there are none, and no workflow that could write any."""
        silent_until = trio.current_time() + _SILENCE_SECONDS
        while (left := silent_until - trio.current_time()) > 0:
            await first_of(self._closed.wait, partial(notes.wait, notes.position, left))
            self._require_open()
            if await notes.read():
                return True
        return not await self._temporal.has_ended(thread) or await notes.read()

    def _require_open(self) -> None:
        if self._closed.is_set():
            raise ag.RunEnded("The client is closed. Its runs go on, and another client can wait for them.")

    async def _withdraw(self, app: ag.App[Any], thread: str, run: "RemoteRun[Any]") -> None:
        try:
            await self._send(app, thread, _request(app, "withdraw", body=run.id))
        except ag.Error as error:
            run._not_cancelled = error


class RemoteRun(Live, Generic[S]):
    """A run on the fleet. `id` is that of its events in `Client.events`; `queued` is as of the last call."""

    def __init__(self, client: Client, app: ag.App[S], thread: ag.Thread[S], id: str, notes: Notes) -> None:
        self.id = id
        self.thread_id: str = thread.id
        self.queued: bool = True
        self._client, self._app, self._thread, self._notes = client, app, thread, notes
        self._replied = self._was_queued = self._is_repeat = False
        self._refusal: Note | None = None
        self._end: Note | None = None
        self._not_cancelled: ag.Error | None = None
        self._reading = trio.Lock()

    async def started(self) -> None:
        """Wait until the run has its thread and its input is stored, or raise why it never will."""
        # While it is queued behind a paused thread there is no workflow, so the lack of one is no error.
        while not await self._read_until(lambda: not self.queued):
            pass
        self._raise_refusal()

    def cancel(self) -> None:
        """Cancel the run, or take it out of the queue. Does not block; if it cannot be done, `wait` raises why."""
        self._client._require_open()
        self._client._nursery.start_soon(self._client._withdraw, self._app, self.thread_id, self)

    async def wait(self) -> ag.Result[S]:
        """Wait until the run ends or pauses, through any takeover. Cancelling the wait leaves it running.

        Raises its `RunError` if it failed. The `report` is empty, and an error has no `__cause__`. If no worker
        can take the thread over, it raises what they met, such as `MigrationError`, and the thread is stopped.
        """
        await self.started()
        if not await self._read_until(lambda: self._end is not None):
            raise ag.RunEnded(f"The workflow of {self.thread_id!r} was ended in Temporal. Resume or cancel the thread.")
        assert self._end is not None
        end, report = self._end, ag.Report((), 0, 0.0)
        if end["status"] == "stopped":
            raise wire.load_error(end["error"])
        state = (await self._thread.load(at=end["seq"])).state
        if "error" in end:
            error = wire.load_error(end["error"])
            if isinstance(error, ag.RunError):
                error.state, error.report = state, report
            raise error
        interrupts = tuple(wire.load_question(self._app, question) for question in end["questions"])
        value = internals.decode(self._app, end.get("value"))
        status, due = end["status"], end.get("due")
        return ag.Result(state=state, status=status, value=value, interrupts=interrupts, report=report, due=due)

    async def _read_until(self, reached: Callable[[], bool]) -> bool:
        while not reached():
            async with self._reading:
                if (error := self._not_cancelled) is not None:
                    self._not_cancelled = None
                    raise error
                if not (reached() or await self._client._wait_for_notes(self.thread_id, self._notes)):
                    return False
                while self._notes.unread:
                    self._apply_note(self._notes.unread.popleft())
        return True

    def _apply_note(self, note: Note) -> None:
        if note.get("request") == self.id and self.queued:
            self._replied, self.queued = True, note["type"] == "queued"
            self._was_queued, self._is_repeat = self._was_queued or self.queued, note["type"] == "repeat"
            self._refusal = note if note["type"] == "refused" else None
            self.id = note.get("run", self.id)  # an answer joins the run that is going on
        elif note["type"] == "finished" and note["run"] == self.id:
            self._end = note

    def _raise_refusal(self) -> None:
        if self._refusal is not None:
            raise wire.load_error(self._refusal["error"])


def _request(app: ag.App[Any], kind: Any, **details: Any) -> Request:
    admission.require_app(app)
    return Request(id=os.urandom(16).hex(), kind=kind, graph=app.name, trace=REMOTE_TRACE.get(), **details)


def _encode_answers(app: ag.App[Any], answers: Mapping[str, Any] | None) -> Any:
    internals.checked_answers(answers)
    try:
        return internals.encode(app, None if answers is None else dict(answers), "answers")
    except ag.ValidationError as error:
        raise ag.AnswerError(f"The answer cannot be sent, so the question is still open. {error}") from None


@bridged
@asynccontextmanager
async def open_client(
    temporal: str,
    *,
    store: str | ag.Store,
    queue: str,
    namespace: str = "default",
    tls: bool | TLSConfig | None = None,
    api_key: str | None = None,
) -> AsyncIterator[Client]:
    """Connect to Temporal at `host:port`, and to the store of the workers that serve `queue`.

    Raises `StoreError` for a store that cannot be opened or shared, and `FleetError` if Temporal cannot be reached.
    Leaving the block stops no run.
    """
    internals.require_shared(store)
    task_queue = TemporalQueue(temporal, namespace, queue)
    async with AsyncExitStack() as stack:
        opened = store if isinstance(store, ag.Store) else await stack.enter_async_context(ag.open_store(store))
        await task_queue.connect(tls, api_key)
        with internals.ungrouped():
            async with trio.open_nursery() as nursery, trio.open_nursery() as mirroring:
                client = Client(task_queue, opened, nursery, mirroring)
                stack.callback(client._closed.set)
                try:
                    yield client
                finally:
                    client._mirrors.close()
                # A cancel that has been asked for gets the time to be stored.
                nursery.cancel_scope.deadline = trio.current_time() + _WORKER_WAIT_SECONDS


async def erase_logs(backend: Backend, thread: str) -> None:
    """Erase the requests, results and errors that a fleet keeps beside a thread. The caller holds its lease."""
    notes = NoteWriter(backend, thread)
    await notes.erase(wire.dump_error(admission.deleted_while_queued(thread)))
    await Requests(backend, thread).close(notes.cursor)
