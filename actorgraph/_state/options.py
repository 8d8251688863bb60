"""The options that a state class and its fields are declared with, and checks of them."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any

import attrs

from actorgraph._errors import GraphError
from actorgraph._values.freeze import MAX_NESTING
from actorgraph._values.updates import ABSENT

Validator = Callable[[Any, Any, Any], object]


@attrs.frozen(eq=False)
class Spec:
    """The arguments of `ag.field` or `ag.channel`."""

    default: Any = ABSENT
    factory: Callable[[], Any] | None = None
    reducer: Any = None
    validators: tuple[Validator, ...] = ()
    on_conflict: str | None = None
    opaque: bool = False
    channel: bool = False


@attrs.frozen(eq=False)
class StateOptions:
    """The arguments of `ag.state`. `checks` includes those of base classes. A TypedDict has the defaults."""

    checks: tuple[Callable[[Any], object], ...] = ()
    version: int = 1
    migrations: Mapping[int, Any] = attrs.field(factory=dict)
    max_nesting: int = MAX_NESTING


def takes(function: Any, count: int) -> bool:
    """Whether `function` can be called with this many arguments, as far as its signature tells."""
    try:
        inspect.signature(function).bind(*range(count))
    except TypeError:
        return False
    except ValueError:
        pass
    return True


def check_nesting(limit: object) -> None:
    if type(limit) is not int or limit < 1:
        raise GraphError(f"max_nesting must be a whole number, at least 1, not {limit!r}.")


def check_on_conflict(on_conflict: object) -> None:
    if on_conflict not in (None, "error", "last"):
        raise GraphError(f"on_conflict must be 'error' or 'last', not {on_conflict!r}.")
