"""Nurseries wrap even a single error in a group. The library's own nurseries must not show in that way."""

from types import TracebackType


class ungrouped:
    """Around one nursery: re-raise its only error as itself."""

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, group: BaseException | None, traceback: TracebackType | None) -> None:
        if isinstance(group, BaseExceptionGroup) and len(group.exceptions) == 1:
            error = group.exceptions[0]
            context = error.__context__
            try:
                raise error
            finally:
                # Raising here would make the group the error's context.
                error.__context__ = context
