"""The difference between two states, as people and JSON Patch clients see it."""

from collections.abc import Hashable, Iterator, Sequence
from typing import Any, Literal, overload

import attrs

from actorgraph._errors import BadValue, show_path
from actorgraph._values.compare import Edit, InModel, edits
from actorgraph._values.display import brief, clip
from actorgraph._values.json_view import key_name, to_json

_MOST_SHOWN = 5


@attrs.frozen
class Difference:
    """One step of a `Diff`. `path` holds field names, keys and indexes; an absent `old` or `new` is None."""

    op: Literal["add", "remove", "replace"]
    path: tuple[Hashable, ...]
    old: Any
    new: Any

    def __str__(self) -> str:
        place = clip(show_path(self.path), 80) or "(all)"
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
        return [_operation(edit) for edit in visible(self)._edits]


def diff(before: Any, after: Any) -> Diff:
    """What changed from `before` to `after`. It takes no time over structure that the two share.

    A set that changed is replaced as a whole. `1`, `1.0` and `True` differ; NaN is the same as NaN.
    """
    return Diff(edits(before, after))


def visible(changes: Diff) -> Diff:
    """The same change, but with each pydantic record compared by its JSON view, so that excluded fields stay out."""
    found: list[Edit] = []
    last = None
    for edit in changes._edits:
        if not isinstance(edit, InModel):
            found.append(edit)
        elif edit.whole is not last:
            _, path, old, new = last = edit.whole
            found += edits(to_json(old), to_json(new), path)
    return Diff(found)


def _difference(edit: Edit) -> Difference:
    op, path, old, new = edit
    if op == "include":
        return Difference("add", (*path, new), old, new)
    if op == "exclude":
        return Difference("remove", (*path, old), old, new)
    return Difference(op, path, old, new)  # type: ignore[arg-type]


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
