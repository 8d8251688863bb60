"""A blueprint as a real graph, and a caller that plays a script on it under one timing."""

import random
from contextlib import suppress

import trio

import actorgraph as ag
from tests.simulation.blueprint import as_update, plain, state_class
from tests.simulation.model import Observed, seconds, turn_name


class Retried(Exception):
    """The node tries again."""


class Handled(Exception):
    """The node's handler answers in its place."""


class Fatal(Exception):
    """Fails the run, or starts a subgraph afresh."""


class Reading(ag.Middleware):
    def __init__(self, player):
        self.player = player

    async def around_turn(self, state, ctx, call):
        node = self.player.nodes[(*ctx.path, ctx.node)]
        if not node.child:
            self.player.note_read(node, state, ctx.inputs)
        return await call()


class Stage:
    """The compiled graph of one script. Its nodes report to the player that is on."""

    def __init__(self, script):
        self.script, self.blueprint, self.nodes, self.player = script, script.blueprint, {}, None
        self.schema = state_class(self.check) if self.blueprint.checked else self.blueprint.form.schema
        self.app = self.compile(self.blueprint.nodes)

    def check(self, state):
        if self.player:
            self.player.observed.judged.add(self.blueprint.read(state))
        return self.blueprint.accepts(state)

    def compile(self, nodes):
        """Only the outermost graph names the isolation."""
        options = {} if nodes[ag.START].path else {"isolation": "branch"}
        on_conflict = "last" if self.blueprint.lenient else "error"
        graph = ag.Graph(self.schema, reducer=self.blueprint.form.reducer, on_conflict=on_conflict, **options)
        for name, node in nodes.items():
            if name != ag.START:
                self.add_node(graph, node)
            for target in node.edges:
                graph.add_edge(name, target)
            for index, targets in enumerate(node.routers):
                graph.add_conditional_edges(name, self.router(node, index), targets)
        return graph.compile()

    def add_node(self, graph, node):
        self.nodes[(*node.path, node.name)] = node
        options = {"join": "each" if node.each else "all", "destinations": node.destinations}
        if node.child:
            # A subgraph that starts afresh reads what has come from outside since, which the model does not follow.
            retry = None if self.blueprint.outside else ag.Retry(2, delay=1, on=Fatal)
            graph.add_node(node.name, self.compile(node.child), retry=retry, **options)
            return

        async def turn(state, ctx):
            return await self.player.turn(node, state, ctx)

        async def handle(state, error):
            if not isinstance(error, Handled):
                raise error
            return await self.player.answer(node, state, error.args[0])

        graph.add_node(node.name, turn, retry=ag.Retry(99, delay=1, factor=1, on=Retried), on_error=handle, **options)

    def router(self, node, index):
        def route(state, value):
            self.player.observed.routes.add((turn_name(node, value), self.blueprint.read(state)))
            return self.blueprint.route(node, index, state, value)

        return route


