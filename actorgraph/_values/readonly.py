"""Read-only lists, dicts and sets, and what every frozen container has in common.

A container's `_depth` is an upper bound on its nesting, and is known only once its items are known to be frozen.
Constructors leave it unknown, because libraries call `type(x)(items)` with mutable items (`dataclasses.asdict`
does). `freeze` looks inside such a container once, and from then on returns it in O(1).
"""

import copy
from collections.abc import Callable
from typing import Any, NoReturn, TypeVar

T = TypeVar("T")
K = TypeVar("K")
V = TypeVar("V")
C = TypeVar("C", bound=type)

UNKNOWN = 1 << 29
CONTAINERS: dict[type, type] = {}
"""Each class that `read_only` has decorated, with the built-in that it stands for: list, dict or set."""
REMEDY = "return an update instead. For a mutable copy, use ag.thaw()."

_LIST_CHANGES = "append extend insert pop remove clear sort reverse __setitem__ __delitem__ __iadd__ __imul__"
_DICT_CHANGES = "update setdefault pop popitem clear __setitem__ __delitem__ __ior__"
_SET_CHANGES = (
    "add discard remove pop clear update difference_update intersection_update symmetric_difference_update "
    "__ior__ __iand__ __isub__ __ixor__"
)
_SPELLING = {
    "__setitem__": "item assignment",
    "__delitem__": "item deletion",
    "__iadd__": "+=",
    "__imul__": "*=",
    "__ior__": "|=",
    "__iand__": "&=",
    "__isub__": "-=",
    "__ixor__": "^=",
}


class Immutable:
    """Instances of a subclass promise never to change, and pass through `freeze` as they are."""

    __slots__ = ()


def _refusal(noun: str, method: str) -> Callable[..., NoReturn]:
    def refuse(self: object, /, *args: object, **kwargs: object) -> NoReturn:
        action = _SPELLING.get(method, f"{method}()")
        raise TypeError(f"State is read-only, so {action} cannot change this {noun}: {REMEDY}")

    refuse.__name__ = method
    return refuse


def read_only(plain: type) -> Callable[[C], C]:
    """Give a class each mutating method of `plain` (list, dict or set), as one that raises TypeError."""
    methods: dict[type, str] = {list: _LIST_CHANGES, dict: _DICT_CHANGES, set: _SET_CHANGES}

    # A copy is made in order to be changed, so it is plain; a pickle is the same value elsewhere, so it is not.
    def shallow(self: Any) -> Any:
        return plain(self.items() if plain is dict else self)

    def deep(self: Any, memo: dict[int, Any]) -> Any:
        return copy.deepcopy(shallow(self), memo)

    def reduce(self: Any) -> tuple[Any, ...]:
        return type(self), (shallow(self) if plain is dict else list(self),)

    def decorate(cls: C) -> C:
        added: dict[str, Any] = {name: _refusal(plain.__name__, name) for name in methods[plain].split()}
        added.update(copy=shallow, __copy__=shallow, __deepcopy__=deep, __reduce__=reduce)
        for name, method in added.items():
            setattr(cls, name, method)
        CONTAINERS[cls] = plain
        return cls

    return decorate


@read_only(list)
class FrozenList(list[T]):
    """A list that refuses to change. `+`, slices and copies are plain lists."""

    __slots__ = ("_depth", "_index")
    _depth: int
    _index: Any  # set only by `Indexes`, in `_state/upsert.py`


@read_only(dict)
class FrozenDict(dict[K, V]):
    """A dict that refuses to change. `|` and copies are plain dicts."""

    __slots__ = ("_depth",)
    _depth: int


@read_only(set)
class FrozenSet(set[T]):
    """A set that refuses to change. Operators and copies give plain sets."""

    __slots__ = ("_depth",)
    _depth: int

    def __repr__(self) -> str:
        return repr(set(self))
