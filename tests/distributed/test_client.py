import asyncio
import re
import subprocess
import sys
from datetime import date
from functools import partial

import pytest
import trio
from temporalio.client import Client as Temporal

import actorgraph as ag
from actorgraph import aio
from actorgraph.distributed import FleetError, open_client, run_worker
from tests.distributed.fleet import free_port
from tests.distributed.graphs import Job, Parcel, asking, counting, gated, unserved
from tests.middleware.test_opentelemetry import Tracing
from tests.server import test_exposure, test_tracing, tickets
from tests.server.support import APP, serving

PARCEL = Parcel(date(2030, 1, 2), (1, 2))


async def run(client, app, input=None, **options):
    return await (await client.start(app, input, **{"thread": "t", **options})).wait()


async def workflow_of(fleet, thread="t"):
    temporal = await aio.to_asyncio(Temporal.connect, fleet.temporal)
    return temporal.get_workflow_handle(f"actorgraph/{fleet.queue}/{thread}")


@pytest.mark.parametrize("url", ["postgres", "redis"], indirect=True)
async def test_runs_give_what_local_runs_give_with_their_types(client):
    inputs = [Job(parcel=PARCEL), {"inputs": ["b"], "steps": ag.overwrite([])}, {"parcel": {"due": "2031-01-01"}}]
    local = counting.thread("local", client.store)
    for input in inputs:
        remote, expected = await run(client, counting, input, metadata={"tenant": "a"}), await local.run(input)
        assert (remote.status, remote.state, remote.value) == ("done", expected.state, expected.value)
    assert {info.id: info.metadata for info in await client.store.threads()} == {"local": {}, "t": {"tenant": "a"}}
    await counting.thread("t", client.store).update({"n": 1})  # the thread is free as soon as the run is over


async def test_large_input_and_the_users_data_stay_out_of_temporal(client, fleet):
    text = "private" * 1_000_000
    assert (await run(client, counting, {"inputs": [text]})).state.inputs == [text]
    history = (await aio.to_asyncio((await workflow_of(fleet)).fetch_history)).events
    stored = b"".join(event.SerializeToString() for event in history)
    assert 0 < len(stored) < 10_000 and b"private" not in stored


async def test_refusals_are_those_of_a_host_and_change_nothing(client):
    with pytest.raises(ag.ValidationError) as caught:
        await client.start(counting, {"n": "many"}, thread="t")
    assert (caught.value.node, caught.value.path, caught.value.value) == (ag.START, ("n",), "many")
    with pytest.raises(ag.ValidationError, match="cannot be stored"):
        await client.start(counting, {"parcel": object()}, thread="t")
    with pytest.raises(ag.GraphError, match="no graph 'unserved', only 'counting'"):
        await client.start(unserved, thread="t")
    for name, kind, message in (("deps", TypeError, "run_worker"), ("max_steps", ValueError, "max_steps")):
        with pytest.raises(kind, match=message) as misuse:
            await client.start(counting, thread="t", **{name: 0})
        assert isinstance(misuse.value, ag.Error)
    for call in (client.cancel, client.wait, partial(client.answer, id="x", value=1)):
        with pytest.raises(ag.ThreadNotFound):
            await call(counting, "t")
    (question,) = (await run(client, asking, {"parcel": PARCEL})).interrupts
    assert question.payload == PARCEL
    with pytest.raises(ag.GraphError, match="belongs to"):
        await client.start(counting, thread="t")
    with pytest.raises(ag.ThreadBusy) as busy:
        await client.start(asking, thread="t")
    assert isinstance(busy.value, ag.ThreadUnfinished) and busy.value.retry_after
    for id, value in [("nope", 1), (question.id, "big"), (question.id, -1)]:
        with pytest.raises(ag.AnswerError):
            await client.answer(asking, "t", id, value)
    assert (await (await client.answer(asking, "t", question.id, 3)).wait()).state.answers == {"0": 3}


async def test_a_failed_node_is_not_retried_until_a_resume(client, fleet):
    with pytest.raises(ag.NodeError, match="no such thing") as caught:
        await run(client, counting, {"fail": True}, metadata=fleet.metadata)
    assert (caught.value.node, caught.value.state) == ("step", Job(fail=True))
    await aio.to_asyncio((await workflow_of(fleet)).result)
    assert len(fleet.traces("failed")) == 1
    with pytest.raises(ag.ThreadUnfinished):
        await client.start(counting, thread="t")
    await counting.thread("t", client.store).update({"fail": False})
    assert (await run(client, counting, ag.Resume())).state.n == 5
    with pytest.raises(ag.StepLimitError):
        await run(client, counting, max_steps=2, save=ag.Every(commits=10))


