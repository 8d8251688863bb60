"""Nodes with private state."""

from collections.abc import Callable
from typing import Any

import trio

from actorgraph._actors.context import Context

# `on_stop` runs shielded from cancellation, so only a deadline keeps it from holding a run for ever.
STOP_SECONDS = 30.0


class Actor:
    """A node with private state. `graph.add_node("n", MyActor)` makes one instance per run, at its first message.

    It handles one message at a time, in mailbox order, each after its previous commit. Private state is not
    stored: a retry or a resume gets a fresh instance.
    """

    async def on_start(self) -> None:
        """Runs before the first message, as part of that turn."""

    async def receive(self, state: Any, ctx: Context) -> Any:
        """Handle one message, and return what a node returns."""
        raise NotImplementedError(f"{type(self).__name__} must define `async def receive(self, state, ctx)`.")

    async def on_stop(self) -> None:
        """Runs once for each `on_start` that returned, also after failure and cancellation, for up to 30 seconds."""


async def started_actor(make: Callable[[], Any]) -> Actor:
    actor = make()
    if not isinstance(actor, Actor):
        raise TypeError(
            f"A node with no parameters must be a factory of Actors, but this one returned {actor!r}. "
            "Return an Actor, or make the function take (state) or (state, ctx)."
        )
    await actor.on_start()
    return actor


class ActorInstance:
    """The lifecycle of one node's `Actor`."""

    __slots__ = ("_actor", "_make")

    def __init__(self, make: Callable[[], Any]) -> None:
        self._make = make
        self._actor: Actor | None = None

    async def receive(self, state: Any, ctx: Context) -> Any:
        if self._actor is None:
            self._actor = await started_actor(self._make)
        return await self._actor.receive(state, ctx)

    async def stop(self) -> None:
        actor, self._actor = self._actor, None
        if actor is not None:
            with trio.move_on_after(STOP_SECONDS, shield=True) as grace:
                await actor.on_stop()
            if grace.cancelled_caught:
                raise TimeoutError(f"{type(actor).__name__}.on_stop took more than {STOP_SECONDS:g} seconds.")
