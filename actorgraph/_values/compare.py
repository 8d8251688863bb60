"""Find the edits that turn one value into another, without looking inside what the two share."""

from collections.abc import Callable, Hashable, Mapping, Sequence, Set
from typing import Any

from actorgraph._values import maps, vector
from actorgraph._values.json_view import key_name
from actorgraph._values.maps import PMap, PSet, Shared
from actorgraph._values.paths import Path
from actorgraph._values.readonly import FrozenDict, FrozenList, FrozenSet
from actorgraph._values.records import FIELDS_SET, ReadOnly, fields_of, hidden_parts, is_named_tuple, layout_of
from actorgraph._values.scalars import ENCODERS, PRIMITIVES
from actorgraph._values.updates import ABSENT
from actorgraph._values.vector import PVector, gaps, shared_prefix

# (op, path, old, new). The op is "add", "remove" or "replace"; or for a member of a set "include" or "exclude".
Edit = tuple[str, Path, Any, Any]


class InModel(tuple[str, Path, Any, Any]):
    """An edit inside a pydantic record, whose JSON view need not follow its fields. `whole` replaces that record."""

    whole: Edit


def edits(old: Any, new: Any, path: Path = (), *, exact: bool = False) -> list[Edit]:
    """The edits from `old` to `new`, to be applied in order, as in RFC 6902. Each path starts with `path`.

    Scalars differ if anything tells them apart (1, 1.0 and True; a time zone), and NaN is the same as NaN.
    With `exact`, so do kinds of container, the order of keys and what records hold besides fields, so that `patch`
    gives `new` back in every respect; and sets change member by member, by "include" and "exclude".
    """
    if old is new:
        return []
    if type(old) in PRIMITIVES or type(old) is float:
        return [] if _same_leaf(old, new) else [("replace", path, old, new)]
    comparison = _Comparison(exact, {}, probing=False)
    comparison.compare(old, new, path)
    return comparison.found


def _same_leaf(old: Any, new: Any) -> bool:
    if type(old) is not type(new):
        return False
    try:
        if type(old) in ENCODERS and not isinstance(old, Hashable):  # such as an array, whose == gives no verdict
            return not edits(ENCODERS[type(old)](old), ENCODERS[type(old)](new))
        equal = old == new
        if type(old) in PRIMITIVES or (equal is False and old == old):
            return bool(equal)
        if not isinstance(old, Hashable):
            return equal is True
        # Equal scalars can still differ in sign, exponent, time zone or fold; only NaN is unequal to itself.
        return bool(equal or (old != old and new != new)) and repr(old) == repr(new)
    except Exception:  # an opaque object's == may do anything
        return False


