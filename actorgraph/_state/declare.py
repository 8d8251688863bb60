"""Declare state classes, their fields and their channels."""

import contextlib
import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, TypeVar, dataclass_transform, overload

import attrs

from actorgraph._errors import GraphError
from actorgraph._state import options
from actorgraph._state.compile import Declaration
from actorgraph._state.models import is_state_model
from actorgraph._state.options import FieldOptions, StateOptions, Validator, takes
from actorgraph._types.hints import Unresolved, defining_frames, own_annotations
from actorgraph._values.display import name_of
from actorgraph._values.freeze import MAX_NESTING
from actorgraph._values.updates import ABSENT

T = TypeVar("T")


def field(
    *,
    default: Any = ABSENT,
    factory: Callable[[], Any] | None = None,
    reducer: Callable[..., Any] | None = None,
    validator: Validator | Sequence[Validator] | None = None,
    on_conflict: Literal["error", "last"] | None = None,
    opaque: bool = False,
    live: bool = False,
    input: bool = True,
    output: bool = True,
) -> Any:
    """Declare a field of a state class, or of any other state inside `Annotated`. Raises `GraphError` for a bad option.

    With no default, the field is required, unless a built-in reducer gives it an empty start. `on_conflict="last"`
    lets the later of two parallel writes win. An `opaque` value is not frozen, so nothing protects it. A `live`
    field is read at its newest by every branch, is reduced in commit order, never conflicts, and takes `ctx.commit`.
    The server takes no value for a field with `input=False`, and sends none for one with `output=False`.
    """
    if type(input) is not bool or type(output) is not bool:
        raise GraphError(f"input= and output= of a field are True or False, not {input!r} and {output!r}.")
    options.check_on_conflict(on_conflict)
    if factory is not None and default is not ABSENT:
        raise GraphError("A field has both a default and a factory. Keep one.")
    if factory is not None and not takes(factory, 0):
        raise GraphError(
            f"The factory {name_of(factory)} must be a function of no arguments. For a value use default=."
        )
    validators = tuple(validator) if isinstance(validator, Sequence) else () if validator is None else (validator,)
    for each in validators:
        if not takes(each, 3) or inspect.iscoroutinefunction(each):
            raise GraphError(f"The validator {name_of(each)} must be a plain function of (state, attribute, value).")
    return FieldOptions(
        default, factory, reducer, validators, on_conflict, opaque, live=live, input=input, output=output
    )


def channel() -> Any:
    """Declare a field whose type is another state class as a channel: its fields are updated one by one."""
    return FieldOptions(channel=True)


@attrs.frozen(repr=False)
class _InRange:
    low: Any
    high: Any

    def __call__(self, state: object, attribute: object, value: Any) -> None:
        if value is not None and not self.low <= value <= self.high:
            raise ValueError(f"it must be from {self.low!r} to {self.high!r}.")

    def __repr__(self) -> str:
        return f"in_range({self.low!r}, {self.high!r})"


def in_range(low: Any, high: Any) -> Validator:
    """A validator for `low <= value <= high`. None passes, where the field's type allows it."""
    if not low <= high:
        raise GraphError(f"in_range({low!r}, {high!r}) is empty. Give the lower bound first.")
    return _InRange(low, high)


@overload
def state(cls: type[T], /) -> type[T]: ...
@overload
def state(
    *,
    check: Callable[[Any], object] | None = None,
    version: int = 1,
    migrations: Mapping[int, Any] | None = None,
    max_nesting: int = MAX_NESTING,
) -> Callable[[type[T]], type[T]]: ...
@dataclass_transform(kw_only_default=True, frozen_default=True)
def state(
    cls: type[T] | None = None,
    /,
    *,
    check: Callable[[Any], object] | None = None,
    version: int = 1,
    migrations: Mapping[int, Any] | None = None,
    max_nesting: int = MAX_NESTING,
) -> Any:
    """Make a frozen, keyword-only attrs class whose instances are states. Raises `GraphError` for a fault in it.

    `check(state)` holds rules across fields; it refuses a state by raising or by returning a false value other
    than None. A pydantic model or a dataclass needs this decorator only to be given options, and stays as it is.
    """
    options.check_nesting(max_nesting)
    if check is not None and (not takes(check, 1) or inspect.iscoroutinefunction(check)):
        raise GraphError(f"The check {name_of(check)} must be a plain function of (state).")
    if type(version) is not int or version < 1:
        raise GraphError(f"version must be a whole number, at least 1, not {version!r}.")
    steps = options.checked_migrations(migrations, version)

    def decorate(cls: Any) -> Any:
        if is_state_model(cls) and (check or version > 1 or max_nesting != MAX_NESTING):
            inherited = getattr(cls, "__ag_options__", StateOptions()).checks
            cls.__ag_options__ = StateOptions((*inherited, *filter(None, [check])), version, steps, max_nesting)
            return cls
        specs, checks = _make_class(cls)
        checks += (check,) if check else ()
        frames = tuple(defining_frames(cls))
        cls.__ag_state__ = Declaration(cls, cls, StateOptions(checks, version, steps, max_nesting), specs, frames)
        with contextlib.suppress(Unresolved):  # a forward reference: tried again at first use
            cls.__ag_state__.schema()
        return cls

    return decorate if cls is None else decorate(cls)


