"""A class that only `expect=` or a return annotation names can be stored, with no registration."""

import functools

import pydantic
import pytest

import actorgraph as ag
from tests.threads.support import answering, chain

pytestmark = pytest.mark.usefixtures("either_way")


class Line(pydantic.BaseModel):
    price: int


class Quote(pydantic.BaseModel):
    lines: list[Line]
    margin: int = pydantic.Field(default=0, exclude=True)


QUOTE = Quote(lines=[Line(price=3)], margin=40)


async def annotated(calls) -> Quote:
    calls.append(1)
    return QUOTE


async def annotated_in_text(calls) -> "Quote | None":
    return await annotated(calls)


class Client:
    async def fetch(self, calls) -> Quote:
        return await annotated(calls)

    __call__ = fetch


@pytest.mark.parametrize("fn", [annotated, annotated_in_text, functools.partial(annotated), Client().fetch, Client()])
async def test_a_once_result_comes_back_as_its_class_in_a_graph_that_has_not_seen_it(store, fn):
    calls, got = [], []

    async def node(state, ctx):
        got.append(await ctx.once("quote", fn, calls))
        await ctx.interrupt("first")
        await ctx.interrupt("second")

    result = await chain(sub=chain(node=node)).thread("t", store).run()
    for _ in range(2):
        result = await chain(sub=chain(node=node)).thread("t", store).resume(answering(result))
    assert (result.status, got, calls) == ("done", [QUOTE] * 3, [1])


async def review(state, ctx):
    answer = await ctx.interrupt("review", QUOTE.model_copy(update={"margin": 40 + state.n}), expect=Quote)
    return {"log": [repr(answer)]}


async def test_a_payload_and_its_answer_keep_all_their_fields(store):
    thread = chain(review=review).thread("t", store)
    result = await thread.run()
    assert result.interrupts[0].payload == (await thread.load()).interrupts[0].payload == QUOTE
    result = await chain(review=review).thread("t", store).resume(answering(result, QUOTE))
    assert result.state.log == [repr(QUOTE)]


async def test_a_process_that_has_not_run_the_node_shows_the_payloads_json_view(store):
    await chain(review=review).thread("t", store).run()
    other = chain(review=review).thread("t", store)
    await other.prune(keep=0)
    for thread in (other, store.thread("t")):
        assert (await thread.load()).interrupts[0].payload == {"lines": [{"price": 3}]}


async def test_a_change_in_an_excluded_field_asks_anew_without_showing_it(store):
    thread = chain(review=review).thread("t", store)
    result = await thread.run()
    await thread.update({"n": 7})
    (question,) = (await thread.resume(answering(result, QUOTE))).interrupts
    assert (question.payload.margin, "47" in question.reason) == (47, False)


async def test_a_class_that_nothing_names_is_refused_even_after_an_effect_has_named_it(store):
    async def node(state, ctx):
        await ctx.interrupt("ok", await ctx.once("quote", annotated, []))

    with pytest.raises(ag.ValidationError, match=r"ag.register\(Quote\)"):
        await chain(node=node).thread("t", store).run()


async def test_a_payload_of_a_class_that_the_schema_names_loads_as_that_class_everywhere(store):
    @ag.state
    class Cart:
        line: Line | None = None

    async def node(state, ctx):
        await ctx.interrupt("ok", state.line, expect=Quote)

    await chain(Cart, node=node).thread("t", store).run({"line": Line(price=1)})
    assert (await chain(Cart, node=node).thread("t", store).load()).interrupts[0].payload == Line(price=1)