async def test_a_failed_run_keeps_no_refused_value(client):
    with pytest.raises(ag.ValidationError, match=r"^From 'step': n cannot take a value of type str") as caught:
        await run(client, counting, {"inputs": ["write a secret"]})
    assert (caught.value.path, caught.value.value) == (("n",), None) and "hunter2" not in str(caught.value)


async def test_a_paused_thread_holds_no_worker_and_no_workflow(fleet, nursery):
    await nursery.start(partial(fleet.work, max_runs=1))
    async with fleet.client() as client:
        for thread in "abc":
            assert (await run(client, asking, thread=thread)).status == "paused"
        await aio.to_asyncio((await workflow_of(fleet, "c")).result)


async def test_a_worker_leaves_a_thread_alone_once_its_run_is_over(fleet):
    class Counting:
        def __getattr__(self, name):
            return getattr(backend, name)

        async def acquire(self, thread, seconds):
            taken.append(thread)
            return await backend.acquire(thread, seconds)

    taken = []
    async with ag.stores.open_backend(fleet.url) as backend, trio.open_nursery() as workers, fleet.client() as client:
        await workers.start(partial(fleet.work, store=Counting()))
        await client.start(counting, {"hold_at": 2}, thread="t", metadata=fleet.metadata)
        with pytest.raises(ag.AnswerError):
            await client.answer(counting, "t", "nope", 1)  # this wakes the workflow for one more look
        fleet.release()
        await aio.to_asyncio((await workflow_of(fleet)).result)
        workers.cancel_scope.cancel()
    # A second hold would make the caller's next update fail with ThreadBusy.
    assert taken.count("t") == 1


async def test_each_resume_releases_one_breakpoint(client):
    for n, input in enumerate([{}, ag.Resume(), ag.Resume()]):
        result = await run(client, gated, input)
        assert (result.status, result.state.n) == ("paused", n)


async def test_a_resume_with_empty_answers_releases_no_breakpoint(client):
    gates = (await run(client, gated)).interrupts
    result = await run(client, gated, ag.Resume({}))
    assert (result.status, result.state.n, result.interrupts) == ("paused", 0, gates)
    assert (await run(client, gated, ag.Resume(None))).state.n == 1


async def test_an_answer_reaches_a_live_run_and_only_one_of_several_counts(client, fleet):
    accepted = []

    async def answer(value):
        try:
            accepted.append((value, (await client.answer(asking, "t", question.id, value)).id))
        except ag.AnswerError as error:
            assert "answered already" in str(error)

    async with client.events("t") as events:
        started = await client.start(asking, {"hold_at": 0}, thread="t", metadata=fleet.metadata)
        assert isinstance(await anext(events), ag.RunStarted)
        question = (await anext(events)).question
        async with trio.open_nursery() as nursery:
            for value in range(1, 6):
                nursery.start_soon(answer, value)
        assert (await anext(events)).node == "ask"
    fleet.release()
    ((value, id),) = accepted
    assert id == started.id and (await started.wait()).state.answers == {"0": value}


async def test_a_busy_thread_rejects_queues_or_is_cancelled(client, fleet):
    first = await client.start(counting, {"hold_at": 2}, thread="t", metadata=fleet.metadata)
    await fleet.until("held", 1)
    with pytest.raises(ag.ThreadBusy):
        await client.start(counting, thread="t")
    for on_busy in ("queue", "cancel"):
        with pytest.raises(ag.ValidationError):
            await client.start(counting, {"n": "many"}, thread="t", on_busy=on_busy)
    dropped = await client.start(counting, {"inputs": ["dropped"]}, thread="t", on_busy="queue")
    second = await client.start(counting, {"inputs": ["second"]}, thread="t", on_busy="cancel")
    assert (await first.wait()).status == "cancelled"
    a, b, c = [await client.start(counting, {"inputs": [name]}, thread="t", on_busy="queue") for name in "abc"]
    assert a.queued and not second.queued
    b.cancel()
    for withdrawn, cause in ((dropped, "by later input"), (b, "by its own cancel")):
        with pytest.raises(ag.RunEnded, match=cause):
            await withdrawn.wait()
    fleet.release()
    assert (await client.wait(counting, "t")).state.inputs == ["second", "a", "c"]
    assert [(await each.wait()).state.n for each in (second, a, c)] == [5, 10, 15]


