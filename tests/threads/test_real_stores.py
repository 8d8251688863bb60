"""Threads on each kind of store, with real processes and servers that die, freeze and lose replies."""

import os
import random
import shutil
import signal
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest
import trio

import actorgraph as ag
from actorgraph.stores import _remote
from tests.servers import PASSWORD
from tests.stores.support import Proxy
from tests.threads.support import Log, counter, finish, seen
from tests.threads.worker import approval, laps, log_of


@pytest.fixture(params=["file", "sqlite"])
def local_url(request):
    return request.getfixturevalue(f"{request.param}_url")


@pytest.fixture(params=["redis", "postgres"])
def served(request):
    return request.getfixturevalue(f"{request.param}_server"), request.getfixturevalue(f"{request.param}_url")


@contextmanager
def worker(url, mode, lease=0.3):
    command = [sys.executable, "-m", "tests.threads.worker", url, str(lease), mode]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, cwd=Path(__file__).parents[2], text=True, **pipes) as process:
        try:
            yield process
        finally:
            process.kill()


async def once_free(call):
    with trio.fail_after(60):
        while True:
            try:
                return await call()
            except ag.ThreadBusy as busy:
                await trio.sleep(busy.retry_after)


async def lapsed(thread):
    with trio.fail_after(60):
        while (await thread.info()).status == "running":
            await trio.sleep(0.05)


async def check_and_finish(thread, printed):
    """Every change that was printed is stored, and two more laps leave each item there exactly once."""
    stored = {c.seq: " ".join([str(c.seq), c.node, *c.update.get("log", ())]) for c in await thread.history()}
    assert printed
    assert [stored.get(int(line.split()[0])) for line in printed] == printed
    count = (await thread.load()).state.n + 2
    await once_free(lambda: thread.update({"text": str(count)}))
    state = (await thread.resume()).state
    assert state == (await thread.load()).state == Log(log=log_of(count), n=count, text=str(count))


async def test_kill_9_loses_no_change_that_was_seen_and_applies_none_twice(persistent_url):
    rng, printed = random.Random(4), []
    async with ag.open_store(persistent_url) as store:
        thread = laps().thread("t", store)
        for mode in ("run", "resume", "resume"):
            with worker(persistent_url, mode) as process:
                printed += [process.stdout.readline().strip() for _ in range(rng.randint(1, 40))]
                await trio.sleep(rng.random() / 50)
                process.kill()
                printed += process.stdout.read().split("\n")[:-1]
            await lapsed(thread)
            assert (await thread.info()).status == "stopped"
        await check_and_finish(thread, printed)


async def test_a_frozen_holder_that_wakes_after_a_takeover_cannot_write(persistent_url):
    async with ag.open_store(persistent_url) as store:
        thread = laps().thread("t", store)
        with worker(persistent_url, "freeze") as process:
            os.waitpid(process.pid, os.WUNTRACED)
            await check_and_finish(thread, [process.stdout.readline().strip() for _ in range(8)])
            before = await thread.load()
            process.send_signal(signal.SIGCONT)
            (refusal,) = process.stdout.read().splitlines()
        assert refusal.startswith("StoreError: The lease")
        assert await thread.load() == before


async def test_another_process_finds_the_thread_busy_and_can_follow_it(persistent_url):
    async with ag.open_store(persistent_url) as store:
        thread = laps().thread("t", store)
        with worker(persistent_url, "run", lease=60), trio.fail_after(60):
            async with thread.follow(since=0) as changes:
                found = [await anext(changes) for _ in range(100)]
            with pytest.raises(ag.ThreadBusy):
                await thread.run()
        assert seen(found) == seen(await thread.history(limit=100))


async def test_when_two_processes_answer_at_once_the_next_node_runs_once(persistent_url):
    async with ag.open_store(persistent_url) as store:
        thread = approval().thread("t", store)
        await thread.run()
        with worker(persistent_url, "answer", 60) as one, worker(persistent_url, "answer", 60) as two:
            assert [process.stdout.readline() for process in (one, two)] == ["ready\n"] * 2
            for process in (one, two):
                process.stdin.close()
            refused, paid = sorted(process.stdout.read() for process in (one, two))
        assert paid == "paid\n"
        assert refused.startswith(("ThreadBusy", "AnswerError"))
        assert (await thread.load()).state.n == 1


async def test_of_two_runs_at_once_one_is_busy_and_no_update_is_lost(store_url):
    busy = trio.Event()

    async def hold(state):
        await busy.wait()
        return {"n": 1}

    async def run():
        try:
            await graph.compile().thread("t", store).run()
        except ag.ThreadBusy:
            busy.set()

    graph = ag.Graph(Log)
    graph.add_node("hold", hold)
    graph.add_edge(ag.START, "hold")
    async with ag.open_store(store_url) as store:
        with trio.fail_after(60):
            async with trio.open_nursery() as nursery:
                nursery.start_soon(run)
                nursery.start_soon(run)
        assert (await store.thread("t").load()).state["n"] == 1


