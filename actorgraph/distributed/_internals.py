"""All that this package takes from below the public API: a host's checks, the inbox, the codec and the backend."""

from collections.abc import Mapping
from typing import Any

import actorgraph as ag
from actorgraph._actors.alarms import now
from actorgraph._actors.exception_groups import first_error, ungrouped
from actorgraph._actors.feed import Feed
from actorgraph._actors.handles import checked_answers
from actorgraph._actors.logs import is_configured, logger
from actorgraph._actors.questions import has_expired
from actorgraph._actors.runner import program_of
from actorgraph._codec.classes import Classes
from actorgraph._codec.codec import Decoder, Encoder
from actorgraph._host import admission, stored_input, tails
from actorgraph._host.backlog import Entry, Position
from actorgraph._host.host import leave_waking_to_others, watch_runs
from actorgraph._host.tails import LiveThread, LiveThreads, Recorder, Tail
from actorgraph._journal.summary import new_summary, pack_summary
from actorgraph._threads.follower import Follower
from actorgraph._threads.inbox import MOST_QUEUED, SIGNALS, Inbox, queue_full, too_big
from actorgraph._threads.keys import SeenKey
from actorgraph._threads.lease import ThreadRef
from actorgraph._threads.listing import Search, find_flagged, find_logs
from actorgraph._threads.side_log import FLEET_NOTES, RELAY, SideLog, acquire_lease, digest, release_lease
from actorgraph._threads.store import backend_of, redact_of, ref_in
from actorgraph._threads.takeover import Takeover
from actorgraph._threads.thread import thread_settings
from actorgraph._values.freeze import freeze
from actorgraph._values.json_view import to_json
from actorgraph.stores._open import is_local

__all__ = [
    "FLEET_NOTES",
    "MOST_QUEUED",
    "RELAY",
    "SIGNALS",
    "Entry",
    "Feed",
    "Inbox",
    "LiveThread",
    "LiveThreads",
    "Position",
    "Recorder",
    "Search",
    "SeenKey",
    "SideLog",
    "Tail",
    "Takeover",
    "ThreadRef",
    "acquire_lease",
    "admission",
    "backend_of",
    "checked_answers",
    "digest",
    "find_flagged",
    "find_logs",
    "first_error",
    "freeze",
    "leave_waking_to_others",
    "new_summary",
    "now",
    "pack_summary",
    "queue_full",
    "redact_of",
    "release_lease",
    "stored_input",
    "tails",
    "to_json",
    "too_big",
    "ungrouped",
    "watch_runs",
]


def encode(app: ag.App[Any], value: Any, name: str) -> Any:
    """JSON that gives the value back with its types. Raises `ValidationError` for what a thread could not store."""
    return Encoder(app._blueprint.classes).encode(value, (name,))


def encode_input(app: ag.App[Any], input: Any) -> Any:
    return stored_input.dump_input(program_of(app).schema, classes_of(app), input)


def classes_of(app: ag.App[Any]) -> Classes:
    return app._blueprint.classes


def decode(app: ag.App[Any] | None, data: Any) -> Any:
    """With no graph, it gives plain data."""
    return (Decoder(Classes(()), True) if app is None else Decoder(app._blueprint.classes)).decode(data)


def check_options(options: Mapping[str, Any]) -> None:
    """Raise what a run would, before its request waits in a queue or cancels another run."""
    thread_settings(options)


def try_input(app: ag.App[Any], state: Any, input: Any) -> None:
    """Raise the `ValidationError` that this later input would meet."""
    schema = program_of(app).schema
    schema.apply(state, schema.structure(input))


def has_expired_question(snapshot: ag.Snapshot[Any] | None) -> bool:
    """Whether a question has expired. Only then does a running thread accept a `Resume`."""
    return snapshot is not None and any(map(has_expired, snapshot.interrupts))


def seq_of(follower: Follower[Any]) -> int:
    """Straight after `async with`: the `seq` of its `state`, or 0 if the thread does not exist yet."""
    return follower._ready[0].seq - 1 if follower._ready else follower._seq or 0


async def is_deleted(follower: Follower[Any]) -> bool:
    return await follower._is_deleted()


def inbox_of(store: ag.Store, thread: str) -> Inbox:
    return Inbox(ref_in(store, thread))


def update_limit(store: ag.Store) -> int:
    return store._max_update_bytes


def require_shared(store: str | ag.Store) -> None:
    if is_local(store._backend if isinstance(store, ag.Store) else store):
        raise ag.StoreError("A local store cannot be shared between machines. Use postgresql://… or redis://….")


def warn(event: str, **details: Any) -> None:
    if is_configured():
        logger(details).warning(event)
