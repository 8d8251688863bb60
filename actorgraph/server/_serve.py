"""Serving alone: Hypercorn's trio worker on our own listeners.

Hypercorn shields its sends from cancellation, so a client that stops reading would keep its connection, and hold up
shutdown, for ever. Accepting the connections here lets us cut them. That takes three classes that Hypercorn does not
document. Only this file uses them, and a test fails if their signatures change.
"""

import re
import signal
import socket
import threading
from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import ExitStack
from functools import partial
from typing import Any

import trio
from hypercorn.app_wrappers import ASGIWrapper
from hypercorn.config import Config
from hypercorn.trio.tcp_server import TCPServer
from hypercorn.trio.worker_context import WorkerContext

import actorgraph as ag
from actorgraph._actors.exception_groups import first_error
from actorgraph._bridge.entry import bridged
from actorgraph._errors import BadValue
from actorgraph.server._app import DRAIN, MAX_BODY_BYTES, MAX_BODY_ITEMS, MAX_RUNS, Server, create_app
from actorgraph.server._call import RunOptionsHook
from actorgraph.server._guard import Authorize, ExtraAction, is_loopback
from actorgraph.server._hosts import RunHost
from actorgraph.server._served import Apps

_STALLED_SECONDS = 30.0
_CLOSE_SECONDS = 2.0
_PIECE_BYTES = 2**16
_ACCEPTED_AT_ONCE = 128


@bridged
async def serve(
    apps: Apps,
    *,
    store: str | ag.Store | None = None,
    bind: str = "127.0.0.1",
    port: int = 8000,
    root_path: str = "",
    token: str | None = None,
    authorize: Authorize | None = None,
    extra_actions: Iterable[ExtraAction] = (),
    deps: Any = None,
    run_options: RunOptionsHook | None = None,
    host: RunHost | None = None,
    drain: float = DRAIN,
    max_runs: int = MAX_RUNS,
    max_body_bytes: int = MAX_BODY_BYTES,
    max_body_items: int = MAX_BODY_ITEMS,
    allowed_hosts: Iterable[str] = (),
    allowed_origins: Iterable[str] = (),
    task_status: trio.TaskStatus[str] = trio.TASK_STATUS_IGNORED,
) -> None:
    """Serve `create_app(apps, …)` until SIGTERM or SIGINT. `nursery.start` gives the URL; port 0 picks a free one.

    `root_path` is the prefix, such as "/agents", under which a proxy publishes the server.

    A signal, which only the main thread can receive, gives the runs `drain` seconds and closes the streams. A second
    signal, or cancellation, stops the runs at once, ready to resume. Raises `ValueError` for an address other than
    loopback with neither `token` nor `authorize`, `OSError` if it cannot listen, and `StoreError`.
    """
    if not isinstance(bind, str) or type(port) is not int or not 0 <= port < 2**16:
        raise BadValue(f"bind must be an address and port a number from 0 to 65535, not {bind!r} and {port!r}.")
    if not isinstance(root_path, str) or not re.fullmatch(r"(/[\w.~-]+)*/?", root_path, re.ASCII):
        raise BadValue(f"The root path must be like '/agents', with letters, digits and -._~ only, not {root_path!r}.")
    if token is None and authorize is None and not is_loopback(bind):
        raise BadValue(f"Other machines could reach {bind!r}. Give a token or an authorize hook, or use 127.0.0.1.")
    access: dict[str, Any] = {"allowed_hosts": allowed_hosts, "allowed_origins": allowed_origins}
    access |= {"token": token, "authorize": authorize, "extra_actions": extra_actions}
    limits: dict[str, Any] = {"drain": drain, "max_runs": max_runs}
    limits |= {"max_body_bytes": max_body_bytes, "max_body_items": max_body_items}
    server = create_app(apps, store=store, deps=deps, run_options=run_options, host=host, **access, **limits)
    with ExitStack() as stack:
        listeners = await _listen(bind, port, stack)
        signals = None
        if threading.current_thread() is threading.main_thread():
            signals = stack.enter_context(trio.open_signal_receiver(signal.SIGTERM, signal.SIGINT))
        try:
            await _run(server, root_path, listeners, signals, task_status)
        except ExceptionGroup as group:
            error = first_error(group)
            raise error from error.__cause__


