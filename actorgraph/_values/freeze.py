"""Make values deeply immutable, and mutable again.

Each `_freeze_*` function takes a value, the levels of nesting that are left, and the containers `seen` so far in this
call. It returns the frozen value and its depth. A path is put together only when something is refused.
"""

import copy
import enum
import types
import typing
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Sequence
from operator import is_
from typing import Any

from actorgraph._errors import BadValue, ValidationError, show_path
from actorgraph._values.readonly import CONTAINERS, UNKNOWN, FrozenDict, FrozenList, FrozenSet, Immutable
from actorgraph._values.records import EXTRA, FIELDS_SET, PRIVATE, Layout, ReadOnly, fields_of, layout_of
from actorgraph._values.scalars import ENCODERS, scalar_of

MAX_NESTING = 100

# Classes whose instances pass as they are. Others join when they are first met.
ATOMS: set[type] = {type(None), bool, int, float, complex, str, bytes, range, types.FunctionType, types.EllipsisType}

_MOST_ATOMS = 4096
_ANNOTATIONS = (type, types.GenericAlias, types.UnionType, typing._GenericAlias)  # type: ignore[attr-defined]
# A record that derives from one of these cannot be copied field by field.
_IMMUTABLE_BASES = (Immutable, enum.Enum, int, float, complex, str, bytes, *_ANNOTATIONS)
_STAND_INS = {"bytearray": "bytes", "memoryview": "bytes", "deque": "a list", "generator": "a list"}

_set = object.__setattr__

_Frozen = tuple[Any, int]
# id -> the value (held, so that its id is not reused) and its result, which is None while it is being frozen.
_Seen = dict[int, tuple[Any, _Frozen | None]]


class _SeenInPayload(_Seen):
    """The class of `seen` when freezing a payload, where a registered mutable class is copied instead of refused."""


class _Refusal(Exception):
    """`problem` is None for too much nesting. `steps` gathers the path, innermost first."""

    def __init__(self, value: Any, problem: str | None) -> None:
        self.value = value
        self.problem = problem
        self.steps: list[Hashable] = []


def freeze(value: Any, path: Sequence[Hashable] = (), limit: int = MAX_NESTING, in_state: bool = False) -> Any:
    """The value, deeply immutable. What is already frozen is returned as it is.

    Raises ValidationError, with `path` leading the place, for a mutable object of a kind that cannot be frozen, and
    for a value that contains itself or nests more than `limit` containers deep. Unless the value goes `in_state`,
    an instance of a class registered with `encode=` is copied instead of refused: a payload has no `opaque=True`.
    """
    cls = type(value)
    if cls in ATOMS or (cls in CONTAINERS and getattr(value, "_depth", UNKNOWN) <= limit < UNKNOWN):
        return value
    if _FREEZERS.get(cls) is _freeze_copy and getattr(value, "_ag_depth", UNKNOWN) <= limit < UNKNOWN:
        return value
    if cls is list and limit > 0:
        for item in value:
            if type(item) not in ATOMS:
                break
        else:
            flat = FrozenList(value)
            flat._depth = 1
            return flat
    try:
        return _freeze(value, limit, {} if in_state else _SeenInPayload())[0]
    except _Refusal as refusal:
        where = (*path, *reversed(refusal.steps))
        problem = refusal.problem or f"nests more than {limit} levels deep. Flatten it, or raise max_nesting."
        raise ValidationError(f"{_place(where)} {problem}", path=where, value=refusal.value) from None
    except RecursionError:
        problem = f"nests deeper than Python's recursion limit allows, though max_nesting is {limit}. Flatten it."
        raise ValidationError(f"{_place(path)} {problem}", path=path, value=value) from None


def _place(path: Sequence[Hashable]) -> str:
    if not path:
        return "The value"
    return f"The value at {show_path(path[:12])}{'...' if len(path) > 12 else ''}"


def _freeze(value: Any, levels_left: int, seen: _Seen) -> _Frozen:
    cls = type(value)
    if cls in CONTAINERS and (depth := getattr(value, "_depth", UNKNOWN)) <= levels_left and depth != UNKNOWN:
        return value, depth
    if (cls is dict or cls is list) and not value and levels_left > 0:
        empty: Any = FrozenDict() if cls is dict else FrozenList()
        empty._depth = 1
        return empty, 1
    freezer = _FREEZERS.get(cls) or (_verify if cls in CONTAINERS else _freezer_for(value, seen))
    if freezer is None:
        return value, 0
    if levels_left < 1:
        raise _Refusal(value, None)
    identity = id(value)
    if identity in seen:
        result = seen[identity][1]
        if result is None:
            raise _Refusal(value, "contains itself, so it nests beyond any max_nesting. Refer to it by an id instead.")
        if result[1] <= levels_left:
            return result
    seen[identity] = value, None
    result = freezer(value, levels_left, seen)
    seen[identity] = value, result
    return result


