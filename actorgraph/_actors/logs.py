"""structlog, imported only once the application has done so or asks for `ctx.log`.

structlog prints until it is configured, so the library's own lines wait for that. They carry no state values,
which also rules out exception messages.
"""

import sys
from collections.abc import Mapping
from contextvars import Context
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from structlog.typing import FilteringBoundLogger


def is_configured() -> bool:
    structlog = sys.modules.get("structlog")
    return structlog is not None and bool(structlog.is_configured())


def logger(bindings: Mapping[str, Any]) -> "FilteringBoundLogger":
    import structlog

    bound: FilteringBoundLogger = structlog.get_logger("actorgraph").bind(**bindings)
    return bound


def with_bindings(context: Context, bindings: Mapping[str, Any]) -> Context:
    """A context in which the application's own loggers carry the bindings too."""
    context = context.copy()
    context.run(sys.modules["structlog"].contextvars.bind_contextvars, **bindings)
    return context


def is_imported() -> bool:
    return "structlog" in sys.modules
