"""Random graphs against plain oracles. Set GRAPH_EXAMPLES to try more of them."""

import os
import random
from collections import Counter
from itertools import combinations, pairwise

import trio

import actorgraph as ag
from actorgraph._core import joins, order
from actorgraph._plan.loops import Loops
from tests.core.support import Board, node

SEEDS = range(int(os.environ.get("GRAPH_EXAMPLES", "150")))


class Nested:
    """Builds a block and answers for it, as (entry, exit, turns per node, critical path)."""

    def __init__(self, seed):
        self.random, self.graph, self.size = random.Random(seed), ag.Graph(Board), 0

    def block(self, depth):
        kinds = [self.sequence, self.fork, self.choice, self.loop, self.hub, self.fan_out]
        return self.random.choice(kinds)(depth - 1) if depth and self.random.random() < 0.85 else self.leaf()

    def add(self, fn, **options):
        self.size += 1
        self.graph.add_node(f"n{self.size}", fn, **options)
        return f"n{self.size}"

    def leaf(self):
        seconds = self.random.randrange(4)
        name = self.add(node(delay=seconds))
        return name, name, Counter([name]), seconds

    def branches(self, depth):
        return [self.block(depth) for _ in range(self.random.randint(2, 3))]

    def sequence(self, depth):
        entries, exits, turns, times = zip(*self.branches(depth), strict=True)
        for source, target in zip(exits, entries[1:], strict=False):
            self.graph.add_edge(source, target)
        return entries[0], exits[-1], sum(turns, Counter()), sum(times)

    def fork(self, depth, choose=False):
        first, last, branches = self.add(node()), self.add(node()), self.branches(depth)
        taken = self.random.sample(branches, self.random.randrange(len(branches))) if choose else branches
        self.graph.add_conditional_edges(first, lambda s: [b[0] for b in taken], [b[0] for b in branches], last)
        self.graph.add_edge([b[1] for b in branches], last)
        return first, last, sum((b[2] for b in taken), Counter([first, last])), max([b[3] for b in taken], default=0)

    def choice(self, depth):
        return self.fork(depth, choose=True)

    def repeat(self, source, again, times):
        """After `source`, go to `again` so many times and then leave, on each visit to the block."""
        last, calls = self.add(node()), iter(range(1, 10**9))
        self.graph.add_conditional_edges(source, lambda s: again if next(calls) % (times + 1) else last, [*again, last])
        return last

    def loop(self, depth):
        (entry, exit, turns, time), laps = self.block(depth), self.random.randint(1, 3)
        head, tail = self.add(node()), self.add(node())
        self.graph.add_edge(head, entry).add_edge(exit, tail)
        last = self.repeat(tail, [head], laps - 1)
        return head, last, sum([turns + Counter([head, tail])] * laps, Counter([last])), time * laps

    def hub(self, depth):
        hub, branches, laps = self.add(node()), self.branches(depth), self.random.randint(0, 2)
        self.graph.add_edge([b[1] for b in branches], hub)
        last = self.repeat(hub, [b[0] for b in branches], laps)
        lap = sum((b[2] for b in branches), Counter([hub]))
        return hub, last, sum([lap] * laps, Counter([hub, last])), max(b[3] for b in branches) * laps

    def fan_out(self, depth):
        async def stage(state, ctx):
            await trio.sleep(ctx.input[0])
            return ag.Command(value=ctx.input[1:])

        stages = [self.add(stage, join="each") for _ in range(self.random.randint(1, 2))]
        items = [[self.random.randrange(4) for _ in stages] for _ in range(self.random.randint(1, 4))]
        first, last = self.add(node()), self.add(node())
        self.graph.add_conditional_edges(first, lambda s: [ag.Send(stages[0], item) for item in items], stages[:1])
        for source, target in pairwise([*stages, last]):
            self.graph.add_edge(source, target)
        return first, last, Counter([first, last, *stages * len(items)]), max(map(sum, items))


async def test_nested_graphs_take_the_right_turns_in_the_critical_path_time(autojump_clock):
    for seed in SEEDS:
        nested = Nested(seed)
        entry, _, turns, time = nested.block(3)
        began = trio.current_time()
        result = await nested.graph.add_edge(ag.START, entry).compile().run()
        assert Counter(turn.node for turn in result.report.turns) == turns, seed
        assert trio.current_time() - began == time, seed


def random_successors(rng):
    names = [f"n{index}" for index in range(rng.randint(2, 7))]
    successors = {ag.START: [], **{name: [] for name in names}}
    for index, name in enumerate(names):
        successors[rng.choice([ag.START, *names[:index]])].append(name)
    for _ in range(rng.randrange(2 * len(names))):
        successors[rng.choice(names)].append(rng.choice(names))
    return {name: list(dict.fromkeys(targets)) for name, targets in successors.items()}


