"""What many subgraph turns inherit is stored about once, and each still loads with its own state."""

from collections.abc import Mapping, Sequence

import pytest

import actorgraph as ag
from actorgraph.stores import open_backend

PAGES = [f"page {number}" for number in range(2000)]


def schema(version):
    @ag.state(version=version, migrations={1: []} if version > 1 else {})
    class Book:
        pages: Sequence[str] = ag.field(reducer=ag.append)
        index: Mapping[int, int] = ag.field(reducer=ag.merge)

    return Book


def book(count, isolation, version=1, asks=False, **options):
    async def write(state, ctx):
        return ag.Command(update={"pages": f"new {ctx.input}", "index": {ctx.input: 0}}, value=ctx.input)

    async def check(state, ctx):
        if asks and ctx.input % 2:
            await ctx.interrupt("go")
        assert state.pages[: len(PAGES)] == PAGES and state.pages[-1] == f"new {ctx.input}"
        assert isolation == "shared" or (len(state.pages), list(state.index)) == (len(PAGES) + 1, [ctx.input])

    state = schema(version)
    child = ag.Graph(state).add_sequence([("write", write), ("check", check)]).add_edge(ag.START, "write").compile()
    graph = ag.Graph(state, isolation=isolation).add_node("child", child, **options)
    graph.add_conditional_edges(ag.START, lambda _: [ag.Send("child", n) for n in range(count)], ["child"])
    return graph.compile()


OPTIONS = [{}, {"concurrency": 1}, {"input": lambda state: {"pages": state.pages}}]


@pytest.mark.parametrize("options", OPTIONS, ids=["plain", "one at a time", "input"])
@pytest.mark.parametrize("isolation", ["shared", "branch"])
async def test_storage_does_not_grow_with_the_list_times_the_turns(isolation, options):
    async with open_backend("memory://") as backend, ag.open_store(backend) as store:
        await book(300, isolation, **options).thread("t", store).run({"pages": PAGES})
        assert sum(map(len, await backend.read("t", 0, 10**6))) < 300 * 3000


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize("options", OPTIONS, ids=["plain", "one at a time", "input"])
@pytest.mark.parametrize("isolation", ["shared", "branch"])
async def test_each_paused_subgraph_goes_on_from_its_own_state(isolation, options, version):
    async with ag.open_store("memory://") as store:
        paused = await book(80, isolation, asks=True, **options).thread("t", store).run({"pages": PAGES})
        assert len(paused.interrupts) == 40
        thread = book(80, isolation, version, asks=True, **options).thread("t", store)
        await thread.update({})
        done = await thread.resume(answers={question.id: True for question in paused.interrupts})
        assert sorted(done.state.pages) == sorted([*PAGES, *(f"new {n}" for n in range(80))])


async def test_the_same_holds_in_a_graph_that_a_node_runs():
    async def outer(state, ctx):
        done = await ctx.run("book", book(20, "branch", asks=True, concurrency=1), {"pages": PAGES})
        return {"added": list(done.state.pages[len(PAGES) :])}

    app = ag.Graph().add_node("outer", outer).add_edge(ag.START, "outer").compile()
    async with ag.open_store("memory://") as store:
        paused = await app.thread("t", store).run({})
        done = await app.thread("t", store).resume(answers={question.id: True for question in paused.interrupts})
    assert done.state["added"] == [f"new {n}" for n in range(20)]
