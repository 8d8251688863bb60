"""The examples of durable threads, each run as a user would."""

import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]


def run(folder, name, *arguments):
    command = [sys.executable, ROOT / "examples" / name, *arguments]
    env = {**os.environ, "PYTHONPATH": str(ROOT)}
    done = subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True, timeout=120)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout.splitlines()


def test_an_approval_pauses_exits_and_pays_once_in_a_new_process(tmp_path):
    (asked,) = run(tmp_path, "approval.py")
    assert asked.startswith("paused: approve {'order': 'A-1001', 'amount': 120}?")
    sent, done = run(tmp_path, "approval.py", "yes")
    assert sent == "sending 120"
    assert done.startswith("done: approved; paid, receipt-")
    assert run(tmp_path, "approval.py", "yes") == ["No question is open. Run this with no argument first."]


def test_a_declined_approval_pays_nothing(tmp_path):
    run(tmp_path, "approval.py")
    assert run(tmp_path, "approval.py", "no") == ["done: declined"]


def test_a_paused_thread_is_finished_under_a_newer_schema(tmp_path):
    stored, resumed, refused = run(tmp_path, "schema_upgrade.py")
    assert stored == "stored: OrderV1(name='Ada', euros=12, fax='555-0100')"
    assert resumed == "resumed: Order(customer='Ada', cents=1200, channel='phone', confirmed=True)"
    assert "newer than this program's" in refused
