"""What turns read, and the order in which their updates apply, under `isolation="branch"`."""

from collections.abc import Mapping, Sequence
from itertools import permutations
from typing import Annotated, TypedDict

import attrs
import pytest
import trio

import actorgraph as ag
from tests.actors.branching import Work, app_of, assert_unbroken, changes_of, graph_of, signs
from tests.actors.support import failure, hangs, writes

either_first = pytest.mark.parametrize(("a", "b"), [(1, 2), (2, 1), (0, 0)])
every_order = pytest.mark.parametrize(("a", "b", "c"), list(permutations([1, 2, 3])))


def same(state):
    return {"log": [f"read {state.amount}"]}


async def report_amount(state):
    return same(state)


# What a turn reads


@either_first
@pytest.mark.parametrize(("edges", "read"), [("a>pay", 0), ("a>pay flag>pay", 1)])
async def test_a_turn_sees_a_parallel_write_only_over_an_edge(a, b, edges, read, autojump_clock):
    app = app_of({"flag": writes(b, amount=1), "a": writes(a), "pay": report_amount}, edges)
    assert (await app.run()).state == Work(log=[f"read {read}"], amount=1)


@either_first
async def test_a_router_sees_its_own_turn_and_no_parallel_one(a, b, autojump_clock):
    graph = graph_of({"flag": writes(b, amount=1), "a": writes(a, total=5)})
    graph.add_node("pay", signs()).add_node("hold", signs())
    graph.add_conditional_edges("a", lambda s: "pay" if (s.amount, s.total) == (0, 5) else "hold", ["pay", "hold"])
    assert (await graph.compile().run()).state.log == ["pay"]


async def test_ten_thousand_sends_read_the_starting_value_and_the_join_reads_the_sum(autojump_clock):
    read = []

    async def count(state):
        read.append(state.total)
        return {"total": 1}

    graph = ag.Graph(Work, isolation="branch").add_node("count", count, concurrency=100).add_node("join", count)
    graph.add_conditional_edges(ag.START, lambda _: [ag.Send("count")] * 10_000, ["count"]).add_edge("count", "join")
    await graph.compile().run()
    assert read == [0] * 10_000 + [10_000]


@either_first
async def test_a_join_sees_a_branch_that_went_elsewhere_and_may_write_the_same_field(a, b, autojump_clock):
    async def worker(state):
        await trio.sleep(a)
        return ag.Command(update={"amount": 500}, goto=ag.END)

    async def report(state):
        return {"amount": state.amount + 1}

    app = app_of({"worker": worker, "other": writes(b), "report": report}, "worker>report other>report")
    assert (await app.run()).state.amount == 501


async def test_uneven_branches_read_their_own_steps_and_take_the_critical_path(autojump_clock):
    saw, seconds = {}, {"a": [9, 1, 1, 1], "b": [1, 1, 1, 8]}
    nodes = {f"{side}{i}": signs(seconds[side][i], saw=saw) for side in "ab" for i in range(4)}
    edges = " ".join(f"{side}{i}>{side}{i + 1}" for side in "ab" for i in range(3))
    began = trio.current_time()
    result = await app_of(nodes, edges).run()
    assert trio.current_time() - began == 12
    assert saw == {f"{side}{i}": [f"{side}{j}" for j in range(i)] for side in "ab" for i in range(4)}
    assert result.state.log == ["a0", "b0", "a1", "b1", "a2", "b2", "a3", "b3"]


async def test_a_retry_a_handler_and_middleware_see_what_the_turn_sees(autojump_clock):
    read = []

    async def flaky(state, error=None):
        read.append(list(state.log))
        if error is None:
            raise OSError

    class Peek(ag.Middleware):
        async def around_turn(self, state, ctx, call):
            if ctx.node == "flaky":
                read.append(list(state.log))
            return await call()

    nodes = {"a": signs(2), "b": signs(1), "flaky": (flaky, {"retry": ag.Retry(2), "on_error": flaky})}
    await app_of(nodes, "a>flaky").using(Peek()).run()
    assert read == [["a"]] * 4


async def test_a_def_node_reads_its_view(autojump_clock):
    app = app_of({"flag": writes(1, amount=1), "a": writes(2), "pay": same}, "a>pay")
    assert (await app.run()).state.log == ["read 0"]


# Graph order


@either_first
async def test_a_custom_reducer_gets_updates_in_graph_order(a, b, autojump_clock):
    assert (await app_of({"a": writes(a, text="a"), "b": writes(b, text="b")}).run()).state.text == "ab"


@ag.state
class Ordered:
    real: float = ag.field(reducer=ag.add)
    table: Mapping[str, int] = ag.field(reducer=ag.merge)
    rows: Sequence[dict] = ag.field(reducer=ag.upsert())
    last: str = ag.field(default="", on_conflict="last")


