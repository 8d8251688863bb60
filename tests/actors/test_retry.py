import threading
from itertools import pairwise

import pytest
import trio

import actorgraph as ag
from tests.actors.support import Log, alone, build, events_of, fails, failure, fan_out, hangs, statuses, writes


def flaky(times, failures, error=ConnectionError):
    async def node(state, ctx):
        times.append(trio.current_time())
        if ctx.attempt <= failures:
            raise error(f"attempt {ctx.attempt}")
        return {"log": [f"attempt {ctx.attempt}"]}

    return node


async def test_waits_grow_by_the_factor_up_to_the_cap_and_one_attempt_commits(autojump_clock):
    times = []
    result = await alone(flaky(times, 4), retry=ag.Retry(5, delay=1, factor=3, max_delay=10)).run()
    assert times == [0, 1, 4, 13, 23]
    assert result.state.log == ["attempt 5"]
    assert [(turn.status, turn.attempts, turn.error) for turn in result.report.turns] == [("done", 5, None)]


async def test_jitter_only_shortens_waits(autojump_clock):
    times = []
    await alone(flaky(times, 30), retry=ag.Retry(31, delay=10, factor=1, jitter=0.5)).run()
    waits = [round(b - a, 6) for a, b in pairwise(times)]
    assert all(5 <= wait <= 10 for wait in waits) and len(set(waits)) > 1


async def test_thousands_of_attempts_do_not_overflow_the_wait(autojump_clock):
    result = await alone(flaky([], 1100), retry=ag.Retry(2000, max_delay=1)).run()
    assert result.state.log == ["attempt 1101"]


async def test_the_last_failure_is_the_cause(autojump_clock):
    error = await failure(alone(flaky([], 9), retry=ag.Retry(3)))
    assert (error.node, str(error.__cause__), error.report.turns[0].attempts) == ("n", "attempt 3", 3)
    assert error.state == Log()


@pytest.mark.parametrize("on", [KeyError, (KeyError, OSError), lambda error: isinstance(error, KeyError)])
async def test_only_the_named_errors_are_retried(on, autojump_clock):
    assert (await alone(flaky([], 1, KeyError), retry=ag.Retry(on=on)).run()).state.log == ["attempt 2"]
    times = []
    await failure(alone(flaky(times, 1, ValueError), retry=ag.Retry(on=on)))
    assert len(times) == 1


async def test_a_group_is_retried_only_if_all_of_its_errors_are_named(autojump_clock):
    for errors, attempts in (([KeyError(), KeyError()], 3), ([KeyError(), OSError()], 1)):
        error = await failure(alone(fails(ExceptionGroup("", errors)), retry=ag.Retry(on=KeyError)))
        assert error.report.turns[0].attempts == attempts


async def test_a_retry_reads_the_newest_state_and_overwrites_nothing_unseen(autojump_clock):
    async def copy(state, ctx):
        if not state.x:
            raise LookupError
        return {"y": state.x}

    result = await build({"a": writes(1, x=7), "b": (copy, {"retry": ag.Retry(delay=2)})}).compile().run()
    assert result.state.y == 7


async def test_events_show_where_the_second_attempt_begins(autojump_clock):
    async def node(state, ctx):
        await ctx.emit("A")
        await ctx.emit("B")
        if ctx.attempt == 1:
            raise OSError("cut")

    events = [e for e in await events_of(alone(node, retry=ag.Retry())) if isinstance(e, ag.Emitted | ag.TurnStarted)]
    assert [(e.attempt, e.data if isinstance(e, ag.Emitted) else e.error) for e in events] == [
        (1, None), (1, "A"), (1, "B"), (2, "OSError: cut"), (2, "A"), (2, "B"),
    ]  # fmt: skip


async def test_a_retry_repeats_no_effect_and_keeps_its_key(autojump_clock):
    effects, keys = [], []

    async def pay():
        effects.append("paid")
        return 5

    async def node(state, ctx):
        keys.append(ctx.idempotency_key("pay"))
        paid = await ctx.once("pay", pay)
        if ctx.attempt < 3:
            raise OSError
        return {"x": paid}

    assert (await alone(node, retry=ag.Retry()).run()).state.x == 5
    assert effects == ["paid"] and keys == [keys[0]] * 3


async def test_a_question_passes_retry_and_handler(autojump_clock):
    async def ask(state, ctx):
        await ctx.interrupt("ok?")

    result = await alone(ask, retry=ag.Retry(), on_error="skip", timeout=1).run()
    assert (result.status, result.report.turns[0].attempts) == ("paused", 1)


