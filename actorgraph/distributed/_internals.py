"""All that this package takes from below the public API: a host's checks, the codec, and a store's backend."""

from collections.abc import Callable, Mapping
from typing import Any

import actorgraph as ag
from actorgraph._actors.exception_groups import first_error, ungrouped
from actorgraph._actors.handles import checked_answers
from actorgraph._actors.logs import is_configured, logger
from actorgraph._actors.questions import has_expired
from actorgraph._actors.runner import LIMITS, program_of, refusing_input
from actorgraph._codec.classes import Classes
from actorgraph._codec.codec import Decoder, Encoder
from actorgraph._host import admission
from actorgraph._state.incoming import detach
from actorgraph._threads.takeover import Takeover
from actorgraph._threads.thread import thread_settings
from actorgraph._values.freeze import freeze
from actorgraph._values.json_view import to_json
from actorgraph.stores import Backend
from actorgraph.stores._open import is_local

__all__ = ["LIMITS", "Takeover", "admission", "checked_answers", "first_error", "freeze", "to_json", "ungrouped"]


def encode(app: ag.App[Any], value: Any, name: str) -> Any:
    """JSON that gives the value back with its types. Raises `ValidationError` for what a thread could not store."""
    return Encoder(app._blueprint.classes).encode(value, (name,))


def encode_input(app: ag.App[Any], input: Any) -> Any:
    with refusing_input():
        return encode(app, detach(program_of(app).schema, input) if isinstance(input, dict) else input, "input")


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


def backend_of(store: ag.Store) -> Backend:
    return store._backend


def redact_of(store: ag.Store) -> Callable[[str], str] | None:
    return store._redact


def update_limit(store: ag.Store) -> int:
    return store._max_update_bytes


def require_shared(store: str | ag.Store) -> None:
    if is_local(store._backend if isinstance(store, ag.Store) else store):
        raise ag.StoreError("A local store cannot be shared between machines. Use postgresql://… or redis://….")


def warn(event: str, **details: Any) -> None:
    if is_configured():
        logger(details).warning(event)
