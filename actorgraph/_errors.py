"""The error types, which all derive from `Error`, and help with finding and wording errors."""

from collections.abc import Hashable, Iterable, Sequence
from typing import Any, TypeVar

E = TypeVar("E", bound="Error")


class Error(Exception):
    """The base of every error that actorgraph raises."""

    _redacted: str | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        # The default calls the class with `args` alone, which loses keyword-only details.
        return Exception.__new__, (type(self), *self.args), self.__dict__


# Misuse of a call raises these three, which users catch as the built-in type or as `Error`.


class BadValue(Error, ValueError):
    """An argument has an unusable value."""


class BadType(Error, TypeError):
    """An argument is of the wrong type."""


class BadCall(Error, RuntimeError):
    """A call was made at the wrong time or from the wrong place."""


class GraphError(Error):
    """A graph or a schema is declared wrongly. `problems` lists each fault with its remedy."""

    def __init__(self, *problems: str) -> None:
        self.problems: tuple[str, ...] = problems
        listed = "".join(f"\n  - {problem}" for problem in problems)
        super().__init__(problems[0] if len(problems) == 1 else f"The graph has {len(problems)} problems:{listed}")


class RunError(Error):
    """A run failed, or a value was refused.

    `node` is where, `within` the subgraph nodes around it, `state` the last committed state, `report` the record
    of its turns, and `others` the failures that happened at the same moment. Outside a run, as from `apply`, those
    not known are None.
    """

    def __init__(self, message: str, *, node: str | None = None) -> None:
        super().__init__(message)
        self.node = node
        self.within: tuple[str, ...] = ()
        self.state: Any = None
        self.report: Any = None
        self.others: tuple[RunError, ...] = ()


class NodeError(RunError):
    """A node raised, timed out or returned something that is no update. `__cause__` is its exception."""


class ValidationError(RunError):
    """A value was refused, and nothing was applied. `path` locates `value` in the state or payload."""

    def __init__(
        self, problem: str, *, path: Sequence[Hashable] = (), value: Any = None, node: str | None = None
    ) -> None:
        super().__init__(problem, node=node)
        self.path: tuple[Hashable, ...] = tuple(path)
        self.value = value

    def __str__(self) -> str:
        # Lower layers raise without knowing the node; whoever knows it fills it in.
        return super().__str__() if self.node is None else f"From {self.node!r}: {super().__str__()}"


class ConflictError(RunError):
    """Two turns wrote one place and neither follows from the other. The second write was not applied."""

    def __init__(self, message: str, *, field: str, path: Sequence[Hashable], nodes: tuple[str, str]) -> None:
        super().__init__(message, node=nodes[1])
        self.field = field
        self.path: tuple[Hashable, ...] = tuple(path)
        self.nodes = nodes


class RoutingError(RunError):
    """A router, a `goto` or an outside message named no usable destination."""


class StepLimitError(RunError):
    """A run went past `max_steps` or `max_pending`."""


class RunEnded(Error):
    """The run or keeper has stopped and takes no more messages."""


class Lagged(Error):
    """A subscriber fell too far behind and was dropped. The run is unaffected."""


class AnswerError(Error):
    """An answer is unknown, used, late or invalid. Nothing changed."""


class Expired(Error):
    """Raised inside a turn whose question was not answered in time."""


class StoreError(Error):
    """A store is unreachable, damaged or misconfigured, or refused a write."""


class MigrationError(StoreError):
    """Stored data does not match this schema or graph. It is left as it was."""


class ThreadNotFound(Error):
    """The store has no thread with this id."""


class ThreadUnfinished(Error):
    """The thread is paused, failed or stopped, so it takes no new input unless told to discard its work."""


class ThreadBusy(Error):
    """Another run holds the thread. `retry_after` is the number of seconds after which its lease may lapse."""

    def __init__(self, message: str, *, retry_after: float) -> None:
        super().__init__(message)
        self.retry_after = retry_after


def redacting(error: E, message: str) -> E:
    """Give an error whose message shows a value a second `message` that does not, for `redacted` to use."""
    error._redacted = message
    return error


def redacted(error: BaseException, text: str | None = None) -> str:
    """An error's message without the values that actorgraph or pydantic refused, since one may be a secret.

    Where the message quotes the error that caused it, the quotation is redacted too. `text` is the message to
    redact, if that is not `str(error)`.
    """
    text = str(error) if text is None else text
    seen: set[int] = set()
    link: BaseException | None = error
    while link is not None and id(link) not in seen:
        seen.add(id(link))
        if isinstance(link, Error) and link._redacted is not None:
            text = text.replace(repr(link), f"{type(link).__name__}({link._redacted!r})")
            text = text.replace(link.args[0], link._redacted)
        elif (problems := pydantic_problems(link)) is not None:
            text = text.replace(str(link), problems)
        link = link.__cause__ or link.__context__
    return text


def pydantic_problems(error: Any) -> str | None:
    """The place and kind of each problem in pydantic's error, whose own messages quote the input. None for others."""
    if not type(error).__module__.startswith("pydantic_core") or not hasattr(error, "errors"):
        return None
    problems = [
        f"{show_path(problem['loc']) or 'the value'}: {problem['type']}, got {type(problem['input']).__name__}"
        for problem in error.errors(include_url=False)[:10]
    ]
    return f"{error.title} refused {'; '.join(problems)}"


def show_path(path: Sequence[Hashable]) -> str:
    """Spell a path for a message: `('a', 'b', 0, 'x y')` is `a.b[0]['x y']`."""
    steps = (f".{step}" if isinstance(step, str) and step.isidentifier() else f"[{_step(step)}]" for step in path)
    return "".join(steps).removeprefix(".")


def _step(step: Hashable) -> str:
    try:
        return repr(step)
    except ValueError:  # an integer with too many digits to print
        return f"<{type(step).__name__}>"


def suggest(name: object, known: Iterable[object]) -> str:
    """A sentence that offers the closest known name, with a space before it, or nothing."""
    import difflib

    near = difflib.get_close_matches(str(name), [other for other in known if isinstance(other, str)], n=1)
    return f" Did you mean {near[0]!r}?" if near else ""


def is_count(value: Any, least: int = 1) -> bool:
    return type(value) is int and value >= least


def is_number(value: Any, least: float) -> bool:
    return type(value) in (int, float) and value >= least
