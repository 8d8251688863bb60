"""A worker: it hosts the threads that Temporal hands to it."""

import asyncio
import math
import signal
import threading
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from datetime import timedelta
from typing import Any

import trio
from temporalio import activity
from temporalio.exceptions import ApplicationError, ApplicationErrorCategory
from temporalio.service import TLSConfig
from temporalio.worker import Worker

import actorgraph as ag
from actorgraph import aio
from actorgraph._bridge.entry import bridged
from actorgraph._errors import BadType, BadValue
from actorgraph.distributed._activity import WorkerContext, host_thread, wake_signalled
from actorgraph.distributed._internals import backend_of, first_error, redact_of, require_shared, ungrouped, warn
from actorgraph.distributed._processor import Handover
from actorgraph.distributed._relay import Relay, delete_abandoned_relays
from actorgraph.distributed._temporal import ACTIVITY, FleetError, TemporalQueue, ThreadWorkflow, heartbeats

_BEATS_PER_TIMEOUT = 4


@bridged
async def run_worker(
    apps: Iterable[ag.App[Any]],
    *,
    temporal: str,
    store: str,
    queue: str,
    namespace: str = "default",
    max_runs: int = 100,
    deps: Any = None,
    tls: bool | TLSConfig | None = None,
    api_key: str | None = None,
    heartbeat: float = 10,
    lease: float | None = None,
    drain: float = 20,
    max_update_bytes: int = 64 * 2**20,
    redact: Callable[[str], str] | None = None,
    task_status: trio.TaskStatus[None] = trio.TASK_STATUS_IGNORED,
) -> None:
    """Host up to `max_runs` threads at once, until SIGTERM, SIGINT or cancellation.

    It then takes no more, waits up to `drain` seconds for its runs (or until a second signal), and hands the rest to
    other workers. A worker that is silent for `heartbeat` seconds loses its threads, and others can write to them
    once its `lease` (by default as long) has lapsed. Raises `StoreError` for a store that cannot be opened or
    shared, and `FleetError` if Temporal cannot be reached.
    """
    named, lease = _by_name(apps), heartbeat if lease is None else lease
    _check_numbers(max_runs, drain, heartbeat=heartbeat, lease=lease)
    require_shared(store)
    task_queue = TemporalQueue(temporal, namespace, queue)
    stop = trio.Event()

    async def serve(task_status: trio.TaskStatus[None]) -> None:
        with trio.CancelScope() as scope:
            async with ag.open_store(store, max_update_bytes=max_update_bytes, redact=redact) as opened:
                await task_queue.connect(tls, api_key)
                backend = backend_of(opened)
                context = WorkerContext(
                    named, backend, deps, lease, max_update_bytes, stop, redact_of(opened), Relay(backend)
                )
                scope.shield = True
                await _RunningWorker(context, heartbeat).work(task_queue, max_runs, drain, task_status)
        nursery.cancel_scope.cancel()

    with ungrouped():
        async with trio.open_nursery() as nursery:
            try:
                await nursery.start(serve)
                task_status.started()
                await stop.wait()
            finally:
                stop.set()


