"""Listing threads through each store's index."""

import random
import shutil
import sqlite3
from contextlib import closing
from datetime import UTC, datetime
from decimal import Decimal

import attrs
import pytest

import actorgraph as ag
from actorgraph.stores import open_backend
from actorgraph.testing import check_backend
from tests.stores.support import counter, counting_heads, ids, put, summary
from tests.stores.test_damage import flip

STATUSES = ["running", "done", "paused", "cancelled", "failed", "stopped"]


class Released:
    """A backend with only the methods of the released protocol."""

    def __init__(self, inner):
        self.inner = inner

    def __getattr__(self, name):
        if name == "find_heads":
            raise AttributeError(name)
        return getattr(self.inner, name)


class Reversing:
    """Changes summaries, and forwards every name that it does not know."""

    def __init__(self, inner):
        self.inner = inner

    def __getattr__(self, name):
        return getattr(self.inner, name)

    async def append(self, thread, lease, position, record, summary):
        await self.inner.append(thread, lease, position, record, summary and summary[::-1])

    async def head(self, thread):
        head = await self.inner.head(thread)
        return head and attrs.evolve(head, summary=head.summary[::-1])

    async def heads(self, after, limit):
        return [attrs.evolve(head, summary=head.summary[::-1]) for head in await self.inner.heads(after, limit)]


async def paged(store, size, **filters):
    found = []
    while page := await store.threads(after=found[-1] if found else None, limit=size, **filters):
        found += page
    return found


async def test_any_listing_gives_what_filtering_all_threads_gives(store_url):
    rng = random.Random(3)
    async with open_backend(store_url) as backend, ag.open_store(backend) as store:
        for _ in range(70):
            id, due = rng.choice("aBé\x1f") + str(rng.randrange(12)), rng.choice([None, -1.0, 0.0, 2.5, 7.0])
            facts = {"graph": rng.choice("gh"), "updated": rng.randrange(1, 5), "due": due, "team": rng.randrange(2)}
            await put(backend, id, summary(rng.choice(STATUSES), **facts))
        await backend.acquire((await store.threads(status="stopped"))[0].id, 60)
        everything = await store.threads()
        choices = {
            "status": (STATUSES, lambda info, status: info.status == status),
            "graph": ("gh", lambda info, graph: info.graph == graph),
            "metadata": ([{"team": 1}], lambda info, _: info.metadata["team"]),
            "due_before": ([0, 2.5, float("inf")], lambda info, time: info.due is not None and info.due <= time),
            "updated_since": ([2, 3], lambda info, time: info.updated >= time),
            "updated_before": ([3, 4], lambda info, time: info.updated < time),
        }
        orders = {"id": lambda info: 0, "newest": lambda info: -info.updated, "due": lambda info: info.due}
        for _ in range(80):
            filters = {name: rng.choice(choices[name][0]) for name in rng.sample(sorted(choices), rng.randrange(4))}
            order = rng.choice(sorted(orders))
            kept = [info for info in everything if all(choices[k][1](info, v) for k, v in filters.items())]
            expected = sorted((info for info in kept if orders[order](info) is not None), key=orders[order])
            assert await paged(store, rng.choice([2, 7]), order=order, **filters) == expected, (order, filters)
            async with ag.open_store(Released(backend)) as scanning:
                assert await paged(scanning, 15, order=order, **filters) == expected


async def test_metadata_is_found_by_equality_however_it_is_spelled(store_url):
    long = "x" * 40  # Its second use in a summary is stored as a reference to the first.
    values = [7, 7.0, Decimal(7), 70, 7.5, -7, "7", 'é"\\', "\ud800", long, None, [7]]
    values += [1, 1.0, True, 0, -0.0, False, 10**16, 1e16]
    async with open_backend(store_url) as backend, ag.open_store(backend) as store:
        for at, value in enumerate(values):
            await put(backend, f"a{at:02}", summary("done", key=value))
            await put(backend, f"b{at:02}", summary("done", first=value, key=value, last=7))
        for value in values:
            expected = [f"{kind}{at:02}" for kind in "ab" for at, other in enumerate(values) if other == value]
            for filters in ({}, {"status": "done"}):
                assert [info.id for info in await paged(store, 4, metadata={"key": value}, **filters)] == expected


