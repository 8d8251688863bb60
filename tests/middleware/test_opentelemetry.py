import subprocess
import sys

import pytest
import trio
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.trace import StatusCode

import actorgraph as ag
from actorgraph.middleware import OpenTelemetry
from tests.actors.support import alone, build, fails, failure, hangs, writes


class Tracing:
    def __init__(self):
        self.exporter, provider = InMemorySpanExporter(), TracerProvider(shutdown_on_exit=False)
        provider.add_span_processor(SimpleSpanProcessor(self.exporter))
        self.middleware, self.tracer = OpenTelemetry(tracer_provider=provider), provider.get_tracer("user")

    @property
    def spans(self):
        return self.exporter.get_finished_spans()

    def parents(self):
        names = {span.context.span_id: span.name for span in self.spans}
        return {span.name: span.parent and names[span.parent.span_id] for span in self.spans}

    def error_types(self):
        return {span.name: span.attributes["error.type"] for span in self.spans if "error.type" in span.attributes}

    def outcomes(self):
        return {span.name: (span.attributes["actorgraph.status"], span.status.status_code) for span in self.spans}


@pytest.fixture
def tracing():
    return Tracing()


async def test_turns_are_siblings_and_a_subgraphs_turns_nest(tracing, autojump_clock):
    child = build({"x": writes(1), "y": writes(2)}).compile()
    graph = build({"a": writes(1), "sub": child, "j": writes()}, "a>j sub>j")
    await graph.compile(name="run", middleware=[tracing.middleware]).run()
    assert tracing.parents() == {"run": None, "a": "run", "sub": "run", "j": "run", "x": "sub", "y": "sub"}


async def test_concurrent_runs_each_have_one_trace(tracing, autojump_clock):
    app = build({"a": writes(1), "sub": alone(writes(1))}).compile(middleware=[tracing.middleware])
    async with trio.open_nursery() as nursery:
        for _ in range(3):
            nursery.start_soon(app.run)
    await app.run()
    await app.run()
    pairs = {(span.context.trace_id, span.attributes["actorgraph.run_id"]) for span in tracing.spans}
    assert (len(tracing.spans), len(pairs), len(dict(pairs))) == (20, 5, 5)


async def test_a_users_spans_nest_under_their_turn_and_the_run_under_the_callers(tracing):
    async def in_task(state):
        with tracing.tracer.start_as_current_span("fetch"):
            await trio.lowlevel.checkpoint()

    def in_thread(state):
        tracing.tracer.start_span("parse").end()

    with tracing.tracer.start_as_current_span("request"):
        await build({"a": in_task, "b": in_thread}).compile(middleware=[tracing.middleware]).run()
        tracing.tracer.start_span("reply").end()
    assert tracing.parents() == {
        "request": None, "graph": "request", "reply": "request", "a": "graph", "b": "graph", "fetch": "a", "parse": "b",
    }  # fmt: skip


async def test_an_error_is_recorded_on_its_turn_and_its_run_but_not_on_a_cancelled_sibling(tracing, autojump_clock):
    graph = build({"a": (fails(OSError("down")), {"retry": ag.Retry(2)}), "b": alone(hangs)})
    await failure(graph.compile(middleware=[tracing.middleware]))
    failed, cancelled = ("failed", StatusCode.ERROR), ("cancelled", StatusCode.UNSET)
    assert tracing.outcomes() == {"graph": failed, "a": failed, "b": cancelled, "n": cancelled}
    (span,) = [span for span in tracing.spans if span.name == "a"]
    assert (span.events[0].attributes["exception.message"], span.attributes["actorgraph.attempts"]) == ("down", 2)
    assert tracing.error_types() == {"a": "OSError", "graph": "OSError"}


async def test_a_refused_commit_is_an_error_of_the_run(tracing, autojump_clock):
    await failure(alone(writes(x="one")).using(tracing.middleware), ag.ValidationError)
    assert tracing.outcomes()["graph"] == ("failed", StatusCode.ERROR)
    assert tracing.error_types() == {"graph": "actorgraph.ValidationError"}


async def test_the_error_type_has_its_module_and_is_found_inside_a_group(tracing, autojump_clock):
    await failure(alone(fails(ExceptionGroup("", [subprocess.SubprocessError()]))).using(tracing.middleware))
    assert set(tracing.error_types().values()) == {"subprocess.SubprocessError"}


async def test_a_pause_is_no_error(tracing, autojump_clock):
    async def ask(state, ctx):
        await ctx.interrupt("ok?")

    await build({"sub": alone(ask)}).compile(middleware=[tracing.middleware]).run()
    assert tracing.outcomes() == dict.fromkeys(["graph", "sub", "n"], ("paused", StatusCode.UNSET))
    assert not any(span.events for span in tracing.spans)


def test_without_the_extra_the_module_loads_and_the_error_names_the_remedy():
    code = "import sys; sys.modules['opentelemetry'] = None; import actorgraph.middleware as m; m.OpenTelemetry()"
    stderr = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stderr
    assert "actorgraph[otel]" in stderr.splitlines()[-1]
