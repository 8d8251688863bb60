import operator
import select
import socket
import threading
from contextlib import contextmanager, suppress
from typing import Annotated, TypedDict
from unittest import mock
from urllib.parse import urlsplit

import attrs

import actorgraph as ag
from actorgraph._journal.summary import new_summary, pack_summary
from actorgraph.stores import Head, open_backend


class Counts(TypedDict):
    n: Annotated[int, operator.add]


async def count(state):
    return {"n": 1}


counter = ag.Graph(Counts).add_node("count", count).add_edge(ag.START, "count").compile()


async def fill(backend, records, thread="t"):
    """Append records, each with its position as the summary."""
    lease = await backend.acquire(thread, 60)
    head = await backend.head(thread)
    for position, record in enumerate(records, head.end if head else 0):
        await backend.append(thread, lease, position, record, b"%d" % position)
    await backend.release(thread, lease)


async def create(url, records):
    async with open_backend(url) as backend:
        await fill(backend, records)


async def read_all(backend, thread="t", start=0):
    records = []
    while page := await backend.read(thread, start + len(records), 1000):
        records += page
    return records


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


class Proxy:
    """Forwards a loopback port to a server, and can lose the reply to a request."""

    def __init__(self, url):
        self.target = urlsplit(url).port
        self.listener = socket.create_server(("127.0.0.1", 0))
        self.url = url.replace(f":{self.target}/", f":{self.listener.getsockname()[1]}/")
        self.lose_reply_to = None
        self.lost = 0
        self.silent = False
        self.threads = [threading.Thread(target=self.accept, daemon=True)]

    def __enter__(self):
        self.threads[0].start()
        return self

    def __exit__(self, *_):
        self.listener.shutdown(socket.SHUT_RDWR)
        for thread in self.threads:
            thread.join(10)
            assert not thread.is_alive(), "a connection was left open"
        self.listener.close()

    def accept(self):
        with suppress(OSError):
            while True:
                client, _ = self.listener.accept()
                self.threads.append(threading.Thread(target=self.serve, args=(client,), daemon=True))
                self.threads[-1].start()

    def serve(self, client):
        doomed = False
        with client, socket.create_connection(("127.0.0.1", self.target)) as server, suppress(OSError):
            while True:
                source = select.select([client, server], [], [])[0][0]
                data = source.recv(1 << 16)
                if not data:
                    return
                if source is client:
                    if self.lose_reply_to is not None and self.lose_reply_to in data:
                        self.lose_reply_to, doomed = None, True
                    server.sendall(data)
                elif doomed:
                    self.lost += 1
                    return
                elif not self.silent:
                    client.sendall(data)


def summary(status, *, graph="g", updated=1.0, due=None, **metadata):
    return pack_summary(attrs.evolve(new_summary(graph, status, metadata), updated=updated, due=due))


async def put(backend, thread, summary):
    """Give a thread this summary. It can then be listed, but not loaded."""
    lease = await backend.acquire(thread, 60)
    head = await backend.head(thread)
    await backend.append(thread, lease, head.end if head else 0, b"x", summary)
    await backend.release(thread, lease)


async def ids(store, **filters):
    return [info.id for info in await store.threads(**filters)]


@contextmanager
def counting_heads():
    """Gives a list that grows with each head that any store reads."""
    read, init = [], Head.__init__
    with mock.patch.object(Head, "__init__", lambda *arguments: read.append(arguments[1]) or init(*arguments)):
        yield read
