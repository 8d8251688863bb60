"""Values, changes and questions as lines for people."""

import json
import time
from collections.abc import Hashable, Iterator, Sequence
from itertools import islice
from typing import Any

import actorgraph as ag
from actorgraph._cli.text import Line, Span, count, lines_of, pad
from actorgraph._values.diff import visible
from actorgraph._values.json_view import to_json

BREAKPOINT = "interrupt_before"
STATUS_STYLES = {"done": "green", "running": "cyan", "paused": "yellow", "failed": "red", "stopped": "magenta"}
_MOST_DIFFERENCES, _MOST_ITEMS, _BRIEF, _INLINE = 6, 5, 200, 96
_ENCODER = json.JSONEncoder(ensure_ascii=False)


def compact(value: Any, limit: int | None = None) -> str:
    """A value as JSON on one line, cut after `limit` characters."""
    return _compact(to_json(value), limit)


def _compact(data: Any, limit: int | None) -> str:
    if limit is None:
        return _ENCODER.encode(data)
    text = ""
    for piece in _ENCODER.iterencode(data):
        text += piece
        if len(text) > limit:
            return text[:limit] + "…"
    return text


def value_lines(value: Any, *, full: bool, indent: str = "") -> list[Line]:
    """Text as it is, and anything else as an outline. Unless `full`, long collections show their first items."""
    data = to_json(value)
    if isinstance(data, str):
        return lines_of(data, indent=indent)
    if data and isinstance(data, dict | list):
        return list(_outline(data, indent, full, top=True))
    return [[indent, _compact(data, None)]]


def _outline(data: dict[str, Any] | list[Any], indent: str, full: bool, top: bool = False) -> Iterator[Line]:
    is_map = isinstance(data, dict)
    entries = ((f"{k}:", v) for k, v in data.items()) if isinstance(data, dict) else (("-", item) for item in data)
    shown = len(data) if full or len(data) <= 2 * _MOST_ITEMS or (top and is_map) else _MOST_ITEMS
    for label, item in islice(entries, shown):
        head: list[Span] = [indent, (label, "cyan")]
        if isinstance(item, str) and "\n" in item:
            yield head
            yield from lines_of(item, indent=indent + "  ")
        elif isinstance(item, dict | list) and len(_compact(item, _INLINE)) + len(indent + label) > _INLINE and item:
            first, *rest = _outline(item, indent + "  ", full)
            yield from ([head, first] if is_map else [[*head, " ", *first[1:]]])
            yield from rest
        else:
            yield [*head, " ", _compact(item, None)]
    if shown < len(data):
        yield [indent, (f"… {len(data) - shown:,} more (--full shows all)", "dim")]


def where(event: ag.Event | ag.Question) -> str:
    return "/".join((*event.path, event.node or ""))


def gutter(mark: str, node: str, width: int) -> list[Span]:
    """The start of a line of progress: a commit's number or a sign, and the node."""
    return [(f"{mark:>4} ", "dim"), (pad(node, width), "bold"), "  "]


def change_lines(change: ag.Change[Any], width: int, *, full: bool) -> list[Line]:
    diff = visible(change.diff)
    shown = len(diff) if full or len(diff) <= _MOST_DIFFERENCES else _MOST_DIFFERENCES - 1
    rows = [_difference(step.op, step.path, step.old, step.new, None if full else _BRIEF) for step in diff[:shown]]
    if shown < len(diff):
        rows.append([(f"… {count(len(diff) - shown, 'more difference')}", "dim")])
    first, *rest = rows or [[("no change", "dim")]]
    # A subgraph counts its own commits, and those numbers would read as the thread's.
    head = gutter("·" if change.path else str(change.seq), where(change), width)
    return [[*head, *first], *([*gutter("", "", max(width, len(where(change)))), *row] for row in rest)]


def _difference(op: str, path: Sequence[Hashable], old: Any, new: Any, limit: int | None) -> Line:
    steps = (f".{step}" if isinstance(step, str) and step.isidentifier() else f"[{compact(step)}]" for step in path)
    location = "".join(steps).removeprefix(".") or "(all)"
    if op == "add":
        return [(f"+ {location}: {compact(new, limit)}", "green")]
    if op == "remove":
        return [(f"- {location}: {compact(old, limit)}", "red")]
    return [(f"~ {location}: ", "yellow"), (compact(old, limit and 30), "red"), " → ", (compact(new, limit), "green")]


def question_lines(question: ag.Question) -> list[Line]:
    """The payload is shown whole, since it is what the answer is about."""
    facts = [f"id {question.id}"]
    facts += [f"expects {question.expects}"] if question.expects else []
    facts += [f"expires {local_time(question.expires)}"] if question.expires is not None else []
    asks = " waits to start: " if question.name == BREAKPOINT else " asks "
    head: Line = [("? ", "yellow"), (where(question), "bold"), asks, (question.name, "bold yellow")]
    payload = [] if question.payload is None else value_lines(question.payload, full=True, indent="    ")
    texts = [question.reason and f"Asked again. {question.reason}", question.display]
    notes: list[Line] = [[f"    {line}"] for text in texts if text for line in text.splitlines()]
    return [[*head, (f"  ({', '.join(facts)})", "dim")], *notes, *payload]


def local_time(seconds: float) -> str:
    try:
        return time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(seconds))
    except (OverflowError, OSError):
        return f"at Unix time {seconds:g}"
