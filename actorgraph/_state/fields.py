"""One field: as it is declared, and compiled."""

import inspect
import operator
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

import attrs

from actorgraph._errors import GraphError, ValidationError
from actorgraph._state.merge import conform_maps
from actorgraph._state.reducers import Reducer, add, deep_merge, gather, replace, step_for
from actorgraph._state.sites import Applied, Site, Step
from actorgraph._state.upsert import Index
from actorgraph._types.containers import LISTS, conform, empty, fit, holders
from actorgraph._types.errors import misplaced, refusal
from actorgraph._types.shapes import ANY, Shape
from actorgraph._types.structure import build
from actorgraph._values.display import name_of
from actorgraph._values.paths import Path
from actorgraph._values.scalars import scalar_of
from actorgraph._values.updates import ABSENT, DELETE, Overwrite

if TYPE_CHECKING:
    from actorgraph._state.schema import Schema

Validator = Callable[[Any, Any, Any], object]


@attrs.frozen(eq=False)
class Spec:
    """What `field` or `channel` was told."""

    default: Any = ABSENT
    factory: Callable[[], Any] | None = None
    reducer: Any = None
    validators: tuple[Validator, ...] = ()
    on_conflict: str | None = None
    opaque: bool = False
    channel: bool = False


def takes(function: Any, count: int) -> bool:
    """Whether `function` can be called with this many arguments, as far as its signature tells."""
    try:
        inspect.signature(function).bind(*range(count))
    except TypeError:
        return False
    except ValueError:
        pass
    return True


def check_on_conflict(on_conflict: object) -> None:
    if on_conflict not in (None, "error", "last"):
        raise GraphError(f"on_conflict must be 'error' or 'last', not {on_conflict!r}.")


