"""A random graph, and a record of what its nodes really did, to hold against what the runtime says."""

import itertools
import random
from collections import Counter
from collections.abc import Sequence

import trio

import actorgraph as ag


@ag.state
class State:
    log: Sequence[int] = ag.field(reducer=ag.append)
    items: Sequence[int] = ag.field(reducer=ag.gather)
    # Both count the same turns: one through a reducer, the other by a read and a write that may race.
    added: int = ag.field(reducer=ag.add)
    counted: int = 0


class Injected(Exception):
    pass


class World:
    races = 0.2

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.trouble = self.random.choice([0, 0.05, 0.2])
        self.racing = self.random.choice([0, 0.1, 0.4])
        self.limiter = trio.CapacityLimiter(2)
        self.fuel = 12
        self.tokens = itertools.count()
        self.returned = set()
        # Tokens that nothing may discard in a run that ends well, and nodes that join into one turn per epoch.
        self.owed = set()
        self.single = set()
        self.running = Counter()
        self.actors = 0
        self.sent = False
        self.overruns = []
        self.app = self.graph((), False)

    def chance(self, share):
        return self.random.random() < share

    async def dawdle(self):
        """Few distinct times, so that things often coincide; and some scheduling rounds, to vary who is first."""
        if self.chance(0.6):
            await trio.sleep(self.random.choice([1, 1, 2, 3]))
        for _ in range(self.random.choice([0, 0, 1, 2, 4])):
            await trio.lowlevel.cancel_shielded_checkpoint()

    def graph(self, path, lossy):
        """`lossy` says that a subgraph turn around this graph may be retried, skipped or cancelled."""
        names = [f"n{i}" for i in range(self.random.randint(1, 4 if path else 7))]
        graph, sent, loops = ag.Graph(State), set(), self.chance(0.3)
        for index, name in enumerate(names):
            sources = [ag.START, *names[:index]]
            for source in self.random.sample(sources, min(len(sources), self.random.choice([1, 1, 2, 3]))):
                if self.connect(graph, source, name):
                    sent.add(name)
        if loops:
            head, tail = sorted(self.random.choices(names, k=2))
            graph.add_conditional_edges(tail, lambda _: head if self.spend() else ag.END, [head])
        for name in names:
            join = "each" if self.chance(0.1) else "all"
            if join == "all" and not loops and name not in sent:
                self.single.add((*path, name))
            self.add(graph, path, name, lossy, join=join)
        if self.chance(self.races):
            self.add_race(graph, path, self.random.choice([ag.START, *names]), lossy)
        return graph.compile()

    def spend(self):
        self.fuel -= 1
        return self.fuel > 0

    def connect(self, graph, source, target):
        """Returns whether the way is by Sends."""
        kind = self.random.choice(["edge", "edge", "edge", "maybe", "sends"])
        if kind == "edge":
            graph.add_edge(source, target)
        elif kind == "maybe":
            graph.add_conditional_edges(source, lambda _: target if self.chance(0.7) else ag.END, [target])
        else:
            width = self.random.randint(1, 3)
            sends = [ag.Send(target, number) for number in range(width)]
            graph.add_conditional_edges(source, lambda _: sends if self.spend() else [], [target], ag.END)
        return kind == "sends"

    def add_race(self, graph, path, source, lossy):
        self.add(graph, path, "first", lossy, join="first")
        for name in ("r0", "r1"):
            self.add(graph, path, name, True)
            graph.add_edge(source, name).add_edge(name, "first")

    def add(self, graph, path, name, lossy, **options):
        if self.chance(0.3):
            options["retry"] = ag.Retry(self.random.randint(2, 3), delay=self.random.choice([0, 1]))
        if self.chance(0.25):
            options["timeout"] = self.random.choice([1, 2, 3, 8])
        if self.chance(0.9 if "timeout" in options else 0.5):
            options["on_error"] = self.random.choice(["skip", self.handler(lossy)])
        if self.chance(0.2):
            options["concurrency"] = self.random.randint(1, 2)
        if len(path) < 2 and self.chance(0.2):
            code = self.graph((*path, name), lossy or "retry" in options or "on_error" in options)
        else:
            options["limiter"] = self.limiter if self.chance(0.15) else None
            code = self.node(lossy, options, limit=None if path else options.get("concurrency"))
            if self.chance(0.15):
                code = self.actor(code)
        graph.add_node(name, code, **options)

    def answer(self, state, lossy, counts):
        token = next(self.tokens)
        self.returned.add(token)
        if not lossy:
            self.owed.add(token)
        return {"log": [token], "items": [token], **({"added": 1, "counted": state.counted + 1} if counts else {})}

    def node(self, lossy, options, limit):
        counts, asks = self.chance(self.racing), self.chance(0.07)

        async def node(state, ctx):
            self.running[ctx.path, ctx.node] += 1
            if limit and self.running[ctx.path, ctx.node] > limit:
                self.overruns.append(ctx.node)
            try:
                if asks:
                    await ctx.interrupt("go on?")
                await self.dawdle()
                if self.chance(self.trouble):
                    if "timeout" in options and self.chance(0.5):
                        await trio.sleep_forever()
                    raise Injected
                if self.chance(0.1):
                    await ctx.emit("token")
                return self.answer(state, lossy, counts)
            finally:
                self.running[ctx.path, ctx.node] -= 1

        return node

    def handler(self, lossy):
        async def handler(state, error):
            await self.dawdle()
            if self.chance(self.trouble):
                raise Injected
            return self.answer(state, lossy, False)

        return handler

    def actor(self, node):
        world = self

        class Simulated(ag.Actor):
            busy = False

            async def on_start(self):
                await world.dawdle()
                world.actors += 1

            async def receive(self, state, ctx):
                if self.busy:
                    world.overruns.append(ctx.node)
                self.busy = True
                try:
                    return await node(state, ctx)
                finally:
                    self.busy = False

            async def on_stop(self):
                await world.dawdle()
                world.actors -= 1

        return Simulated
