"""Stores that the released version wrote, or is still writing."""

import os
import signal
import subprocess
import sys

import pytest

import actorgraph as ag
from actorgraph.stores import _index
from tests.conftest import PERSISTENT
from tests.stores.released import finish, order_graph, released_process, unpack
from tests.stores.support import counting_heads, ids

# Dies at the given call of a function that an upgrade makes, before the store can commit what it has done.
DYING = """
import os, sys, trio, actorgraph as ag
from actorgraph.stores import _index
_index._PAGE, left = 2, int(sys.argv[2])

def count(frame, event, _):
    global left
    if event == "return" and frame.f_code.co_name in ("build_index", "reindex", "indexed_head"):
        if not (left := left - 1):
            os.kill(os.getpid(), 9)

async def main():
    async with ag.open_store(sys.argv[1]) as store:
        await store.threads(status="paused")

__import__("threading").setprofile(count)
trio.run(main)
"""


@pytest.fixture(scope="session")
def source(tmp_path_factory):
    return unpack(tmp_path_factory.mktemp("released"))


@pytest.fixture(params=[*PERSISTENT, "pgbouncer"])
def urls(request):
    """One store, for this version and for the released one, which does not work behind PgBouncer."""
    url = request.getfixturevalue(f"{request.param}_url")
    if request.param != "pgbouncer":
        return url, url
    pooler = request.getfixturevalue("pgbouncer")
    return url, url.replace(f":{pooler.port}/", f":{pooler.postgres.port}/")


@pytest.fixture
def url(urls):
    return urls[0]


@pytest.fixture
def old(source, urls):
    """A released process, which has left two threads paused and three done."""
    with released_process(source, urls[1]) as tell:
        for id in ("p1", "p2", "d1", "d2", "d3"):
            assert tell("pause", id) == "paused"
            assert id[0] == "p" or tell("finish", id) == "done"
        yield tell


async def assert_indexed(url, paused):
    for _ in range(2):
        async with ag.open_store(url) as store:
            with counting_heads() as read:
                assert await ids(store, status="paused") == paused
    assert read == paused


async def test_released_threads_are_indexed_and_go_on(url, old):
    await assert_indexed(url, ["p1", "p2"])
    async with ag.open_store(url) as store:
        assert await ids(store, order="newest") == ["d3", "d2", "d1", "p2", "p1"]
        assert (await finish(store, "p1")).state == {"log": ["a", "yes", "join"]}
        assert await ids(store, status="done", graph="order") == ["d1", "d2", "d3", "p1"]
    await assert_indexed(url, ["p2"])


async def test_writes_made_before_the_store_has_an_index_are_found(url, old):
    async with ag.open_store(url) as writer:
        await finish(writer, "p1")
        await assert_indexed(url, ["p2"])
        await order_graph().thread("p3", writer).run({})
        await assert_indexed(url, ["p2", "p3"])


@pytest.mark.parametrize("pause", [0, 60])
async def test_a_released_process_that_goes_on_writing_never_leaves_the_index_wrong(url, old, pause, monkeypatch):
    monkeypatch.setattr(_index, "_PAUSE", pause)
    steps = [
        ([], "p1 p2"),
        ([("finish", "p1")], "p2"),
        ([("pause", "p3")], "p2 p3"),
        ([("delete", "p2")], "p3"),
        ([("delete", "d1"), ("pause", "d1")], "d1 p3"),
        ([("hold", "d2"), ("hold", "n1"), ("hold", "n2"), ("hold", "d3")], "d1 p3"),
        ([], "d1 p3"),
        ([("become", "d2", "p3")], "d1 d2 p3"),
        ([("become", "n1", "p3")], "d1 d2 n1 p3"),
        ([("become", "n2", "p3"), ("drop", "d3")], "d1 d2 n1 n2 p3"),
    ]
    async with ag.open_store(url) as store:
        for commands, paused in steps:
            assert not any("Error" in old(*command) for command in commands)
            assert await ids(store, status="paused") == paused.split()
            assert await ids(store, status="done") == [id for id in await ids(store) if id not in paused.split()]
    await assert_indexed(url, paused.split())


async def test_a_released_process_opens_an_indexed_store_and_refuses_only_newer_threads(source, urls, old):
    await assert_indexed(urls[0], ["p1", "p2"])
    with released_process(source, urls[1]) as restarted:
        assert (restarted("list"), restarted("finish", "p1")) == ("5", "done")
        async with ag.open_store(urls[0]) as store:
            await order_graph().thread("new", store).run({})
            for command in (("finish", "new"), ("pause", "new")):
                assert "format version 2" in restarted(*command)
            assert (restarted("list", "failed"), restarted("finish", "p2")) == ("1", "done")
            assert (await finish(store, "new")).status == "done"


async def test_a_crash_in_the_middle_of_an_upgrade_loses_nothing(url, old):
    for calls in (1, 2, 4):
        died = subprocess.run([sys.executable, "-c", DYING, url, str(calls)], env=os.environ)
        assert died.returncode == -signal.SIGKILL
        assert old("list") == "5"
    await assert_indexed(url, ["p1", "p2"])
    async with ag.open_store(url) as store:
        assert (await finish(store, "p2")).state == {"log": ["a", "yes", "join"]}


async def test_a_postgres_role_that_may_not_add_the_index_still_works(source, postgres_server, postgres_url):
    with released_process(source, postgres_url) as old:
        old("pause", "p1")
    schema = postgres_url.rpartition("%3D")[2]
    with postgres_server.client(postgres_url) as owner:
        owner.execute(f"CREATE ROLE {schema} LOGIN PASSWORD 'x'; GRANT USAGE ON SCHEMA {schema} TO {schema}")
        for objects in ("TABLES", "SEQUENCES"):
            owner.execute(f"GRANT ALL ON ALL {objects} IN SCHEMA {schema} TO {schema}")
    limited = f"postgresql://{schema}:x@{postgres_url.partition('@')[2]}"
    async with ag.open_store(limited) as store:
        await order_graph().thread("p2", store).run({})
        assert await ids(store, status="paused") == ["p1", "p2"]
    await assert_indexed(postgres_url, ["p1", "p2"])
    await assert_indexed(limited, ["p1", "p2"])