async def test_input_queued_on_a_paused_thread_outlives_its_client(client, fleet):
    (question,) = (await run(client, asking)).interrupts
    async with fleet.client() as other:
        assert (await other.start(asking, {"inputs": ["later"]}, thread="t", on_busy="queue")).queued
    await client.answer(asking, "t", question.id, 1)
    snapshot = await client.wait(asking, "t")
    assert (snapshot.status, snapshot.state.inputs, snapshot.state.answers) == ("paused", ["later"], {"0": 1})
    await client.cancel(asking, "t")
    assert (await client.wait(asking, "t")).status == "cancelled"


async def test_events_come_in_order_across_runs_without_tokens(client):
    async with client.events("t") as events:
        first = await client.start(counting, thread="t")
        second = await client.start(counting, {"fail": True}, thread="t", on_busy="queue")
        seen = [await anext(events) for _ in range(10)]
    kinds = ["run_started", *["change"] * 5, "run_finished", "run_started", "change", "run_finished"]
    assert [(event.id, event.to_json()["type"]) for event in seen] == list(enumerate(kinds, 1))
    assert (seen[0].run_id, seen[6].status, seen[9].run_id) == (first.id, "done", second.id)
    assert seen[9].error.startswith("NodeError: ")


@pytest.mark.parametrize("url", ["postgres", "redis"], indirect=True)
async def test_a_deleted_thread_leaves_no_data_and_its_queue_never_runs(client, fleet):
    await run(client, asking, {"parcel": PARCEL}, metadata={"due": "2030-01-02"})
    queued = await client.start(asking, {"inputs": ["2030-01-02"]}, thread="t", on_busy="queue")
    await client.delete("t")
    assert "2030-01-02" not in await fleet.stored()
    with pytest.raises(ag.ThreadNotFound, match="deleted while this run was queued"):
        await queued.wait()
    assert (await run(client, counting)).state == Job(n=5, steps=[0, 1, 2, 3, 4])
    await client.delete("never made")


async def test_delete_refuses_a_running_thread_but_waits_for_a_worker_that_runs_nothing(client, fleet):
    first = await client.start(counting, {"hold_at": 2}, thread="t", metadata=fleet.metadata)
    queued = await client.start(counting, thread="t", on_busy="queue")
    with pytest.raises(ag.ThreadBusy):
        await client.delete("t")
    fleet.release()
    assert [(await each.wait()).state.n for each in (first, queued)] == [5, 10]
    await aio.to_asyncio((await workflow_of(fleet)).result)
    async with ag.stores.open_backend(fleet.url) as backend:
        await backend.acquire("t", 0.2)
        await client.delete("t")
    assert await client.store.threads() == []


async def test_a_bad_option_neither_queues_nor_cancels(client, fleet):
    first = await client.start(counting, {"hold_at": 2}, thread="t", metadata=fleet.metadata)
    for on_busy in ("queue", "cancel"):
        with pytest.raises(ValueError, match="max_steps"):
            await client.start(counting, thread="t", on_busy=on_busy, max_steps=0)
    fleet.release()
    assert (await first.wait()).status == "done"


async def test_a_terminated_workflow_ends_the_wait_and_leaves_a_thread_that_resumes(fleet, nursery):
    await nursery.start(partial(fleet.work, heartbeat=2))
    async with fleet.client() as client:
        started = await client.start(counting, {"hold_at": 2}, thread="t", metadata=fleet.metadata)
        await aio.to_asyncio((await workflow_of(fleet)).terminate)
        with pytest.raises(ag.RunEnded, match="ended in Temporal"):
            await started.wait()
        assert (await client.wait(counting, "t")).status == "stopped"
        fleet.release()
        assert (await run(client, counting, ag.Resume())).state.steps == [0, 1, 2, 3, 4]


async def test_a_run_outlives_a_workflow_whose_history_fills(fleet, nursery):
    await nursery.start(partial(fleet.work, heartbeat=2))
    async with fleet.client() as client:
        started = await client.start(counting, {"hold_at": 2}, thread="t", metadata=fleet.metadata)
        describe = partial(aio.to_asyncio, (await workflow_of(fleet)).describe)
        first = (await describe()).run_id
        while (await describe()).run_id == first:
            with pytest.raises(ag.AnswerError):
                await client.answer(counting, "t", "nope", 1)
        await fleet.until("held", 2)
        fleet.release()
        assert (await started.wait()).state.steps == [0, 1, 2, 3, 4]


@pytest.mark.parametrize("secure", [{"tls": True}, {"api_key": "s3cret"}])
async def test_tls_or_an_api_key_never_falls_back_to_plain_text(fleet, secure):
    with pytest.raises(FleetError, match="TLS") as caught:
        async with open_client(fleet.temporal, store=fleet.url, queue="q", **secure):
            pass
    assert "s3cret" not in str(caught.value)


