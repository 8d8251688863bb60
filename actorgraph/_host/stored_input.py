"""A run's input and options as JSON data, for a request that waits in the store: on a host and on a fleet."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import attrs

from actorgraph._actors.runner import LIMITS, refusing_input
from actorgraph._codec.classes import Classes
from actorgraph._codec.codec import Decoder, Encoder
from actorgraph._errors import ValidationError
from actorgraph._state.incoming import detach
from actorgraph._state.schema import Schema
from actorgraph._threads.journal import Every

STORED_OPTIONS = (*LIMITS, "metadata", "discard", "save")


def dump_input(schema: Schema, classes: Classes, input: Any) -> Any:
    """Raises `ValidationError` for what a thread could not store."""
    with refusing_input():
        try:
            return Encoder(classes).encode(detach(schema, input) if isinstance(input, Mapping) else input, ("input",))
        except ValidationError:
            # It may become storable in the declared types, as when a pydantic model converts what it is given.
            with suppress(ValidationError):
                return Encoder(classes).encode(schema.structure(input), ("input",))
            raise


def dump_options(classes: Classes, options: Mapping[str, Any]) -> dict[str, Any]:
    """Leaves out the options that cannot be stored, such as `deps`."""
    given = {name: options[name] for name in STORED_OPTIONS if options.get(name) is not None}
    if "save" in given:
        given["save"] = attrs.asdict(given["save"])
    return {name: Encoder(classes).encode(value, (name,)) for name, value in given.items()}


def load_options(classes: Classes, data: Mapping[str, Any]) -> dict[str, Any]:
    options = {name: Decoder(classes).decode(value) for name, value in data.items()}
    if "save" in options:
        options["save"] = Every(**options["save"])
    return options
