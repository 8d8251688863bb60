"""Live fields and `ctx.commit`, under both kinds of isolation."""

from collections.abc import Sequence
from functools import partial
from typing import Annotated, TypedDict

import pytest
import trio

import actorgraph as ag
from tests.actors import branching
from tests.actors.branching import Work, assert_unbroken, changes_of, signs, try_to_spend
from tests.actors.support import failure, writes


@pytest.fixture(params=["branch", "shared"])
def isolation(request):
    return request.param


@pytest.fixture
def app_of(isolation):
    return partial(branching.app_of, isolation=isolation)


def spends(amount, after=0, then=0):
    async def node(state, ctx):
        await trio.sleep(after)
        outcome = await try_to_spend(ctx, amount)
        await trio.sleep(then)
        return {"log": [outcome]}

    return node


async def report_spent(state):
    return {"log": [f"read {state.spent}"]}


def nested(app_of, depth, node):
    for _ in range(depth):
        node = app_of({"inner": node})
    return node


@pytest.mark.parametrize("depth", [0, 1, 3])
async def test_of_three_branches_that_reserve_from_one_budget_one_succeeds(app_of, depth, autojump_clock):
    state = (await app_of({name: nested(app_of, depth, spends(60)) for name in "abc"}).run()).state
    assert (state.spent, sorted(state.log)) == (60, ["paid", "refused", "refused"])


@pytest.mark.parametrize("depth", [0, 2])
async def test_a_retry_gets_the_same_values_or_the_same_refusal_and_commits_nothing(app_of, depth, autojump_clock):
    got = {}

    def flaky(name, after):
        async def node(state, ctx):
            await trio.sleep(after)
            try:
                change = await ctx.commit({"spent": 60})
                outcome = change.seq, change.before.spent, change.after.spent, change.update
            except ag.ValidationError as error:
                outcome = error.path
            got.setdefault(name, []).append(outcome)
            if ctx.attempt == 1:
                raise OSError

        return nested(app_of, depth, app_of({"flaky": (node, {"retry": ag.Retry(delay=5)})})) if depth else node

    retry = {} if depth else {"retry": ag.Retry(delay=5)}
    nodes = {"a": (flaky("a", 0), retry), "b": (flaky("b", 1), retry), "refund": spends(-60, after=2)}
    assert (await app_of(nodes).run()).state.spent == 0
    assert got == {"a": [(1, 0, 60, {"spent": 60})] * 2, "b": [("spent",)] * 2}


async def test_a_crawler_fetches_each_page_of_a_site_with_cycles_once(isolation, autojump_clock):
    site, fetched = {f"p{i}": [f"p{(i * 3 + j) % 20}" for j in (1, 2, 7)] for i in range(20)}, []

    async def visit(state, ctx):
        if ctx.input in (await ctx.commit({"claimed": [ctx.input]})).before.claimed:
            return ag.Command(goto=ag.END)
        fetched.append(ctx.input)
        await trio.sleep(len(fetched) % 3)
        return ag.Command(update={"total": 1}, goto=[ag.Send("visit", link) for link in site[ctx.input]])

    graph = ag.Graph(Work, isolation=isolation).add_node("visit", visit, destinations=["visit"])
    graph.add_conditional_edges(ag.START, lambda _: ag.Send("visit", "p0"), ["visit"])
    state = (await graph.compile().run()).state
    assert sorted(fetched) == sorted(state.claimed) == sorted(site) and state.total == 20


@pytest.mark.parametrize("depth", [0, 2])
async def test_a_turn_and_a_router_read_a_live_field_at_its_newest(app_of, isolation, depth, autojump_clock):
    graph = branching.graph_of({"wait": writes(2)}, isolation=isolation).add_node("look", report_spent)
    graph.add_conditional_edges("wait", lambda state: "look" if state.spent else ag.END, ["look"])
    reader = nested(app_of, depth, graph.compile())
    assert (await app_of({"reader": reader, "a": writes(1, spent=7)}).run()).state.log == ["read 7"]


