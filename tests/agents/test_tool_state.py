"""Tools that read the state and return an update."""

from collections.abc import Sequence

import pytest
import trio

import actorgraph as ag
from actorgraph import agents
from tests.agents.scripted import Say
from tests.agents.support import history, results, user


@ag.state
class Shop(agents.AgentState):
    customer: str = "Ada"
    cart: Sequence[str] = ag.field(reducer=ag.gather)
    total: int = ag.field(reducer=ag.add, validator=ag.in_range(0, 100))
    latest: str = ag.field(default="", on_conflict="last")


def buy(item: str, state: Shop) -> ag.Command:
    return ag.Command(update={"cart": [item], "total": 10}, value=f"{item} for {state.customer}")


def buying(*items, tool="buy"):
    calls = [(tool, {"item": item}) for item in items]
    return lambda request: Say("ok") if results(history(request)[-1:]) else Say(calls=calls)


def test_the_state_is_hidden_by_its_type_and_not_by_its_name():
    def bare(state): ...
    def typed(shop: "Shop | None" = None): ...
    def address(state: str): ...

    assert [list(agents.tool(fn).parameters["properties"]) for fn in (bare, typed, address)] == [[], [], ["state"]]


def test_a_tool_that_reads_another_state_than_the_agents_is_refused(gpt):
    with pytest.raises(ag.GraphError, match=r"'buy' reads a Shop\. Give create_agent state=Shop"):
        agents.create_agent(gpt.model(), [buy])


async def test_the_model_cannot_supply_the_state(gpt):
    model = gpt.model(Say(calls=[("buy", {"item": "tea", "state": {"customer": "Eve"}})]), Say("ok"))
    result = await agents.create_agent(model, [buy], state=Shop).run(user("go"))
    assert (result.state.cart, "state: Extra inputs" in results(gpt.sent())[0]) == ([], True)


async def test_parallel_updates_are_gathered_in_call_order_and_seen_by_the_next_request(provider):
    second = trio.Event()

    async def slow(item: str, state: Shop):
        await second.wait() if item == "tea" else second.set()
        return buy(item, state)

    model = provider.model(buying("tea", "jam", tool="slow"))
    app = agents.create_agent(model, [slow], state=Shop, system=lambda state: f"Total: {state.total}")
    state = (await app.run({**user("go"), "customer": "Bo"})).state
    assert (state.cart, state.total, results(provider.sent())) == (["tea", "jam"], 20, ["tea for Bo", "jam for Bo"])
    assert "Total: 20" in str(provider.server.requests[-1])


async def test_parallel_calls_that_set_one_field_conflict_unless_it_allows_that(gpt):
    def put(item: str, ctx):
        return ag.Command(update={ctx.deps: item})

    app = agents.create_agent(gpt.model(buying("a", "b", tool="put")), [put], state=Shop)
    with pytest.raises(ag.ConflictError, match="customer"):
        await app.run(user("go"), deps="customer")
    assert (await app.run(user("go"), deps="latest")).state.latest in ("a", "b")


async def test_across_approvals_a_tool_sees_an_edit_and_updates_once(provider, sqlite_url):
    model = provider.model(buying("tea", "jam", "ale"))
    agent = agents.create_agent(model, [buy], state=Shop, policy=lambda call, ctx: "ask")
    nested = ag.Graph(Shop).add_node("agent", agent).add_edge(ag.START, "agent").compile()
    for id, app in {"alone": agent, "nested": nested}.items():
        async with ag.open_store(sqlite_url) as store:
            tea, jam, ale = (await app.thread(id, store).run(user("go"))).interrupts
            await app.thread(id, store).resume({jam.id: True})
            await app.thread(id, store).update({"customer": "Bo"})
        async with ag.open_store(sqlite_url) as store:
            state = (await app.thread(id, store).resume({tea.id: True, ale.id: False})).state
            assert (await app.thread(id, store).load()).state == state
        assert (state.cart, state.total, results(state.messages)[:2]) == (
            ["tea", "jam"],
            20,
            ["tea for Bo", "jam for Ada"],
        )


@pytest.mark.parametrize("retried", ["the request", "the agent", "the run"])
async def test_an_update_counts_once_after_a_retry_or_a_resume(gpt, sqlite_url, retried):
    def script(request):
        return Say("half of this", end="cut") if len(gpt.server.requests) == 2 else buying("tea")(request)

    retry = ag.Retry(attempts=2, delay=0)
    agent = agents.create_agent(gpt.model(script), [buy], state=Shop, retry=retry if retried == "the request" else None)
    graph = ag.Graph(Shop).add_node("agent", agent, retry=retry if retried == "the agent" else None)
    async with ag.open_store(sqlite_url) as store:
        thread = graph.add_edge(ag.START, "agent").compile().thread("t", store)
        if retried == "the run":
            with pytest.raises(ag.NodeError):
                await thread.run(user("go"))
        state = (await (thread.resume() if retried == "the run" else thread.run(user("go")))).state
    assert (state.cart, state.total, len(state.messages)) == (["tea"], 10, 4)


async def test_messages_from_tools_are_sent_after_all_the_results(provider):
    def show(item: str):
        return ag.Command(update={**user(f"A photo of {item}"), "usage": {"requests": 5}}, value={"shown": True})

    model = provider.model(Say(calls=[("show", {"item": item}) for item in "ab"]), Say("ok"))
    result = await agents.create_agent(model, [show]).run(user("go"))
    assert results(provider.sent()) == ['{"shown":true}'] * 2
    assert [message["content"] for message in provider.sent()[-2:]] == ["A photo of a", "A photo of b"]
    assert result.state.usage.requests == 12


async def test_an_update_stands_when_its_result_cannot_be_sent(gpt):
    def odd(item: str):
        return ag.Command(update={"cart": [item]}, value=object())

    state = (await agents.create_agent(gpt.model(buying("a", tool="odd")), [odd], state=Shop).run(user("go"))).state
    assert (state.cart, results(state.messages)[0].startswith("Error: The tool ran")) == (["a"], True)


@pytest.mark.parametrize(
    ("command", "message"),
    [
        (ag.Command(update={"crat": ["a"]}), "crat"),
        (ag.Command(update={"total": 101}), "total"),
        (ag.Command(goto=ag.END), "'bad' returned a goto"),
        (ag.Command(update=["a"]), "'bad' returned a list"),
        (ag.Command(update={"messages": ag.overwrite([])}), "'bad' can only add"),
    ],
)
async def test_a_faulty_update_fails_the_run(gpt, command, message):
    def bad(item: str):
        return command

    with pytest.raises(ag.Error, match=message):
        await agents.create_agent(gpt.model(buying("a", tool="bad")), [bad], state=Shop).run(user("go"))
