"""PostgreSQL takes the waiting requests of all threads in one statement, where each still succeeds or fails alone."""

import threading

import pytest
import trio
import trio.testing

import actorgraph as ag
from actorgraph.stores import Lease, _postgres, open_backend
from tests.stores.support import Proxy, counter, fill, ids, read_all, summary

NAMES = [f"t{number}" for number in range(10)]


@pytest.fixture(params=["postgres", "pgbouncer"])
def url(request):
    return request.getfixturevalue(f"{request.param}_url")


@pytest.fixture
def together(monkeypatch):
    """`await together(backend, calls)` makes the calls in one batch. It gives their results, or their errors."""
    run_batch, held, free = _postgres._PostgresDriver.run_batch, threading.Event(), threading.Event()

    def hold(driver, jobs):
        if jobs[0].work.thread == "hold":
            held.set()
            free.wait(60)
        run_batch(driver, jobs)

    async def make(backend, calls):
        results = [None] * len(calls)

        async def call(at, method, *arguments):
            try:
                results[at] = await method(*arguments)
            except ag.Error as error:
                results[at] = error

        held.clear(), free.clear()
        async with trio.open_nursery() as nursery:
            nursery.start_soon(backend.release, "hold", Lease(0))
            await trio.to_thread.run_sync(held.wait)
            for at, each in enumerate(calls):
                nursery.start_soon(call, at, *each)
            await trio.testing.wait_all_tasks_blocked()
            free.set()
        return results

    monkeypatch.setattr(_postgres._PostgresDriver, "run_batch", hold)
    return make


async def lease_all(backend, together):
    return dict(zip(NAMES, await together(backend, [(backend.acquire, name, 60) for name in NAMES]), strict=True))


def appends(backend, leases, position=0):
    return [(backend.append, name, lease, position, name.encode(), None) for name, lease in leases.items()]


async def test_leases_appends_and_releases_each_share_a_transaction(url, postgres_server, together):
    def transactions(table):
        with postgres_server.client(url) as client:
            return client.execute(f"SELECT DISTINCT xmin::text FROM actorgraph_{table}").rowcount

    async with open_backend(url) as backend:
        for position in (0, 1):  # The threads are new, and then they are not.
            leases = await lease_all(backend, together)
            assert (transactions("threads"), len(set(leases.values()))) == (1, len(NAMES))
            await together(backend, appends(backend, leases, position))
            assert transactions("records") == position + 1
            await together(backend, [(backend.release, *each) for each in leases.items()])
            assert transactions("threads") == 1
        assert [(head.end, head.leased_for) for head in await backend.heads(None, 99)] == [(2, 0)] * len(NAMES)


async def test_each_refusal_is_its_own(url, together):
    async with open_backend(url) as backend:
        leases = await lease_all(backend, together)
        lost = await backend.acquire("lost", 0)
        await backend.acquire("lost", 60)
        refused = {
            "taken by another holder": (backend.append, "lost", lost, 0, b"x", None),
            "ends at position 0": (backend.append, "t0", leases.pop("t0"), 1, b"x", None),
            "held by another run": (backend.acquire, "t1", 60),
        }
        stale = backend.release, "lost", lost
        results = await together(backend, [*refused.values(), stale, *appends(backend, leases)])
        assert all(text in str(error) for text, error in zip(refused, results, strict=False))
        assert results[3:] == [None] * (1 + len(leases))
        assert [head.thread for head in await backend.heads(None, 99)] == list(leases)
        with pytest.raises(ag.ThreadBusy):
            await backend.acquire("lost", 60)


async def test_of_two_requests_for_one_thread_only_one_succeeds(url, together):
    async with open_backend(url) as backend:
        results = await together(backend, [(backend.acquire, "t", 60)] * 2)
        [lease] = [each for each in results if not isinstance(each, ag.ThreadBusy)]
        results = await together(backend, [(backend.append, "t", lease, 0, record, None) for record in (b"a", b"b")])
        assert results.count(None) == 1
        assert await read_all(backend) == [(b"a", b"b")[results.index(None)]]


async def test_a_record_that_the_server_rejects_fails_no_other(url, postgres_server, together):
    async with open_backend(url) as backend:
        with postgres_server.client(url) as client:
            client.execute("ALTER TABLE actorgraph_records ADD CHECK (record <> 't3')")
        results = await together(backend, appends(backend, await lease_all(backend, together)))
        assert [name for name, error in zip(NAMES, results, strict=True) if error] == ["t3"]
        assert len(await backend.heads(None, 99)) == len(NAMES) - 1


async def test_a_locked_thread_holds_up_no_other(postgres_url, postgres_server, together):
    async with open_backend(postgres_url) as backend:
        leases = await lease_all(backend, together)
        async with trio.open_nursery() as nursery:
            with postgres_server.client(postgres_url) as client, client.transaction():
                client.execute("SELECT FROM actorgraph_threads WHERE name = 't0' FOR UPDATE")
                nursery.start_soon(together, backend, appends(backend, leases))
                await backend.wait("t9", 0, 60)
                await fill(backend, [b"x"], "later")
                assert await backend.head("t0") is None
        assert await read_all(backend, "t0") == [b"t0"]


async def test_a_batch_whose_reply_is_lost_takes_effect_once(postgres_url, together):
    with Proxy(postgres_url) as proxy:
        async with open_backend(proxy.url) as backend:
            proxy.lose_reply_to = b"t7"
            leases = await lease_all(backend, together)
            proxy.lose_reply_to = b"t7"
            assert await together(backend, appends(backend, leases)) == [None] * len(NAMES)
            assert [await read_all(backend, name) for name in NAMES] == [[name.encode()] for name in NAMES]
        assert proxy.lost == 2


async def test_an_append_with_no_summary_keeps_its_index_entry_beside_one_that_has_one(url, postgres_server, together):
    async with open_backend(url) as backend, ag.open_store(backend) as store:
        a, b = await backend.acquire("a", 60), await backend.acquire("b", 60)
        await backend.append("a", a, 0, b"x", summary("paused", due=5.0))
        await backend.append("b", b, 0, b"x", summary("paused", due=5.0))
        await together(
            backend, [(backend.append, "a", a, 1, b"", None), (backend.append, "b", b, 1, b"", summary("done"))]
        )
        with postgres_server.client(url) as client:
            assert client.execute("SELECT FROM actorgraph_threads WHERE indexed = sha256(summary)").rowcount == 2
        assert (await ids(store, status="paused", due_before=6), await ids(store, status="done")) == (["a"], ["b"])


async def test_stores_that_compete_for_the_same_threads_lose_no_run(url):
    async def run(store, name):
        while True:
            try:
                return await counter.thread(name, store).run({})
            except ag.ThreadBusy:
                await trio.sleep(0.01)

    async with ag.open_store(url) as one, ag.open_store(url) as other:
        async with trio.open_nursery() as nursery:
            for name, mirrored in list(zip(NAMES, reversed(NAMES), strict=True)) * 2:
                nursery.start_soon(run, one, name)
                nursery.start_soon(run, other, mirrored)
        assert [(await counter.thread(name, one).load()).state["n"] for name in NAMES] == [4] * len(NAMES)
