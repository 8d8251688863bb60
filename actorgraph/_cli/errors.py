"""How the command ends when something is wrong."""

import contextlib
import os
import traceback

DONE, FAILED, USAGE, PAUSED = 0, 1, 2, 3
# As shells report them: 128 plus the number of the signal.
INTERRUPTED, PIPE_CLOSED = 130, 141

_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep
_MACHINERY = (_PACKAGE, contextlib.__file__, "<frozen importlib", "<attrs generated")
_LIBRARIES = tuple(os.sep + name for name in (f"trio{os.sep}_", f"outcome{os.sep}_", f"importlib{os.sep}__init__"))


class CommandError(Exception):
    """Ends the command with a message and an exit code. The traceback of `cause` is shown before the message."""

    def __init__(self, message: str, *, code: int = USAGE, cause: BaseException | None = None) -> None:
        super().__init__(message)
        self.code, self.cause = code, cause


def user_traceback(error: BaseException) -> str:
    """A traceback without the runtime's frames. It is empty if the user's code has no part in the error."""
    whole = traceback.TracebackException.from_exception(error)
    pending, involved = [whole], isinstance(error, SyntaxError)
    while pending:
        part = pending.pop()
        part.stack[:] = [frame for frame in part.stack if _is_users(frame.filename)]
        involved |= bool(part.stack)
        pending += filter(None, (part.__cause__, part.__context__, *(part.exceptions or ())))
    return "".join(whole.format()).rstrip("\n") if involved else ""


def _is_users(file: str) -> bool:
    return not (file.startswith(_MACHINERY) or any(part in file for part in _LIBRARIES))
