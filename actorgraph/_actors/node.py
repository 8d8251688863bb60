"""A node as an actor: a mailbox of turns, served by its scope's tasks."""

from collections import deque
from contextvars import Context
from typing import TYPE_CHECKING

import trio

from actorgraph._actors import logs
from actorgraph._actors.actor import Instance
from actorgraph._actors.messages import Ending, Work
from actorgraph._actors.program import ActorFactory, Node
from actorgraph._actors.turn import take_turn

if TYPE_CHECKING:
    from actorgraph._actors.scope import Scope


# A wider fan-out gets its tasks in waves. Turns that never wait then share a task, which costs far less than one
# each; turns that do wait have doubled their tasks by the next scheduling round.
_WAVE = 256


class NodeActor:
    """Starts turns in mailbox order, at most `concurrency` at once.

    A turn keeps its place until the keeper has settled it, so under a limit of one each turn sees the commit of
    the one before. Of the turns in the mailbox, `_unclaimed` wait for a place; the others have one, and wait for
    one of the `_coming` tasks.
    """

    __slots__ = ("_active", "_coming", "_context", "_letters", "_limit", "_promised", "_races", "_room",
                 "_unclaimed", "instance", "mailbox", "node", "scope")  # fmt: skip

    def __init__(self, scope: "Scope", node: Node) -> None:
        self.scope = scope
        self.node = node
        self.mailbox: deque[Work] = deque()
        self.instance = Instance(node.body.make) if isinstance(node.body, ActorFactory) else None
        self._limit = 1 if self.instance else node.concurrency
        self._races = node.name in scope.program.plan.racing
        self._context = scope.context
        if logs.is_imported():
            self._context = logs.with_bindings(scope.context, scope.bindings(node.name))
        self._active = self._unclaimed = self._coming = self._promised = 0
        self._letters: dict[int, None] = {}
        self._room: trio.lowlevel.ParkingLot | None = None

    def deliver(self, work: Work) -> None:
        if self._races:
            work.cancel_scope = trio.CancelScope()
        self.mailbox.append(work)
        self.scope.run.feed.width += 1
        if self._limit is None or self._active < self._limit:
            self._active += 1
            if self._coming < _WAVE:
                self._employ()
        else:
            self._unclaimed += 1

    def settled(self, work: Work) -> None:
        """The turn's place goes to the next that waits for one."""
        self.scope.run.feed.width -= 1
        if self._letters:
            self._forget_letter(work)
        if self._unclaimed and not self.scope.stopped:
            self._unclaimed -= 1
            if self._coming < _WAVE:
                self._employ()
        else:
            self._active -= 1

    def _employ(self) -> None:
        self._coming += 1
        self.scope.employ(self, self._context)

    def arrive(self) -> Work:
        """A task has come: give it the oldest turn. That may take long, so send for more tasks if turns lack one."""
        self._coming -= 1
        work = self.mailbox.popleft()
        if self.mailbox and not self.scope.stopped:
            more = int(not self._coming) if self._keeper_is_behind() else 2
            for _ in range(min(len(self.mailbox) - self._unclaimed - self._coming, more)):
                self._employ()
        return work

    def next_for(self, context: Context) -> Work | None:
        """A turn for which no task is coming, if the last one left this task's context as it found it."""
        if len(self.mailbox) - self._unclaimed <= self._coming or self._keeper_is_behind():
            return None
        if len(context) != len(self._context):
            return None
        for variable, value in context.items():
            if self._context.get(variable, self) is not value:
                return None
        return self.mailbox.popleft()

    def _keeper_is_behind(self) -> bool:
        """A wide fan-out then lets it catch up. Answers that piled up would all be there for the cycle collector."""
        return len(self.scope.run.keeper.mailbox.messages) >= _WAVE

    async def serve(self, work: Work) -> None:
        """Take a turn, and post it to the keeper however it ends."""
        scope = self.scope
        run = scope.run
        if self._letters and self._limit is not None:
            self._forget_letter(work)
        work.started = run.clock()
        try:
            end = None if scope.stopped else await (take_turn(work) if work.cancel_scope is None else _race(work))
            work.ended = run.clock()
            if isinstance(end, Exception):
                work.end = end
            elif end is not None:
                if run.feed.blocking:
                    if not run.feed.try_reserve():
                        await run.feed.reserve()
                    work.reserved = True
                # A thread cannot be interrupted, so a `def` node may return after it was cancelled.
                work.end = None if scope.is_cancelled() else end
        except BaseException:
            # The scope is being torn down from outside. Unless it says so first, the keeper takes it for idle.
            scope.stop()
            work.ended = work.ended or run.clock()
            raise
        finally:
            work.ctx = None
            run.keeper.mailbox.post(work)

    async def stop(self) -> None:
        """Stop the `Actor`, if one has started. The next turn makes a new one."""
        if self.instance is not None:
            await self.instance.stop()

    async def promise_room(self) -> None:
        """Wait for room for one outside message, and hold it until `take_letter` or `withdraw`.

        Messages count until their turn starts. Without a concurrency limit each starts at once, so they count
        until it ends.
        """
        if self._room is None:
            self._room = trio.lowlevel.ParkingLot()
        if not self.scope.stopped and len(self._letters) + self._promised >= self.node.mailbox:
            await self._room.park()
        else:
            self._promised += 1

    def take_letter(self, turn: int) -> None:
        self._promised -= 1
        self._letters[turn] = None

    def withdraw(self) -> None:
        self._promised -= 1
        self._admit()

    def release_senders(self) -> None:
        if self._room is not None:
            self._promised += len(self._room.unpark_all())

    def _forget_letter(self, work: Work) -> None:
        if work.turn.id in self._letters:
            del self._letters[work.turn.id]
            self._admit()

    def _admit(self) -> None:
        if self._room is not None:
            self._promised += len(self._room.unpark())


async def _race(work: Work) -> Ending | None:
    """A turn that a `join="first"` node may cancel."""
    assert work.cancel_scope is not None
    with work.cancel_scope:
        if not work.cancel_scope.cancel_called:
            return await take_turn(work)
    return None
