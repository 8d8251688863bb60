"""Ready-made middleware, for `compile(middleware=[...])` and `app.using(...)`."""

import dataclasses
from collections import Counter, defaultdict
from collections.abc import Awaitable, Callable, Collection, Iterable, Mapping
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, Literal

import attrs
import trio

import actorgraph
from actorgraph import Change, Command, Context, Middleware, NodeError, RunInfo, ValidationError, overwrite
from actorgraph._actors.middleware import EditInfo
from actorgraph._actors.tracing import REMOTE_TRACE
from actorgraph._errors import BadValue

if TYPE_CHECKING:
    from opentelemetry.trace import Span, TracerProvider

__all__ = ["AuditLog", "Metrics", "OpenTelemetry", "UpdateSizeLimit"]

_Call = Callable[[], Awaitable[Command]]


class AuditLog(Middleware):
    """Logs each commit at info level, with its `node` and its `diff` as a JSON patch.

    `logger` is a structlog logger. The diff holds state values; with `values=False` it has only what changed where.
    """

    def __init__(self, *, logger: Any = None, values: bool = True) -> None:
        if logger is None:
            import structlog

            logger = structlog.get_logger("actorgraph.audit")
        self._logger = logger
        self._values = values

    def on_commit(self, run: RunInfo, change: Change) -> None:
        patch = change.diff.json_patch()
        self._logger.info(
            "commit",
            graph=run.graph,
            run_id=run.run_id,
            thread_id=run.thread_id,
            metadata=run.metadata,
            path=list(change.path),
            node=change.node,
            seq=change.seq,
            diff=patch if self._values else [{"op": step["op"], "path": step["path"]} for step in patch],
        )


@attrs.frozen(kw_only=True)
class _NodeMetrics:
    """One node's totals. `turns` have ended, in any way; `failures` are those that raised past retry and handler."""

    turns: int = 0
    running: int = 0
    failures: int = 0
    retries: int = 0
    commits: int = 0
    seconds: float = 0.0
    max_seconds: float = 0.0


class Metrics(Middleware):
    """Counts runs, turns and time, over all the runs that it serves. Its size grows only with the number of nodes."""

    def __init__(self) -> None:
        self._runs: Counter[str] = Counter()
        self._nodes: defaultdict[str, Counter[str]] = defaultdict(Counter)

    @property
    def runs(self) -> Mapping[str, int]:
        """The number of runs in each status, `"running"` included."""
        return +self._runs

    @property
    def nodes(self) -> Mapping[str, _NodeMetrics]:
        """The totals so far, by node. One inside a subgraph is named `"subgraph/node"`."""
        return {name: _NodeMetrics(**totals) for name, totals in self._nodes.items()}

    def on_start(self, run: RunInfo) -> None:
        if not isinstance(run, EditInfo):
            self._runs["running"] += 1

    async def around_turn(self, state: Any, ctx: Context, call: _Call) -> Command:
        totals: dict[str, Any] = self._nodes["/".join((*ctx.path, ctx.node))]
        totals["running"] += 1
        started = trio.current_time()
        try:
            return await call()
        except Exception:
            totals["failures"] += 1
            raise
        finally:
            seconds = trio.current_time() - started
            totals["running"] -= 1
            totals["turns"] += 1
            totals["retries"] += ctx.attempt - 1
            totals["seconds"] += seconds
            totals["max_seconds"] = max(seconds, totals["max_seconds"])

    def on_commit(self, run: RunInfo, change: Change) -> None:
        self._nodes["/".join((*change.path, change.node))]["commits"] += 1

    def on_finish(self, run: RunInfo, status: str, error: BaseException | None) -> None:
        if not isinstance(run, EditInfo):
            self._runs["running"] -= 1
            self._runs[status] += 1


class UpdateSizeLimit(Middleware):
    """Refuses a turn's update of more than `max_bytes` with a `ValidationError`, or with `action="warn"` logs it.

    Text counts as its UTF-8 bytes, and any other scalar or container as 8. Input and outside updates are not turns,
    and are not measured.
    """

    def __init__(self, max_bytes: int, *, action: Literal["refuse", "warn"] = "refuse") -> None:
        if type(max_bytes) is not int or max_bytes < 1:
            raise BadValue(f"max_bytes must be a whole number of at least 1, not {max_bytes!r}.")
        if action not in ("refuse", "warn"):
            raise BadValue(f'action must be "refuse" or "warn", not {action!r}.')
        self._max_bytes = max_bytes
        self._action = action

    async def around_turn(self, state: Any, ctx: Context, call: _Call) -> Command:
        command = await call()
        sizes = {name: _size(value, self._max_bytes) for name, value in (command.update or {}).items()}
        if sum(sizes.values()) <= self._max_bytes:
            return command
        largest = max(sizes, key=sizes.__getitem__)
        if self._action == "refuse":
            raise ValidationError(
                f"The update has more than {self._max_bytes:,} bytes, and its largest field is {largest!r}. Keep "
                "large values outside the state and store a reference, or raise UpdateSizeLimit's max_bytes.",
                path=(largest,),
            )
        ctx.log.warning("update is too large", field=largest, max_bytes=self._max_bytes)
        return command


