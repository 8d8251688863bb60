"""Isolated branches and live fields on a stored thread."""

import signal
import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import pytest
import trio

import actorgraph as ag
from tests.actors.branching import Work, app_of, assert_unbroken, graph_of, signs, try_to_spend
from tests.actors.support import hangs, writes
from tests.threads.branch_worker import UNBROKEN, half_done
from tests.threads.support import answering, finish, stop_after

pytestmark = pytest.mark.usefixtures("either_way")
both_kinds = pytest.mark.parametrize("isolation", ["branch", "shared"])


def paused_branches(saw=None, isolation="branch", schema=Work):
    """`b` and then `a` commit, and each one's successor asks."""
    nodes = {"a": signs(2), "b": signs(1), "a2": signs(asks=True, saw=saw), "b2": signs(asks=True, saw=saw)}
    return graph_of({**nodes, "j": signs(saw=saw)}, "a>a2 b>b2 a2>j b2>j", schema, isolation)


ISOLATED = {"a2": ["a"], "b2": ["b"], "j": ["a", "b", "a2", "b2"]}


async def test_after_a_sigkill_each_turn_reads_what_it_would_have_read(persistent_url):
    command = [sys.executable, "-m", "tests.threads.branch_worker", persistent_url]
    process = await trio.run_process(command, cwd=Path(__file__).parents[2], check=False)
    assert process.returncode == -signal.SIGKILL
    async with ag.open_store(persistent_url) as store:
        assert (await half_done().thread("unbroken", store).run()).state == Work(log=UNBROKEN, spent=60)
        thread = half_done().thread("t", store)
        with trio.fail_after(60):
            while (await thread.info()).status == "running":
                await trio.sleep(0.05)
        assert (await thread.load()).next == ("a2", "b2")
        assert (await thread.resume()).state == Work(log=UNBROKEN, spent=60)
        assert_unbroken(await thread.history())


@pytest.mark.parametrize("prune", [False, True])
async def test_after_a_pause_each_turn_reads_what_it_would_have_read(store, autojump_clock, prune):
    saw = {}
    thread = paused_branches(saw).compile().thread("t", store)
    await thread.run()
    if prune:
        await thread.prune(keep=0)
    assert (await finish(thread)).state.log == [*ISOLATED["j"], "j"]
    assert saw == ISOLATED
    assert (await store.thread("t").load()).state["log"] == [*ISOLATED["j"], "j"]


async def test_a_join_that_forks_again_keeps_its_past_across_a_pause(store):
    saw = {}
    nodes = {"a": signs(), "b": signs(), "j": signs(), "x": signs(), "y": signs(asks=True, saw=saw)}
    state = (await finish(app_of(nodes, "a>j b>j j>x j>y").thread("t", store))).state
    assert (saw["y"], state.log) == (["a", "b", "j"], ["a", "b", "j", "x", "y"])


async def test_loading_runs_no_reducer(store, autojump_clock):
    calls = []

    @ag.state
    class Counted:
        log: list = ag.field(factory=list, reducer=lambda old, new: calls.append(new) or [*old, *new])

    thread = paused_branches(schema=Counted).compile().thread("t", store)
    await thread.run()
    calls.clear()
    assert len((await thread.load()).state.log) == len(await thread.history()) == 2
    await (await thread.fork("other", at=1)).load()
    assert not calls


async def test_the_order_of_keys_around_an_edit_is_the_same_in_one_run_and_in_two(store):
    async def ask(state, ctx):
        await ctx.interrupt("ok")
        return {"late": 1}

    app = app_of({"a": writes(early=1), "b": ask}, schema=None)
    async with app.start() as run:
        paused = await run.wait()
        await run.update({"edit": 1})
        await run.resume(answering(paused))
    await (thread := app.thread("t", store)).run()
    await thread.update({"edit": 1})
    assert list((await finish(thread)).state) == list(run.state) == ["early", "edit", "late"]


@pytest.mark.parametrize("how", ["cancel", "discard"])
async def test_voiding_the_work_puts_the_state_in_graph_order_in_a_change_of_its_own(store, autojump_clock, how):
    thread = paused_branches().compile().thread("t", store)
    assert (await thread.run()).state.log == ["b", "a"]
    await (thread.cancel() if how == "cancel" else thread.run({"log": ["anew"]}, discard=True))
    history = await thread.history()
    assert (history[2].node, history[2].update, history[2].after.log) == (ag.END, {}, ["a", "b"])
    assert (await thread.load()).state.log[:3] == (["a", "b"] if how == "cancel" else ["a", "b", "anew"])
    assert_unbroken(history)


