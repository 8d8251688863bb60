from collections.abc import Sequence

import trio

import actorgraph as ag


@ag.state
class Log:
    log: Sequence[str] = ag.field(reducer=ag.gather)
    n: int = ag.field(reducer=ag.add)
    text: str = ""


class Watched:
    """A backend that counts what passes through it, and can be slow or die at its n-th call."""

    def __init__(self, inner):
        self.inner = inner
        self.calls = self.records_read = self.bytes_read = self.delay = 0
        self.written = []
        self.dies_at, self.takes_effect = None, False
        self.leases = []

    def __getattr__(self, name):
        async def call(*args):
            self.calls += 1
            dead = self.dies_at is not None and self.calls >= self.dies_at
            if not dead or (self.calls == self.dies_at and self.takes_effect):
                result = await self._call(name, args)
            if dead:
                raise ag.StoreError("The process is dead.")
            return result

        return call

    async def _call(self, name, args):
        if name == "append" and self.delay:
            await trio.sleep(self.delay)
        result = await getattr(self.inner, name)(*args)
        if name == "append":
            self.written.append(args[3])
        elif name == "acquire":
            self.leases.append((args[0], result))
        elif name == "read":
            self.records_read += len(result)
            self.bytes_read += sum(map(len, result))
        return result

    @property
    def bytes_written(self):
        return sum(map(len, self.written))

    async def revive(self):
        """As a new process, once the dead one's leases have lapsed."""
        self.dies_at = None
        while self.leases:
            await self.inner.release(*self.leases.pop())


def says(word, seconds=0, calls=None):
    async def node(state):
        if calls is not None:
            calls.append(word)
        await trio.sleep(seconds)
        return {"log": [word]}

    return node


def asks(name="ok", payload=None, **rules):
    async def node(state, ctx):
        return {"log": [f"{name}={await ctx.interrupt(name, payload, **rules)}"]}

    return node


def build(nodes, edges, schema=Log, options=None, **compile_options):
    """`edges` is text, as in ">a >b a>j b>j", where an empty source is START."""
    graph = ag.Graph(schema)
    for name, node in nodes.items():
        graph.add_node(name, node, **(options or {}).get(name, {}))
    for edge in edges.split():
        source, target = edge.split(">")
        graph.add_edge(source or ag.START, target)
    return graph.compile(**compile_options)


def chain(schema=Log, options=None, **nodes):
    names = list(nodes)
    return build(nodes, " ".join(f"{a}>{b}" for a, b in zip(["", *names], names, strict=False)), schema, options)


def counter(laps, update=None, seconds=0):
    async def count(state):
        if seconds:
            await trio.sleep(seconds)
        return {"n": 1, **(update(state) if update else {})}

    graph = ag.Graph(Log)
    graph.add_node("count", count)
    graph.add_edge(ag.START, "count")
    graph.add_conditional_edges("count", lambda state: "count" if state.n % laps else ag.END, ["count", ag.END])
    return graph.compile(name="counter")


def answering(result, value=True):
    return {question.id: value for question in result.interrupts}


async def stop_after(seconds, thread, input=None):
    with trio.move_on_after(seconds) as scope:
        await thread.run(input)
    assert scope.cancelled_caught


async def finish(thread, input=None, **options):
    """Take a thread to its end from wherever it stands, saying yes to every question."""
    try:
        result = await thread.resume(**options)
    except ag.ThreadNotFound:
        result = await thread.run(input, **options)
    while result.status == "paused":
        result = await thread.resume(answering(result), **options)
    return result


def seen(changes):
    return [(c.seq, c.node, c.before, c.after, c.update) for c in changes]
