"""Which host is to run the input in a thread's stored queue.

Each input names a *claim*: a lease that its host renews while the input waits. So the input runs where its handle and
its `deps` are. Once that host has died or closed, another can take the claim, and then the input is that host's.
Claims only decide who tries. It is the thread's own lease that makes an input run once.
"""

import os
from contextlib import suppress

import attrs
import trio

from actorgraph._errors import ThreadBusy
from actorgraph._threads.lease import LeasedWriter, ThreadRef, take_lease

RUN_ID_IN_LABEL = 8


class Claims:
    """The claims that one host holds for one thread. Use them only while holding `lock`."""

    def __init__(self, nursery: trio.Nursery) -> None:
        self.lock = trio.Lock()
        self._nursery = nursery
        self._held: dict[str, LeasedWriter] = {}

    def __bool__(self) -> bool:
        return bool(self._held)

    async def own(self, ref: ThreadRef) -> str:
        """A claim for new input."""
        while not self._held:
            await self.take(ref, new_claim())
        return next(iter(self._held))

    async def take(self, ref: ThreadRef, claim: str) -> bool:
        """Whether this host now holds the claim."""
        if claim not in self._held:
            with suppress(ThreadBusy):
                writer = self._held[claim] = await take_lease(attrs.evolve(ref, id=f"\x1eclaim:{claim}"))
                self._nursery.start_soon(writer.hold_lease, lambda _: None, name="actorgraph claim")
        return claim in self._held

    async def release(self) -> None:
        while self._held:
            await self._held.popitem()[1].release()


def new_claim() -> str:
    return os.urandom(8).hex()


def label_of(claim: str, run: str) -> str:
    """How the queue lists an input. The start of the run's id tells it from one that later has the same position."""
    return f"{claim}:{run[:RUN_ID_IN_LABEL]}"


def claim_in(label: str) -> str:
    return label.partition(":")[0]
