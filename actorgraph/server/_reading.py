"""The routes that list threads, and read a thread's state, history and turns."""

import math
from contextlib import suppress
from typing import Any

from starlette.responses import Response

import actorgraph as ag
from actorgraph._journal.records import Damaged
from actorgraph._threads.reader import read_unleased
from actorgraph._threads.store import ref_in
from actorgraph._threads.stored import check_thread_id
from actorgraph._threads.turns import TurnRecord, count_turns
from actorgraph._values.json_view import to_json
from actorgraph.server._call import Call
from actorgraph.server._replies import Refusal, change_json, info_json, reply, snapshot_json
from actorgraph.server._requests import bad_request, bad_values


async def list_threads(call: Call) -> Response:
    """A page of a graph's threads: by id, newest first, or soonest due first."""
    graph, limit, order = call.graph, call.query["limit"], call.query["order"]
    search = {**call.query, "after": _read_cursor(call.query["after"], order), "limit": limit + 1}
    if damaged := search.pop("damaged"):
        for name in search.keys() - {"after", "limit"}:
            if search[name] not in (None, "id"):
                raise bad_request(f"Nothing is known of a damaged thread but its id, so drop {name!r}.")
    with bad_values():
        found = await call.host.store.threads(graph="" if damaged else graph.app.name, **search)
    threads = []
    for info in found[:limit]:
        with suppress(Refusal):
            if damaged:
                await call.require_without_graph("read", info.id)
            threads.append(info_json("" if damaged else graph.name, info))
    return reply({"threads": threads, "next": _cursor(found[limit - 1], order) if len(found) > limit else None})


async def list_questions(call: Call) -> Response:
    """The open questions of a page of a graph's paused and running threads, newest first."""
    graph, store, limit = call.graph, call.host.store, call.query["limit"]
    search = {**call.query, "after": _read_cursor(call.query["after"], "newest"), "limit": limit + 1}
    found: dict[str, ag.ThreadInfo] = {}
    for status in ("running", "paused"):
        found |= {i.id: i for i in await store.threads(graph=graph.app.name, status=status, order="newest", **search)}
    page = sorted(found.values(), key=lambda info: (-info.updated, info.id))
    questions = []
    for info in page[:limit]:
        # One thread that is closed to this client, gone or unreadable must not hide the others.
        with suppress(Refusal, ag.ThreadNotFound, ag.MigrationError, Damaged):
            await call.require("read", thread=info.id)
            now = await graph.app.thread(info.id, store).load()
            questions += [{"thread": info_json(graph.name, now), "question": to_json(q)} for q in now.interrupts]
    return reply({"questions": questions, "next": _cursor(page[limit - 1], "newest") if len(page) > limit else None})


def _cursor(last: ag.ThreadInfo, order: str) -> str:
    """Where the next page begins. It holds the time, since the thread may have changed or gone by then."""
    return last.id if order == "id" else f"{last.due if order == 'due' else last.updated!r}:{last.id}"


def _read_cursor(cursor: str | None, order: str) -> str | ag.ThreadInfo | None:
    if not cursor or order == "id":
        return cursor
    text, _, id = cursor.partition(":")
    with suppress(ValueError):
        if math.isfinite(time := float(text)):
            id = check_thread_id(id)
            return ag.ThreadInfo(id=id, graph="", status="done", metadata={}, error=None, updated=time, due=time)
    raise bad_request("The query parameter 'after' must be the 'next' of the page before, in the same order.")


async def show_thread(call: Call) -> Response:
    """A thread as it is, or as it was after a commit."""
    thread = await call.existing_thread()
    try:
        snapshot = await thread.load(at=call.query["at"])
    except ValueError as error:
        raise Refusal(404, "seq_not_found", str(error)) from None
    return reply(snapshot_json(call.graph, snapshot))


async def history(call: Call) -> Response:
    """A page of a thread's changes, and if asked those inside its subgraphs."""
    thread, since, limit = await call.existing_thread(), call.query["since"], call.query["limit"]
    if not call.query["subgraphs"]:
        found = await thread.history(since=since, limit=limit + 1)
        changes = [change_json(call.graph, change) for change in found[:limit]]
        page: dict[str, Any] = {"changes": changes, "next": found[limit - 1].seq if len(found) > limit else None}
        if call.query["state"]:
            page["state"] = call.graph.exposure.state(found[0].before) if found else None
        return reply(page)
    if call.query["state"]:
        raise bad_request("Give 'state' or 'subgraphs', not both. Each subgraph has a state of its own.")
    found = await thread.history(since=since, limit=limit, subgraphs=True)
    changes = [{**change_json(call.graph, c), "path": list(c.path), "turn": c.turn, "thread_seq": c.id} for c in found]
    outermost = [change.seq for change in found if not change.path]
    return reply({"changes": changes, "next": outermost[-1] if len(outermost) == limit else None})


async def turns(call: Call) -> Response:
    """A page of the turns of all a thread's runs, with their times and failures."""
    await call.require("frames", when=call.query["frames"])
    thread, query, limit = await call.existing_thread(), call.query, call.query["limit"]
    before = math.inf if query["before"] is None else query["before"]
    if query["order"] == "newest":
        found = await _last_turns(call, query["since"], before, limit + 1)
    else:
        found = [turn for turn in await thread.turns(since=query["since"], limit=limit + 1) if turn.number < before]
    shown = [_turn_json(call, turn) for turn in found[:limit]]
    return reply({"turns": shown, "next": found[limit - 1].number if len(found) > limit else None})


async def _last_turns(call: Call, since: int, before: float, count: int) -> list[TurnRecord]:
    """The last `count` turns between two numbers, newest first. Numbers have gaps, so it may have to look further."""
    thread = call.thread
    end = int(min(before - 1, await read_unleased(ref_in(call.host.store, thread.id), count_turns)))
    width = count
    while True:
        start = max(since, end - width)
        limit = None if before == math.inf else int(max(0, before - 1 - start))
        found = [turn for turn in await thread.turns(since=start, limit=limit) if turn.number < before]
        if len(found) >= count or start == since:
            return found[::-1][:count]
        width *= 4


def _turn_json(call: Call, turn: TurnRecord) -> dict[str, Any]:
    data = call.graph.exposure.turn(turn)
    if not call.query["frames"]:
        for failed in (data, *data["failures"]):
            failed["error"] = failed["error"] and {**failed["error"], "frames": None}
    return data