class _Comparison:
    """One walk over two values. When `probing`, all that matters is whether it finds any edit."""

    __slots__ = ("exact", "found", "probing", "verdicts", "visited")

    def __init__(self, exact: bool, verdicts: dict[tuple[int, int], tuple[bool, Any, Any]], *, probing: bool) -> None:
        self.exact = exact
        self.probing = probing
        self.found: list[Edit] = []
        # Whether a pair is the same. It holds the pair, so that the ids are not reused.
        self.verdicts = verdicts
        self.visited: set[tuple[int, int]] = set()

    def same(self, old: Any, new: Any) -> bool:
        if old is new:
            return True
        if type(old) in PRIMITIVES:
            return type(old) is type(new) and bool(old == new)
        probe = _Comparison(self.exact, self.verdicts, probing=True)
        probe.compare(old, new, ())
        return not probe.found

    def compare(self, old: Any, new: Any, path: Path) -> None:
        if old is new or (self.probing and self.found):
            return
        cls = type(old)
        if cls in PRIMITIVES:
            same = cls is type(new) and old == new
        elif (walk := self._walker(cls, type(new))) is None:
            same = _same_leaf(old, new)
        else:
            same = self._descend(walk, old, new, path)
        if not same:
            self.found.append(("replace", path, old, new))

    def _walker(self, old: Any, new: Any) -> "_Walker | None":
        # The state of a TypedDict schema is a subclass.
        if old is new or not self.exact:
            old = FrozenDict if issubclass(old, FrozenDict) else old
            new = FrozenDict if issubclass(new, FrozenDict) else new
        walk = _WALKERS.get(old)
        if walk is not None:
            return walk if old is new or (not self.exact and old in _KINDS and _KINDS[old] is _KINDS.get(new)) else None
        if issubclass(old, tuple):
            return _Comparison._named_tuple if old is new and is_named_tuple(old) else None
        layout, other = layout_of(old), layout_of(new)
        if layout is None or other is None or layout.cls is not other.cls:
            return None
        if self.exact and not layout.is_state and not (issubclass(old, ReadOnly) and issubclass(new, ReadOnly)):
            return None
        return _Comparison._record

    def _descend(self, walk: "_Walker", old: Any, new: Any, path: Path) -> bool:
        """Add the edits inside two containers, or return False if one "replace" has to stand for them."""
        pair = id(old), id(new)
        verdict = self.verdicts.get(pair)
        # Each pair is spelled out once, so that heavy sharing cannot take exponential time, nor a cycle for ever.
        if verdict is not None and (verdict[0] or self.probing or pair in self.visited):
            return verdict[0]
        self.visited.add(pair)
        self.verdicts[pair] = False, old, new
        start = len(self.found)
        try:
            described = walk(self, old, new, path)
        except RecursionError:
            described = False
        if not described:
            del self.found[start:]
        elif len(self.found) == start:
            self.verdicts[pair] = True, old, new
        return described

    def _named_tuple(self, old: Any, new: Any, path: Path) -> bool:
        self._pair_up(old, new, 0, path)
        return True

    def _sequence(self, old: Sequence[Any], new: Sequence[Any], path: Path) -> bool:
        if self.probing:
            return len(old) == len(new) and all(map(self.same, old, new))
        if type(old) is not PVector or type(new) is not PVector:
            self._stretch(
                list(old) if type(old) is PVector else old, list(new) if type(new) is PVector else new, 0, path
            )
            return True
        stretches = vector.unshared(old, new)
        # Shared nodes may have moved among equal items, leaving the whole as it was.
        if len(old) == len(new) and any(b - a != d - c for a, b, c, d in stretches) and all(map(self.same, old, new)):
            return True
        for a, b, c, d in stretches:
            self._stretch(old[a:b], new[c:d], c, path)
        return True

    def _stretch(self, old: Sequence[Any], new: Sequence[Any], at: int, path: Path) -> None:
        """Add the edits for one stretch of a sequence. `at` is its index once the earlier edits are applied."""
        most = min(len(old), len(new))
        head = shared_prefix(old, new, most)
        tail = shared_prefix(reversed(old), reversed(new), most - head) if head < most else 0
        if head + tail < most and max(len(old), len(new)) - head - tail > 1:
            while head + tail < most and self.same(old[head], new[head]):
                head += 1
            while head + tail < most and self.same(old[-1 - tail], new[-1 - tail]):
                tail += 1
        old, new = old[head : len(old) - tail], new[head : len(new) - tail]
        for a, b, c, d in gaps(old, new) if old and new else [(0, len(old), 0, len(new))]:
            self._pair_up(old[a:b], new[c:d], at + head + c, path)

    def _pair_up(self, old: Sequence[Any], new: Sequence[Any], at: int, path: Path) -> None:
        paired = min(len(old), len(new))
        for index in range(paired):
            self.compare(old[index], new[index], (*path, at + index))
        for item in old[paired:]:
            self.found.append(("remove", (*path, at + paired), item, None))
        for index in range(paired, len(new)):
            self.found.append(("add", (*path, at + index), None, new[index]))

    def _mapping(self, old: Mapping[Any, Any], new: Mapping[Any, Any], path: Path) -> bool:
        left, right = maps.unshared(old, new)
        kinds = maps.key_types(old) | maps.key_types(new)
        moved = self._moved(left, right, kinds, ordered=self.exact)
        if moved is None:
            return False
        start = len(self.found)
        for key, item in left.items():
            other = right.get(key, ABSENT)
            if other is ABSENT or key in moved:
                self.found.append(("remove", (*path, key), item, None))
            elif other is not item:
                self.compare(item, other, (*path, key))
        for key, item in right.items():
            if key not in left or key in moved:
                self.found.append(("add", (*path, key), None, item))
        # A JSON pointer cannot tell apart keys that are spelled alike, as 1 and "1" are.
        return self.exact or len(kinds) < 2 or len(self.found) == start or not (_ambiguous(old) or _ambiguous(new))

    def _moved(self, old: dict[Any, Any], new: dict[Any, Any], kinds: Set[type], *, ordered: bool) -> Set[Any] | None:
        """The keys to remove and add again to put them in order, or None if edits cannot give `new` its keys."""
        if len(kinds) > 1 or not kinds <= PRIMITIVES:
            twins = {key: key for key in old}
            if not all(self.same(twins.get(key, key), key) for key in new):
                return None
        if not ordered or shared_prefix(old, new, len(old)) == len(old) <= len(new):
            return frozenset()
        keys = list(new)
        kept = 0
        for key in old:
            if kept < len(keys) and (key is keys[kept] or key == keys[kept]):
                kept += 1
        moved = {key for key in keys[kept:] if key in old}
        return None if Shared in map(type, moved) else moved

    def _set(self, old: Any, new: Any, path: Path) -> bool:
        before, after = (value._map if type(value) is PSet else dict.fromkeys(value) for value in (old, new))
        left, right = maps.unshared(before, after)
        kinds = maps.key_types(before) | maps.key_types(after)
        moved = self._moved(left, right, kinds, ordered=self.exact and type(old) is PSet)
        if moved is None or not self.exact:
            return moved is not None and left.keys() == right.keys()
        gone = [item for item in left if item not in right or item in moved]
        come = [item for item in right if item not in left or item in moved]
        if type(old) is not PSet:
            gone.sort(key=maps.member_order)
            come.sort(key=maps.member_order)
        self.found += [("exclude", path, item, None) for item in gone]
        self.found += [("include", path, None, item) for item in come]
        return True

    def _record(self, old: Any, new: Any, path: Path) -> bool:
        left, right = fields_of(old), fields_of(new)
        if list(left) != list(right) and (self.exact or left.keys() != right.keys()):
            return False
        changed, first = set(), len(self.found)
        for name, item in left.items():
            if item is not right[name]:
                start = len(self.found)
                self.compare(item, right[name], (*path, name))
                if len(self.found) > start:
                    changed.add(name)
        if not self.exact:
            if hasattr(old.__class__, "__pydantic_serializer__") and not _only_messages(old, changed):
                whole = "replace", path, old, new
                for at in range(first, len(self.found)):
                    self.found[at] = edit = InModel(self.found[at])
                    edit.whole = whole
            return True
        if hasattr(type(old), FIELDS_SET) and getattr(old, FIELDS_SET) | changed != getattr(new, FIELDS_SET):
            return False
        before, after = hidden_parts(old), hidden_parts(new)
        return not (before or after) or self.same(before, after)


def _only_messages(model: Any, changed: Set[str]) -> bool:
    """Whether the changed fields are shown one by one, and nothing else that is shown can depend on them."""
    layout: Any = layout_of(model.__class__)
    return bool(layout.message_fields) and changed <= layout.message_fields and not layout.cls.model_computed_fields


def _ambiguous(mapping: Mapping[Any, Any]) -> bool:
    return len(set(map(key_name, mapping))) < len(mapping)


_Walker = Callable[[_Comparison, Any, Any, Path], bool]
_KINDS: dict[type, _Walker] = {
    **dict.fromkeys((list, FrozenList, PVector), _Comparison._sequence),
    **dict.fromkeys((dict, FrozenDict, PMap), _Comparison._mapping),
    **dict.fromkeys((set, frozenset, FrozenSet, PSet), _Comparison._set),
}
_WALKERS: dict[type, _Walker] = {**_KINDS, tuple: _Comparison._sequence}
