"""A thread meets a newer schema or another graph."""

import dataclasses
from collections.abc import Sequence

import attrs
import pytest

import actorgraph as ag
from tests.threads.support import answering, asks, build, chain, finish, says

pytestmark = pytest.mark.usefixtures("either_way")


@ag.state
class Old:
    log: Sequence[str] = ag.field(reducer=ag.gather)
    name: str = ""
    euros: int = 0
    junk: str = ""


STEPS = {
    1: [ag.rename_field("log", "notes"), ag.rename_field("name", "title"), ag.drop_field("junk")],
    2: [
        ag.rename_field("euros", "cents"),
        ag.transform_field("cents", lambda euros: euros * 100),
        ag.add_field("tier", default="old"),
    ],
}


@ag.state(version=3, migrations=STEPS)
class New:
    notes: Sequence[str] = ag.field(reducer=ag.gather)
    title: str = ""
    cents: int = 0
    tier: str = "new"


def writes(*, ask=False, **update):
    async def node(state, ctx):
        if ask:
            await ctx.interrupt("ok")
        return update

    return node


async def old_pause(store):
    """b has committed, a waits for an answer, and j for a."""
    nodes = {"a": writes(ask=True), "b": writes(log=["b"], name="n", euros=2), "j": writes()}
    return await build(nodes, ">a >b a>j b>j", Old).thread("t", store).run({"junk": "j"})


def new_thread(store, **update):
    nodes = {"a": writes(ask=True, **update), "b": writes(), "j": writes(notes=["j"])}
    return build(nodes, ">a >b a>j b>j", New).thread("t", store)


async def test_a_load_upgrades_step_by_step_and_writes_nothing(store, backend):
    await old_pause(store)
    written = len(backend.written)
    assert (await new_thread(store).load()).state == New(notes=["b"], title="n", cents=200, tier="old")
    assert len(backend.written) == written


async def test_pending_work_goes_on_in_graph_order_and_steps_run_once(store):
    paused = await old_pause(store)
    thread = new_thread(store, notes=["a"])
    result = await thread.resume(answering(paused))
    assert result.state == (await thread.load()).state == New(notes=["a", "b", "j"], title="n", cents=200, tier="old")
    history = await thread.history()
    assert [change.after.cents for change in history] == [200, 200, 200]
    assert [change.before for change in history[1:]] == [change.after for change in history[:-1]]
    assert (await thread.load(at=0)).state == New(tier="old")
    assert (await store.thread("t").load()).state["cents"] == 200
    assert (await finish(await thread.fork("u", at=1))).state == result.state


async def test_a_race_follows_a_renamed_field(store):
    await old_pause(store)
    with pytest.raises(ag.ConflictError) as caught:
        await finish(new_thread(store, title="mine"))
    assert (caught.value.field, caught.value.nodes) == ("title", ("b", "a"))


@pytest.mark.parametrize(
    ("declared", "reason"),
    [({"version": 3, "migrations": {2: []}}, "no migration from version 1"), ({}, "junk|euros|name")],
)
async def test_a_schema_that_does_not_fit_is_refused_and_the_thread_is_untouched(declared, reason, store, backend):
    @ag.state(**declared)
    class Other:
        log: Sequence[str] = ag.field(reducer=ag.gather)

    paused = await old_pause(store)
    written = len(backend.written)
    thread = build({name: writes() for name in "abj"}, ">a >b a>j b>j", Other).thread("t", store)
    for call in (thread.load, thread.history, lambda: thread.resume(answering(paused)), lambda: thread.update({})):
        with pytest.raises(ag.MigrationError, match=reason):
            await call()
    assert len(backend.written) == written


async def test_an_older_program_refuses_a_thread_that_a_newer_one_has_run(store):
    await old_pause(store)
    await finish(new_thread(store))
    with pytest.raises(ag.MigrationError, match="newer"):
        await chain(Old, a=writes()).thread("t", store).run()


@pytest.mark.parametrize(("edges", "gone"), [(">x >b x>j b>j", "'a'"), (">a >b a>x b>x", "'j'")])
async def test_work_at_a_renamed_node_is_an_error_until_it_is_discarded(edges, gone, store):
    paused = await old_pause(store)
    thread = build({name: writes() for name in sorted(set(edges) - set("> "))}, edges, Old).thread("t", store)
    for call in (thread.load, lambda: thread.resume(answering(paused))):
        with pytest.raises(ag.MigrationError, match=gone):
            await call()
    assert (await thread.run(discard=True)).state.name == "n"


