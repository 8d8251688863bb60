"""DBOS: a workflow for each thread, and a step for each of its steps. It exports nothing and serves nothing."""

import asyncio
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

from dbos import DBOS, DBOSClient, SetWorkflowID

from benchmarks import postgres
from benchmarks.job import THREAD_STEPS, Job


def run_async(fn: Callable[[Job], Any], job: Job) -> Any:
    return asyncio.run(fn(job))


@contextmanager
def launched(url: str, **options: Any) -> Iterator[None]:
    DBOS(config={"name": "bench", "system_database_url": url, "enable_otlp": False, "log_level": "ERROR", **options})
    try:
        DBOS.launch()
        yield
    finally:
        DBOS.destroy(destroy_registry=True)


def stored_steps(job: Job, url: str) -> list[list[bytes]]:
    client = DBOSClient(system_database_url=url)
    try:
        return [[step["output"] for step in client.list_workflow_steps(id)] for id in job.threads]
    finally:
        client.destroy()


def in_os_threads(job: Job, **options: Any) -> Any:
    @DBOS.step()
    def step(count: int) -> bytes:
        return job.blobs[count]

    @DBOS.workflow()
    def loop() -> list[bytes]:
        return [step(count) for count in range(THREAD_STEPS)]

    def start(id: str) -> Any:
        with SetWorkflowID(id):
            return DBOS.start_workflow(loop)

    def run_all(ids: Sequence[str]) -> None:
        for handle in [start(id) for id in ids]:
            handle.get_result()

    with postgres.new_database(job) as url, launched(url, **options):
        run_all(postgres.warm_up_ids(job))
        with postgres.timed(job, url):
            run_all(job.threads)
        return stored_steps(job, url)


def in_tasks(job: Job, **options: Any) -> Any:
    @DBOS.step()
    async def step(count: int) -> bytes:
        return job.blobs[count]

    @DBOS.workflow()
    async def loop() -> list[bytes]:
        return [await step(count) for count in range(THREAD_STEPS)]

    async def run(id: str) -> None:
        with SetWorkflowID(id):
            await loop()

    async def run_twice() -> None:
        await asyncio.gather(*map(run, postgres.warm_up_ids(job)))
        with postgres.timed(job, url):
            await asyncio.gather(*map(run, job.threads))

    with postgres.new_database(job) as url, launched(url, **options):
        asyncio.run(run_twice())
        return stored_steps(job, url)


TASKS = {
    "postgres": {
        "sync": in_os_threads,
        "async": in_tasks,
        "sync, 5 connections": partial(in_os_threads, sys_db_pool_size=5),
        "async, 5 connections": partial(in_tasks, sys_db_pool_size=5),
    }
}
