"""The `redact=` of a store."""

import inspect
from collections.abc import Callable

from actorgraph._actors import logs
from actorgraph._actors.events import Redact
from actorgraph._errors import BadType
from actorgraph._state.options import takes

WITHHELD = "The text of this error is withheld, because redact"


def checked_redact(fn: Callable[[str], str] | None) -> Redact | None:
    """`fn` as a function that never raises. Where `fn` fails, none of the text gets through, nor that of its error."""
    if fn is None:
        return None
    if not callable(fn) or not takes(fn, 1) or inspect.iscoroutinefunction(fn):
        raise BadType(f"redact takes a plain function from an error's text to the text to keep, not {fn!r}.")

    def redact(text: str) -> str:
        try:
            result: object = fn(text)
            if isinstance(result, str):
                return str.__str__(result)
            problem = f"returned {type(result).__name__}, not str"
        except Exception as error:
            problem = f"raised {type(error).__name__}"
        if logs.is_configured():
            logs.logger({}).warning("redact failed", problem=problem)
        return f"{WITHHELD} {problem}."

    return redact
