"""What a run leaves behind: its result and the report of its turns."""

from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, Generic, Literal

import attrs

from actorgraph._actors import langgraph_names
from actorgraph._actors.events import S, TurnStatus
from actorgraph._core.entries import Question
from actorgraph._errors import BadType
from actorgraph._values.compare import Edit
from actorgraph._values.diff import Diff

Row = tuple[str, tuple[str, ...], TurnStatus, int, float, float, BaseException | None, Sequence[Edit]]
"""A `TurnReport` in the raw: with the clock at its start and end, and its edits."""


@attrs.frozen
class TurnReport:
    """One turn. `start` is in seconds since the run began. `error` is also set where it was skipped or handled."""

    node: str
    path: tuple[str, ...]
    status: TurnStatus
    attempts: int
    start: float
    duration: float
    error: BaseException | None
    diff: Diff


class Report:
    """The turns of a run, in the order they ended. `dropped` counts the oldest ones, left out to bound its size."""

    def __init__(self, rows: Sequence[Row], dropped: int, duration: float, began: float = 0.0) -> None:
        self._rows, self._began = rows, began
        self.dropped = dropped
        self.duration = duration

    @cached_property
    def turns(self) -> tuple[TurnReport, ...]:
        """Each has `node`, `path`, `status`, `attempts`, `start`, `duration`, `error` and `diff`."""
        return tuple(
            TurnReport(node, path, status, attempts, start - self._began, end - start, error, Diff(effect))
            for node, path, status, attempts, start, end, error, effect in self._rows
        )

    def __repr__(self) -> str:
        return f"<Report of {len(self._rows) + self.dropped} turns in {self.duration:.3f} s>"


@attrs.frozen(kw_only=True)
class Result(Generic[S]):
    """How a run ended. Of several values that reached `END`, `value` is the last in graph order.

    A paused run has its open questions in `interrupts`, and in `due` the Unix time at which a timer next wakes it.
    """

    state: S
    status: Literal["done", "paused", "cancelled"]
    value: Any
    interrupts: tuple[Question, ...]
    report: Report
    due: float | None = None

    if not TYPE_CHECKING:
        __iter__ = None

        def __getitem__(self, key):
            raise BadType(langgraph_names.NOT_A_STATE)


@attrs.frozen(kw_only=True)
class Statistics:
    """A run at one moment, subgraphs included.

    Turns are `running`, `queued` in a mailbox (`mailboxes` has the count per node) or `paused` in a wait;
    `joining` counts the joins that hold arrivals.
    """

    seq: int
    running: int
    queued: int
    paused: int
    joining: int
    finished: int
    subscribers: int
    mailboxes: dict[str, int]
