"""`check`: the unfinished threads that a graph cannot resume, or would lead past a new node."""

from collections import Counter
from collections.abc import Iterator

import actorgraph as ag
from actorgraph._cli.errors import DONE, FAILED
from actorgraph._cli.render import STATUS_STYLES
from actorgraph._cli.screen import Screen
from actorgraph._cli.store_urls import open_store
from actorgraph._cli.text import count
from actorgraph._threads.checking import skipped_nodes
from actorgraph._threads.listing import Search, find_logs
from actorgraph._threads.store import backend_of
from actorgraph._threads.thread import graph_thread_of

_PROBLEMS = {"unfit": "cannot be resumed", "skips": "would skip a new node", "unreadable": "cannot be read"}


async def check(screen: Screen, app: ag.App, url: str, as_json: bool) -> int:
    problems: Counter[str] = Counter()
    async with open_store(url, create=False) as store:
        # A listing with a filter could add the index to a store that has none.
        everything = await find_logs(backend_of(store), Search())
        unfinished = [info for info in everything if info.status not in ("done", "cancelled")]
        own = [info for info in unfinished if info.graph == app.name or not info.updated]
        for info in own:
            if found := await _problem(app, store, info):
                problems[found[0]] += 1
                _show(screen, info, *found, as_json)
                await screen.wait_for_reader()
    others = Counter(info.graph for info in unfinished if info.graph not in (app.name, ""))
    screen.note([[line] for line in _summary(app.name, len(own), problems, others)])
    return FAILED if problems else DONE


async def _problem(app: ag.App, store: ag.Store, info: ag.ThreadInfo) -> tuple[str, str, list[str]] | None:
    """Its kind, its description, and the nodes that would be skipped."""
    if not info.updated:
        return "unreadable", info.error or "", []
    thread = graph_thread_of(app.thread(info.id, store))
    try:
        nodes = await skipped_nodes(thread.ref, thread.blueprint)
    except ag.MigrationError as error:
        return "unfit", str(error), []
    except ag.ThreadNotFound:
        return None
    except ag.StoreError as error:
        await store.threads(limit=1)  # Raises if it is the store that has failed.
        return "unreadable", str(error), []
    return ("skips", f"It will not pass through {', '.join(map(repr, nodes))}.", nodes) if nodes else None


def _show(screen: Screen, info: ag.ThreadInfo, problem: str, reason: str, nodes: list[str], as_json: bool) -> None:
    if as_json:
        screen.show_json(
            {"thread": info.id, "status": info.status, "problem": problem, "reason": reason, "nodes": nodes}
        )
    else:
        status = info.status, STATUS_STYLES.get(info.status, "")
        screen.show([[(info.id, "bold"), " (", status, f") {_PROBLEMS[problem]}. {reason}"]])


def _summary(graph: str, checked: int, problems: Counter[str], others: Counter[str]) -> Iterator[str]:
    found = ", ".join(f"{problems[kind]:,} {text}" for kind, text in _PROBLEMS.items() if problems[kind])
    yield f"Checked {count(checked, 'unfinished thread')} of {graph!r}: {found or 'no problem was found'}."
    if problems["skips"]:
        yield "If a new node must run for these, cancel each and start it again, or guard the node that it protects."
    if others:
        named = ", ".join(f"{number:,} of {name!r}" for name, number in others.most_common(10))
        yield f"Not checked, as they are of other graphs: {named}. A renamed graph does not recover its threads."
