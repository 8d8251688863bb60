import dataclasses
import threading
from datetime import date
from typing import Annotated, Literal

import pydantic
import pytest
from typing_extensions import TypedDict

import actorgraph as ag
from actorgraph import agents
from tests.agents.scripted import Say
from tests.agents.support import add, emitted, results, serving, user, watch


class Trip(pydantic.BaseModel):
    day: date
    seats: int = pydantic.Field(ge=1)

    @pydantic.field_validator("day")
    @classmethod
    def no_sunday(cls, day):
        if day.weekday() == 6:
            raise ValueError("there is no train on Sundays")
        return day


@dataclasses.dataclass
class Point:
    at: tuple[float, float]


class Tree(pydantic.BaseModel):
    children: list["Tree"] = []


class Score(TypedDict):
    value: int


def answer(arguments):
    return Say(calls=[("final_answer", arguments)])


FITS = {"day": "2030-01-01", "seats": 2}
TRIP = Trip(**FITS)


async def test_an_answer_that_does_not_fit_is_asked_for_again(provider):
    script = [Say("Tuesday."), answer('{"day"'), answer({"day": "2030-01-06", "seats": 0}), answer(FITS)]
    result, events = await watch(agents.create_agent(provider.model(*script), final_answer=Trip), user("go"))
    assert (result.value, result.state.final_answer) == ({"text": "", "stop": "done", "final_answer": TRIP}, TRIP)
    assert "calling the final_answer tool" in provider.sent(1)[-1]["content"]
    broken, unfit = results(provider.sent())
    assert "one JSON object" in broken and "no train on Sundays; seats: Input should be greater" in unfit
    assert [event.data["failed"] for event in emitted(events, "tool_result")] == [True, True, False]


@pytest.mark.parametrize(
    ("kind", "arguments", "expected"),
    [
        (Trip, FITS, TRIP),
        (Point, {"at": [1.5, 2]}, Point((1.5, 2.0))),
        (Score, {"value": 1}, {"value": 1}),
        (Tree, {"value": {"children": [{}]}}, Tree(children=[Tree()])),
        (list[Trip], {"value": [FITS]}, [TRIP]),
        (Trip | Point, {"value": FITS}, TRIP),
        (dict[str, int], {"value": {"a": 1}}, {"a": 1}),
        (Literal["yes", "no"], {"value": "no"}, "no"),
        (Annotated[int, pydantic.Field(ge=0)], {"value": 0}, 0),
        (Trip | None, {"value": None}, None),
    ],
)
async def test_an_answer_of_any_type_is_stored_with_no_registering(gpt, sqlite_url, kind, arguments, expected):
    def thread(store):
        return agents.create_agent(gpt.model(answer(arguments)), final_answer=kind).thread("t", store)

    async with ag.open_store(sqlite_url) as store:
        assert (await thread(store).run(user("go"))).value == {"text": "", "stop": "done", "final_answer": expected}
        assert (await thread(store).load()).state.final_answer == expected


async def test_an_answer_beside_other_calls_waits_for_their_results_and_skips_the_policy(provider, sqlite_url):
    early = ("final_answer", {**FITS, "seats": 9})
    model = provider.model(Say(calls=[early, early]), Say(calls=[("add", {"a": 2}), early]), answer(FITS))
    app = agents.create_agent(model, [add], final_answer=Trip, policy=lambda call, ctx: "ask")
    async with ag.open_store(sqlite_url) as store:
        [question] = (await app.thread("t", store).run(user("go"))).interrupts
        assert (await app.thread("t", store).resume({question.id: True})).value["final_answer"] == TRIP
    assert ["not accepted" in text for text in results(provider.sent())] == [True, True, False, True]


