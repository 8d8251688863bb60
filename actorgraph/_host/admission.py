"""The terms on which a thread takes a run, which are the same on a host and on a fleet."""

from collections.abc import Mapping
from typing import Any, Literal, get_args

from actorgraph._api.app import App
from actorgraph._errors import BadType, BadValue, GraphError, ThreadBusy, ThreadNotFound, ThreadUnfinished
from actorgraph._threads.stored import ThreadInfo

OnBusy = Literal["reject", "queue", "cancel"]

MOST_QUEUED = 1000

_REMEDY = 'Wait for it, or pass on_busy="queue" or "cancel".'


class ThreadBusyHere(ThreadBusy):
    """This host or fleet has a run of the thread in hand."""


class _Paused(ThreadBusy, ThreadUnfinished):
    """To a host a paused thread is busy."""


def require_app(app: object) -> None:
    if not isinstance(app, App):
        raise BadType(f"Give what graph.compile() returns, not a {type(app).__name__}.")


def check_on_busy(on_busy: object) -> None:
    if on_busy not in get_args(OnBusy):
        raise BadValue(f'on_busy must be "reject", "queue" or "cancel", not {on_busy!r}.')


def require_owner(graph: str, info: ThreadInfo) -> None:
    if info.graph != graph:
        raise GraphError(
            f"The thread {info.id!r} belongs to the graph {info.graph!r}, not {graph!r}. Use another thread id."
        )


def lasting(options: Mapping[str, Any]) -> dict[str, Any]:
    """The options that still hold after a takeover or an answer. The thread itself keeps the metadata."""
    return {name: value for name, value in options.items() if name not in ("metadata", "discard")}


def busy(thread: str | None, *, is_input: bool = False) -> ThreadBusy:
    """Only new input is pointed to `on_busy`."""
    remedy = _REMEDY if is_input else "Wait for it, or cancel it."
    return ThreadBusyHere(f"The thread {thread!r} has a run in hand. {remedy}", retry_after=1.0)


def paused(thread: str) -> ThreadBusy:
    return _Paused(f"The thread {thread!r} waits for an answer. {_REMEDY}", retry_after=1.0)


def queue_full() -> ThreadBusy:
    return ThreadBusy(f"{MOST_QUEUED} runs are queued on this thread. Try again later.", retry_after=1.0)


def deleted_while_queued(thread: str | None) -> ThreadNotFound:
    return ThreadNotFound(f"The thread {thread!r} was deleted while this run was queued on it.")
