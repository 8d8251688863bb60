"""The difference between two states, as people and JSON Patch clients see it."""

from collections.abc import Hashable, Iterator, Mapping, Sequence, Set
from typing import Any, Literal, overload

import attrs

from actorgraph._errors import BadValue, show_path
from actorgraph._state.compare import Edit, edits
from actorgraph._state.jsonable import key_name, to_json
from actorgraph._state.records import fields_of, is_record
from actorgraph._state.vector import PVector

__all__ = ["Diff", "Difference", "Edit", "brief", "diff", "edits"]

_OPS: dict[str, Literal["add", "remove", "replace"]] = {
    "add": "add",
    "include": "add",
    "remove": "remove",
    "exclude": "remove",
    "replace": "replace",
}
_MOST_SHOWN = 5


@attrs.frozen
class Difference:
    """One step of a `Diff`. `path` holds field names, keys and indexes; an absent `old` or `new` is None."""

    op: Literal["add", "remove", "replace"]
    path: tuple[Hashable, ...]
    old: Any
    new: Any

    def __str__(self) -> str:
        place = _clip(show_path(self.path), 80) or "(all)"
        if self.op == "replace":
            return f"{place}: {brief(self.old)} -> {brief(self.new)}"
        return f"+{place}: {brief(self.new)}" if self.op == "add" else f"-{place}: {brief(self.old)}"


class Diff(Sequence[Difference]):
    """The steps from one state to another, in order: an index counts the items as the steps before left them."""

    __slots__ = ("_edits",)

    def __init__(self, edits: Sequence[Edit] = ()) -> None:
        self._edits = edits

    def __len__(self) -> int:
        return len(self._edits)

    def __iter__(self) -> Iterator[Difference]:
        return map(_difference, self._edits)

    @overload
    def __getitem__(self, index: int) -> Difference: ...
    @overload
    def __getitem__(self, index: slice) -> "Diff": ...
    def __getitem__(self, index: int | slice) -> "Difference | Diff":
        return Diff(self._edits[index]) if isinstance(index, slice) else _difference(self._edits[index])

    def __eq__(self, other: object) -> bool:
        return list(self) == list(other) if isinstance(other, Diff | list | tuple) else NotImplemented

    def __str__(self) -> str:
        shown = [str(difference) for difference in self[:_MOST_SHOWN]]
        if len(self) > _MOST_SHOWN:
            shown.append(f"and {len(self) - _MOST_SHOWN} more")
        return "; ".join(shown) or "no change"

    def __repr__(self) -> str:
        return f"<Diff {self}>"

    def json_patch(self) -> list[dict[str, Any]]:
        """RFC 6902 operations, ready for `json.dumps`, that turn the JSON view of one state into that of the other."""
        return [_operation(edit) for edit in self._edits]


def diff(before: Any, after: Any) -> Diff:
    """What changed from `before` to `after`. It takes no time over structure that the two share.

    A set that changed is replaced as a whole. `1`, `1.0` and `True` differ; NaN is the same as NaN.
    """
    return Diff(edits(before, after))


def _difference(edit: Edit) -> Difference:
    op, path, old, new = edit
    if op in ("include", "exclude"):
        path = (*path, new if op == "include" else old)
    return Difference(_OPS[op], path, old, new)


def _operation(edit: Edit) -> dict[str, Any]:
    op, path, _, new = edit
    pointer = "".join("/" + key_name(step).replace("~", "~0").replace("/", "~1") for step in path)
    if op == "exclude":
        raise BadValue(
            f"JSON Patch removes by index, which this diff does not know for the set at {show_path(path)}. "
            "Use ag.diff(before, after).json_patch()."
        )
    if op == "include":
        op, pointer = "add", f"{pointer}/-"
    elif op == "replace" and pointer.endswith("/-"):
        op = "add"  # the same for a key, and some clients take any "-" for the end of an array
    return {"op": op, "path": pointer} if op == "remove" else {"op": op, "path": pointer, "value": to_json(new)}


def brief(value: Any, width: int = 60) -> str:
    """A repr on one printable line of at most `width` characters, which visits no more of the value than it shows."""
    text = ""
    for piece in _pieces(value, width):
        text += piece
        if len(text) > width:
            break
    return _clip(text, width)


def _clip(text: str, width: int) -> str:
    text = "".join(char if char.isprintable() else repr(char)[1:-1] for char in text[: width + 1])
    return text if len(text) <= width else text[: width - 3] + "..."


def _pieces(value: Any, width: int) -> Iterator[str]:
    if isinstance(value, Mapping):
        yield "{"
        for index, (key, item) in enumerate(value.items()):
            yield f"{', ' if index else ''}{brief(key, width)}: "
            yield from _pieces(item, width)
        yield "}"
    elif isinstance(value, list | tuple | PVector | Set) and value:
        ends = "()" if isinstance(value, tuple) else "{}" if isinstance(value, Set) else "[]"
        for index, item in enumerate(value):
            yield ", " if index else ends[0]
            yield from _pieces(item, width)
        yield ",)" if ends == "()" and len(value) == 1 else ends[1]
    elif is_record(value):
        yield f"{type(value).__name__}("
        for index, (name, item) in enumerate(_shown_fields(value)):
            yield f"{', ' if index else ''}{name}="
            yield from _pieces(item, width)
        yield ")"
    else:
        yield _safe_repr(value[:width] if type(value) in (str, bytes) else value)


def _shown_fields(record: Any) -> list[tuple[str, Any]]:
    """The fields, less those that the class keeps out of its own repr."""
    cls = record.__class__
    declared = {field.name: field for field in getattr(cls, "__attrs_attrs__", ())}
    declared = declared or getattr(cls, "__dataclass_fields__", None) or getattr(cls, "model_fields", {})
    return [(name, item) for name, item in fields_of(record).items() if getattr(declared.get(name), "repr", True)]


def _safe_repr(value: Any) -> str:
    try:
        return repr(value)
    except Exception:  # a huge int, or an opaque object with a broken repr
        return f"<{type(value).__name__}>"