def _freeze_items(items: Iterable[Any], levels_left: int, seen: _Seen) -> tuple[list[Any], int]:
    frozen = list(items)
    deepest = 0
    for index, item in enumerate(frozen):
        if type(item) not in ATOMS:
            try:
                frozen[index], depth = _freeze(item, levels_left - 1, seen)
            except _Refusal as refusal:
                refusal.steps.append(index)
                raise
            if depth > deepest:
                deepest = depth
    return frozen, deepest + 1


def _freeze_entries(mapping: Mapping[Any, Any], levels_left: int, seen: _Seen) -> tuple[Mapping[Any, Any], int]:
    """Gives `mapping` itself if all that it holds is already frozen."""
    changed = {}
    keys = {}
    deepest = 0
    for key, item in mapping.items():
        if type(key) not in ATOMS:
            frozen, depth = _freeze_key(key, levels_left - 1, seen)
            deepest = max(deepest, depth)
            if frozen is not key:
                keys[key] = frozen
        if type(item) not in ATOMS:
            try:
                frozen, depth = _freeze(item, levels_left - 1, seen)
            except _Refusal as refusal:
                refusal.steps.append(key)
                raise
            if depth > deepest:
                deepest = depth
            if frozen is not item:
                changed[key] = frozen
    if keys:
        mapping = {keys.get(key, key): changed.get(key, item) for key, item in mapping.items()}
    elif changed:
        mapping = {**mapping, **changed}
    return mapping, deepest + 1


def _freeze_key(key: Any, levels_left: int, seen: _Seen) -> _Frozen:
    frozen, depth = _freeze(key, levels_left, seen)
    if frozen is not key and not (isinstance(frozen, Hashable) and frozen in {key}):
        raise _Refusal(
            key,
            f"has a mutable {type(key).__name__} as a key or member, and a read-only copy would not be found under it. "
            "Use a string, a tuple or a frozen record that compares by value.",
        )
    return frozen, depth


def _freeze_list(value: Any, levels_left: int, seen: _Seen) -> _Frozen:
    items, depth = _freeze_items(value, levels_left, seen)
    frozen = FrozenList(items)
    frozen._depth = depth
    return frozen, depth


def _freeze_dict(value: Any, levels_left: int, seen: _Seen) -> _Frozen:
    entries, depth = _freeze_entries(value, levels_left, seen)
    frozen = FrozenDict(entries)
    frozen._depth = depth
    return frozen, depth


def _freeze_set(value: Any, levels_left: int, seen: _Seen) -> _Frozen:
    members, depth = list(value), 1
    if not ATOMS.issuperset(map(type, members)):
        entries, depth = _freeze_entries(dict.fromkeys(value), levels_left, seen)
        members = list(entries)
    if isinstance(value, frozenset):
        return value if all(map(is_, value, members)) else frozenset(members), depth
    frozen = FrozenSet(members)
    frozen._depth = depth
    return frozen, depth


def _freeze_tuple(value: Any, levels_left: int, seen: _Seen) -> _Frozen:
    items, depth = _freeze_items(value, levels_left, seen)
    return value if all(map(is_, value, items)) else tuple.__new__(type(value), items), depth


def _verify(value: Any, levels_left: int, seen: _Seen) -> _Frozen:
    """Look inside a read-only container whose depth is unknown, or is a bound that may have become too high."""
    content: Iterable[Any]
    if CONTAINERS[type(value)] is list:
        content, depth = _freeze_items(value, levels_left, seen)
        intact = all(map(is_, value, content))
    else:
        entries = value if isinstance(value, Mapping) else dict.fromkeys(value)
        content, depth = _freeze_entries(entries, levels_left, seen)
        intact = content is entries
    frozen: Any = value if intact else type(value)(content)
    frozen._depth = depth
    return frozen, depth


def _freeze_copy(value: Any, levels_left: int, seen: _Seen) -> _Frozen:
    """For a record that is read-only already, though what it holds may not be."""
    if (depth := getattr(value, "_ag_depth", UNKNOWN)) <= levels_left and depth != UNKNOWN:
        return value, depth
    return _freeze_record(value, levels_left, seen)


