"""`signal`: storing a message for a thread, and saying what will become of it."""

from typing import Any

import actorgraph as ag
from actorgraph._cli.screen import Screen
from actorgraph._cli.store_urls import open_store
from actorgraph._threads.reader import read_view


async def awaited_signals(thread: ag.StoredThread[Any]) -> tuple[str, ...]:
    summary = (await read_view(thread._ref)).summary
    return summary.awaits if summary.status == "paused" else ()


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
