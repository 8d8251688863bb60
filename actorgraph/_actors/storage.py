"""All that a run knows of storage."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

from actorgraph._actors.events import Redact, TurnStatus
from actorgraph._actors.messages import AttemptFailed, TurnEnded
from actorgraph._actors.program import Program
from actorgraph._core.entries import Address, Entry
from actorgraph._core.ledger import Ledger
from actorgraph._core.nested import NestedRun
from actorgraph._errors import StoreError


class Rest(NamedTuple):
    """What wakes a paused thread, besides an answer: the Unix time `due`, or a signal with a name that it `awaits`."""

    due: float | None = None
    awaits: tuple[str, ...] = ()


class Journal(Protocol):
    """Where a run on a thread is stored. `deadline` is the trio time by which its unsaved entries must be saved."""

    thread: str
    salt: str
    redact: Redact | None
    deadline: float

    def log(self, *entries: tuple[Address, Entry]) -> None:
        """Keep entries for the next save. Raises `ValidationError`, keeping none, if one cannot be stored."""

    def log_turn(self, path: tuple[str, ...], end: TurnEnded, status: TurnStatus, error: BaseException | None) -> None:
        """Keep the facts of a turn, straight after the entries that came of it."""

    def log_attempt(self, failed: AttemptFailed) -> None: ...

    def set_status(self, status: Any, error: str | None = None, rest: Rest = ...) -> None:
        """Keep the thread's status for the next save."""

    def is_due(self) -> bool:
        """Whether something must be saved before the batch is published."""

    async def save(self, *, last: bool = False) -> None:
        """Write what is kept, or raise `StoreError`. With `last`, only `release` may follow."""

    async def read_signals(self, after: int) -> tuple[Sequence[tuple[str, Any]], int]:
        """The name and value of each signal in the thread's inbox past the position `after`, and the new position."""

    async def wait_for_signals(self, after: int) -> None:
        """Wait until the inbox may have something past the position `after`."""

    def form_of(self, program: Program) -> Any:
        """What it takes to store a nested run of this program."""

    def rebuild(self, run: NestedRun, form: Any) -> tuple[Ledger, bool]:
        """The ledger of a nested run under this form, and whether it was migrated. Raises `MigrationError`."""

    async def hold_lease(self, on_lost: Callable[[StoreError], None]) -> None:
        """Stay the thread's one writer, until `release`."""

    async def release(self) -> None: ...
