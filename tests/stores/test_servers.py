import pytest
import trio

from actorgraph import StoreError
from actorgraph.stores import _remote, open_backend
from tests.servers import PASSWORD
from tests.stores.support import Proxy, fill, read_all


@pytest.fixture(params=["redis", "postgres"])
def served(request):
    return request.getfixturevalue(f"{request.param}_server"), request.getfixturevalue(f"{request.param}_url")


async def test_a_write_whose_reply_is_lost_takes_effect_once(served):
    thread = "unlucky"
    with Proxy(served[1]) as proxy:
        async with open_backend(proxy.url) as backend:
            # Redis now knows every script, so the replies that go missing are those of real writes.
            await backend.trim("t", lease := await backend.acquire("t", 60), 0)
            await backend.renew("t", lease, 60)
            await backend.append("t", lease, 0, b"x", None)
            await backend.delete("t", lease)

            async def unanswered(call, *arguments):
                proxy.lose_reply_to = thread.encode()
                return await call(thread, *arguments)

            lease = await unanswered(backend.acquire, 60)
            await unanswered(backend.renew, lease, 60)
            await unanswered(backend.append, lease, 0, b"a", b"summary")
            await unanswered(backend.append, lease, 1, b"b", None)
            assert await read_all(backend, thread) == [b"a", b"b"]
            await unanswered(backend.trim, lease, 1)
            assert await unanswered(backend.read, 1, 5) == [b"b"]
            await unanswered(backend.delete, lease)
            assert await backend.head(thread) is None
        assert proxy.lost == 7


async def test_a_server_that_falls_silent_gives_an_error(served, monkeypatch):
    with Proxy(served[1]) as proxy:
        async with open_backend(served[1]):
            monkeypatch.setattr(_remote, "REPLY_SECONDS", 0.5)
            monkeypatch.setattr(_remote, "RETRY_SECONDS", -1)
        async with open_backend(proxy.url) as backend:
            lease = await backend.acquire("t", 60)
            proxy.silent = True
            with pytest.raises(StoreError, match="cannot be reached"):
                await backend.append("t", lease, 0, b"x", None)
            proxy.silent = False
            await backend.append("t", lease, 0, b"x", None)
            assert await read_all(backend) == [b"x"]


async def test_a_server_crash_loses_neither_records_nor_leases(served, monkeypatch):
    server, url = served

    async def refused():
        with pytest.raises(StoreError, match="cannot be reached") as caught:
            await backend.append("t", lease, 1, b"after", None)
        assert PASSWORD not in str(caught.value)

    async with open_backend(url) as backend:
        lease = await backend.acquire("t", 600)
        await backend.append("t", lease, 0, b"before", None)
        server.crash()
        try:
            monkeypatch.setattr(_remote, "RETRY_SECONDS", 0.05)
            async with trio.open_nursery() as nursery:
                for _ in range(200):
                    nursery.start_soon(refused)
        except BaseException:
            server.start()
            raise
        monkeypatch.setattr(_remote, "RETRY_SECONDS", 60)
        async with trio.open_nursery() as nursery:
            nursery.start_soon(trio.to_thread.run_sync, server.start)
            await backend.append("t", lease, 1, b"after", None)
        assert await read_all(backend) == [b"before", b"after"]


async def test_a_full_redis_refuses_appends_and_allows_making_room(redis_server, redis_url):
    async with open_backend(redis_url) as backend:
        await fill(backend, [b"a", b"b"])
        with redis_server.client(redis_url) as client:
            client.config_set("maxmemory", 1)
            try:
                lease = await backend.acquire("t", 60)
                with pytest.raises(StoreError, match="more memory"):
                    await backend.append("t", lease, 2, b"c", b"lost")
                assert (await read_all(backend), (await backend.head("t")).summary) == ([b"a", b"b"], b"1")
                await backend.renew("t", lease, 60)
                await backend.trim("t", lease, 1)
                await backend.delete("t", lease)
            finally:
                client.config_set("maxmemory", 0)
            assert sorted(client.keys()) == [b"actorgraph:index", b"actorgraph:store", b"actorgraph:unindexed"]


async def test_a_redis_that_lost_its_data_does_not_reuse_a_token(redis_server, redis_url):
    async with open_backend(redis_url) as backend:
        old = await backend.acquire("t", 60)
        redis_server.drop_store(redis_url)
        assert (await backend.acquire("t", 60)).token > old.token
