"""Questions, side effects and idempotency keys."""

import dataclasses
import datetime
from contextlib import suppress
from typing import Literal

import pytest
import trio

import actorgraph as ag
from tests.threads.support import Log, answering, asks, build, chain, finish, says, stop_after

pytestmark = pytest.mark.usefixtures("either_way")


@dataclasses.dataclass
class Verdict:
    amount: int


async def test_a_question_pauses_the_run_once_other_branches_are_done(store, autojump_clock):
    thread = build({"a": asks("pay", {"sum": 10}, expect=bool), "b": says("b", 5)}, ">a >b").thread("t", store)
    result = await thread.run()
    (question,) = result.interrupts
    assert (result.status, result.state.log) == ("paused", ["b"])
    assert (question.node, question.name, question.payload, question.expects) == ("a", "pay", {"sum": 10}, "bool")
    assert (await thread.resume()).interrupts == (await thread.load()).interrupts == (question,)
    assert (await thread.resume({question.id: False})).state.log == ["pay=False", "b"]


async def test_a_question_passes_except_exception_retry_and_on_error(store):
    calls = []

    async def wrapped(state, ctx):
        calls.append(ctx.attempt)
        with suppress(Exception):
            await ctx.interrupt("ok")
        return {"log": ["went on"]}

    async def swallowing(state, ctx):
        with suppress(BaseException):
            await ctx.interrupt("ok")
        return {"log": ["went on"]}

    async def nested(state, ctx):
        async with trio.open_nursery() as nursery:
            nursery.start_soon(ctx.interrupt, "ok")

    options = {name: {"retry": ag.Retry(attempts=3), "on_error": "skip"} for name in "abc"}
    app = build({"a": wrapped, "b": swallowing, "c": nested}, ">a >b >c", options=options)
    result = await app.thread("t", store).run()
    assert (result.status, len(result.interrupts), result.state.log, calls) == ("paused", 3, [], [1])


async def test_a_loop_of_effect_and_question_makes_one_effect_a_lap(store):
    effects = []

    async def draft():
        effects.append(len(effects))
        return effects[-1]

    async def in_one_turn(state, ctx):
        while not await ctx.interrupt("good", await ctx.once("draft", draft)):
            pass

    async def one_a_lap(state, ctx):
        return ag.Command(goto=ag.END if await ctx.interrupt("good", await ctx.once("draft", draft)) else "a")

    for id, node in enumerate((in_one_turn, one_a_lap)):
        effects.clear()
        thread = chain(a=node, options={"a": {"destinations": ["a", ag.END]}}).thread(str(id), store)
        result = await thread.run()
        for lap, answer in enumerate((False, False, True)):
            assert result.interrupts[0].payload == lap
            result = await thread.resume(answering(result, answer))
        assert (result.status, effects) == ("done", [0, 1, 2])


async def test_parallel_turns_each_get_their_own_answer_when_their_timing_swaps(store, autojump_clock):
    async def ask(state, ctx):
        await trio.sleep(ctx.deps[ctx.input])
        return {"log": [f"{ctx.input}:{await ctx.interrupt('ok')}"]}

    graph = ag.Graph(Log)
    graph.add_node("ask", ask)
    graph.add_conditional_edges(ag.START, lambda state: [ag.Send("ask", 0), ag.Send("ask", 1)], ["ask"])
    thread = graph.compile().thread("t", store)
    first, second = (await thread.run(deps=[2, 1])).interrupts
    assert (await thread.resume({first.id: "x", second.id: "y"}, deps=[1, 2])).state.log == ["0:x", "1:y"]


async def test_a_repeated_answer_is_refused_and_the_next_question_stays_open(store):
    async def two(state, ctx):
        return {"log": [await ctx.interrupt("draft"), await ctx.interrupt("pay")]}

    thread = chain(two=two).thread("t", store)
    draft = await thread.run()
    pay = await thread.resume(answering(draft, "d"))
    with pytest.raises(ag.AnswerError, match=r"answered already.*pay"):
        await thread.resume(answering(draft, "again"))
    assert (await thread.resume(answering(pay, "p"))).state.log == ["d", "p"]
    with pytest.raises(ag.AnswerError, match="No question is open"):
        await thread.resume(answering(pay, "p"))


@pytest.mark.parametrize("check", [None, bool])
async def test_an_approval_does_not_cover_a_changed_payload(check, store):
    refunds = []

    async def refund(state, ctx):
        if await ctx.interrupt("refund", state.n, check=check):
            refunds.append(state.n)

    thread = chain(refund=refund).thread("t", store)
    small = await thread.run({"n": 10})
    await thread.update({"n": 990})
    big = await thread.resume(answering(small))
    assert (big.status, big.interrupts[0].payload, refunds) == ("paused", 1000, [])
    assert big.interrupts[0].id != small.interrupts[0].id
    await thread.resume(answering(big))
    assert refunds == [1000]


