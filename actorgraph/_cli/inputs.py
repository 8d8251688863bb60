"""Reading JSON from an argument, a file or standard input. What is ambiguous is refused, with its line and column."""

import json
import math
import os
import re
import sys
from typing import Any

from actorgraph._cli.errors import CommandError

MAX_BYTES = 64 * 2**20
# Keeps the parser within Python's stack. A schema has a limit of its own, which is 100 unless it says otherwise.
MAX_NESTING = 256

_TOKEN = re.compile(r'("(?:[^"\\]++|\\.)*+"?)(\s*+:)?|[\[\]{}]|-?(?:NaN|Infinity|\d[\d.eE+-]*+)', re.DOTALL)
_UNITS = {"s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 604_800}
_HINTS = {
    "'": "JSON takes double quotes.",
    "\u201c": "JSON takes straight double quotes.",
    "`": "Take away the Markdown fence around the JSON.",
    "/": "JSON has no comments.",
    "#": "JSON has no comments.",
}


def read_object(given: str | None, option: str) -> dict[str, Any] | None:
    """The JSON object that an option gives as text, as `@file`, or as `-` for standard input."""
    if given is None:
        return None
    if given == "-" or given.startswith("@"):
        source = "standard input" if given == "-" else given[1:]
        text = decode(_read(given, source), source)
    elif not given.lstrip().startswith("{") and os.path.isfile(given):
        raise CommandError(f"{option} takes JSON. To read the file, put an @ before its name: {option} @{given}")
    else:
        source, text = option, given
    if not text.strip():
        raise CommandError(f"{source} is empty. Give a JSON object; {{}} sets nothing.")
    value = parse(text, source)
    if not isinstance(value, dict):
        raise CommandError(f'{source} must be a JSON object, as in {{"field": "value"}}, not {json.dumps(value)[:40]}.')
    return value


def read_value(given: str, source: str) -> Any:
    """JSON where the text is JSON, and otherwise the text. A broken object or list is refused."""
    try:
        return parse(given, source)
    except CommandError:
        if given.lstrip().startswith(("{", "[")):
            raise
        return given


def read_duration(given: str | None, option: str) -> float | None:
    """The seconds of a number with a unit."""
    if given is None:
        return None
    if not (found := re.fullmatch(r"([0-9]{1,9}(?:\.[0-9]{1,9})?)([smhdw])", given)):
        raise CommandError(f"{option} takes a number and one of the units s, m, h, d and w, as in 30d, not {given!r}.")
    return float(found[1]) * _UNITS[found[2]]


def _read(given: str, source: str) -> bytes:
    try:
        with open(0 if given == "-" else os.path.expanduser(source), "rb", closefd=given != "-") as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise CommandError(f"Cannot read {source or 'a file with no name'}: {error.strerror}.") from None
    if len(data) > MAX_BYTES:
        raise CommandError(f"{source} is over {MAX_BYTES >> 20} MiB. Give the graph a path, and let a node read it.")
    return data


def decode(data: bytes, source: str) -> str:
    """UTF-8, UTF-16 or UTF-32, with or without a BOM. Any other encoding would be a guess."""
    encoding = json.detect_encoding(data).removesuffix("-sig")
    try:
        return data.decode(encoding).lstrip("\ufeff")
    except UnicodeDecodeError as error:
        before = data[: error.start].decode(encoding, "replace").lstrip("\ufeff")
        problem = f"The byte 0x{data[error.start]:02x} is not valid {encoding.upper()}. Save the file as UTF-8."
        raise _at(before, len(before), source, problem) from None


def parse(text: str, source: str) -> Any:
    """Strict JSON: no repeated key, no NaN, and no number that would turn into infinity."""
    fault = _first_fault(text)
    try:
        # What comes before a fault is safe to parse, and a syntax error there may be its real cause.
        value = json.loads(text if fault is None else text[: fault[0]])
    except json.JSONDecodeError as error:
        if fault is None or error.pos < fault[0]:
            fault = error.pos, _explain(error)
    if fault is not None:
        raise _at(text, fault[0], source, fault[1])
    return value


def _first_fault(text: str) -> tuple[int, str] | None:
    """The first thing that `json.loads` would take silently, or choke on without saying where."""
    levels: list[set[str]] = []
    for token in _TOKEN.finditer(text):
        word = token[0]
        if word in "[{":
            levels.append(set())
            if len(levels) > MAX_NESTING:
                return token.start(), f"The value nests more than {MAX_NESTING} deep. Flatten it."
        elif word in "]}":
            del levels[-1:]
        elif token[2] and levels:
            key = _key(token[1])
            if key in levels[-1]:
                return token.start(), f"The key {token[1][:60]} is repeated. Keep one of the two."
            levels[-1].add(key)
        elif not token[1] and not _is_finite(word):
            return token.start(), f"{word[:20]} is not a number that JSON can carry. Write it as a string, or null."
    return None


def _key(literal: str) -> str:
    try:
        return str(json.loads(literal)) if "\\" in literal else literal[1:-1]
    except ValueError:
        return literal


def _is_finite(number: str) -> bool:
    if number.lstrip("-").isdecimal():
        return len(number) <= (sys.get_int_max_str_digits() or math.inf)
    try:
        return math.isfinite(float(number))
    except ValueError:
        return True  # a syntax error, which the parser reports


def _explain(error: json.JSONDecodeError) -> str:
    """Say what is wrong, judging by the characters where the parser stopped."""
    before, rest = error.doc[: error.pos].rstrip(), error.doc[error.pos :]
    if not rest:
        return "The JSON ends too soon. Close every bracket."
    # Python 3.13 stops at the comma, and earlier versions at the bracket.
    if re.match(r",\s*[]}]", rest) or (rest[0] in "]}" and before.endswith(",")):
        return "JSON allows no comma before a closing bracket."
    if rest[0] not in _HINTS and _is_json(before):
        return f"{rest[0]!r} follows the end of the value. Give one JSON object."
    message = error.msg.removesuffix(" at").removesuffix(" starting")
    hint = "Write a backslash as \\\\." if "\\" in (before[-1:], rest[0]) else _HINTS.get(rest[0], "")
    return f"{message}, at {rest[:12]!r}. {hint}".rstrip()


def _is_json(text: str) -> bool:
    try:
        json.loads(text)
    except ValueError:
        return False
    return True


def _at(text: str, position: int, source: str, problem: str) -> CommandError:
    lines = re.split(r"\r\n|\r|\n", text[:position])
    return CommandError(f"{source}, line {len(lines)}, column {len(lines[-1]) + 1}: {problem}")
