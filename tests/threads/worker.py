"""A process that works on thread "t" and prints what it sees: `python -m tests.threads.worker URL LEASE MODE ...`."""

import resource
import signal
import sys

import trio

import actorgraph as ag
from actorgraph.stores import open_backend
from tests.threads.support import Log, Watched, answering, asks, chain


def laps():
    """Goes round until `n` reaches the number in `text`, adding three items a lap."""

    async def work(state, ctx):
        return {"log": [f"{state.n}.{ctx.input}"]}

    async def close(state):
        return {"n": 1}

    def spread(state):
        return [ag.Send("work", i) for i in range(3)] if state.n < int(state.text) else ag.END

    graph = ag.Graph(Log)
    graph.add_sequence([("work", work), ("close", close)])
    graph.add_conditional_edges(ag.START, spread, ["work", ag.END])
    graph.add_conditional_edges("close", spread, ["work", ag.END])
    return graph.compile()


def log_of(count):
    return [f"{lap}.{i}" for lap in range(count) for i in range(3)]


def approval():
    async def pay(state):
        print("paid", flush=True)
        return {"n": 1}

    return chain(ask=asks(), pay=pay)


async def go_round(thread, mode):
    input = ag.Resume() if mode == "resume" else {"text": "1000000"}
    if mode == "small-disk":
        resource.setrlimit(resource.RLIMIT_FSIZE, (200_000, 200_000))
    async with thread.stream(input, max_steps=10**7) as changes:
        async for change in changes:
            print(change.seq, change.node, *change.update.get("log", ()), flush=True)
            if mode == "freeze" and change.seq == 8:
                signal.raise_signal(signal.SIGSTOP)


async def main(url, lease, mode):
    async with open_backend(url) as inner, ag.open_store(backend := Watched(inner), lease=float(lease)) as store:
        if mode == "freeze":
            # Frozen in the middle of a renewal, it would keep a local store's lock, which is another matter.
            backend.renew = lambda *_: trio.lowlevel.checkpoint()
        try:
            if mode == "answer":
                thread = approval().thread("t", store)
                answers = answering(await thread.load())
                print("ready", flush=True)
                sys.stdin.readline()
                await thread.resume(answers)
            else:
                await go_round(laps().thread("t", store), mode)
        except ag.Error as error:
            print(f"{type(error).__name__}: {error}", flush=True)


if __name__ == "__main__":
    trio.run(main, *sys.argv[1:])
