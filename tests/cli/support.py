"""The command as a real process, on pipes or on a terminal."""

import json
import os
import re
import select
import shlex
import subprocess
import sys
import termios
import time
from contextlib import contextmanager
from pathlib import Path

ROOT = Path(__file__).parents[2]
COMMAND = [sys.executable, "-m", "actorgraph"]
PATIENCE = 60
ORDER = ("--input", '{"amount": 5}')
OUR_ESCAPES = re.compile(r"\x1b\[(?:[0-9;]*m|A|J)")


def environment(**extra):
    kept = {k: v for k, v in os.environ.items() if not k.startswith(("ACTORGRAPH_", "TEMPORAL_", "NO_COLOR"))}
    return {**kept, "PYTHONPATH": str(ROOT), "PYTHONUTF8": "1", "TERM": "xterm", **extra}


def cli(*arguments, code=0, input=b"", env=None):
    done = subprocess.run(
        [*COMMAND, *arguments], input=input, capture_output=True, env=environment(**env or {}), timeout=PATIENCE
    )
    done.stdout, done.stderr = done.stdout.decode(), done.stderr.decode()
    assert done.returncode == code, done.stdout + done.stderr
    return done


def records(*arguments, **options):
    return [json.loads(line) for line in cli(*arguments, "--json", **options).stdout.splitlines()]


def offered(text):
    """The arguments of the command that `text` offers for resuming."""
    words = shlex.split(re.search(r"Resume it with:\s+(.*)", text)[1])
    assert words[:3] == COMMAND
    return words[3:]


@contextmanager
def started(*arguments, program=COMMAND, env=None, **streams):
    streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, **streams}
    with subprocess.Popen([*program, *arguments], env=environment(**env or {}), **streams) as process:
        try:
            yield process
        finally:
            process.kill()


class Terminal:
    def __init__(self, master, process):
        self._master, self._process = master, process
        self._bytes, self._seen = b"", 0

    @property
    def raw(self):
        return self._bytes.decode(errors="replace")

    @property
    def text(self):
        return OUR_ESCAPES.sub("", self.raw).replace("\r\n", "\n")

    def type(self, keys):
        os.write(self._master, keys.encode())

    def expect(self, text):
        deadline = time.monotonic() + PATIENCE
        while (found := self.text.find(text, self._seen)) < 0:
            assert self._read(deadline), f"{text!r} did not appear in:\n{self.text[-2000:]}"
        self._seen = found + len(text)

    def finish(self):
        deadline = time.monotonic() + PATIENCE
        while self._read(deadline):
            pass
        return self._process.wait(1)

    def _read(self, deadline):
        left = deadline - time.monotonic()
        try:
            data = left > 0 and select.select([self._master], [], [], left)[0] and os.read(self._master, 2**16)
        except OSError:  # the other side has closed
            return False
        self._bytes += data or b""
        return bool(data)


@contextmanager
def terminal(*arguments, env=None):
    """The terminal controls the process, so a typed Ctrl-C is a real one."""
    master, slave = os.openpty()
    termios.tcsetwinsize(slave, (24, 80))
    login = (
        "import os, signal, sys; os.login_tty(0); signal.signal(signal.SIGINT, signal.SIG_DFL);"
        "os.execv(sys.argv[1], sys.argv[1:])"
    )
    try:
        with started(
            *arguments, program=[sys.executable, "-S", "-c", login, *COMMAND], env=env, stdin=slave
        ) as process:
            os.close(slave)
            yield Terminal(master, process)
    finally:
        os.close(master)