def positive(value):
    if value <= 0:
        raise ValueError("it must be positive")


@pytest.mark.parametrize(
    ("rules", "bad", "good", "shown"),
    [
        ({"expect": bool}, "no", False, "False"),
        ({"expect": int}, True, 3, "3"),
        ({"expect": dict}, [], {"pair": (1, 2)}, "{'pair': (1, 2)}"),
        ({"expect": Literal["a", "b"]}, "c", "b", "b"),
        ({"expect": Verdict}, {"amount": "3"}, {"amount": 3}, "Verdict(amount=3)"),
        ({"expect": Verdict}, 3, Verdict(3), "Verdict(amount=3)"),
        ({"check": lambda value: value > 0}, 0, 1, "1"),
        ({"expect": int, "check": positive}, -1, 1, "1"),
        ({}, object(), None, "None"),
        ({}, Verdict(1), 1, "1"),
    ],
)
@pytest.mark.parametrize("inside", [False, True])
async def test_an_invalid_answer_changes_nothing(rules, bad, good, shown, inside, store, backend):
    app = build({"a": asks("a"), "b": asks("b", **rules)}, ">a >b")
    thread = (chain(sub=app) if inside else app).thread("t", store)
    a, b = (await thread.run()).interrupts
    written = len(backend.written)
    for answers in ({a.id: 1, b.id: bad}, {a.id: 1, "unknown": 1}):
        with pytest.raises(ag.AnswerError):
            await thread.resume(answers)
    assert len(backend.written) == written
    assert (await thread.resume({a.id: 1, b.id: good})).state.log == ["a=1", f"b={shown}"]


async def test_an_async_check_never_passes_for_a_yes(store):
    async def refuse(value):
        return False

    with pytest.raises(ag.NodeError, match="plain function"):
        await chain(a=asks(check=refuse)).run()
    thread = chain(a=asks(check=lambda value: refuse(value))).thread("t", store)
    with pytest.raises(ag.AnswerError, match="async"):
        await finish(thread)


async def test_judging_an_answer_repeats_no_effect_and_shows_no_event(store):
    effects = []

    async def ask(state, ctx):
        await ctx.emit("before")
        await ctx.once("effect", effects.append, 1)
        await ctx.interrupt("ok", check=bool)

    thread = chain(ask=ask).thread("t", store)
    paused = await thread.run()
    async with thread.start(ag.Resume(answering(paused))) as run, run.events(since=0) as events:
        assert [event.data async for event in events if isinstance(event, ag.Emitted)] == ["before"]
    assert effects == [1]


async def test_the_thread_stays_busy_while_a_slow_turn_judges_an_answer(store, autojump_clock):
    async def slow(state, ctx):
        await trio.sleep(60)
        await ctx.interrupt("ok", check=bool)

    thread = chain(slow=slow).thread("t", store)
    paused = await thread.run()
    async with trio.open_nursery() as nursery:
        nursery.start_soon(thread.resume, answering(paused))
        await trio.sleep(45)
        with pytest.raises(ag.ThreadBusy):
            await thread.resume()
    assert (await thread.info()).status == "done"


@pytest.mark.parametrize("subgraph", [False, True])
async def test_a_node_does_not_run_while_the_answer_to_its_middleware_is_judged(subgraph, store):
    class Gate(ag.Middleware):
        async def around_turn(self, state, ctx, call):
            if ctx.node == "pay":
                await ctx.interrupt("code", check=lambda code: code == 42)
            return await call()

    calls = []
    pay = says("paid", 0, calls)
    thread = build({"pay": chain(x=pay) if subgraph else pay}, ">pay", middleware=[Gate()]).thread("t", store)
    paused = await thread.run()
    with pytest.raises(ag.AnswerError):
        await thread.resume(answering(paused, 1))
    assert calls == []
    assert (await thread.resume(answering(paused, 42))).state.log == calls == ["paid"]


@pytest.mark.parametrize("form", ["seconds", "timedelta", "datetime"])
async def test_a_late_answer_is_refused_and_a_resume_raises_expired_in_the_turn(form, store, autojump_clock):
    minute = datetime.timedelta(minutes=1)
    expires = {"seconds": 60, "timedelta": minute, "datetime": datetime.datetime.now(datetime.UTC) + minute}[form]

    async def ask(state, ctx):
        try:
            await ctx.interrupt("ok", expires=expires)
        except ag.Expired:
            return {"log": [f"escalated: {await ctx.interrupt('boss')}"]}

    thread = chain(ask=ask).thread("t", store)
    paused = await thread.run()
    await trio.sleep(30)
    assert (await thread.resume()).interrupts == paused.interrupts
    await trio.sleep(40)
    with pytest.raises(ag.AnswerError, match="expired"):
        await thread.resume(answering(paused))
    assert (await thread.resume(answering(await thread.resume()))).state.log == ["escalated: True"]