@pytest.mark.parametrize("kind", ["sqlite", "postgres"])
@pytest.mark.parametrize("filters", [{}, {"order": "newest"}])
async def test_a_listing_by_metadata_leaves_other_threads_in_the_database(kind, filters, request):
    async with open_backend(request.getfixturevalue(f"{kind}_url")) as backend, ag.open_store(backend) as store:
        for tenant in (7, 70, "acme", "acme2"):
            await put(backend, str(tenant), summary("done", tenant=tenant))
        with counting_heads() as read:
            assert [await ids(store, metadata={"tenant": each}, **filters) for each in (7, "acme")] == [["7"], ["acme"]]
        assert read == ["7", "acme"]


async def test_recovery_and_timers_read_no_finished_thread(store_url):
    async with open_backend(store_url) as backend, ag.open_store(backend) as store:
        for id in ("done", "stopped", "soon", "later"):
            await put(backend, id, summary("running"))
        await put(backend, "done", summary("done"))
        await put(backend, "soon", summary("paused", due=5))
        await put(backend, "later", summary("paused", due=50))
        with counting_heads() as read:
            assert await ids(store, status="stopped", graph="g") == ["stopped"]
            assert await ids(store, due_before=10, graph="g", order="due") == ["soon"]
            assert await ids(store, status="stopped", graph="other") == []
        assert read == ["stopped", "soon"]


async def test_the_newest_threads_come_first_and_paging_survives_a_change(store_url):
    async with ag.open_store(store_url) as store:
        for id in "cadb":
            await counter.thread(id, store).run({})
        page = await store.threads(order="newest", limit=2)
        assert [info.id for info in page] == ["b", "d"]
        await store.thread("d").delete()
        assert await ids(store, order="newest", after=page[-1]) == ["a", "c"]
        assert await ids(store, updated_before=datetime.now(UTC), after="a") == ["b", "c"]


@pytest.mark.parametrize(
    ("filters", "error", "says"),
    [
        ({"order": "oldest"}, ValueError, "order must be"),
        ({"order": "newest", "after": "a"}, TypeError, "last ThreadInfo"),
        ({"due_before": datetime(2030, 1, 1)}, ValueError, "time zone"),
        ({"updated_since": float("nan")}, ValueError, "Unix time"),
        ({"updated_before": "yesterday"}, ValueError, "Unix time"),
        ({"graph": counter}, TypeError, "app.name"),
    ],
)
async def test_a_bad_filter_is_refused(filters, error, says):
    async with ag.open_store("memory://") as store:
        with pytest.raises(error, match=says):
            await store.threads(**filters)


@pytest.mark.parametrize("wrapper", [Released, Reversing])
async def test_a_backend_of_the_released_protocol_conforms_and_is_scanned(wrapper, autojump_clock):
    async with open_backend("memory://") as inner, ag.open_store(wrapper(inner)) as store:
        await check_backend(lambda: wrapper(inner))
        await counter.thread("t", store).run({})
        assert await ids(store, status="done", order="newest") == ["t"]


async def test_an_index_that_does_not_describe_its_backends_threads_is_told_so(autojump_clock):
    class Forwarding(Reversing):
        async def find_heads(self, query):
            return await self.inner.find_heads(query)

    async with open_backend("memory://") as inner:
        with pytest.raises(AssertionError, match="find_heads gives exactly"):
            await check_backend(lambda: Forwarding(inner))


async def populate(url):
    async with open_backend(url) as backend:
        for id in "abc":
            await put(backend, id, summary("paused", due=5, updated=ord(id)))


async def listings(url):
    async with ag.open_store(url) as store:
        queries = [{"status": "paused"}, {"graph": "g"}, {"due_before": 9}, {"order": "newest"}, {"order": "due"}]
        found = [await store.threads(**filters) for filters in queries]
    return [sorted((info.id, info.status) for info in infos) for infos in found]


