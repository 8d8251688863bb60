import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import jsonpatch
import pytest

from tests.cli.support import ORDER, PATIENCE, cli, environment, offered, records, started
from tests.servers import PASSWORD


def test_a_plain_run_prints_each_change_then_the_state_and_leaves_no_file():
    done = cli("run", "flows.py:counter", "--input", '{"n": 0, "until": 2}')
    assert "   1 step  ~ n: 0 → 1\n" in done.stdout and "   2 step  ~ n: 1 → 2\n" in done.stdout
    assert "\n\nn: 2\nuntil: 2\n" in done.stdout
    assert "\x1b" not in done.stdout + done.stderr
    assert os.listdir() == ["flows.py"]


def test_a_value_is_printed_in_place_of_the_state():
    assert cli("run", "flows.py:valued", "--quiet").stdout == "first line\nsecond line\n"


def test_json_patches_lead_from_the_input_to_the_result():
    state = {"n": 0, "until": 3}
    *events, result = records("run", "flows.py:counter", "--input", "-", input=json.dumps(state).encode("utf-16"))
    for change in (event for event in events if event["type"] == "change"):
        state = jsonpatch.apply_patch(state, change["patch"])
    assert (result["type"], result["status"], result["state"], state["n"]) == ("result", "done", state, 3)
    assert (events[0]["type"], events[-1]["type"]) == ("run_started", "run_finished")


def test_what_a_node_prints_or_logs_stays_out_of_the_json():
    done = cli("run", "flows.py:noisy", "--json")
    assert [json.loads(line) for line in done.stdout.splitlines()][-1]["state"] == {"n": 1}
    assert all(word in done.stderr for word in ("printed", "logged", "written", "child"))


def test_parallel_turns_do_not_mix_their_tokens():
    spoken = [line.partition("│ ")[2] for line in cli("run", "flows.py:chorus").stdout.splitlines() if "│" in line]
    assert sorted(spoken) == ["FOUR", "ONE TWO THREE", "four", "one two three"]


def test_a_failure_shows_the_users_frames_and_a_command_that_resumes_it():
    failed = cli("run", "flows.py:failing", *ORDER, "--thread", "it's a thread", "--store", "sqlite:///a b.db", code=1)
    frames = [line.split()[-1] for line in failed.stderr.splitlines() if line.startswith("  File ")]
    assert frames == ["pay", "charge"]
    assert "card declined" in failed.stderr and "\x1b" not in failed.stdout + failed.stderr
    Path("mended").touch()
    assert records(*offered(failed.stderr))[-1]["state"]["log"] == ["drafted", "paid"]


def test_a_node_that_exits_with_zero_is_a_failure():
    assert "SystemExit" in cli("run", "flows.py:exiting", code=1).stderr


def test_a_pause_without_a_thread_says_how_to_keep_the_run():
    paused = cli("run", "flows.py:order", *ORDER, code=3)
    assert "approve" in paused.stdout and "--thread NAME" in paused.stderr
    assert os.listdir() == ["flows.py"]


def test_a_thread_is_answered_by_name_or_id_and_read_with_no_graph():
    paused = cli("run", "flows.py:order", *ORDER, "--thread", "t", "--metadata", '{"tenant": "a"}', code=3)
    assert Path("actorgraph.db").exists()
    assert "--discard" in cli("run", "flows.py:order", *ORDER, "--thread", "t", code=2).stderr
    assert "belongs to the graph 'order'" in cli("resume", "flows.py:gated", "t", code=2).stderr
    assert "still open" in cli(*offered(paused.stderr), "--answer", "approve=perhaps", code=2).stderr
    (question,) = records(*offered(paused.stderr), "--answer", "approve=no", code=3)[-1]["interrupts"]
    assert records("show", "t")[0]["interrupts"] == [question]
    cli("resume", "flows.py:order", "t", "--answer", f"{question['id']}=12")
    os.remove("flows.py")
    assert "False '12'" in cli("show", "--thread", "t").stdout
    assert records("show", "t", "--at", "1")[0]["state"] == {"amount": 5, "log": ["drafted"]}
    assert [change["node"] for change in records("history", "t", "--since", "1")] == ["approve"]
    assert cli("history", "t", "--limit", "1").stdout == '   1 draft  + log[0]: "drafted"\n'
    assert cli("threads", "--metadata", '{"tenant": "a"}').stdout.splitlines()[1].split()[:3] == ["t", "order", "done"]
    assert records("threads", "--status", "paused") == []
    assert "'other'" in cli("show", "other", code=2).stderr


