from contextlib import asynccontextmanager, suppress

import attrs
import pytest
import trio

from actorgraph import StoreError, ThreadBusy
from actorgraph.stores import Lease, open_backend
from actorgraph.testing import check_backend


async def test_every_store_conforms_and_is_left_empty(store_url):
    async with open_backend(store_url) as backend:
        await check_backend(lambda: backend)
        assert await backend.heads(None, 10) == []


async def test_every_store_conforms_under_a_jumping_clock(store_url, autojump_clock):
    await check_backend(lambda: open_backend(store_url))


async def test_postgres_conforms_behind_pgbouncer_in_transaction_mode(pgbouncer_url):
    async with open_backend(pgbouncer_url) as backend:
        await check_backend(lambda: backend)
        assert await backend.heads(None, 10) == []


class Wrapper:
    def __init__(self, inner):
        self.inner = inner
        self.newest = {}

    def __getattr__(self, name):
        return getattr(self.inner, name)

    async def acquire(self, thread, seconds):
        self.newest[thread] = await self.inner.acquire(thread, seconds)
        return self.newest[thread]


class Unfenced(Wrapper):
    async def append(self, thread, lease, *rest):
        await self.inner.append(thread, self.newest[thread], *rest)


class IgnoresPosition(Wrapper):
    async def append(self, thread, lease, position, *rest):
        head = await self.inner.head(thread)
        await self.inner.append(thread, lease, head.end if head else 0, *rest)


class RefusesRepeats(Wrapper):
    async def append(self, thread, lease, position, *rest):
        if await self.inner.read(thread, max(position, 0), 1):
            raise StoreError("taken")
        await self.inner.append(thread, lease, position, *rest)


class ForgetsSummary(Wrapper):
    async def append(self, thread, lease, position, record, summary):
        await self.inner.append(thread, lease, position, record, summary or b"")


class SharesLeases(Wrapper):
    async def acquire(self, thread, seconds):
        with suppress(ThreadBusy):
            await super().acquire(thread, seconds)
        return self.newest[thread]


class NeverLapses(Wrapper):
    async def acquire(self, thread, seconds):
        return await self.inner.acquire(thread, max(seconds, 100))


class NeverRenews(Wrapper):
    async def renew(self, thread, lease, seconds):
        await self.inner.renew(thread, lease, 0)


class ShrinkingTokens:
    def __init__(self, inner):
        self.inner = inner

    def __getattr__(self, name):
        def flip(value):
            return Lease(-value.token) if isinstance(value, Lease) else value

        async def call(*arguments):
            return flip(await getattr(self.inner, name)(*map(flip, arguments)))

        return call


class CaseBlind(ShrinkingTokens):
    def __getattr__(self, name):
        return lambda thread, *rest: getattr(self.inner, name)(thread and thread.lower(), *rest)


class HidesTrimming(Wrapper):
    async def read(self, thread, start, limit):
        head = await self.inner.head(thread)
        return await self.inner.read(thread, max(start, head.first if head else 0), limit)


class KeepsDeleted(Wrapper):
    async def delete(self, thread, lease):
        await self.inner.renew(thread, lease, 1)
        await self.inner.release(thread, lease)


class Oversleeps(Wrapper):
    async def wait(self, thread, position, seconds):
        await trio.sleep(seconds)


class WrongEnd(Wrapper):
    async def head(self, thread):
        head = await self.inner.head(thread)
        return head and attrs.evolve(head, end=head.end - 1)


class LeaksErrors(Wrapper):
    async def trim(self, thread, lease, first):
        raise KeyError(thread)


@pytest.mark.parametrize(
    ("broken", "rule"),
    [
        (Unfenced, "the old one cannot write"),
        (IgnoresPosition, "any position but the end"),
        (RefusesRepeats, "Repeating an append"),
        (ForgetsSummary, "None keeps it"),
        (SharesLeases, "raises ThreadBusy"),
        (NeverLapses, "A lease lapses"),
        (NeverRenews, "renew extends it"),
        (ShrinkingTokens, "greater token"),
        (CaseBlind, "different ids are different threads"),
        (HidesTrimming, "cannot be read"),
        (KeepsDeleted, "Delete removes"),
        (Oversleeps, "Wait returns"),
        (WrongEnd, "head's"),
        (LeaksErrors, "KeyError"),
    ],
)
async def test_a_broken_backend_is_told_which_rule_it_breaks(broken, rule, autojump_clock):
    @asynccontextmanager
    async def factory():
        async with open_backend("memory://") as inner, trio.open_nursery():
            yield broken(inner)

    with pytest.raises(AssertionError, match=rule):
        await check_backend(factory)
