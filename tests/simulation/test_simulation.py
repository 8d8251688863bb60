"""Random graphs under random timings, failures and cancellation.

SIMULATION_SEEDS sets how many seeds run, and SIMULATION_FIRST the first, to replay one.
"""

import gc
import math
import os
from collections import Counter, defaultdict
from contextlib import suppress

import pytest
import trio

import actorgraph as ag
from tests.simulation.world import Injected, State, World

FIRST, COUNT = int(os.environ.get("SIMULATION_FIRST", 0)), int(os.environ.get("SIMULATION_SEEDS", 300))
SEEDS = range(FIRST, FIRST + COUNT)
COMMITTED = ("done", "skipped", "handled")


class Leave(Exception):
    pass


class JumpingClock(trio.abc.Clock):
    """Unlike a deadline, it also notices a hang in a shielded task."""

    now = 0.0
    watching = True

    def start_clock(self):
        pass

    def current_time(self):
        return self.now

    def deadline_to_sleep_time(self, deadline):
        if deadline < math.inf:
            self.now = max(self.now, deadline)
        else:
            assert not self.watching, "The run hangs: every task waits, and none for the clock."
        return 0


@pytest.fixture(autouse=True)
def seeded_scheduler(monkeypatch):
    """trio shuffles its tasks, and has only this private switch to make that repeatable."""
    monkeypatch.setattr(trio._core._run, "_ALLOW_DETERMINISTIC_SCHEDULING", True)


async def meddle(world, run, scope):
    """What a caller might do while the run goes on."""
    for _ in range(world.random.choice([0, 0, 1, 2, 3])):
        await world.dawdle()
        with suppress(ag.RunEnded):
            if world.chance(0.6):
                world.sent = True
                await run.send("n0", 0)
            else:
                await run.update({"log": []})
    ending = world.random.choice(["wait"] * 7 + ["cancel", "scope", "raise"])
    if ending != "wait":
        for _ in range(world.random.randint(0, 3)):
            await world.dawdle()
        if ending == "raise":
            raise Leave
        (run if ending == "cancel" else scope).cancel()
    while (result := await run.wait()).interrupts:
        with suppress(ag.AnswerError, ag.RunEnded):
            await run.answer(world.random.choice(result.interrupts).id, True)
    return result.status


async def read_slowly(world, changes):
    with suppress(ag.RunError):
        async with changes:
            async for _ in changes:
                await world.dawdle()


async def play(world):
    """Returns how the run ended, its last state and all its events."""
    tasks = trio.lowlevel.current_statistics().tasks_living
    app = world.app.using(ag.Middleware()) if world.chance(0.3) else world.app
    status = "stopped"
    async with trio.open_nursery() as readers:
        with trio.CancelScope() as scope, suppress(Leave):
            try:
                async with app.start() as run:
                    events = run.events(buffer=1_000_000)
                    if world.chance(0.2):
                        readers.start_soon(read_slowly, world, run.subscribe(buffer=1, overflow="block"))
                    status = await meddle(world, run, scope)
            except ag.RunError as error:
                status = kind_of(error)
        assert not +world.running and not world.actors and not world.limiter.borrowed_tokens
    assert trio.lowlevel.current_statistics().tasks_living == tasks
    seen = []
    with suppress(ag.RunError):
        async with events:
            async for event in events:
                seen.append(event)
    return status, run.state, seen


def kind_of(error):
    """Only the failures that the world brings about may end a run."""
    for failure in (error, *error.others):
        if not (isinstance(failure, ag.ConflictError) or isinstance(failure.__cause__, Injected | TimeoutError)):
            raise failure
    return "conflict" if isinstance(error, ag.ConflictError) else "failed"


def check_chains(state, events):
    """Each `before` is the previous `after`, in the run and in each start of a subgraph."""
    last = {}
    for change in (event for event in events if isinstance(event, ag.Change)):
        owner = (change.turn or "").rpartition(".")[0]
        previous = last.get(owner)
        if previous is not None and (change.seq > 1 or not owner):
            assert change.before is previous.after and change.seq == previous.seq + 1
        else:
            assert change.seq == 1 and (owner or change.before == State())
        assert change.after.counted == change.after.added, "An update was lost to a race."
        last[owner] = change
    assert state == (last[""].after if "" in last else State())


def check_turns(events):
    """A turn that began also ends: with one commit if it succeeded, and otherwise with none."""
    commits = {}
    for event in events:
        if isinstance(event, ag.TurnStarted) and event.attempt == 1:
            assert event.turn not in commits
            commits[event.turn] = 0
        elif isinstance(event, ag.Change) and event.node not in ("outside", ag.START):
            commits[event.turn] += 1
        elif isinstance(event, ag.TurnFinished):
            assert commits.pop(event.turn) == (event.status in COMMITTED)
    assert not commits


def check_joins(world, events):
    """Arrivals over edges make one turn. Outside messages open more epochs, so they leave only subgraphs to check."""
    commits = defaultdict(list)
    for change in (event for event in events if isinstance(event, ag.Change) and event.turn):
        owner = change.turn.rpartition(".")[0]
        if change.seq == 1:
            commits[owner].clear()
        if (*change.path, change.node) in world.single and (owner or not world.sent):
            assert change.node not in commits[owner], f"{change.node} did not wait for all of its arrivals."
            commits[owner].append(change.node)


def check_tokens(world, status, state):
    assert len(set(state.log)) == len(state.log) and sorted(state.log) == sorted(state.items)
    assert set(state.log) <= world.returned
    assert status != "done" or world.owed <= set(state.log)
    assert not world.overruns


async def watched(world):
    try:
        return await play(world)
    finally:
        # As it shuts down, trio itself waits for the operating system.
        trio.lowlevel.current_clock().watching = False


def run_to_the_end(world):
    try:
        return trio.run(watched, world, clock=JumpingClock())
    except trio.TrioInternalError as error:
        reason = repr(error.__cause__)
    # The abandoned tasks complain as they are collected, which must not happen in the midst of pytest's report.
    gc.collect()
    raise AssertionError(reason)


def simulate(seed):
    world = World(seed)
    trio._core._run._r.seed(seed)
    try:
        status, state, events = run_to_the_end(world)
        check_chains(state, events)
        check_turns(events)
        check_joins(world, events)
        check_tokens(world, status, state)
    except BaseException as error:
        error.add_note(f"Replay with SIMULATION_FIRST={seed} SIMULATION_SEEDS=1")
        raise
    return status, events


@pytest.mark.parametrize("seeds", [SEEDS[i : i + 100] for i in range(0, COUNT, 100)], ids=lambda s: f"from {s[0]}")
def test_every_run_keeps_the_invariants(seeds):
    for seed in seeds:
        simulate(seed)


def test_the_seeds_reach_every_ending_of_a_run_and_of_a_turn():
    runs, turns = Counter(), Counter()
    for status, events in map(simulate, range(150)):
        runs[status] += 1
        turns.update((bool(e.path), e.status) for e in events if isinstance(e, ag.TurnFinished))
    assert runs.keys() == {"done", "failed", "conflict", "cancelled", "stopped"} and runs["done"] > 50
    assert turns.keys() == {(n, s) for n in (False, True) for s in (*COMMITTED, "failed", "paused", "cancelled")}


def test_a_seed_replays_its_run():
    for seed in range(10):
        first, second = ([(e.type, e.turn) for e in simulate(seed)[1]] for _ in range(2))
        assert first == second
