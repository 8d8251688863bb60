"""An outside update reaches the subgraphs that have not finished."""

import operator
from collections.abc import Sequence
from typing import Annotated, TypedDict

import attrs
import pytest
import trio

import actorgraph as ag
from tests.threads.support import answering, build, chain, finish

pytestmark = pytest.mark.usefixtures("either_way")


@ag.state
class Order:
    amount: int = 10
    paid: int = 0
    notes: Sequence[str] = ag.field(reducer=ag.append)


async def approve(state, ctx):
    await ctx.interrupt("approve", {"amount": state.amount}, expect=bool)


async def pay(state):
    return {"paid": state.amount}


def writes(**update):
    async def node(state):
        return update

    return node


def nested(depth, **nodes):
    app = chain(Order, **nodes)
    for _ in range(depth - 1):
        app = chain(Order, inner=app)
    return app


async def pause_and_edit(thread, edit, input=None):
    first = await thread.run(input)
    await thread.update(edit)
    return first, await thread.resume(answering(first))


@pytest.mark.parametrize("depth", [1, 3])
async def test_an_approval_of_10_does_not_pay_1000(store, depth):
    thread = chain(Order, sub=nested(depth, approve=approve), pay=pay).thread("t", store)
    first, second = await pause_and_edit(thread, {"amount": 1000})
    (question,) = second.interrupts
    assert (question.payload, question.replaces, second.state.paid) == ({"amount": 1000}, first.interrupts[0].id, 0)
    assert (await thread.resume(answering(second))).state.paid == 1000


@pytest.mark.parametrize("depth", [1, 3])
async def test_a_subgraph_can_write_a_field_that_was_edited_while_it_waited(store, depth):
    async def discount(state, ctx):
        await ctx.interrupt("go")
        return {"amount": state.amount - 1}

    thread = chain(Order, sub=nested(depth, discount=discount)).thread("t", store)
    _, result = await pause_and_edit(thread, {"amount": 1000})
    assert (result.status, result.state.amount) == ("done", 999)


@pytest.mark.parametrize("depth", [1, 3])
async def test_an_edit_replaces_what_the_subgraph_wrote_and_an_appended_item_appears_once(store, depth):
    child = nested(depth, quote=writes(amount=10, notes=["quoted"]), approve=approve)
    thread = chain(Order, sub=child, pay=pay).thread("t", store)
    await pause_and_edit(thread, {"amount": 1000, "notes": ["edited"]}, {"amount": 0})
    assert (await finish(thread)).state == Order(amount=1000, paid=1000, notes=["edited", "quoted"])


async def test_a_live_update_reaches_a_running_subgraph_and_shows_among_its_events(autojump_clock):
    async def wait(state):
        await trio.sleep(10)

    async with chain(Order, sub=nested(2, wait=wait, pay=pay)).start() as run, run.events() as events:
        await trio.sleep(1)
        await run.update({"amount": 1000})
        paths = [event.path async for event in events if isinstance(event, ag.Change) and event.node == "outside"]
    assert (paths, (await run.wait()).state.paid) == ([(), ("sub",), ("sub", "inner")], 1000)


async def test_a_running_turn_in_a_subgraph_cannot_overwrite_an_edit_unseen(autojump_clock):
    async def slow(state):
        await trio.sleep(10)
        return {"amount": state.amount - 1}

    with pytest.raises(ag.ConflictError) as caught:
        async with chain(Order, sub=nested(1, slow=slow)).start() as run:
            await trio.sleep(1)
            await run.update({"amount": 1000})
    assert (caught.value.nodes, caught.value.state.amount) == (("outside", "slow"), 1000)


async def test_a_field_that_a_send_overlaid_is_the_subgraphs_own(store):
    async def report(state, ctx):
        await ctx.interrupt("go")
        return {"notes": [f"{state.amount} {state.paid}"]}

    graph = ag.Graph(Order).add_node("sub", nested(2, report=report))
    graph.add_conditional_edges(ag.START, lambda state: [ag.Send("sub", {"amount": 1}), ag.Send("sub")], ["sub"])
    _, result = await pause_and_edit(graph.compile().thread("t", store), {"amount": 1000, "paid": 5})
    assert sorted(result.state.notes) == ["1 5", "1000 5"]


async def test_a_subgraph_starts_afresh_if_its_input_changes_and_keeps_its_effects(store):
    calls = []

    async def quote(state, ctx):
        calls.append(state.amount)
        await ctx.once("quote", calls.append, "effect")
        return {"notes": [f"quoted {state.amount}"]}

    options = {"sub": {"input": lambda order: {"amount": 2 * order.amount}}}
    thread = chain(Order, options, sub=nested(1, quote=quote, approve=approve)).thread("t", store)
    _, second = await pause_and_edit(thread, {"amount": 1000})
    assert second.interrupts[0].payload == {"amount": 2000}
    await thread.update({"paid": 1})
    result = await thread.resume(answering(second))
    assert (result.status, result.state.notes, calls) == ("done", ["quoted 2000"], [20, "effect", 2000])


