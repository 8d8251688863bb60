"""A graph with a wait, a retry, a subgraph and closed fields, and what a server of it must do, on a host or a fleet."""

import json
from collections.abc import Sequence

import jsonschema
import trio

import actorgraph as ag

SECRET = "s3cr3t"
THREADS = "/graphs/tickets/threads"


@ag.state
class Budget:
    note: str = ""
    spent: int = ag.field(reducer=ag.add, input=False)


@ag.state
class Ticket:
    log: Sequence[str] = ag.field(reducer=ag.append)
    key: str = ag.field(default=SECRET, output=False)
    budget: Budget = ag.channel()


@ag.state
class Refund:
    log: Sequence[str] = ag.field(reducer=ag.append)
    key: str = ""
    draft: str = ag.field(default="", output=False)


async def listen(state, ctx):
    heard = await ctx.receive("customer", timeout=86_400)
    return ag.Command(update={"log": [heard], "budget": {"spent": 1}}, value={"state": state})


async def look_up(state, ctx):
    if ctx.attempt == 1:
        raise ConnectionError("GET /?key=sk-1 was reset")
    return {"log": ["found"], "draft": SECRET}


async def approve(state, ctx):
    return {"log": [f"approved: {await ctx.interrupt('refund?', expect=bool)}"]}


refund = ag.Graph(Refund).add_node("look_up", look_up, retry=ag.Retry(2, delay=0.001)).add_node("approve", approve)
refund.add_edge(ag.START, "look_up").add_edge("look_up", "approve")
graph = ag.Graph(Ticket, isolation="branch").add_sequence([("listen", listen), ("refund", refund.compile())])
TICKETS = graph.add_edge(ag.START, "listen").compile(name="tickets")


def redact(text):
    return text.replace("sk-1", "[key]")


class Caller:
    """Checks each reply against the OpenAPI document, and that it has no secret."""

    def __init__(self, client, document):
        self._client, self._document = client, document

    async def get(self, thread, route="", **query):
        return self._checked(await self._client.get(f"{THREADS}/{thread}{route}", params=query), route)

    async def post(self, thread, route, headers=None, **body):
        return self._checked(await self._client.post(f"{THREADS}/{thread}{route}", json=body, headers=headers), route)

    def _checked(self, reply, route):
        assert reply.is_success and SECRET not in reply.text and "sk-1" not in reply.text, reply.text
        operation = self._document["paths"]["/graphs/{graph}/threads/{thread}" + route][reply.request.method.lower()]
        schema = operation["responses"][str(reply.status_code)]["content"]["application/json"]["schema"]
        jsonschema.validate(reply.json(), {**schema, "components": self._document["components"]})
        return reply.json()


async def check_a_ticket(client):
    """For a server of `TICKETS` whose store has `redact`."""
    api = Caller(client, (await client.get("/openapi.json")).json())
    asked = await _start_and_signal(api, client)
    await _read_turns_and_history(api)
    question = asked["interrupts"][0]["id"]
    done = await api.post("t", "/answers", id=question, value=True, wait=True)
    assert done["state"]["log"] == ["opened", "help", "found", "approved: True"]

    again = await api.post("t", "/fork", id="again", question=question)
    assert (again["id"], again["new_fork"], again["subgraphs"]) == ("again", True, asked["subgraphs"])
    refused = await api.post("again", "/answers", id=again["interrupts"][0]["id"], value=False, wait=True)
    assert refused["state"]["log"][-1] == "approved: False"

    edited = (await api.post("t", "/fork", at=1))["id"]
    change = await api.post(edited, "/update", overwrite={"log": ["edited"], "budget": {"note": "n"}})
    assert (change["seq"], change["node"]) == (2, "outside")
    for body in (
        {"update": {"budget": {"spent": -9}}},
        {"overwrite": {"budget": {"spent": 0}}},
        {"overwrite": {"budget": None}},
    ):
        assert (await client.post(f"{THREADS}/{edited}/update", json=body)).status_code == 422
    resumed = await api.post(edited, "/resume", wait=True)
    assert resumed["state"] == {"log": ["edited"], "budget": {"note": "n", "spent": 1}}
    assert (await api.get(edited))["subgraphs"][0]["state"] == {"log": ["edited"]}
    assert (await api.get("t"))["state"] == done["state"]


async def _start_and_signal(api, client):
    first = await api.post("t", "/runs", input={"log": ["opened"]}, key="event-1", wait=True)
    repeat = await api.post("t", "/runs", {"Idempotency-Key": "event-1"}, input={"log": ["opened"]})
    assert (first["status"], repeat["run_id"]) == ("paused", first["run_id"])
    waiting = await api.get("t")
    assert waiting["waits"] == [
        {"node": "listen", "path": [], "name": "customer", "due": waiting["due"], "for_signal": True}
    ]
    assert [each["id"] for each in (await client.get(f"{THREADS}?order=due")).json()["threads"]] == ["t"]
    for _ in range(2):
        await api.post("t", "/signals", name="customer", value="help", key="event-2")
    with trio.fail_after(60):
        while not ((asked := await api.get("t"))["interrupts"] and asked["status"] == "paused"):
            await trio.sleep(0.02)
    assert asked["subgraphs"] == [
        {"path": ["refund"], "next": ["approve"], "state": {"log": ["opened", "help", "found"]}}
    ]
    (listed,) = (await client.get("/graphs/tickets/questions")).json()["questions"]
    assert (listed["thread"]["id"], [listed["question"]]) == ("t", asked["interrupts"])
    return asked


async def _read_turns_and_history(api):
    turns = (await api.get("t", "/turns", frames=True))["turns"]
    assert [(turn["path"], turn["node"], turn["status"]) for turn in turns] == [
        ([], "listen", "paused"),
        ([], "listen", "done"),
        (["refund"], "look_up", "done"),
        (["refund"], "approve", "paused"),
        ([], "refund", "paused"),
    ]
    assert turns[-1]["inputs"] == [{"state": {"log": ["opened"], "budget": {"note": "", "spent": 0}}}]
    error = turns[2]["failures"][0]["error"]
    assert (error["message"], error["frames"][-1]["function"]) == ("GET /?key=[key] was reset", "look_up")
    assert "tickets.py" not in json.dumps(await api.get("t", "/turns"))

    first = await api.get("t", "/history", subgraphs=True, limit=1)
    rest = await api.get("t", "/history", subgraphs=True, since=first["next"])
    changes = first["changes"] + rest["changes"]
    assert [(each["path"], each["seq"], each["thread_seq"]) for each in changes] == [([], 1, 1), (["refund"], 1, 1)]
    assert changes[0]["time"] <= changes[1]["time"] and [step["value"] for step in changes[1]["patch"]] == ["found"]
