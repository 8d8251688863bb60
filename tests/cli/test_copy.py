"""Copies between stores of every kind, of a store in use, and across a kill."""

import shutil
import sqlite3
from contextlib import closing

import pytest
import trio

import actorgraph as ag
from actorgraph._threads.copying import Copier, Differs, find_groups
from actorgraph.stores import open_backend
from tests.cli.support import cli, records, started
from tests.stores.released import finish, order_graph
from tests.stores.support import counter, fill, ids, read_all
from tests.threads.test_fixtures import FIXTURES


async def everything(backend):
    return [(head, await read_all(backend, head.thread, head.first)) for head in await backend.heads(None, 1000)]


async def populate(store):
    await order_graph().thread("paused", store).run({})
    for _ in range(5):
        await counter.thread("pruned", store).run({})
    await counter.thread("pruned", store).prune(keep=0)
    return await store.save({"kept": True})


async def copy_all(source, target, replace=False):
    copier = Copier(source, target, replace, opaque=False)
    return [(await copier.copy(group)).outcome for group in await find_groups(source, target)]


async def test_threads_go_to_each_store_and_back_and_go_on(persistent_url):
    async with ag.open_store("sqlite:///first.db") as store:
        saved = await populate(store)
    cli("copy", "sqlite:///first.db", persistent_url)
    cli("copy", persistent_url, "file://last")
    async with open_backend("sqlite:///first.db") as first, open_backend("file://last") as last:
        assert await everything(last) == await everything(first)
    async with ag.open_store(persistent_url) as store:
        assert await ids(store, status="paused") == ["paused"]
        assert (await finish(store, "paused")).state == {"log": ["a", "yes", "join"]}
        assert (await counter.thread("pruned", store).run({})).state == {"n": 6}
        assert await store.load(saved) == {"kept": True}


async def test_a_backup_of_a_released_store_leaves_it_as_it_is_and_keeps_its_format(folder):
    shutil.copy(FIXTURES / "store.db", folder)
    cli("copy", "sqlite:///store.db", "file://backup")
    assert (folder / "store.db").read_bytes() == (FIXTURES / "store.db").read_bytes()
    async with open_backend("sqlite:///store.db") as source, open_backend("file://backup") as backup:
        assert await everything(backup) == await everything(source)


class Hooked:
    """Awaits `hook` before each call of one method."""

    def __init__(self, inner, method, hook):
        self.inner, self.method, self.hook = inner, method, hook

    def __getattr__(self, name):
        async def call(*arguments):
            if name == self.method:
                await self.hook()
            return await getattr(self.inner, name)(*arguments)

        return call


async def test_a_copy_that_breaks_off_at_any_write_shows_no_half_thread_and_goes_on(autojump_clock):
    async def fail_at_zero():
        if not (left.append(left.pop() - 1) or left[0]):
            raise ag.StoreError("down")

    async with open_backend("memory://") as source, ag.open_store(source) as store:
        await populate(store)
        whole = await store.threads()
        for writes in range(1, 1 + sum(head.end for head in await source.heads(None, 9))):
            left = [writes]
            async with open_backend("memory://") as target, ag.open_store(target) as copied:
                with pytest.raises(ag.StoreError, match="down"):
                    await copy_all(source, Hooked(target, "append", fail_at_zero))
                assert all(info in whole or "interrupted" in info.error for info in await copied.threads())
                await copy_all(source, target)
                assert await everything(target) == await everything(source)


@pytest.mark.parametrize("change", ["run", "prune", "recreate", "delete"])
async def test_a_thread_that_changes_under_the_copy_arrives_whole(change, autojump_clock):
    async def change_once():
        reads.append(None)
        if len(reads) == at:
            if change in ("recreate", "delete"):
                await thread.delete()
            for _ in range(0 if change == "delete" else 3):
                await thread.run({})
            if change == "prune":
                await thread.prune(keep=0)

    for at in (1, 2):
        async with (
            open_backend("memory://") as source,
            open_backend("memory://") as target,
            ag.open_store(source) as store,
            ag.open_store(target) as copied,
        ):
            thread, reads = counter.thread("t", store), []
            await thread.run({})
            await copy_all(Hooked(source, "read", change_once), target)
            assert len(reads) >= at
            states = [(await copied.thread(id).load()).state["n"] for id in await ids(copied)]
            assert states in {"run": [[1]], "prune": [[1], [4]], "recreate": [[1], [3]], "delete": [[1], []]}[change]


async def test_a_later_copy_writes_only_what_is_new_and_never_overwrites_other_work():
    async def count():
        writes.append(None)

    async with (
        open_backend("memory://") as source,
        open_backend("memory://") as target,
        ag.open_store(source) as store,
        ag.open_store(target) as copied,
    ):
        await counter.thread("t", store).run({})
        await copy_all(source, target)
        await counter.thread("t", store).run({})
        writes, new = [], (await source.head("t")).end - (await target.head("t")).end
        assert await copy_all(source, Hooked(target, "append", count)) == ["copied"]
        assert len(writes) == new
        await counter.thread("t", copied).run({"n": 100})
        for _ in range(3):
            with pytest.raises(Differs):
                await copy_all(source, target)
            await counter.thread("t", store).run({})
        assert (await copied.thread("t").load()).state == {"n": 103}
        await copy_all(source, target, replace=True)
        assert await everything(target) == await everything(source)


async def test_a_target_that_loses_what_it_is_given_fails_the_verification():
    class Lossy(Hooked):
        async def append(self, thread, lease, position, record, summary):
            await self.inner.append(thread, lease, position, record[:-1], summary)

    async with open_backend("memory://") as source, open_backend("memory://") as target, ag.open_store(source) as store:
        await counter.thread("t", store).run({})
        with pytest.raises(ag.StoreError, match="not what was written"):
            await copy_all(source, Lossy(target, None, None))


async def test_a_damaged_thread_does_not_overwrite_its_backup_or_stop_the_others():
    async with ag.open_store("sqlite:///live.db") as store:
        await populate(store)
        cli("copy", "sqlite:///live.db", "file://backup")
        await counter.thread("new", store).run({})
    with closing(sqlite3.connect("live.db")) as db:
        db.executescript("UPDATE records SET record = zeroblob(9) WHERE thread = 1 AND position = 1")
    found = {
        line["thread"]: line for line in records("copy", "sqlite:///live.db", "file://backup", "--replace", code=1)
    }
    assert (found["new"]["outcome"], found["paused"]["outcome"]) == ("copied", "failed")
    assert "checksum" in found["paused"]["reason"]
    assert records("show", "paused", "--store", "file://backup")[0]["status"] == "paused"
    cli("copy", "sqlite:///live.db", "file://bytes", "--opaque")


async def test_a_copy_that_is_killed_goes_on(persistent_url):
    async with open_backend("sqlite:///source.db") as source, open_backend(persistent_url) as target:
        await fill(source, [b"%d" % number for number in range(800)])
        with started("copy", "sqlite:///source.db", persistent_url, "--opaque") as process, trio.fail_after(60):
            await target.wait("t", 3, 60)
            process.kill()
        assert (await target.head("t")).end < 800
        cli("copy", "sqlite:///source.db", persistent_url, "--opaque")
        assert await everything(target) == await everything(source)