class _RunningWorker:
    """A worker from its first poll to the end of its drain."""

    def __init__(self, context: WorkerContext, heartbeat: float) -> None:
        self._context, self._heartbeat = context, heartbeat
        self._hosting: set[trio.CancelScope] = set()
        self._stop_now = False

    async def work(
        self, task_queue: TemporalQueue, max_runs: int, drain: float, task_status: trio.TaskStatus[None]
    ) -> None:
        heartbeats[task_queue.queue] = self._heartbeat
        worker = await aio.to_asyncio(self._make_worker, task_queue, max_runs, drain)
        with ExitStack() as stack, ungrouped():
            async with trio.open_nursery() as nursery:
                if threading.current_thread() is threading.main_thread():
                    signals = stack.enter_context(trio.open_signal_receiver(signal.SIGTERM, signal.SIGINT))
                    nursery.start_soon(self._handle_signals, signals)
                nursery.start_soon(self._shut_down_when_told, worker)
                nursery.start_soon(wake_signalled, self._context, task_queue.wake)
                nursery.start_soon(self._context.relay.serve)
                nursery.start_soon(delete_abandoned_relays, self._context.backend)
                try:
                    await aio.to_asyncio(self._run, worker, task_status.started)
                except RuntimeError as error:
                    raise FleetError(
                        f"Temporal at {task_queue.address} stopped serving this worker: {error}"
                    ) from error
                nursery.cancel_scope.cancel()

    async def _make_worker(self, task_queue: TemporalQueue, max_runs: int, drain: float) -> Worker:
        return Worker(
            task_queue.client,
            task_queue=task_queue.queue,
            # By default the SDK hashes the code of every module, and first compiles each that has no .pyc file.
            build_id="actorgraph",
            workflows=[ThreadWorkflow],
            activities=[self._activity],
            max_concurrent_activities=max_runs,
            # How long a workflow waits for the worker that has it cached, which may be dead.
            sticky_queue_schedule_to_start_timeout=timedelta(seconds=1),
            disable_eager_activity_execution=True,
            max_heartbeat_throttle_interval=timedelta(seconds=self._heartbeat / _BEATS_PER_TIMEOUT),
            graceful_shutdown_timeout=timedelta(seconds=min(drain, 10**7)),
        )

    async def _run(self, worker: Worker, started: Callable[[], None]) -> None:
        running = asyncio.ensure_future(worker.run())
        while not (worker.is_running or running.done()):
            await asyncio.wait([running], timeout=0.01)
        if not running.done():
            await aio.call(started)
        await running

    async def _handle_signals(self, signals: Any) -> None:
        async for _ in signals:
            if self._context.draining.is_set():
                self._stop_now = True
                for scope in self._hosting:
                    scope.cancel()
            self._context.draining.set()

    async def _shut_down_when_told(self, worker: Worker) -> None:
        await self._context.draining.wait()
        await aio.to_asyncio(worker.shutdown)

    @activity.defn(name=ACTIVITY)
    async def _activity(self, thread: str) -> float | None:
        beating = asyncio.ensure_future(self._send_heartbeats())
        try:
            return await aio.call(self._host, thread)
        except asyncio.CancelledError:
            if not activity.is_worker_shutdown():
                raise
            raise ApplicationError("The worker has drained.", category=ApplicationErrorCategory.BENIGN) from None
        except Handover as error:
            raise ApplicationError(str(error), category=ApplicationErrorCategory.BENIGN) from None
        except BaseException as error:
            # Even SystemExit, which would end the loop that all activities share. Only the store's messages are
            # known to hold none of the user's data, which must stay out of Temporal.
            error = first_error(error)
            warn("thread handed over", thread_id=thread, error=type(error).__name__)
            message = str(error) if type(error) is ag.StoreError else "The thread could not be hosted."
            raise ApplicationError(message, type=type(error).__name__) from None
        finally:
            beating.cancel()

    async def _send_heartbeats(self) -> None:
        while True:
            activity.heartbeat()
            await asyncio.sleep(self._heartbeat / _BEATS_PER_TIMEOUT)

    async def _host(self, thread: str) -> float | None:
        if not self._stop_now:
            with trio.CancelScope() as scope:
                self._hosting.add(scope)
                try:
                    return await host_thread(self._context, thread)
                finally:
                    self._hosting.remove(scope)
        raise Handover("The worker was told to stop at once.")


def _by_name(apps: Iterable[ag.App[Any]]) -> dict[str, ag.App[Any]]:
    named: dict[str, ag.App[Any]] = {}
    for app in [apps] if isinstance(apps, ag.App) else apps:
        if not isinstance(app, ag.App):
            raise BadType(f"A worker takes a list of compiled graphs, and one is a {type(app).__name__}.")
        if named.setdefault(app.name, app) is not app:
            raise ag.GraphError(f"Two graphs are called {app.name!r}. Give each its own name, with compile(name=...).")
    if not named:
        raise BadValue("A worker needs at least one graph.")
    return named


def _check_numbers(max_runs: int, drain: float, **durations: float) -> None:
    if type(max_runs) is not int or max_runs < 1:
        raise BadValue(f"max_runs must be a whole number of at least 1, not {max_runs!r}.")
    if type(drain) not in (int, float) or not drain >= 0:
        raise BadValue(f"drain must be a number of seconds, 0 or more, not {drain!r}.")
    for name, seconds in durations.items():
        if type(seconds) not in (int, float) or not 0 < seconds < math.inf:
            raise BadValue(f"{name} must be a number of seconds above 0, not {seconds!r}.")
