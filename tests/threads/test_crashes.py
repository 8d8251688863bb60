"""A crash at every call to the store, before and after it takes effect."""

import itertools
from collections import Counter
from contextlib import suppress

import pytest
import trio

import actorgraph as ag
from actorgraph._journal import records
from tests.threads.support import Log, asks, build, chain, counter, finish, says, seen

pytestmark = [pytest.mark.usefixtures("either_way"), pytest.mark.parametrize("takes_effect", [False, True])]


def everything(effects):
    """Two laps of: a fan-out beside a subgraph that asks, then a join."""

    async def work(state, ctx):
        await trio.sleep(3 - ctx.input)
        await ctx.once("effect", effects.update, [ctx.idempotency_key("effect")])
        return ag.Command(update={"log": [f"work {state.n}.{ctx.input}"]}, value=ctx.input)

    async def join(state, ctx):
        return {"log": [f"join {ctx.inputs}"], "n": 1}

    graph = ag.Graph(Log)
    graph.add_node("gate", says("gate"))
    graph.add_node("work", work)
    graph.add_node("sub", chain(x=says("x", 1.5), ask=asks(check=bool), y=says("y")))
    graph.add_node("join", join)
    graph.add_edge(ag.START, "gate")
    graph.add_conditional_edges("gate", lambda _: ["sub", *(ag.Send("work", i) for i in range(3))], ["sub", "work"])
    graph.add_edge(["work", "sub"], "join")
    graph.add_conditional_edges("join", lambda state: "gate" if state.n < 2 else ag.END, ["gate", ag.END])
    return graph.compile()


async def crashes(backend, takes_effect, prepare, action):
    """For each store call of `action` in turn: a new thread id, on which that call was the process's last."""
    for call in itertools.count(1):
        await prepare(id := f"t{call}")
        backend.dies_at, backend.takes_effect = backend.calls + call, takes_effect
        with suppress(ag.StoreError):
            await action(id)
        died = backend.calls >= backend.dies_at
        await backend.revive()
        if not died:
            assert call > 2
            return
        yield id


async def nothing(id):
    pass


@pytest.mark.parametrize("save", [None, ag.Every(commits=3)], ids=["each", "every"])
async def test_each_resume_ends_in_the_state_of_an_unbroken_run(save, takes_effect, store, backend, autojump_clock):
    effects, observed = Counter(), []

    class Observer(ag.Middleware):
        def on_commit(self, run, change):
            if not change.path:
                observed.append(change)

    app = everything(effects).using(Observer())
    unbroken = (await finish(app.thread("unbroken", store))).state
    assert (len(unbroken.log), len(effects)) == (16, 6)

    async def run(id):
        effects.clear()
        observed.clear()
        await finish(app.thread(id, store, save=save))

    async for id in crashes(backend, takes_effect, nothing, run):
        thread = app.thread(id, store)
        assert (await finish(thread)).state == (await thread.load()).state == unbroken
        history = await thread.history()
        assert (len(history), len(effects)) == (12, 6)
        assert effects.total() <= 7
        if save is None:
            assert seen(observed) == seen(history[change.seq - 1] for change in observed)


async def test_a_save_of_many_records_counts_whole_or_not_at_all(takes_effect, store, backend, monkeypatch):
    monkeypatch.setattr(records, "RECORD_BYTES", 200)
    app = build({"a": says("a" * 500), "b": says("b" * 500)}, ">a a>b")
    async for id in crashes(backend, takes_effect, nothing, lambda id: app.thread(id, store).run()):
        thread = app.thread(id, store)
        assert (await finish(thread)).state.log == ["a" * 500, "b" * 500]
        assert [change.node for change in await thread.history()] == ["a", "b"]


async def test_a_fork_exists_whole_or_not_at_all(takes_effect, store, backend):
    source = counter(4).thread("source", store)
    await source.run()
    async for id in crashes(backend, takes_effect, nothing, source.fork):
        if id not in [info.id for info in await store.threads()]:
            await source.fork(id)
        assert seen(await counter(4).thread(id, store).history()) == seen(await source.history())


async def test_a_prune_loses_nothing_that_it_was_to_keep(takes_effect, store, backend):
    def thread(id):
        return counter(4).thread(id, store)

    async for id in crashes(backend, takes_effect, lambda id: thread(id).run(), lambda id: thread(id).prune(keep=2)):
        assert [change.after.n for change in await thread(id).history()] in ([1, 2, 3, 4], [3, 4])
        assert (await thread(id).run()).state.n == 8


async def test_a_migration_is_applied_exactly_once(takes_effect, store, backend):
    @ag.state(version=2, migrations={1: [ag.transform_field("n", lambda n: n * 100)]})
    class Scaled(Log):
        pass

    def old(id):
        return chain(a=asks()).thread(id, store).run({"n": 1})

    def new(id):
        return finish(chain(Scaled, a=asks()).thread(id, store))

    async for id in crashes(backend, takes_effect, old, new):
        assert (await new(id)).state == Scaled(log=["ok=True"], n=100)