def _size(value: Any, limit: int) -> int:
    """Stops counting past `limit`, which also ends the walk of a value that contains itself."""
    size, stack = 0, [value]
    while stack and size <= limit:
        item = stack.pop()
        if isinstance(item, str):
            size += len(item) if item.isascii() else len(item.encode(errors="surrogatepass"))
        elif isinstance(item, bytes | bytearray):
            size += len(item)
        else:
            size += 8
            stack.extend(_contents(item))
    return size


_OVERWRITE: Any = type(overwrite(None))


def _contents(value: Any) -> Iterable[Any]:
    if isinstance(value, Mapping):
        return (*value, *value.values())
    if isinstance(value, Collection):
        return value
    if type(value) is _OVERWRITE:
        return (value.value,)
    if attrs.has(type(value)):
        return [getattr(value, field.name) for field in attrs.fields(type(value))]
    if dataclasses.is_dataclass(value):
        return [getattr(value, field.name) for field in dataclasses.fields(value)]
    if hasattr(type(value), "model_fields"):
        return [item for _, item in value]
    return ()


class OpenTelemetry(Middleware):
    """A span for each run, named after the graph, and inside it one for each turn, named after the node.

    The turns of a subgraph, and spans that a node opens, nest under their turn. A run started inside a span joins
    that trace, and one started over HTTP that of the request's `traceparent`. Raises `ImportError` without the extra
    `otel`. The global `tracer_provider` is the default.
    """

    def __init__(self, *, tracer_provider: "TracerProvider | None" = None) -> None:
        try:
            from opentelemetry import context, trace
            from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator
        except ImportError as error:
            raise ImportError(
                "The OpenTelemetry middleware needs opentelemetry-api. Install it with: pip install 'actorgraph[otel]'"
            ) from error
        self._trace, self._context, self._propagator = trace, context, TraceContextTextMapPropagator()
        self._tracer = trace.get_tracer("actorgraph", tracer_provider=tracer_provider)
        self._run_span: ContextVar[Span] = ContextVar("actorgraph.run_span")

    def on_start(self, run: RunInfo) -> None:
        attributes = {"actorgraph.graph": run.graph, **_identity(run)}
        self._join_remote_trace()
        span = self._tracer.start_span(run.graph, attributes=attributes)
        self._run_span.set(span)
        # The context belongs to this run and ends with it, so there is nothing to detach from.
        self._context.attach(self._trace.set_span_in_context(span))

    def _join_remote_trace(self) -> None:
        """Where the web framework has joined that trace already, its own span is the better parent."""
        if (headers := REMOTE_TRACE.get()) is None:
            return
        REMOTE_TRACE.set(None)  # A run that a node starts goes under that node's current span.
        remote = self._propagator.extract(headers, self._context.get_current())
        here, there = (self._trace.get_current_span(each).get_span_context().trace_id for each in (None, remote))
        if here != there:
            self._context.attach(remote)

    async def around_turn(self, state: Any, ctx: Context, call: _Call) -> Command:
        attributes = {"actorgraph.node": ctx.node, "actorgraph.path": "/".join(ctx.path), **_identity(ctx)}
        with self._tracer.start_as_current_span(
            ctx.node, attributes=attributes, record_exception=False, set_status_on_exception=False
        ) as span:
            status = "done"
            try:
                return await call()
            except BaseException as error:
                status = _status_after(error)
                if status == "failed":
                    self._record(span, error)
                raise
            finally:
                span.set_attributes({"actorgraph.status": status, "actorgraph.attempts": ctx.attempt})

    def on_finish(self, run: RunInfo, status: str, error: BaseException | None) -> None:
        span = self._run_span.get()
        span.set_attribute("actorgraph.status", status)
        if error is not None:
            self._record(span, error)
        elif status == "failed":
            span.set_attribute("error.type", "_OTHER")
            span.set_status(self._trace.StatusCode.ERROR)
        span.end()

    def _record(self, span: "Span", error: BaseException) -> None:
        span.record_exception(error)
        span.set_attribute("error.type", _error_type(error))
        span.set_status(self._trace.StatusCode.ERROR, f"{type(error).__name__}: {error}")


def _identity(run: RunInfo | Context) -> dict[str, str]:
    thread = {} if run.thread_id is None else {"actorgraph.thread_id": run.thread_id}
    return {"actorgraph.run_id": run.run_id, **thread}


def _error_type(error: BaseException) -> str:
    """The class by which to group failures. A `NodeError` and a nursery's group only wrap the one that matters."""
    if isinstance(error, BaseExceptionGroup):
        return _error_type(error.exceptions[0])
    if isinstance(error, NodeError) and error.__cause__ is not None:
        return _error_type(error.__cause__)
    cls = next(cls for cls in type(error).__mro__ if not cls.__module__.startswith("actorgraph.") or _is_exported(cls))
    module = "actorgraph" if _is_exported(cls) else cls.__module__
    return cls.__qualname__ if module == "builtins" else f"{module}.{cls.__qualname__}"


def _is_exported(cls: type) -> bool:
    return getattr(actorgraph, cls.__name__, None) is cls


def _status_after(error: BaseException) -> str:
    """A question ends its turn by the one `BaseException` that is not a way of stopping."""
    if isinstance(error, Exception):
        return "failed"
    stops = (trio.Cancelled, KeyboardInterrupt, SystemExit, GeneratorExit)
    stopped = error.subgroup(stops) is not None if isinstance(error, BaseExceptionGroup) else isinstance(error, stops)
    return "cancelled" if stopped else "paused"
