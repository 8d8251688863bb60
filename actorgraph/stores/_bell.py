"""The quickest way for an OS thread to wake one trio task.

`TrioToken.run_sync_soon` wakes a system task, which then wakes ours in a second round of the scheduler. For a run
that commits one step at a time, that round is about a tenth of each step.
"""

import signal
import socket
from contextlib import suppress

import trio


class Bell:
    """One task at a time calls `wait`, and some OS thread calls `ring` once for each wait."""

    def __init__(self) -> None:
        self._ear, self._clapper = socket.socketpair()
        with suppress(OSError):  # Only on Windows are these TCP sockets.
            self._clapper.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)

    def ring(self) -> None:
        self._clapper.send(b"!")

    @trio.lowlevel.enable_ki_protection
    async def wait(self) -> None:
        """Cancellation and Ctrl-C are both put off until the caller's next checkpoint."""
        try:
            await trio.lowlevel.wait_readable(self._ear)
        except trio.Cancelled:
            with trio.CancelScope(shield=True):
                await self.wait()
        except KeyboardInterrupt:
            await self.wait()
            signal.raise_signal(signal.SIGINT)  # Trio keeps a cancellation pending, but gives an interrupt only once.
        else:
            self._ear.recv(1)

    def close(self) -> None:
        self._ear.close()
        self._clapper.close()