@every_order
async def test_floats_keys_rows_and_the_last_write_follow_graph_order(a, b, c, autojump_clock):
    nodes = {
        name: writes(after, real=real, table={name: 1}, rows=[{"id": name}], last=name)
        for name, after, real in [("a", a, 1e16), ("b", b, -1e16), ("c", c, 1.0)]
    }
    state = (await app_of(nodes, schema=Ordered).run()).state
    assert (state.real, list(state.table), [row["id"] for row in state.rows], state.last) == (
        1,
        [*"abc"],
        [*"abc"],
        "c",
    )


class Keys(TypedDict, total=False):
    x: int
    y: int
    log: Annotated[list[str], ag.append]


@either_first
@pytest.mark.parametrize("schema", [Keys, None])
async def test_the_keys_of_a_mapping_state_follow_graph_order(a, b, schema, autojump_clock):
    state = (await app_of({"a": writes(a, y=1), "b": writes(b, x=2)}, schema=schema).run()).state
    assert [key for key in state if key != "log"] == ["y", "x"]


async def test_a_key_that_another_branch_deleted_and_set_again_keeps_its_place_in_a_view(autojump_clock):
    async def look(state):
        return {"keys": list(state)}

    nodes = {"drop": writes(x=ag.DELETE), "put": writes(x=3), "wait": writes(1), "look": look}
    state = (await app_of(nodes, "drop>put wait>look", schema=None).run({"x": 1, "y": 2})).state
    assert state["keys"] == ["x", "y"]


async def test_observers_get_each_commit_at_once_and_the_last_puts_them_in_order(autojump_clock):
    changes = await changes_of(app_of({"a": signs(3), "b": signs(2), "c": signs(1)}))
    assert [(change.node, "".join(change.after.log)) for change in changes] == [("c", "c"), ("b", "cb"), ("a", "abc")]
    assert changes[-1].update == {"log": ["a"]}
    assert_unbroken(changes)


async def test_cancelling_puts_the_state_in_graph_order_in_a_change_of_its_own(autojump_clock):
    async with app_of({"a": signs(2), "b": signs(1), "c": hangs}).start() as run, run.subscribe() as subscription:
        await trio.sleep(5)
        run.cancel()
        changes = [change async for change in subscription]
    assert [(c.node, c.after.log) for c in changes] == [("b", ["b"]), ("a", ["b", "a"]), (ag.END, ["a", "b"])]
    assert (await run.wait()).state.log == ["a", "b"]
    assert_unbroken(changes)


# Races and validators


@either_first
@pytest.mark.parametrize("whole", [ag.overwrite(5), ag.DELETE])
async def test_an_overwrite_conflicts_with_a_parallel_add(a, b, whole, autojump_clock):
    error = await failure(app_of({"a": writes(a, total=whole), "b": writes(b, total=1)}), ag.ConflictError)
    assert (error.field, sorted(error.nodes)) == ("total", ["a", "b"])


@either_first
async def test_a_join_may_overwrite_what_its_branches_added(a, b, autojump_clock):
    nodes = {"a": writes(a, total=1), "b": writes(b, total=1), "j": writes(total=ag.overwrite(9)), "other": writes(5)}
    assert (await app_of(nodes, "a>j b>j").run()).state.total == 9


@ag.state
class Account:
    balance: int = ag.field(default=100, reducer=ag.add, validator=attrs.validators.ge(0))


@every_order
async def test_a_validator_does_not_judge_an_order_that_timing_produced(a, b, c, autojump_clock):
    nodes = {"a": writes(a, balance=-60), "b": writes(b, balance=-60), "c": writes(c, balance=60)}
    assert (await app_of(nodes, schema=Account).run()).state.balance == 40


@every_order
@pytest.mark.parametrize("edges", ["", "a>j b>j"], ids=["the final state", "a joined view"])
async def test_a_validator_refuses_a_sum_of_branches(a, b, c, edges, autojump_clock):
    nodes = {"a": writes(a, balance=-60), "b": writes(b, balance=-60), "c": writes(c, balance=60 if edges else 0)}
    error = await failure(app_of({**nodes, "j": writes()}, edges, Account), ag.ValidationError)
    assert (error.path, error.value) == (("balance",), -20)


@either_first
async def test_a_validator_refuses_an_update_that_only_a_parallel_branch_would_cover(a, b, autojump_clock):
    app = app_of({"a": writes(a, balance=-160), "b": writes(b, balance=60)}, schema=Account)
    assert (await failure(app, ag.ValidationError)).node == "a"


def withdraw(old, new):
    if old + new < 0:
        raise ValueError("overdrawn")
    return old + new


