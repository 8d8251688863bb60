"""The stored form of effects and updates, which costs what changed and not what was written.

An effect is a list of edits already, except that it replaces a string whole. So a string that keeps its beginning is
stored as its new *tail*.

An update is stored as it was given, but each large value in it that resembles an earlier one is *reused*: it is stored
ahead of the update, as the edits from that earlier value, and the update has a back-reference in its place.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain
from typing import Annotated, Any

from actorgraph._core.commands import Part, Path
from actorgraph._journal.converter import Decoders, Encoders, StoredAs
from actorgraph._state.schema import Field, Schema
from actorgraph._values.compare import Edit, edits
from actorgraph._values.maps import PMap, PSet
from actorgraph._values.patch import patch
from actorgraph._values.readonly import FrozenDict, FrozenList, FrozenSet
from actorgraph._values.records import ReadOnly, fields_of, is_record
from actorgraph._values.scalars import exact_scalar
from actorgraph._values.updates import ABSENT, Overwrite
from actorgraph._values.vector import PVector

# In bytes, roughly: the least saving that is worth the trouble, and the cost of a scalar, a back-reference and an edit.
_WORTHWHILE, _SCALAR, _EDIT = 256, 6, 40
_LEAST_KEPT = 1024  # of a string whose ending was rewritten, and not just added to

_NUMBERS = frozenset({int, float, bool, type(None)})
_LISTS = (FrozenList, PVector)
_FAMILY = {cls: family for family in (_LISTS, (FrozenDict, PMap), (FrozenSet, PSet)) for cls in family}
_STATE, _LAST_UPDATE = 0, 1


def dump_effect(encoders: Encoders, effect: Iterable[Edit]) -> list[Any]:
    path, value, rows = encoders.state.encode_path, encoders.state.encode, []
    for op, at, old, new in effect:
        if op == "replace" and (keep := kept_length(old, new)):
            tail = new[keep:]
            rows.append(["tail", path(at), value(encoders.texts.setdefault(tail, tail), at), keep])
        else:
            rows.append([op, path(at), value(old if op == "exclude" else new, at)])
    return rows


def load_effect(decoders: Decoders, rows: Iterable[Sequence[Any]]) -> list[Edit]:
    found: list[Edit] = []
    for op, at, data, *keep in rows:
        path, value = decoders.path(at), decoders.state.decode(data)
        found.append((op, path, value, None) if op == "exclude" else (op, path, keep[0] if keep else None, value))
    return found


Effect = Annotated[Sequence[Edit], StoredAs(dump_effect, load_effect)]


def kept_length(old: Any, new: Any) -> int:
    """The length of the beginning that two strings have in common, or 0 if that is short."""
    if type(old) not in (str, bytes) or type(new) is not type(old) or len(old) < _WORTHWHILE:
        return 0
    if new.startswith(old):
        return len(old)
    same, most = 0, min(len(old), len(new))
    while same < most:
        middle = (same + most + 1) // 2
        same, most = (middle, most) if new.startswith(old[same:middle], same) else (same, middle - 1)
    return same if same >= _LEAST_KEPT else 0


def share_texts(encoders: Encoders, parts: Iterable[Part]) -> None:
    """Have a tail stored as the very string that an update added, so that it is stored once."""
    for update, _ in parts:
        for value in update.values():
            if type(value) in (str, bytes) and len(value) > 32:
                encoders.texts.setdefault(value, value)


class UpdateWriter:
    """Writes the updates of one line, for a reader who has `state`. `effect` is what they did to it, if that is known.

    The earlier value is at the same place in the last update of the line that wrote the field, or in the state.
    """

    def __init__(self, encoders: Encoders, schema: Schema, state: Any, effect: Sequence[Edit] = ()) -> None:
        self._encoders, self._schema, self._state, self._effect = encoders, schema, state, effect
        self._last: dict[str, Any] = {}
        self._changed: dict[Path, dict[Any, None]] = {}

    def dump(self, part: Part) -> Any:
        (update, offsets), encoder = part, self._encoders.state
        reused: list[Any] = []
        for name, value in update.items():
            if type(value) not in _NUMBERS and self._is_large(value) and not _is_opaque(self._schema.field(name)):
                for source, values in ((_LAST_UPDATE, self._last), (_STATE, self._state)):
                    reused += self._reuse(value, _inside(values, name), source, (name,))
        self._last.update(update)
        row = [encoder.encode(update), *[[encoder.encode_path(path), n] for path, n in (offsets or {}).items()]]
        return {"reused": reused, "row": row} if reused else row

    def _reuse(self, value: Any, earlier: Any, source: int, path: Path) -> Iterator[list[Any]]:
        """Rows for `value`, or else for the values inside it."""
        value, earlier, encoder = _unmarked(value), _unmarked(earlier), self._encoders.state
        if earlier is ABSENT or not self._is_large(value):
            return
        converts = type(earlier) is not type(value) and type(earlier) in _FAMILY.get(type(value), ())
        if (effect := self._edits_if_smaller(value, earlier, converts)) is not None:
            row = [source, encoder.encode_path(path), dump_effect(self._encoders, effect)]
            yield [*row, encoder.encode(type(value)())] if converts else row
            encoder.number(value)
            return
        for step, item in self._pairs(value, earlier, source, path):
            yield from self._reuse(item, _inside(earlier, step), source, (*path, step))

    def _edits_if_smaller(self, value: Any, earlier: Any, converts: bool) -> list[Edit] | None:
        # Comparing must cost no more than the update does, and most updates of a long list only add to it.
        if type(value) in _FAMILY and type(earlier) in _FAMILY and 2 * len(value) < len(earlier):
            return None
        effect, size = edits(type(value)(earlier) if converts else earlier, value, exact=True), _WORTHWHILE
        for op, path, old, new in effect:
            if op == "replace" and (keep := kept_length(old, new)):
                size += _EDIT + len(new) - keep
            elif op == "replace" and not path:
                return None
            else:
                size += _EDIT + self._size(new, float("inf"))
        return effect if self._size(value, size) >= size else None

    def _pairs(self, value: Any, earlier: Any, source: int, path: Path) -> Iterable[tuple[Any, Any]]:
        """The values inside `value`, each after the step to its like in `earlier`."""
        if type(value) in _LISTS and type(earlier) in _LISTS and source == _STATE:
            # As under `upsert`: the items that the effect changed.
            if path not in self._changed:
                paths, level = (edit[1] for edit in self._effect), len(path)
                self._changed[path] = {at[level]: None for at in paths if len(at) > level + 1 and at[:level] == path}
            return zip(self._changed[path], filter(self._is_large, value), strict=False)
        return value.items() if isinstance(value, Mapping) else _fields(value).items()

    def _is_large(self, value: Any) -> bool:
        return self._size(value, _WORTHWHILE) >= _WORTHWHILE

    def _size(self, value: Any, enough: float) -> int:
        """About how many bytes the value would add to the line. Counting stops at `enough`."""
        size, seen, stack = 0, set(), [iter((value,))]
        while stack and size < enough:
            item = _unmarked(next(stack[-1], stack))
            size += _SCALAR
            if item is stack:
                stack.pop()
            elif type(item) in _NUMBERS or id(item) in seen or self._encoders.state.has_number(item):
                continue
            elif type(item) in (str, bytes):
                size += len(item)
            elif (inner := _contents(item)) is not None:
                seen.add(id(item))
                stack.append(iter(inner))
            elif exact_scalar(item.__class__) is None:
                size += _WORTHWHILE  # It may be of any size, as an array is.
        return size


class UpdateReader:
    """Reads what an `UpdateWriter` wrote. `state` is used only for rows that `reuse` values."""

    def __init__(self, decoders: Decoders, state: Any) -> None:
        self._decoders, self._state = decoders, state
        self._last: dict[str, Any] = {}

    def load(self, row: Any) -> Part:
        decoders = self._decoders
        if type(row) is dict:
            for reused in row["reused"]:
                decoders.state.number(self._reused(*reused))
            row = row["row"]
        update = decoders.state.decode(row[0])
        self._last.update(update)
        return update, {decoders.path(path): n for path, n in row[1:]} or None

    def _reused(self, source: int, path: Any, effect: Any, *empty: Any) -> Any:
        value = self._state if source == _STATE else self._last
        for step in self._decoders.path(path):
            if (value := _unmarked(_inside(value, step))) is ABSENT:
                raise ValueError("a reused value is missing")
        effect = load_effect(self._decoders, effect)
        return patch(type(self._decoders.state.decode(*empty))(value) if empty else value, effect)


def reuse(rows: Iterable[Any]) -> bool:
    """Whether any of these stored updates needs the state."""
    return dict in map(type, rows)


def _unmarked(value: Any) -> Any:
    return value.value if type(value) is Overwrite else value


def _inside(value: Any, step: Any) -> Any:
    if type(value) in _LISTS:
        return value[step] if type(step) is int and 0 <= step < len(value) else ABSENT
    return (value if isinstance(value, Mapping) else _fields(value)).get(step, ABSENT)


def _fields(value: Any) -> Mapping[str, Any]:
    """Of a record that a path may lead into, as in an effect. Empty for any other value."""
    is_frozen = isinstance(value, ReadOnly) or hasattr(value, "__ag_state__")
    return fields_of(value) if is_frozen and is_record(value) else {}


def _contents(value: Any) -> Iterable[Any] | None:
    if isinstance(value, Mapping):
        return chain.from_iterable(value.items())
    if type(value) in _FAMILY or isinstance(value, tuple | frozenset):
        items: Iterable[Any] = value
        return items
    return fields_of(value).values() if is_record(value) else None


def _is_opaque(field: Field) -> bool:
    """Such a value may have been changed in place, and then it is not what the reader has."""
    inner = () if field.channel is None else (field.channel.fields or {}).values()
    return field.opaque or any(map(_is_opaque, inner))
