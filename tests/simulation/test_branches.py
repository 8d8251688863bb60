"""Branch isolation on random graphs: every timing, stop, retry and fork must give what the model gives.

SIMULATION_SEEDS sets how many seeds run, and SIMULATION_FIRST the first, to replay one.
"""

import os
import random
from collections import Counter
from itertools import pairwise

import pytest
import trio
import trio.testing

import actorgraph as ag
from actorgraph._core import branches
from actorgraph._threads import journal
from tests.simulation.blueprint import CLASS, plain
from tests.simulation.player import Player, Stage, StoredPlayer
from tests.simulation.script import write_script

FIRST, COUNT = int(os.environ.get("SIMULATION_FIRST", 0)), int(os.environ.get("SIMULATION_SEEDS", 100))
SEEDS = range(FIRST, FIRST + COUNT)


@pytest.fixture(autouse=True)
def seeded_scheduler(monkeypatch):
    """trio shuffles its tasks, and has only this private switch to make that repeatable."""
    monkeypatch.setattr(trio._core._run, "_ALLOW_DETERMINISTIC_SCHEDULING", True)


def text(state):
    """Unlike `==`, this tells two orders of the same keys apart."""
    return repr(plain(state))


def check_against_the_model(script, player):
    model, expected, observed = script.model, script.model.shared.observed, player.observed
    assert not observed.reads - expected.reads, "A turn read what it should not."
    assert not observed.routes - expected.routes, "A router read what it should not."
    assert not observed.judged - expected.judged, "A state was judged that only timing produced."
    if script.errors:
        assert type(player.error) in script.errors
        return
    if player.error:
        raise player.error
    assert (observed.reads, observed.routes) == (expected.reads, expected.routes)
    assert script.blueprint.read(player.result.state) == script.blueprint.read(model.view())
    if script.acts[-1].kind == "cancel":
        assert player.result.status == "cancelled"
    else:
        assert (player.result.status, player.result.value) == ("done", model.value)
    if player.timed and len(script.acts) == 1:
        assert player.took == model.end, "A turn waited for more than its past."


def check_changes(script, player, changes):
    """One change for each commit, and one more at most where work was voided, with no gap between them."""
    for previous, change in pairwise(changes):
        assert (change.seq, text(change.before)) == (previous.seq + 1, text(previous.after))
    if not script.errors:
        made = Counter(change.node for change in changes)
        made.subtract(turn.node.name if turn.node else "outside" for turn in script.model.commits)
        assert not -made and made.total() <= (script.acts[-1].kind == "cancel")
        assert not changes or text(changes[-1].after) == text(player.result.state)


def check_history(player):
    stored = {c.seq: (c.node, text(c.before), text(c.after), c.update) for c in player.history}
    for c in player.changes:
        assert stored[c.seq] == (c.node, text(c.before), text(c.after), c.update)
    assert not player.history or text(player.loaded.state) == text(player.history[-1].after)


async def play_all(script, dice):
    stage = Stage(script)
    players = [Player(stage), Player(stage, dice), StoredPlayer(stage, dice)]
    for player in players:
        with trio.fail_after(10_000):
            await player.play()
        check_against_the_model(script, player)
        check_changes(script, player, player.history if isinstance(player, StoredPlayer) else player.changes)
        if not script.errors:
            assert player.exact_reads == players[0].exact_reads
            assert text(player.result.state) == text(players[0].result.state)
    check_history(players[-1])


def simulate(seed):
    """Odd seeds load from a snapshot that follows every save, and even ones from the entries."""
    trio._core._run._r.seed(seed)
    script = write_script(seed)
    with pytest.MonkeyPatch.context() as patch:
        if seed % 2:
            patch.setattr(journal, "_SNAPSHOT_RATIO", 0)
            patch.setattr(journal, "_SNAPSHOT_AFTER_BYTES", 0)
        # These runs are too short to be compacted otherwise. That may move a mapping state's own keys.
        if seed % 4 < 2 and script.blueprint.form is CLASS:
            patch.setattr(branches, "_SLACK", 0)
        try:
            clock = trio.testing.MockClock(autojump_threshold=0)
            trio.run(play_all, script, random.Random(seed), clock=clock)
        except BaseException as error:
            error.add_note(f"Replay with SIMULATION_FIRST={seed} SIMULATION_SEEDS=1")
            raise


@pytest.mark.parametrize("seeds", [SEEDS[i : i + 50] for i in range(0, COUNT, 50)], ids=lambda s: f"from {s[0]}")
def test_every_schedule_gives_what_the_model_gives(seeds):
    for seed in seeds:
        simulate(seed)


def test_the_seeds_reach_every_act_and_every_ending():
    scripts = [write_script(seed) for seed in range(150)]
    assert {act.kind for script in scripts for act in script.acts} == {"start", "answer", "edit", "send", "cancel"}
    assert {error for script in scripts for error in script.errors} == {ag.ConflictError, ag.ValidationError}
    assert sum(not script.errors for script in scripts) > 100
    turns = [turn for script in scripts for turn in script.model.commits]
    assert any(len(turn.laps) > 1 and min(turn.laps) > 0 for turn in turns)
    assert any(inner.child for turn in turns if turn.child for inner in turn.child.commits)
