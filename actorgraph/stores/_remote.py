"""What the drivers for servers share: retries, and keeping the password out of everything."""

import math
import re
import time
from abc import abstractmethod
from typing import Any
from urllib.parse import unquote, unquote_plus, urlsplit

import attrs

from actorgraph._errors import Error, StoreError
from actorgraph.stores._driver import Driver, T, Unreachable, Work

CONNECT_SECONDS = 3
REPLY_SECONDS = 20.0
# A dropped connection is tried again for this long, which covers a quick restart of the server.
RETRY_SECONDS = 4.0


@attrs.define
class Server:
    url: str = attrs.field(repr=False)
    secrets: list[str] = attrs.field(repr=False)
    place: str
    reached: bool = False

    def scrub(self, text: str) -> str:
        for secret in self.secrets:
            text = text.replace(secret, "***")
        return " ".join(text.split()).rstrip(".")


def parse(url: str, form: str) -> Server:
    """Refuse any URL in which a part of the password could be taken for the host, port or path."""
    authority, path, query = re.findall(r"://([^/?]*)([^?]*)(.*)", url, re.DOTALL)[0]
    user, _, hosts = authority.rpartition("@")
    if "@" in user + path + query or "#" in url or not all(map(_is_address, hosts.split(","))):
        raise StoreError(
            f"The store's URL is malformed. Write it as {form}, and percent-encode any of @ / ? # % in the password."
        )
    written = [user.partition(":")[2], *re.findall(r"password=([^&]*)", query, re.IGNORECASE)]
    secrets = {spelling for text in written for spelling in (text, unquote(text), unquote_plus(text)) if spelling}
    place = f"{url.partition(':')[0]}://{hosts}{path.partition('&')[0]}"
    return Server(url, sorted(secrets, key=len, reverse=True), place)


def _is_address(text: str) -> bool:
    try:
        return urlsplit(f"//{text}").port != 0
    except ValueError:
        return False


class RemoteDriver(Driver):
    """Every operation is one atomic request that is safe to repeat, so a lost reply is met by sending it again."""

    def __init__(self, server: Server, options: dict[str, Any]) -> None:
        self._server, self._options = server, options
        self._repeating = False  # Whether an earlier try of this work may have taken effect.

    @abstractmethod
    def _connect(self) -> None:
        """Connect, unless connected."""

    @abstractmethod
    def _is_dropped(self, error: Exception) -> bool:
        """Whether a new connection may succeed."""

    @abstractmethod
    def _remedy(self, error: Exception) -> str: ...

    def run(self, work: Work[T]) -> T:
        # A server that never answered is more likely mistyped than restarting.
        deadline, pause = math.inf if self._server.reached else time.monotonic() + 0.2, 0.0
        while True:
            self._repeating = pause > 0
            try:
                self._connect()
                result = work(self)
            except Error:
                raise
            except Exception as error:
                # Only text leaves this block: the client's exception may hold the password, so it is never chained.
                cause, dropped, remedy = self._server.scrub(str(error)), self._is_dropped(error), self._remedy(error)
            else:
                self._server.reached = True
                return result
            self.close()
            if not dropped:
                raise StoreError(f"The store {self._server.place} refused a request: {cause}. {remedy}")
            deadline = min(deadline, time.monotonic() + RETRY_SECONDS)
            if time.monotonic() > deadline:
                raise Unreachable(
                    f"The store {self._server.place} cannot be reached: {cause}. Check that the server is running, "
                    "and the URL's host, port, database and credentials."
                )
            time.sleep(pause)
            pause = min(2 * pause + 0.02, 0.4)
