"""The context variables through which code finds the turn that it belongs to."""

from contextvars import ContextVar
from typing import Any, Protocol

from actorgraph._actors.emit_queue import EmitQueue


class Calls(Protocol):
    """What asyncio code needs of the object behind a `Context`."""

    attempt: int

    def freeze(self, value: Any, name: str) -> Any: ...

    def emit_queue(self) -> EmitQueue | None: ...


class ContextSource(Protocol):
    """A running turn. Most never need a `Context` or their `calls`, so those are made on demand."""

    is_running: bool

    @property
    def context(self) -> Any: ...

    @property
    def calls(self) -> Calls: ...


running_turn: ContextVar[ContextSource | None] = ContextVar("actorgraph.turn", default=None)

# The `link.Link` that started the asyncio task. That module imports asyncio, so this one cannot name it.
asyncio_link: ContextVar[Any] = ContextVar("actorgraph.link", default=None)