@ag.state
class Strict:
    balance: int = ag.field(default=100, reducer=withdraw)


@every_order
async def test_a_reducer_fails_the_run_only_if_it_fails_in_graph_order(a, b, c, autojump_clock):
    def app(*amounts):
        nodes = zip("abc", (a, b, c), amounts, strict=True)
        return app_of({name: writes(after, balance=amount) for name, after, amount in nodes}, schema=Strict)

    for graph in (app(60, -60, -60), app_of({"inner": app(60, -60, -60)}, schema=Strict)):
        assert (await graph.run()).state.balance == 40
    assert (await failure(app(-60, -60, 60), ag.ValidationError)).path == ("balance",)


# Subgraphs


@either_first
async def test_a_subgraph_takes_its_parents_isolation_at_every_depth(a, b, autojump_clock):
    child = app_of({"a": signs(a), "b": signs(b)}, isolation=None)
    assert (await app_of({"outer": app_of({"inner": child}, isolation=None)}).run()).state.log == ["a", "b"]


@pytest.mark.parametrize(
    ("parent", "child", "read", "log"),
    [("branch", "shared", ["b", "a"], ["b", "a", "c"]), ("shared", "branch", ["a"], ["a", "b", "c"])],
)
async def test_a_subgraph_that_names_its_isolation_keeps_it(parent, child, read, log, autojump_clock):
    saw = {}
    inner = app_of({"a": signs(2), "b": signs(1), "c": signs(saw=saw)}, "a>c", isolation=child)
    assert (await app_of({"inner": inner}, isolation=parent).run()).state.log == log
    assert saw["c"] == read


async def test_a_shared_subgraph_starts_from_its_turns_view(autojump_clock):
    saw = {}
    inner = app_of({"c": signs(saw=saw)}, isolation="shared")
    await app_of({"a": signs(2), "b": signs(1), "inner": inner}, "a>inner").run()
    assert saw["c"] == ["a"]


# Actors and races


class Counter(ag.Actor):
    async def receive(self, state, ctx):
        return {"amount": state.amount + 1}


async def test_more_sends_to_one_actor_than_the_step_limit_all_see_each_other(autojump_clock):
    graph = ag.Graph(Work, isolation="branch").add_node("count", Counter)
    graph.add_conditional_edges(ag.START, lambda _: [ag.Send("count")] * 10_050, ["count"])
    assert (await graph.compile().run()).state.amount == 10_050


@every_order
async def test_an_actor_loses_no_write_when_its_messages_come_out_of_graph_order(a, b, c, autojump_clock):
    nodes = {"a": writes(a), "b": writes(b), "c": writes(c), "count": (Counter, {"join": "each"}), "j": report_amount}
    app = app_of(nodes, "a>count b>count c>count count>j")
    for graph in (app, app_of({"inner": app})):
        assert (await graph.run()).state == Work(amount=3, log=["read 3"])


async def test_an_actor_reads_the_newest_state(autojump_clock):
    class Reader(ag.Actor):
        async def receive(self, state, ctx):
            return same(state)

    app = app_of({"flag": writes(1, amount=1), "a": writes(2), "reader": Reader}, "a>reader")
    assert (await app.run()).state.log == ["read 1"]


async def test_the_winner_of_a_race_sees_no_loser_and_comes_after_all_that_committed(autojump_clock):
    saw = {}
    nodes = {
        "first": (signs(saw=saw), {"join": "first"}),
        "near": signs(3),
        "f1": signs(1),
        "f2": signs(1),
        "f3": hangs,
    }
    changes = await changes_of(app_of(nodes, "near>first f1>f2 f2>f3 f3>first"))
    assert saw["first"] == ["near"]
    assert changes[-1].after.log == ["near", "f1", "f2", "first"]
    assert_unbroken(changes)


async def test_a_loop_of_races_keeps_graph_order(autojump_clock):
    nodes = {"top": signs(), "a": signs(2), "b": signs(1), "b2": hangs, "first": (signs(), {"join": "first"})}
    graph = graph_of(nodes, "top>a top>b b>b2 a>first b2>first")
    graph.add_conditional_edges("first", lambda s: "top" if s.log.count("top") < 3 else ag.END, ["top"])
    assert (await graph.compile().run()).state.log == ["top", "a", "b", "first"] * 3


# From outside


async def test_an_edit_at_a_pause_is_seen_by_every_later_turn(autojump_clock):
    async def pay(state, ctx):
        await ctx.interrupt("ok")
        return {"amount": state.amount - 1}

    async def audit(state, ctx):
        await ctx.interrupt("ok")
        return same(state)

    async with app_of({"pay": pay, "audit": audit, "after": report_amount}, "pay>after").start({"amount": 10}) as run:
        paused = await run.wait()
        await run.update({"amount": 1000})
        for question in paused.interrupts:
            await run.answer(question.id, True)
            result = await run.wait()
    assert result.state == Work(amount=999, log=["read 1000", "read 999"])


