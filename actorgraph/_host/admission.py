"""The terms on which a thread takes a run, which are the same on a host and on a fleet."""

from collections.abc import Mapping
from typing import Any, Literal, Protocol, get_args

from actorgraph._actors.events import S
from actorgraph._actors.program import Program
from actorgraph._actors.runner import Resume, Runner, program_of
from actorgraph._errors import BadType, BadValue, GraphError, RunEnded, ThreadBusy, ThreadNotFound, ThreadUnfinished
from actorgraph._threads.keys import key_digest
from actorgraph._threads.store import Store
from actorgraph._threads.stored import StoredThread, ThreadInfo
from actorgraph._threads.thread import Thread

OnBusy = Literal["reject", "queue", "cancel"]

_REMEDY = 'Wait for it, or pass on_busy="queue" or "cancel".'


class CompiledGraph(Protocol[S]):
    """An `App`, as the layers below it know it."""

    @property
    def name(self) -> str: ...

    def thread(self, id: str, store: Store) -> Thread[S]: ...


class ThreadBusyHere(ThreadBusy):
    """This host or fleet has an unfinished run of the thread."""


class _Paused(ThreadBusy, ThreadUnfinished):
    """New input to a paused thread. A host counts that as busy, so that `on_busy` applies."""


def require_app(app: object) -> Program:
    """The program of an `App`. Raises `TypeError` for anything else."""
    if not isinstance(app, Runner) or isinstance(app, Thread):
        raise BadType(f"Give what graph.compile() returns, not a {type(app).__name__}.")
    return program_of(app)


def check_on_busy(on_busy: object) -> None:
    if on_busy not in get_args(OnBusy):
        raise BadValue(f'on_busy must be "reject", "queue" or "cancel", not {on_busy!r}.')


def require_owner(graph: str, info: ThreadInfo) -> None:
    if info.graph != graph:
        raise GraphError(
            f"The thread {info.id!r} belongs to the graph {info.graph!r}, not {graph!r}. Use another thread id."
        )


async def owned_info(graph: str, thread: StoredThread[Any]) -> ThreadInfo | None:
    """The thread's info, or None if it does not exist. Raises `GraphError` if it is another graph's."""
    try:
        info = await thread.info()
    except ThreadNotFound:
        return None
    require_owner(graph, info)
    return info


def lasting(options: Mapping[str, Any]) -> dict[str, Any]:
    """The options that still hold after a takeover or an answer. The thread itself keeps the metadata."""
    return {name: value for name, value in options.items() if name not in ("metadata", "discard")}


def busy(thread: str | None, *, is_input: bool = False) -> ThreadBusy:
    """The error for a thread that has a run. It suggests `on_busy` only for new input, where that helps."""
    remedy = _REMEDY if is_input else "Wait for it, or cancel it."
    return ThreadBusyHere(f"The thread {thread!r} has an unfinished run. {remedy}", retry_after=1.0)


def paused(thread: str) -> ThreadBusy:
    return _Paused(f"The thread {thread!r} waits for an answer, a time or a signal. {_REMEDY}", retry_after=1.0)


def checked_key(key: object, thread: str | None, input: object) -> str | None:
    """The digest of a start's key."""
    if key is not None and (thread is None or isinstance(input, Resume)):
        raise BadValue("A key belongs to new input on a named thread. Give thread= and no Resume, or drop the key.")
    return key_digest(key)


def key_of_a_signal() -> RunEnded:
    return RunEnded("This key first came with a signal, so it has started no run. Use wait(app, thread) instead.")


def deleted_while_queued(thread: str | None) -> ThreadNotFound:
    return ThreadNotFound(f"The thread {thread!r} was deleted while this run was queued on it.")
