"""The floors: what trio and SQLite cost with no library on top."""

import operator
import sqlite3
from contextlib import closing
from typing import Any

import trio

from benchmarks.job import BRANCHES, Job

run_async = trio.run


async def round_trips(job: Job) -> Any:
    ask, questions = trio.open_memory_channel[int](1)
    answer, answers = trio.open_memory_channel[int](1)

    async def serve() -> None:
        async for number in questions:
            answer.send_nowait(number + 1)

    count = 0
    async with trio.open_nursery() as nursery:
        nursery.start_soon(serve)
        with ask, job.timed():
            while count < job.size:
                ask.send_nowait(count)
                count = await answers.receive()
    return count


async def thread_calls(job: Job) -> Any:
    count = 0
    with job.timed():
        while count < job.size:
            count = await trio.to_thread.run_sync(operator.add, count, 1)
    return count


async def sleeps(job: Job) -> Any:
    async def walk(branch: str) -> None:
        for delay in BRANCHES[branch]:
            await trio.sleep(delay)
            counts[branch] += 1

    counts = dict.fromkeys(BRANCHES, 0)
    with job.timed():
        async with trio.open_nursery() as nursery:
            for branch in BRANCHES:
                nursery.start_soon(walk, branch)
    return counts


def commits(job: Job) -> Any:
    blobs = job.blobs
    with closing(sqlite3.connect(job.folder / "bare.db")) as db:
        db.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; CREATE TABLE log (record BLOB)")
        with job.timed():
            for blob in blobs:
                db.execute("INSERT INTO log VALUES (?)", (blob,))
                db.commit()
        return [blob for (blob,) in db.execute("SELECT record FROM log ORDER BY rowid")]


TASKS = {
    "loop": {"trio channel round trip": round_trips},
    "def-loop": {"trio.to_thread": thread_calls},
    "uneven": {"trio sleeps": sleeps},
    "durable": {"SQLite commit": commits},
    "import": {"import trio": lambda job: job.time_import("trio")},
}