async def test_an_edit_is_a_barrier_only_for_the_fields_that_it_writes(autojump_clock):
    async with app_of({"a": signs(asks=True, text="a"), "b": signs(text="b")}).start() as run:
        (question,) = (await run.wait()).interrupts
        await run.update({"log": ["edit"]})
        await run.answer(question.id, True)
        assert (await run.wait()).state == Work(log=["b", "edit", "a"], text="ab")


@either_first
@pytest.mark.parametrize("edges", ["", "late>x late>y"], ids=["alone", "forking"])
async def test_a_message_at_a_pause_reads_the_paused_branches_in_graph_order(a, b, edges, autojump_clock):
    saw = {}
    graph = graph_of({"a": signs(a), "b": signs(b), "held": signs(asks=True)})

    async def look(state, ctx):
        saw[ctx.node] = list(state.log)

    graph.add_node("late", look, inbox=True)
    for edge in edges.split():
        graph.add_node(edge[-1], look).add_edge(*edge.split(">"))
    async with graph.compile().start() as run:
        await run.wait()
        await run.send("late")
        await run.wait()
    assert len(saw) == 1 + len(edges.split()) and all(log == ["a", "b"] for log in saw.values())


@either_first
async def test_an_edit_at_a_pause_is_judged_in_graph_order(a, b, autojump_clock):
    @ag.state(check=lambda state: not state.sealed or state.log == ["a", "b"])
    class Sealed:
        log: Sequence[str] = ag.field(reducer=ag.append)
        sealed: bool = False

    async with app_of({"a": signs(a), "b": signs(b), "held": signs(asks=True)}, schema=Sealed).start() as run:
        await run.wait()
        assert (await run.update({"sealed": True})).after.sealed
        with pytest.raises(ag.ValidationError):
            await run.update({"log": ["more"]})


async def test_epochs_that_overlap_for_long_keep_their_branches_apart_and_lose_nothing(autojump_clock):
    """Some fork is always open, so the history has to be shortened as it goes."""
    read = {}

    def step(after):
        async def node(state, ctx):
            number = ctx.inputs[0]
            read[number, ctx.node] = [entry.split()[1] for entry in state.log if entry.split()[0] == str(number)]
            await trio.sleep(after)
            return ag.Command(update={"log": [f"{number} {ctx.node}"], "total": 1}, value=number)

        return node

    graph = ag.Graph(Work, isolation="branch").add_node("in", step(0), inbox=True)
    for name, after in {"a": 2.1, "a2": 0.3, "b": 1.2, "b2": 3.4, "j": 0}.items():
        graph.add_node(name, step(after))
    for edge in ["in>a", "in>b", "a>a2", "b>b2", "a2>j", "b2>j"]:
        graph.add_edge(*edge.split(">"))
    async with graph.compile().start(keep_alive=True) as run, run.subscribe(buffer=10_000) as subscription:
        for number in range(150):
            await run.send("in", number)
            await trio.sleep(1)
        state = (await run.wait()).state
        changes = [await anext(subscription) for _ in range(900)]
    for number in range(150):
        assert (read[number, "a2"], read[number, "b2"]) == (["in", "a"], ["in", "b"])
        assert sorted(read[number, "j"]) == ["a", "a2", "b", "b2", "in"]
    assert state.total == len(set(state.log)) == len(state.log) == 900
    # Another epoch writes between any two branches, so the barriers leave everything where it was committed.
    assert state.log[50:-50] == [change.update["log"][0] for change in changes][50:-50]
    assert_unbroken(changes)


async def test_branches_that_stay_paused_through_many_messages_still_end_in_graph_order(autojump_clock):
    saw = {}
    graph = graph_of({"a": signs(asks=True, saw=saw, text="a"), "b": signs(text="b")})
    graph.add_node("note", signs(total=1), inbox=True)
    async with graph.compile().start({"log": ["start"]}) as run:
        (question,) = (await run.wait()).interrupts
        for _ in range(300):
            await run.send("note")
            await run.wait()
        await run.answer(question.id, True)
        state = (await run.wait()).state
    assert saw["a"] == ["start"] + ["note"] * 300
    assert state == Work(log=["start", "b", *["note"] * 300, "a"], text="ab", total=300)


def test_an_unknown_isolation_is_refused():
    with pytest.raises(ag.GraphError, match="'branch' or 'shared', not 'branches'"):
        ag.Graph(Work, isolation="branches")