async def test_cancelling_during_a_wait_makes_no_more_attempts(autojump_clock):
    times = []
    async with alone(flaky(times, 9), retry=ag.Retry(delay=10), on_error="skip").start() as run:
        await trio.sleep(1)
        run.cancel()
        assert (await run.wait()).status == "cancelled"
    assert (times, trio.current_time()) == ([0], 1)


async def test_a_join_waits_for_a_turn_that_is_retrying(autojump_clock):
    nodes = {"a": (flaky([], 2), {"retry": ag.Retry()}), "b": writes(log=["b"]), "j": writes(log=["j"])}
    assert (await build(nodes, "a>j b>j").compile().run()).state.log == ["b", "attempt 3", "j"]


async def test_each_attempt_has_the_whole_timeout(autojump_clock):
    error = await failure(alone(hangs, timeout=5, retry=ag.Retry(3, delay=1, factor=1)))
    assert isinstance(error.__cause__, TimeoutError) and "5 seconds" in str(error)
    assert trio.current_time() == 17


async def test_an_abandoned_thread_commits_nothing(autojump_clock):
    release, done = threading.Event(), threading.Event()

    def stuck(state):
        release.wait()
        done.set()
        return {"x": 1}

    try:
        result = await alone(stuck, timeout=1, abandon=True, on_error="skip").run()
        assert not done.is_set()
    finally:
        release.set()
    assert result.state.x == 0 and isinstance(result.report.turns[0].error, TimeoutError)


async def test_a_skipped_turn_commits_no_update_and_its_edges_go_on(autojump_clock):
    app = build({"a": (fails(KeyError("k")), {"on_error": "skip"}), "b": writes(x=1)}, "a>b").compile()
    async with app.stream() as changes:
        assert [(change.node, len(change.diff)) async for change in changes] == [("a", 0), ("b", 1)]
    first = changes.result.report.turns[0]
    assert (first.status, type(first.error)) == ("skipped", KeyError)


def note(state, error):
    return {"log": [str(error)]}


async def note_later(state, error):
    await trio.sleep(1)
    return note(state, error)


@pytest.mark.parametrize("handler", [note, note_later])
async def test_a_handler_answers_once_the_retries_are_spent(handler, autojump_clock):
    options = {"retry": ag.Retry(2), "on_error": handler, "timeout": 5}
    result = await build({"a": (flaky([], 9), options), "b": writes(log=["b"])}, "a>b").compile().run()
    assert result.state.log == ["attempt 2", "b"]
    assert statuses(result.report) == {"a": "handled", "b": "done"}


async def test_a_handler_can_route(autojump_clock):
    options = {"on_error": lambda state, error: ag.Command(goto="spare"), "destinations": ["spare"]}
    graph = build({"a": (fails(OSError()), options), "b": writes(log=["b"])}, "a>b")
    graph.add_node("spare", writes(log=["spare"]))
    assert (await graph.compile().run()).state.log == ["spare"]


async def test_a_handled_error_beside_a_running_sibling_stays_handled(autojump_clock):
    app = build({"a": (fails(OSError("a"), 1), {"on_error": note_later}), "b": writes(5, log=["b"])}).compile()
    assert (await app.run()).state.log == ["a", "b"]


async def test_a_handler_that_hangs_times_out_afresh(autojump_clock):
    error = await failure(alone(hangs, timeout=3, on_error=hangs))
    assert "handler timed out" in str(error) and trio.current_time() == 6


async def test_a_handler_that_raises_fails_the_run_and_keeps_both_errors(autojump_clock):
    async def broken(state, error):
        raise KeyError("second")

    error = await failure(alone(fails(OSError("first")), on_error=broken))
    assert (type(error.__cause__), type(error.__cause__.__context__)) == (KeyError, OSError)


@pytest.mark.parametrize(("answer", "kind"), [({"x": "one"}, ag.ValidationError), (3, ag.NodeError)])
async def test_a_bad_answer_is_never_skipped_or_retried(answer, kind, autojump_clock):
    async def node(state):
        return answer

    error = await failure(alone(node, on_error="skip", retry=ag.Retry()), kind)
    assert (error.node, error.report.turns[0].attempts) == ("n", 1)


async def test_one_failure_among_200_branches_cancels_the_rest_at_once(autojump_clock):
    async def branch(state, ctx):
        await trio.sleep(1 if ctx.input == 77 else 100)
        raise OSError(ctx.input)

    error = await failure(fan_out(branch, range(200)).compile())
    assert (trio.current_time(), error.others) == (1, ())
    assert sorted(turn.status for turn in error.report.turns) == ["cancelled"] * 199 + ["failed"]
