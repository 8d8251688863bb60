"""The wording of the `ValidationError`s that several modules raise."""

from collections.abc import Iterable
from typing import Any

from actorgraph._errors import ValidationError, redacting, show_path, suggest
from actorgraph._values.display import show, show_type
from actorgraph._values.paths import Path
from actorgraph._values.updates import Marker, Overwrite, Remove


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
