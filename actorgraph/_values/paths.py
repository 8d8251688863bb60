"""Paths: the field names, keys and indexes that lead to a place in a value."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

from actorgraph._errors import BadType
from actorgraph._values.records import fields_of, is_record
from actorgraph._values.updates import ABSENT
from actorgraph._values.vector import PVector

Path = tuple[Any, ...]


def get_in(state: Any, path: str | Sequence[Hashable], default: Any = None) -> Any:
    """The value at `path`, through mappings, sequences and the fields of records, or `default` if there is none.

    `path` is a tuple or list of steps, or a dotted string such as `"messages.-1.content"`, in which a number also
    stands for an index or an integer key. Raises TypeError for any other path.
    """
    dotted = isinstance(path, str)
    if not dotted and not isinstance(path, tuple | list | PVector):
        raise BadType(f"A path is a tuple or list of steps, or a dotted string, not {type(path).__name__}.")
    for step in path.split(".") if isinstance(path, str) and path else path:
        child = _child(state, step)
        if child is ABSENT and dotted and str(step).removeprefix("-").isdecimal():
            child = _child(state, int(str(step)))
        if child is ABSENT:
            return default
        state = child
    return state


def _child(value: Any, step: Any) -> Any:
    if isinstance(value, Mapping):
        return value.get(step, ABSENT)
    if isinstance(value, list | tuple | PVector):
        if isinstance(step, int):
            return value[step] if -len(value) <= step < len(value) else ABSENT
        return getattr(value, step) if step in getattr(value, "_fields", ()) else ABSENT
    return fields_of(value).get(step, ABSENT) if is_record(value) else ABSENT
