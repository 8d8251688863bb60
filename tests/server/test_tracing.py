"""A request's `traceparent`."""

from opentelemetry import trace
from opentelemetry.propagate import extract
from starlette.datastructures import Headers

from actorgraph.server import create_app
from tests.middleware.test_opentelemetry import Tracing
from tests.server.support import APP, T, hosting, serving


def traced(number):
    return {"traceparent": f"00-{number:032x}-{number + 100:016x}-01", "tracestate": "vendor=1"}


def runs_in(tracing):
    return [span for span in tracing.spans if span.name == "work"]


async def check_runs_join_their_requests_traces(client, tracing):
    """For a server of `APP` under `tracing.middleware`, on a host or on a fleet."""
    paused = await client.post(f"{T}/runs?wait", json={"input": {"mode": "ask"}}, headers=traced(1))
    answer = {"id": paused.json()["interrupts"][0]["id"], "value": True}
    await client.post(f"{T}/answers?wait", json=answer, headers=traced(2))
    for headers in ({}, {"traceparent": "00-nonsense"}):
        await client.post(f"{T}/runs?wait", json={"input": {"mode": ""}}, headers=headers)
    parents = [span.parent and (span.parent.trace_id, span.parent.span_id) for span in runs_in(tracing)]
    assert parents == [(1, 101), (2, 102), None, None]
    assert [span.context.trace_id for span in tracing.spans if span.name == "step"][:2] == [1, 2]
    assert runs_in(tracing)[0].context.trace_state == {"vendor": "1"}


async def test_a_run_joins_the_trace_of_the_request_that_starts_or_answers_it():
    tracing = Tracing()
    async with serving([APP.using(tracing.middleware)]) as client:
        await check_runs_join_their_requests_traces(client, tracing)


async def test_a_span_that_the_outer_app_opened_for_the_request_is_the_parent():
    tracing = Tracing()
    server = create_app([APP.using(tracing.middleware)])

    async def outer(scope, receive, send):
        if scope["type"] != "http":
            return await server(scope, receive, send)
        with trace.use_span(tracing.tracer.start_span("request", extract(Headers(scope=scope)))) as span:
            opened.append(span.get_span_context().span_id)
            return await server(scope, receive, send)

    opened = []
    async with hosting(outer) as client:
        await client.post(f"{T}/runs?wait", headers=traced(1))
    assert [(span.context.trace_id, span.parent.span_id) for span in runs_in(tracing)] == [(1, *opened)]
