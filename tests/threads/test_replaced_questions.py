"""A question that is asked anew says why."""

import itertools

import pytest

import actorgraph as ag
from tests.threads.support import answering, asks, chain

pytestmark = pytest.mark.usefixtures("either_way")


async def test_the_new_question_names_the_one_it_replaces_and_what_differs(store):
    async def ask(state, ctx):
        await ctx.interrupt("pay", {"sum": state.n, "to": "Al"})

    thread = chain(ask=ask).thread("t", store)
    (first,) = (result := await thread.run({"n": 10})).interrupts
    await thread.update({"n": 990})
    (second,) = (await thread.resume(answering(result))).interrupts
    assert (first.replaces, first.reason, second.replaces) == (None, None, first.id)
    assert ["sum" in second.reason, "1000" in second.reason, "Al" in second.reason] == [True, True, False]
    assert (await thread.load()).interrupts == (second,)


async def test_an_answer_that_the_node_has_stopped_accepting_is_given_as_the_reason(store):
    result = await chain(ask=asks("n")).thread("t", store).run()
    stricter = chain(ask=asks("n", expect=int)).thread("t", store)
    (second,) = (await stricter.resume(answering(result, "many"))).interrupts
    assert (second.replaces, "another kind of answer" in second.reason) == (result.interrupts[0].id, True)


async def test_display_text_is_shown_and_not_compared(store):
    times = itertools.count()

    def ask(state, ctx):
        return {"log": [ctx.sync.interrupt("ok", 1, display=f"asked {next(times)}")]}

    thread = chain(ask=ask).thread("t", store)
    result = await thread.run()
    assert result.interrupts[0].display == (await thread.load()).interrupts[0].display == "asked 0"
    assert (await thread.resume(answering(result, "yes"))).state.log == ["yes"]


async def test_display_takes_only_text():
    with pytest.raises(ag.NodeError, match="Put data in the payload"):
        await chain(ask=asks(display={"a": 1})).run()
