"""Upgrade a stored state to the schema that is declared now."""

import contextlib
import hashlib
import inspect
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from actorgraph._codec.classes import Classes
from actorgraph._codec.reachable import description
from actorgraph._codec.reshape import steps_since
from actorgraph._codec.restore import Restorer
from actorgraph._errors import GraphError, MigrationError, ValidationError
from actorgraph._state.options import Migration, takes
from actorgraph._state.schema import Schema
from actorgraph._types.shapes import ANY


def add_field(name: str, *, default: Any) -> Migration:
    """A migration step that gives stored states this value for a field, unless they have one.

    As in every step, the name may be dotted to reach into a channel; a malformed one raises `GraphError`.
    """
    return Migration("add", (name,), default)


def rename_field(old: str, new: str) -> Migration:
    """A migration step that moves a value. Loading raises `MigrationError` if `old` is not stored, or `new` is."""
    return Migration("rename", (old, new))


def transform_field(name: str, fn: Callable[[Any], Any]) -> Migration:
    """A migration step that replaces a value with `fn(value)`, which gets and returns plain, mutable data.

    `fn` may run on every load, so it should be quick and pure. If it raises, loading raises `MigrationError`.
    """
    if not callable(fn) or not takes(fn, 1) or inspect.iscoroutinefunction(fn):
        raise GraphError(f"transform_field({name!r}) needs a plain function of (value), not {fn!r}.")
    return Migration("transform", (name,), fn)


def drop_field(name: str) -> Migration:
    """A migration step that discards a field, if it is stored."""
    return Migration("drop", (name,))


def signature(schema: Schema) -> str:
    """A digest of the declared shape. While it is unchanged, stored values fit the schema as they are."""
    return hashlib.sha256(description(schema).encode("utf-8", "surrogatepass")).hexdigest()[:16]


def upgrade(stored: Mapping[str, Any], stored_version: int, schema: Schema, classes: Classes) -> Any:
    """The state of `schema` for one that was read with `plain="named"`. Raises `MigrationError`.

    Validators run only on the fields that steps wrote.
    """
    with _as_migration_error():
        return Restorer(classes).state(stored, stored_version, schema, ())


def restore(stored: Any, classes: Classes) -> Any:
    """Any other value that was read with `plain="named"`, built, with the states in it upgraded."""
    with _as_migration_error():
        return Restorer(classes).value(stored, ANY, ())


def touched(schema: Schema, stored_version: int) -> set[str]:
    """The top-level fields that the steps since this version rename (from or to), transform or drop."""
    steps = (step for _, step in steps_since(schema, stored_version) if step.action != "add")
    return {name.partition(".")[0] for step in steps for name in step.names}


@contextlib.contextmanager
def _as_migration_error() -> Iterator[None]:
    try:
        yield
    except MigrationError as error:
        raise MigrationError(str(error)) from error.__cause__
    except Exception as error:  # a class's own default factory, hash or comparison may raise anything
        said = str(error) if isinstance(error, ValidationError) else f"{error!r}."
        raise MigrationError(
            f"A stored value no longer fits: {said} To convert stored values, raise the state's version and add "
            "ag.transform_field to its migrations."
        ) from error
