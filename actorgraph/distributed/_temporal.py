"""The Temporal side: one workflow per thread, which runs one activity for as long as the thread has work.

The activity returns the seconds until the thread is due, if it has a timer, and the workflow then sleeps for as long.
"""

import re
from collections.abc import Awaitable, Callable
from contextlib import suppress
from datetime import timedelta
from typing import Any, TypeVar

import trio
from temporalio import workflow
from temporalio.api.enums.v1 import TaskQueueType
from temporalio.api.taskqueue.v1 import TaskQueue
from temporalio.api.workflowservice.v1 import DescribeNamespaceRequest, DescribeTaskQueueRequest
from temporalio.client import Client, WorkflowExecutionStatus
from temporalio.common import RetryPolicy
from temporalio.service import RPCError, RPCStatusCode, TLSConfig

import actorgraph as ag
from actorgraph import aio
from actorgraph._errors import BadValue
from actorgraph.distributed._internals import digest

T = TypeVar("T")

ACTIVITY = "actorgraph.host"
_CALL_SECONDS = 10.0
# A workflow task takes milliseconds. This is how long one that went to a dead worker holds its thread up.
_TASK_TIMEOUT = timedelta(seconds=3)
_SHORT_HISTORY = 200
# Temporal limits a timer's length. A thread that is woken too early only sleeps again.
_LONGEST_TIMER = 365 * 86_400.0
_RETRY = RetryPolicy(timedelta(seconds=0.1), backoff_coefficient=1.5, maximum_interval=timedelta(seconds=5))

heartbeats: dict[str, float] = {}
"""By queue, the setting of this process's worker. Replay does not compare timeouts, so workers may differ."""


class FleetError(ag.StoreError):
    """Temporal is unreachable or refuses a call, or no worker serves the queue and the store."""


@workflow.defn(name="actorgraph.thread", sandboxed=False)
class ThreadWorkflow:
    def __init__(self) -> None:
        self._woken = True

    @workflow.signal
    def wake(self) -> None:
        self._woken = True

    @workflow.run
    async def run(self, thread: str) -> None:
        # A loop, since Temporal holds back a workflow that continues as new within its first second.
        while self._woken:
            self._woken = False
            if (seconds := await self._host(thread)) is not None and not self._woken:
                with suppress(TimeoutError):
                    await workflow.wait_condition(lambda: self._woken, timeout=min(max(seconds, 0.01), _LONGEST_TIMER))
                self._woken = True

    async def _host(self, thread: str) -> float | None:
        hosting = workflow.start_activity(
            ACTIVITY,
            thread,
            start_to_close_timeout=timedelta(days=365),
            heartbeat_timeout=timedelta(seconds=heartbeats[workflow.info().task_queue]),
            retry_policy=_RETRY,
        )
        await workflow.wait_condition(lambda: hosting.done() or workflow.info().is_continue_as_new_suggested())
        length = workflow.info().get_current_history_length()
        # Another worker must replay the history, so it is kept short. If a long run gets so many requests that it
        # fills even so, the run is handed over as after a drain.
        if not hosting.done() or (length > _SHORT_HISTORY and (self._woken or await hosting is not None)):
            workflow.continue_as_new(thread)
        seconds: float | None = await hosting
        return seconds


class TemporalQueue:
    """A connection to one queue, for trio. Every call raises `FleetError` if Temporal fails."""

    client: Client

    def __init__(self, address: str, namespace: str, queue: str) -> None:
        if not (isinstance(address, str) and re.fullmatch(r"(\[[0-9A-Fa-f:.]+\]|[\w.-]+):\d{1,5}", address)):
            raise FleetError("Give the address of the Temporal server as host:port, with no scheme or password.")
        for name, value in (("namespace", namespace), ("queue", queue)):
            if not (isinstance(value, str) and value.strip()):
                raise BadValue(f"{name} must be a name, not {value!r}.")
        self.address, self.namespace, self.queue = address, namespace, queue
        self._has_workers = False

    async def connect(self, tls: bool | TLSConfig | None, api_key: str | None) -> None:
        # Temporal's client takes such a key without complaint, though no header can carry it.
        if api_key is not None and not (isinstance(api_key, str) and re.fullmatch(r"[!-~]+", api_key)):
            raise BadValue("The API key must be printable ASCII with no spaces. Check it for a trailing line break.")

        async def connect() -> None:
            self.client = await Client.connect(self.address, namespace=self.namespace, tls=tls, api_key=api_key)
            await self.client.workflow_service.describe_namespace(DescribeNamespaceRequest(namespace=self.namespace))

        await self.call(connect)

    async def call(self, fn: Callable[..., Awaitable[T]], *args: Any, **kwargs: Any) -> T:
        reason = f"no reply in {_CALL_SECONDS:g} s"
        with trio.move_on_after(_CALL_SECONDS):
            try:
                return await aio.to_asyncio(fn, *args, **kwargs)
            except (RPCError, RuntimeError, ValueError) as error:
                # The SDK wraps the reason in a dump of Rust structures. This only shortens what is shown.
                quoted = re.findall(r'message: "([^"]+)"', str(error))
                reason = (quoted[-1] if quoted else str(error)).rstrip(".")
        raise FleetError(
            f"Temporal at {self.address} is unreachable or refused the call: {reason}. Check that it is running, and "
            "check the namespace, TLS and the API key."
        )

    async def wake(self, thread: str) -> None:
        """Make sure that an activity will look at the thread after this moment."""
        await self.call(
            self.client.start_workflow,
            ThreadWorkflow.run,
            thread,
            id=self._workflow_id(thread),
            task_queue=self.queue,
            task_timeout=_TASK_TIMEOUT,
            start_signal="wake",
        )

    async def has_ended(self, thread: str) -> bool:
        """Whether the thread's workflow is known to be over. While Temporal is away, it is not."""

        async def ended() -> bool:
            try:
                status = (await self.client.get_workflow_handle(self._workflow_id(thread)).describe()).status
            except RPCError as error:
                return error.status == RPCStatusCode.NOT_FOUND
            return status not in (WorkflowExecutionStatus.RUNNING, WorkflowExecutionStatus.CONTINUED_AS_NEW)

        try:
            return await self.call(ended)
        except FleetError:
            return False

    async def require_workers(self, seconds: float) -> None:
        """A mistyped queue would make every call wait for ever. Once a worker was seen, calls wait for the next."""
        request = DescribeTaskQueueRequest(
            namespace=self.namespace,
            task_queue=TaskQueue(name=self.queue),
            task_queue_type=TaskQueueType.TASK_QUEUE_TYPE_WORKFLOW,
        )
        deadline = trio.current_time() + seconds
        while not self._has_workers:
            if (await self.call(self.client.workflow_service.describe_task_queue, request)).pollers:
                self._has_workers = True
            elif trio.current_time() > deadline:
                raise FleetError(
                    f"No worker serves the queue {self.queue!r} in the namespace {self.namespace!r}. Start one with "
                    "`actorgraph worker`, or check the name."
                )
            else:
                await trio.sleep(0.1)

    def _workflow_id(self, thread: str) -> str:
        # Some servers allow no more than 255 bytes.
        name = f"{self.queue}/{thread}"
        return f"actorgraph/{name}" if len(name.encode()) <= 200 else f"actorgraph#{digest(name)}"
