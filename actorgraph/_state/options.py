"""The options that a state class and its fields are declared with, and checks of them."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any, Literal

import attrs

from actorgraph._errors import GraphError
from actorgraph._values.display import show
from actorgraph._values.freeze import MAX_NESTING
from actorgraph._values.updates import ABSENT

Validator = Callable[[Any, Any, Any], object]


@attrs.frozen(eq=False)
class FieldOptions:
    """The arguments of `ag.field` or `ag.channel`."""

    default: Any = ABSENT
    factory: Callable[[], Any] | None = None
    reducer: Any = None
    validators: tuple[Validator, ...] = ()
    on_conflict: str | None = None
    opaque: bool = False
    channel: bool = False
    live: bool = False
    input: bool = True
    output: bool = True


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


@attrs.frozen(repr=False)
class Migration:
    """One step of a migration. `names` are dotted; `argument` is the default to add, or the transform function."""

    action: Literal["add", "rename", "transform", "drop"]
    names: tuple[str, ...]
    argument: Any = None

    def __attrs_post_init__(self) -> None:
        if not all(isinstance(name, str) and all(name.split(".")) for name in self.names):
            raise GraphError(f"{self!r} needs the name of a field, such as 'notes' or 'routing.next_agent'.")

    def __repr__(self) -> str:
        return f"{self.action}_field({', '.join(map(repr, self.names))})"


def checked_migrations(migrations: object, version: int) -> dict[int, tuple[Migration, ...]]:
    """A copy of the `migrations=` argument. Raises `GraphError` if it is malformed."""
    if migrations is None:
        return {}
    if not isinstance(migrations, Mapping):
        raise GraphError(
            f"migrations must map old versions to lists of steps, as {{1: [...]}}, not {show(migrations)}."
        )
    for old, steps in migrations.items():
        if type(old) is not int or not 1 <= old < version:
            raise GraphError(
                f"migrations has the key {old!r}, but the version is {version}. Each key is the older version that "
                "its steps start from, as in version=2, migrations={1: [...]}."
            )
        if not isinstance(steps, list | tuple) or not all(isinstance(step, Migration) for step in steps):
            raise GraphError(
                f"migrations[{old}] must be a list of ag.add_field, ag.rename_field, ag.transform_field and "
                f"ag.drop_field steps, not {show(steps)}."
            )
    return {old: tuple(steps) for old, steps in migrations.items()}
