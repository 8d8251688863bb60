"""Applies a thread's requests in order, hosts its runs, and notes what becomes of them. `_logs` has the rules."""

import os
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from typing import Any

import trio

import actorgraph as ag
from actorgraph._actors.tracing import remote_trace
from actorgraph.distributed import _wire as wire
from actorgraph.distributed._internals import (
    MOST_QUEUED,
    Feed,
    Inbox,
    SeenKey,
    Takeover,
    admission,
    decode,
    encode,
    has_expired_question,
    inbox_of,
    queue_full,
    try_input,
    watch_runs,
)
from actorgraph.distributed._logs import NoteWriter, Request, Requests, first_of
from actorgraph.distributed._relay import Relay, RelayedRun

_EVENT_BUFFER = 100_000
_WAIT_SECONDS = 30.0
_WITHDRAWN_BY = {
    "withdraw": "its own cancel()",
    "cancel": "a cancel of its thread",
    "input": 'later input with on_busy="cancel"',
}


class Handover(Exception):
    """The thread has work that another worker must take."""


class _LacksGraph(Handover, ag.GraphError):
    """A `GraphError` to the caller, if it turns out that no worker has the graph."""


class _Unreadable(Exception):
    """The thread could not be loaded. Nothing was written yet, so the request can safely be refused."""


async def forget_key(inbox: Inbox, request: Request) -> None:
    """The request is refused, so the caller may send its key again."""
    if request.key is not None:
        async with inbox.keys.locked() as lease:
            if (seen := await inbox.find_key_under(lease, request.key)) is not None and seen.run == request.id:
                await inbox.keys.add(lease, SeenKey(request.key, forgotten=True))


