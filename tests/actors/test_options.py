import pytest
import trio

import actorgraph as ag
from tests.actors.support import alone, build, fails, failure, fan_out, hangs, statuses, writes


class Gauge:
    now = peak = 0

    async def __call__(self, state, ctx):
        self.now += 1
        self.peak = max(self.peak, self.now)
        await trio.sleep(1)
        self.now -= 1
        return {"log": [str(ctx.input)]}


async def run_twice_at_once(app):
    async with trio.open_nursery() as nursery:
        nursery.start_soon(app.run)
        nursery.start_soon(app.run)


async def test_concurrency_bounds_each_run_apart(autojump_clock):
    gauge = Gauge()
    await run_twice_at_once(fan_out(gauge, range(9), concurrency=3).compile())
    assert (gauge.peak, trio.current_time()) == (6, 3)


async def test_a_limiter_bounds_all_runs_together(autojump_clock):
    gauge, limiter = Gauge(), trio.CapacityLimiter(3)
    await run_twice_at_once(fan_out(gauge, range(9), limiter=limiter).compile())
    assert (gauge.peak, trio.current_time(), limiter.borrowed_tokens) == (3, 6, 0)


async def test_with_a_concurrency_of_one_each_turn_sees_the_commit_before(autojump_clock):
    async def count(state, ctx):
        return {"log": [f"{ctx.input}:{len(state.log)}"]}

    assert (await fan_out(count, "abc", concurrency=1).compile().run()).state.log == ["a:0", "b:1", "c:2"]


async def test_the_wait_for_a_limiter_is_outside_the_timeout(autojump_clock):
    app = fan_out(Gauge(), range(5), limiter=trio.CapacityLimiter(1), timeout=1.5).compile()
    assert len((await app.run()).state.log) == 5


async def test_a_limiter_is_free_between_attempts_and_after_a_failure(autojump_clock):
    limiter = trio.CapacityLimiter(1)
    async with alone(fails(OSError()), limiter=limiter, retry=ag.Retry(delay=10)).start() as run:
        await trio.sleep(5)
        assert limiter.borrowed_tokens == 0
        with pytest.raises(ag.NodeError):
            await run.wait()
    await failure(build({"a": (hangs, {"limiter": limiter}), "b": fails(OSError(), 1)}).compile())
    assert limiter.borrowed_tokens == 0


async def test_defaults_serve_every_node_that_does_not_say_otherwise(autojump_clock):
    graph = build({"a": hangs, "b": (writes(5, x=1), {"timeout": None}), "c": (writes(2, y=1), {"timeout": 3})})
    result = await graph.compile(defaults={"timeout": 1, "on_error": "skip"}).run()
    assert statuses(result.report) == {"a": "skipped", "b": "done", "c": "done"}


async def later(error):
    return True


@pytest.mark.parametrize(
    ("options", "remedy"),
    [
        ({"retry": 3}, "ag.Retry(attempts=3)"),
        ({"retry": ag.Retry}, "ag.Retry(attempts=3)"),
        ({"retry": ag.Retry(0)}, "at least 1"),
        ({"retry": ag.Retry(delay=-1)}, "0 or more"),
        ({"retry": ag.Retry(factor=0.5)}, "at least 1"),
        ({"retry": ag.Retry(max_delay=float("nan"))}, "0 or more"),
        ({"retry": ag.Retry(jitter=2)}, "from 0 to 1"),
        ({"retry": ag.Retry(on=[OSError])}, "a tuple of them"),
        ({"retry": ag.Retry(on=KeyboardInterrupt)}, "an Exception class"),
        ({"retry": ag.Retry(on=later)}, "quick `def`"),
        ({"timeout": 0}, "above 0"),
        ({"timeout": "5"}, "number of seconds"),
        ({"on_error": "ignore"}, '"skip"'),
        ({"on_error": lambda error: None}, "(state, error)"),
        ({"concurrency": True}, "whole number"),
        ({"limiter": 3}, "trio.CapacityLimiter"),
        ({"join": "any"}, '"first"'),
        ({"timout": 1}, "Did you mean 'timeout'?"),
        ({"output": lambda state: None}, "for a subgraph"),
    ],
)
def test_a_bad_option_fails_at_compile_with_its_remedy(options, remedy):
    graph = build({"n": (hangs, options)})
    with pytest.raises(ag.GraphError) as caught:
        graph.compile()
    (problem,) = caught.value.problems
    assert "'n'" in problem and remedy in problem


def test_a_timeout_on_a_def_node_needs_abandon():
    with pytest.raises(ag.GraphError, match="abandon=True"):
        alone(lambda state: None, timeout=1)


def test_all_bad_options_and_defaults_are_listed_together():
    graph = build({"a": (hangs, {"timeout": -1, "concurrency": 0}), "b": (hangs, {"retry": 1})})
    with pytest.raises(ag.GraphError) as caught:
        graph.compile(defaults={"join": "each"}, middleware=[ag.Middleware])
    assert len(caught.value.problems) == 5
