"""The command's output. One OS thread writes it, so a slow reader never holds up the event loop, or a lease."""

import io
import json
import os
import select
import sys
import threading
from collections.abc import Callable, Iterable
from contextlib import suppress
from itertools import groupby
from typing import Any

import trio

from actorgraph._cli.text import Line, paint

_ERR = 2
_BACKLOG = 2**16
_FRAME_SECONDS = 0.08


class Screen:
    """Results go to standard output, and notes to standard error, in the order given.

    From its creation, whatever else writes to standard output (a node, a logger, a child process) reaches standard
    error instead. On a terminal, the lines of `footer` stay below the rest. `broken` is the error that standard
    output failed with, upon which `on_broken` is called, from the writing thread. Only `flush` and
    `wait_for_reader` wait.
    """

    def __init__(self) -> None:
        self._encoding = getattr(sys.stdout, "encoding", None) or "utf-8"
        self._out = _take_stdout()
        self.is_terminal = _is_terminal(self._out)
        self._colour = {fd: _is_terminal(fd) and not os.environ.get("NO_COLOR") for fd in (self._out, _ERR)}
        self.broken: OSError | None = None
        self.on_broken: Callable[[], object] = lambda: None
        self._footer: Callable[[], Iterable[Line]] | None = None
        self._drawn = self._backlog = 0
        self._mid_line = False
        self._pending: list[tuple[int, bytes]] = []
        self._changed = threading.Condition()
        threading.Thread(target=self._serve, name="actorgraph output", daemon=True).start()

    @property
    def width(self) -> int | None:
        """The cells that a line may take, or None where there is no limit."""
        if not self.is_terminal:
            return None
        with suppress(OSError):
            return max((os.get_terminal_size(self._out).columns or 80) - 1, 10)
        return 79

    def show(self, lines: Iterable[Line], *, cut: bool = False) -> None:
        width = self.width if cut else None
        self._put(self._out, "".join(paint(line, self._colour[self._out], width) + "\n" for line in lines))

    def show_json(self, data: Any) -> None:
        self._put(self._out, json.dumps(data) + "\n")

    def note(self, lines: Iterable[Line], *, end: str = "\n") -> None:
        self._put(_ERR, "\n".join(paint(line, self._colour[_ERR]) for line in lines) + end)

    def note_now(self, lines: Iterable[Line]) -> None:
        """For a signal handler: it passes what is queued, and takes no lock."""
        text = "".join(f"\n{paint(line, self._colour[_ERR])}" for line in lines) + "\n"
        self._write(_ERR, text.encode(self._encoding, "backslashreplace"))

    def set_footer(self, footer: Callable[[], Iterable[Line]] | None) -> None:
        """`footer` is called for each frame, from the writing thread."""
        if self.is_terminal:
            self._footer, self._mid_line = footer, False
            self._put(self._out, "")

    def relay_prints(self) -> None:
        """Let what nodes print take its turn, so that it does not land inside the footer."""
        if self.is_terminal and os.isatty(_ERR):
            relay = _Relay(lambda data: self._put(_ERR, data))
            sys.stdout = sys.stderr = io.TextIOWrapper(relay, self._encoding, "backslashreplace", line_buffering=True)

    def release_prints(self) -> None:
        sys.stdout = sys.stderr = sys.__stderr__

    def flush(self) -> None:
        with self._changed:
            self._changed.wait_for(lambda: not self._backlog)

    def close(self) -> None:
        with suppress(OSError, ValueError):
            sys.stdout.flush()
        self.set_footer(None)
        self.release_prints()
        self.flush()

    async def wait_for_reader(self) -> None:
        """Wait while the reader is far behind."""
        if self._backlog > _BACKLOG:
            await trio.to_thread.run_sync(self.flush, abandon_on_cancel=True, limiter=trio.CapacityLimiter(1))

    def _put(self, fd: int, text: str | bytes) -> None:
        data = text.encode(self._encoding, "backslashreplace") if isinstance(text, str) else text
        with self._changed:
            self._pending.append((fd, data))
            self._backlog += len(data) + 1
            self._changed.notify_all()

    def _serve(self) -> None:
        while True:
            with self._changed:
                if not self._pending:
                    self._changed.wait(_FRAME_SECONDS if self._footer else None)
                batch, self._pending = self._pending, []
            for fd, pieces in groupby(self._framed(batch), key=lambda piece: piece[0]):
                self._write(fd, b"".join(data for _, data in pieces))
            with self._changed:
                self._backlog -= sum(len(data) + 1 for _, data in batch)
                self._changed.notify_all()

    def _framed(self, batch: list[tuple[int, bytes]]) -> list[tuple[int, bytes]]:
        """The batch, between the erasing of the old footer and the drawing of the new."""
        erase = "\r" + "\x1b[A" * (self._drawn - 1) + "\x1b[J" if self._drawn else ""
        self._mid_line = next((not data.endswith(b"\n") for _, data in reversed(batch) if data), self._mid_line)
        footer = self._footer
        lines = [] if footer is None or self._mid_line else list(footer())
        self._drawn = len(lines)
        drawing = "\n".join(paint(line, self._colour[self._out], self.width) for line in lines)
        return [(self._out, erase.encode()), *batch, (self._out, drawing.encode(self._encoding, "replace"))]

    def _write(self, fd: int, data: bytes) -> None:
        rest = memoryview(data)
        while rest and not (fd == self._out and self.broken):
            try:
                rest = rest[os.write(fd, rest) :]
            except BlockingIOError:
                select.select([], [fd], [])
            except OSError as error:
                if fd == self._out:
                    self.broken = error
                    self.on_broken()
                return


class _Relay(io.BytesIO):
    def __init__(self, put: Callable[[bytes], None]) -> None:
        super().__init__()
        self._put = put

    def write(self, data: Any) -> int:
        self._put(bytes(data))
        return len(data)

    def fileno(self) -> int:
        return _ERR

    def isatty(self) -> bool:
        return True


def _take_stdout() -> int:
    # A standard stream that is closed must not lend its number to a store's file.
    while (spare := os.open(os.devnull, os.O_RDWR)) <= _ERR:
        pass
    os.close(spare)
    out = os.dup(1)
    os.dup2(_ERR, 1)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(line_buffering=True)
    return out


def _is_terminal(fd: int) -> bool:
    return os.isatty(fd) and os.environ.get("TERM") != "dumb"
