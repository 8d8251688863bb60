"""The stored form of the pieces that entries and snapshots share."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import attrs

from actorgraph._codec.classes import Classes
from actorgraph._codec.codec import Decoder, Encoder
from actorgraph._codec.declared import Unread, dump_recorded, is_declared, load_recorded
from actorgraph._core.commands import Path
from actorgraph._core.entries import Asked, Question
from actorgraph._errors import MigrationError
from actorgraph._journal.damage import structure
from actorgraph._values.compare import Edit
from actorgraph._values.containers import put
from actorgraph._values.freeze import freeze
from actorgraph._values.json_view import to_json
from actorgraph._values.records import is_record, with_fields

Decode = Callable[[Any], Any]


@attrs.frozen
class Lost:
    """Stands for a value whose class is gone. That matters only if its turn is still outstanding at the end."""

    error: MigrationError


def lenient(classes: Classes, plain: bool) -> Decode:
    """Decodes the payloads, results and answers of one line."""
    decoder, lost = Decoder(classes, plain), None

    def decode(data: Any) -> Any:
        nonlocal lost
        if not isinstance(data, (list, dict)):
            return decoder.decode(data) if lost is None else data
        try:
            # After one failure the back-references no longer line up.
            return lost or load_recorded(decoder.decode, classes, data)
        except MigrationError as error:
            lost = Lost(error)
            return lost

    return decode


def with_values(state: Any, pairs: Iterable[tuple[str, Any]]) -> Any:
    return with_fields(state, dict(pairs)) if is_record(state) else put(state, pairs)


def load_path(decode: Decode, data: Iterable[Any]) -> Path:
    return tuple([decode(step) for step in data])


def dump_effect(encoder: Encoder, effect: Iterable[Edit]) -> list[Any]:
    return [
        [op, encoder.encode_path(path), encoder.encode(old if op == "exclude" else new, path)]
        for op, path, old, new in effect
    ]


def load_effect(decode: Decode, data: Iterable[Sequence[Any]]) -> list[Edit]:
    edits = ((op, load_path(decode, steps), decode(value)) for op, steps, value in data)
    return [(op, path, value, None) if op == "exclude" else (op, path, None, value) for op, path, value in edits]


def dump_updates(encoder: Encoder, parts: Iterable[tuple[Any, Any]]) -> list[Any]:
    rows = []
    for update, offsets in parts:
        rows.append(row := [encoder.encode(update)])
        if offsets:
            row += [[encoder.encode_path(path), n] for path, n in offsets.items()]
    return rows


def load_updates(decode: Decode, data: Iterable[Sequence[Any]]) -> list[tuple[Any, Any]]:
    return [(decode(update), {load_path(decode, p): n for p, n in offsets} or None) for update, *offsets in data]


def dump_asked(encoder: Encoder, asked: Asked) -> dict[str, Any]:
    question = attrs.asdict(asked.question, recurse=False)
    question["payload"] = dump_recorded(encoder, asked.payload, "payload")
    data = {"question": question, "address": asked.address, "slot": asked.slot, "checked": asked.checked}
    if is_declared(question["payload"]):
        # For a process that does not know the class yet.
        data["shown"] = encoder.encode(freeze(to_json(asked.question.payload)))
    return data


def load_asked(decode: Decode, data: Any) -> Asked:
    asked = structure({key: value for key, value in data.items() if key != "shown"}, Asked)
    payload, declared = decode(asked.question.payload), None
    if isinstance(payload, Unread):
        payload, declared = payload.build_if_known(decode(data["shown"])), payload
    question: Question = attrs.evolve(asked.question, payload=payload)
    return attrs.evolve(asked, question=question, declared=declared)
