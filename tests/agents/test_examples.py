import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.agents.scripted import Say

EXAMPLES = Path(__file__).parents[2] / "examples"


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