async def test_live_fields_are_reduced_in_commit_order_and_never_conflict(app_of, autojump_clock):
    @ag.state
    class Progress:
        steps: Sequence[str] = ag.field(reducer=ag.append, live=True)
        newest: str = ag.field(default="", live=True)

    nodes = {"a": writes(2, steps=["a"], newest="a"), "b": writes(1, steps=["b"], newest="b")}
    nodes["reset"] = writes(0, steps=ag.overwrite(["-"]))
    assert (await app_of(nodes, schema=Progress).run()).state == Progress(steps=["-", "b", "a"], newest="a")


@pytest.mark.parametrize("depth", [0, 2])
async def test_a_returned_write_is_judged_at_its_commit_and_a_refusal_fails_the_run(app_of, depth, autojump_clock):
    nodes = {"a": writes(1, spent=60), "b": nested(app_of, depth, writes(2, spent=60)), "c": writes(3, spent=-60)}
    error = await failure(app_of(nodes), ag.ValidationError)
    assert (error.path, error.state.spent) == (("spent",), 60)


async def test_the_change_is_over_the_turns_view_with_the_newest_live_fields(autojump_clock):
    got = []

    async def late(state, ctx):
        await trio.sleep(2)
        got.append(await ctx.commit({"spent": 1}))

    await branching.app_of({"a": signs(), "late": late, "b": signs(1, spent=5)}, "a>late").run()
    assert (got[0].node, got[0].before, got[0].after) == ("late", Work(log=["a"], spent=5), Work(log=["a"], spent=6))


async def test_a_check_across_fields_refuses_a_commit(app_of, autojump_clock):
    @ag.state(check=lambda state: state.spent <= state.limit)
    class Budget:
        limit: int = 100
        spent: int = ag.field(reducer=ag.add, live=True)
        log: Sequence[str] = ag.field(reducer=ag.append)

    state = (await app_of({"a": spends(30), "b": spends(30, after=1)}, schema=Budget).run({"limit": 50})).state
    assert (state.spent, state.log) == (30, ["paid", "refused"])


async def test_a_typed_dict_may_have_a_live_field_that_starts_absent(app_of, autojump_clock):
    class Keys(TypedDict, total=False):
        owner: Annotated[str, ag.field(live=True)]
        log: Annotated[list[str], ag.append]

    async def claim(state, ctx):
        return {"log": [(await ctx.commit({"owner": ctx.node})).before.get("owner", "nobody")]}

    inner = app_of({"a": claim, "b": claim}, "a>b", Keys)
    assert (await app_of({"inner": inner, "other": writes()}, schema=Keys).run()).state == {
        "log": ["nobody", "a"],
        "owner": "b",
    }


async def test_each_call_in_a_turn_is_a_commit_that_observers_and_middleware_get_at_once(app_of, autojump_clock):
    seen = []

    class Watch(ag.Middleware):
        def on_commit(self, run, change):
            seen.append((trio.current_time() - began, change.node, change.after.spent))

    async def work(state, ctx):
        for _ in range(2):
            await ctx.commit({"spent": 10})
            await trio.sleep(1)
        return {"spent": 1}

    began = trio.current_time()
    assert_unbroken(await changes_of(app_of({"work": work}).using(Watch())))
    assert seen == [(0, "work", 10), (1, "work", 20), (2, "work", 21)]


async def test_middleware_may_commit_around_a_turn(app_of, autojump_clock):
    class Charge(ag.Middleware):
        async def around_turn(self, state, ctx, call):
            return await call() if await try_to_spend(ctx, 40) == "paid" else None

    state = (await app_of({name: spends(5) for name in "abc"}).using(Charge()).run()).state
    assert (state.spent, state.log) == (90, ["paid", "paid"])