def _make_class(cls: Any) -> tuple[dict[str, FieldOptions], tuple[Any, ...]]:
    """Turn `cls` into an attrs class, in place. Returns its fields, and the checks that it inherits."""
    _check_class(cls)
    for name in own_annotations(cls):
        spec = vars(cls).get(name)
        if isinstance(spec, FieldOptions):
            default = attrs.NOTHING if spec.default is ABSENT else spec.default
            made = attrs.field(default=default, factory=spec.factory, alias=name, metadata={FieldOptions: spec})
            setattr(cls, name, made)
    # No slots: copying one dict is the quickest way to make the next state.
    attrs.frozen(cls, slots=False, kw_only=True, init=False, auto_attribs=True, field_transformer=_keep_names)
    cls.__init__, cls.__setattr__, cls.__delattr__ = _init, _refuse, _refuse
    # A deep copy would hold plain lists, inside a class that `freeze` trusts.
    cls.__deepcopy__ = lambda self, memo: self
    bases = [vars(base)["__ag_state__"] for base in reversed(cls.__mro__[1:]) if "__ag_state__" in vars(base)]
    checks = tuple(dict.fromkeys(check for base in bases for check in base.options.checks))
    return {attribute.name: _spec(cls, attribute) for attribute in attrs.fields(cls)}, checks


def _keep_names(cls: type, attributes: list[Any]) -> list[Any]:
    """attrs would drop the leading underscore of a name for the constructor, but updates use the name itself."""
    return [attribute.evolve(alias=attribute.name) for attribute in attributes]


def _check_class(cls: Any) -> None:
    if not isinstance(cls, type):
        raise GraphError(f"@ag.state decorates a class, not {cls!r}. Give its options by name.")
    problems = []
    if issubclass(cls, dict | tuple) or {"__attrs_attrs__", "__dataclass_fields__", "model_config"} & set(vars(cls)):
        problems.append("is already a record of another kind. Use @ag.state alone, on a plain class.")
        problems[-1] += " A pydantic model or a dataclass is a state without it." * is_state_model(cls)
    for name, member in vars(cls).items():
        if isinstance(member, FieldOptions) and name not in own_annotations(cls):
            problems.append(f"has no type for {name!r}. Annotate it, as in `{name}: int = ...`.")
        elif name in ("__init__", "__attrs_post_init__", "__post_init__", "__setattr__", "__slots__"):
            problems.append(f"defines {name}, which updates would bypass. Use a factory, a validator or check=.")
        elif isinstance(member, functools.cached_property):
            problems.append(f"caches {name!r}, which would go stale in later states. Use @property.")
    if problems:
        raise GraphError(*(f"{cls.__name__} {problem}" for problem in problems))


def _spec(cls: type, attribute: Any) -> FieldOptions:
    """The options of a field, which may also have been declared with a bare default or with `attrs.field`."""
    if FieldOptions in attribute.metadata:
        found: FieldOptions = attribute.metadata[FieldOptions]
        return found
    default, validators = attribute.default, (attribute.validator,) if attribute.validator else ()
    if attribute.converter or getattr(default, "takes_self", False) or type(default).__module__ == "dataclasses":
        raise GraphError(
            f"{cls.__name__}.{attribute.name} uses an option that updates would bypass. Use ag.field(...)."
        )
    if isinstance(default, attrs.Factory):  # type: ignore[arg-type]
        return FieldOptions(factory=default.factory, validators=validators)
    return FieldOptions(ABSENT if default is attrs.NOTHING else default, validators=validators)


def _init(self: Any, /, **values: Any) -> None:
    if self.__dict__:
        _refuse(self, "__init__")
    type(self).__ag_state__.schema().build(values, (), into=self)


def _refuse(self: object, name: str, value: object = None) -> None:
    error = attrs.exceptions.FrozenInstanceError()
    message = f"{type(self).__name__} is read-only. Return an update instead, such as {{{name!r}: value}}."
    AttributeError.__init__(error, message)  # older attrs hides `args`, so assigning to it leaves str(error) empty
    raise error
