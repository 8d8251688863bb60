"""Graphs over HTTP: runs, threads, live streams and an inspector page."""

from importlib.util import find_spec

if _missing := [name for name in ("starlette", "sse_starlette", "hypercorn") if find_spec(name) is None]:
    raise ModuleNotFoundError(
        f"actorgraph.server needs {', '.join(_missing)}. Install the extra: pip install 'actorgraph[server]'",
        name=_missing[0],
    )

from actorgraph.server._app import Server, create_app
from actorgraph.server._serve import serve

__all__ = ["Server", "create_app", "serve"]