async def test_an_edit_that_the_subgraph_refuses_changes_nothing(store):
    @ag.state
    class Small:
        amount: int = ag.field(default=0, validator=attrs.validators.le(100))

    thread = chain(Order, sub=chain(Small, approve=approve), pay=pay).thread("t", store)
    first = await thread.run()
    with pytest.raises(ag.ValidationError, match="amount") as caught:
        await thread.update({"amount": 1000})
    assert caught.value.within == ("sub",)
    assert (await thread.resume(answering(first))).state.paid == 10


async def test_a_fork_takes_an_edit_without_its_source(store):
    thread = chain(Order, sub=nested(2, approve=approve, pay=pay)).thread("t", store)
    await thread.run()
    await thread.update({"amount": 20})
    fork = await thread.fork("f")
    await fork.update({"amount": 1000})
    assert [(await finish(each)).state.paid for each in (thread, fork)] == [20, 1000]


async def test_an_edit_reaches_a_subgraph_of_a_failed_thread(store):
    async def small(state):
        assert state.amount < 10

    thread = chain(Order, sub=nested(2, first=writes(notes=["once"]), small=small, pay=pay)).thread("t", store)
    with pytest.raises(ag.NodeError):
        await thread.run()
    await thread.update({"amount": 5})
    assert (await thread.resume()).state == Order(amount=5, paid=5, notes=["once"])


async def test_a_parallel_write_still_conflicts_with_an_edited_subgraph(store):
    child = nested(1, approve=approve, late=writes(paid=1))
    thread = build({"sub": child, "other": writes(paid=2)}, ">sub >other", Order).thread("t", store)
    await pause_and_edit(thread, {"amount": 1000})
    with pytest.raises(ag.ConflictError, match="parallel"):
        await finish(thread)


async def test_typed_dict_states_take_an_edit_too(store):
    class State(TypedDict):
        log: Annotated[list[str], operator.add]
        who: str

    async def greet(state, ctx):
        await ctx.interrupt("go")
        return {"log": [f"hello {state['who']} after {state['log']}"]}

    thread = chain(State, sub=chain(State, greet=greet)).thread("t", store)
    _, result = await pause_and_edit(thread, {"who": "Bo", "log": ["e"]}, {"who": "Al"})
    assert result.state["log"] == ["e", "hello Bo after ['e']"]


@pytest.mark.parametrize("depth", [0, 1, 2])
@pytest.mark.parametrize("by_send", [False, True])
async def test_an_edit_that_a_subgraph_does_not_take_removes_no_write_inside_it(store, depth, by_send):
    steps = {"quote": writes(amount=5), "approve": approve}
    child = chain(Order, **({"inner": nested(depth, **steps)} if depth else steps), pay=pay)
    graph = ag.Graph(Order).add_node("sub", child, **({} if by_send else {"input": lambda order: {"amount": 700}}))
    graph.add_conditional_edges(ag.START, lambda state: [ag.Send("sub", {"amount": 700})], ["sub"])
    first, result = await pause_and_edit(graph.compile().thread("t", store), {"amount": 1000})
    assert (first.interrupts[0].payload, result.state.paid) == ({"amount": 5}, 5)


@pytest.mark.parametrize("depth", [1, 2])
@pytest.mark.parametrize(("delivered", "left"), [(10, 10), (3, 3)])
async def test_an_edit_that_brings_a_reducer_to_its_limit_is_not_applied_twice(store, depth, delivered, left):
    @ag.state
    class Shelf:
        stock: int = ag.field(default=5, reducer=lambda old, new: max(0, old + new))

    async def wait(state, ctx):
        await ctx.interrupt("go")

    app = chain(Shelf, deliver=writes(stock=delivered), wait=wait)
    for _ in range(depth):
        app = chain(Shelf, sub=app)
    _, result = await pause_and_edit(app.thread("t", store), {"stock": -5})
    assert result.state.stock == left


@ag.state
class NewOrder(Order):
    added: int = 0


@pytest.mark.parametrize(("parent", "child"), [(NewOrder, Order), (Order, NewOrder)])
@pytest.mark.parametrize(("edit", "charged"), [({"paid": 1}, [10]), ({"amount": 20}, [10, 20])])
async def test_after_a_change_of_schema_only_a_new_input_starts_a_subgraph_afresh(store, parent, child, edit, charged):
    calls = []

    async def charge(state):
        calls.append(state.amount)

    def thread(parent, child):
        options = {"sub": {"input": lambda order: {"amount": order.amount}}}
        return chain(parent, options, sub=chain(child, charge=charge, approve=approve)).thread("t", store)

    await thread(Order, Order).run()
    await thread(parent, child).update(edit)
    assert ((await finish(thread(parent, child))).status, calls) == ("done", charged)
