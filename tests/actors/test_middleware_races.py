"""What middleware writes is judged by the state that the middleware was given."""

import pytest
import trio

import actorgraph as ag


@ag.state
class Account:
    credits: int = 10
    answer: int = 0


class Charge(ag.Middleware):
    async def around_turn(self, state, ctx, call):
        inner = await call()
        return {**(inner.update or {}), "credits": state.credits - 1}


def app(node, middleware, **options):
    return ag.Graph(Account).add_node("n", node, **options).add_edge(ag.START, "n").compile(middleware=middleware)


async def fails_once(state, ctx):
    if ctx.attempt == 1:
        raise ConnectionError
    return {"answer": state.answer + 1}


async def edited_between_attempts(middleware, edit):
    async with app(fails_once, middleware, retry=ag.Retry(2, delay=10)).start() as run:
        await trio.sleep(1)
        await run.update(edit)
        return (await run.wait()).state


@pytest.mark.parametrize("middleware", [[Charge()], [ag.Middleware(), Charge()], [Charge(), ag.Middleware()]])
async def test_a_retry_does_not_let_middleware_overwrite_an_update_that_it_never_saw(middleware, autojump_clock):
    with pytest.raises(ag.ConflictError) as caught:
        await edited_between_attempts(middleware, {"credits": 100})
    assert (caught.value.field, caught.value.state.credits) == ("credits", 100)


async def test_the_retried_node_may_write_a_field_whose_update_it_saw(autojump_clock):
    assert await edited_between_attempts([Charge()], {"answer": 100}) == Account(credits=9, answer=101)


async def test_middleware_that_skips_the_call_does_not_race_with_the_turn_before(autojump_clock):
    class Cached(ag.Middleware):
        async def around_turn(self, state, ctx, call):
            await trio.sleep(1)
            return {"credits": state.credits - 1}

    graph = ag.Graph(Account).add_node("n", fails_once, inbox=True, concurrency=1)
    async with graph.compile(middleware=[Cached()]).start(keep_alive=True) as run:
        for _ in range(3):
            await run.send("n")
        assert (await run.wait()).state.credits == 7
