"""`threads`, `show` and `history`, which need a store and no graph."""

from collections import Counter
from typing import Any

import actorgraph as ag
from actorgraph._cli.render import STATUS_STYLES, change_lines, compact, local_time, question_lines, value_lines
from actorgraph._cli.screen import Screen
from actorgraph._cli.signalling import awaited_signals, unread_signals
from actorgraph._cli.store_urls import open_store
from actorgraph._cli.text import Line, pad, widest
from actorgraph._cli.turns import last_turns, turn_lines
from actorgraph._values.json_view import to_json

_PAGE = 1000


async def threads(screen: Screen, url: str, as_json: bool, **filters: Any) -> None:
    async with open_store(url, create=False) as store:
        found = await store.threads(**filters)
    if found or as_json:
        show_threads(screen, found, as_json)
    else:
        screen.note([["No thread matches." if any(filters.values()) else "The store has no threads."]])


def show_threads(screen: Screen, found: list[ag.ThreadInfo], as_json: bool) -> None:
    if as_json:
        for info in found:
            screen.show_json(to_json(info))
    else:
        screen.show(_table(found))


def _table(found: list[ag.ThreadInfo]) -> list[Line]:
    ids = widest(["THREAD", *(info.id for info in found)]) + 2
    graphs = widest(["GRAPH", *(info.graph for info in found)]) + 2
    times = pad("UPDATED", 21) + "DUE" if any(info.due for info in found) else "UPDATED"
    rows: list[Line] = [[(pad("THREAD", ids) + pad("GRAPH", graphs) + pad("STATUS", 11) + times, "dim")]]
    for info in found:
        status = pad(info.status, 11), STATUS_STYLES.get(info.status, "")
        # A damaged thread has no time, only the reason.
        last = local_time(info.updated) if info.updated else info.error or ""
        last += "" if info.due is None else f"  {local_time(info.due)}"
        rows.append([(pad(info.id, ids), "bold"), pad(info.graph, graphs), status, last])
    return rows


async def show(screen: Screen, url: str, id: str, at: int | None, turns: int, as_json: bool) -> None:
    async with open_store(url, create=False) as store:
        snapshot = await store.thread(id).load(at)
        awaits = await awaited_signals(store.thread(id)) if at is None else ()
        unread = await unread_signals(store.thread(id)) if at is None else Counter()
        last = await last_turns(store.thread(id), snapshot.seq, turns)
    if as_json:
        signals = {"awaits": list(awaits), "unread": dict(unread)}
        screen.show_json({**to_json(snapshot), **signals, "turns": [turn.to_json() for turn in last]})
        return
    facts = {
        "thread": (snapshot.id, "bold"),
        "graph": (snapshot.graph, ""),
        "status": (snapshot.status, STATUS_STYLES.get(snapshot.status, "")),
        "seq": (str(snapshot.seq), ""),
        "updated": (local_time(snapshot.updated), ""),
        "due": ("" if snapshot.due is None else local_time(snapshot.due), ""),
        "awaits": (", ".join(awaits), ""),
        "unread": (_counted(unread), ""),
        "next": (_counted(Counter(snapshot.next)), ""),
        "metadata": (compact(snapshot.metadata) if snapshot.metadata else "", ""),
        "error": (snapshot.error or "", "red"),
    }
    screen.show([(pad(name, 10), "dim"), fact] for name, fact in facts.items() if fact[0])
    for question in snapshot.interrupts:
        screen.show([[], *question_lines(question)])
    screen.show([[], *value_lines(snapshot.state, full=True)])
    if last:
        screen.show([[], *turn_lines(last)])


def _counted(names: Counter[str]) -> str:
    return ", ".join(name if n == 1 else f"{name} ({n:,})" for name, n in names.items())


async def history(screen: Screen, url: str, id: str, since: int, limit: int | None, as_json: bool, full: bool) -> None:
    shown = width = 0
    async with open_store(url, create=False) as store:
        thread = store.thread(id)
        while shown != limit and not screen.broken:
            page = await thread.history(since=since, limit=_PAGE if limit is None else min(_PAGE, limit - shown))
            if not page:
                break
            if page[0].seq > since + 1:
                screen.note([[f"The changes up to {page[0].seq - 1} were pruned."]])
            width = max(width, min(widest(change.node for change in page), 24))
            for change in page:
                if as_json:
                    screen.show_json(change.to_json())
                else:
                    screen.show(change_lines(change, width, full=full), cut=not full)
                await screen.wait_for_reader()
            since, shown = page[-1].seq, shown + len(page)
    if not shown and not as_json:
        screen.note([[f"The thread has no changes after {since}." if since else "The thread has no changes to show."]])
