"""Running a field's validators and a class's checks, and wording their refusals."""

from collections.abc import Callable, Iterable
from typing import Any

import attrs

from actorgraph._errors import ValidationError, redacting
from actorgraph._state.options import Validator
from actorgraph._types.shapes import refusal
from actorgraph._values.display import name_of, show, show_type
from actorgraph._values.paths import Path
from actorgraph._values.updates import ABSENT


def attribute_for(cls: Any, name: str, declared: Any) -> Any:
    """What attrs validators expect as their second argument."""
    if attrs.has(cls):
        return attrs.fields_dict(cls)[name]
    (attribute,) = attrs.fields(attrs.make_class("holder", {"value": attrs.field(type=declared)}))
    return attribute.evolve(name=name, alias=name)


def run_validator(validator: Validator, state: Any, attribute: Any, value: Any, path: Path) -> None:
    try:
        verdict = validator(state, attribute, value)
    except Exception as error:
        said = str(error.args[0] if error.args else repr(error))[:300]
        reason = f"the validator {name_of(validator)} refused it"
        raise refusal(path, value, f"{reason}: {said}", f"{reason} with {type(error).__name__}.") from error
    if verdict is not None and _is_false(verdict):
        raise refusal(path, value, f"the validator {name_of(validator)} returned False.")


def _is_false(verdict: Any) -> bool:
    """Whether this is `False`, or NumPy booleans of which one is false. Other false values do not refuse."""
    is_numpy_bool = getattr(getattr(verdict, "dtype", None), "kind", None) == "b"
    return verdict is False or (is_numpy_bool and not verdict.all())


def run_check(
    check: Callable[[Any], object], state: Any, of: str, changed: Iterable[tuple[str, Any]], path: Path
) -> None:
    """`of` names the state in an error, which shows the `changed` fields."""
    what = f"The check {name_of(check)} refused {of}"
    try:
        verdict = check(state)
    except Exception as error:
        raise _check_failed(what, changed, repr(error), f"it raised {type(error).__name__}.", path) from error
    try:
        passed = verdict is None or bool(verdict)
    except Exception as error:
        why = f"it returned {show_type(verdict)}, which is neither true nor false. Return a bool, as .all() does."
        raise _check_failed(what, changed, why, why, path) from error
    if not passed:
        raise _check_failed(what, changed, f"it returned {verdict!r}.", "it returned a false value.", path)


def _check_failed(
    what: str, changed: Iterable[tuple[str, Any]], why: str, redacted: str, path: Path
) -> ValidationError:
    values = {name: value for name, value in changed if value is not ABSENT}
    error = ValidationError(f"{what} with {show(values)}: {why}", path=path, value=values)
    return redacting(error, f"{what} after a change to {', '.join(values) or 'its fields'}: {redacted}")
