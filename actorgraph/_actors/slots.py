"""Naming a turn's calls, so that it finds their outcomes again when it starts over.

A *slot* is the name under which one effect, question or wait is recorded. It is made of the turn's position, the kind
and name of the call, and how many such calls came before it in the attempt.
"""

import reprlib
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from types import MappingProxyType
from typing import Any, Protocol

import trio

from actorgraph._actors.location import Location
from actorgraph._core.order import digest
from actorgraph._core.work import Turn
from actorgraph._errors import BadCall, BadType

# The slot of the `once` whose effect is running. A replay skips the effect, so what the effect itself asks for
# must not shift the occurrence numbers of the turn around it. It is kept by turn, because a run that the effect starts
# inherits the variable, and may be resumed from elsewhere.
_effects: ContextVar[Mapping["Slots", str]] = ContextVar("actorgraph.effects", default=MappingProxyType({}))


class Attempt(Protocol):
    """A running turn, and the number of its attempt."""

    turn: Turn
    attempt: int

    @property
    def location(self) -> Location: ...


class AsyncioCaller(Protocol):
    def runs_beside(self, other: Any, /) -> bool: ...


class Slots:
    """Gives out the slots of one turn."""

    __slots__ = ("_callers", "_occurrences", "_running")

    def __init__(self, running: Attempt) -> None:
        self._running = running
        self._occurrences: dict[tuple[object, ...], int] = {}
        self._callers: dict[tuple[object, ...], Any] = {}

    def next(self, kind: str, name: str) -> str:
        if not isinstance(name, str):
            raise BadType(f"The first argument names the {kind} and must be a str, not {reprlib.repr(name)}.")
        running, key = self._running, (_effects.get().get(self, ""), kind, name)
        # A handler goes on counting where the failed attempt stopped; a new attempt starts again.
        occurrence = self._occurrences[running.attempt, key] = self._occurrences.get((running.attempt, key), 0) + 1
        return digest(running.location.key, running.turn.name, *key, occurrence)

    def next_for_task(self, kind: str, name: str, task: trio.lowlevel.Task | AsyncioCaller | None) -> str:
        """A slot that only its number tells from the others of its name. Tasks with no order may not share a name."""
        slot = self.next(kind, name)
        if task is not None:
            key = (_effects.get().get(self), kind, name)
            if _runs_beside(self._callers.get(key, task), task):
                raise self._shared_name("tasks", name)
            self._callers[key] = task
        return slot

    def require_one_thread(self, name: str) -> None:
        """The OS threads of a node's own pool have no order either."""
        key, thread = (_effects.get().get(self), self._running.attempt, name), threading.current_thread()
        if self._callers.setdefault(key, thread) is not thread:
            raise self._shared_name("OS threads", name)

    @contextmanager
    def inside_effect(self, slot: str) -> Iterator[None]:
        token = _effects.set({**_effects.get(), self: slot})
        try:
            yield
        finally:
            _effects.reset(token)

    def _shared_name(self, callers: str, name: str) -> BadCall:
        return BadCall(
            f"Two {callers} that run side by side in {self._running.turn.node!r} both use the name {name!r}, so after "
            f"a retry or a resume they could get each other's results. Give each its own, as in f'{name} {{item}}'."
        )


def _runs_beside(other: object, task: trio.lowlevel.Task | AsyncioCaller) -> bool:
    """Whether `other` is still running, and is neither `task` nor a task that it descends from."""
    if not isinstance(task, trio.lowlevel.Task):
        return task.runs_beside(other)
    if not isinstance(other, trio.lowlevel.Task):
        return False
    while task is not other:
        if task.parent_nursery is None:
            return other.parent_nursery is not None and other in other.parent_nursery.child_tasks
        task = task.parent_nursery.parent_task
    return False
