"""A shape is a compiled annotation. It tests a value quickly and, if the value fails, says where and why.

The functions at the end word the errors for refused values.
"""

from collections.abc import Callable, Collection, Hashable, Iterable
from functools import cached_property
from typing import Any

from actorgraph._errors import ValidationError, redacting, show_path, suggest
from actorgraph._values.display import show, show_type, type_name
from actorgraph._values.paths import Path
from actorgraph._values.readonly import FrozenSet
from actorgraph._values.records import is_model_class
from actorgraph._values.scalars import PRIMITIVES
from actorgraph._values.updates import Marker, Overwrite, Remove


class Shape:
    """The shape of a type with no parts, and the base of the others. `cls` is set where the type is a class."""

    test: Callable[[Any], bool]

    def __init__(self, name: str, test: Callable[[Any], bool], cls: Any = None) -> None:
        self.name = name
        self.test = test
        self.cls = cls

    def fits_container(self, value: Any) -> bool:
        """Whether `value` is the right kind of container, whatever it holds."""
        return False

    def parts(self, value: Any, path: Path) -> Iterable[tuple[Path, Any, "Shape"]]:
        """Each part of a container of the right kind, with its path and shape."""
        return ()

    def mismatch(self, value: Any, path: Path) -> ValidationError:
        """The error for a value that fails `test`, located at its innermost wrong part."""
        if self.fits_container(value):
            for where, item, shape in self.parts(value, path):
                if not shape.test(item):
                    return shape.mismatch(item, where)
        found, remedy = type_name(value), "Convert the value"
        if type(value).__module__ == "numpy":
            remedy += " with .tolist()" if type(value).__name__ == "ndarray" else " with .item()"
        elif any(found == getattr(option.cls, "__name__", None) for option in self.options if type(option) is Shape):
            found = f"another class of that name, {value.__class__.__module__}.{value.__class__.__qualname__}"
        return refusal(path, value, f"expected {self.name}, got {found}. {remedy}, or change the annotation.")

    def check(self, value: Any, path: Path) -> Any:
        if not self.test(value):
            raise self.mismatch(value, path)
        return value

    @property
    def options(self) -> tuple["Shape", ...]:
        """The members of a union; any other shape is its own only option."""
        return (self,)

    @cached_property
    def maps(self) -> tuple["Shape", ...]:
        """The options that a mapping could fit."""
        return tuple(shape for shape in self.options if shape is ANY or isinstance(shape, MappingOf | TypedDictOf))

    @cached_property
    def scalars(self) -> frozenset[type]:
        """The simple classes of which every instance fits, so that a value of one needs no other test."""
        every = PRIMITIVES | {float}
        return every if ANY in self.options else every.intersection(shape.cls for shape in self.options)

    def child(self, key: Hashable, value: Any, path: Path) -> "Shape":
        """The shape under one key of a mapping. Raises for a key that it cannot have; `path` ends in the key."""
        return ANY


ANY = Shape("Any", lambda value: True)


class CollectionOf(Shape):
    """A collection whose items all have one shape."""

    def __init__(self, name: str, cls: type, item: Shape) -> None:
        kinds = (set, FrozenSet) if cls is set else cls
        test_item = item.test

        def fits_container(value: Any) -> bool:
            return isinstance(value, kinds) and not isinstance(value, (str, bytes))

        def test(value: Any) -> bool:
            # An iterator, possible in an opaque field, would be used up by looking.
            return fits_container(value) and (not isinstance(value, Collection) or all(map(test_item, value)))

        super().__init__(name, fits_container if item is ANY else test, cls)
        self.item = item
        self._fits_container = fits_container

    def fits_container(self, value: Any) -> bool:
        return self._fits_container(value)

    def parts(self, value: Any, path: Path) -> Iterable[tuple[Path, Any, Shape]]:
        ordered = hasattr(value, "index")
        return (((*path, index) if ordered else path, item, self.item) for index, item in enumerate(value))


class TupleOf(Shape):
    """A tuple of fixed length."""

    def __init__(self, name: str, members: list[Shape]) -> None:
        super().__init__(name, self._test, tuple)
        self.members = members

    def _test(self, value: Any) -> bool:
        return self.fits_container(value) and all(s.test(item) for s, item in zip(self.members, value, strict=True))

    def fits_container(self, value: Any) -> bool:
        return isinstance(value, tuple) and len(value) == len(self.members)

    def parts(self, value: Any, path: Path) -> Iterable[tuple[Path, Any, Shape]]:
        return (((*path, index), item, self.members[index]) for index, item in enumerate(value))


class MappingOf(Shape):
    """A mapping whose keys have one shape and whose values have another."""

    def __init__(self, name: str, cls: type, key: Shape, value: Shape) -> None:
        test_key, test_value = key.test, value.test

        def test(found: Any) -> bool:
            return (
                isinstance(found, cls)
                and (key is ANY or all(map(test_key, found)))  # type: ignore[call-overload]
                and (value is ANY or all(map(test_value, found.values())))  # type: ignore[attr-defined]
            )

        super().__init__(name, test, cls)
        self.key = key
        self.value = value

    def fits_container(self, value: Any) -> bool:
        return isinstance(value, self.cls)

    def parts(self, value: Any, path: Path) -> Iterable[tuple[Path, Any, Shape]]:
        for key, item in value.items():
            yield (*path, key), key, self.key
            yield (*path, key), item, self.value

    def child(self, key: Hashable, value: Any, path: Path) -> Shape:
        self.key.check(key, path)
        return self.value


