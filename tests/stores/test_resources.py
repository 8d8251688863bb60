"""Forks, copies of a closed store, and a process that has run out of something."""

import shutil
import subprocess
import sys
import threading
from pathlib import Path

import pytest
import trio

import actorgraph as ag
from actorgraph.stores import open_backend
from tests.stores.support import counter, create, fill, read_all


def run_script(script, *arguments):
    command = [sys.executable, "-W", "ignore", "-c", script, *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120, cwd=Path(__file__).parents[2])
    assert done.returncode == 0, done.stderr
    return done.stdout.splitlines()


FORK = """
import os, sys, trio, actorgraph as ag
from tests.stores.support import counter

url, mode = sys.argv[1:]
(hear_child, tell_parent), (hear_parent, tell_child) = os.pipe(), os.pipe()

async def runs(store):
    for number in range(20):
        await counter.thread(f"child-{number}", store).run({})
        if number == 4:
            os.write(tell_parent, b"!")
            os.read(hear_parent, 1)

async def child(store):
    try:
        if mode == "inherited":
            await runs(store)
        else:
            async with ag.open_store(url) as store:
                await runs(store)
        print("acknowledged", flush=True)
    except ag.StoreError as error:
        print(error, flush=True)

def fork(store):
    if not os.fork():
        try:
            trio.run(child, store)
        finally:
            os._exit(0)
    os.close(tell_parent)
    os.read(hear_child, 1)

async def parent():
    async with ag.open_store(url) as store:
        await counter.thread("parent", store).run({})
        if mode != "closed":
            await trio.to_thread.run_sync(fork, store)

trio.run(parent)
if mode == "closed":
    fork(None)
os.write(tell_child, b"!")
os.wait()
"""


@pytest.mark.parametrize("mode", ["open", "closed", "inherited"])
async def test_a_forked_child_stores_every_run_or_is_refused(persistent_url, mode):
    (said,) = run_script(FORK, persistent_url, mode)
    async with ag.open_store(persistent_url) as store:
        stored = len(await store.threads(status="done"))
    if mode == "inherited":
        assert ("Open the store again" in said, stored) == (True, 1)
    elif mode == "open" and persistent_url.startswith("sqlite"):
        assert ("spawn" in said, stored) == (True, 1)
    else:
        assert (said, stored) == ("acknowledged", 21)


async def test_the_sqlite_file_alone_is_whole_after_closing(sqlite_url, tmp_path):
    for runs in range(1, 61):
        async with ag.open_store(sqlite_url) as store:
            await counter.thread("t", store).run({})
        assert [path.name for path in tmp_path.glob("store.db*")] == ["store.db"]
        async with ag.open_store(f"sqlite:///{shutil.copy(tmp_path / 'store.db', tmp_path / f'{runs}.db')}") as copy:
            assert (await copy.thread("t").load()).state == {"n": runs}


async def test_the_sqlite_file_alone_is_whole_though_an_idle_store_has_it_open(sqlite_url, tmp_path):
    async with open_backend(sqlite_url):
        await create(sqlite_url, [b"x"])
        # By another process: closing a file drops all of a process's POSIX locks on it.
        run_script("import shutil, sys; shutil.copy(*sys.argv[1:])", tmp_path / "store.db", tmp_path / "copy.db")
    async with open_backend(f"sqlite:///{tmp_path}/copy.db") as backend:
        assert await read_all(backend) == [b"x"]


FEW_FILES = """
import contextlib, os, resource, sys, trio
from actorgraph import StoreError, open_store
from tests.stores.support import counter

async def use():
    async with open_store(sys.argv[1]) as store:
        await counter.thread("t", store).run({})
        await store.threads()

async def main():
    async with open_store("memory://") as store:
        await counter.thread("t", store).run({})
    resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))
    for spare in (0, 0, 1, 2, 3, 4, 5, 6, 30):
        taken = []
        with contextlib.suppress(OSError):
            while True:
                taken.append(os.open(os.devnull, os.O_RDONLY))
        for _ in range(spare):
            os.close(taken.pop())
        try:
            await use()
            print("done")
        except StoreError as error:
            print(error)
        for fd in taken:
            os.close(fd)
        if not spare:  # The first try met the limit while importing the driver.
            await use()

trio.run(main)
"""


def test_running_out_of_file_descriptors_is_a_store_error_that_says_so(persistent_url):
    said = run_script(FEW_FILES, persistent_url)
    assert said[0] != "done" != said[1]
    assert said[-1] == "done"
    assert [line for line in said if line != "done" and "ulimit -n" not in line] == []


async def test_a_store_makes_do_with_the_os_threads_that_it_has(file_url, monkeypatch):
    def refuse(_):
        raise RuntimeError("can't start new thread")

    async with open_backend(file_url) as backend:
        with monkeypatch.context() as patch:
            patch.setattr(threading.Thread, "start", refuse)
            with pytest.raises(ag.StoreError, match="OS thread"):
                await backend.head("t")
        await backend.head("t")
        with monkeypatch.context() as patch:
            patch.setattr(threading.Thread, "start", refuse)
            async with trio.open_nursery() as nursery:
                for thread in "abcd":
                    nursery.start_soon(fill, backend, [b"x"], thread)
            with pytest.raises(ag.StoreError, match="OS thread"):
                await backend.wait("a", 1, 60)
        assert len(await backend.heads(None, 9)) == 4