async def test_an_api_key_that_cannot_be_sent_is_refused_without_being_shown(fleet):
    with pytest.raises(ValueError, match="line break") as caught:
        async with open_client(fleet.temporal, store=fleet.url, queue="q", api_key="s3cret\n"):
            pass
    assert "s3cret" not in str(caught.value)


async def test_workers_on_another_store_or_queue_are_named_as_the_cause(client, fleet, postgres_server):
    async def fails(message, **where):
        async with open_client(fleet.temporal, **{"store": fleet.url, "queue": fleet.queue, **where}) as lost:
            with pytest.raises(FleetError, match=message):
                await lost.start(counting)

    async with trio.open_nursery() as nursery:
        nursery.start_soon(partial(fails, "another store", store=postgres_server.new_store()))
        nursery.start_soon(partial(fails, "No worker serves the queue 'typo'", queue="typo"))


async def test_a_wrong_server_or_namespace_is_named(fleet):
    closed = f"127.0.0.1:{free_port()}"
    cases = [(closed, "default", closed), (fleet.temporal, "nowhere", "nowhere"), ("", "default", "host:port")]
    for address, namespace, message in cases:
        where = {"store": fleet.url, "queue": "q", "namespace": namespace}
        with pytest.raises(FleetError, match=message):
            await run_worker([counting], temporal=address, **where)
        with pytest.raises(FleetError, match=message):
            async with open_client(address, **where):
                pass


@pytest.mark.parametrize("kind", ["memory", "file", "sqlite"])
async def test_a_local_store_is_refused(kind, tmp_path):
    url, closed = "memory://" if kind == "memory" else f"{kind}:///{tmp_path}/s", f"127.0.0.1:{free_port()}"
    with pytest.raises(ag.StoreError, match="cannot be shared"):
        await run_worker([counting], temporal=closed, store=url, queue="q")
    async with ag.open_store(url) as store:
        with pytest.raises(ag.StoreError, match="cannot be shared"):
            async with open_client(closed, store=store, queue="q"):
                pass


def test_a_missing_extra_is_named():
    code = "import sys; sys.modules['temporalio'] = None; import actorgraph.distributed"
    assert "actorgraph[temporal]" in subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stderr


async def test_a_worker_redacts_failures_and_refusals_before_it_stores_them(fleet, nursery):
    await nursery.start(partial(fleet.work, redact=lambda text: re.sub("no such thing|'big'", "[hidden]", text)))
    async with fleet.client() as client:
        with pytest.raises(ag.NodeError, match="hidden"):
            await run(client, counting, {"fail": True})
        [question] = (await (await client.start(asking, thread="q")).wait()).interrupts
        with pytest.raises(ag.AnswerError, match=r"\[hidden\] does not answer"):
            await client.answer(asking, "q", question.id, "big")
        assert "hidden" in (await client.store.thread("t").info()).error
    assert "no such thing" not in await fleet.stored()


async def test_a_client_and_a_worker_work_under_asyncio(fleet):
    async def main():
        where = {"store": fleet.url, "queue": fleet.queue}
        worker = asyncio.create_task(run_worker([counting], temporal=fleet.temporal, **where))
        async with open_client(fleet.temporal, **where) as client, client.events("t") as events:
            result = await run(client, counting, {})
            assert (await anext(events)).type == "run_started"
        worker.cancel()
        await asyncio.wait([worker])
        return result.status, worker.cancelled()

    assert await trio.to_thread.run_sync(lambda: asyncio.run(main())) == ("done", True)


async def test_closed_fields_pass_through_no_route_of_a_fleets_server(fleet, nursery):
    desk = test_exposure.desk()
    await nursery.start(partial(fleet.work, apps=[desk]))
    async with fleet.client() as client, serving([desk], host=client) as http:
        await test_exposure.check_nothing_closed_passes(http)


async def test_a_ticket_is_signalled_inspected_forked_and_edited_through_a_fleets_server(fleet, nursery):
    await nursery.start(partial(fleet.work, apps=[tickets.TICKETS], redact=tickets.redact))
    async with fleet.client() as client, serving([tickets.TICKETS], host=client) as http:
        await tickets.check_a_ticket(http)


async def test_a_traceparent_follows_a_request_to_the_worker(fleet, nursery):
    app = APP.using((tracing := Tracing()).middleware)
    await nursery.start(partial(fleet.work, apps=[app]))
    async with fleet.client() as client, serving([app], host=client) as http:
        await test_tracing.check_runs_join_their_requests_traces(http, tracing)
