"""Storage grows with what changed, and what is read back is still whole."""

import operator
import random
from collections.abc import Sequence
from typing import Annotated, Any, TypedDict

import attrs
import pytest
import trio

import actorgraph as ag
from actorgraph._values import patch
from tests.threads.support import build, chain, finish, seen

BIG = random.Random(0).randbytes(100_000).hex()
STEPS = 60


def piece(n):
    return random.Random(n).randbytes(500).hex()


@attrs.frozen
class Note:
    id: int
    text: str


@ag.state
class Inner:
    text: str = ""
    n: int = 0


class Doc(TypedDict, total=False):
    n: int
    big: Any
    added: Annotated[str, operator.add]
    added_bytes: Annotated[bytes, operator.add]
    text: str
    data: bytes
    items: list[Any]
    vector: Sequence[str]
    custom: Annotated[Sequence[str], lambda old, new: new]
    note: Note
    merged: Annotated[dict[str, str], ag.merge]
    rows: Annotated[list[Note], ag.upsert("id")]


@ag.state
class Channels:
    n: int = 0
    inner: Inner = ag.channel()


def copied(texts):
    return [text.encode().decode() for text in texts]


START = {"n": 0, "big": BIG, "text": "", "data": b"", "items": [], "vector": [], "custom": [], "note": Note(1, "")}
START |= {"merged": {"k": "", **{str(i): "" for i in range(9)}}, "rows": [Note(i, "") for i in range(9)]}
WRITES = {
    "str added": lambda s, new: {"added": new},
    "bytes added": lambda s, new: {"added_bytes": new.encode()},
    "unchanged": lambda s, new: {"big": s["big"]},
    "equal": lambda s, new: {"big": copied([s["big"]])[0]},
    "overwritten": lambda s, new: {"added": ag.overwrite(s.get("added", "") + new)},
    "longer str": lambda s, new: {"text": s["text"] + new},
    "new ending": lambda s, new: {"text": s["text"][:-3] + new},
    "longer bytes": lambda s, new: {"data": s["data"] + new.encode()},
    "longer list": lambda s, new: {"items": [*s["items"], new]},
    "equal items": lambda s, new: {"items": [*copied(s["items"]), new]},
    "equal dicts": lambda s, new: {"items": [*({"text": item["text"]} for item in s["items"]), {"text": new}]},
    "last item": lambda s, new: {"items": [1, {"text": (s["items"][1]["text"] if s["items"] else "") + new}]},
    "sequence": lambda s, new: {"vector": [*s["vector"], new]},
    "own reducer": lambda s, new: {"custom": [*s["custom"], new]},
    "record": lambda s, new: {"note": Note(1, s["note"].text + new)},
    "merged": lambda s, new: {"merged": {"k": s["merged"]["k"] + new}},
    "upserted": lambda s, new: {"rows": [Note(4, s["rows"][4].text + new)]},
}


def loop(write, schema=Doc, steps=STEPS, pause_at=None, beside=None):
    async def step(state, ctx):
        n = ag.get_in(state, ["n"])
        if n == pause_at:
            await ctx.interrupt("ok")
        return {**write(state, piece(n)), "n": n + 1}

    graph = ag.Graph(schema, **({"isolation": "branch"} if beside else {}))
    graph.add_node("step", step)
    graph.add_edge(ag.START, "step")
    graph.add_conditional_edges("step", lambda s: "step" if ag.get_in(s, ["n"]) < steps else ag.END, ["step", ag.END])
    if beside:
        graph.add_node("beside", beside)
        graph.add_edge(ag.START, "beside")
    return graph.compile()


async def streamed(thread, input):
    async with thread.stream(input) as changes:
        return [change async for change in changes]


@pytest.mark.parametrize("write", WRITES)
async def test_a_step_costs_what_it_changed(write, store, backend):
    thread = loop(WRITES[write]).thread("t", store)
    live = await streamed(thread, START)
    assert backend.bytes_written < len(BIG) + STEPS * (1_950 if "bytes" in write else 1_600)  # Bytes are in base64.
    assert seen(await thread.history()) == seen(live)
    assert [type(value) for c in await thread.history(since=50) for value in c.update.values()] == [
        type(value) for c in live[50:] for value in c.update.values()
    ]
    assert (await thread.load()).state == live[-1].after
    assert [list(c.update) for c in await store.thread("t").history()] == [list(c.update) for c in live]


@pytest.mark.parametrize("write", WRITES)
@pytest.mark.parametrize("where", ["subgraph", "branch"])
async def test_held_updates_cost_what_they_changed(write, where, store, backend):
    """A subgraph holds its updates for its parent, and a fork for the views of its branches. Snapshots have them."""

    async def beside(state, ctx):
        await ctx.interrupt("beside")

    inner = loop(WRITES[write], pause_at=STEPS - 5, beside=beside if where == "branch" else None)
    app = chain(Doc, sub=inner) if where == "subgraph" else inner
    thread = app.thread("t", store)
    await thread.run(START)
    await thread.update({"big": BIG + "edited"})
    before = backend.bytes_written
    assert before < len(BIG) + STEPS * 1_600
    await thread.prune(keep=0)
    result = await finish(thread)
    assert backend.bytes_written - before < 2 * len(BIG) + STEPS * 6_000
    expected = await loop(WRITES[write]).run({**START, "big": BIG + "edited"})
    assert result.state == (await thread.load()).state == expected.state


async def test_what_a_subgraph_handed_back_is_whole_in_the_history(store, backend):
    thread = chain(Doc, sub=loop(lambda s, new: {"big": s["big"], "text": s["text"] + new})).thread("t", store)
    live = await streamed(thread, START)
    assert backend.bytes_written < len(BIG) + STEPS * 3_000
    assert seen(await thread.history()) == seen(live) and len(live[0].update) == STEPS
    assert [change.update for change in await thread.history(subgraphs=True)] == [*live[0].update, live[0].update]


