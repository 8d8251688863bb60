import os
import signal
import sqlite3
import threading
from contextlib import closing

import pytest
import trio
import trio.testing

from actorgraph import StoreError
from actorgraph.stores import open_backend
from tests.stores.support import fill, read_all


async def test_a_record_of_70_mib_comes_back(persistent_url):
    record = os.urandom(1 << 20) * 70
    async with open_backend(persistent_url) as backend:
        await fill(backend, [b"before", record, b"after"])
        assert [hash(found) for found in await read_all(backend)] == [hash(b"before"), hash(record), hash(b"after")]


async def test_500_waits_share_a_few_os_threads_and_see_another_writer(persistent_url):
    async with open_backend(persistent_url) as writer, open_backend(persistent_url) as reader:
        before = threading.active_count()
        woken = []

        async def wait(thread):
            await reader.wait(thread, 0, 1000)
            woken.append(thread)

        with trio.fail_after(60):
            async with trio.open_nursery() as nursery:
                for number in range(500):
                    nursery.start_soon(wait, f"t{number % 250}")
                await trio.testing.wait_all_tasks_blocked(0.002)
                assert threading.active_count() - before <= 5
                await fill(writer, [b"x"], "t7")
                while len(woken) < 2:
                    await trio.sleep(0.01)
                nursery.cancel_scope.cancel()
        assert woken == ["t7", "t7"]


async def test_a_store_call_takes_no_virtual_time(store_url, autojump_clock):
    with trio.fail_after(1):
        async with open_backend(store_url) as backend:
            await fill(backend, [b"x"] * 5)
            await backend.wait("t", 4, 100)
    assert trio.current_time() == 0


async def test_a_cancelled_append_either_returns_or_writes_nothing(store_url):
    async with open_backend(store_url) as backend:
        lease, end = await backend.acquire("t", 60), 0
        for attempt in range(40):
            with trio.move_on_after(attempt * 0.00002):
                await backend.append("t", lease, end, b"%d" % attempt, None)
                end += 1
            assert len(await read_all(backend)) == end


async def test_heads_come_in_code_point_order(store_url):
    threads = ["\x1fz", "B", "a", "a b", "a_b", "é", "\uffff", "\U0001f600"]
    async with open_backend(store_url) as backend:
        for thread in reversed(threads):
            await fill(backend, [b"x"], thread)
        assert [head.thread for head in await backend.heads(None, 100)] == threads
        assert [head.thread for head in await backend.heads("C", 2)] == ["a", "a b"]


async def test_sqlite_appends_share_a_commit_and_fail_alone(sqlite_url, tmp_path):
    failed = []

    async def append(thread, position):
        try:
            await backend.append(thread, leases[thread], position, b"x", None)
        except StoreError:
            failed.append(thread)

    async with open_backend(sqlite_url) as backend:
        leases = {str(number): await backend.acquire(str(number), 60) for number in range(100)}
        with closing(sqlite3.connect(tmp_path / "store.db", isolation_level=None)) as db:
            db.execute("PRAGMA wal_checkpoint(TRUNCATE)")
            db.execute("BEGIN IMMEDIATE")
            async with trio.open_nursery() as nursery:
                for thread in leases:
                    nursery.start_soon(append, thread, int(thread == "50"))
                await trio.testing.wait_all_tasks_blocked()
                db.execute("ROLLBACK")
            _, pages_written, _ = db.execute("PRAGMA wal_checkpoint").fetchone()
        assert failed == ["50"]
        assert len(await backend.heads(None, 1000)) == 99
        assert pages_written < 30


async def test_a_gap_is_an_error_in_every_database(
    sqlite_url, tmp_path, redis_server, redis_url, postgres_server, postgres_url
):
    for url in (sqlite_url, redis_url, postgres_url):
        async with open_backend(url) as backend:
            await fill(backend, [b"x"] * 5)
    with closing(sqlite3.connect(tmp_path / "store.db", isolation_level=None)) as db:
        db.execute("DELETE FROM records WHERE position IN (2, 4)")
    with redis_server.client(redis_url) as client:
        client.hdel("actorgraph:records:t", 2, 4)
    with postgres_server.client(postgres_url) as client:
        client.execute("DELETE FROM actorgraph_records WHERE position IN (2, 4)")
    for url in (sqlite_url, redis_url, postgres_url):
        async with open_backend(url) as backend:
            for start, missing in [(0, 2), (2, 2), (3, 4), (4, 4)]:
                with pytest.raises(StoreError, match=f"record {missing} is missing"):
                    await read_all(backend, start=start)


def test_ctrl_c_waits_for_a_write_and_is_then_raised(sqlite_url, tmp_path):
    returned = []

    async def interrupt(db):
        await trio.testing.wait_all_tasks_blocked()
        trio.lowlevel.enable_ki_protection(lambda: signal.raise_signal(signal.SIGINT))()
        await trio.testing.wait_all_tasks_blocked()
        db.execute("ROLLBACK")

    async def main():
        async with open_backend(sqlite_url) as backend:
            with closing(sqlite3.connect(tmp_path / "store.db", isolation_level=None)) as db:
                db.execute("BEGIN IMMEDIATE")
                trio.lowlevel.spawn_system_task(interrupt, db)
                returned.append(await backend.acquire("t", 60))
                await trio.sleep(60)

    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            trio.run(main)
    finally:
        signal.signal(signal.SIGINT, handler)
    assert len(returned) == 1


async def test_closing_waits_for_a_cancelled_write_of_another_task(sqlite_url, tmp_path):
    leases = []

    async def acquire():
        leases.append(await backend.acquire("t", 60))

    async with trio.open_nursery() as nursery, open_backend(sqlite_url) as backend:
        with closing(sqlite3.connect(tmp_path / "store.db", isolation_level=None)) as db:
            db.execute("BEGIN IMMEDIATE")
            nursery.start_soon(acquire)
            await trio.testing.wait_all_tasks_blocked()
            nursery.cancel_scope.cancel()
    assert len(leases) == 1
