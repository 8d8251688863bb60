"""Temporal's development server on loopback, and worker processes."""

import os
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ROOT = Path(__file__).parents[2]
MISSING = "temporal is not on PATH (install temporalio-cli from conda-forge)"


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def environment(**more):
    """Without the user's own Temporal settings or proxies, which could lead a client elsewhere."""
    kept = {k: v for k, v in os.environ.items() if not (k.startswith("TEMPORAL_") or k.lower().endswith("_proxy"))}
    return {**kept, "TEMPORAL_VERSION_CHECK_DISABLED": "1", "PYTHONPATH": str(ROOT), **more}


class Process:
    """A child process whose output is kept in a file."""

    def __init__(self, *command, **variables):
        self._log = tempfile.TemporaryFile()  # noqa: SIM115
        self.child = subprocess.Popen(
            [str(word) for word in command], cwd=ROOT, env=environment(**variables), stdout=self._log, stderr=self._log
        )

    def output(self):
        return os.pread(self._log.fileno(), 2**22, 0).decode(errors="replace")

    def expect(self, text):
        deadline = time.monotonic() + 90
        while text not in self.output():
            if self.child.poll() is not None or time.monotonic() > deadline:
                raise RuntimeError(f"The process never said {text!r}:\n{self.output()}")
            time.sleep(0.02)
        return self

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.child.kill()
        self.child.wait()
        self._log.close()


class TemporalServer(Process):
    def __init__(self, *settings):
        port = free_port()
        self.address = f"127.0.0.1:{port}"
        options = ["--ip", "127.0.0.1", "--port", port, "--headless", "--log-level", "error", "--disable-config-file"]
        for setting in ("frontend.enableServerVersionCheck=false", *settings):
            options += ["--dynamic-config-value", setting]
        super().__init__(shutil.which("temporal"), "server", "start-dev", *options)

    def __enter__(self):
        try:
            return self.expect(f":{self.address.partition(':')[2]}")
        except BaseException:
            self.__exit__()
            raise


def command(*words, **variables):
    return Process(sys.executable, "-m", "actorgraph", *words, **variables)
