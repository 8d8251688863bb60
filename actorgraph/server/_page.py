"""The inspector page, put together from the files in `inspector/`."""

import base64
import functools
import hashlib
from importlib import resources

from starlette.responses import HTMLResponse

# By folder. They become one script with one scope, and each uses only those before it.
_SCRIPTS = {
    "base": "dom values format throttle address wording api",
    "model": "records live changes thread tracks axis layout",
    "parts": "reader tree edits bars",
    "forms": "schema field fields submit start questions waits fork",
    "views": "graph turn timeline output history subgraphs result compare actions panels sidebar home main",
}


def _read(*path: str) -> str:
    return resources.files("actorgraph.server").joinpath("inspector", *path).read_text("utf-8")


@functools.cache
def _load() -> tuple[str, str]:
    """The page, and a policy under which it can run its own script and reach this server, and nothing else."""
    style = _read("style.css")
    script = "\n".join(_read(folder, f"{name}.js") for folder, names in _SCRIPTS.items() for name in names.split())
    page = _read("page.html").replace("/* style */", style).replace("/* script */", script)
    policy = (
        f"default-src 'none'; script-src {_hash(script)}; style-src {_hash(style)}; "
        "connect-src 'self'; img-src data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
        "require-trusted-types-for 'script'"
    )
    return page, policy


def _hash(text: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"


def page_reply() -> HTMLResponse:
    page, policy = _load()
    headers = {
        "Content-Security-Policy": policy,
        "Cache-Control": "no-cache",
        "Referrer-Policy": "same-origin",
        "X-Content-Type-Options": "nosniff",
    }
    return HTMLResponse(page, headers=headers)
