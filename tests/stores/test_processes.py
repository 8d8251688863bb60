import os
import random
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing, contextmanager

import pytest
import trio

from actorgraph import StoreError, ThreadBusy
from actorgraph.stores import _rules, open_backend
from tests.stores import writer
from tests.stores.support import fill, read_all


@pytest.fixture(params=["file", "sqlite"])
def local_url(request):
    return request.getfixturevalue(f"{request.param}_url")


@contextmanager
def writing(url, seconds, mode="run"):
    command = [sys.executable, writer.__file__, url, str(seconds), mode]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            assert process.stdout.readline().strip().isdigit()
            yield process
        finally:
            process.kill()


async def take_over(backend):
    with trio.fail_after(60):
        while True:
            try:
                return await backend.acquire("t", 60)
            except ThreadBusy as busy:
                await trio.sleep(busy.retry_after)


async def check_history(backend):
    records, head = await read_all(backend), await backend.head("t")
    assert records == [writer.record(position) for position in range(head.end)]
    assert head.summary == b"%d" % (head.end - 1)
    return head.end


async def test_kill_9_loses_nothing_that_was_acknowledged_or_read(persistent_url):
    moments = random.Random(1)
    async with open_backend(persistent_url) as backend:
        for _ in range(2):
            with writing(persistent_url, 0.05) as process:
                await trio.sleep(moments.uniform(0, 0.03))
                seen = (await backend.head("t")).end
                process.kill()
                acknowledged = [int(line) + 1 for line in process.stdout.read().split("\n")[:-1]]
            lease = await take_over(backend)
            assert await check_history(backend) >= max([seen, *acknowledged])
            await backend.release("t", lease)


async def test_a_local_lease_outlives_a_freeze_but_not_a_death(local_url):
    async with open_backend(local_url) as backend:
        with writing(local_url, 1000, "freeze") as process:
            os.waitpid(process.pid, os.WUNTRACED)
            assert (await backend.head("t")).leased_for > 0
            with pytest.raises(ThreadBusy):
                await backend.acquire("t", 60)
        assert (await backend.head("t")).leased_for == 0
        await fill(backend, [b"next"])


async def test_a_frozen_holder_that_wakes_cannot_write(persistent_url):
    async with open_backend(persistent_url) as backend:
        with writing(persistent_url, 0.1, "freeze") as process:
            os.waitpid(process.pid, os.WUNTRACED)
            await take_over(backend)
            process.send_signal(signal.SIGCONT)
            assert "refused at 1 of 1: The lease on thread 't'" in process.stdout.readline()
        assert await check_history(backend) == 1


async def test_a_holder_frozen_in_mid_write_causes_an_error_or_is_fenced(local_url, monkeypatch):
    async with open_backend(local_url) as backend:
        await fill(backend, [writer.record(0)])
    monkeypatch.setattr(_rules, "LOCK_SECONDS", 0.05)
    async with open_backend(local_url) as backend:
        with writing(local_url, 0) as process:
            for _ in range(1000):
                process.send_signal(signal.SIGSTOP)
                os.waitpid(process.pid, os.WUNTRACED)
                try:
                    await backend.acquire("t", 60)
                    break
                except StoreError as error:
                    assert "may be frozen" in str(error)
                finally:
                    process.send_signal(signal.SIGCONT)
                await trio.sleep(0.002)
            end = await check_history(backend)
            assert f"refused at {end} of {end}" in process.stdout.read()


async def test_a_stuck_sqlite_write_lock_fails_writers_and_spares_readers(sqlite_url, tmp_path, monkeypatch):
    async def refused(thread):
        with pytest.raises(StoreError, match="may be frozen"):
            await backend.acquire(thread, 60)

    monkeypatch.setattr(_rules, "LOCK_SECONDS", 0.05)
    async with open_backend(sqlite_url) as backend:
        await fill(backend, [b"x"])
        with closing(sqlite3.connect(tmp_path / "store.db", isolation_level=None)) as stuck:
            stuck.execute("BEGIN IMMEDIATE")
            async with trio.open_nursery() as nursery, open_backend(sqlite_url) as reader:
                for number in range(200):
                    nursery.start_soon(refused, str(number))
                assert await read_all(reader) == [b"x"]
        await fill(backend, [b"y"])


async def test_a_full_disk_refuses_the_write_and_keeps_the_thread(local_url):
    with writing(local_url, 60, "small-disk") as process:
        refusal = process.stdout.read().splitlines()[-1]
    async with open_backend(local_url) as backend:
        end = await check_history(backend)
        assert refusal.startswith(f"refused at {end} of {end}")
        assert "its disk" in refusal
        await fill(backend, [writer.record(end)])
        assert await check_history(backend) == end + 1
