import gc
import os
import sqlite3
import subprocess
import sys
import threading
import traceback
from contextlib import closing

import pytest
import trio

from actorgraph import StoreError, stores
from actorgraph.stores import open_backend
from tests.servers import PASSWORD, free_port
from tests.stores.support import contents, create, fill, read_all


async def refusal(url):
    with pytest.raises(StoreError) as caught:
        async with open_backend(url):
            pass
    error = caught.value
    while error is not None:
        assert "s3cret" not in repr(error) + "".join(traceback.format_exception_only(error))
        error = error.__cause__ or error.__context__
    return str(caught.value)


def test_importing_loads_no_driver():
    assert stores.__all__ == [
        "Backend",
        "Head",
        "IndexEntry",
        "IndexedBackend",
        "Lease",
        "Query",
        "open_backend",
    ]
    code = "import sys, actorgraph.stores; assert not {'sqlite3', 'redis', 'psycopg'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize(
    ("url", "advice"),
    [
        ("", "not the URL"),
        (None, "not the URL"),
        ("runs.db", "sqlite:///relative.db"),
        ("user:s3cret@127.0.0.1", "not the URL"),
        ("postgress://user:s3cret@127.0.0.1/db", "postgress://"),
        ("memory://name", "Nothing may follow"),
        ("sqlite://runs.db", "sqlite:///relative.db"),
        ("sqlite:///", "names a file"),
        ("sqlite:///:memory:", "memory://"),
        ("sqlite:///runs.db?mode=ro", "no options"),
        ("sqlite:///missing/runs.db", "folder exists"),
        ("sqlite:///.", "names a file"),
        ("file://", "names a local folder"),
        ("file://user:s3cret@127.0.0.1/x", "names a local folder"),
        ("redis://:s3cret@127.0.0.1:PORT/zero", "malformed"),
        ("redis://:s3cret@127.0.0.1:PORT/0?socket_timeout=soon", "malformed"),
        ("redis://:s3cret@127.0.0.1:PORT/0?colour=red", "colour"),
        ("redis://:1/s3cret@127.0.0.1:PORT", "percent-encode"),
        ("redis://user:s3cret", "malformed"),
        ("redis://:s3cret@127.0.0.1:PORT/0", "cannot be reached"),
        ("rediss://127.0.0.1:PORT/0?password=s3cret", "cannot be reached"),
        ("postgres://user:a@s3cret@127.0.0.1:PORT/db", "percent-encode"),
        ("postgres://user:s3cret%zz@127.0.0.1:PORT/db", "percent-encode"),
        ("postgres://user:s3cret@127.0.0.1:PORT/db?colour=red", "option"),
        ("postgresql://user:s3cret@127.0.0.1:PORT/db", "cannot be reached"),
    ],
)
async def test_a_bad_url_gets_advice_without_its_password(url, advice, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert advice in await refusal(url and url.replace("PORT", str(free_port())))
    assert not os.listdir()


@pytest.mark.parametrize(("scheme", "package", "extra"), [("redis",) * 3, ("postgresql", "psycopg", "postgres")])
async def test_a_missing_extra_is_named(scheme, package, extra, monkeypatch):
    monkeypatch.setitem(sys.modules, package, None)
    assert f"actorgraph[{extra}]" in await refusal(f"{scheme}://:s3cret@127.0.0.1:{free_port()}")


async def test_a_password_is_never_shown(redis_url, postgres_url):
    for url in (redis_url, postgres_url):
        assert "credentials" in await refusal(url.replace(PASSWORD, "s3cret-but-wrong"))
        async with open_backend(url) as backend:
            assert PASSWORD not in repr(backend) + repr(vars(backend))


@pytest.mark.parametrize(
    ("url", "path"),
    [
        ("sqlite:///runs.db", "runs.db"),
        ("sqlite:///HERE/a b#.db", "a b#.db"),
        ("file://runs", "runs"),
        ("file://./deep/runs", "deep/runs"),
        ("file://HERE/a%20b", "a b"),
        ("file://localhostHERE/runs", "runs"),
    ],
)
async def test_a_path_means_the_same_after_a_chdir(url, path, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "elsewhere").mkdir()
    async with open_backend(url.replace("HERE", str(tmp_path))) as backend:
        os.chdir("elsewhere")
        await fill(backend, [b"x"])
        assert await read_all(backend) == [b"x"]
    assert (tmp_path / path).exists()
    assert not os.listdir()


@pytest.mark.parametrize("scheme", ["file://", "sqlite:///"])
@pytest.mark.parametrize("data", [b"x", b"some notes\n" * 100], ids=["byte", "text"])
async def test_another_file_is_left_untouched(scheme, data, tmp_path):
    (tmp_path / "notes").write_bytes(data)
    assert "other than an actorgraph store" in await refusal(f"{scheme}{tmp_path}/notes")
    assert "other than an actorgraph store" in await refusal(tmp_path.as_uri())
    assert contents(tmp_path) == {tmp_path / "notes": data}


async def test_another_sqlite_database_is_left_untouched(sqlite_url, tmp_path):
    with closing(sqlite3.connect(tmp_path / "store.db")) as db:
        db.execute("CREATE TABLE threads (name)")
    before = contents(tmp_path)
    assert "other than an actorgraph store" in await refusal(sqlite_url)
    assert contents(tmp_path) == before


async def test_a_newer_local_layout_is_left_untouched(sqlite_url, file_url, tmp_path):
    await create(sqlite_url, [b"x"])
    await create(file_url, [b"x"])
    with closing(sqlite3.connect(tmp_path / "store.db")) as db:
        db.execute("PRAGMA user_version = 2")
    (tmp_path / "store/actorgraph-store").write_text("actorgraph files 2\n")
    before = contents(tmp_path)
    for url in (sqlite_url, file_url):
        assert "Upgrade actorgraph" in await refusal(url)
    assert contents(tmp_path) == before


async def test_foreign_or_newer_keys_in_redis_are_left_untouched(redis_server, redis_url):
    with redis_server.client(redis_url) as client:
        client.set("actorgraph:store", "mine")
        assert "other than an actorgraph store" in await refusal(redis_url)
        assert client.getdel("actorgraph:store") == b"mine"
        client.hset("actorgraph:store", "layout", 2)
        assert "Upgrade actorgraph" in await refusal(redis_url)
        assert client.hgetall("actorgraph:store") == {b"layout": b"2"}


async def test_foreign_or_newer_tables_in_postgres_are_left_untouched(postgres_server, postgres_url):
    with postgres_server.client(postgres_url) as client:
        client.execute("CREATE TABLE actorgraph_threads (mine int)")
        assert "other than an actorgraph store" in await refusal(postgres_url)
        assert client.execute("SELECT to_regclass('actorgraph_store')").fetchone() == (None,)
        client.execute("CREATE TABLE actorgraph_store AS SELECT 2 AS layout")
        assert "Upgrade actorgraph" in await refusal(postgres_url)


async def test_many_can_create_one_store_at_once(persistent_url):
    async def open_and_write(thread):
        async with open_backend(persistent_url) as backend:
            await fill(backend, [b"x"], thread)

    async with trio.open_nursery() as nursery:
        for thread in "abcdef":
            nursery.start_soon(open_and_write, thread)
    async with open_backend(persistent_url) as backend:
        assert [head.thread for head in await backend.heads(None, 10)] == list("abcdef")


async def test_the_users_exception_passes_through_unchanged(store_url):
    with pytest.raises(OSError, match=r"^mine$"):
        async with open_backend(store_url):
            raise OSError("mine")


async def test_cancellation_leaves_nothing_open(persistent_url):
    def resources():
        ours = [thread for thread in threading.enumerate() if thread.name.startswith("actorgraph store")]
        return {*ours, *os.listdir("/dev/fd")}

    gc.collect()
    before = resources()
    with trio.CancelScope() as scope:
        async with open_backend(persistent_url) as backend:
            await fill(backend, [b"x"])
            await backend.wait("t", 1, 0.03)
            scope.cancel()
            await backend.wait("t", 1, 1000)
    assert scope.cancelled_caught
    assert resources() <= before
    with pytest.raises(StoreError, match="is closed"):
        await backend.head("t")
