"""`thread.update` under middleware."""

from contextvars import ContextVar

import pytest
import structlog
import trio
from structlog.testing import capture_logs

import actorgraph as ag
from actorgraph.middleware import AuditLog, Metrics
from actorgraph.stores import open_backend


@ag.state
class Payment:
    amount: int = 10


async def approve(state, ctx):
    await ctx.interrupt("ok")


APP = ag.Graph(Payment).add_node("approve", approve).add_edge(ag.START, "approve").compile(name="pay")


@pytest.fixture(autouse=True)
def reset_logging():
    yield
    structlog.reset_defaults()


@pytest.fixture
async def store():
    async with ag.open_store("memory://") as store:
        await APP.thread("t", store).run({}, metadata={"tenant": "acme"})
        yield store


async def test_an_update_between_runs_is_audited_as_one_in_a_run_is(store):
    metrics = Metrics()
    thread = APP.using(AuditLog(), metrics).thread("t", store)
    with capture_logs() as logs:
        await thread.update({"amount": 1000}, node="admin")
        with pytest.raises(ag.ValidationError):
            await thread.update({"amount": "many"})
        assert (metrics.runs, metrics.nodes["admin"].commits) == ({}, 1)
        async with thread.start(ag.Resume()) as run:
            await run.update({"amount": 5}, node="admin")
    between, within = [line for line in logs if line["event"] == "commit"]
    assert between["diff"] == [{"op": "replace", "path": "/amount", "value": 1000}]
    assert between == {**within, "seq": 1, "run_id": between["run_id"], "diff": between["diff"]}


async def test_on_commit_finds_what_on_start_set_and_the_caller_does_not(store):
    tenant, seen = ContextVar("tenant"), []

    class Tenants(ag.Middleware):
        def on_start(self, run):
            tenant.set(run.metadata["tenant"])

        def on_commit(self, run, change):
            seen.append((tenant.get(), change.after.amount))

        def on_finish(self, run, status, error):
            seen.append((status, error))

    await APP.using(Tenants()).thread("t", store).update({"amount": 1})
    assert (seen, tenant.get(None)) == ([("acme", 1), ("paused", None)], None)


@pytest.mark.parametrize("hook", ["on_start", "on_commit", "on_finish"])
async def test_a_hook_that_fails_hides_the_stored_update_from_nobody(store, hook):
    broken, metrics = type("Broken", (ag.Middleware,), {hook: lambda *_: 1 / 0})(), Metrics()
    thread = APP.using(broken, metrics).thread("t", store)
    with pytest.raises(ag.RunError, match=r"is stored.*ZeroDivisionError"):
        await thread.update({"amount": 1})
    snapshot = await thread.load()
    assert (snapshot.state.amount, snapshot.status, metrics.nodes["outside"].commits) == (1, "paused", 1)


async def test_an_update_that_is_cancelled_as_it_is_stored_is_still_seen():
    scope, metrics = trio.CancelScope(), Metrics()

    class Cancelling:
        def __getattr__(self, name):
            return getattr(backend, name)

        async def append(self, *args):
            await backend.append(*args)
            scope.cancel()
            await trio.lowlevel.checkpoint()

    async with open_backend("memory://") as backend, ag.open_store(backend) as store:
        await APP.thread("t", store).run({})
        async with ag.open_store(Cancelling()) as cancelling:
            with scope:
                await APP.using(metrics).thread("t", cancelling).update({"amount": 1})
        assert ((await store.thread("t").load()).seq, metrics.nodes["outside"].commits) == (1, 1)
