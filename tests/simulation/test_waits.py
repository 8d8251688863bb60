"""The random graphs and troubles of `test_simulation.py`, with sleeps, signals, quorums and `on_cancel` among them."""

from contextlib import suppress

import trio

import actorgraph as ag
from tests.actors.support import alone
from tests.actors.test_timers import sleeps
from tests.simulation.test_simulation import (  # noqa: F401
    SEEDS,
    JumpingClock,
    check_chains,
    check_tokens,
    kind_of,
    seeded_scheduler,
)
from tests.simulation.world import World


class WaitingWorld(World):
    """`faults` has what the nodes noticed. `holders` has, by signal, the tokens of the answers made after taking it."""

    races = 0.6

    def __init__(self, seed):
        self.due, self.woken, self.received, self.holders, self.faults = {}, set(), set(), {}, []
        self.kept, self.unread, self.cancelled = set(), [], False
        super().__init__(seed)

    def add_race(self, graph, path, source, lossy):
        """Three racers and a quorum, which may itself be a racer for another."""
        racers = ["r0", "r1", "r2"]
        for name in racers:
            self.add(graph, path, name, True)
            graph.add_edge(source, name).add_edge(name, "first")
        is_nested = self.chance(0.4)
        self.add(graph, path, "first", lossy or is_nested, join=self.quorum())
        if is_nested:
            self.add(graph, path, "rival", True)
            self.add(graph, path, "outer", lossy, join=self.quorum())
            graph.add_edge(source, "rival").add_edge("rival", "outer").add_edge("first", "outer")

    def quorum(self):
        return ag.Quorum(self.random.randint(1, 3), within=self.random.choice([None, 1, 2, 4]))

    def add(self, graph, path, name, lossy, **options):
        if (path, name) == ((), "n0"):
            graph.add_node("drain", self.drain, inbox=True)
        if self.chance(0.7):
            options["on_cancel"] = self.on_cancel
        super().add(graph, path, name, lossy, **options)

    def on_cancel(self, state, emitted):
        if not self.cancelled:
            self.faults.append("on_cancel was called in a run that nobody cancelled.")
        answer = self.answer(state, True, False)
        self.kept.update(answer["log"])
        return answer

    async def drain(self, state, ctx):
        while (signal := await ctx.receive("note", timeout=0)) is not None:
            self.unread.append(signal)

    def node(self, lossy, options, limit):
        plain, naps, receives = (
            super().node(lossy, options, limit),
            self.chance(0.3),
            self.chance(0.6 if lossy else 0.15),
        )
        timeout = self.random.choice([None, 0, 1, 3])

        async def node(state, ctx):
            signal = None
            if naps:
                await self.sleep(ctx)
            if receives and self.chance(0.9):  # A turn that starts over may take another path.
                self.received.add(signal := await ctx.receive("note", timeout=timeout))
            answer = await plain(state, ctx)
            if signal is not None:
                self.holders.setdefault(signal, set()).update(answer["log"])
            return answer

        return node

    async def sleep(self, ctx):
        key, seconds = ctx.idempotency_key("nap"), self.random.choice([1, 2, 5])
        self.due[key] = min(self.due.get(key, float("inf")), trio.current_time() + seconds)
        try:
            await ctx.sleep("nap", seconds)
        except trio.Cancelled:
            raise
        except BaseException:
            if key in self.woken:
                self.faults.append("A timer that had fired made its turn wait again.")
            raise
        self.woken.add(key)
        if trio.current_time() < self.due[key] - 1e-5:
            self.faults.append("A timer fired early.")


async def steer(world, run, sent):
    """Signal and answer until the run is done, and then take the signals that are left. Or cancel it on the way."""

    async def signal():
        await run.signal("note", len(sent))
        sent.append(len(sent))

    for _ in range(world.random.randint(0, 5)):
        await world.dawdle()
        await signal()
    if world.chance(0.25):
        await world.dawdle()
        world.cancelled = True
        run.cancel()
    while (result := await run.wait()).status == "paused":
        with suppress(ag.AnswerError):
            await (run.answer(result.interrupts[0].id, True) if result.interrupts else signal())
    if result.status == "done":
        await run.send("drain")


async def play(world, sent):
    await alone(sleeps(1000)).run()  # Deadlines follow whichever clock is ahead, and that must not be the real one.
    tasks, events = trio.lowlevel.current_statistics().tasks_living, []
    app = world.app.using(ag.Middleware()) if world.chance(0.3) else world.app
    try:
        async with app.start(keep_alive=True) as run:
            subscription = run.events(buffer=1_000_000)
            with suppress(ag.RunEnded):
                await steer(world, run, sent)
        status = (await run.wait()).status
    except ag.RunError as error:
        status = kind_of(error)
    finally:
        trio.lowlevel.current_clock().watching = False
    assert trio.lowlevel.current_statistics().tasks_living == tasks
    with suppress(ag.RunError):
        async with subscription:
            async for event in subscription:
                events.append(event)
    return status, run.state, events


def simulate(seed):
    world, sent = WaitingWorld(seed), []
    trio._core._run._r.seed(seed)
    try:
        status, state, events = trio.run(play, world, sent, clock=JumpingClock())
        assert not world.faults
        check_chains(state, events)
        check_tokens(world, status, state)
        spent = [signal for signal, tokens in world.holders.items() for _ in tokens.intersection(state.log)]
        assert len({*spent, *world.unread}) == len(spent) + len(world.unread), "A signal was taken twice."
        assert world.unread == sorted(world.unread)
        assert status != "done" or set(sent) <= world.received.union(world.unread), "A signal was lost."
    except BaseException as error:
        error.add_note(f"Replay with SIMULATION_FIRST={seed} SIMULATION_SEEDS=1")
        raise
    return world, state


def test_every_run_keeps_the_invariants():
    for seed in SEEDS[: max(1, len(SEEDS) // 3)]:
        simulate(seed)


def test_the_seeds_reach_timers_signals_that_go_back_and_kept_updates():
    runs = [simulate(seed) for seed in range(60)]
    assert any(world.woken for world, _ in runs)
    assert any(world.received.intersection(world.unread) for world, _ in runs)
    assert any(world.kept.intersection(state.log) for world, state in runs)