async def test_a_question_deep_in_a_subgraph_repeats_nothing_before_it(store):
    calls = []
    inner = chain(x=says("x", 0, calls), ask=asks(check=bool))
    thread = build({"p": chain(inner=inner), "q": chain(inner=inner)}, ">p >q").thread("t", store)
    p, q = (await thread.run()).interrupts
    assert [(p.path, p.node), (q.path, q.node)] == [(("p", "inner"), "ask"), (("q", "inner"), "ask")]
    assert (await thread.resume({q.id: "q"})).interrupts == (p,)
    assert (await thread.resume({p.id: "p"})).state.log == ["x", "ok=p", "x", "ok=q"]
    assert calls == ["x", "x"]


async def test_an_actor_that_asked_is_resumed_as_a_fresh_instance(store):
    lives = []

    class Clerk(ag.Actor):
        async def on_start(self):
            lives.append("start")
            self.turns = 0

        async def receive(self, state, ctx):
            self.turns += 1
            return {"log": [await ctx.interrupt("ok", check=bool)], "n": self.turns}

        async def on_stop(self):
            lives.append("stop")

    thread = chain(clerk=Clerk).thread("t", store)
    assert (await thread.resume(answering(await thread.run(), "yes"))).state == Log(log=["yes"], n=1)
    assert lives == ["start", "stop"] * 3


async def test_a_def_node_asks_and_records_through_ctx_sync(store):
    effects = []

    def blocking(state, ctx):
        ctx.sync.once("plain", effects.append, ctx.idempotency_key("k"))
        ctx.sync.once("async", trio.sleep, 0)
        return {"n": ctx.sync.interrupt("how many", expect=int, check=positive)}

    thread = chain(a=blocking).thread("t", store)
    paused = await thread.run()
    with pytest.raises(ag.AnswerError, match="must be positive"):
        await thread.resume(answering(paused, 0))
    assert ((await thread.resume(answering(paused, 2))).state.n, len(effects)) == (2, 1)
    with pytest.raises(ag.NodeError, match=r"ctx\.sync\.interrupt"):
        await chain(a=lambda state, ctx: ctx.interrupt("ok")).run()


@pytest.mark.parametrize("where", ["no thread", "this run", "an earlier run"])
async def test_a_live_run_takes_an_answer_while_other_branches_work(where, store, autojump_clock):
    app = build({"a": chain(x=asks(check=bool)), "b": says("b", 10)}, ">a >b")
    runner, input = app if where == "no thread" else app.thread("t", store), None
    if where == "an earlier run":
        await stop_after(1, runner)
        input = ag.Resume()
    async with runner.start(input) as run, run.events() as events:
        await trio.sleep(1)
        if input is None:
            while not isinstance(event := await anext(events), ag.Interrupted):
                pass
        id = event.question.id if input is None else (await runner.load()).interrupts[0].id
        with pytest.raises(ag.AnswerError):
            await run.answer(id, 0)
        await run.answer(id, 1)
        with pytest.raises(ag.AnswerError):
            await run.answer(id, 2)
        await trio.sleep(1)
        assert run.state.log == ["ok=1"]
        assert (await run.wait()).state.log == ["ok=1", "b"]


async def test_a_live_run_that_has_paused_is_stored_as_paused_and_goes_on(store):
    thread = chain(a=asks()).thread("t", store)
    async with thread.start() as run:
        (question,) = (await run.wait()).interrupts
        assert (await thread.info()).status == "paused"
        await run.answer(question.id, 1)
    assert (await thread.info()).status == "done"