class Player:
    """Plays in one run with no store. With no `dice`, each turn takes the time that the model gives it."""

    troubles = (Retried, Handled)

    def __init__(self, stage, dice=None):
        self.stage, self.script, self.blueprint, self.nodes = stage, stage.script, stage.blueprint, stage.nodes
        self.timed, self.dice = dice is None, dice or random.Random(0)
        self.trouble = 0 if self.timed else self.dice.choice([0, 0.1, 0.2])
        self.pace = self.dice.choice([0, 0.6, 1])
        self.app = stage.app.using(Reading(self)) if self.dice.random() < 0.3 else stage.app
        self.observed, self.exact_reads, self.answered = Observed(), set(), set()
        self.changes, self.result, self.error, self.took = [], None, None, None

    def note_read(self, node, state, inputs):
        self.observed.reads.add((turn_name(node, inputs), self.blueprint.read(state)))
        self.exact_reads.add((turn_name(node, inputs), repr(plain(state))))

    async def turn(self, node, state, ctx):
        self.note_read(node, state, ctx.inputs)
        if node.asks:
            await ctx.interrupt(turn_name(node, ctx.inputs))
        if self.dice.random() < self.trouble:
            await self.dawdle()
            raise self.dice.choice(self.troubles)(ctx.inputs)
        return await self.answer(node, state, ctx.inputs)

    async def answer(self, node, state, inputs):
        self.note_read(node, state, inputs)
        answer = self.blueprint.answer(node, state, inputs)
        await (trio.sleep(seconds(answer.value)) if self.timed else self.dawdle())
        return ag.Command(update=as_update(answer.writes), goto=answer.goto, value=answer.value)

    async def dawdle(self):
        if self.dice.random() < self.pace:
            await trio.sleep(self.dice.choice([1, 1, 2, 3, 10]))
        for _ in range(self.dice.choice([0, 0, 1, 3])):
            await trio.lowlevel.checkpoint()

    async def play(self):
        self.stage.player, began = self, trio.current_time()
        try:
            await self.play_acts()
        except (ag.ConflictError, ag.ValidationError) as error:
            self.error = error
        self.took = trio.current_time() - began

    async def play_acts(self):
        try:
            async with self.app.start() as run:
                changes = run.subscribe(buffer=10_000)
                for act in self.script.acts:
                    await self.perform(run, act)
                    self.rest(act, await self.settle(run))
        finally:
            await self.collect(changes)

    async def perform(self, run, act):
        if act.kind == "answer":
            self.answered.update(act.argument)
        elif act.kind == "edit":
            await run.update(act.argument)
        elif act.kind == "send":
            await run.send(*act.argument)
        elif act.kind == "cancel":
            run.cancel()

    async def settle(self, run):
        """Wait for the run to rest. A fork, or a subgraph that starts afresh, may need an answer a second time."""
        while True:
            result = await run.wait()
            if not (answers := {q.id: True for q in result.interrupts if q.name in self.answered}):
                return result
            await run.resume(answers)

    def rest(self, act, result):
        self.result = result
        if not (act is self.script.acts[-1] and self.script.errors):
            assert [question.name for question in result.interrupts] == act.questions

    async def collect(self, changes):
        with suppress(ag.RunError):
            async with changes:
                async for change in changes:
                    self.changes.append(change)


class StoredPlayer(Player):
    """Plays on a thread, which it stops, fails, forks and resumes at random. It ends with that thread's `history`."""

    troubles = (Retried, Handled, Fatal)

    async def play_acts(self):
        async with ag.open_store("memory://", cache_bytes=self.dice.choice([0, 2**20])) as store:
            self.thread, self.stops = self.app.thread("t", store), 0
            try:
                for act in self.script.acts:
                    self.rest(act, await self.play_act(act))
            finally:
                self.history, self.loaded = await self.thread.history(), await self.thread.load()

    async def play_act(self, act):
        since = 0 if act.kind == "start" else (await self.thread.load()).seq
        if act.kind in ("edit", "cancel") and self.dice.random() < 0.5:
            await (self.thread.update(act.argument) if act.kind == "edit" else self.thread.cancel())
            act = None
        while (result := await self.run_for_a_while(act)) is None:
            act, self.stops = None, self.stops + 1
            if self.dice.random() < 0.3 and (seq := (await self.thread.load()).seq) > since:
                at = self.dice.randint(since + 1, seq)
                self.thread = await self.thread.fork(f"t{self.stops}", at=at)
                self.changes = [change for change in self.changes if change.seq <= at]
        return result

    async def run_for_a_while(self, act):
        """Returns None if the run was stopped, or failed on purpose."""
        input, changes, result = None if act and act.kind == "start" else ag.Resume({}), None, None
        with trio.CancelScope() as scope:
            try:
                async with self.thread.start(input) as run:
                    changes = run.subscribe(buffer=10_000)
                    if act:
                        await self.perform(run, act)
                    if self.stops < 5 and self.dice.random() < 0.7:
                        scope.deadline = trio.current_time() + self.dice.choice([0.5, 1, 1, 2, 3, 5, 11])
                    result = await self.settle(run)
            except ag.NodeError as error:
                if not isinstance(error.__cause__, Fatal):
                    raise
            finally:
                scope.deadline = float("inf")
                with trio.CancelScope(shield=True):
                    await self.collect(changes)
        return result
