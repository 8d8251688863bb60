"""Random graphs reload as they ran, and damaged records give only StoreError."""

import random
from collections.abc import Mapping, Sequence, Set
from contextlib import suppress
from typing import Any

import attrs
import pytest
import trio

import actorgraph as ag
from actorgraph._journal import records
from tests.threads.support import answering, asks, build, chain, finish, says, seen

pytestmark = pytest.mark.usefixtures("either_way")


@ag.state
class Inner:
    count: int = ag.field(reducer=ag.add)
    items: list[str] = ag.field(reducer=ag.gather)


@ag.state
class Mixed:
    log: Sequence[str] = ag.field(reducer=ag.gather)
    tags: Set[str] = ag.field(reducer=ag.union)
    tree: Mapping[str, Any] = ag.field(reducer=ag.deep_merge)
    inner: Inner = ag.channel()
    last: tuple[str, int] | None = ag.field(default=None, on_conflict="last")
    recent: list[str] = ag.field(reducer=ag.append_last(3))
    rows: Sequence[dict] = ag.field(reducer=ag.upsert(key="id"), on_conflict="last")


def timeless(state):
    return state.log, state.tags, state.tree, state.inner


def random_node(rng, name, goto, prefix):
    asking, seconds = rng.random() < 0.25, [rng.random() for _ in range(7)]

    async def node(state, ctx):
        word = f"{prefix}{name}{[value for value in ctx.inputs if value is not None]}"
        await trio.sleep(seconds[len(word) % 7])
        if asking:
            await ctx.interrupt("ok", word)
        update = {
            "log": [word],
            "tags": {name},
            "inner": {"count": 1, "items": [name]},
            "last": (name, len(word)),
            "recent": word,
            "rows": [{"id": name, "word": word}],
            "tree": {"shared": {}},
        }
        return ag.Command(update=update, goto=goto, value=name)

    return node


def random_app(rng, prefix=""):
    """Forks, joins, Sends, subgraphs and questions, inside a loop of two laps."""
    names = [f"n{i}" for i in range(rng.randint(2, 3 if prefix else 5))]
    graph, fed = ag.Graph(Mixed), set()
    for index, name in enumerate(names):
        later = rng.sample(names[index + 1 :], min(len(names) - index - 1, rng.randint(0, 2)))
        sends = later and rng.random() < 0.3
        options = {"join": rng.choice(["each", None, None, None])}
        options = {key: value for key, value in options.items() if value}
        fed.update(later)
        if sends:
            goto = [ag.Send(target, i) for target in later for i in range(2)]
            graph.add_node(name, random_node(rng, name, goto, prefix), destinations=later, **options)
            continue
        nested = not prefix and rng.random() < 0.2
        graph.add_node(name, random_app(rng, name) if nested else random_node(rng, name, None, prefix), **options)
        for target in later or ["tail"]:
            graph.add_edge(name, target)
    key = f"lap{prefix}"

    async def head(state):
        return None if prefix else {"tree": {key: state.tree.get(key, 0) + 1}}

    graph.add_node("head", head)
    graph.add_node("tail", says("tail"))
    graph.add_edge(ag.START, "head")
    for name in [name for name in names if name not in fed]:
        graph.add_edge("head", name)
    graph.add_conditional_edges("tail", lambda s: "head" if s.tree.get(key, 2) < 2 else ag.END, ["head", ag.END])
    return graph.compile()


async def unbroken(app):
    async with app.start() as run:
        while (result := await run.wait()).status == "paused":
            await run.answer(result.interrupts[0].id, True)
    return result


@pytest.mark.parametrize("seed", range(15))
async def test_a_random_graph_stopped_at_random_reloads_as_it_ran(seed, store, autojump_clock):
    rng, live = random.Random(seed), []

    class Observer(ag.Middleware):
        def on_commit(self, run, change):
            if not change.path:
                live.append(change)

    app = random_app(rng)
    thread, input = app.using(Observer()).thread("t", store), None
    while True:
        with trio.move_on_after(rng.uniform(0.5, 4)):
            await thread.run(input)
        snapshot = await thread.load()
        assert (snapshot.seq, snapshot.state) == ((live[-1].seq, live[-1].after) if live else (0, Mixed()))
        if snapshot.status == "done":
            break
        input = ag.Resume(dict(list(answering(snapshot).items())[rng.randint(0, 1) :: 2]))
    assert seen(await thread.history()) == seen(live)
    assert [len(change.after["log"]) for change in await store.thread("t").history()] == [
        len(change.after.log) for change in live
    ]
    expected = timeless((await unbroken(app)).state)
    assert timeless(snapshot.state) == expected
    change = rng.choice(live)
    assert (await thread.load(at=change.seq)).state == change.after
    assert timeless((await finish(await thread.fork("u", at=change.seq))).state) == expected


def damage(rng, found, foreign):
    at = rng.randrange(len(found) - 1)
    record, offset = found[at], rng.randrange(len(found[at]))
    choices = [
        [record[:offset] + bytes([record[offset] ^ 1 << rng.randrange(8)]) + record[offset + 1 :], found[at + 1]],
        [record[:offset], found[at + 1]],
        [record + b"\n", found[at + 1]],
        [rng.randbytes(len(record)), found[at + 1]],
        [found[at + 1], record],
        [found[at + 1]],
        [record, record, found[at + 1]],
        [foreign[at], found[at + 1]],
    ]
    return [*found[:at], *rng.choice(choices), *found[at + 2 :]]


async def plant(backend, found, summary):
    await backend.delete("bad", await backend.acquire("bad", 10))
    lease = await backend.acquire("bad", 10)
    for position, record in enumerate(found):
        await backend.append("bad", lease, position, record, summary)
    await backend.release("bad", lease)


async def test_damaged_records_give_only_store_error(store, backend):
    rng = random.Random(1)
    app = build({"a": says("a"), "sub": chain(x=says("x"), y=asks()), "j": says("j")}, ">a >sub a>j sub>j")
    for id in ("t", "other"):
        await app.thread(id, store).run({"text": id})
    found, foreign = await backend.read("t", 0, 99), await backend.read("other", 0, 99)
    summary, good = (await backend.head("t")).summary, await app.thread("t", store).load()
    history, thread = seen(await app.thread("t", store).history()), app.thread("bad", store)
    for _ in range(150):
        await plant(backend, damage(rng, found, foreign * 2), summary)
        with pytest.raises(ag.StoreError, match="damaged"):
            await thread.fork("copy")
        # A fork reads every record. The others begin at a snapshot, so they may never meet the damage.
        with suppress(ag.StoreError):
            assert seen(await thread.history()) == history
        with suppress(ag.StoreError):
            assert await thread.load() == attrs.evolve(good, id="bad")
    for at in range(0, len(summary), 5):
        await plant(backend, found, summary[:at] + bytes([summary[at] ^ 1]) + summary[at + 1 :])
        for call in (thread.load, thread.resume):
            with pytest.raises(ag.StoreError, match="damaged"):
                await call()
        (listed,) = await store.threads(status="failed")
        assert listed.id == "bad" and "damaged" in listed.error
    await thread.delete()
    assert len(await store.threads()) == 2


async def test_a_newer_format_is_refused_by_name(store, monkeypatch):
    thread = chain(a=says("a")).thread("t", store)
    with monkeypatch.context() as patch:
        patch.setattr(records, "FORMAT", 3)
        await thread.run()
    with pytest.raises(ag.StoreError, match=r"format version 3.*Upgrade"):
        await thread.load()
