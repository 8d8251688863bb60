import asyncio
import functools
import sys
import threading
from dataclasses import dataclass
from datetime import date
from pathlib import Path
from typing import Annotated, Literal

import mcp
import pydantic
import pytest
import trio

import actorgraph as ag
from actorgraph import agents
from tests.agents.scripted import Say
from tests.agents.support import add, emitted, results, user, watch


async def outcomes(provider, tools, *calls, deps=None, **options):
    """What the model is told after it makes these calls."""
    app = agents.create_agent(provider.model(Say(calls=calls), Say("ok")), tools, **options)
    assert (await app.run(user("go"), deps=deps)).value["text"] == "ok"
    return results(provider.sent())


@dataclass
class Guest:
    name: str


def test_a_schema_comes_from_the_signature_without_the_context_or_bound_keywords():
    def book(
        ctx: ag.Context,
        day: "date",
        json: Annotated[int, pydantic.Field(ge=1, description="Seats.")],
        secret: object,
        side: Literal["in", "out"] = "in",
    ) -> "Unimported":  # noqa: F821
        """Book a table."""

    made = agents.tool(functools.partial(book, secret="s"))
    assert (made.name, made.description) == ("book", "Book a table.")
    assert made.parameters == {
        "type": "object",
        "additionalProperties": False,
        "required": ["day", "json"],
        "properties": {
            "day": {"type": "string", "format": "date"},
            "json": {"type": "integer", "minimum": 1, "description": "Seats."},
            "side": {"type": "string", "enum": ["in", "out"], "default": "in"},
        },
    }


def untyped(x): ...
def starred(*x: int): ...
def opaque(x: threading.Event): ...


@pytest.mark.parametrize(
    ("tools", "message"),
    [
        ([untyped], "'x' has no type"),
        ([starred], "by its name"),
        ([opaque], "'opaque' cannot be a tool"),
        ([lambda: 1], "cannot name a tool"),
        ([add, add], "2 tools are named 'add'"),
        (["add"], "not a tool"),
        (add.__name__, "must be a list"),
    ],
)
def test_an_unusable_tool_is_refused_when_the_agent_is_built(gpt, tools, message):
    with pytest.raises(ag.GraphError, match=message):
        agents.create_agent(gpt.model(), tools)


async def test_calls_in_fragments_run_in_parallel_turns_with_results_in_call_order(provider):
    turn = [trio.Event() for _ in range(3)]

    async def wait(n: int) -> str:
        await turn[n].wait()
        turn[n - 1].set()
        return f"result {n}"

    turn[2].set()
    app = agents.create_agent(provider.model(Say(calls=[("wait", {"n": n}) for n in range(3)]), Say("ok")), [wait])
    result, events = await watch(app, user("go"))
    assert [event.data["text"] for event in emitted(events, "tool_result")] == ["result 2", "result 1", "result 0"]
    assert results(result.state.messages) == results(provider.sent()) == ["result 0", "result 1", "result 2"]
    assert [turn.node for turn in result.report.turns] == ["model", "tool", "tool", "tool", "model"]
    assert result.state.usage == agents.Usage(requests=2, input_tokens=20, cached_tokens=8, output_tokens=10)


async def test_def_tools_run_in_threads_at_once_and_get_the_context(gpt):
    barrier = threading.Barrier(2)

    def meet(ctx: ag.Context[str]) -> str:
        barrier.wait(60)
        ctx.sync.emit("met")
        return ctx.deps

    assert await outcomes(gpt, [meet], ("meet", ""), ("meet", {}), deps="here") == ["here", "here"]


async def test_arguments_are_built_into_their_types_and_results_become_json(gpt):
    async def book(day: date, guests: list[Guest], ctx) -> dict:
        return {"weekday": day.weekday(), "first": guests[0], "usage": agents.Usage(), "about": ctx.metadata}

    wrapped = functools.wraps(book)(lambda **arguments: book(**arguments))
    [text] = await outcomes(gpt, [wrapped], ("book", {"day": "2024-01-02", "guests": [{"name": "Zoë"}]}))
    assert text.startswith('{"weekday":1,"first":{"name":"Zoë"},"usage":{"requests":0,')