class Tangle:
    """Any graph, where all that a turn does follows from its ancestry. `timing` changes only the delays."""

    def __init__(self, seed, timing, *, writes=0.0, actors=0.3, on_conflict="error"):
        rng = random.Random(seed)
        self.seed, self.timing, self.writes = seed, timing, writes
        self.past, self.places, self.names, self.starts = {None: set()}, {}, {}, {}
        successors = random_successors(rng)
        self.actors = {name for name in successors if rng.random() < actors}
        graph = ag.Graph(Board, on_conflict=on_conflict)
        for name, targets in successors.items():
            if name != ag.START:
                graph.add_node(name, self.code(name), join=rng.choice(["all", "all", "all", "each"]))
            graph.add_conditional_edges(name, lambda s, value, t=targets: self.route(t, value), targets, ag.END)
        self.app = graph.compile()

    def code(self, name):
        class Serial(ag.Actor):
            async def receive(_, state, ctx):
                return await self.turn(state, ctx)

        return Serial if name in self.actors else self.turn

    def route(self, targets, value):
        turn, depth, _ = value or (None, 0, None)
        rng = random.Random(f"{self.seed} route {turn}")
        if depth > 5 or not targets:
            return []
        chosen = rng.choices(targets, k=rng.choice([1, 2, 2, 3]))
        return [ag.Send(name, (turn, depth, k)) if rng.random() < 0.2 else name for k, name in enumerate(chosen)]

    async def turn(self, state, ctx):
        inputs = [value or (None, 0, None) for value in ctx.inputs]
        turn = random.Random(f"{self.seed} {ctx.node} {inputs}").getrandbits(60)
        assert turn not in self.past
        self.past[turn] = {ancestor for parent, _, _ in inputs for ancestor in (parent, *self.past[parent])}
        self.names[turn], self.starts[turn] = ctx.node, trio.current_time() - self.began
        self.places[turn], update = self.write(random.Random(turn))
        if seconds := random.Random(f"{self.timing} {turn}").choice([0, 0, 1, 2, 7]):
            await trio.sleep(seconds)
        depth = 1 + max(depth for _, depth, _ in inputs)
        return ag.Command(update={**update, "gathered": [turn]}, value=(turn, depth, None))

    def write(self, rng):
        """A place, ending in None for an empty map, and the update that writes it."""
        if rng.random() >= self.writes:
            return None, {}
        field = rng.choice(["count", "flat", "deep", "deep"])
        keys = rng.choices("ab", k={"count": 0, "flat": rng.randint(0, 1), "deep": rng.randint(0, 3)}[field])
        value = 1 if field == "count" else rng.choice([1, ag.DELETE, {}]) if keys else ag.overwrite({})
        place = (field, *keys, None) if field == "deep" and value == {} else (field, *keys)
        for key in reversed((field, *keys)):
            value = {key: value}
        return place, value

    def races(self):
        found = set()
        for a, b in combinations([turn for turn, place in self.places.items() if place], 2):
            x, y, names = self.places[a], self.places[b], frozenset((self.names[a], self.names[b]))
            overlap = x[: len(y)] == y[: len(x)] and not (x[-1] is None and y[-1] is None)
            one_actor = len(names) == 1 and names <= self.actors
            if overlap and not one_actor and a not in self.past[b] and b not in self.past[a]:
                found.add(names)
        return found

    async def run(self):
        self.began = trio.current_time()
        return await self.app.run()


async def test_cyclic_graphs_give_the_same_turns_and_order_on_every_timing(autojump_clock):
    for seed in SEEDS:
        results = [await Tangle(seed, timing).run() for timing in range(3)]
        assert len({(tuple(result.state.gathered), result.value) for result in results}) == 1, seed
        assert {result.status for result in results} == {"done"}, seed


async def test_shortcuts_change_no_start_time_and_no_order(monkeypatch, autojump_clock):
    for seed in SEEDS:
        quick, thorough = Tangle(seed, 0, actors=0), Tangle(seed, 0, actors=0)
        with monkeypatch.context() as patch:
            patch.setattr(joins, "_CROWD", 1)
            gathered = (await quick.run()).state.gathered
        with monkeypatch.context() as patch:
            patch.setattr(Loops, "only_after", lambda *args: False)
            patch.setattr(joins, "_CROWD", 10**9)
            patch.setattr(order, "_SHALLOW", seed % 3)
            assert (await thorough.run()).state.gathered == gathered, seed
        assert quick.starts == thorough.starts, seed


async def test_race_verdicts_equal_brute_force_ancestry(autojump_clock):
    verdicts = Counter()
    for seed in SEEDS:
        writes = [0.1, 0.25, 0.6][seed % 3]
        oracle = Tangle(seed, 0, writes=writes, on_conflict="last")
        await oracle.run()
        races = oracle.races()
        verdicts[bool(races)] += 1
        for timing in range(2):
            try:
                await Tangle(seed, timing, writes=writes).run()
            except ag.ConflictError as error:
                assert frozenset(error.nodes) in races, seed
            else:
                assert not races, seed
    assert min(verdicts[True], verdicts[False]) > len(SEEDS) / 5


def test_could_lead_equals_a_search_of_every_path():
    for seed in SEEDS:
        successors = random_successors(random.Random(seed))
        loops = Loops(successors, ())

        def after(spot, most, successors=successors, loops=loops):
            found, stack = set(), [spot]
            while stack:
                name, laps = stack.pop()
                new = {(target, loops.follow(name, laps, target)) for target in successors[name]} - found
                found |= new
                stack += [(target, laps) for target, laps in new if sum(laps) <= most]
            return found

        spots = sorted(after((ag.START, ()), 1))
        for source in spots:
            ahead = after(source, 9)
            for name, laps in spots:
                expected = any(other == name and sooner <= laps for other, sooner in ahead)
                assert loops.could_lead(*source, name, laps) == expected, seed
