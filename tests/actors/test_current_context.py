import contextvars
from concurrent.futures import ThreadPoolExecutor

import pytest
import trio

import actorgraph as ag


def app_of(node, name="node", **options):
    return ag.Graph().add_node(name, node).add_edge(ag.START, name).compile(**options)


async def test_a_node_its_tasks_and_its_middleware_find_the_turns_own_context():
    found = []

    async def helper():
        found.append(ag.current_context())

    class Around(ag.Middleware):
        async def around_turn(self, state, ctx, call):
            await helper()
            return await call()

    async def node(state, ctx):
        async with trio.open_nursery() as nursery:
            nursery.start_soon(helper)
        assert found == [ctx, ctx]

    await app_of(node, middleware=[Around()]).run({})


async def test_os_threads_that_copy_the_context_share_one_even_if_the_node_took_none():
    def node(state):
        with ThreadPoolExecutor(8) as pool:
            calls = [pool.submit(contextvars.copy_context().run, ag.current_context) for _ in range(8)]
            (ctx,) = {call.result() for call in calls}
            with pytest.raises(RuntimeError, match="copy_context"):
                pool.submit(ag.current_context).result()
        return {"paid": ctx.sync.once("pay", lambda: 5)}

    assert (await app_of(node).run({})).state == {"paid": 5}


async def test_each_branch_of_a_fan_out_has_its_own():
    async def node(state):
        return {"seen": [ag.current_context().input]}

    graph = ag.Graph(reducer=ag.gather).add_node("node", node)
    graph.add_conditional_edges(ag.START, lambda _: [ag.Send("node", n) for n in range(600)], ["node"])
    assert list((await graph.compile().run({})).state["seen"]) == list(range(600))


async def test_a_nested_run_and_a_subgraph_get_their_own():
    async def inner(state):
        return {"where": (*ag.current_context().path, ag.current_context().node)}

    async def outer(state):
        nested = await app_of(inner, "inner").run({})
        return {"inner": nested.state["where"], "outer": ag.current_context().node}

    assert (await app_of(outer, "outer").run({})).state == {"inner": ("inner",), "outer": "outer"}
    assert (await app_of(app_of(inner, "inner"), "sub").run({})).state == {"where": ("sub", "inner")}


async def test_it_raises_outside_a_turn_and_after_one():
    kept = []

    async def node(state):
        kept.append(contextvars.copy_context())

    await app_of(node).run({})
    with pytest.raises(RuntimeError, match="outside a turn"):
        ag.current_context()
    with pytest.raises(RuntimeError, match="had ended"):
        kept[0].run(ag.current_context)


async def test_a_question_from_a_helper_judges_its_answer_in_a_later_run():
    async def node(state):
        return {"n": await ag.current_context().interrupt("n", expect=int, check=lambda n: n > 0)}

    async with ag.open_store("memory://") as store:
        thread = app_of(node).thread("t", store)
        (question,) = (await thread.run({})).interrupts
        with pytest.raises(ag.AnswerError):
            await thread.resume({question.id: -1})
        assert (await thread.resume({question.id: 2})).state == {"n": 2}