class Field:
    """A compiled field. In a schemaless state one of these serves every key."""

    def __init__(self, name: str, type: Any, reducer: Any, spec: Spec, site: Site, channel: "Schema | None") -> None:
        self.name, self.type, self.reducer, self.channel = name, type, reducer, channel
        self.site, self.opaque, self.validators = site, site.opaque, spec.validators
        self.attribute: Any = None
        self.required = False
        self._check_reducer()
        self.step: Step = channel.step if channel else step_for(reducer, site)
        # The classes of value that `Schema.step` may write itself, with nothing to freeze, check or reduce.
        self.direct = site.shape.scalars if reducer is replace and channel is None else frozenset()
        self._factory = spec.factory
        # The default, unless it has to be made each time.
        self.constant = ABSENT if spec.factory else self._constant_default(spec.default)

    @property
    def has_default(self) -> bool:
        return self._factory is not None or self.constant is not ABSENT

    def default(self, path: Path) -> Any:
        """The starting value, or ABSENT."""
        if self._factory is None:
            return self.constant
        try:
            value = self._factory()
        except ValidationError:
            raise
        except Exception as error:
            raise refusal(path, None, f"its factory {name_of(self._factory)} raised {error!r}.") from error
        return self.settle(value, path)

    def settle(self, value: Any, path: Path, *, from_json: bool = False) -> Any:
        """Make a whole value of this field, with no reducer: frozen, checked and in the promised container."""
        site, shape = self.site, self.site.shape
        if self.channel is not None:
            return value if type(value) is self.channel.state_type else self.channel.build(value, path)
        if type(value) in shape.scalars:
            return value
        value = site.admit(value, path)
        if from_json and not shape.test(value):
            value = site.admit(build(value, shape, path), path)
        elif not from_json and self.reducer is replace:
            value = fit(value, shape, path)
        elif not from_json:
            value = shape.check(self._conform(value, path), path)
        return value if self.reducer is replace else self._conform(value, path)

    def _conform(self, value: Any, path: Path) -> Any:
        """Move a whole value into the containers that the reducer would have given it."""
        shape, reducer = self.site.shape, self.reducer
        if reducer is deep_merge and not self.opaque:
            return conform_maps(value, shape, path=path)
        if isinstance(reducer, Reducer) and reducer.name == "upsert" and isinstance(value, (*LISTS, tuple)):
            Index(value, reducer.argument, path)
        if shape is ANY and not self._accumulates(value):
            return value
        return value if self.opaque and not isinstance(reducer, Reducer) else conform(value, shape)

    def _accumulates(self, value: Any) -> bool:
        """Whether the reducer would add to this value, in a field of any type."""
        found = "list" if isinstance(value, LISTS) else "map" if isinstance(value, Mapping) else "set"
        if self.reducer is operator.add or self.reducer is operator.or_:
            return (found == "list") is (self.reducer is operator.add)
        return isinstance(self.reducer, Reducer) and self.reducer.kind == found

    def mark(self, old: Any, marker: Any, path: Path, out: Applied) -> tuple[Any, Any]:
        """The step for `overwrite` and `DELETE`."""
        if type(marker) is Overwrite:
            value = self.settle(marker.value, path)
            marker = Overwrite(value)
        elif marker is not DELETE:
            raise misplaced(marker, path)
        elif self.required:
            raise refusal(path, marker, "it has no default to go back to. Give it a value, or declare a default.")
        else:
            value = self.default(path)
        if self.races:
            out.places.append(path)
        out.gathered += [(where, None) for where in self._gathering(path)]
        if value is not ABSENT:
            return self.site.note(old, value, path, out), marker
        if old is not ABSENT:
            out.effect.append(("remove", path, old, None))
        return ABSENT, marker

    @property
    def races(self) -> bool:
        inner = self.channel.fields if self.channel else None
        return any(field.races for field in inner.values()) if inner else self.site.races

    def _gathering(self, path: Path) -> list[Path]:
        """The `gather` fields that a write of this whole field replaces: itself, or those in its channel."""
        if self.channel is None or self.channel.fields is None:
            return [path] if self.reducer is gather or self.reducer is operator.add else []
        return [where for name, field in self.channel.fields.items() for where in field._gathering((*path, name))]

    def validate(self, state: Any, value: Any, path: Path) -> None:
        for validator in self.validators:
            try:
                verdict = validator(state, self.attribute, value)
            except Exception as error:
                said = str(error.args[0] if error.args else repr(error))[:300]
                reason = f"the validator {name_of(validator)} refused it"
                raise refusal(path, value, f"{reason}: {said}", f"{reason} with {type(error).__name__}.") from error
            if verdict is not None and _is_false(verdict):
                raise refusal(path, value, f"the validator {name_of(validator)} returned False.")

    def _check_reducer(self) -> None:
        reducer, shape = self.reducer, self.site.shape
        if not callable(reducer) or not takes(reducer, 2) or inspect.iscoroutinefunction(reducer):
            raise GraphError(f"The reducer {name_of(reducer)} must be a plain function of (old, new), or a built-in.")
        if isinstance(reducer, Reducer) and reducer.kind is not None:
            count = len(holders(shape, reducer.kind))
            if count == 0 or (count > 1 and reducer.kind != "map"):
                wanted = {"list": "list or Sequence", "map": "dict or Mapping", "set": "set or Set"}[reducer.kind]
                raise GraphError(f"{reducer} needs one {wanted} type, not {shape.name}. Change one or the other.")

    def _constant_default(self, default: Any) -> Any:
        path = (self.name,)
        if default is ABSENT and self.channel is not None:
            if not any(field.required for field in (self.channel.fields or {}).values()):
                self._factory = dict
            return ABSENT
        if default is ABSENT:  # a key of a schemaless state, which has no name here, is simply absent
            return ABSENT if not self.name else _start(self.reducer, self.site.shape)
        try:
            return self.settle(default, path)
        except ValidationError as error:
            raise GraphError(f"The default does not fit: {error}") from error


def _is_false(verdict: Any) -> bool:
    """Whether this is `False`, or NumPy booleans of which one is false. Other false values do not refuse."""
    is_numpy_bool = getattr(getattr(verdict, "dtype", None), "kind", None) == "b"
    return verdict is False or (is_numpy_bool and not verdict.all())


def _start(reducer: Any, shape: Shape) -> Any:
    """What an accumulating field with no default starts from, or ABSENT."""
    if not isinstance(reducer, Reducer) or (reducer.kind is None and reducer is not add):
        return ABSENT
    if reducer.kind is not None:
        return empty(shape, (reducer.kind,))
    if shape is ANY:
        return 0
    for option in shape.options:
        if option.cls is not None and (scalar := scalar_of(option.cls)) and scalar.sums and option.cls is scalar.cls:
            return option.cls()
    return empty(shape, ("list",))