async def test_bad_calls_go_back_to_the_model_and_spare_the_good_one(provider):
    bad = {
        '{"a": 12': "one JSON object",
        "[1]": "one JSON object",
        '{"a": NaN}': "one JSON object",
        '{"a": "\\ud800"}': "one JSON object",
        '{"a": ' + "[" * 150 + "]" * 150 + "}": "nests more than",
        '{"a": "1"}': "a: Input should be a valid integer",
        '{"b": 1}': "a: Field required",
        '{"a": 1, "c": 1}': "c: Extra inputs",
    }
    *told, unknown, good = await outcomes(
        provider, [add], *(("add", text) for text in bad), ("sub", {}), ("add", {"a": 1, "b": 2})
    )
    for text, wanted in zip(told, bad.values(), strict=True):
        assert text.startswith("Error: ") and wanted in text
    assert (unknown, good) == ("Error: There is no tool named 'sub'. The tools are: add.", "3")


async def test_errors_timeouts_and_unsendable_results_go_back_to_the_model(provider):
    def fail() -> None:
        raise KeyError("city")

    def odd() -> object:
        return object()

    def names() -> str:
        return "a\udcff"

    tools = [fail, odd, names, agents.tool(trio.sleep_forever, name="hang", timeout=0.01)]
    told = await outcomes(provider, tools, ("fail", {}), ("odd", {}), ("names", {}), ("hang", {}))
    assert told[0] == "Error: KeyError: 'city'"
    assert told[1].startswith("Error: The tool ran, but its result is neither text nor JSON")
    assert told[2:] == ["a\ufffd", "Error: The tool timed out after 0.01 seconds. It may have taken effect."]


@pytest.fixture
def paid():
    return []


@pytest.fixture
def pay(paid):
    def pay(amount: int) -> str:
        paid.append(amount)
        return f"paid {amount}"

    return pay


async def test_a_policy_allows_denies_or_asks_for_each_call(provider, pay, paid, sqlite_url):
    async def policy(call, ctx):
        if call.arguments["amount"] == 5:
            raise PermissionError("Over the limit.")
        return {1: "allow", 2: "deny"}.get(call.arguments["amount"], "ask")

    calls = [("pay", {"amount": amount}) for amount in (3, 1, 2, 4, 5, "six")]
    app = agents.create_agent(provider.model(Say(calls=calls), Say("ok")), [pay], policy=policy)
    async with ag.open_store(sqlite_url) as store:
        result = await app.thread("t", store).run(user("go"))
    asked = {question.payload["arguments"]["amount"]: question.id for question in result.interrupts}
    assert (result.status, sorted(asked), paid) == ("paused", [3, 4], [1])
    async with ag.open_store(sqlite_url) as store:
        with pytest.raises(ag.AnswerError):
            await app.thread("t", store).resume({asked[3]: "no"})
        result = await app.thread("t", store).resume({asked[3]: True, asked[4]: False})
    denied = "Error: The call was denied, so the tool did not run."
    told = ["paid 3", "paid 1", denied, f"{denied} A person declined it.", f"{denied} Over the limit."]
    assert results(provider.sent())[:5] == results(result.state.messages)[:5] == told
    assert (result.status, paid) == ("done", [1, 3])


@pytest.mark.parametrize(("answer", "later"), [(False, "allow"), (True, "deny")])
async def test_a_no_stands_when_the_policy_changes_during_the_pause(gpt, pay, paid, answer, later):
    model = gpt.model(Say(calls=[("pay", {"amount": 1})]), Say("ok"))
    app = agents.create_agent(model, [pay], policy=lambda call, ctx: ctx.deps)
    async with ag.open_store("memory://") as store:
        [question] = (await app.thread("t", store).run(user("go"), deps="ask")).interrupts
        result = await app.thread("t", store).resume({question.id: answer}, deps=later)
    assert (result.status, paid) == ("done", [])


