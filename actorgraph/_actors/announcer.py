"""Telling subscribers, the log and the report how a run and its turns begin and end."""

from collections import deque
from collections.abc import Sequence

import trio

from actorgraph._actors import logs
from actorgraph._actors.events import (
    Interrupted,
    RunFinished,
    RunStarted,
    RunStatus,
    TurnFinished,
    TurnStatus,
    describe,
)
from actorgraph._actors.feed import Feed
from actorgraph._actors.location import Location
from actorgraph._actors.messages import TurnEnded
from actorgraph._actors.report import Report, Row
from actorgraph._core.entries import Question
from actorgraph._values.compare import Edit


class Announcer:
    """`turns` counts the finished turns. The report keeps the last `report_size`, with edits but no states."""

    __slots__ = ("_began", "_clock", "_feed", "_logged", "_rows", "_run", "_status", "turns")

    def __init__(self, feed: Feed, run: Location, report_size: int) -> None:
        self.turns = 0
        self._feed, self._run, self._logged = feed, run, logs.is_configured()
        self._clock = trio.lowlevel.current_clock().current_time
        self._began = self._clock()
        self._rows: deque[Row] = deque(maxlen=report_size)
        self._status: RunStatus | None = None

    def run_started(self) -> None:
        """The run begins, or goes on after a pause. Does nothing if it is known to be running."""
        if self._status != "running":
            self._status = "running"
            if self._feed.wants_events:
                self._feed.publish(RunStarted(id=self._feed.last_id + 1, run_id=self._run.run_id))
            if self._logged:
                logs.logger(self._run.log_bindings()).info("run started")

    def run_finished(self, status: RunStatus, error: BaseException | None = None) -> None:
        """The run ends or pauses. Does nothing if it ends in a pause that is known already."""
        if status == self._status == "paused":
            return
        self._status, feed = status, self._feed
        if feed.wants_events:
            text = describe(error, self._run.redact)
            feed.publish(RunFinished(id=feed.last_id + 1, run_id=self._run.run_id, status=status, error=text))
        if self._logged:
            log = logs.logger(self._run.log_bindings())
            (log.error if error else log.info)("run finished", status=status, turns=self.turns, **_type_of(error))

    def asked(self, where: Location, end: TurnEnded, question: Question) -> None:
        if self._feed.wants_events:
            fields = where.event_fields(self._feed.last_id + 1, end.turn, end.attempts)
            self._feed.publish(Interrupted(**fields, question=question))

    def turn_finished(
        self,
        where: Location,
        end: TurnEnded,
        status: TurnStatus,
        error: BaseException | None,
        effect: Sequence[Edit],
        run_is_ending: bool,
    ) -> Row:
        if run_is_ending and self._rows.maxlen:
            self._rows = deque(self._rows)  # Or the cancelled turns could push out the one that failed.
        row = end.turn.node, where.path, status, end.attempts, end.started, end.ended, error, effect
        self._rows.append(row)
        self.turns += 1
        if self._feed.wants_events and end.attempts:
            fields, duration = (
                where.event_fields(self._feed.last_id + 1, end.turn, end.attempts),
                end.ended - end.started,
            )
            text = describe(error, where.redact)
            self._feed.publish(TurnFinished(**fields, status=status, duration=duration, error=text))
        if self._logged:
            log = logs.logger(where.log_bindings(end.turn.node))
            (log.warning if error else log.debug)(
                "turn finished", status=status, attempts=end.attempts, **_type_of(error)
            )
        return row

    def report(self) -> Report:
        return Report(list(self._rows), self.turns - len(self._rows), self._clock() - self._began, self._began)


def _type_of(error: BaseException | None) -> dict[str, str]:
    return {} if error is None else {"error": type(error).__name__}