@pytest.mark.parametrize(
    ("step", "stop"),
    [
        (Say("Tuesday."), "max_iterations"),
        (answer({}), "max_iterations"),
        (Say("No.", end="refusal"), "refusal"),
        (Say(calls=[("final_answer", FITS)], end="length"), "length"),
    ],
)
async def test_a_run_with_no_answer_says_why_and_does_not_keep_the_last_one(provider, step, stop):
    app = agents.create_agent(provider.model(answer(FITS), step, step), final_answer=Trip, max_iterations=2)
    async with ag.open_store("memory://") as store:
        await app.thread("t", store).run(user("one"))
        result = await app.thread("t", store).run(user("two"))
    assert (result.value["stop"], result.value["final_answer"], result.state.final_answer) == (stop, None, None)


async def test_parallel_agents_hand_typed_answers_to_a_node_that_pauses(gpt, sqlite_url):
    async def pick(state, ctx):
        await ctx.interrupt("go on")
        return ag.Command(value=[value["final_answer"].day.year for value in ctx.inputs])

    def thread(store):
        agent = agents.create_agent(gpt.model(lambda request: answer(FITS)), final_answer=Trip)
        graph = ag.Graph(agents.AgentState).add_node("agent", agent).add_node("pick", pick).add_edge("agent", "pick")
        graph.add_conditional_edges(ag.START, lambda state: [ag.Send("agent", user(text)) for text in "ab"], ["agent"])
        return graph.compile().thread("t", store)

    async with ag.open_store(sqlite_url) as store:
        [question] = (await thread(store).run()).interrupts
        assert (await thread(store).resume({question.id: True})).value == [2030, 2030]


async def test_a_state_of_ones_own_declares_the_field(gpt):
    @ag.state
    class Plain(agents.AgentState):
        name: str = ""

    @ag.state
    class Booking(Plain):
        final_answer: Trip | None = None

    with pytest.raises(ag.GraphError, match=r"Add `final_answer: Trip \| None = None`"):
        agents.create_agent(gpt.model(), state=Plain, final_answer=Trip)
    result = await agents.create_agent(gpt.model(answer(FITS)), state=Booking, final_answer=Trip).run(user("go"))
    assert (type(result.state), result.state.final_answer) == (Booking, TRIP)


async def test_a_paused_thread_goes_on_under_an_agent_that_has_gained_a_final_answer(provider, sqlite_url):
    model = provider.model(Say(calls=[("add", {"a": 1})]), answer(FITS))
    before, after = (
        agents.create_agent(model, [add], policy=lambda c, ctx: "ask", final_answer=t) for t in (None, Trip)
    )
    async with ag.open_store(sqlite_url) as store:
        [question] = (await before.thread("t", store).run(user("go"))).interrupts
        assert (await after.thread("t", store).resume({question.id: True})).state.final_answer == TRIP


@pytest.mark.parametrize("kind", [threading.Event, "Trip", TRIP])
def test_what_pydantic_cannot_check_is_refused(gpt, kind):
    with pytest.raises(ag.GraphError, match="final_answer="):
        agents.create_agent(gpt.model(), final_answer=kind)


def test_a_tool_cannot_share_the_name(gpt):
    with pytest.raises(ag.GraphError, match="2 tools are named 'final_answer'"):
        agents.create_agent(gpt.model(), [agents.tool(add, name="final_answer")], final_answer=Trip)


PROGRAM = """
import datetime, openai, pydantic
from actorgraph import agents

class Trip(pydantic.BaseModel):
    day: datetime.date
    seats: int

model = agents.OpenAIResponsesModel(openai.AsyncOpenAI(base_url={url!r}, api_key="none"), "scripted")
app = agents.create_agent(model, final_answer=Trip, name="chat")
"""


def test_the_answer_is_json_over_http_and_outlives_the_server(server, tmp_path):
    server.script = [answer(FITS)]
    (tmp_path / "trips.py").write_text(PROGRAM.format(url=server.url))
    with serving("trips.py:app", tmp_path) as client:
        assert client.post("/t/runs", json={"input": user("go"), "wait": True}).json()["value"]["final_answer"] == FITS
    with serving("trips.py:app", tmp_path) as client:
        assert client.get("/t").json()["state"]["final_answer"] == FITS