@pytest.mark.parametrize("policy", [lambda call, ctx: None, lambda call, ctx: True, lambda call, ctx: 1 / 0])
async def test_a_faulty_policy_fails_the_run_and_allows_nothing(gpt, pay, paid, policy):
    with pytest.raises(ag.NodeError):
        await outcomes(gpt, [pay], ("pay", {"amount": 1}), policy=policy)
    assert paid == []


async def test_a_tool_can_ask_a_person(gpt):
    async def clarify(question: str, ctx: ag.Context) -> str:
        return await ctx.interrupt("clarify", question, expect=str)

    app = agents.create_agent(gpt.model(Say(calls=[("clarify", {"question": "Where?"})]), Say("ok")), [clarify])
    async with ag.open_store("memory://") as store:
        [question] = (await app.thread("t", store).run(user("go"))).interrupts
        await app.thread("t", store).resume({question.id: "Oslo"})
    assert (question.payload, results(gpt.sent())) == ("Where?", ["Oslo"])


async def test_the_tools_of_an_mcp_server_over_stdio(provider):
    server = mcp.StdioServerParameters(command=sys.executable, args=[str(Path(__file__).with_name("mcp_server.py"))])
    calls = [("shop_stock_count", {"item": "tea"}), ("shop_stock_count", {"item": "ale"}), ("shop_stock_count", {})]
    calls += [("shop_photo", {}), ("shop_wait", {}), ("shop_release", {}), ("add", {"a": 1})]
    async with mcp.Client(server) as client:
        remote = await agents.mcp_tools(client, prefix="shop_")
        told = await outcomes(provider, lambda deps: [add, *deps], *calls, deps=remote)
    assert (remote[0].description, remote[0].parameters["required"]) == ("Count an item.", ["item"])
    assert told[0] == "7"
    assert told[1].startswith("Error: ") and "We sell no ale" in told[1]
    assert told[2].startswith("Error: ") and "item" in told[2]
    assert told[3:] == ["[image/png content, left out because a result holds only text]", "waited", "released", "1"]
    [closed] = await outcomes_after_closing(provider, remote)
    assert closed.startswith("Error: ")


async def outcomes_after_closing(provider, remote):
    provider.server.requests.clear()
    return await outcomes(provider, remote, ("shop_photo", {}))


async def test_a_tool_that_exits_is_a_failed_result(provider):
    def parse(flag: str) -> str:
        sys.exit(f"unknown flag {flag}")

    agent = agents.create_agent(provider.model(Say(calls=[("parse", {"flag": "-x"})]), Say("ok")), [parse])
    assert results((await agent.run(user("go"))).state.messages) == ["Error: SystemExit: unknown flag -x"]


@pytest.mark.parametrize("hint", [ag.Context | None, "ag.Context | None"])
async def test_an_optional_context_is_hidden_and_given(gpt, hint):
    def where(context: hint = None) -> str:
        return context.node

    assert agents.tool(where).parameters["properties"] == {}
    agent = agents.create_agent(gpt.model(Say(calls=[("where", {})]), Say("ok")), [where])
    assert results((await agent.run(user("go"))).state.messages) == ["tool"]


def test_an_async_generator_is_no_tool():
    async def count(n: int):
        yield n

    with pytest.raises(ag.GraphError, match="yields"):
        agents.tool(count)


async def test_an_asyncio_tool_runs_on_asyncio_and_one_that_lacks_the_option_names_it(provider):
    async def look(seconds: float, ctx):
        await asyncio.sleep(seconds)
        return await ctx.once("look", asyncio.sleep, 0.001, ag.current_context().node)

    tools = [agents.tool(look, loop="asyncio", timeout=1), agents.tool(look, name="bare")]
    calls = [("look", {"seconds": 0.001}), ("look", {"seconds": 99}), ("bare", {"seconds": 1})]
    found, late, bare = map(str, await outcomes(provider, tools, *calls))
    assert found == "tool" and "timed out" in late and 'loop="asyncio"' in bare
    with pytest.raises(ag.GraphError, match='"asyncio" or "trio"'):
        agents.tool(look, loop="curio")