ALL_PAUSED = [[(id, "paused") for id in "abc"]] * 5


async def test_a_flipped_bit_in_sqlites_index_hides_no_thread(sqlite_url, tmp_path):
    await populate(sqlite_url)
    path = tmp_path / "store.db"
    sound = path.read_bytes()
    with closing(sqlite3.connect(path)) as db:
        pages = db.execute("SELECT rootpage FROM sqlite_master WHERE tbl_name = 'entries'").fetchall()
    used = [at for (page,) in pages for at in range(4096 * (page - 1), 4096 * page) if sound[at]]
    rng, refusals = random.Random(5), 0
    for at in rng.sample(used, 60):
        path.write_bytes(sound)
        flip(path, 8 * at + rng.randrange(8))
        try:
            assert await listings(sqlite_url) == ALL_PAUSED
        except* ag.StoreError:
            refusals += 1
    assert refusals


async def test_sqlites_index_can_be_rebuilt_as_its_error_says(sqlite_url, tmp_path):
    await populate(sqlite_url)
    path = tmp_path / "store.db"
    with closing(sqlite3.connect(path)) as db:
        (page,) = db.execute("SELECT rootpage FROM sqlite_master WHERE name = 'entries_id_1'").fetchone()
    flip(path, 8 * (4096 * (page - 1) + 4))
    with pytest.raises(ag.StoreError, match="REINDEX") as refusal:
        await listings(sqlite_url)
    with closing(sqlite3.connect(path)) as db:
        db.executescript(str(refusal.value).split('"')[1])
    assert await listings(sqlite_url) == ALL_PAUSED


@pytest.mark.parametrize("key", ["index", "unindexed", "store"])
async def test_an_index_that_redis_has_evicted_is_rebuilt(key, redis_server, redis_url):
    await populate(redis_url)
    async with ag.open_store(redis_url) as store:
        with redis_server.client(redis_url) as client:
            client.delete(f"actorgraph:{key}")
        await counter.thread("d", store).run({})
        assert await ids(store, due_before=9) == ["a", "b", "c"]


async def test_a_file_stores_index_is_rebuilt_if_it_is_removed_or_a_name_is_damaged(file_url, tmp_path):
    await populate(file_url)
    shutil.rmtree(tmp_path / "store/index")
    assert await listings(file_url) == ALL_PAUSED
    marker = next(tmp_path.glob("store/index/*/*"))
    damaged = marker.rename(marker.with_name(marker.name.replace("_5.0_", "_7.0_")))
    assert await listings(file_url) == ALL_PAUSED
    assert marker.exists() and not damaged.exists()


async def test_a_marker_that_a_crash_left_behind_is_passed_over_and_removed(file_url, tmp_path):
    await populate(file_url)
    markers = list(tmp_path.glob("store/index/*/*"))
    async with open_backend(file_url) as backend, ag.open_store(backend) as store:
        await put(backend, "a", summary("done"))
        await store.thread("b").delete()
        for marker in markers:
            marker.touch()
        assert await ids(store, due_before=9, limit=1) == ["c"]
    assert sum(marker.exists() for marker in markers) == 1
    assert not list(tmp_path.glob("store/leases/*"))


@pytest.mark.parametrize("first_use", [{}, {"due_before": 9}, {"order": "newest"}])
async def test_a_damaged_thread_is_among_the_failed_once_any_listing_has_met_it(first_use, sqlite_url, tmp_path):
    await populate(sqlite_url)
    path = tmp_path / "store.db"
    with closing(sqlite3.connect(path)) as db:
        (stored,) = db.execute("SELECT summary FROM threads WHERE name = 'b'").fetchone()
    flip(path, 8 * (path.read_bytes().index(stored) + 20))
    async with ag.open_store(sqlite_url) as store:
        await store.threads(**first_use)
        assert await ids(store, status="failed") == ["b"]
        assert [info.id for info in await paged(store, 1, order="newest")] == ["c", "a", "b"]
