"""The migration steps that a state class declares. The journal runs them."""

from collections.abc import Mapping
from typing import Any, Literal

import attrs

from actorgraph._errors import GraphError
from actorgraph._values.display import show


@attrs.frozen(repr=False)
class Migration:
    """One step. `names` are dotted; `argument` is the default to add or the function to transform with."""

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