async def test_a_def_node_commits_through_sync(app_of):
    def spend(state, ctx):
        try:
            return {"log": [str(ctx.sync.commit({"spent": 60}).after.spent)]}
        except ag.ValidationError:
            return {"log": ["refused"]}

    state = (await app_of({"a": spend, "b": spend}).run()).state
    assert (state.spent, sorted(state.log)) == (60, ["60", "refused"])


async def test_tasks_of_one_turn_commit_side_by_side_under_their_own_names(app_of, autojump_clock):
    async def work(state, ctx):
        async with trio.open_nursery() as nursery:
            for number in range(5):
                nursery.start_soon(partial(ctx.commit, {"spent": number}, name=f"part {number}"))
        if ctx.attempt == 1:
            raise OSError

    assert (await app_of({"work": (work, {"retry": ag.Retry()})}).run()).state.spent == 10


async def test_a_commit_stays_when_its_turn_fails_or_times_out(app_of, autojump_clock):
    async def fail(state, ctx):
        await ctx.commit({"spent": 10})
        await trio.sleep(5)
        raise OSError

    error = await failure(app_of({"a": fail, "b": (fail, {"timeout": 1, "on_error": "skip"})}))
    assert error.state.spent == 20


async def test_a_refusal_that_the_node_does_not_catch_is_its_error(app_of, autojump_clock):
    async def spend(state, ctx):
        await ctx.commit({"spent": 101})

    async def excuse(state, error):
        return {"log": [type(error).__name__]}

    assert (await app_of({"a": (spend, {"on_error": excuse})}).run()).state == Work(log=["ValidationError"])
    assert (await failure(app_of({"a": spend}), ag.RunError)).node == "a"


@pytest.mark.parametrize(
    ("update", "kind", "message"),
    [
        ({"total": 1}, ValueError, r"'total' is not one.*live=True"),
        ({"spent": 1, "total": 1}, ValueError, "'total' is not one"),
        ({"spend": 1}, ValueError, "Did you mean 'spent'"),
        ({1: 1}, ValueError, "1 is not one"),
        ({}, ValueError, "at least one live field"),
        (None, TypeError, "a mapping of live fields"),
        ({"spent": "1"}, ag.ValidationError, "expected int"),
        ({"claimed": ["a"], "spent": object()}, ag.ValidationError, "spent"),
    ],
)
async def test_a_bad_update_is_refused_in_the_node_and_commits_nothing(app_of, update, kind, message, autojump_clock):
    async def work(state, ctx):
        with pytest.raises(kind, match=message):
            await ctx.commit(update)
        await ctx.commit({"spent": 5})

    assert (await app_of({"work": work}).run()).state == Work(spent=5)


async def test_a_context_commits_nothing_once_its_turn_is_over(app_of, autojump_clock):
    kept = []

    async def keep(state, ctx):
        kept.append(ctx)

    async def use(state):
        with pytest.raises(ag.RunEnded):
            await kept[0].commit({"spent": 1})

    assert (await app_of({"keep": keep, "use": use}, "keep>use").run()).state.spent == 0


# Subgraphs


async def test_a_subgraphs_writes_go_straight_to_the_parent_and_are_not_handed_back(app_of, autojump_clock):
    inner = app_of({"a": writes(spent=10), "b": spends(20, then=5)}, "a>b")
    nodes = {"outer": app_of({"inner": inner}), "wait": writes(1), "look": report_spent}
    changes = await changes_of(app_of(nodes, "wait>look"))
    assert (changes[-1].after.spent, sorted(changes[-1].after.log)) == (30, ["paid", "read 30"])
    assert changes[-1].update == {"log": ["paid"]}
    assert_unbroken(changes)


async def test_output_sees_a_shared_live_field_at_its_newest(app_of, autojump_clock):
    inner = app_of({"a": spends(10, then=2)})
    nodes = {"inner": (inner, {"output": lambda state: {"amount": state.spent}}), "b": writes(1, spent=5)}
    assert (await app_of(nodes).run()).state == Work(amount=15, spent=15)


