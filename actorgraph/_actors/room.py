"""Back-pressure on those who send a node messages from outside the run."""

import trio


class Room:
    """Has a place for `size` messages. A sender is promised one, and then either fills it or withdraws."""

    __slots__ = ("_letters", "_promised", "_senders", "_size")

    def __init__(self, size: int) -> None:
        self._size = size
        self._letters: set[int] = set()
        self._promised = 0
        self._senders = trio.lowlevel.ParkingLot()

    async def promise(self) -> None:
        if len(self._letters) + self._promised >= self._size:
            await self._senders.park()
        else:
            self._promised += 1

    def fill(self, turn: int) -> None:
        self._promised -= 1
        self._letters.add(turn)

    def withdraw(self) -> None:
        self._promised += len(self._senders.unpark()) - 1

    def vacate(self, turn: int) -> None:
        """Free this turn's place, if it has one."""
        if turn in self._letters:
            self._letters.remove(turn)
            self._promised += len(self._senders.unpark())

    def release_senders(self) -> None:
        """The run has stopped: let them go on, to be refused."""
        self._promised += len(self._senders.unpark_all())
