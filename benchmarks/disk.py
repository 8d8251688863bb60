"""Evidence that the durable workloads pay for the same durability."""

import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path


class Writes:
    """The (journal_mode, synchronous) of each connection that wrote, and the transactions of all."""

    def __init__(self) -> None:
        self.settings: set[tuple[str, int]] = set()
        self.transactions = 0


@contextmanager
def watch_sqlite() -> Iterator[Writes]:
    """Watch the connections that are opened in the block, whichever library opens them."""
    writes = Writes()

    class Watched(sqlite3.Connection):
        def commit(self) -> None:
            writes.transactions += self.in_transaction
            super().commit()

        def close(self) -> None:
            if self.total_changes:
                writes.settings.add(self.execute("SELECT * FROM pragma_journal_mode, pragma_synchronous").fetchone())
            super().close()

    connect = sqlite3.connect
    sqlite3.connect = partial(connect, factory=Watched)  # type: ignore[assignment]
    try:
        yield writes
    finally:
        sqlite3.connect = connect


def file_system(folder: Path) -> str:
    """The type of the file system that holds `folder`, where the operating system lists it."""
    table = Path("/proc/mounts")
    mounts = [line.split() for line in table.read_text().splitlines()] if table.exists() else []
    kinds = {Path(mount[1]): mount[2] for mount in mounts}
    folder = folder.resolve()
    return next((kinds[place] for place in (folder, *folder.parents) if place in kinds), "an unknown file system")
