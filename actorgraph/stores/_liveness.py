"""Tells whether the process that took a lease on a local store is still alive.

Each open store that takes leases keeps a file of its own locked. The operating system drops the lock when the
process dies, but not when it is frozen. This only lets a dead process's lease lapse early. It is the lease's token
that keeps writers apart.
"""

import os
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path

if sys.platform != "win32":
    import fcntl


def try_lock(fd: int, *, shared: bool = False) -> bool:
    try:
        fcntl.flock(fd, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def unlock_and_close(fd: int) -> None:
    # Closing alone would leave the lock with any child that was forked meanwhile.
    with suppress(OSError):
        fcntl.flock(fd, fcntl.LOCK_UN)
    os.close(fd)


class HolderLiveness:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._guard = threading.Lock()
        self._name = ""
        self._fd: int | None = None

    def own_name(self) -> str:
        """The name to store with a lease. It is empty where there are no file locks, so leases lapse by time."""
        with self._guard:
            if self._fd is None and sys.platform != "win32":
                while not self._register():
                    pass
                self._remove_dead_files()
            return self._name

    def _register(self) -> bool:
        name = os.urandom(16).hex()
        self._folder.mkdir(exist_ok=True)
        try:
            fd = os.open(self._folder / name, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o666)
        except FileNotFoundError:  # The last store to close has just removed the folder.
            return False
        # Until it is locked, the file looks like a dead holder's, and may be swept.
        if try_lock(fd) and os.fstat(fd).st_nlink:
            self._name, self._fd = name, fd
            return True
        os.close(fd)
        return False

    def _remove_dead_files(self) -> None:
        for name in os.listdir(self._folder):
            if len(name) == len(self._name):
                self._alive(name, sweep=True)

    def _alive(self, name: str, *, sweep: bool = False) -> bool:
        if name in ("", self._name):
            return True
        try:
            with open(self._folder / name, "rb", buffering=0) as file:
                dead = try_lock(file.fileno(), shared=True)
                if dead and sweep:
                    os.unlink(file.name)
                return not dead
        except FileNotFoundError:
            return False
        except PermissionError:
            return True

    def leased_for(self, holder: str | None, expires: float) -> float:
        """The seconds left of a lease, or 0 if its holder is dead."""
        left = expires - time.time()
        return left if holder is not None and left > 0 and self._alive(holder) else 0.0

    def close(self) -> None:
        if self._fd is not None:
            with suppress(OSError):
                (self._folder / self._name).unlink()
                self._folder.rmdir()
            unlock_and_close(self._fd)
            self._fd = None
