"""Many answers streamed at once to clients that keep reconnecting: is a token missed or repeated, and how late is it?

    python -m benchmarks.tokens [--threads 200] [--rate 50] [--seconds 120] [--fleet postgres|redis] [--workers 1]

Each thread gives one answer after another, of 500 tokens and then a commit, to one client. Every second a tenth of the
clients hang up and come back at once with their `Last-Event-ID`. The delay is from when a token was due, so it includes
a node that woke late, until the client has parsed it. Tokens that waited for a reconnect count too.

The server is `actorgraph serve` on an SQLite file. With `--fleet` it is a front end, and Temporal, the store and the
workers are started too, all on this machine. It needs Linux. The exit code is 1 if a check fails.
"""

import argparse
import json
import math
import os
import random
import selectors
import socket
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import partial
from http.client import HTTPConnection
from pathlib import Path

import attrs
import trio

import actorgraph as ag
from benchmarks.load import LEVEL
from tests.distributed.fleet import Process, TemporalServer, command, free_port
from tests.servers import PostgresServer, RedisServer

ANSWER_TOKENS = 500
RECONNECTING = 0.1
MOST_P99 = 0.1
READY_SECONDS = 6

Usage = tuple[float, float]
"""A process's peak memory in MB, and its processor time."""


@ag.state
class Talk:
    """Token `n` is due at the Unix time `begin + (phase + n) / rate`. `offset` spreads the threads' commits.

    `begin` comes as a file with the path `go`, once all the runs and clients are ready.
    """

    go: str = ag.field()
    phase: float = ag.field()
    rate: float = ag.field()
    tokens: int = ag.field()
    offset: int = ag.field()
    begin: float = 0.0
    said: int = 0
    answer: str = ""


async def get_ready(state: Talk) -> ag.Update[Talk]:
    while not await (go := trio.Path(state.go)).exists():
        await trio.sleep(1)
    return ag.update(Talk, begin=float(await go.read_text()))


async def answer(state: Talk, ctx: ag.Context) -> ag.Update[Talk]:
    end = min(state.said + ANSWER_TOKENS - (state.said + state.offset) % ANSWER_TOKENS, state.tokens)
    words = [f"{n} " for n in range(state.said, end)]
    for n, word in enumerate(words, state.said):
        if (early := state.begin + (state.phase + n) / state.rate - time.time()) > 0:
            await trio.sleep(early)
        await ctx.emit(word, kind="token")
    return ag.update(Talk, said=end, answer="".join(words))


graph = ag.Graph(Talk).add_sequence([("get_ready", get_ready), ("answer", answer)]).add_edge(ag.START, "get_ready")
graph.add_conditional_edges("answer", lambda s: "answer" if s.said < s.tokens else ag.END, ["answer", ag.END])
app = graph.compile(name="talk")


@attrs.define
class Tally:
    delays: list[float] = attrs.field(factory=list)
    faults: list[str] = attrs.field(factory=list)
    reconnects: int = 0
    begin: float = math.inf


class Reader:
    """One thread's client. It speaks HTTP/1.0, which has no chunks, to take little of the processor."""

    def __init__(self, port: int, thread: int, talk: Talk, selector: selectors.BaseSelector, tally: Tally) -> None:
        self.thread, self.talk, self.next = thread, talk, 0
        self._port, self._selector, self._tally = port, selector, tally
        self.last_id = b""
        self._connect()

    def _connect(self) -> None:
        self._socket, self._rest = socket.create_connection(("127.0.0.1", self._port)), b""
        head = b"GET /graphs/talk/threads/%d/events?ids=all HTTP/1.0\r\nHost: localhost\r\n" % self.thread
        self._socket.sendall(head + (self.last_id and b"Last-Event-ID: %b\r\n" % self.last_id) + b"\r\n")
        self._selector.register(self._socket, selectors.EVENT_READ, self)

    def reconnect(self) -> None:
        self.close()
        self._connect()
        self._tally.reconnects += 1

    def close(self) -> None:
        self._selector.unregister(self._socket)
        self._socket.close()

    def read(self) -> None:
        if not (data := self._socket.recv(2**16)):
            raise RuntimeError(f"The server ended the stream of thread {self.thread}: {self._rest!r}")
        *frames, self._rest = (self._rest + data).split(b"\n\n")
        for frame in frames:
            head, _, body = frame.partition(b"\ndata: ")
            self.last_id = head.partition(b"\nid: ")[2] or self.last_id
            if body and (event := json.loads(body))["type"] == "emitted":
                self._take(int(event["data"]))
            elif body and event["type"] in ("gap", "error"):
                self._tally.faults.append(f"thread {self.thread}: {event}")

    def _take(self, n: int) -> None:
        if n != self.next:
            self._tally.faults.append(f"thread {self.thread}: token {n} came in place of {self.next}")
        self.next = n + 1
        self._tally.delays.append(time.time() - self._tally.begin - (self.talk.phase + n) / self.talk.rate)


def start_run(port: int, thread: int, talk: Talk) -> None:
    input = {name: getattr(talk, name) for name in ("go", "phase", "rate", "tokens", "offset")}
    connection = HTTPConnection("127.0.0.1", port, timeout=120)
    connection.request("POST", f"/graphs/talk/threads/{thread}/runs", json.dumps({"input": input}))
    if (reply := connection.getresponse()).status != 202:
        raise RuntimeError(reply.read())
    connection.close()


