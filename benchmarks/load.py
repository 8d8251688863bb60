"""Many runs and many streams on one server: is a change ever missed, does memory level off, how late is a change?

    python -m benchmarks.load [--runs 1000] [--clients 500] [--seconds 60] [--interval 1] [--store URL]

The server is a process of its own, on loopback, with an SQLite file unless told otherwise. Every run emits a token
and commits once per interval. Each client follows its own thread, and every tenth never reads; its thread emits
200 kB a turn, so that the socket's buffers fill. The delay is from a node's return, before its commit is stored, to
the client's parsing of the change. The exit code is 1 if a check fails.
"""

import argparse
import gc
import json
import math
import random
import resource
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack
from functools import partial
from typing import Any

import attrs
import trio

import actorgraph as ag
from actorgraph.server import serve

# Memory has levelled off if its peak grows by less than this share over the last third of the time.
LEVEL = 0.05


@ag.state
class Ticking:
    until: float = ag.field()
    interval: float = ag.field()
    token_bytes: int = ag.field()
    at: float = 0.0


async def tick(state: Ticking, ctx: ag.Context) -> ag.Update[Ticking]:
    await trio.sleep(state.interval * random.uniform(0.5, 1.5))
    await ctx.emit("x" * state.token_bytes, kind="token")
    return ag.update(Ticking, at=time.time())


async def run_server(store: str) -> None:
    """Print the port, and then each second the time, the peak memory in MB and the processor time."""
    gc.set_threshold(20_000)  # as `actorgraph serve` does
    graph = ag.Graph(Ticking, isolation="branch").add_node("tick", tick).add_edge(ag.START, "tick")
    graph.add_conditional_edges("tick", lambda state: "tick" if state.at < state.until else ag.END, ["tick", ag.END])
    async with trio.open_nursery() as nursery:
        url = await nursery.start(partial(serve, [graph.compile(name="load")], store=store, port=0, drain=0))
        print(url.rpartition(":")[2], flush=True)
        while True:
            peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)
            print(time.time(), peak, time.process_time(), flush=True)
            await trio.sleep(1)


@attrs.define
class Tally:
    """`delays` and `samples` each begin with their time. `reached` has the last `seq` of each reader that ended."""

    delays: list[tuple[float, float]] = attrs.field(factory=list)
    samples: list[tuple[float, ...]] = attrs.field(factory=list)
    reached: dict[int, int] = attrs.field(factory=dict)
    all_started: float = 0.0
    faults: list[str] = attrs.field(factory=list)


async def send(port: int, method: str, thread: int, route: str, body: object = None) -> trio.SocketStream:
    """HTTP/1.0, so that a reply is not chunked and the clients take little of the processor."""
    data = b"" if body is None else json.dumps(body).encode()
    head = f"{method} /graphs/load/threads/{thread}{route} HTTP/1.0\r\nHost: localhost\r\nContent-Length: {len(data)}"
    stream = await trio.open_tcp_stream("127.0.0.1", port)
    await stream.send_all(f"{head}\r\n\r\n".encode() + data)
    return stream


async def call(port: int, method: str, thread: int, route: str, body: object = None) -> Any:
    async with await send(port, method, thread, route, body) as stream:
        reply = json.loads(b"".join([data async for data in stream]).partition(b"\r\n\r\n")[2])
    if "message" in reply:
        raise RuntimeError(reply["message"])
    return reply


async def lines(stream: trio.abc.ReceiveStream) -> AsyncIterator[bytes]:
    rest = b""
    async for data in stream:
        *whole, rest = (rest + data).split(b"\n")
        for line in whole:
            yield line


async def read(stream: trio.SocketStream, thread: int, tally: Tally) -> None:
    seq = 0
    async for line in lines(stream):
        event: Any = json.loads(line[6:]) if line.startswith(b"data: ") else {"type": None}
        if event["type"] == "change":
            if event["seq"] != seq + 1:
                tally.faults.append(f"thread {thread}: change {event['seq']} came after {seq}")
            seq, now = event["seq"], time.time()
            tally.delays.append((now, now - event["patch"][0]["value"]))
        elif event["type"] == "status" and event["status"] == "done":
            tally.reached[thread] = seq
            return


async def start(port: int, thread: int, input: object, tally: Tally) -> None:
    await call(port, "POST", thread, "/runs", {"input": input})
    tally.all_started = time.time()


