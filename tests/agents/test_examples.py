import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.agents.scripted import Say
from tests.agents.support import results, serving, user

EXAMPLES = Path(__file__).parents[2] / "examples"
CHAT = f"{EXAMPLES / 'chat_agent.py'}:app"


@pytest.fixture
def env(server):
    return {**os.environ, "OPENAI_BASE_URL": server.url, "OPENAI_API_KEY": "none", "OPENAI_MODEL": "scripted"}


@pytest.fixture
def research(tmp_path, env):
    (tmp_path / "docs").mkdir()
    (tmp_path / "docs" / "tea.md").write_text("# Tea\n\nGreen leaves are steamed.\n\nBlack leaves are oxidised.")
    (tmp_path / "docs" / "water.txt").write_text("Soft water suits most kinds.")

    def start(*arguments):
        command = [sys.executable, EXAMPLES / "research_agent.py", "Tea", *arguments]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        return subprocess.Popen(command, cwd=tmp_path, env=env, text=True, **pipes)

    return start


def researcher(request):
    system, prompt = (message["content"] for message in request["messages"])
    if system.startswith("Plan"):
        return Say("Questions:\n1. Which water?\n2. What is steamed?\n3. Who won?")
    return Say(f"Found {prompt.splitlines()[0]}" if system.startswith("Answer") else "The \x1b[2Jreport.")


def asked(server):
    return [request["messages"][1]["content"].splitlines()[-1] for request in server.requests]


def test_the_research_agent_is_killed_and_resumed_without_repeating_a_committed_turn(research, server):
    def stalling(request):
        return Say("slow " * 9, end="hang") if "Which water?" in str(request) else researcher(request)

    server.script = stalling
    with research() as process:
        try:
            assert [process.stdout.readline() for _ in range(3)] == ["[plan] done\n", *["[study] done\n"] * 2]
            assert server.hanging.wait(60)
        finally:
            process.kill()
    server.script, server.requests = researcher, []

    process = research()
    output, _ = process.communicate("")
    notes = [
        "Which water?\nFound [water.txt] Soft water suits most kinds. (water.txt)",
        "What is steamed?\nFound [tea.md] Green leaves are steamed. (tea.md)",
        "Who won?\nThe documents say nothing on this.",
    ]
    assert "\n\n".join(notes) in output and "same command again" in output
    assert (process.returncode, asked(server)) == (1, ["Question: Which water?"])

    process = research()
    output, _ = process.communicate("y\n")
    assert output.endswith("The [2Jreport.\n\n4 requests, 40 tokens in, 20 out.\n")
    assert (process.returncode, len(server.requests)) == (0, 2)


def test_the_research_agent_writes_no_report_unless_it_is_approved(research, server):
    server.script = researcher
    output, _ = research().communicate("n\n")
    assert output.endswith("3 requests, 30 tokens in, 15 out.\n")


@pytest.mark.parametrize("example", ["research_agent.py", "chat_agent.py"])
def test_an_example_names_the_variables_that_are_missing(example, env):
    del env["OPENAI_MODEL"], env["OPENAI_API_KEY"]
    done = subprocess.run([sys.executable, EXAMPLES / example], env=env, capture_output=True, text=True)
    assert done.returncode == 1 and done.stderr.startswith("Set OPENAI_API_KEY, OPENAI_MODEL.")


def test_the_chat_agent_streams_over_http_and_remembers_across_a_restart(server, env, tmp_path):
    calls = [("days_between", {"start": "2024-02-01", "end": "2024-03-01"}), ("current_time", {"zone": "Mars/Base"})]
    server.script = [Say(calls=calls), Say("29 days."), Say("You are welcome.")]
    with serving(CHAT, tmp_path, env) as client:
        reply = client.post("/ada/runs", json={"input": user("How long was it?"), "wait": True}).json()
    assert (reply["status"], reply["value"]) == ("done", {"text": "29 days.", "stop": "done"})

    tokens = []
    with serving(CHAT, tmp_path, env) as client, client.stream("GET", "/ada/events") as stream:
        events = (json.loads(line[5:]) for line in stream.iter_lines() if line.startswith("data:"))
        assert len(next(events)["state"]["messages"]) == 5
        client.post("/ada/runs", json={"input": user("Thanks.")}).raise_for_status()
        while (event := next(events)).get("type") != "run_finished":
            tokens += [event["data"]] if event.get("kind") == "token" else []
    assert (len(tokens), "".join(tokens)) == (6, "You are welcome.")
    sent = server.requests[-1]["messages"]
    assert [message["role"] for message in sent] == ["system", "user", "assistant", "tool", "tool", "assistant", "user"]
    assert results(sent)[0] == "29" and results(sent)[1].startswith("Error: ZoneInfoNotFoundError")