async def test_a_subgraph_with_input_still_shares_a_live_field(app_of, autojump_clock):
    nodes = {"a": writes(spent=60), "inner": (app_of({"b": spends(60)}), {"input": lambda state: {}})}
    assert (await app_of(nodes, "a>inner").run()).state == Work(log=["refused"], spent=60)


async def test_an_edit_of_a_live_field_counts_once_in_an_unfinished_subgraph(app_of, autojump_clock):
    inner = app_of({"a": signs(asks=True, spent=1), "look": report_spent}, "a>look")
    async with app_of({"outer": app_of({"inner": inner})}).start() as run:
        (question,) = (await run.wait()).interrupts
        await run.update({"spent": 60})
        await run.update({"spent": ag.overwrite(50)})
        await run.update({"spent": 40})
        await run.answer(question.id, True)
        assert (await run.wait()).state == Work(log=["a", "read 91"], spent=91)


@ag.state
class Private(Work):
    tries: int = ag.field(reducer=ag.add, live=True)


async def test_each_turn_of_a_subgraph_has_its_own_private_live_field(app_of, autojump_clock):
    async def count(state, ctx):
        return {"log": [str((await ctx.commit({"tries": 1, "spent": 1})).after.tries)]}

    inner = app_of({"a": count, "deeper": app_of({"b": count}, schema=Private)}, schema=Private)
    state = (await app_of({"x": inner, "y": inner}).run()).state
    assert (state.spent, sorted(state.log)) == (4, ["1", "1", "2", "2"])


async def test_a_commit_that_the_parent_refuses_leaves_the_private_field_alone(app_of, autojump_clock):
    async def work(state, ctx):
        with pytest.raises(ag.ValidationError):
            await ctx.commit({"tries": 1, "spent": 101})
        return {"amount": (await ctx.commit({"tries": 10})).after.tries}

    assert (await app_of({"inner": app_of({"work": work}, schema=Private)}).run()).state == Work(amount=10)


async def test_a_retried_subgraph_commits_again_only_to_its_private_field(app_of, autojump_clock):
    got = []

    async def work(state, ctx):
        change = await ctx.commit({"tries": 1, "spent": 60})
        got.append((change.before.spent, change.after.spent, change.after.tries))

    async def fail_once(state):
        got.append((state.spent, state.tries))
        if len(got) == 2:
            raise OSError

    inner = app_of({"work": work, "fail": fail_once}, "work>fail", Private)
    assert (await app_of({"inner": (inner, {"retry": ag.Retry()})}).run()).state.spent == 60
    assert got == [(0, 60, 1), (60, 1)] * 2


async def test_live_writes_stay_when_the_subgraph_fails(app_of, autojump_clock):
    async def fail(state):
        raise OSError

    inner = app_of({"a": signs(spent=1), "b": spends(20), "fail": fail}, "a>b b>fail")
    assert (await app_of({"outer": (app_of({"inner": inner}), {"on_error": "skip"})}).run()).state == Work(spent=21)


async def test_live_writes_stay_when_the_subgraph_loses_a_race(app_of, autojump_clock):
    loser = app_of({"inner": app_of({"a": signs(spent=1), "b": spends(20, then=9)}, "a>b")})
    nodes = {"loser": loser, "winner": signs(1), "first": (report_spent, {"join": "first"})}
    assert (await app_of(nodes, "loser>first winner>first").run()).state == Work(log=["winner", "read 21"], spent=21)


def test_a_field_must_be_live_in_both_graphs_or_in_neither(app_of):
    @ag.state
    class Plain:
        spent: int = ag.field(reducer=ag.add)

    with pytest.raises(ag.GraphError, match="live=True"):
        app_of({"inner": app_of({"a": writes()}, schema=Plain)})
    with pytest.raises(ag.GraphError, match="live=True"):
        app_of({"inner": app_of({"a": writes()})}, schema=Plain)
