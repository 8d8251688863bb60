"""Follow docs/tutorial.md as a reader would: save each file, give each command, and compare what it prints."""

import os
import re
import shlex
import subprocess
import sys
from contextlib import ExitStack, contextmanager

from tests.agents.scripted import Say, ScriptedServer
from tests.servers import find_program
from tests.test_docs import FENCE, ROOT, TUTORIAL, text_of

MODEL_REPLY = "We are so sorry about your lamp."


class Reader:
    """`actual` has what the page's port and question id stand for in this reading."""

    def __init__(self, folder, env, stack):
        self.folder, self.env, self.stack = folder, env, stack
        self.actual = {}
        self.printed = []

    def save(self, code):
        heading, _, rest = code.partition("\n")
        name, _, where = heading.removeprefix("# ").partition(", ")
        assert where in ("", "in place of its last line")
        path = self.folder / name
        path.write_text("".join(path.read_text().splitlines(keepends=True)[:-1]) + rest if where else code)

    def give(self, command, shown):
        for placeholder, value in self.actual.items():
            command = command.replace(placeholder, value)
        program, *arguments = shlex.split(command)
        programs = {"python": [sys.executable], "actorgraph": [sys.executable, "-m", "actorgraph"]}
        words = [*(programs.get(program) or [find_program(program, program)]), *arguments]
        if arguments[0] == "serve":
            server = self.stack.enter_context(self.running([*words, "--port", "0"]))
            printed = "".join(server.stdout.readline() for _ in shown.splitlines())
            self.actual["127.0.0.1:8000"] = address = re.search(r"127\.0\.0\.1:\d+", printed)[0]
            printed = printed.replace(address, "127.0.0.1:8000")
        else:
            done = subprocess.run(words, cwd=self.folder, env=self.env, capture_output=True, text=True, timeout=120)
            assert done.returncode == 0, done.stderr
            printed = done.stdout
        pattern = re.escape(tidy(shown)).replace("…", ".*").replace("QUESTION_ID", r"(?P<QUESTION_ID>\w+)")
        match = re.fullmatch(pattern, tidy(printed))
        assert match, f"{command} printed:\n{printed}"
        self.actual |= match.groupdict()
        self.printed.append(printed)

    @contextmanager
    def running(self, words):
        output = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        with subprocess.Popen(words, cwd=self.folder, env=self.env, text=True, **output) as process:
            try:
                yield process
            finally:
                process.kill()


def tidy(output):
    """Without trailing spaces, and with the two parallel lookups in one order."""
    lines = [line.rstrip() for line in output.splitlines()]
    lookups = sum(line.startswith("[find_") for line in lines)
    return "\n".join([*sorted(lines[:lookups]), *lines[lookups:]])


def test_the_tutorial_prints_what_it_shows(tmp_path):
    with ScriptedServer(lambda request: Say(MODEL_REPLY)) as provider, ExitStack() as stack:
        env = {name: value for name, value in os.environ.items() if not name.startswith("ACTORGRAPH_")}
        env |= {"PYTHONPATH": str(ROOT), "PYTHONDONTWRITEBYTECODE": "1", "no_proxy": "127.0.0.1"}
        env |= {"OPENAI_BASE_URL": provider.url, "OPENAI_API_KEY": "none", "OPENAI_MODEL": "scripted"}
        reader = Reader(tmp_path, env, stack)
        for block in FENCE.finditer(text_of(TUTORIAL)):
            if block[2] == "python":
                reader.save(block[3])
            elif block[2] == "console":
                for step in re.split(r"^\$ ", block[3].replace("\\\n", ""), flags=re.MULTILINE)[1:]:
                    reader.give(*step.split("\n", 1))
    assert len(reader.printed) == text_of(TUTORIAL).count("\n$ ")
    assert reader.printed[-1].endswith(MODEL_REPLY + "\n")
