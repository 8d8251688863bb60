"""Putting a Chat Completions message together from its deltas, in the forms that compatible servers send.

Fields that OpenAI does not define are kept, because a server that sends one often refuses the next request without it.
"""

import json
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import attrs

from actorgraph.agents._history import Message
from actorgraph.agents._tools import read_call

# These describe the chunk, or have another form in a request.
_NOT_KEPT = {"role", "index", "channel", "token_id", "audio", "function_call", "tool_calls"}
_THINKING = ("reasoning_content", "reasoning")
# The types of the parts that are streamed in pieces, with the field that grows.
_GROWS = {"text": "text", "thinking": "thinking", "reasoning.text": "text", "reasoning.summary": "summary"}


def texts_in(delta: Message) -> Iterator[tuple[str, str]]:
    """The kind and text of what there is to emit. Some servers give the same thinking in several fields."""
    thoughts = [*map(delta.get, _THINKING), text_of(delta.get("reasoning_details"))]
    if thought := next((text for text in thoughts if text and isinstance(text, str)), None):
        yield "thinking", thought
    for part in (*_parts(delta.get("content")), *_parts(delta.get("refusal"))):
        kind = part.get("type")
        if text := text_of(part.get("thinking") if kind == "thinking" else [part]):
            yield "thinking" if kind == "thinking" else "token", text


def text_of(content: Any) -> str:
    """The text in a string or a list of parts, without that of any thinking among them."""
    return "".join(part.get("text") or part.get("summary") or "" for part in _parts(content))


def whole_fields(deltas: Sequence[Message]) -> Message:
    """The message's fields, but for its role and calls. `content` is a string, unless it has more than text."""
    fields = {name: _whole(name, pieces) for name, pieces in _by_field(deltas).items() if name not in _NOT_KEPT}
    return {name: value for name, value in fields.items() if value or name not in ("content", "refusal")}


def _parts(content: Any) -> list[Message]:
    listed = content if isinstance(content, list) else [content]
    return [{"type": "text", "text": p} if isinstance(p, str) else p for p in listed if p and isinstance(p, str | dict)]


def _by_field(objects: Iterable[Message]) -> dict[str, list[Any]]:
    pieces: dict[str, list[Any]] = {}
    for name, value in (item for fields in objects for item in fields.items()):
        if value is not None:
            pieces.setdefault(name, []).append(value)
    return pieces


def _whole(name: str, pieces: list[Any]) -> Any:
    if name in ("refusal", *_THINKING) and all(isinstance(piece, str) for piece in pieces):
        return "".join(pieces)
    if name in ("content", "reasoning_details"):
        parts = _whole_parts(part for piece in pieces for part in _parts(piece))
        return text_of(parts) if name == "content" and all(part.get("type") == "text" for part in parts) else parts
    return _whole_unknown(pieces)


def _whole_unknown(pieces: list[Any]) -> Any:
    """Text and lists are joined, and objects field by field. What every chunk repeats is a label, and is kept once."""
    last = pieces[-1]
    if all(piece == last for piece in pieces) or any(type(piece) is not type(last) for piece in pieces):
        return last
    if isinstance(last, dict):
        return {name: _whole_unknown(inner) for name, inner in _by_field(pieces).items()}
    if isinstance(last, list):
        return [item for piece in pieces for item in piece]
    return "".join(pieces) if isinstance(last, str) else last


def _whole_parts(pieces: Iterable[Message]) -> list[Message]:
    """Join the pieces of each part. A signature covers its part's whole text, so pieces would be refused."""
    groups: list[list[Message]] = []
    for piece in pieces:
        if groups and _continues(groups[-1], piece):
            groups[-1].append(piece)
        else:
            groups.append([piece])
    return [_whole_part(group) for group in groups]


def _continues(group: list[Message], piece: Message) -> bool:
    first, field = group[0], _GROWS.get(piece.get("type", ""))
    if field is None or (group[-1].get("signature") and piece.get(field)):
        return False
    return all(None in (first.get(key), piece.get(key)) or first[key] == piece[key] for key in ("type", "index", "id"))


def _whole_part(group: list[Message]) -> Message:
    if len(group) == 1:
        return group[0]
    fields, field = _by_field(group), _GROWS[group[-1]["type"]]
    part = {name: next(filter(None, reversed(values)), values[-1]) for name, values in fields.items()}
    if pieces := fields.get(field):
        is_text = all(isinstance(piece, str) for piece in pieces)
        part[field] = "".join(pieces) if is_text else _whole_parts(p for piece in pieces for p in _parts(piece))
    return part


@attrs.frozen
class _Fragment:
    """One entry of a delta's `tool_calls`. `chunk` numbers the delta, and `rest` has the fields that are not read."""

    chunk: int
    index: Any
    id: str
    name: str
    arguments: str
    rest: Message


def whole_calls(deltas: Sequence[Message]) -> list[Message]:
    """The message's calls. An id may be empty, or the same in several."""
    calls: list[list[_Fragment]] = []
    latest: dict[Any, list[_Fragment]] = {}
    for chunk, delta in enumerate(deltas):
        for fragment in (_fragment(chunk, entry) for entry in delta.get("tool_calls") or ()):
            if fragment.index not in latest or _begins_another(latest[fragment.index], fragment):
                calls.append([])
                latest[fragment.index] = calls[-1]
            latest[fragment.index].append(fragment)
    return [_whole_call(fragments) for fragments in calls]


def _fragment(chunk: int, entry: Message) -> _Fragment:
    function = entry.get("function") or {}
    arguments = function.get("arguments") or ""
    text = arguments if isinstance(arguments, str) else json.dumps(arguments)
    rest = {key: value for key, value in entry.items() if value and key not in ("index", "id", "function")}
    return _Fragment(chunk, entry.get("index"), entry.get("id") or "", function.get("name") or "", text, rest)


def _begins_another(call: list[_Fragment], new: _Fragment) -> bool:
    """Whether `new` begins a call, though its index is that of `call`.

    Some servers give every call the same index or none, and some leave the ids empty too. Others repeat the name in
    every fragment of one call, or send the name in pieces.
    """
    if not new.name:
        return False
    if new.id and (id := _id_of(call)):
        return new.id != id
    names = [fragment.name for fragment in call if fragment.name]
    if not names:
        return False
    if new.index is None and (new.name != names[0] or new.chunk == call[-1].chunk):
        return True
    if new.name == names[0] and not new.arguments and (new.index is not None or len(names) > 1):
        return False
    arguments = "".join(fragment.arguments for fragment in call)
    return arguments.rstrip().endswith("}") and read_call("", "", arguments).error is None


def _id_of(call: list[_Fragment]) -> str:
    return next((fragment.id for fragment in call if fragment.id), "")


def _whole_call(fragments: list[_Fragment]) -> Message:
    name, rest = "", {}
    for fragment in fragments:
        name += "" if fragment.name == name else fragment.name
        rest.update(fragment.rest)
    function = {"name": name, "arguments": "".join(fragment.arguments for fragment in fragments)}
    return {"id": _id_of(fragments), "type": "function", "function": function, **rest}
