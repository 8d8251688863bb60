"""Servers that are pooled, limited or restricted."""

import threading
import time
from types import SimpleNamespace

import pytest
import trio

import actorgraph as ag
from actorgraph.stores import _postgres, _remote, _rules, open_backend
from tests.servers import PASSWORD, RedisServer, free_port
from tests.stores.support import counter, create, fill, read_all


async def run_many(*stores):
    """Run 15 threads on each store at once, three times over."""

    async def work(thread):
        for n in (1, 2, 3):
            await thread.run({})
            assert (await thread.load()).state["n"] == n

    async with trio.open_nursery() as nursery:
        for at, store in enumerate(stores):
            for number in range(15):
                nursery.start_soon(work, counter.thread(f"{at}-{number}", store))
    assert [info.status for info in await stores[0].threads()] == ["done"] * 15 * len(stores)


async def refusal(url):
    with pytest.raises(ag.StoreError) as caught:
        async with ag.open_store(url):
            pass
    return str(caught.value)


def with_option(url, option):
    return f"{url}{'&' if '?' in url else '?'}{option}"


async def test_two_clients_share_pgbouncer_and_leave_no_session_state(pgbouncer, pgbouncer_url, postgres_server):
    async with ag.open_store(pgbouncer_url) as one, ag.open_store(pgbouncer_url) as other:
        await run_many(one, other)
    left = """SELECT name FROM pg_prepared_statements UNION ALL SELECT locktype FROM pg_locks WHERE objsubid > 0
        UNION ALL SELECT name FROM pg_settings WHERE source = 'session' AND name <> 'application_name'"""
    with postgres_server.client(pgbouncer_url) as first, postgres_server.client(pgbouncer_url) as second:
        assert pgbouncer.pool_size == 2
        for client in (first, second):
            client.execute("BEGIN")  # so that each has a server connection to itself
            assert client.execute(left).fetchall() == []


@pytest.mark.parametrize("kind", ["postgres", "pgbouncer"])
@pytest.mark.parametrize("lock", ["LOCK actorgraph_threads", "SELECT FROM actorgraph_threads FOR UPDATE"])
async def test_a_lock_in_postgres_is_waited_for_only_so_long(kind, lock, postgres_server, request, monkeypatch):
    url = request.getfixturevalue(f"{kind}_url")
    await create(url, [b"x"])
    monkeypatch.setattr(_rules, "LOCK_SECONDS", 0.05)
    async with open_backend(url) as backend:
        with postgres_server.client(url) as client, client.transaction():
            client.execute(lock)
            with pytest.raises(ag.StoreError, match="holds a lock"):
                await backend.acquire("t", 60)
        await fill(backend, [b"y"])


@pytest.mark.parametrize("kind", ["postgres", "pgbouncer"])
async def test_a_write_overrides_a_databases_lax_commits_and_strict_isolation(kind, postgres_server, pgbouncer):
    database = f"lax_{kind}"
    with postgres_server.client(postgres_server.url()) as client:
        client.execute(f"CREATE DATABASE {database}")
        client.execute(f"ALTER DATABASE {database} SET synchronous_commit = off")
        client.execute(f"ALTER DATABASE {database} SET default_transaction_isolation = serializable")
    direct = f"{postgres_server.url().rpartition('/')[0]}/{database}"
    async with open_backend(direct if kind == "postgres" else pgbouncer.url(database)) as backend:
        with postgres_server.client(direct) as client:
            settings = "current_setting('synchronous_commit') || ', ' || current_setting('transaction_isolation')"
            client.execute(f"ALTER TABLE actorgraph_records ADD seen text DEFAULT {settings}")
            await fill(backend, [b"x"])
            assert client.execute("SELECT seen FROM actorgraph_records").fetchall() == [("on, read committed",)]


async def test_a_client_frozen_before_its_commit_behind_pgbouncer_is_taken_over(pgbouncer_url, monkeypatch):
    frozen, thawed = threading.Event(), threading.Event()
    execute = _postgres._Connection.execute

    def freeze_once(connection, query):
        if query == "COMMIT" and not frozen.is_set():
            frozen.set()
            thawed.wait(60)
        return execute(connection, query)

    async def fenced():
        with pytest.raises(ag.StoreError, match="taken by another holder"):
            await one.append("t", lease, 0, b"late", None)

    async with open_backend(pgbouncer_url) as one, open_backend(pgbouncer_url) as other:
        lease = await one.acquire("t", 0)
        monkeypatch.setattr(_postgres._Connection, "execute", freeze_once)
        async with trio.open_nursery() as nursery:
            nursery.start_soon(fenced)
            await trio.to_thread.run_sync(frozen.wait)
            await fill(other, [b"next"])
            thawed.set()
        assert await read_all(one) == [b"next"]


def limited_role(server, url, limit):
    schema = url.rpartition("%3D")[2]
    with server.client(url) as client:
        client.execute(f"CREATE ROLE {schema} LOGIN PASSWORD '{PASSWORD}' CONNECTION LIMIT {limit}")
        client.execute(f"GRANT ALL ON SCHEMA {schema} TO {schema}")
    return url.replace("tester", schema)