def test_the_list_of_threads_says_what_is_wrong_with_a_damaged_one():
    cli("run", "flows.py:order", "--input", '{"amount": 5}', "--thread", "t", "--store", "file://kept", code=3)
    next(Path("kept").glob("threads/*/*.log")).write_bytes(b"")
    row = cli("threads", "--store", "file://kept").stdout.splitlines()[1]
    assert row.split()[:2] == ["t", "failed"] and "damaged" in row and "1970" not in row


def test_a_name_that_two_questions_share_is_refused():
    env = {"ACTORGRAPH_STORE": "file://kept"}
    result = records("run", "flows.py:votes", code=3, env=env)[-1]
    resume = "resume", "flows.py:votes", result["thread"]
    assert "answer by id" in cli(*resume, "-a", "vote=1", code=2, env=env).stderr
    ann, bob = (question["id"] for question in result["interrupts"])
    assert records(*resume, "-a", f"{ann}=[1]", "-a", f"{bob}=a=b", env=env)[-1]["state"] == {"ann": [1], "bob": "a=b"}


def test_the_offered_command_holds_no_password(redis_url):
    paused = cli("run", "flows.py:order", *ORDER, "--store", redis_url, "--json", code=3)
    assert PASSWORD not in paused.stdout + paused.stderr and "ACTORGRAPH_STORE" in paused.stderr
    assert offered(paused.stderr)[-2] == redis_url.replace(f":{PASSWORD}@", "")


def test_input_of_the_wrong_type_is_bad_usage():
    assert "amount" in cli("run", "flows.py:order", "--input", '{"amount": "5"}', code=2).stderr


@pytest.mark.parametrize(
    "arguments",
    [
        ["threads"],
        ["show", "t", "--store", "sqlite:///typo.db"],
        ["history", "t", "--store", "file://typo/folder"],
        ["resume", "flows.py:order", "t"],
    ],
)
def test_a_mistyped_store_is_not_created(arguments):
    assert "There is no store at" in cli(*arguments, code=2).stderr
    assert os.listdir() == ["flows.py"]


def test_a_reader_that_stalls_misses_no_change():
    with started("run", "flows.py:counter", "--input", '{"n": 0, "until": 3000}', "--json") as process:
        first = process.stdout.readline()
        time.sleep(1)
        events = [json.loads(line) for line in (first, *process.stdout)]
        assert process.wait(PATIENCE) == 0
    assert [event["seq"] for event in events if event["type"] == "change"] == list(range(1, 3001))


def test_a_signal_stops_a_run_whose_reader_has_stalled_and_every_commit_is_shown():
    with started("run", "flows.py:counter", "-i", '{"n": 0, "until": 9999}', "--thread", "t", "--json") as process:
        first = process.stdout.readline()
        time.sleep(1)
        process.send_signal(signal.SIGTERM)
        deadline = time.monotonic() + PATIENCE
        while (snapshot := records("show", "t")[0])["status"] != "stopped":
            assert time.monotonic() < deadline
        *events, result = [json.loads(line) for line in (first, *process.stdout)]
        assert process.wait(PATIENCE) == 143
    assert [event["seq"] for event in events if event["type"] == "change"] == list(range(1, snapshot["seq"] + 1))
    assert (result["status"], result["state"]) == ("stopped", snapshot["state"])


def test_a_closed_pipe_stops_the_run_and_leaves_a_thread_that_resumes():
    with started("run", "flows.py:counter", "--input", '{"n": 0, "until": 9999}', "--thread", "t") as process:
        process.stdout.readline()
        process.stdout.close()
        notes = process.stderr.read().decode()
        assert process.wait(PATIENCE) == 141
    assert "Traceback" not in notes and offered(notes) == ["resume", "flows.py:counter", "--thread", "t"]
    assert records("show", "t")[0]["status"] == "stopped"


def test_output_that_cannot_be_written_is_a_failure():
    with open("flows.py") as read_only, started("draw", "flows.py:order", stdout=read_only) as process:
        assert b"Cannot write the output" in process.stderr.read()
        assert process.wait(PATIENCE) == 1


def test_draw_gives_mermaid_or_dot():
    assert cli("draw", "flows:order").stdout.startswith("flowchart")
    assert cli("draw", "flows.py:order", "--format", "dot").stdout.startswith("digraph")


def test_the_library_loads_neither_click_nor_rich():
    check = "import sys, actorgraph; assert not {'click', 'rich'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", check], env=environment(), check=True)


def test_a_run_with_no_thread_says_what_it_waits_for():
    assert "waits for the signal customer" in cli("run", "flows.py:listening", code=3).stdout
    with started("run", "flows.py:napping", "--input", '{"seconds": 86400}') as process:
        assert b"the run waits for it" in process.stderr.readline()
