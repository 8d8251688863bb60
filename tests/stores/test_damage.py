"""Flipped bits in the files of a local store give the true state or a `StoreError`."""

import os
import random
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
import trio

import actorgraph as ag
from actorgraph.stores import open_backend
from tests.server.support import serving
from tests.stores.support import Counts, counter, create, fill, read_all

# For a longer search, set ACTORGRAPH_FLIPS to a greater number.
FLIPS = int(os.environ.get("ACTORGRAPH_FLIPS", "50"))
RUNS = {"a": 1, "b": 2, "c": 3}  # Ids that are one bit apart.
RELEASED = Path(__file__).parents[1] / "threads/fixtures/v1/store.db"


@pytest.fixture(autouse=True)
def no_pauses(monkeypatch):
    monkeypatch.setattr("time.sleep", lambda _: None)


async def populate(url):
    async with ag.open_store(url) as store:
        for id, runs in {"deleted": 4, **RUNS}.items():
            for _ in range(runs):
                await counter.thread(id, store).run({})
        await store.thread("deleted").delete()
        await store.thread("c").prune(keep=2)


def flip(path, bit):
    data = bytearray(path.read_bytes())
    data[bit // 8] ^= 1 << bit % 8
    path.write_bytes(data)


async def observe(url):
    """What each use of the store gives, leaving out those that raise `StoreError`."""
    seen = {}

    async def note(key, call, view):
        try:
            seen[key] = view(await call)
        except ag.ThreadNotFound:
            seen[key] = "not found"
        except ag.StoreError:
            pass

    def listing(infos):
        return [(info.id, "done" if "damaged" in (info.error or "") else info.status) for info in infos]

    def changes(history):
        return [(change.seq, change.after) for change in history]

    try:
        async with ag.open_store(url) as store:
            await note("list", store.threads(), listing)
            for id in ("new", *RUNS, "deleted"):
                thread = counter.thread(id, store)
                await note((id, "load"), thread.load(), lambda found: (found.state, found.status, found.seq))
                await note((id, "history"), thread.history(), changes)
                await note((id, "run"), thread.run({}), lambda result: result.state)
                # A run that fails may or may not have committed, but it must not take the thread back.
                await note((id, "again"), thread.load(), lambda found: found.state["n"])
                if (id, "run") not in seen and seen.get((id, "again")) == RUNS.get(id, "not found"):
                    del seen[id, "again"]
                if (id, "run") not in seen and id not in RUNS and seen.get((id, "again")) == 0:
                    del seen[id, "again"]
    except ag.StoreError:
        assert not seen
    return seen


def bits_in_use(path):
    """Leaves out long runs of zeros, which are most of a small SQLite file."""
    data = path.read_bytes()
    return [bit for at in range(len(data)) if any(data[max(at - 4, 0) : at + 5]) for bit in range(8 * at, 8 * at + 8)]


def bits_of_structure(path):
    """The bits of a SQLite file that no record's checksum covers."""
    data = path.read_bytes()
    covered = set()
    with closing(sqlite3.connect(path)) as db:
        for (blob,) in db.execute("SELECT record FROM records UNION SELECT summary FROM threads"):
            covered.update(range(data.find(blob), data.find(blob) + len(blob)))
        for (text,) in db.execute("SELECT CAST(sql AS BLOB) FROM sqlite_master WHERE sql IS NOT NULL"):
            covered.update(range(data.find(text), data.find(text) + len(text)))
    return [bit for bit in bits_in_use(path) if bit // 8 not in covered]


@pytest.mark.parametrize(
    ("form", "bits"),
    [("file://{}/store", bits_in_use), *(("sqlite:///{}/store.db", bits) for bits in (bits_in_use, bits_of_structure))],
    ids=["files", "sqlite", "sqlite structure"],
)
async def test_a_flipped_bit_gives_the_true_state_or_a_store_error(form, bits, tmp_path):
    sound, copy = tmp_path / "sound", tmp_path / "copy"
    sound.mkdir()
    await populate(form.format(sound))
    truth = await observe(form.format(shutil.copytree(sound, copy)))
    assert len(truth) == 21
    files = sorted(path for path in sound.rglob("*") if path.is_file())
    places = [(path.relative_to(sound), bit) for path in files for bit in bits(path)]
    wrong, refusals = [], 0
    for path, bit in random.Random(12).sample(places, min(FLIPS, len(places))):
        shutil.rmtree(copy)
        flip(shutil.copytree(sound, copy) / path, bit)
        seen = await observe(form.format(copy))
        refusals += len(seen) < len(truth)
        wrong += [(str(path), bit, key, found) for key, found in seen.items() if found != truth[key]]
    print(
        *wrong,
        f"{form}: {min(FLIPS, len(places))} of {len(places)} bits, {refusals} refused, {len(wrong)} wrong",
        sep="\n",
    )
    assert wrong == []
    assert refusals


@pytest.mark.parametrize(
    "change",
    [
        *("next = next - 2", "next = 0", "next = -next", "next = ''", "first = first + 1"),
        "expires = summary, summary = x''",
    ],
)
async def test_a_wrong_row_in_sqlite_fails_that_thread_alone(change, sqlite_url, tmp_path):
    await populate(sqlite_url)
    with closing(sqlite3.connect(tmp_path / "store.db", isolation_level=None)) as db:
        db.execute(f"UPDATE threads SET {change} WHERE name = 'b'")
    await check_only_b_is_damaged(sqlite_url)


async def test_a_thread_that_has_lost_its_summary_does_not_start_afresh(sqlite_url, tmp_path):
    await populate(sqlite_url)
    with closing(sqlite3.connect(tmp_path / "store.db", isolation_level=None)) as db:
        db.execute("UPDATE threads SET summary = x'' WHERE name = 'b'")
    await check_only_b_is_damaged(sqlite_url)


async def check_only_b_is_damaged(url):
    async with ag.open_store(url) as store:
        thread = counter.thread("b", store)
        for use in (thread.load, thread.history, lambda: thread.run({}), thread.load):
            with pytest.raises(ag.StoreError, match="damaged"):
                await use()
        infos = await store.threads()
        assert [(info.id, info.status) for info in infos] == [("a", "done"), ("b", "failed"), ("c", "done")]
        assert "damaged" in infos[1].error
        assert [info.id for info in await store.threads(after="a", limit=1)] == ["b"]
        assert (await counter.thread("c", store).run({})).state["n"] == 4
        await thread.delete()
        assert [info.id for info in await store.threads()] == ["a", "c"]


def folder_of_b(tmp_path):
    return next(label.parent for label in tmp_path.glob("store/threads/*/label") if label.read_bytes().endswith(b"b"))


@pytest.mark.parametrize(("name", "byte"), [("label", 0), ("label", 2), ("label", 13), ("label", 21), ("*.log", 3)])
async def test_a_damaged_thread_in_a_file_store_is_listed_as_failed_by_its_id(name, byte, file_url, tmp_path):
    await populate(file_url)
    flip(next(folder_of_b(tmp_path).glob(name)), 8 * byte)
    await check_only_b_is_damaged(file_url)


async def leave_stopped(store, id):
    """Start a run of a graph like `counter`, and cancel it in its turn."""

    async def hang(state):
        scope.cancel()
        await trio.sleep_forever()

    app = ag.Graph(Counts).add_node("count", hang).add_edge(ag.START, "count").compile()
    with trio.CancelScope() as scope:
        await app.thread(id, store).run({})
    assert (await store.thread(id).info()).status == "stopped"


@pytest.mark.parametrize("name", ["label", "*.log"])
async def test_a_host_recovers_and_a_server_starts_beside_a_damaged_thread(name, file_url, tmp_path):
    await populate(file_url)
    flip(next(folder_of_b(tmp_path).glob(name)), 24)
    async with ag.open_store(file_url) as store:
        await leave_stopped(store, "d")
        async with ag.open_host(store) as host:
            (run,) = await host.recover(counter)
            assert (await run.wait()).state["n"] == 1
    async with serving([counter], store=file_url) as client:
        threads = f"/graphs/{counter.name}/threads"
        assert (await client.get(threads)).status_code == (await client.get(f"{threads}/d")).status_code == 200
        assert "damaged" in (await client.get(f"{threads}/b")).text


async def test_a_thread_that_redis_has_evicted_is_listed_as_failed(redis_server, redis_url):
    await populate(redis_url)
    with redis_server.client(redis_url) as client:
        client.delete("actorgraph:thread:b")
    await check_only_b_is_damaged(redis_url)


async def test_a_fleets_log_that_redis_has_evicted_is_not_listed_as_a_thread(redis_server, redis_url):
    await populate(redis_url)
    async with open_backend(redis_url) as backend:
        await fill(backend, [b"{}"], "\x1einbox:0")
    with redis_server.client(redis_url) as client:
        client.delete("actorgraph:thread:\x1einbox:0")
    async with ag.open_store(redis_url) as store:
        (first,) = await store.threads(limit=1)
        assert [info.id for info in await store.threads(after=first.id)] == ["b", "c"]


async def test_a_folder_whose_id_is_lost_or_that_was_renamed_is_listed_as_failed(file_url, tmp_path):
    await populate(file_url)
    folder = folder_of_b(tmp_path).rename(tmp_path / "store/threads/renamed")
    for id in ("b", "renamed"):
        async with ag.open_store(file_url) as store:
            (info,) = await store.threads(status="failed")
        assert (info.id, str(folder) in info.error) == (id, True)
        (folder / "label").write_bytes(b"")


async def test_a_thread_that_an_index_has_lost_does_not_start_afresh(sqlite_url, tmp_path):
    await create(sqlite_url, [b"x"])
    path = tmp_path / "store.db"
    sound = path.read_bytes()
    with closing(sqlite3.connect(path)) as db:
        pages = db.execute("SELECT rootpage FROM sqlite_master WHERE tbl_name = 'threads' AND rootpage").fetchall()
    for (page,) in pages:
        path.write_bytes(sound)
        flip(path, 8 * (4096 * (page - 1) + 4))  # The page's count of cells goes from 1 to 0.
        async with open_backend(sqlite_url) as backend:
            for use in (backend.head("t"), backend.heads(None, 5), read_all(backend), backend.acquire("t", 60)):
                with pytest.raises(ag.StoreError, match="damaged"):
                    await use


async def test_a_flipped_bit_in_a_tables_definition_does_not_hide_its_threads(sqlite_url, tmp_path):
    await create(sqlite_url, [b"x"])
    path = tmp_path / "store.db"
    flip(path, 8 * path.read_bytes().index(b"PRIMARY KEY"))  # `id` becomes a column like any other, and NULL.
    with pytest.raises(ag.StoreError, match="damaged"):
        async with open_backend(sqlite_url):
            pass


async def test_a_released_sqlite_store_that_is_read_only_can_be_read(sqlite_url, tmp_path, monkeypatch):
    shutil.copy(RELEASED, tmp_path / "store.db")
    connect = sqlite3.connect
    with monkeypatch.context() as patch:  # File permissions would not stop root.
        patch.setattr(sqlite3, "connect", lambda path, **options: connect(f"file:{path}?mode=ro", uri=True, **options))
        async with ag.open_store(sqlite_url) as store:
            infos = await store.threads()
            assert await store.thread(infos[0].id).history()
    assert (tmp_path / "store.db").read_bytes() == RELEASED.read_bytes()
    async with ag.open_store(sqlite_url) as store:
        assert await store.threads() == infos


async def test_a_lost_summary_is_noticed_when_the_thread_ends_with_a_snapshot(sqlite_url, tmp_path):
    graph = ag.Graph().add_node("a", lambda state: {"text": "x" * 100_000}).add_edge(ag.START, "a")
    app = graph.add_node("b", lambda state: {"n": 1}).add_edge("a", "b").compile()
    async with ag.open_store(sqlite_url) as store:
        thread = app.thread("t", store)
        await thread.run({})
        await thread.update({"more": "y" * 300_000})
    with closing(sqlite3.connect(tmp_path / "store.db", isolation_level=None)) as db:
        db.execute("UPDATE threads SET summary = x''")
    async with ag.open_store(sqlite_url) as store:
        with pytest.raises(ag.StoreError, match="damaged"):
            await app.thread("t", store).run({})