@pytest.mark.parametrize("write", [lambda text: {"text": text}, lambda text: ag.overwrite(Inner(text=text))])
async def test_a_channel_costs_what_changed_in_it(write, store, backend):
    thread = loop(lambda s, new: {"inner": write(s.inner.text + new)}, Channels).thread("t", store)
    live = await streamed(thread, {"inner": {"text": BIG}})
    assert backend.bytes_written < len(BIG) + STEPS * 1_600
    assert seen(await thread.history()) == seen(live)


async def test_edits_and_later_input_cost_what_they_changed(store, backend):
    thread, text = chain(Doc, a=lambda state: None).thread("t", store), BIG
    for n in range(STEPS):
        text += piece(n)
        await (thread.update if n % 2 else thread.run)({"text": text})
    assert backend.bytes_written < len(BIG) + STEPS * 1_800
    assert (await thread.history())[-1].update == {"text": text}


async def test_putting_branches_in_order_costs_what_they_added(store, backend, autojump_clock):
    def adds(seconds):
        async def node(state):
            await trio.sleep(seconds)
            return {"added": piece(state["n"] * 2 + seconds)}

        return node

    graph = ag.Graph(Doc, isolation="branch")
    for name, node in {"fork": lambda s: {"n": s["n"] + 1}, "a": adds(2), "b": adds(1), "join": lambda s: None}.items():
        graph.add_node(name, node)
    for source, target in [(ag.START, "fork"), ("fork", "a"), ("fork", "b"), ("a", "join"), ("b", "join")]:
        graph.add_edge(source, target)
    graph.add_conditional_edges("join", lambda s: "fork" if s["n"] < 30 else ag.END, ["fork", ag.END])
    thread = graph.compile().thread("t", store)
    live = await streamed(thread, {"n": 0, "added": BIG})
    assert backend.bytes_written < len(BIG) + 30 * 6_000
    assert seen(await thread.history()) == seen(live)


@pytest.mark.parametrize(
    ("write", "steps", "start"),
    [(WRITES["str added"], 400, {}), (lambda state, new: state, 50, {"big": BIG * 5})],
    ids=["400 additions of 1 kB", "the whole state 50 times"],
)
async def test_a_sqlite_store_stays_under_4_mb(write, steps, start, tmp_path):
    async with ag.open_store(f"sqlite:///{tmp_path}/runs.db") as store:
        await loop(write, steps=steps).thread("t", store).run({"n": 0, **start})
    assert sum(file.stat().st_size for file in tmp_path.glob("runs.db*")) < 4_000_000


async def test_a_load_builds_a_growing_string_once(store, monkeypatch):
    thread = loop(WRITES["longer str"]).thread("t", store)
    await thread.run({**START, "text": BIG})
    calls, with_tails = [], patch._with_tails
    monkeypatch.setattr(patch, "_with_tails", lambda *args: calls.append(args) or with_tails(*args))
    assert (len((await thread.load()).state["text"]), len(calls)) == (len(BIG) + STEPS * 1_000, 1)


async def test_an_opaque_value_that_was_changed_in_place_is_stored_in_its_update(store):
    @ag.state
    class Held:
        items: list[str] = ag.field(factory=list, opaque=True)

    def grow(state):
        state.items.append("more")
        return {"items": state.items}

    thread = chain(Held, grow=grow).thread("t", store)
    await thread.run({"items": [BIG]})
    assert (await thread.history())[0].update == {"items": [BIG, "more"]}


@pytest.mark.parametrize("seed", range(20))
async def test_random_rewrites_read_back_whole(seed, store, either_way):
    rng = random.Random(seed)

    def changed(value, depth=0):
        if isinstance(value, str) and rng.random() < 0.9:
            keep = rng.choice([len(value), rng.randrange(len(value) + 1)])
            return value[:keep] + rng.choice(["", "é\ud800", BIG[:400]])
        if isinstance(value, list) and rng.random() < 0.9:
            kept = [changed(item, depth + 1) if rng.random() < 0.3 else item for item in value[rng.randrange(2) :]]
            return [*kept, changed(None, depth + 1)][:6]
        if isinstance(value, dict) and rng.random() < 0.9:
            return {key: changed(value.get(key), depth + 1) for key in rng.sample(["a", "b", 1], rng.randint(2, 3))}
        return rng.choice([piece(rng.randrange(3)), 1, *([[piece(0)] * 2, {"a": piece(1)}] if depth < 3 else [])])

    inner = loop(lambda state, _: {"big": changed(state["big"])}, steps=25)
    thread = (inner if seed % 2 else build({"sub": inner}, ">sub", Doc)).thread("t", store)
    live = await streamed(thread, {"n": 0, "big": {"a": [piece(0)], "b": piece(1)}})
    assert repr(seen(await thread.history())) == repr(seen(live))


async def test_parallel_subgraphs_do_not_store_again_a_string_that_they_inherit(store, backend):
    graph = ag.Graph(Doc, isolation="branch").add_node("sub", chain(Doc, add=lambda state: {"added": "more"}))
    graph.add_node("quick", lambda state: {"added": "first"}).add_edge(ag.START, "quick")
    graph.add_conditional_edges(ag.START, lambda state: [ag.Send("sub")] * 20, ["sub"])
    thread = graph.compile().thread("t", store)
    result = await thread.run({"added": BIG})
    assert backend.bytes_written < 1.2 * len(BIG) and (await thread.load()).state == result.state