async def test_nodes_may_be_added_around_pending_work(store):
    await build({"a": asks(), "b": says("b")}, ">a >b").thread("t", store).run()
    grown = build({"new": says("new"), "a": asks(), "b": says("b")}, ">a >b a>new")
    assert (await finish(grown.thread("t", store))).state.log == ["ok=True", "b", "new"]


async def test_a_paused_subgraph_is_upgraded_too(store):
    def app(schema, first, second):
        return chain(schema, sub=chain(schema, x=first, y=second))

    async def report(state, ctx):
        await ctx.interrupt("ok")
        return {"notes": [f"{state.title} {state.cents}"]}

    await app(Old, writes(), writes(ask=True)).thread("t", store).run({"name": "n", "euros": 3})
    assert (await finish(app(New, writes(), report).thread("t", store))).state.notes == ["n 300"]

    await app(Old, writes(euros=5), writes(ask=True)).thread("u", store).run()
    with pytest.raises(ag.MigrationError, match="holds updates to 'euros'"):
        await app(New, writes(), report).thread("u", store).resume()


async def test_a_channel_that_a_paused_subgraph_inherited_is_upgraded_once(store):
    def thread(**declared):
        @ag.state(**declared)
        class Money:
            amount: int = 0

        @ag.state
        class Outer:
            money: Money = ag.channel()
            copy: int = 0

        async def ask(state, ctx):
            await ctx.interrupt("ok")
            return {"copy": state.money.amount}

        return chain(Outer, sub=chain(Outer, ask=ask)).thread("t", store)

    await thread().run({"money": {"amount": 2}})
    result = await finish(thread(version=2, migrations={1: [ag.transform_field("amount", lambda n: n * 100)]}))
    assert (result.state.copy, result.state.money.amount) == (200, 200)


@pytest.mark.parametrize("changed", ["parent", "child"])
async def test_a_subgraph_and_its_parent_may_change_apart(changed, store):
    @ag.state(version=2, migrations={1: [ag.add_field("extra", default=1)]})
    class Grown(Old):
        extra: int = 0

    async def ask(state, ctx):
        await ctx.interrupt("ok")
        return {"name": "+".join(state.log)}

    def thread(parent, child):
        return chain(parent, a=says("a"), sub=chain(child, x=says("x"), ask=ask)).thread("t", store)

    await thread(Old, Old).run()
    result = await finish(thread(Grown, Old) if changed == "parent" else thread(Old, Grown))
    assert (result.state.name, result.state.log) == ("a+x", ["a", "x"])


def holder(*fields, **declared):
    item = dataclasses.make_dataclass("Item", fields)
    namespace = {"__annotations__": {"item": item | None}, "item": None}
    return item, ag.state(**declared)(type("Holder", (), namespace))


async def test_a_class_that_lost_a_field_is_migrated_or_refused(store):
    item, schema = holder(("kept", int), ("lost", int))
    await chain(schema, a=writes(item=item(1, 2))).thread("t", store).run()
    with pytest.raises(ag.MigrationError, match="lost"):
        await chain(holder(("kept", int))[1], a=writes()).thread("t", store).load()
    steps = {1: [ag.transform_field("item", lambda old: old and {"kept": old["kept"]})]}
    item, schema = holder(("kept", int), version=2, migrations=steps)
    assert (await chain(schema, a=writes()).thread("t", store).load()).state.item == item(1)


async def test_a_lost_class_matters_only_while_its_value_is_pending(store):
    item, schema = holder(("x", int))

    async def send(state):
        return ag.Command(value=item(1))

    def thread(schema):
        return chain(schema, send=send, ask=writes(ask=True)).thread("t", store)

    without = ag.state(type("Holder", (), {"__annotations__": {"item": None}, "item": None}))
    await thread(schema).run()
    with pytest.raises(ag.MigrationError, match="Item"):
        await thread(without).resume()
    await finish(thread(schema))
    assert attrs.asdict((await thread(without).load()).state) == {"item": None}


async def test_a_saved_state_is_upgraded_on_load(store):
    assert await store.load(await store.save(Old(euros=1)), New) == New(cents=100, tier="old")
