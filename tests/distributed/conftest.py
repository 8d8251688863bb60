import os
import shutil
from contextlib import ExitStack, asynccontextmanager

import pytest
import trio

from actorgraph.distributed import open_client, run_worker
from actorgraph.stores import open_backend
from tests.distributed import graphs
from tests.distributed.fleet import MISSING, TemporalServer, command

TARGETS = [f"tests.distributed.graphs:{app.name}" for app in graphs.SERVED]


@pytest.fixture(scope="session")
def temporal():
    if shutil.which("temporal") is None:
        pytest.skip(MISSING)
    with TemporalServer("limit.historyCount.suggestContinueAsNew=60") as server:
        yield server.address


class Fleet:
    """A queue and a store of one test's own."""

    def __init__(self, temporal, url, folder, stack):
        self.temporal, self.url, self.folder, self._stack = temporal, url, folder, stack
        self.queue = f"queue-{os.urandom(4).hex()}"
        self.metadata = {"folder": str(folder)}

    def command(self, verb, *options):
        where = ["--temporal", self.temporal, "--store", self.url, "--queue", self.queue]
        return self._stack.enter_context(command(verb, *TARGETS, *where, *options))

    def workers(self, count, *options):
        started = [self.command("worker", "--heartbeat", 2, *options) for _ in range(count)]
        return {worker.child.pid: worker.expect("Worker ready") for worker in started}

    @asynccontextmanager
    async def client(self):
        with trio.fail_after(90):
            async with open_client(self.temporal, store=self.url, queue=self.queue) as client:
                yield client

    async def work(self, task_status, apps=graphs.SERVED, **options):
        options = {"store": self.url, "drain": 0, **options}
        await run_worker(apps, temporal=self.temporal, queue=self.queue, task_status=task_status, **options)

    def traces(self, what):
        """The thread and the process id of each."""
        lines = (self.folder / "trace").read_text().splitlines() if (self.folder / "trace").exists() else []
        return [(thread, int(pid)) for thread, kind, pid in map(str.split, lines) if kind == what]

    async def until(self, what, count):
        while len(found := self.traces(what)) < count:
            await trio.sleep(0.02)
        return found

    async def stored(self):
        """Every record in the store, as text."""
        async with open_backend(self.url) as backend:
            return repr([await backend.read(head.thread, head.first, 100) for head in await backend.heads(None, 100)])

    def release(self):
        (self.folder / "open").touch()


@pytest.fixture
def url(request):
    return request.getfixturevalue(f"{getattr(request, 'param', 'postgres')}_url")


@pytest.fixture
def fleet(temporal, url, tmp_path):
    with ExitStack() as stack:
        yield Fleet(temporal, url, tmp_path, stack)


@pytest.fixture
async def client(fleet, nursery):
    """A client, with one worker in this process."""
    await nursery.start(fleet.work)
    async with fleet.client() as client:
        yield client
