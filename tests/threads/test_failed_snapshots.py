"""The store fails as a run writes a snapshot, which the run can do without."""

import pytest
import structlog
from structlog.testing import capture_logs

import actorgraph as ag
from actorgraph.stores import open_backend

graph = ag.Graph().add_node("write", lambda state: {"blob": "x" * 40_000}).add_node("after", lambda state: {"n": 1})
APP = graph.add_edge(ag.START, "write").add_edge("write", "after").compile()
WARNING = {"event": "snapshot failed", "log_level": "warning", "thread_id": "t", "error": "StoreError"}


@pytest.fixture(autouse=True)
def configured_logging():
    yield structlog.configure()
    structlog.reset_defaults()


class FailsOnce:
    """The third append is the snapshot that follows the big commit."""

    def __init__(self, backend, takes_effect):
        self.backend, self.takes_effect, self.appends = backend, takes_effect, 0

    def __getattr__(self, name):
        return getattr(self.backend, name)

    async def append(self, *args):
        self.appends += 1
        if self.appends != 3 or self.takes_effect:
            await self.backend.append(*args)
        if self.appends == 3:
            raise ag.StoreError("The connection was reset.")


async def test_a_write_that_fails_because_a_snapshot_did_names_the_true_cause():
    async with open_backend("memory://") as backend, ag.open_store(FailsOnce(backend, True)) as store:
        with pytest.raises(ag.StoreError, match="snapshot failed: The connection was reset"):
            await APP.thread("t", store).run({})
        assert (await APP.thread("t", store).resume()).state == {"blob": "x" * 40_000, "n": 1}


async def test_a_run_goes_on_without_a_snapshot_that_was_not_stored():
    async with open_backend("memory://") as backend, ag.open_store(FailsOnce(backend, False)) as store:
        with capture_logs() as logs:
            result = await APP.thread("t", store).run({})
        assert (result.status, result.state) == ("done", (await store.thread("t").load()).state)
    assert [line for line in logs if line["log_level"] == "warning"] == [WARNING]


@pytest.mark.parametrize("takes_effect", [False, True])
async def test_an_update_is_kept_and_its_failed_snapshot_is_logged(takes_effect):
    async with (
        open_backend("memory://") as backend,
        ag.open_store(failing := FailsOnce(backend, takes_effect)) as store,
    ):
        thread = graph.compile(interrupt_before=["write"]).thread("t", store)
        failing.appends = -100
        await thread.run({})
        failing.appends = 1
        with capture_logs() as logs:
            await thread.update({"edit": "y" * 40_000})
        assert logs == [WARNING]
        assert (await thread.resume()).state == {"edit": "y" * 40_000, "blob": "x" * 40_000, "n": 1}