async def test_an_answer_outlives_a_failure_of_its_turn(store):
    async def flaky(state, ctx):
        return {"n": await ctx.interrupt("n") // ctx.deps}

    thread = chain(a=flaky).thread("t", store)
    with pytest.raises(ag.NodeError):
        await thread.resume(answering(await thread.run(), 6), deps=0)
    assert (await thread.resume(deps=2)).state.n == 3


async def test_interrupt_before_holds_a_node_until_a_resume_without_answers(store):
    calls = []
    app = build({"a": says("a", 0, calls), "b": says("b", 0, calls), "c": asks()}, ">a a>b >c", interrupt_before=["b"])
    thread = app.thread("t", store)
    question, held = (await thread.run()).interrupts
    assert (held.node, held.name) == ("b", "interrupt_before")
    assert ((await thread.resume({question.id: 1})).interrupts, calls) == ((held,), ["a"])
    assert ((await thread.resume({})).interrupts, calls) == ((held,), ["a"])
    assert ((await thread.resume()).status, calls) == ("done", ["a", "b"])


async def test_effects_and_keys_are_stable_over_retry_and_resume_and_differ_elsewhere(store, autojump_clock):
    effects, keys = [], []

    async def pay(state, ctx):
        keys.append((ctx.idempotency_key("a"), ctx.idempotency_key("a"), ctx.idempotency_key("b")))
        for _ in range(2):
            await ctx.once("charge", effects.append, ctx.node)
        if ctx.attempt == 1:
            raise OSError
        await ctx.interrupt("ok")

    app = chain(pay=pay, options={"pay": {"retry": ag.Retry(attempts=2)}})
    await finish(app.thread("t", store))
    assert (len(keys), len(set(keys)), len(set(keys[0])), len(effects)) == (4, 1, 3, 2)
    await app.thread("t", store).run()
    await app.thread("u", store).run()
    assert (len({key for found in keys for key in found}), len(effects)) == (9, 6)


async def test_a_crash_between_effect_and_record_repeats_it_with_the_same_key(store, backend):
    keys = []

    async def charge(key):
        keys.append(key)
        if len(keys) == 1:
            backend.dies_at = 0

    async def pay(state, ctx):
        await ctx.once("charge", charge, ctx.idempotency_key("charge"))

    thread = chain(pay=pay).thread("t", store)
    with pytest.raises(ag.StoreError):
        await thread.run()
    await backend.revive()
    await thread.resume()
    assert keys == [keys[0]] * 2


async def test_a_timeout_while_the_store_is_slow_does_not_repeat_an_effect(store, backend, autojump_clock):
    effects = []

    async def pay(state, ctx):
        await trio.sleep(0.1)
        await ctx.once("charge", effects.append, 1)
        await trio.sleep(0)

    backend.delay = 5
    options = {"pay": {"timeout": 1, "retry": ag.Retry(attempts=2, delay=0)}}
    await build({"other": says("other"), "pay": pay}, ">other >pay", options=options).thread("t", store).run()
    assert effects == [1]


async def test_an_effect_inside_an_effect_does_not_shift_those_after_it(store):
    async def nested(state, ctx):
        await ctx.once("x", ctx.once, "x", lambda: "inner")
        after = await ctx.once("x", lambda: "after")
        await ctx.interrupt("ok")
        return {"text": after}

    assert (await finish(chain(a=nested).thread("t", store))).state.text == "after"


async def test_a_thread_that_an_effect_began_is_resumed_from_elsewhere(store):
    effects = []

    async def inner(state, ctx):
        await ctx.once("charge", effects.append, 1)
        await ctx.interrupt("ok")

    thread = chain(a=inner).thread("inner", store)

    async def begin():
        return (await thread.run()).interrupts[0].id

    async def outer(state, ctx):
        return {"text": await ctx.once("begin", begin)}

    question = (await chain(a=outer).run()).state.text
    assert ((await thread.resume({question: True})).status, effects) == ("done", [1])


@pytest.mark.parametrize("nested", [False, True])
@pytest.mark.parametrize("result", [object(), Verdict(1)], ids=["unfreezable", "unstorable"])
async def test_a_retry_does_not_repeat_an_effect_whose_result_cannot_be_recorded(store, nested, result):
    effects = []

    async def charge():
        effects.append(1)
        return result

    async def pay(state, ctx):
        await ctx.once("charge", charge)

    app = build({"a": chain(pay=pay) if nested else pay}, ">a", options={"a": {"retry": ag.Retry(delay=0)}})
    with pytest.raises(ag.NodeError, match="'charge' has happened, but its result cannot be recorded"):
        await app.thread("t", store).run()
    assert effects == [1]


@pytest.mark.parametrize("effect", [True, False], ids=["once", "key"])
async def test_tasks_side_by_side_may_not_share_a_name(effect, autojump_clock):
    async def fetch(ctx, name):
        await ctx.once(name, int) if effect else ctx.idempotency_key(name)
        await trio.sleep(1)

    async def node(state, ctx):
        await fetch(ctx, "page")
        for _ in range(2):
            async with trio.open_nursery() as nursery:
                for name in ctx.deps:
                    nursery.start_soon(fetch, ctx, name)
        await fetch(ctx, "page")

    assert (await chain(a=node).run(deps=["page", "other"])).status == "done"
    with pytest.raises(ag.NodeError) as caught:
        await chain(a=node).run(deps=["page", "page"])
    assert "both use the name 'page'" in str(caught.value.__cause__.exceptions[0])
