"""A resume reaches a run that still holds its thread."""

import pytest
import trio

import actorgraph as ag


async def ask(state, ctx):
    try:
        return {ctx.node: await ctx.interrupt("ok", expires=5 if ctx.node == "soon" else None)}
    except ag.Expired:
        return {ctx.node: "expired"}


async def slow(state):
    await trio.sleep(100)


def parallel(interrupt_before=(), **nodes):
    graph = ag.Graph()
    for name, body in nodes.items():
        graph.add_node(name, body).add_edge(ag.START, name)
    return graph.compile(interrupt_before=interrupt_before)


@pytest.fixture
async def host():
    async with ag.open_host() as host:
        yield host


@pytest.mark.parametrize("nested", [False, True])
async def test_a_resume_delivers_expired_to_a_run_that_is_kept_alive(host, nested, autojump_clock):
    app = parallel(sub=parallel(soon=ask)) if nested else parallel(soon=ask)
    run = await host.start(app, {}, thread="t", keep_alive=True)
    (question,) = (await run.wait()).interrupts
    assert (await (await host.start(app, ag.Resume(), thread="t")).wait()).interrupts == (question,)
    await trio.sleep(10)
    with pytest.raises(ag.AnswerError, match="Resume"):
        await host.answer(app, "t", question.id, True)
    assert await host.start(app, ag.Resume(), thread="t") is run
    assert (await run.wait()).state == (await host.store.thread("t").load()).state == {"soon": "expired"}
    assert host.get("t") is run


async def test_a_resume_delivers_expired_while_another_branch_runs_but_releases_no_breakpoint(host, autojump_clock):
    app = parallel(["gated"], soon=ask, slow=slow, gated=slow)
    run = await host.start(app, {}, thread="t")
    await trio.sleep(1)
    with pytest.raises(ag.ThreadBusy):
        await host.start(app, ag.Resume(), thread="t")
    await trio.sleep(10)
    await host.start(app, ag.Resume(), thread="t")
    await trio.sleep(1)
    assert run.state == {"soon": "expired"}
    assert [question.node for question in (await run.wait()).interrupts] == ["gated"]


async def test_a_resume_gives_answers_and_releases_breakpoints_as_on_a_paused_thread(host, autojump_clock):
    app = parallel(["gated"], soon=ask, later=ask, gated=slow)
    run = await host.start(app, {}, thread="t", keep_alive=True)
    ids = {question.node: question.id for question in (await run.wait()).interrupts}
    await trio.sleep(10)
    with pytest.raises(ag.AnswerError):
        await host.start(app, ag.Resume({ids["later"]: 1, ids["soon"]: 2}), thread="t")
    with pytest.raises(ag.GraphError):
        await host.start(
            ag.Graph().add_node("a", slow).add_edge(ag.START, "a").compile(name="b"), ag.Resume(), thread="t"
        )
    result = await (await host.start(app, ag.Resume({ids["later"]: 3}), thread="t")).wait()
    assert (result.state, result.status) == ({"soon": "expired", "later": 3}, "paused")
    assert (await (await host.start(app, ag.Resume(), thread="t")).wait()).status == "done"


async def test_an_answer_that_cannot_be_stored_leaves_all_the_questions_open(autojump_clock):
    app = parallel(a=ask, b=ask)
    async with ag.open_store("memory://", max_update_bytes=1000) as store, app.thread("t", store).start({}) as run:
        a, b = (await run.wait()).interrupts
        with pytest.raises(ag.AnswerError, match="cannot be stored"):
            await run.resume({a.id: 1, b.id: "x" * 2000})
        result = await run.wait()
    assert (result.state, result.interrupts) == ({}, (a, b))


@pytest.mark.parametrize("keep_alive", [False, True])
async def test_a_run_with_no_host_can_be_resumed_inside_its_block(keep_alive, autojump_clock):
    async with parallel(soon=ask).start({}, keep_alive=keep_alive) as run:
        await run.wait()
        await trio.sleep(10)
        await run.resume()
        assert (await run.wait()).state == {"soon": "expired"}
    with pytest.raises(ag.RunEnded):
        await run.resume()