async def drive(port: int, args: argparse.Namespace, tally: Tally) -> tuple[float, float, int]:
    """Returns from when and until when all the runs were going, and the number of commits."""
    readers = [thread for thread in range(args.clients) if thread % 10]
    ramp = args.runs / 60
    began = time.time() + ramp + 2
    until = began + args.seconds
    async with AsyncExitStack() as stack, trio.open_nursery() as nursery:
        for thread in range(args.runs):
            stalls = thread < args.clients and thread % 10 == 0
            input = {"until": until, "interval": args.interval, "token_bytes": 200_000 if stalls else 20}
            nursery.start_soon(start, port, thread, input, tally)
            if thread < args.clients:
                stream = await stack.enter_async_context(await send(port, "GET", thread, "/events?since=0"))
                if stalls:
                    stream.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
                else:
                    nursery.start_soon(read, stream, thread, tally)
            await trio.sleep(max(0, began - 2 - time.time()) / (args.runs - thread))
    if tally.all_started > began:
        tally.faults.append(f"the last run started {tally.all_started - began:.1f} s late, so the load fell short")
    snapshots = [await call(port, "GET", thread, "") for thread in range(args.runs)]
    for thread in readers:
        if tally.reached.get(thread) != snapshots[thread]["seq"]:
            tally.faults.append(f"thread {thread}: got to {tally.reached.get(thread)} of {snapshots[thread]['seq']}")
    tally.faults += [f"thread {s['id']}: {s['error']}" for s in snapshots if s["status"] not in ("done", "running")]
    return began, until, sum(snapshot["seq"] for snapshot in snapshots)


async def sample(output: AsyncIterator[bytes], tally: Tally) -> None:
    async for line in output:
        tally.samples.append(tuple(map(float, line.split())))


def report(args: argparse.Namespace, tally: Tally, began: float, until: float, commits: int) -> None:
    delays = sorted(delay for at, delay in tally.delays if began <= at <= until)
    samples = [sample for sample in tally.samples if began <= sample[0] <= until]
    peaks = [samples[(len(samples) - 1) * sixth // 6][1] for sixth in range(7)]
    busy = (samples[-1][2] - samples[0][2]) / (samples[-1][0] - samples[0][0])
    p50, p99 = (1000 * delays[math.ceil(len(delays) * share) - 1] for share in (0.5, 0.99))
    print(f"{args.runs} runs, {args.clients} clients, {math.ceil(args.clients / 10)} stalled, {until - began:.0f} s")
    print(f"commits: {commits}; delivered: {len(tally.delays)}; faults: {len(tally.faults)}")
    print(f"delivered per second at full load: {len(delays) / (until - began):.0f}; server processor use: {busy:.0%}")
    print(f"commit to client: p50 {p50:.1f} ms, p99 {p99:.1f} ms")
    print("peak memory in MB, at each sixth of the time:", *(f"{peak:.0f}" for peak in peaks))
    if peaks[6] > peaks[4] * (1 + LEVEL):
        tally.faults.append(f"memory grew by {peaks[6] / peaks[4] - 1:.1%} in the last third")


async def main(args: argparse.Namespace, store: str) -> list[str]:
    command = [sys.executable, "-m", "benchmarks.load", "--serve", "--store", store]
    server, tally = await trio.lowlevel.open_process(command, stdout=subprocess.PIPE), Tally()
    try:
        assert server.stdout is not None
        with trio.fail_after(2 * args.seconds + args.runs / 10 + 60):
            output = lines(server.stdout)
            port = int(await anext(output))
            async with trio.open_nursery() as nursery:
                nursery.start_soon(sample, output, tally)
                outcome = await drive(port, args, tally)
                nursery.cancel_scope.cancel()
    finally:
        server.kill()
        with trio.CancelScope(shield=True):
            await server.wait()
    report(args, tally, *outcome)
    return tally.faults


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    for option, default in (("runs", 1000), ("clients", 500), ("seconds", 60.0), ("interval", 1.0)):
        parser.add_argument(f"--{option}", type=type(default), default=default)
    parser.add_argument("--store", help="the URL of an empty store")
    parser.add_argument("--serve", action="store_true", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if not (2 <= arguments.clients <= arguments.runs and arguments.seconds >= 3 and arguments.interval > 0):
        parser.error("Give from 2 clients to as many as runs, at least 3 seconds, and an interval above 0.")
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, 8192 if hard < 0 else min(hard, 8192)), hard))
    if arguments.serve:
        sys.exit(trio.run(run_server, arguments.store))
    with tempfile.TemporaryDirectory() as folder:
        faults = trio.run(main, arguments, arguments.store or f"sqlite:///{folder}/load.db")
    sys.exit("\n".join(faults[:20]) or 0)
