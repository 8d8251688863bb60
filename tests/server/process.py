"""A server process, given a store and a drain time. It prints its URL."""

import sys
from functools import partial

import trio

from actorgraph.server import serve
from tests.server.support import APP


async def main(store, drain):
    async with trio.open_nursery() as nursery:
        print(await nursery.start(partial(serve, [APP], store=store, port=0, drain=float(drain))), flush=True)


if __name__ == "__main__":
    trio.run(main, *sys.argv[1:])