class RequestProcessor:
    """Serves one thread, for as long as this worker holds it.

    `cursor.run` is the id of the thread's current run, on whichever worker it began. `_live` is that run in this
    worker's host, and is None between taking the thread over and resuming it.
    """

    def __init__(
        self,
        apps: Mapping[str, ag.App[Any]],
        deps: Any,
        host: ag.Host,
        thread: str,
        requests: Requests,
        notes: NoteWriter,
        relay: Relay,
    ) -> None:
        self._apps, self._deps, self._host, self._thread = apps, deps, host, thread
        self._requests, self._notes, self._cursor = requests, notes, notes.cursor
        self._inbox = inbox_of(host.store, thread)
        self._live: ag.HostedRun[Any] | None = None
        self._ended: ag.HostedRun[Any] | None = None
        self._questions: list[tuple[ag.Question, int]] = []
        self._changed = trio.Event()
        self._relay = relay
        self._relayed: RelayedRun | None = None

    async def serve(self, nursery: trio.Nursery, draining: trio.Event) -> None:
        """Return once there is nothing to do. The last notes are left for the caller to write."""
        self._nursery, cursor = nursery, self._cursor
        events = self._host.events(self._thread, overflow="latest", buffer=_EVENT_BUFFER)
        nursery.start_soon(self._collect_questions, events)
        watch_runs(self._host, self._begin_relay)
        await self._take_over()
        await self._wake_if_due()
        while True:
            self._changed = trio.Event()
            self._note_questions()
            if self._live is not None and self._live is self._ended:
                await self._finish_live()
            request = await self._requests.read(cursor.seen)
            queued = None if request or cursor.run else await self._next_queued()
            if not (request or queued or cursor.run):
                return
            await self._notes.flush()
            if self._live is None and draining.is_set():
                raise Handover("The worker is draining.")
            if request is not None:
                await self._handle(request, cursor.seen)
            elif queued is not None:
                await self._handle(queued, cursor.queue[0][0])
            elif self._live is None:
                await self._resume()
            else:
                await first_of(self._changed.wait, partial(self._requests.wait, cursor.seen, _WAIT_SECONDS))

    # Going on from where another worker stopped.

    async def _take_over(self) -> None:
        cursor = self._cursor
        if cursor.intent is None and cursor.run is None:
            return
        now = await self._load()
        if (intent := cursor.intent) is not None:
            request, cursor.intent = await self._requests.read(intent["at"]), None
            assert request is not None
            if await self._took_effect(request, intent, now):
                self._accept(request, intent["at"], intent["seq"])
            await self._notes.flush(force=True)
        if cursor.run is None:
            return
        if now is None:
            self._finish("failed", 0, error=wire.dump_error(ag.ThreadNotFound("The thread was deleted in mid-run.")))
        elif now.status == "failed":
            self._finish("failed", now.seq, error=wire.stored_error(now.error))
        elif now.status == "paused":
            questions = (await self._typed(self._current_app()).load()).interrupts
            self._finish("paused", now.seq, questions=questions, due=now.due)
        elif now.status in ("done", "cancelled"):
            await self._resume()  # which runs nothing, and gives the result as it stands
            await self._finish_live()

    async def _took_effect(self, request: Request, intent: Mapping[str, Any], now: ag.Snapshot[Any] | None) -> bool:
        if now is None or intent["seq"] is None:
            return now is not None
        if request.kind == "input":
            changes = await self._host.store.thread(self._thread).history(since=intent["seq"], limit=1)
            return bool(changes) and changes[0].node == ag.START
        before, after = set(intent["open"]), {question.id for question in now.interrupts}
        if answered := set(decode(None, request.body) or ()):
            return answered <= before - after
        return now.updated != intent["updated"] or before != after

    async def _wake_if_due(self) -> None:
        """Begin a run that nobody asked for, if the thread is due or has its signal. Requests go first."""
        cursor = self._cursor
        if cursor.run is not None or await self._requests.end() > cursor.seen:
            return
        summary = await self._inbox.thread_summary()
        if summary is not None and await self._inbox.should_wake(summary) and (now := await self._load()) is not None:
            cursor.run, cursor.graph = os.urandom(16).hex(), summary.graph
            self._notes.add("started", run=cursor.run, seq=now.seq)

    async def _resume(self) -> None:
        app = self._current_app()
        options = wire.load_options(app, self._cursor.options)
        self._watch(await self._host.start(app, Takeover(), thread=self._thread, deps=self._deps, **options))
        self._point_to_relay(0)

    def _current_app(self) -> ag.App[Any]:
        if self._cursor.graph not in self._apps:
            raise _LacksGraph(f"The worker lacks the graph {self._cursor.graph!r}.")
        return self._apps[self._cursor.graph]

    # Requests.

    async def _next_queued(self) -> Request | None:
        if not self._cursor.queue:
            return None
        request = await self._requests.read(self._cursor.queue[0][0])
        assert request is not None
        now = await self._load()
        # The fleet gave up on its run. Under this worker's lease, a stopped thread shows as running.
        if now is not None and now.status in ("stopped", "running") and request.kind == "input":
            return None
        return None if self._is_blocked(request, now) else request

    def _is_blocked(self, request: Request, now: ag.Snapshot[Any] | None) -> bool:
        paused = now is not None and now.status == "paused"
        return paused and request.kind == "input" and not request.options.get("discard")

    async def _handle(self, request: Request, at: int) -> None:
        try:
            with remote_trace(request.trace):
                await self._apply(request, at)
        except Exception as error:
            # After such an error nobody knows what was stored. The next attempt finds out.
            if isinstance(error, (ag.StoreError, Handover)) and not isinstance(error, ag.MigrationError):
                raise
            if at == self._cursor.seen:
                await forget_key(self._inbox, request)
            cause = error.__cause__ if isinstance(error, _Unreadable) else None
            self._notes.reply(
                request, at, "refused", error=wire.dump_error(cause if isinstance(cause, Exception) else error)
            )

    async def _apply(self, request: Request, at: int) -> None:
        if (app := self._apps.get(request.graph)) is None:
            raise ag.GraphError(
                f"The worker has no graph {request.graph!r}, only {', '.join(map(repr, self._apps))}. Give every "
                "worker of a queue the same graphs."
            )
        try:
            now = await self._load()
        except ag.StoreError as error:
            raise _Unreadable from error
        if now is not None:
            admission.require_owner(app.name, now)
        if request.kind in ("cancel", "withdraw"):
            await self._cancel(app, request)
            self._notes.reply(request, at, "done")
        elif request.kind == "answer" or at != self._cursor.seen:
            await self._launch(app, request, at, now)
        elif await self._is_repeat(request):
            self._notes.reply(request, at, "repeat")
        else:
            await self._admit(app, request, at, now)

    async def _is_repeat(self, request: Request) -> bool:
        """Whether another request came with its key. If not, the key is now this one's, unless it is refused."""
        if request.key is None:
            return False
        async with self._inbox.keys.locked() as lease:
            if (seen := await self._inbox.find_key_under(lease, request.key)) is None:
                await self._inbox.keys.add(lease, seen := SeenKey(request.key, request.id, self._notes.position))
        return seen.run != request.id

    async def _admit(self, app: ag.App[Any], request: Request, at: int, now: ag.Snapshot[Any] | None) -> None:
        cursor, is_input = self._cursor, request.kind == "input"
        # A Resume joins a run that was taken over, and has not been resumed yet, or one with an expired question.
        occupied = bool(cursor.run or cursor.queue if is_input else self._live and not has_expired_question(now))
        if request.on_busy == "reject" or not (occupied or self._is_blocked(request, now)):
            if occupied:
                raise admission.busy(self._thread, is_input=is_input)
            return await self._launch(app, request, at, now)
        if is_input and now is not None:
            # Refuse bad input now, before it waits in a queue or cancels another run.
            try_input(app, (await self._typed(app).load()).state, decode(app, request.body))
        if request.on_busy == "queue" and len(cursor.queue) < MOST_QUEUED:
            self._notes.reply(request, at, "queued")
            # A Resume goes first, since the queued input may be waiting for it to end a pause.
            return cursor.queue.insert(len(cursor.queue) if is_input else 0, [at, request.id])
        if request.on_busy == "queue":
            raise queue_full()
        if not is_input:
            raise admission.busy(self._thread)
        await self._cancel(app, request)
        return await self._launch(app, request, at, await self._load())

    async def _launch(self, app: ag.App[Any], request: Request, at: int, now: ag.Snapshot[Any] | None) -> None:
        body = decode(app, request.body)
        options = {**wire.load_options(app, self._options_for(request)), "deps": self._deps}
        if request.on_busy == "cancel" and request.kind == "input":
            options["discard"] = True
        self._cursor.intent = {"at": at, "seq": None}
        if now is None:
            self._notes.pointer = None  # A thread that was deleted through the store has left its notes behind.
        else:
            self._cursor.intent |= {"seq": now.seq, "updated": now.updated, "open": [q.id for q in now.interrupts]}
        await self._notes.flush(force=True)
        if request.kind == "answer":
            ((id, value),) = body.items()
            run = await self._host.answer(app, self._thread, id, value, **options)
        else:
            input = body if request.kind == "input" else ag.Resume(body)
            run = await self._host.start(app, input, thread=self._thread, **options)
        is_new, seq = run is not self._live, self._cursor.intent["seq"]
        if is_new:
            await self._finish_live()  # it paused just before the answer came
            self._watch(run)
        self._accept(request, at, seq)
        if is_new:
            self._point_to_relay(seq or 0)

    def _options_for(self, request: Request) -> dict[str, Any]:
        return {**self._cursor.options, **request.options} if request.kind == "answer" else request.options

    def _accept(self, request: Request, at: int, seq: int | None) -> None:
        cursor = self._cursor
        if cursor.run is None:
            cursor.run, cursor.graph = request.id, request.graph
            cursor.options = admission.lasting(self._options_for(request))
            self._notes.add("started", run=cursor.run, seq=seq or 0)
        self._notes.reply(request, at, "accepted", run=cursor.run)

    async def _cancel(self, app: ag.App[Any], request: Request) -> None:
        """Void everything, or the one run that is withdrawn. It needs no intent, since to repeat it changes nothing."""
        cursor, only = self._cursor, request.body if request.kind == "withdraw" else None
        if only in (None, cursor.run):
            await self._host.cancel(app, self._thread)
            await self._finish_live()
            if cursor.run is not None:
                self._finish("cancelled", (await self._host.store.thread(self._thread).load()).seq)
        why = f"The run was withdrawn before it began, by {_WITHDRAWN_BY[request.kind]}. Its input was not applied."
        withdrawn = wire.dump_error(ag.RunEnded(why))
        for entry in [entry for entry in cursor.queue if only in (None, entry[1])]:
            cursor.queue.remove(entry)
            self._notes.add("refused", request=entry[1], error=withdrawn)

    # The current run.

    def _watch(self, run: ag.HostedRun[Any]) -> None:
        async def watch() -> None:
            with suppress(ag.Error):  # `_finish_live` meets it again
                await run.wait()
            if run is self._live:
                self._ended = run
                self._changed.set()

        self._live, self._cursor.failures = run, 0
        self._nursery.start_soon(watch)

    def _begin_relay(self, thread: str, feed: Feed) -> Callable[[], None]:
        self._newest, end = self._relay.begin_run(feed)
        return end

    def _point_to_relay(self, seq: int) -> None:
        self._relayed = self._newest
        self._notes.point_to(self._relayed.pointer, seq)

    async def _collect_questions(self, events: ag.Subscription[ag.Event]) -> None:
        seq = 0
        async with events:
            async for event in events:
                if isinstance(event, ag.Change) and not event.path:
                    seq = event.seq
                elif isinstance(event, ag.Interrupted):
                    self._questions.append((event.question, seq))
                    self._changed.set()

    def _note_questions(self) -> None:
        questions, self._questions = self._questions, []
        for question, seq in questions:
            if self._cursor.run is not None and question.id not in self._cursor.asked:
                self._cursor.asked.append(question.id)
                self._notes.add("question", question=wire.dump_question(self._current_app(), question), seq=seq)

    async def _finish_live(self) -> None:
        if (run := self._live) is None:
            return
        try:
            result = await run.wait()
        except ag.RunError as error:
            self._finish("failed", run.statistics().seq, error=wire.dump_failure(error))
        else:
            value = encode(self._current_app(), result.value, "value")
            self._finish(result.status, run.statistics().seq, value=value, questions=result.interrupts, due=result.due)

    def _finish(self, status: str, seq: int, questions: tuple[ag.Question, ...] = (), **details: Any) -> None:
        cursor = self._cursor
        # A question may have been stored by a worker that died before it could announce it.
        self._questions += [(question, seq) for question in questions]
        self._note_questions()
        dumped = [wire.dump_question(self._current_app(), question) for question in questions]
        if self._relayed is not None:
            self._notes.point_to(self._relayed.finished(), seq)
        self._notes.add("finished", run=cursor.run, status=status, seq=seq, questions=dumped, **details)
        self._live = self._relayed = cursor.run = None
        cursor.asked = [question.id for question in questions]

    def _typed(self, app: ag.App[Any]) -> ag.Thread[Any]:
        return app.thread(self._thread, self._host.store)

    async def _load(self) -> ag.Snapshot[Any] | None:
        try:
            return await self._host.store.thread(self._thread).load()
        except ag.ThreadNotFound:
            return None
