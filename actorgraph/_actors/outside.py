"""What callers outside a run ask of it. Each request that changes something is decided by the keeper."""

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any

import trio

from actorgraph._actors.answers import record, require_open, vet
from actorgraph._actors.events import Change
from actorgraph._actors.execution import Execution
from actorgraph._actors.publish import publish
from actorgraph._actors.questions import BREAKPOINT, has_expired
from actorgraph._actors.report import Statistics
from actorgraph._actors.room import Room
from actorgraph._actors.scope import Scope
from actorgraph._core.entries import Address, Answered
from actorgraph._errors import AnswerError, ValidationError
from actorgraph._state.detach import detach
from actorgraph._state.freeze import freeze


async def update(run: Execution, update: Mapping[str, Any], node: str) -> Change:
    root = run.root

    def decide() -> Callable[[], Any]:
        decision = root.core.update(frozen, node)
        run.forget_result()
        return partial(publish, root, node, decision)

    await trio.lowlevel.checkpoint_if_cancelled()
    frozen = detach(root.program.schema, update) if isinstance(update, Mapping) else update
    try:
        change: Change = await run.keeper.call(decide)
    except ValidationError as error:
        error.node, error.state = node, root.state
        raise
    return change


async def send(run: Execution, node: str, payload: Any) -> None:
    root = run.root
    root.core.require_node(node)
    payload = freeze(payload, ("payload",), root.program.schema.max_nesting)
    accepted = False

    def decide() -> Callable[[], None]:
        nonlocal accepted
        decision = root.core.send(node, payload)
        room.fill(decision.began[0].id)
        accepted = True
        return run.go_on(partial(publish, root, node, decision))

    await trio.lowlevel.checkpoint_if_cancelled()
    actor = None if root.stopped else root.actor(node)
    if actor is None or root.stopped:
        raise run.ended()
    room = actor.room = actor.room or Room(actor.node.mailbox)
    await room.promise()
    try:
        if run.is_left():
            # Otherwise a sender that never pauses would keep the block from ending.
            raise run.ended()
        await run.keeper.call(decide)
    finally:
        if not accepted:
            room.withdraw()


async def answer(run: Execution, id: str, value: Any) -> None:
    root = run.root

    def decide() -> Callable[[], None]:
        asked = require_open(root.core.ledger.memos, id)
        record(root.core, entry)
        return run.go_on(partial(root.wake, asked.address))

    await trio.lowlevel.checkpoint_if_cancelled()
    (entry,) = await vet(root, {id: value})
    await run.keeper.call(decide)


async def resume(run: Execution, answers: Mapping[str, Any], *, release: bool) -> None:
    """Close the answered and the expired questions, and with `release` the breakpoints of a run that has paused."""
    root = run.root
    closed: list[Address] = []

    def wake() -> None:
        for address in closed:
            root.wake(address)

    def decide() -> Callable[[], None]:
        memos = root.core.ledger.memos
        entries = [(require_open(memos, entry.id), entry) for entry in vetted]
        for id, asked in memos.open.items():
            if id not in answers and has_expired(asked.question):
                entries.append((asked, Answered(id, None, expired=True)))
            elif release and run.status == "paused" and asked.question.name == BREAKPOINT:
                entries.append((asked, Answered(id, None)))
        try:
            for asked, entry in entries:
                record(root.core, entry)
                closed.append(asked.address)
        except AnswerError:
            # One answer cannot be stored. Those before it are, so their turns must go on.
            if closed:
                run.mailbox.post(run.go_on(wake))
            raise
        return run.go_on(wake) if closed else wake

    await trio.lowlevel.checkpoint_if_cancelled()
    vetted = await vet(root, answers)
    await run.keeper.call(decide)


def awaits_resume(run: Execution) -> bool:
    """Whether the run has paused, or has a turn that waits only to be told that its question has expired."""
    asked = run.root.core.ledger.memos.open.values()
    return run.status == "paused" or any(has_expired(each.question) for each in asked)


def statistics(run: Execution) -> Statistics:
    root, scopes = run.root, list(_scopes(run.root))
    queued = sum(len(actor.mailbox) for scope in scopes for actor in scope.actors.values())
    return Statistics(
        seq=root.seq,
        running=sum(len(scope.works) for scope in scopes) - queued,
        queued=queued,
        paused=len(root.core.ledger.memos.open),
        joining=sum(len(epoch.joins) for scope in scopes for epoch in scope.core.ledger.epochs.values()),
        finished=run.reporter.count,
        subscribers=len(run.feed.subscriptions),
        mailboxes={name: len(actor.mailbox) for name, actor in root.actors.items()},
    )


def _scopes(scope: Scope) -> Iterator[Scope]:
    yield scope
    for work in scope.works.values():
        if work.child is not None:
            yield from _scopes(work.child)