async def _listen(bind: str, port: int, stack: ExitStack) -> list[trio.SocketListener]:
    try:
        listeners = await trio.open_tcp_listeners(port, host=bind)
    except OSError as error:
        message = f"Cannot listen on {bind} port {port}: {error.strerror}. Choose another address or port."
        raise OSError(error.errno, message) from None
    for listener in listeners:
        stack.callback(listener.socket.close)
    return listeners


async def _run(
    server: Server,
    root_path: str,
    listeners: list[trio.SocketListener],
    signals: AsyncIterator[int] | None,
    task_status: trio.TaskStatus[str],
) -> None:
    config, context = Config(), WorkerContext(None)
    config.include_server_header, config.root_path = False, root_path
    connect = partial(_connect, ASGIWrapper(server), config, context)  # type: ignore[arg-type]
    address, port = listeners[0].socket.getsockname()[:2]
    async with trio.open_nursery() as outer:
        async with trio.open_nursery() as connections:
            async with server.lifespan(), trio.open_nursery() as accepting:
                for listener in listeners:
                    accepting.start_soon(_accept, listener, partial(connections.start_soon, connect))
                task_status.started(f"http://[{address}]:{port}" if ":" in address else f"http://{address}:{port}")
                await _signalled(signals)
                outer.start_soon(_cancel_when_signalled, signals, outer.cancel_scope)
                accepting.cancel_scope.cancel()
            await context.terminated.set()
            connections.cancel_scope.deadline = trio.current_time() + _CLOSE_SECONDS
        outer.cancel_scope.cancel()


class _StreamWithSendTimeout:
    """A connection that breaks when its peer takes nothing for too long."""

    def __init__(self, plain: socket.socket) -> None:
        self._stream = stream = trio.SocketStream(trio.socket.from_stdlib_socket(plain))
        self._plain = plain
        self.socket, self.receive_some = stream.socket, stream.receive_some
        self.send_eof, self.aclose = stream.send_eof, stream.aclose

    async def send_all(self, data: bytes) -> None:
        # The socket nearly always has room, and a timeout costs more than the write. An error comes again below.
        try:
            sent = self._plain.send(data)
        except OSError:
            sent = 0
        for start in range(sent, len(data), _PIECE_BYTES):
            with trio.move_on_after(_STALLED_SECONDS) as timeout:
                await self._stream.send_all(data[start : start + _PIECE_BYTES])
            if timeout.cancelled_caught:
                self.socket.close()
                raise trio.BrokenResourceError("The client has stopped reading.")


async def _accept(listener: trio.SocketListener, on_connection: Callable[[_StreamWithSendTimeout], None]) -> None:
    """Accept connections in batches. Trio accepts one per round of its scheduler, too few for a busy server."""
    own = listener.socket
    with own, socket.fromfd(own.fileno(), own.family, own.type) as plain:
        plain.setblocking(False)
        while True:
            await trio.lowlevel.wait_readable(own)
            try:
                for _ in range(_ACCEPTED_AT_ONCE):
                    on_connection(_StreamWithSendTimeout(plain.accept()[0]))
            except (BlockingIOError, ConnectionError):
                continue
            except OSError:  # out of files or memory, which closing connections will free
                await trio.sleep(0.1)


async def _signalled(signals: AsyncIterator[int] | None) -> None:
    await (trio.sleep_forever() if signals is None else anext(signals))


async def _cancel_when_signalled(signals: AsyncIterator[int] | None, scope: trio.CancelScope) -> None:
    await _signalled(signals)
    scope.cancel()


async def _connect(app: ASGIWrapper, config: Config, context: WorkerContext, stream: _StreamWithSendTimeout) -> None:
    async with trio.open_nursery() as nursery:
        nursery.start_soon(_close_when_cancelled, stream)
        try:
            await TCPServer(app, config, context, {}, stream)  # type: ignore[arg-type]
        except Exception as error:
            # One connection must not take the server down.
            if not isinstance(error, ExceptionGroup) or error.split(OSError)[1] is not None:
                await config.log.exception("A connection failed.")
        nursery.cancel_scope.cancel()


async def _close_when_cancelled(stream: _StreamWithSendTimeout) -> None:
    try:
        await trio.sleep_forever()
    finally:
        stream.socket.close()
