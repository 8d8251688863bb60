import dataclasses
from contextvars import ContextVar

import pytest
import structlog
import trio

import actorgraph as ag
from actorgraph.middleware import AuditLog, Metrics, UpdateSizeLimit, _NodeMetrics
from tests.actors.support import Log, alone, build, fails, failure, hangs, writes


class Trace(ag.Middleware):
    def __init__(self, name, calls):
        self.name, self.calls = name, calls

    def on_start(self, run):
        self.calls.append(f"{self.name} start")

    async def around_turn(self, state, ctx, call):
        self.calls.append(f"{self.name} > {ctx.node}")
        try:
            return await call()
        finally:
            self.calls.append(f"{self.name} < {ctx.node}")

    def on_commit(self, run, change):
        self.calls.append(f"{self.name} commit {change.node}")

    def on_finish(self, run, status, error):
        self.calls.append(f"{self.name} {status}")


def around(fn):
    return type("Around", (ag.Middleware,), {"around_turn": staticmethod(fn)})()


async def test_the_first_listed_is_outermost_and_using_goes_around_that(autojump_clock):
    calls = []
    app = build({"n": writes()}).compile(middleware=[Trace("b", calls), Trace("c", calls)])
    await app.using(Trace("a", calls)).run()
    assert ", ".join(calls) == (
        "a start, b start, c start, a > n, b > n, c > n, c < n, b < n, a < n, "
        "a commit n, b commit n, c commit n, c done, b done, a done"
    )
    calls.clear()
    await app.run()
    assert calls[0] == "b start"


async def test_a_parents_middleware_sees_the_child_and_a_childs_only_itself(autojump_clock):
    calls = []
    parent = Trace("p", calls)
    await build({"sub": alone(writes()).using(Trace("c", calls), parent)}).compile(middleware=[parent]).run()
    assert ", ".join(calls) == (
        "p start, p > sub, c start, p > n, c > n, c < n, p < n, p commit n, c commit n, c done, "
        "p < sub, p commit sub, p done"
    )


async def test_one_call_wraps_all_attempts_and_finish_sees_every_ending(autojump_clock):
    calls = []
    await failure(alone(fails(OSError()), retry=ag.Retry()).using(Trace("m", calls)))
    assert calls == ["m start", "m > n", "m < n", "m failed"]
    app = alone(hangs).using(Trace("m", calls))
    async with app.start() as run:
        run.cancel()
    assert calls[-1] == "m cancelled"
    with trio.move_on_after(1):
        await app.run()
    assert calls[-1] == "m stopped"


async def test_middleware_may_answer_in_the_nodes_place(autojump_clock):
    async def cached(state, ctx, call):
        return {"x": 1}

    assert (await alone(hangs).using(around(cached)).run()).state.x == 1


async def test_a_copy_of_a_subgraphs_update_is_still_applied_value_by_value(autojump_clock):
    async def stamp(state, ctx, call):
        command = await call()
        if ctx.path:
            return command
        return {**{name: value for name, value in command.update.items() if name != "y"}, "log": ["stamp"]}

    child = build({"a": writes(1, items=["a"], x=1, y=1, total=1), "b": writes(items=["b"], total=2)}).compile()
    result = await alone(child).using(around(stamp)).run()
    assert result.state == Log(items=["a", "b"], x=1, total=3, log=["stamp"])


async def test_a_nodes_own_validation_error_stays_a_node_error(autojump_clock):
    async def node(state):
        ag.apply(state, {"x": "one"})

    error = await failure(alone(node).using(ag.Middleware(), ag.Middleware()))
    assert isinstance(error.__cause__, ag.ValidationError)


@pytest.mark.parametrize("hook", ["on_start", "on_commit", "on_finish"])
async def test_a_hook_that_raises_fails_the_run(hook, autojump_clock):
    calls = []
    broken = type("Broken", (ag.Middleware,), {hook: lambda *_: 1 / 0})()
    error = await failure(alone(writes()).using(Trace("m", calls), broken), ag.RunError)
    assert isinstance(error.__cause__, ZeroDivisionError) and calls[-1] == "m failed"