def _freeze_record(value: Any, levels_left: int, seen: _Seen) -> _Frozen:
    layout: Any = layout_of(value.__class__)
    parts = layout.read(value)
    try:
        content, depth = _freeze_entries(parts, levels_left, seen)
    except _Refusal as refusal:
        if refusal.steps[-1] in (EXTRA, PRIVATE):
            refusal.steps.pop()
        raise
    frozen = value if content is parts and isinstance(value, ReadOnly) else _build_record(layout, value, content, seen)
    object.__setattr__(frozen, "_ag_depth", depth)
    return frozen, depth


def _build_record(layout: Layout, value: Any, parts: Mapping[str, Any], seen: _Seen) -> Any:
    try:
        return layout.build(parts, frozen=True)
    except TypeError:  # it also derives from a built-in, such as Exception, whose own content cannot be copied
        raise _mutable(value, seen) from None


def _freeze_model(value: Any, levels_left: int, seen: _Seen) -> _Frozen:
    """As `_freeze_record`, but quicker, for a pydantic model that holds only its fields, as a message does."""
    layout: Any = layout_of(value.__class__)
    extra = getattr(value, EXTRA, True)
    if extra or getattr(value, PRIVATE, True) is not None or levels_left < 2:
        return _freeze_record(value, levels_left, seen)
    frozen, deepest = object.__new__(layout.read_only), 1
    content = frozen.__dict__
    content.update(value.__dict__)
    for name, item in value.__dict__.items():
        cls = type(item)
        if cls in ATOMS:
            continue
        if (cls is dict or cls is list) and not item:  # A message has several of these.
            empty: Any = FrozenDict() if cls is dict else FrozenList()
            content[name], empty._depth = empty, 1
            continue
        try:
            content[name], depth = _freeze(item, levels_left - 1, seen)
        except _Refusal as refusal:
            refusal.steps.append(name)
            raise
        deepest = max(deepest, depth)
    fields_set = FrozenSet(value.__pydantic_fields_set__)
    fields_set._depth = 1
    _set(frozen, FIELDS_SET, fields_set)
    _set(frozen, EXTRA, None if extra is None else _freeze(extra, 1, seen)[0])
    _set(frozen, PRIVATE, None)
    _set(frozen, "_ag_depth", deepest + 1)
    return frozen, deepest + 1


def _copy_registered(value: Any, levels_left: int, seen: _Seen) -> _Frozen:
    """The copy is still mutable. Its unknown depth makes a state look into whatever holds it, and refuse it."""
    try:
        return copy.deepcopy(value), UNKNOWN
    except (TypeError, copy.Error) as error:
        raise _Refusal(value, f"cannot be copied ({error}). Pass clients and other live objects in deps.") from error


def _measure_state(value: Any, levels_left: int, seen: _Seen) -> _Frozen:
    """Find the depth of a state, which is already frozen, but counts towards the nesting of whatever holds it."""
    deepest = 0
    if type(seen) is _SeenInPayload:
        seen = {}  # what its opaque fields hold is not to be copied
    for name, item in fields_of(value).items():
        try:
            deepest = max(deepest, _freeze(item, levels_left - 1, seen)[1])
        except _Refusal as refusal:
            if refusal.problem is None:
                refusal.steps.append(name)
                raise
            # Only an opaque field can hold such a value. What was left half done must not look like a cycle later.
            for identity in [identity for identity, (_, result) in seen.items() if result is None]:
                del seen[identity]
    return value, deepest + 1


_Freezer = Callable[[Any, int, _Seen], _Frozen]
_FREEZERS: dict[type, _Freezer] = {
    list: _freeze_list,
    dict: _freeze_dict,
    types.MappingProxyType: _freeze_dict,
    set: _freeze_set,
    frozenset: _freeze_set,
    tuple: _freeze_tuple,
}


def _freezer_for(value: Any, seen: _Seen) -> _Freezer | None:
    """How to freeze a value of a less common class, or None if it needs nothing."""
    cls: type = type(value)
    if cls in ATOMS:
        return None
    layout = layout_of(cls)
    if layout is not None and not issubclass(cls, _IMMUTABLE_BASES):
        freezer = _measure_state if layout.is_state else _freeze_copy if issubclass(cls, ReadOnly) else _freeze_record
        if freezer is _freeze_record and layout.is_plain_model:
            freezer = _freeze_model
        if len(_FREEZERS) < _MOST_ATOMS:
            _FREEZERS[cls] = freezer
        return freezer
    if _is_immutable(cls):
        if len(ATOMS) < _MOST_ATOMS:
            ATOMS.add(cls)
        return None
    if isinstance(value, types.BuiltinFunctionType) and isinstance(value.__self__, types.ModuleType | type | None):
        return None
    # A subclass is taken for its items, unless that would lose attributes of its own.
    if not getattr(value, "__dict__", None):
        for base in (dict, list, tuple, set, frozenset):
            if issubclass(cls, base):
                return _FREEZERS[base]
    if cls in ENCODERS and type(seen) is _SeenInPayload:
        return _copy_registered
    raise _mutable(value, seen)


