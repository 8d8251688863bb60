"""All that a run knows of storage."""

from collections.abc import Callable
from typing import Any, Protocol

from actorgraph._core.entries import Address, Entry
from actorgraph._errors import StoreError


class Journal(Protocol):
    """Where a run on a thread is stored. `deadline` is the trio time by which its unsaved entries must be saved."""

    thread: str
    salt: str
    deadline: float

    def log(self, *entries: tuple[Address, Entry]) -> None:
        """Keep entries for the next save. Raises `ValidationError`, keeping none, if one cannot be stored."""

    def set_status(self, status: Any, error: str | None = None) -> None:
        """Keep the thread's status for the next save."""

    def is_due(self) -> bool:
        """Whether something must be saved before the batch is published."""

    async def save(self) -> None:
        """Write what is kept, or raise `StoreError`."""

    async def hold_lease(self, on_lost: Callable[[StoreError], None]) -> None:
        """Stay the thread's one writer, until `release`."""

    async def release(self) -> None: ...
