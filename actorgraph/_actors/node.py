"""A node as an actor: a mailbox of turns, and the rules for when each may start."""

from collections import deque
from contextvars import Context
from typing import TYPE_CHECKING

import trio

from actorgraph._actors import logs
from actorgraph._actors.actor import Instance
from actorgraph._actors.messages import Work
from actorgraph._actors.program import ActorFactory, Node
from actorgraph._actors.room import Room

if TYPE_CHECKING:
    from actorgraph._actors.scope import Scope


# A wider fan-out gets its tasks in waves. Turns that never wait then share a task, which costs far less than one
# each; turns that do wait have doubled their tasks by the next scheduling round.
_WAVE = 256


class NodeActor:
    """Starts turns in mailbox order, at most `concurrency` at once, each in a copy of `context`.

    A turn keeps its place until the keeper has settled it, so under a limit of one each turn sees the commit of
    the one before. Of the turns in the mailbox, `_unclaimed` wait for a place; the others have one, and wait for
    one of the `_coming` tasks.

    An outside message takes up `room` until its turn starts. Without a limit each starts at once, so there it
    does until its turn ends.
    """

    __slots__ = ("_active", "_coming", "_crew", "_keeper", "_limit", "_races", "_unclaimed", "context", "instance",
                 "mailbox", "node", "room")  # fmt: skip

    def __init__(self, scope: "Scope", node: Node) -> None:
        self.node = node
        # Even an empty deque takes 760 bytes, so it is a list until it gets long.
        self.mailbox: list[Work] | deque[Work] = []
        self.instance = Instance(node.body.make) if type(node.body) is ActorFactory else None
        self.room: Room | None = None
        self.context = scope.context
        if logs.is_imported():
            self.context = logs.with_bindings(scope.context, scope.bindings(node.name))
        self._crew, self._keeper = scope.crew, scope.run.mailbox
        self._limit = 1 if self.instance else node.concurrency
        self._races = node.name in scope.program.plan.racing
        self._active = self._unclaimed = self._coming = 0

    def deliver(self, work: Work) -> None:
        if self._races:
            work.cancel_scope = trio.CancelScope()
        self.mailbox.append(work)
        if len(self.mailbox) == _WAVE and type(self.mailbox) is list:
            self.mailbox = deque(self.mailbox)
        if self._limit is not None:
            if self._active == self._limit:
                self._unclaimed += 1
                return
            self._active += 1
        if self._coming < _WAVE:
            self._coming += 1
            self._crew.employ(self)

    def take(self) -> Work | None:
        """A task has come: give it the oldest turn. That may take long, so send for more tasks if turns lack one."""
        self._coming -= 1
        if len(self.mailbox) > 1:
            more = int(not self._coming) if self._keeper_is_behind() else 2
            self._send_for(min(len(self.mailbox) - 1 - self._unclaimed - self._coming, more))
        return self._oldest() if self.mailbox else None

    def take_another(self, context: Context) -> Work | None:
        """A turn for which no task is coming, if the last one left this task's context as it found it."""
        if len(self.mailbox) - self._unclaimed <= self._coming or self._keeper_is_behind():
            return None
        if len(context) != len(self.context):
            return None
        for variable, value in context.items():
            if self.context.get(variable, self) is not value:
                return None
        return self._oldest()

    def settled(self, work: Work) -> None:
        """The turn's place goes to the next that waits for one."""
        if self.room is not None:
            self.room.vacate(work.turn.id)
        if self._unclaimed:
            self._unclaimed -= 1
            self._send_for(self._coming < _WAVE)
        elif self._limit is not None:
            self._active -= 1

    def close(self) -> None:
        """The scope has stopped. The turns that have not started go to the keeper, as cancelled."""
        for work in self.mailbox:
            work.started = work.ended = work.scope.run.clock()
            self._keeper.post(work)
        self.mailbox.clear()
        self._unclaimed = 0
        if self.room is not None:
            self.room.release_senders()

    async def stop(self) -> None:
        """Stop the `Actor`, if one has started. The next turn makes a new one."""
        if self.instance is not None:
            await self.instance.stop()

    def _oldest(self) -> Work:
        work = self.mailbox[0]
        del self.mailbox[0]
        if self.room is not None and self._limit is not None:
            self.room.vacate(work.turn.id)
        return work

    def _send_for(self, tasks: int) -> None:
        for _ in range(tasks):
            self._coming += 1
            self._crew.employ(self)

    def _keeper_is_behind(self) -> bool:
        """A wide fan-out then lets it catch up. Answers that piled up would all be there for the cycle collector."""
        return len(self._keeper.messages) >= _WAVE