def _is_immutable(cls: type) -> bool:
    if (scalar := scalar_of(cls)) is not None:
        return not scalar.mutable
    return issubclass(cls, _IMMUTABLE_BASES) or getattr(cls, "__ag_state__", None) is not None


def _mutable(value: Any, seen: _Seen) -> _Refusal:
    name = type(value).__name__
    keep = "declare the field with ag.field(opaque=True)"
    if type(seen) is _SeenInPayload:
        keep = f"call ag.register({name}, encode=..., decode=...) (only a state's field can have opaque=True)"
    return _Refusal(
        value,
        f"is a mutable {name}, which cannot be frozen. Use {_STAND_INS.get(name, 'plain data or a dataclass')}, "
        f"{keep}, or pass clients and other live objects in deps.",
    )


def depth_with(container: Any, items: Iterable[Any]) -> int:
    """The depth of a frozen container once it also holds `items`: UNKNOWN unless all of it is known to be frozen."""
    deepest: int = getattr(container, "_depth", UNKNOWN)
    if type(items) is FrozenList and (depth := getattr(items, "_depth", UNKNOWN)) < UNKNOWN:
        return depth if depth > deepest else deepest
    for item in items:
        if deepest >= UNKNOWN:
            break
        cls = type(item)
        if cls not in ATOMS:
            depth = getattr(item, "_depth", UNKNOWN) if cls in CONTAINERS else UNKNOWN
            if depth == UNKNOWN and _FREEZERS.get(cls) is _freeze_copy:
                depth = getattr(item, "_ag_depth", UNKNOWN)
            if depth == UNKNOWN:
                frozen, depth = _attempt(_freeze, item)
                depth = depth if frozen is item else UNKNOWN
            if depth >= deepest:
                deepest = depth + 1
    return min(deepest, UNKNOWN)


def _attempt(freezer: _Freezer, value: Any) -> _Frozen:
    # What cannot be frozen may be bound for an opaque field, or for no state at all. If it does reach `freeze`, the
    # unknown depth has it refused there, where its path and the limit are known.
    try:
        return freezer(value, MAX_NESTING, {})
    except (_Refusal, RecursionError):
        return value, UNKNOWN


def admit(container: Any, items: Iterable[Any], *, members: bool = False) -> tuple[tuple[Any, ...], int]:
    """For an operator that adds to a persistent collection: the items frozen, and the depth of the result."""
    frozen: Collection[Any]
    frozen, depth = _attempt(_freeze_entries, dict.fromkeys(items)) if members else _attempt(_freeze_items, items)
    return tuple(frozen), max(depth, container._depth)


def admit_entries(container: Any, entries: Mapping[Any, Any]) -> tuple[dict[Any, Any], int]:
    """As `admit`, for the entries of a mapping."""
    frozen, depth = _attempt(_freeze_entries, entries)
    return dict(frozen), max(depth, container._depth)


def thaw(value: Any) -> Any:
    """A plain, mutable deep copy of frozen data: lists, dicts and sets, of which no two are the same object.

    A state becomes a dict, and a read-only dataclass, attrs or pydantic instance an ordinary one. Opaque objects, keys
    and set members are not copied. Raises ValueError for a value that contains itself or is too deep to copy.
    """
    try:
        return _thaw(value)
    except RecursionError:
        raise BadValue("Cannot thaw a value that contains itself or nests far beyond max_nesting.") from None


def _thaw(value: Any) -> Any:
    cls: Any = type(value)
    if cls in ATOMS:
        return value
    plain = CONTAINERS.get(cls, cls)
    if plain is dict or isinstance(value, FrozenDict):
        return {key: _thaw(item) for key, item in value.items()}
    if plain is list:
        return [_thaw(item) for item in value]
    if plain is set:
        return set(value)
    if isinstance(value, tuple):
        items = [_thaw(item) for item in value]
        return value if all(map(is_, value, items)) else tuple.__new__(cls, items)
    layout = layout_of(cls)
    if layout is not None and layout.is_state:
        return _thaw(fields_of(value))
    if layout is not None and isinstance(value, ReadOnly):
        return layout.build(_thaw(layout.read(value)), frozen=False)
    return value