async def test_a_refused_sum_of_branches_can_be_mended_by_an_edit(store, autojump_clock):
    @ag.state(check=lambda state: state.total >= 0)
    class Account:
        total: int = ag.field(default=100, reducer=ag.add)

    for edges in ("", "a>j b>j"):
        nodes = {"a": writes(1, total=-60), "b": writes(2, total=-60), "j": writes(), "other": writes(5)}
        thread = app_of(nodes, edges, Account).thread(f"t{edges}", store)
        with pytest.raises(ag.ValidationError):
            await thread.run()
        await thread.update({"total": 50})
        assert (await thread.resume()).state.total == 30


async def test_an_update_that_a_reducer_could_not_take_yet_survives_a_pause(store, autojump_clock):
    @ag.state
    class Account:
        total: int = ag.field(default=100, reducer=lambda old, new: old + new if old + new >= 0 else 1 // 0)

    async def pay_in(state, ctx):
        await ctx.interrupt("ok")
        return {"total": 60}

    nodes = {"a": pay_in, "b": writes(1, total=-60), "c": writes(2, total=-60)}
    thread = app_of(nodes, schema=Account).thread("t", store)
    assert (await finish(thread)).state.total == (await thread.load()).state.total == 40


# The graph or the schema changes


@pytest.mark.parametrize("nested", [False, True])
@pytest.mark.parametrize(("began", "resumed"), [("branch", "shared"), ("shared", "branch")])
async def test_unfinished_work_keeps_its_isolation_and_new_work_takes_the_graphs(
    store, autojump_clock, began, resumed, nested
):
    def thread(isolation):
        app = paused_branches(saw, None if nested else isolation).compile()
        return (app_of({"inner": app}, isolation=isolation) if nested else app).thread("t", store)

    saw = {}
    await thread(began).run()
    await finish(thread(resumed))
    assert (saw["a2"] == ["a"]) == (began == "branch")
    await thread(resumed).run({"log": ag.DELETE})
    await finish(thread(resumed))
    assert (saw["a2"] == ["a"]) == (resumed == "branch")


async def test_branches_go_on_in_a_graph_that_has_lost_a_finished_node(store, autojump_clock):
    saw = {}
    await paused_branches().compile().thread("t", store).run()
    nodes = {"a2": signs(asks=True, saw=saw), "b2": signs(asks=True, saw=saw), "j": signs(saw=saw)}
    await finish(app_of(nodes, "a2>j b2>j").thread("t", store))
    assert {node: set(log) for node, log in saw.items()} == {node: set(log) for node, log in ISOLATED.items()}


@ag.state
class Old:
    notes: Sequence[str] = ag.field(reducer=ag.append)
    euros: int = ag.field(reducer=ag.add)
    junk: int = ag.field(reducer=ag.add)


def newer(*steps):
    @ag.state(version=2, migrations={1: [ag.rename_field("notes", "log"), ag.drop_field("junk"), *steps]})
    class New:
        log: Sequence[str] = ag.field(reducer=ag.append)
        euros: int = ag.field(reducer=ag.add)
        tier: str = "new"

    return New


async def pause_old_branches(store):
    nodes = {"a": writes(2, notes=["a"], euros=1), "b": writes(1, notes=["b"], euros=2, junk=1)}
    nodes |= {"a2": signs(asks=True), "b2": signs(asks=True), "j": signs()}
    await app_of(nodes, "a>a2 b>b2 a2>j b2>j", Old).thread("t", store).run({"notes": ["-"], "euros": 10})


async def test_half_done_branches_stay_apart_through_a_migration(store, autojump_clock):
    await pause_old_branches(store)
    saw, schema = {}, newer(ag.add_field("tier", default="old"))
    state = (await finish(paused_branches(saw, schema=schema).compile().thread("t", store))).state
    assert saw == {node: ["-", *log] for node, log in ISOLATED.items()}
    assert state == schema(log=["-", *ISOLATED["j"], "j"], euros=13, tier="old")


async def test_a_transform_of_a_field_that_half_done_branches_wrote_is_refused(store, autojump_clock):
    await pause_old_branches(store)
    schema = newer(ag.transform_field("euros", lambda euros: euros * 100))
    thread = paused_branches(schema=schema).compile().thread("t", store)
    with pytest.raises(ag.MigrationError, match="updates to 'euros'"):
        await thread.resume()
    await thread.run({}, discard=True)
    assert (await finish(thread)).state.euros == 1300


# Live fields


def spenders(got, isolation, depth):
    def spender(name, after):
        async def node(state, ctx):
            await trio.sleep(after)
            try:
                change = await ctx.commit({"spent": 60, "claimed": [name]})
                got.append((name, change.before.spent, change.after.spent, list(change.after.claimed)))
            except ag.ValidationError as error:
                got.append((name, error.path))
            await ctx.interrupt("ok")

        for _ in range(depth):
            node = app_of({"inner": node}, isolation=None)
        return node

    return app_of({name: spender(name, after) for after, name in enumerate("abc")}, isolation=isolation)


FIRST_TIME = [("a", 0, 60, ["a"]), ("b", ("spent",)), ("c", ("spent",))]


@both_kinds
@pytest.mark.parametrize("depth", [0, 2])
@pytest.mark.parametrize("then", ["resume", "prune", "fork"])
async def test_a_resume_gets_the_same_values_or_refusal_and_commits_nothing(
    store, autojump_clock, isolation, depth, then
):
    got = []
    thread = spenders(got, isolation, depth).thread("t", store)
    assert (await thread.run()).state.spent == 60
    await thread.update({"spent": -50, "claimed": ["edit"]})
    if then == "prune":
        await thread.prune(keep=0)
    elif then == "fork":
        thread = await thread.fork("other")
    assert (await finish(thread)).state == Work(spent=10, claimed={"a", "edit"})
    assert got == FIRST_TIME * 2


@both_kinds
@pytest.mark.parametrize("depth", [0, 2])
@pytest.mark.parametrize("at", [0, 1])
async def test_a_fork_before_or_after_a_commit_has_it_once(store, autojump_clock, isolation, depth, at):
    thread = spenders([], isolation, depth).thread("t", store)
    await finish(thread)
    fork = await thread.fork("other", at=at)
    assert (await fork.load()).state.spent == 60 * at
    assert (await finish(fork)).state == Work(spent=60, claimed={"a"})


@both_kinds
async def test_a_store_that_dies_at_any_call_leaves_each_commit_there_once(store, backend, isolation):
    @ag.state
    class Private(Work):
        tries: int = ag.field(reducer=ag.add, live=True)

    async def work(state, ctx):
        await ctx.commit({"spent": 10, "tries": 1})
        return {"total": (await ctx.commit({"spent": 10, "tries": 1})).after.tries, "spent": 1}

    inner = app_of({"work": work}, schema=Private, isolation=None)
    app = app_of({"a": inner, "b": inner}, isolation=isolation)
    before = backend.calls
    await app.thread("whole", store).run()
    for call in range(1, backend.calls - before):
        for backend.takes_effect in (False, True):
            thread, backend.dies_at = app.thread(f"{call} {backend.takes_effect}", store), backend.calls + call
            with suppress(ag.StoreError):
                await thread.run()
            await backend.revive()
            assert (await finish(thread)).state == Work(spent=42, total=4)


@both_kinds
async def test_a_commit_is_stored_before_it_returns_even_where_saves_are_put_off(store, backend, isolation):
    async def work(state, ctx):
        await ctx.commit({"spent": 60})
        return {"amount": (await store.thread("t").load()).state["spent"]}

    thread = app_of({"work": work}, isolation=isolation).thread("t", store, save=ag.Every(commits=100))
    assert (await thread.run()).state.amount == 60


@both_kinds
async def test_a_stopped_or_cancelled_turn_keeps_its_commit_and_a_new_run_commits_anew(
    store, autojump_clock, isolation
):
    async def work(state, ctx):
        await try_to_spend(ctx, 30)
        await hangs(state)

    thread = app_of({"work": work}, isolation=isolation).thread("t", store)
    await stop_after(1, thread)
    await stop_after(1, thread, ag.Resume())
    await thread.cancel()
    assert (await thread.load()).state.spent == 30
    await stop_after(1, thread, {})
    assert (await thread.load()).state.spent == 60


@both_kinds
async def test_judging_an_answer_commits_nothing(store, isolation):
    async def work(state, ctx):
        await ctx.commit({"spent": 30})
        await ctx.interrupt("how many", check=lambda n: n > 0)
        await ctx.commit({"spent": 1})

    thread = app_of({"work": work}, isolation=isolation).thread("t", store)
    paused = await thread.run()
    with pytest.raises(ag.AnswerError):
        await thread.resume(answering(paused, 0))
    assert (await thread.resume(answering(paused, 1))).state.spent == 31
