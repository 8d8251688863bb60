"""The trace of a caller in another process, on its way from a request to the run that the request starts.

It is kept as the W3C headers that it came in, so that the server and a fleet can pass it on with no OpenTelemetry.
"""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar

REMOTE_TRACE: ContextVar[dict[str, str] | None] = ContextVar("actorgraph.remote_trace", default=None)

_MOST_CHARACTERS = 1024


@contextmanager
def remote_trace(headers: Mapping[str, str] | None) -> Iterator[None]:
    """Runs that start in the block belong to the trace that these headers name, if they name one."""
    found = {name: text for name in ("traceparent", "tracestate") if (text := (headers or {}).get(name))}
    kept = {name: text for name, text in found.items() if len(text) <= _MOST_CHARACTERS}
    token = REMOTE_TRACE.set(kept if "traceparent" in kept else None)
    try:
        yield
    finally:
        REMOTE_TRACE.reset(token)
