"""Real worker processes, killed, frozen and drained."""

import json
import signal

import httpx
import trio

import actorgraph as ag
from tests.distributed.fleet import free_port
from tests.distributed.graphs import Job, Shift, asking, branching, counting

STEPS = [0, 1, 2, 3, 4]


async def assert_unbroken(client, run, **fields):
    result = await run.wait()
    assert (result.status, result.state) == ("done", Job(n=5, steps=STEPS, **fields))
    history = await client.store.thread(run.thread_id).history()
    assert [(change.seq, change.after["n"]) for change in history] == [(n + 1, n + 1) for n in STEPS]


async def exit_code(process):
    return await trio.to_thread.run_sync(process.child.wait, 60)


async def test_fifty_threads_over_two_workers_survive_a_sigkill(fleet):
    workers, runs = fleet.workers(2, "--max-runs", 30), {}

    async def start(name):
        runs[name] = await client.start(
            counting, {"inputs": [name], "hold_at": 2}, thread=name, metadata=fleet.metadata
        )

    async with fleet.client() as client:
        async with trio.open_nursery() as nursery:
            for number in range(50):
                nursery.start_soon(start, f"t{number}")
        assert {pid for _, pid in await fleet.until("held", 50)} == set(workers)
        workers[min(workers)].child.kill()
        fleet.release()
        for name, run in runs.items():
            await assert_unbroken(client, run, inputs=[name], hold_at=2)
    assert {thread for thread, pid in fleet.traces("held") if pid == max(workers)} == set(runs)


async def test_isolated_branches_and_a_live_commit_survive_a_sigkill(fleet):
    workers = fleet.workers(2)
    async with fleet.client() as client:
        run = await client.start(branching, thread="t", metadata=fleet.metadata)
        (_, pid), _ = await fleet.until("held", 2)
        workers[pid].child.kill()
        await fleet.until("held", 4)
        fleet.release()
        assert (await run.wait()).state == Shift(log=["held read 0", "quick", "follow read 1"], spent=60)


async def test_a_worker_frozen_past_its_lease_wakes_and_writes_nothing(fleet):
    workers = fleet.workers(2)
    async with fleet.client() as client:
        run = await client.start(counting, {"hold_at": 2}, thread="t", metadata=fleet.metadata)
        ((_, pid),) = await fleet.until("held", 1)
        frozen = workers.pop(pid)
        frozen.child.send_signal(signal.SIGSTOP)
        assert (await fleet.until("held", 2))[1][1] in workers
        fleet.release()
        await assert_unbroken(client, run, hold_at=2)
        frozen.child.send_signal(signal.SIGCONT)
        # It must go on serving, and by the end of its drain every stale attempt has had its chance to write.
        (other,) = workers.values()
        other.child.terminate()
        assert await exit_code(other) == 0
        await assert_unbroken(client, await client.start(counting, thread="next"))
        frozen.child.terminate()
        assert await exit_code(frozen) == 0
        await assert_unbroken(client, run, hold_at=2)


async def test_sigterm_hands_a_run_over_and_an_answer_resumes_on_another_worker(fleet):
    (first,) = fleet.workers(1, "--drain", 0.2, "--lease", 600).values()
    async with fleet.client() as client:
        (question,) = (await (await client.start(asking, thread="q", metadata=fleet.metadata)).wait()).interrupts
        run = await client.start(counting, {"hold_at": 2}, thread="t", metadata=fleet.metadata)
        await fleet.until("held", 1)
        first.child.terminate()
        assert await exit_code(first) == 0 and "Traceback" not in first.output()
        assert (await client.store.thread("t").info()).status == "stopped"
        fleet.release()
        (second,) = fleet.workers(1)
        await assert_unbroken(client, run, hold_at=2)
        assert (await (await client.answer(asking, "q", question.id, 4)).wait()).state.answers == {"0": 4}
    assert fleet.traces("answered") == [("q", second)]


async def test_a_second_front_end_follows_and_cancels_a_run_that_the_first_started(fleet):
    port = free_port()
    front = fleet.command("serve", "--port", port)
    fleet.workers(1)
    front.expect("Serving")
    base = f"http://127.0.0.1:{port}/graphs/counting/threads"
    async with fleet.client() as client, httpx.AsyncClient(base_url=base, timeout=60, trust_env=False) as http:
        doomed = await client.start(counting, {"hold_at": 1}, thread="doomed", metadata=fleet.metadata)
        run = await client.start(counting, {"hold_at": 2}, thread="t", metadata=fleet.metadata)
        await fleet.until("held", 2)
        assert (await http.post("/t/runs", json={"input": {}})).status_code == 409
        assert (await http.post("/doomed/cancel", json={})).json()["status"] == "cancelled"
        result = await doomed.wait()
        assert (result.status, result.state.steps) == ("cancelled", [0])
        seen = []
        async with http.stream("GET", "/t/events?since=0") as response:
            fleet.release()
            async for line in response.aiter_lines():
                if line.startswith("data:"):
                    seen.append(json.loads(line[5:]))
                    if seen[-1]["type"] == ag.RunFinished.type:
                        break
        assert [event["seq"] for event in seen if event["type"] == "change"] == [1, 2, 3, 4, 5]
        assert (seen[-1]["run_id"], seen[-1]["status"]) == (run.id, "done")
        assert (await http.post("/t/runs", json={"input": {"inputs": ["web"]}})).status_code == 202
        assert (await client.wait(counting, "t")).state.n == 10
        due = {"input": {"parcel": {"due": "2030-01-02"}}}
        assert (await http.post("/gone/runs?wait", json=due)).json()["value"]["due"] == "2030-01-02"
        assert "2030-01-02" in await fleet.stored()
        assert (await http.delete("/gone")).status_code == 204
        assert "2030-01-02" not in await fleet.stored()
