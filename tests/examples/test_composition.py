"""The examples of subgraphs, Actors and joins, run as a user would."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


def output_of(name, *args):
    command, env = [sys.executable, ROOT / "examples" / name, *args], {**os.environ, "PYTHONPATH": str(ROOT)}
    done = subprocess.run(command, env=env, capture_output=True, text=True, timeout=120)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout.splitlines()


def test_the_supervisor_gets_one_reply_to_each_question_also_after_a_handoff():
    assert output_of("supervisor.py") == [
        "my router is broken   repairs: Switch it off for ten seconds.",
        "where is my invoice?  billing: Your invoices are in your account.",
        "my screen is broken   billing: Your refund is on its way.",
    ]


def test_the_monitor_alerts_once_for_each_spike():
    assert output_of("monitor.py") == [
        "alert: 64 where 20 is usual",
        "alert: 55 where 20 is usual",
        "9 readings, the last 19.0",
    ]


@pytest.mark.parametrize(("args", "verdict"), [((), "spam, by 2 of 3"), (("Lunch", "at noon?"), "ham, by 3 of 3")])
def test_the_majority_wins_the_vote(args, verdict):
    assert output_of("vote.py", *args) == [verdict]