def test_an_async_hook_is_refused():
    with pytest.raises(TypeError, match="never be awaited"):
        type("Late", (ag.Middleware,), {"on_commit": hangs})


async def test_what_on_start_sets_reaches_even_the_first_outside_message_but_not_the_caller(autojump_clock):
    tenant = ContextVar("tenant", default="none")

    class Bind(ag.Middleware):
        def on_start(self, run):
            tenant.set(run.metadata["tenant"])

    async def look(state):
        return {"log": [tenant.get()]}

    app = ag.Graph(Log).add_node("n", look, inbox=True).compile(middleware=[Bind()])
    async with app.start(keep_alive=True, metadata={"tenant": "t"}) as run:
        await run.send("n")
    assert (run.state.log, tenant.get()) == (["t"], "none")


@pytest.mark.parametrize("values", [True, False])
async def test_the_audit_log_has_node_and_diff_of_each_commit(values, autojump_clock):
    logger = structlog.testing.CapturingLogger()
    app = build({"sub": alone(writes(x=5))}).compile(middleware=[AuditLog(logger=logger, values=values)])
    async with app.start(keep_alive=True, metadata={"tenant": "t"}) as run:
        await run.wait()
        await run.update({}, node="admin")
    diff = [{"op": "replace", "path": "/x", **({"value": 5} if values else {})}]
    lines = [call.kwargs for call in logger.calls]
    assert [(line["path"], line["node"], line["diff"]) for line in lines] == [
        (["sub"], "n", diff), ([], "sub", diff), ([], "admin", []),
    ]  # fmt: skip
    assert {(line["run_id"], line["metadata"]["tenant"]) for line in lines} == {(run.id, "t")}


async def test_the_audit_log_goes_to_structlog_by_default(capsys, autojump_clock):
    await alone(writes(x=5)).using(AuditLog()).run()
    assert "'path': '/x'" in capsys.readouterr().out


async def test_metrics_add_up_over_runs(autojump_clock):
    metrics = Metrics()
    app = build({"sub": alone(writes(2))}).compile(middleware=[metrics])
    await app.run()
    async with app.start():
        await trio.sleep(1)
        assert (metrics.runs, metrics.nodes["sub/n"].running) == ({"running": 1, "done": 1}, 1)
    await failure(alone(fails(OSError()), retry=ag.Retry(delay=1)).using(metrics))
    assert metrics.runs == {"done": 2, "failed": 1}
    assert metrics.nodes["sub/n"] == _NodeMetrics(turns=2, commits=2, seconds=4, max_seconds=2)
    assert metrics.nodes["n"] == _NodeMetrics(turns=1, failures=1, retries=2, seconds=3, max_seconds=3)


@dataclasses.dataclass
class Page:
    text: str


@pytest.mark.parametrize(
    "value", ["x" * 101, "é" * 51, b"x" * 101, [0] * 20, {"k": [Page("x" * 100)]}, ag.overwrite("x" * 100)]
)
async def test_a_large_update_is_refused_whole(value, autojump_clock):
    app = build({"n": writes(small=1, big=value)}, schema=None).compile(middleware=[UpdateSizeLimit(100)])
    error = await failure(app, ag.ValidationError)
    assert (error.node, error.path, error.state) == ("n", ("big",), {})
    assert "100 bytes" in str(error)


async def test_an_update_at_the_limit_passes_and_a_larger_one_may_only_warn(capsys, autojump_clock):
    app = build({"n": writes(text="x" * 100)}, schema=None).compile()
    await app.using(UpdateSizeLimit(100)).run()
    assert capsys.readouterr().out == ""
    assert len((await app.using(UpdateSizeLimit(99, action="warn")).run()).state["text"]) == 100
    assert "update is too large" in capsys.readouterr().out


@pytest.mark.parametrize(("size", "action"), [(0, "warn"), ("1MB", "warn"), (1, "drop")])
def test_a_bad_size_limit_is_refused(size, action):
    with pytest.raises(ValueError, match="must be"):
        UpdateSizeLimit(size, action=action)
