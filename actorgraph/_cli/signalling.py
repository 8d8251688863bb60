"""`signal`: storing a message for a thread, and saying what will become of it."""

from collections import Counter
from typing import Any

import actorgraph as ag
from actorgraph._cli.screen import Screen
from actorgraph._cli.store_urls import open_store
from actorgraph._threads.inbox import Inbox
from actorgraph._threads.reader import read_unleased, read_view


async def awaited_signals(thread: ag.StoredThread[Any]) -> tuple[str, ...]:
    summary = (await read_view(thread._ref)).summary
    return summary.awaits if summary.status == "paused" else ()


async def unread_signals(thread: ag.StoredThread[Any]) -> Counter[str]:
    """How many signals of each name no node has received: those taken into the thread, and those in its inbox."""
    # The inbox first, so that a signal which a run takes in meanwhile is counted once.
    inbox = await Inbox(thread._ref).signals.contents()
    summary, unread = (await read_view(thread._ref)).summary, Counter[str]()
    position = summary.inbox_read
    if summary.unread:
        signals = (await read_unleased(thread._ref, lambda view: view.load(None))).ledger.memos.signals
        unread.update({name: len(each) for name, each in signals.unread.items()})
        position = signals.inbox_read
    return unread + Counter(name for _, name in inbox.since(position))


async def signal(screen: Screen, url: str, id: str, name: str, value: Any, key: str | None) -> None:
    async with open_store(url, create=False) as store:
        thread = store.thread(id)
        # Read first, since a host may wake the thread at once.
        info, awaited = await thread.info(), await awaited_signals(thread)
        await thread.signal(name, value, key=key)
    screen.note([[f"The thread {id!r} has the signal {name!r}. {_outlook(info, awaited, name)}"]])


def _outlook(info: ag.ThreadInfo, awaited: tuple[str, ...], name: str) -> str:
    if name in awaited:
        return "It waits for that, so a host or a worker will wake it. Without one, resume it."
    instead = f", and waits for {', '.join(map(repr, awaited))}" if awaited else ""
    return f"It is {info.status}{instead}. The signal is kept until a node receives it."
