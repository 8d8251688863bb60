"""Bringing the signals that are stored for a thread into its run."""

import trio

from actorgraph._actors.mailbox import Mailbox
from actorgraph._actors.messages import Message, Signal
from actorgraph._actors.storage import Journal


class InboxReader:
    """Reads the thread's inbox from the `position` that its ledger has reached, and sends the keeper what is new."""

    def __init__(self, journal: Journal, mailbox: Mailbox[Message], position: int) -> None:
        self._journal, self._mailbox, self._position = journal, mailbox, position
        self._reading, self._reads = trio.Lock(), 0

    async def read(self) -> None:
        """Have the keeper take in every signal that was stored before this call. Many callers share one read."""
        reads = self._reads
        async with self._reading:
            # The read that was under way at the call may have missed one, but not the read after that.
            if self._reads < reads + 2:
                if (message := await self.take_new()) is not None:
                    with trio.CancelScope(shield=True):
                        await self._mailbox.request(message)
                self._reads += 1

    async def wait_and_read(self) -> None:
        await self._journal.wait_for_signals(self._position)
        await self.read()

    async def take_new(self) -> Signal | None:
        """The message for what the inbox has gained, if anything. The caller must give it to the keeper."""
        after = self._position
        signals, self._position = await self._journal.read_signals(after)
        return None if self._position == after else Signal(tuple(signals), self._position)