def usage(pid: int) -> Usage:
    peak = Path(f"/proc/{pid}/status").read_text().partition("VmHWM:")[2].split()[0]
    ticks = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:13]
    return int(peak) / 1000, sum(map(int, ticks)) / os.sysconf("SC_CLK_TCK")


def start(
    port: int, args: argparse.Namespace, go: Path, selector: selectors.BaseSelector, tally: Tally
) -> list[Reader]:
    """Start the runs, connect their clients, and then tell the runs when to begin."""
    rng, tokens = random.Random(0), round(args.seconds * args.rate)
    talks = [
        Talk(go=str(go), phase=rng.random(), rate=args.rate, tokens=tokens, offset=rng.randrange(ANSWER_TOKENS))
        for _ in range(args.threads)
    ]
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(partial(start_run, port), range(args.threads), talks))
    readers = [Reader(port, thread, talk, selector, tally) for thread, talk in enumerate(talks)]
    while not all(reader.last_id for reader in readers):
        for key, _ in selector.select():
            key.data.read()
    tally.begin = time.time() + READY_SECONDS
    go.with_suffix(".new").write_text(str(tally.begin))
    go.with_suffix(".new").rename(go)
    return readers


def drive(port: int, args: argparse.Namespace, go: Path, pids: dict[str, int], tally: Tally) -> list[list[Usage]]:
    """Returns the usage of each process at each sixth of the time."""
    rng, selector, tokens = random.Random(1), selectors.DefaultSelector(), round(args.seconds * args.rate)
    readers = start(port, args, go, selector, tally)
    samples: list[list[Usage]] = []
    while (now := time.time() - tally.begin) < args.seconds + 30:
        if len(samples) < 7 and now >= len(samples) * args.seconds / 6:
            samples.append([usage(pid) for pid in pids.values()])
        if len(samples) == 7 and all(reader.next == tokens for reader in readers):
            break
        for key, _ in selector.select(0.002):
            key.data.read()
        if tally.reconnects < min(now, args.seconds) * args.threads * RECONNECTING:
            rng.choice(readers).reconnect()
    for reader in readers:
        reader.close()
        if reader.next != tokens:
            tally.faults.append(f"thread {reader.thread}: got {reader.next} of {tokens} tokens")
    return samples


@contextmanager
def serving(args: argparse.Namespace, port: int) -> Iterator[dict[str, Process]]:
    with ExitStack() as stack:
        processes: dict[str, Process] = {}
        if args.fleet:
            store = stack.enter_context(PostgresServer() if args.fleet == "postgres" else RedisServer()).new_store()
            where = ["--store", store, "--temporal", stack.enter_context(TemporalServer()).address, "--queue", "talk"]
            for number in range(args.workers):
                most = math.ceil(args.threads / args.workers)
                worker = stack.enter_context(command("worker", "benchmarks.tokens:app", *where, "--max-runs", most))
                processes[f"worker {number + 1}"] = worker.expect("Worker ready")
        else:
            where = ["--store", f"sqlite:///{stack.enter_context(tempfile.TemporaryDirectory())}/talk.db"]
        server = stack.enter_context(command("serve", "benchmarks.tokens:app", *where, "--port", port))
        yield {"server": server.expect("Serving"), **processes}


def report(args: argparse.Namespace, tally: Tally, names: list[str], samples: list[list[Usage]]) -> None:
    delays = sorted(tally.delays) or [math.inf]
    p50, p99, worst = (delays[math.ceil(len(delays) * share) - 1] for share in (0.5, 0.99, 1))
    print(f"{args.threads} threads at {args.rate:g} tokens a second, for {args.seconds:g} s")
    print(f"tokens delivered: {len(tally.delays)}; reconnects: {tally.reconnects}; faults: {len(tally.faults)}")
    print(f"delay: p50 {p50 * 1000:.1f} ms, p99 {p99 * 1000:.1f} ms, worst {worst * 1000:.0f} ms")
    for name, used in zip(names, zip(*samples, strict=True), strict=True):
        peaks, seconds = [peak for peak, _ in used], used[-1][1] - used[0][1]
        print(f"{name}: {seconds / args.seconds:.0%} of a core, {seconds / len(delays) * 1e6:.0f} µs a token;", end=" ")
        print("peak memory in MB, at each sixth of the time:", *(f"{peak:.0f}" for peak in peaks))
        if name != "clients" and peaks[6] > peaks[4] * (1 + LEVEL):
            tally.faults.append(f"the memory of the {name} grew by {peaks[6] / peaks[4] - 1:.1%} in the last third")
    if p99 >= MOST_P99:
        tally.faults.append(f"p99 is not under {MOST_P99 * 1000:.0f} ms")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    for option, default in (("threads", 200), ("rate", 50.0), ("seconds", 120.0), ("workers", 1)):
        parser.add_argument(f"--{option}", type=type(default), default=default)
    parser.add_argument("--fleet", choices=["postgres", "redis"], help="go through a fleet on this store")
    args = parser.parse_args()
    if min(args.threads, args.rate, args.seconds, args.workers) < 1:
        parser.error("Each number must be at least 1.")
    print(f"{os.cpu_count()} cores, load average {os.getloadavg()[0]:.1f} at the start")
    port, tally = free_port(), Tally()
    with serving(args, port) as processes, tempfile.TemporaryDirectory() as folder:
        pids = {**{name: process.child.pid for name, process in processes.items()}, "clients": os.getpid()}
        samples = drive(port, args, Path(folder, "go"), pids, tally)
    report(args, tally, list(pids), samples)
    sys.exit("\n".join(tally.faults[-20:]) or 0)


if __name__ == "__main__":
    main()
