"""Nurseries wrap even a single error in a group. The library's own nurseries must not show in that way."""

from types import TracebackType
from typing import TypeVar, cast

import trio

E = TypeVar("E", Exception, BaseException)


class ungrouped:
    """Around one nursery: re-raise its only error as itself.

    Cancellation beside it does not count, since trio raises that again at the next wait. Nor do further requests
    to exit, as when several turns call `sys.exit`.
    """

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, group: BaseException | None, traceback: TracebackType | None) -> None:
        if not isinstance(group, BaseExceptionGroup):
            return
        errors = [error for error in group.exceptions if not isinstance(error, trio.Cancelled)] or group.exceptions[:1]
        if len(errors) == 1 or all(isinstance(error, (KeyboardInterrupt, SystemExit)) for error in errors):
            error = errors[0]
            context = error.__context__
            try:
                raise error
            finally:
                # Raising here would make the group the error's context.
                error.__context__ = context


def first_error(error: E) -> E:
    """The error itself, or the first in a group, however deeply that is nested."""
    return first_error(cast(E, error.exceptions[0])) if isinstance(error, BaseExceptionGroup) else error
