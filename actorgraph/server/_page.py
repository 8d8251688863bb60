"""The inspector page."""

import base64
import functools
import hashlib
import re
from importlib import resources

from starlette.responses import HTMLResponse


@functools.cache
def _load() -> tuple[str, str]:
    """The page, and a policy under which it can run its own script and reach this server, and nothing else."""
    page = resources.files("actorgraph.server").joinpath("inspector.html").read_text("utf-8")
    policy = (
        f"default-src 'none'; script-src {_hashes(page, 'script')}; style-src {_hashes(page, 'style')}; "
        "connect-src 'self'; img-src data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
    )
    return page, policy


def _hashes(page: str, tag: str) -> str:
    texts = re.findall(rf"<{tag}\b[^>]*>(.*?)</{tag}>", page, re.DOTALL)
    digests = [base64.b64encode(hashlib.sha256(text.encode()).digest()).decode() for text in texts]
    return " ".join(f"'sha256-{digest}'" for digest in digests) or "'none'"


def page_reply() -> HTMLResponse:
    page, policy = _load()
    headers = {
        "Content-Security-Policy": policy,
        "Cache-Control": "no-cache",
        "Referrer-Policy": "same-origin",
        "X-Content-Type-Options": "nosniff",
    }
    return HTMLResponse(page, headers=headers)
