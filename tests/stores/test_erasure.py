"""Deleting a thread gives its space back, and its text is gone."""

import random
import shutil
import sqlite3
from contextlib import closing

import pytest
import trio

import actorgraph as ag
from actorgraph.stores import open_backend
from tests.stores.support import contents, summary
from tests.stores.test_damage import RELEASED

app = ag.Graph().add_node("a", lambda state: {"n": 1}).add_edge(ag.START, "a").compile()


def stored(folder):
    return b"".join(str(path).encode() + (data or b"") for path, data in contents(folder).items())


@pytest.mark.parametrize("kind", ["file", "sqlite", "released sqlite"])
async def test_deleting_every_thread_shrinks_the_store_and_leaves_no_text(kind, request, tmp_path):
    if kind == "released sqlite":
        shutil.copy(RELEASED, tmp_path / "store.db")
    async with ag.open_store(request.getfixturevalue(f"{kind.split()[-1]}_url")) as store:
        for number in range(20):
            text = random.Random(number).randbytes(1000).hex() + "SECRET"
            await app.thread(f"SECRET{number}", store).run({"text": text * 500}, metadata={"who": "SECRET"})
        assert len(stored(tmp_path)) > 20_000_000
        for info in await store.threads():
            await store.thread(info.id).delete()
        assert b"SECRET" not in stored(tmp_path)
        assert len(stored(tmp_path)) < 200_000


async def test_one_threads_text_goes_from_among_the_others_in_sqlite(sqlite_url, tmp_path):
    rng = random.Random(1)
    names = [f"<{number}>" for number in range(40)]
    async with ag.open_store(sqlite_url) as store:
        for name in rng.choices(names, k=200):
            text = f"text{name}" * rng.choice([1, 20, 900])
            await app.thread(name, store).run({"text": text}, metadata={"who": f"text{name}"})
        for name in (deleted := rng.sample(names, 30)):
            await store.thread(name).delete()
            # A stray copy is of part of one page.
            assert stored(tmp_path).count(f"text{name}".encode()) * len(f"text{name}") < 4096
    assert not any(f"text{name}".encode() in stored(tmp_path) for name in deleted)


async def test_the_stray_copies_that_sqlite_leaves_of_small_rows_go_when_the_store_closes(sqlite_url, tmp_path):
    rng = random.Random(2)
    names = [f"<{number}>" for number in range(600)]

    async def write(name):
        lease = await backend.acquire(name, 600)
        for position in range(8):
            described = summary(rng.choice(["done", "paused"]), who=name * rng.randrange(1, 18))
            await backend.append(name, lease, position, name.encode() * rng.choice([5, 50, 150]), described)
        if int(name[1:-1]) % 3:
            await backend.delete(name, lease)

    async with open_backend(sqlite_url) as backend, trio.open_nursery() as nursery:
        for name in names:
            nursery.start_soon(write, name)
    data = stored(tmp_path)
    assert [name for name in names if name.encode() * 2 in data] == names[::3]


async def test_a_reader_of_sqlite_delays_the_erasure_but_not_the_delete(sqlite_url, tmp_path):
    async with ag.open_store(sqlite_url) as store:
        await app.thread("t", store).run({"text": "SECRET"})
        with closing(sqlite3.connect(tmp_path / "store.db")) as reader:
            reader.executescript("BEGIN; SELECT * FROM threads")
            await store.thread("t").delete()
        assert await store.threads() == []
    assert b"SECRET" not in stored(tmp_path)


async def test_redis_keeps_no_trace_of_a_deleted_thread(redis_server, redis_url):
    async with ag.open_store(redis_url) as store:
        await app.thread("t", store).run({})
        await store.thread("t").delete()
    with redis_server.client(redis_url) as client:
        assert sorted(client.keys()) == [b"actorgraph:index", b"actorgraph:store", b"actorgraph:unindexed"]
        assert client.zrange("actorgraph:index", 0, -1) == client.zrange("actorgraph:unindexed", 0, -1) == [b""]
