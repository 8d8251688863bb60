"""Who may ask: the checks of peer, `Host`, `Origin`, token and hook."""

import hmac
import inspect
import ipaddress
from collections.abc import Awaitable, Callable, Iterable
from typing import Literal, get_args
from urllib.parse import urlsplit

from starlette.requests import Request

from actorgraph._errors import BadType, BadValue
from actorgraph.server._replies import Refusal

ExtraAction = Literal["signal", "update", "fork", "frames"]
"""A hook that was written without these in mind may let them all through, so it is asked only about those listed."""
Action = Literal["list", "read", "run", "resume", "answer", "cancel", "delete", ExtraAction]
Authorize = Callable[[Request, str | None, str | None, Action], bool | Awaitable[bool]]

_PROXY_HEADERS = ("forwarded", "x-forwarded-for", "x-real-ip")


def is_loopback(name: str) -> bool:
    try:
        address = ipaddress.ip_address(name)
    except ValueError:
        return name.lower() == "localhost"
    return (getattr(address, "ipv4_mapped", None) or address).is_loopback


class Guard:
    """Each check raises a `Refusal`."""

    def __init__(
        self,
        token: str | None,
        authorize: Authorize | None,
        hosts: Iterable[str],
        origins: Iterable[str],
        extra_actions: Iterable[str],
    ) -> None:
        if token is not None and not (isinstance(token, str) and token and all("!" <= c <= "~" for c in token)):
            raise BadValue("token must be printable ASCII with no spaces, and not empty. Give None for no token.")
        if authorize is not None and not callable(authorize):
            raise BadType("authorize must be a function of (request, graph, thread, action), or None.")
        self._token, self._authorize = token, authorize
        self._hosts, self._origins = _lowered(hosts), _lowered(origins)
        self.is_open = token is None and authorize is None
        extra = {extra_actions} if isinstance(extra_actions, str) else set(extra_actions)
        for name in extra - set(get_args(ExtraAction)):
            raise BadValue(f"extra_actions takes any of {', '.join(get_args(ExtraAction))}, not {name!r}.")
        if extra and authorize is None:
            raise BadValue("extra_actions is for an authorize hook. With no hook all actions are allowed, so drop it.")
        self._switched_off = set(get_args(ExtraAction)) - extra
        if self.is_open and self._hosts:
            raise BadValue("allowed_hosts lets other machines in, so it needs a token or an authorize hook too.")

    def check_source(self, request: Request) -> None:
        """Keep out other machines while nothing tells clients apart, and other sites' pages always."""
        headers = request.headers
        remote = request.client is not None and not is_loopback(request.client.host)
        if self.is_open and (remote or any(name in headers for name in _PROXY_HEADERS)):
            raise Refusal(
                403, "forbidden", "This server answers only its own machine. Give it a token or an authorize hook."
            )
        host = headers.get("host", "").lower()
        if not self._takes_host(request, _name_in(host)):
            remedy = "a token" if self.is_open else "that name in allowed_hosts"
            message = f"The Host {host[:100]!r} is not this server's. Use localhost, or give the server {remedy}."
            raise Refusal(403, "bad_host", message)
        origin = headers.get("origin")
        if origin is not None and origin.lower() not in (f"http://{host}", f"https://{host}", *self._origins):
            message = (
                f"A page from {origin[:100]!r} may not use this server. Add that origin to allowed_origins, or if it "
                "is the server's own, have the proxy pass the Host header on."
            )
            raise Refusal(403, "bad_origin", message)

    def is_listed_origin(self, request: Request) -> bool:
        origin = request.headers.get("origin")
        return origin is not None and origin.lower() in self._origins

    def _takes_host(self, request: Request, name: str) -> bool:
        if is_loopback(name) or name in self._hosts:
            return True
        if self.is_open or self._hosts:
            return False
        # A page can point its own name at loopback. It has no token, but a hook may well trust it.
        arrived_at = request.scope.get("server")
        return self._token is not None or not (arrived_at and is_loopback(arrived_at[0]))

    def check_token(self, request: Request) -> None:
        if self._token is None:
            return
        scheme, _, given = request.headers.get("authorization", "").partition(" ")
        if scheme.lower() != "bearer" or not hmac.compare_digest(given.strip().encode(), self._token.encode()):
            message = "The token is missing or wrong. Send it as 'Authorization: Bearer TOKEN'."
            raise Refusal(401, "unauthorized", message, headers={"WWW-Authenticate": "Bearer"})

    async def check_action(self, request: Request, graph: str | None, thread: str | None, action: Action) -> None:
        if self._authorize is None:
            return
        if action in self._switched_off:
            message = f"The action {action!r} is switched off. The server's owner can add it to extra_actions."
            raise Refusal(403, "forbidden", message)
        verdict = self._authorize(request, graph, thread, action)
        if (await verdict if inspect.isawaitable(verdict) else verdict) is not True:
            raise Refusal(403, "forbidden", f"The action {action!r} is not allowed here.")


def _lowered(names: Iterable[str]) -> frozenset[str]:
    return frozenset(name.lower().rstrip("/") for name in ([names] if isinstance(names, str) else names))


def _name_in(host: str) -> str:
    try:
        parts = urlsplit(f"//{host}")
        _ = parts.port
    except ValueError:
        return ""
    return (parts.hostname or "") if parts.netloc == host and "@" not in host else ""