async def test_awkward_ids_are_separate_threads_inside_the_store(store_url, tmp_path):
    ids = ["../x", "a/b", "A", "a", "a_b", "线程", "100%", "*", "it's", ".."]
    async with ag.open_store(store_url) as store:
        for id in ids:
            await counter(1).thread(id, store).run({"text": id})
        await (await store.thread("a").fork("../../fork")).prune(keep=0)
        await store.thread("../../fork").delete()
        assert sorted(info.id for info in await store.threads()) == sorted(ids)
        assert [(await store.thread(id).load()).state["text"] for id in ids] == ids
        assert await store.load(await store.save(Log(n=1)), Log) == Log(n=1)
        for id in ("", "a\0b", "x" * 513, "\ud800"):
            with pytest.raises(ValueError, match="thread id"):
                store.thread(id)
    assert all(path.name.startswith("store") for path in tmp_path.iterdir())


async def test_a_full_disk_stops_the_run_and_loses_nothing(local_url):
    with worker(local_url, "small-disk", 60) as process:
        *printed, refusal = process.stdout.read().splitlines()
    assert refusal.startswith("StoreError")
    assert "disk" in refusal
    async with ag.open_store(local_url) as store:
        await check_and_finish(laps().thread("t", store), printed)


async def test_a_run_rides_out_a_server_restart(served, monkeypatch):
    server, url = served
    monkeypatch.setattr(_remote, "RETRY_SECONDS", 60)
    async with ag.open_store(url) as store, trio.open_nursery() as nursery:
        thread = laps().thread("t", store)
        async with thread.stream({"text": "9"}) as changes:
            async for change in changes:
                if change.seq == 10:
                    server.crash()
                    nursery.start_soon(trio.to_thread.run_sync, server.start)
        assert (await thread.load()).state.log == changes.result.state.log == log_of(9)


async def test_a_server_that_stays_away_stops_the_run_and_loses_nothing(served, monkeypatch):
    server, url = served
    monkeypatch.setattr(_remote, "RETRY_SECONDS", -1)
    printed = []
    async with ag.open_store(url, lease=0.3) as store:
        try:
            with pytest.raises(ag.StoreError) as caught:
                async with laps().thread("t", store).stream({"text": "1000"}) as changes:
                    async for change in changes:
                        printed.append(" ".join([str(change.seq), change.node, *change.update.get("log", ())]))
                        if change.seq == 10:
                            server.crash()
        finally:
            server.crash()
            server.start()
    assert PASSWORD not in str(caught.value)
    async with ag.open_store(url) as store:
        await check_and_finish(laps().thread("t", store), printed)


async def test_a_commit_whose_reply_is_lost_is_applied_once(served):
    def lose_every_third(state):
        if state.n % 3 == 2:
            proxy.lose_reply_to = b"marked"
        return {"log": [f"marked {state.n}"]}

    with Proxy(served[1]) as proxy:
        async with ag.open_store(proxy.url) as store:
            thread = counter(9, lose_every_third).thread("t", store)
            assert (await thread.run()).state.log == [f"marked {n}" for n in range(9)]
            assert [change.after.n for change in await thread.history()] == list(range(1, 10))
        assert proxy.lost == 3


async def test_a_journal_file_cut_at_any_byte_of_its_last_records_recovers(tmp_path):
    original, copy, sizes = tmp_path / "original", tmp_path / "copy", []

    def measure(state):
        sizes.extend(path.stat().st_size for path in original.rglob("*.log"))
        return {}

    async with ag.open_store(original.as_uri()) as store:
        await counter(3, measure).thread("t", store).run()
    shutil.copytree(original, copy)
    (log,) = copy.rglob("*.log")
    whole, found = log.read_bytes(), set()
    for size in range(sizes[-1], len(whole)):
        log.write_bytes(whole[:size])
        async with ag.open_store(copy.as_uri()) as store:
            thread = counter(3).thread("t", store)
            snapshot = await thread.load()
            found.add((snapshot.status, snapshot.state.n))
            if size % 16 == 0:
                assert (await finish(thread)).state.n == (await thread.load()).state.n == 3
    assert found == {("stopped", 2), ("stopped", 3)}


async def test_a_damaged_file_gives_a_store_error_and_never_another_state(tmp_path):
    url = (tmp_path / "store").as_uri()
    async with ag.open_store(url) as store:
        state = (await counter(5).thread("t", store).run()).state
    (log,) = tmp_path.rglob("*.log")
    whole, refused = log.read_bytes(), 0
    for at in range(0, len(whole), 23):
        log.write_bytes(whole[:at] + bytes([whole[at] ^ 4]) + whole[at + 1 :])
        async with ag.open_store(url) as store:
            try:
                assert (await counter(5).thread("t", store).load()).state == state
            except ag.StoreError:
                refused += 1
    # The rest are in summaries that later ones replaced.
    assert refused > len(whole) / 23 * 0.8


async def test_a_bad_url_or_a_foreign_file_is_a_store_error_with_no_password(tmp_path):
    notes = tmp_path / "notes.txt"
    notes.write_text("my notes " * 99)
    for url in (f"sqlite:///{notes}", tmp_path.as_uri(), f"postgress://u:{PASSWORD}@127.0.0.1/db"):
        with pytest.raises(ag.StoreError) as caught:
            async with ag.open_store(url):
                pass
        assert PASSWORD not in str(caught.value)
    assert notes.read_text() == "my notes " * 99
