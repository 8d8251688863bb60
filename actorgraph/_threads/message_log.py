"""A log of messages that wait for a thread. The log's summary lists them, so one read tells what waits."""

import time
from collections.abc import Sequence
from typing import Annotated, Any

import attrs

from actorgraph._journal.converter import StoredAs, dump, load
from actorgraph._journal.records import load_line, pack_record, reading, unpack_record
from actorgraph._journal.summary import Summary, pack_summary, unpack_summary
from actorgraph._threads.keys import SeenKey
from actorgraph._threads.side_log import SideLog
from actorgraph.stores import Lease

Listed = tuple[int, str]
"""A message's position, and a label that tells enough of it without reading it."""

# There may be a thousand, and each message rewrites them, so they are not converted one by one.
_PAIRS = StoredAs(lambda _, pairs: pairs, lambda _, pairs: tuple(map(tuple, pairs)))


@attrs.frozen(kw_only=True)
class Contents:
    """What a log's summary says. The log ends at `end`.

    A log is `flagged` while a host should look at it, and the store's index then finds it by its `graph`.
    `last_key` is that of the last message that had one. `started` has, for queued input that began a run, its position
    and the `seq` of its commit.
    """

    thread: str = ""
    graph: str = ""
    end: int = 0
    flagged: bool = False
    waiting: Annotated[tuple[Listed, ...], _PAIRS] = ()
    last_key: SeenKey | None = None
    started: Annotated[tuple[tuple[int, int], ...], _PAIRS] = ()

    def since(self, position: int) -> tuple[Listed, ...]:
        return tuple(listed for listed in self.waiting if listed[0] >= position)


class MessageLog(SideLog):
    """Each record is a message as JSON, or is empty and only brings a new summary."""

    async def contents(self) -> Contents:
        if not (summary := (await self.head()).summary):
            return Contents()
        with reading("its inbox"):
            return load(unpack_summary(summary).metadata, Contents)

    async def reaching(self, lease: Lease, position: int) -> Contents:
        """The contents, once the log reaches the position that its thread has read up to.

        It falls short only if the thread was copied or restored without it. A new message would then count as read.
        """
        contents = await self.contents()
        while contents.end < position:
            contents = await self.append(lease, contents)
        return contents

    async def messages(self, listed: Sequence[Listed]) -> list[Any]:
        if not listed:
            return []
        start = listed[0][0]
        records = await self.records(start, listed[-1][0] + 1)
        with reading("a message in its inbox"):
            return [load_line(unpack_record(records[at - start], self.id, at)[1]) for at, _ in listed]

    async def append(self, lease: Lease, contents: Contents, message: bytes = b"") -> Contents:
        """Write a record at `contents.end`, together with the contents. Returns them as they are stored."""
        at, contents = contents.end, attrs.evolve(contents, end=contents.end + 1)
        summary = Summary(
            graph=contents.graph,
            salt="",
            status="paused" if contents.flagged else "done",
            metadata=dump(contents, Contents),
            updated=time.time(),
            base=0,
            snapshot=0,
        )
        await self.backend.append(self.id, lease, at, pack_record(0, self.id, at, message), pack_summary(summary))
        return contents

    async def trim(self, lease: Lease, contents: Contents) -> None:
        """Drop the records before the first message that waits."""
        await self.backend.trim(self.id, lease, contents.waiting[0][0] if contents.waiting else contents.end - 1)