@pytest.mark.parametrize("limit", [2, 20])
async def test_stores_make_do_with_the_connections_that_a_role_may_have(limit, postgres_server, postgres_url):
    url = limited_role(postgres_server, postgres_url, limit)
    async with ag.open_store(url) as one, ag.open_store(url) as other:
        await run_many(one, other)


async def test_a_store_that_gets_no_connection_at_all_says_why(postgres_server, postgres_url):
    url = limited_role(postgres_server, postgres_url, 1)
    async with ag.open_store(url):
        message = await refusal(url)
    assert "too many connections" in message
    assert "max_connections=" in message


async def test_a_store_makes_do_with_the_clients_that_redis_allows():
    with RedisServer({"maxclients": 2}) as server:
        async with ag.open_store(server.new_store()) as store:
            await run_many(store)


async def test_max_connections_bounds_a_postgres_store(postgres_server, postgres_url):
    async with ag.open_store(f"{postgres_url}&max_connections=2&application_name=bounded") as store:
        await run_many(store)
        with postgres_server.client(postgres_url) as client:
            assert client.execute("SELECT FROM pg_stat_activity WHERE application_name = 'bounded'").rowcount in (1, 2)


@pytest.mark.parametrize("most", [1, 5])
async def test_max_connections_bounds_a_redis_store(most, redis_server, redis_url):
    async with ag.open_store(f"{redis_url}?max_connections={most}&client_name=most-{most}") as store:
        await run_many(store)
        with redis_server.client(redis_url) as client:
            assert 1 <= sum(found["name"] == f"most-{most}" for found in client.client_list()) <= most


@pytest.mark.parametrize("value", ["0", "-1", "many", "", "1.5", "1001", "9" * 5000])
async def test_a_bad_max_connections_is_refused(value, redis_url, postgres_url):
    for url in (redis_url, postgres_url):
        assert "from 1 to 1,000" in await refusal(with_option(url, f"max_connections={value}"))


async def test_one_retry_gets_past_all_the_connections_that_a_server_dropped(redis_server, redis_url, monkeypatch):
    async with open_backend(redis_url) as backend:
        async with trio.open_nursery() as nursery:
            for number in range(30):
                nursery.start_soon(fill, backend, [b"x"], str(number))
        with redis_server.client(redis_url) as client:
            client.client_kill_filter(_type="normal", skipme=True)
        pauses = []
        monkeypatch.setattr(_remote, "time", SimpleNamespace(sleep=pauses.append, monotonic=time.monotonic))
        assert await read_all(backend, "0") == [b"x"]
        assert pauses == [0]


async def test_an_option_that_a_redis_connection_lacks_is_named(redis_url):
    message = await refusal(f"{redis_url}?timeout=5")
    assert "'timeout'" in message
    assert "credentials" not in message


@pytest.mark.parametrize(("database", "slots"), [(0, 0), (1, 0), (0, 16384)])
async def test_a_redis_cluster_is_refused_as_one(database, slots):
    with RedisServer({"cluster-enabled": "yes", "cluster-port": free_port()}) as server:
        if slots:
            with server.client(server.url(0)) as client:
                client.execute_command("CLUSTER", "ADDSLOTSRANGE", 0, slots - 1)
                while "ok" not in str(client.execute_command("CLUSTER INFO")["cluster_state"]):
                    await trio.sleep(0.05)
        message = await refusal(server.url(database))
    assert "Redis Cluster is not supported" in message
    assert "credentials" not in message


def restricted_user(server, url, rules):
    with server.client(url) as client:
        client.execute_command("ACL", "SETUSER", "restricted", "reset", "on", f">{PASSWORD}", *rules.split())
    return url.replace("//:", "//restricted:")


@pytest.mark.parametrize("command", ["time", "evalsha", "hget", "hmget", "exists", "zrangebylex"])
async def test_a_redis_user_that_lacks_a_command_is_refused_at_opening(command, redis_server, redis_url):
    message = await refusal(restricted_user(redis_server, redis_url, f"~* +@all -{command}"))
    assert "ACL" in message
    assert f"+{command}" in message
    assert "credentials" not in message


@pytest.mark.parametrize("command", ["zadd", "hdel", "hset"])
async def test_a_redis_user_that_may_not_write_is_told_at_the_first_write(command, redis_server, redis_url):
    await create(redis_url, [b"x"])
    async with open_backend(restricted_user(redis_server, redis_url, f"~* +@all -{command}")) as backend:
        with pytest.raises(ag.StoreError, match=rf"ACL.*\+{command}"):
            await fill(backend, [b"y"], "new")


async def test_the_acl_that_a_refusal_gives_is_enough(redis_server, redis_url):
    message = await refusal(restricted_user(redis_server, redis_url, "~other:* +@all"))
    url = restricted_user(redis_server, redis_url, message.rpartition(": ")[2])
    async with ag.open_store(url) as store:
        await run_many(store)
        await store.thread("0-0").prune(keep=0)
        await store.thread("0-0").delete()


async def test_a_redis_user_that_may_only_read_can_read(redis_server, redis_url):
    async with open_backend(redis_url) as backend:
        await fill(backend, [b"x"])
    async with open_backend(restricted_user(redis_server, redis_url, "~* +@all -@write")) as backend:
        assert await read_all(backend) == [b"x"]
