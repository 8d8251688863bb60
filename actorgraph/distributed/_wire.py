"""Options, questions and errors as JSON, between a client and a worker."""

from collections.abc import Callable, Mapping
from functools import cache
from typing import Any

import attrs

import actorgraph as ag
from actorgraph._errors import BadType, redacted, redacting
from actorgraph.distributed._internals import check_options, classes_of, decode, encode, freeze, stored_input, to_json

_BUILT_IN = {"TypeError": TypeError, "ValueError": ValueError}
_DETAILS = ("node", "within", "path", "value", "field", "nodes", "problems", "retry_after")


def dump_options(app: ag.App[Any], options: Mapping[str, Any]) -> dict[str, Any]:
    given = {name: value for name, value in options.items() if value is not None}
    for name in sorted(given.keys() - set(stored_input.STORED_OPTIONS)):
        remedy = " Give it to run_worker." if name == "deps" else ""
        raise BadType(f"A run on a fleet has no option {name!r}.{remedy}")
    check_options(given)
    return stored_input.dump_options(classes_of(app), given)


def load_options(app: ag.App[Any], data: Mapping[str, Any]) -> dict[str, Any]:
    return stored_input.load_options(classes_of(app), data)


def dump_question(app: ag.App[Any], question: ag.Question) -> dict[str, Any]:
    try:
        payload = encode(app, question.payload, "payload")
    except ag.ValidationError:  # Only the node's `expect=` names its class, and the client does not run the node.
        payload = encode(app, freeze(to_json(question.payload)), "payload")
    return {**attrs.asdict(question, recurse=False), "payload": payload, "schema": to_json(question.schema)}


def load_question(app: ag.App[Any] | None, data: Mapping[str, Any]) -> ag.Question:
    payload, schema = decode(app, data["payload"]), freeze(data.get("schema"))
    return ag.Question(**{**data, "payload": payload, "path": tuple(data["path"]), "schema": schema})


def dump_error(error: Exception) -> dict[str, Any]:
    known = [cls for cls in type(error).__mro__ if _class_named(cls.__name__) is cls]
    details = {name: getattr(error, name) for name in _DETAILS if hasattr(error, name)} if known else {}
    try:
        details = to_json(details)
    except ValueError:
        details = to_json({**details, "value": None})
    return {
        "classes": [cls.__name__ for cls in known if not any(cls in other.__mro__[1:] for other in known)],
        "message": Exception.__str__(error) if known else f"{type(error).__name__}: {error}",
        "redacted": redacted(error, Exception.__str__(error)) if isinstance(error, ag.Error) else None,
        "details": details,
    }


def dump_failure(error: ag.RunError) -> dict[str, Any]:
    """The error that ended a run. As in a thread's own `error`, a refused value is left out, since it may be secret."""
    dumped = dump_error(error)
    dumped["details"].pop("value", None)
    return {**dumped, "message": redacted(error, dumped["message"])}


def stored_error(text: str | None) -> dict[str, Any]:
    """All that a failed thread keeps of its error is one line of text."""
    name, _, message = (text or "").partition(": ")
    if not _class_named(name):  # `redact` may have rewritten all of it.
        name, message = "RunError", text or ""
    return {"classes": [name], "message": message, "details": {}}


def redact_error(dumped: Mapping[str, Any], redact: Callable[[str], str]) -> dict[str, Any]:
    """The details that repeat what the text says are left out, or rewritten too."""
    details = {name: value for name, value in dumped["details"].items() if name != "value"}
    if "problems" in details:
        details["problems"] = list(map(redact, details["problems"]))
    texts = {key: redact(dumped[key]) for key in ("message", "redacted") if dumped.get(key) is not None}
    return {**dumped, **texts, "details": details}


def load_error(data: Mapping[str, Any]) -> Exception:
    cls = _class_of(tuple(data["classes"]))
    error = cls.__new__(cls, data["message"])
    if isinstance(error, ag.RunError):
        ag.RunError.__init__(error, data["message"])
        vars(error).update(dict.fromkeys(("path", "nodes"), ()), value=None, field=None)
    if isinstance(error, ag.Error) and data.get("redacted"):
        redacting(error, data["redacted"])
    for name in data["details"].keys() & _DETAILS:
        value = data["details"][name]
        setattr(error, name, tuple(value) if isinstance(value, list) and name != "value" else value)
    return error


def _class_named(name: str) -> type[Exception] | None:
    cls = _BUILT_IN.get(name) or getattr(ag, name, None)
    return cls if isinstance(cls, type) and issubclass(cls, Exception) else None


@cache
def _class_of(names: tuple[str, ...]) -> type[Exception]:
    """The error class with these bases. There can be two: a host raises one that is both busy and unfinished."""
    bases = tuple(filter(None, map(_class_named, names))) or (ag.Error,)
    return bases[0] if len(bases) == 1 else type(bases[0].__name__, bases, {})
