"""Updates and the markers that may appear in them."""

from collections.abc import Callable, Hashable, ItemsView, Iterator, Mapping
from typing import Any, Generic, ParamSpec, TypeVar, cast

from actorgraph._errors import BadType

P = ParamSpec("P")
S = TypeVar("S")
S_co = TypeVar("S_co", covariant=True)


class Update(Mapping[str, Any], Generic[S_co]):
    """A read-only mapping from field names to new values, for a state of type `S`. Make one with `update`."""

    __slots__ = ("_values",)

    def __init__(self, values: Mapping[str, Any], /) -> None:
        self._values = values

    def __getitem__(self, name: str) -> Any:
        return self._values[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)

    def items(self) -> ItemsView[str, Any]:
        return self._values.items()

    def __repr__(self) -> str:
        return f"Update({self._values!r})"


def update(cls: Callable[P, S], /, *args: P.args, **values: P.kwargs) -> Update[S]:
    """Build an update whose names and types mypy and pyright check. At run time it is checked when applied."""
    if args or not isinstance(cls, type):
        raise BadType("Give the state class and then its fields by name, as in ag.update(State, field=value).")
    return Update(values)


def part(cls: Callable[P, S], /, *args: P.args, **values: P.kwargs) -> S:
    """Build the update of one channel, to pass to `update`. It is typed as the channel so that checkers accept it."""
    return cast(S, update(cls, *args, **values))


class Marker:
    """An instruction inside an update. Not an attrs class, because freezing would take that for a record."""

    __slots__ = ("value",)
    value: Any

    def __init__(self, value: Any) -> None:
        object.__setattr__(self, "value", value)

    def __setattr__(self, name: str, value: object) -> None:
        raise AttributeError(f"{self!r} is read-only. Make a new marker instead.")

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and bool(self.value == other.value)

    def __hash__(self) -> int:
        return hash((type(self), self.value))

    def __reduce__(self) -> str | tuple[Any, ...]:
        return type(self), (self.value,)

    def __repr__(self) -> str:
        return f"{type(self).__name__.lower()}({self.value!r})"


class Overwrite(Marker):
    __slots__ = ()


class Remove(Marker):
    __slots__ = ()


class Sentinel(Marker):
    """A marker with one instance, named as its variable in this module."""

    __slots__ = ()

    def __reduce__(self) -> str:
        return str(self.value)

    def __repr__(self) -> str:
        return str(self.value)


DELETE: Any = Sentinel("DELETE")
"""Removes a mapping key, or puts a field back to its default."""

TOUCH: Any = Sentinel("TOUCH")
"""The last step of the place that an empty map writes under `deep_merge`."""

ABSENT: Any = Sentinel("ABSENT")
"""Stands for the value of a key that is not there."""


def overwrite(value: object, /) -> Any:
    """Set a field, or a key under `merge` or `deep_merge`, to `value` without its reducer."""
    return Overwrite(value)


def remove(id: Hashable, /) -> Any:
    """Drop the item with this id from an `upsert` field. An id that is not there is ignored."""
    return Remove(id)


def replaces_whole(given: Any) -> bool:
    """Whether this part of an update is `overwrite` or `DELETE`, and so goes past the reducer."""
    return type(given) is Overwrite or given is DELETE