class TypedDictOf(Shape):
    """A TypedDict. Its members are filled in afterwards, so that it can contain itself.

    One that describes a model provider's request (`from_sdk`) takes what that provider's client takes: response
    objects in place of dicts, keys it does not list, and None for an optional key.
    """

    def __init__(self, name: str, *, from_sdk: bool) -> None:
        super().__init__(name, self._test, dict)
        self.from_sdk = from_sdk
        self.members: dict[str, Shape] = {}
        self.required: frozenset[str] = frozenset()
        self.extra: Shape | None = ANY if from_sdk else None

    def _entries(self, value: Any) -> Any:
        if isinstance(value, dict):
            return value
        is_response = self.from_sdk and is_model_class(type(value))
        return {**vars(value), **(value.__pydantic_extra__ or {})} if is_response else None

    def _is_allowed_none(self, key: str, item: Any) -> bool:
        return item is None and self.from_sdk and key not in self.required

    def _test(self, value: Any) -> bool:
        entries = value if isinstance(value, dict) else self._entries(value)
        if entries is None or not entries.keys() >= self.required:
            return False
        members, extra = self.members, self.extra
        for key, item in entries.items():
            shape = members.get(key, extra)
            if shape is None or not (shape.test(item) or self._is_allowed_none(key, item)):
                return False
        return True

    def fits_container(self, value: Any) -> bool:
        return self._entries(value) is not None

    def tag_fits(self, value: Any) -> bool:
        """Whether the `Literal` keys match. They tell which member of a union the value was meant to be."""
        entries = self._entries(value)
        tags = {key: shape for key, shape in self.members.items() if isinstance(shape, LiteralOf)}
        return all(shape.test(entries[key]) for key, shape in tags.items() if key in entries)

    def parts(self, value: Any, path: Path) -> Iterable[tuple[Path, Any, Shape]]:
        for key, item in self._entries(value).items():
            if not self._is_allowed_none(key, item):
                yield (*path, key), item, self.members.get(key) or self.extra or ANY

    def mismatch(self, value: Any, path: Path) -> ValidationError:
        entries = self._entries(value)
        if entries is not None:
            for key, item in entries.items():
                if self.extra is None and key not in self.members:
                    return unknown_name(self.name, self.members, (*path, key), item)
            if missing := sorted(self.required - entries.keys()):
                return missing_names(self.name, missing, path, "mark the key NotRequired")
        return super().mismatch(value, path)

    def child(self, key: Any, value: Any, path: Path) -> Shape:
        shape = self.members.get(key, self.extra)
        if shape is None:
            raise unknown_name(self.name, self.members, path, value)
        return shape


class LiteralOf(Shape):
    """A `Literal`. `True` is not `1` here."""

    def __init__(self, name: str, values: tuple[Any, ...]) -> None:
        kinds = {type(value) for value in values}
        allowed = {(type(value), value) for value in values}
        super().__init__(name, lambda value: type(value) in kinds and (type(value), value) in allowed)
        self.values = values


class UnionOf(Shape):
    """A union. An alias is a union of one, filled in afterwards so that it can contain itself."""

    def __init__(self, name: str, members: list[Shape]) -> None:
        super().__init__(name, self._test)
        self.members = members

    def _test(self, value: Any) -> bool:
        for shape in self.members:  # noqa: SIM110 - twice as quick as any() over a generator
            if shape.test(value):
                return True
        return False

    @property
    def options(self) -> tuple[Shape, ...]:
        return tuple(option for member in self.members for option in member.options)

    def mismatch(self, value: Any, path: Path) -> ValidationError:
        near = [shape for shape in self.options if shape.fits_container(value)]
        near = [shape for shape in near if not isinstance(shape, TypedDictOf) or shape.tag_fits(value)] or near
        return near[0].mismatch(value, path) if len(near) == 1 else super().mismatch(value, path)


def refusal(path: Path, value: object, reason: str, redacted: str | None = None) -> ValidationError:
    """`redacted` is the reason to store, where `reason` shows a value or quotes a user's exception, which may."""
    where = f"{show_path(path)} cannot take" if path else "Cannot take"
    error = ValidationError(f"{where} {show(value)}: {reason}", path=path, value=value)
    return redacting(error, f"{where} {show_type(value)}: {redacted or reason}")


def unknown_name(owner: str, names: Iterable[str], path: Path, value: object) -> ValidationError:
    """The error for the last step of `path`, which is not among `names`."""
    known = list(names)
    remedy = suggest(path[-1], known) or f" Its fields are: {', '.join(known) or 'none'}."
    return refusal(path, value, f"{owner} has no field {path[-1]!r}.{remedy}")


def missing_names(owner: str, names: list[str], path: Path, otherwise: str = "declare a default") -> ValidationError:
    listed = ", ".join(repr(show_path((*path, name))) for name in names)
    return ValidationError(f"{owner} requires {listed}. Give a value for it, or {otherwise}.", path=(*path, names[0]))


def wrong_container(kind: str, old: Any, new: Any, path: Path) -> ValidationError:
    reason = f"its reducer needs a {kind}, but it holds {{}}. Use ag.overwrite to replace that."
    return refusal(path, new, reason.format(show(old)), reason.format(show_type(old)))


def misplaced(marker: Marker, path: Path) -> ValidationError:
    if isinstance(marker, Remove):
        return refusal(path, marker, "ag.remove(id) works only as an item for a field whose reducer is ag.upsert.")
    name = "ag.overwrite" if isinstance(marker, Overwrite) else "ag.DELETE"
    return refusal(path, marker, f"{name} works only on a whole field, or on a key under ag.merge or ag.deep_merge.")


def too_deep() -> ValidationError:
    """The error for a type test that ran out of stack."""
    return ValidationError("A value contains itself, or nests too deeply to be checked. Flatten it.")
