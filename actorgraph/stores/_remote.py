"""What the drivers for servers share: a pool of connections, retries, and keeping the password out of everything."""

import math
import re
import threading
import time
from abc import abstractmethod
from collections import deque
from collections.abc import Callable
from typing import Generic, TypeVar
from urllib.parse import unquote, unquote_plus, urlsplit

import attrs

from actorgraph._errors import Error, StoreError
from actorgraph.stores import _rules
from actorgraph.stores._driver import Driver, Setup, T, Unreachable, Work

C = TypeVar("C")

CONNECT_SECONDS = 3
REPLY_SECONDS = 20.0
# A dropped connection is tried again for this long, which covers a quick restart of the server.
RETRY_SECONDS = 4.0
_CONNECTIONS = 13  # Eight writers, four readers and the poller.
# After the server has refused one more connection, no other is tried for this many seconds.
_GROWTH_PAUSE = 2.0


class Pool(Generic[C]):
    """Up to `size` connections, made on demand. If the server allows fewer, borrowers share those that exist."""

    def __init__(self, connect: Callable[[], C], disconnect: Callable[[C], None], size: int) -> None:
        self._connect, self._disconnect, self._size = connect, disconnect, size
        self._changed = threading.Condition()
        self._idle: list[C] = []
        self._borrowers: deque[object] = deque()  # Served in order, so that busy writers cannot starve a reader.
        self._open = self._opening = 0
        self._grow_after = 0.0

    def borrow(self) -> C:
        """Wait for a connection. A failure to connect is raised only if the pool has no other to wait for."""
        while (connection := self._take_or_reserve()) is None:
            try:
                connection = self._connect()
                break
            except Exception:
                if not self._open:
                    raise
            finally:
                self._end_reservation(connected=connection is not None)
        return connection

    def _take_or_reserve(self) -> C | None:
        """Return an idle connection, or None once the caller may make a new one."""
        with self._changed:
            self._borrowers.append(me := object())
            self._changed.wait_for(lambda: self._borrowers[0] is me and (self._idle or self._may_grow()))
            self._borrowers.popleft()
            self._changed.notify_all()
            if self._idle:
                return self._idle.pop()
            self._opening += 1
            return None

    def _may_grow(self) -> bool:
        return self._open + self._opening < self._size and (not self._open or time.monotonic() >= self._grow_after)

    def _end_reservation(self, *, connected: bool) -> None:
        with self._changed:
            self._opening -= 1
            self._open += connected
            if not connected:
                self._grow_after = time.monotonic() + _GROWTH_PAUSE
            self._changed.notify_all()

    def give_back(self, connection: C) -> None:
        with self._changed:
            self._idle.append(connection)
            self._changed.notify_all()

    def discard(self, connection: C) -> None:
        """Close a borrowed connection instead of giving it back."""
        self._disconnect(connection)
        with self._changed:
            self._open -= 1
            self._grow_after = 0.0
            self._changed.notify_all()

    def close_idle(self) -> None:
        with self._changed:
            idle, self._idle = self._idle, []
        for connection in idle:
            self.discard(connection)


@attrs.define
class Server:
    """`url` is for the client library, so it lacks our own option, `max_connections`."""

    url: str = attrs.field(repr=False)
    secrets: list[str] = attrs.field(repr=False)
    label: str
    max_connections: int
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
    label = f"{url.partition(':')[0]}://{hosts}{path.partition('&')[0]}"
    url, max_connections = _take_max_connections(url)
    return Server(url, sorted(secrets, key=len, reverse=True), label, max_connections)


def _take_max_connections(url: str) -> tuple[str, int]:
    base, _, query = url.partition("?")
    others, most = [], _CONNECTIONS
    for option in query.split("&"):
        name, _, value = option.partition("=")
        if name != "max_connections":
            others.append(option)
        elif not (re.fullmatch("[0-9]{1,4}", value) and 1 <= (most := int(value)) <= 1000):
            raise StoreError("max_connections in the store's URL must be a whole number from 1 to 1,000.")
    return f"{base}?{'&'.join(others)}" if any(others) else base, most


def setup(server: Server, pool: Pool[C], driver: Callable[[Server, Pool[C]], Driver]) -> Setup:
    os_threads = max(server.max_connections, _CONNECTIONS)
    readers = os_threads // 3
    return Setup(server.label, lambda: driver(server, pool), os_threads - readers - 1, readers, cleanup=pool.close_idle)


def _is_address(text: str) -> bool:
    try:
        return urlsplit(f"//{text}").port != 0
    except ValueError:
        return False


class RemoteDriver(Driver, Generic[C]):
    """Every operation is one atomic request that is safe to repeat, so one whose reply is lost is sent again."""

    _connection: C  # Borrowed for one try of some work.

    def __init__(self, server: Server, pool: Pool[C]) -> None:
        self._server, self._pool = server, pool
        self._repeating = False  # Whether an earlier try of this work may have taken effect.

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
                result = self._try(work)
            except Error:
                raise
            except Exception as error:
                # Only text leaves this block: the client's exception may hold the password, so it is never chained.
                dropped, failure = self._is_dropped(error), self._explain(error)
            else:
                self._server.reached = True
                return result
            if not dropped:
                raise failure
            self._pool.close_idle()  # What ended one connection has probably ended them all.
            deadline = min(deadline, time.monotonic() + RETRY_SECONDS)
            if time.monotonic() > deadline:
                raise failure
            time.sleep(pause)
            pause = min(2 * pause + 0.02, 0.4)

    def _try(self, work: Work[T]) -> T:
        self._connection = self._pool.borrow()
        finish = self._pool.give_back
        try:
            return work(self)
        except Exception as error:
            if not isinstance(error, Error):  # The connection may be in the middle of a request.
                finish = self._pool.discard
            raise
        finally:
            finish(self._connection)

    def _explain(self, error: Exception) -> StoreError:
        store, cause = f"The store {self._server.label}", self._server.scrub(str(error))
        if _rules.is_out_of_descriptors(error, needed=2 if self._is_dropped(error) else 0):
            return Unreachable(*_rules.out_of_descriptors(store).args)
        if not self._is_dropped(error):
            return StoreError(f"{store} refused a request: {cause}. {self._remedy(error)}")
        # libpq gives a failure to connect no code, so the remedy covers each cause that the quoted reason may name.
        return Unreachable(
            f"{store} cannot be reached: {cause}. Check that the server is running, and the URL's host, port, "
            "database and credentials. If it has no connection to spare, raise its limit, or have each store take "
            "fewer, as with ?max_connections=4 in its URL."
        )
