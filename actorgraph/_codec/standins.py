"""A stand-in takes the place of a stored instance whose class is not built, and has what it takes to build it later."""

import contextlib
import functools
from collections.abc import Iterable, Mapping
from typing import Any, ClassVar

import attrs

from actorgraph._values.readonly import FrozenDict, Immutable


class Fields(FrozenDict[str, Any]):
    """A record, as a read-only mapping of its fields.

    `name` is its stored class, or "" for a state that was stored by position. `notes` is the rest of what was stored.
    It can be a key or a member of a set, where look-alikes of two classes stay apart.
    """

    __slots__ = ("name", "notes")

    def __init__(self, fields: Any = (), name: str = "", notes: Mapping[str, Any] | None = None) -> None:
        super().__init__(fields)
        self.name = name
        self.notes = notes or {}

    def _revised(self, fields: Mapping[str, Any], changed: Iterable[str]) -> "Fields":
        notes = self.notes
        if "set" in notes:  # a pydantic model counts a changed field as set
            notes = {**notes, "set": tuple(sorted({*notes["set"], *changed} & fields.keys()))}
        return Fields(fields, self.name, notes)

    def noting(self, **notes: Any) -> "Fields":
        return Fields(self, self.name, {**self.notes, **notes})

    def _identity(self) -> str:
        return "" if "place" in self.notes else self.name

    def __eq__(self, other: object) -> bool:
        if isinstance(other, Fields) and self._identity() != other._identity():
            return False
        return super().__eq__(other)

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __hash__(self) -> int:  # type: ignore[override]
        total = 0
        for entry in self.items():
            with contextlib.suppress(TypeError):  # the class may have left such a field out of its own hash
                total ^= hash(entry)
        return total


@attrs.frozen
class Member(Immutable):
    """A member of an enum."""

    name: str
    member: str | None
    value: Any


@attrs.frozen
class Custom(Immutable):
    """An instance of a class that was registered with `encode` and `decode`."""

    name: str
    data: Any = attrs.field(hash=False)


class Named(tuple[Any, ...]):
    """A named tuple. A patched tuple keeps nothing but its class, so each stored class has a subclass of this."""

    __slots__ = ()
    name: ClassVar[str]
    fields: ClassVar[tuple[str, ...]]

    def entries(self) -> dict[str, Any]:
        return dict(zip(self.fields, self, strict=True))


@functools.lru_cache(maxsize=1024)
def named_class(name: str, fields: tuple[str, ...]) -> type[Named]:
    return type("Named", (Named,), {"__slots__": (), "name": name, "fields": fields})
