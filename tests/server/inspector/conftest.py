"""Headless Chromium, and real servers for it to look at."""

import os
import shutil
import subprocess
import sys
from pathlib import Path
from urllib.parse import quote, urlencode, urlsplit

import httpx
import pytest

ROOT = Path(__file__).parents[3]
OFFLINE = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-gpu",
    "--disable-quic",
    "--disable-sync",
    "--no-first-run",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]


class Server:
    def __init__(self, folder, *arguments):
        self.folder, self._arguments, self.url = folder, arguments, "http://127.0.0.1:0"

    def start(self):
        """A second start takes the same port."""
        command = [sys.executable, Path(__file__).with_name("graphs.py"), str(urlsplit(self.url).port)]
        env = {**os.environ, "PYTHONPATH": str(ROOT)}
        self._process = subprocess.Popen([*command, *self._arguments], cwd=self.folder, env=env, stdout=subprocess.PIPE)
        self.url = self._process.stdout.readline().decode().strip()
        assert self.url, "The server did not start."

    def kill(self):
        self._process.kill()
        self._process.communicate()

    def release(self, *gates):
        for name in gates:
            (self.folder / name).touch()

    def address(self, graph, thread):
        return f"{self.url}/#{urlencode({'graph': graph, 'thread': thread})}"

    def call(self, method, graph, thread, action="", **body):
        url = f"{self.url}/graphs/{graph}/threads/{quote(thread, safe='')}{action}"
        reply = httpx.request(method, url, json=body or None, trust_env=False, timeout=60).raise_for_status()
        return reply.json() if reply.content else None


def chromium():
    """The body of a fixture. It must end before another begins, as Playwright keeps an asyncio loop in this thread."""
    api = pytest.importorskip("playwright.sync_api")
    if (path := shutil.which("chromium") or shutil.which("chromium-browser")) is None:
        pytest.skip("chromium is not on PATH. Install it, on Debian with `apt-get install chromium`.")
    api.expect.set_options(timeout=30_000)
    with api.sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=OFFLINE)


browser = pytest.fixture(chromium, scope="package", name="browser")


@pytest.fixture(scope="package")
def tab(browser):
    """One for all tests, as a new one costs about a second."""
    faults = []
    with browser.new_page() as page:
        page.on("pageerror", faults.append)
        page.on("dialog", faults.append)
        page.on("console", lambda message: "Content Security Policy" in message.text and faults.append(message.text))
        page.on("request", lambda request: urlsplit(request.url).hostname == "127.0.0.1" or faults.append(request))
        yield page, faults


@pytest.fixture
def page(tab):
    """A page on which any script error, broken policy, alert or request to elsewhere fails the test."""
    page, faults = tab
    faults.clear()
    page.set_viewport_size({"width": 1400, "height": 900})
    page.context.set_offline(False)
    yield page
    page.goto("about:blank")
    assert faults == []


@pytest.fixture(scope="package")
def shared_server(browser, tmp_path_factory):
    server = Server(tmp_path_factory.mktemp("server"), "memory://")
    server.start()
    yield server
    server.kill()


@pytest.fixture
def server(shared_server):
    """With every gate shut."""
    for gate in shared_server.folder.iterdir():
        gate.unlink()
    return shared_server


@pytest.fixture
def own_server(tmp_path):
    servers = []

    def start(*arguments):
        servers.append(Server(tmp_path, *arguments))
        servers[-1].start()
        return servers[-1]

    yield start
    for server in servers:
        server.kill()
