"""A process that appends to thread "t" until it is refused, and prints each position once it is durable."""

import resource
import signal
import sys

import trio

from actorgraph import StoreError
from actorgraph.stores import open_backend


def record(position):
    return b"%d," % position * 500


async def main(url, seconds, mode):
    async with open_backend(url) as backend:
        lease = await backend.acquire("t", float(seconds))
        head = await backend.head("t")
        position = head.end if head else 0
        if mode == "small-disk":
            resource.setrlimit(resource.RLIMIT_FSIZE, (200_000, 200_000))
        try:
            while True:
                await backend.append("t", lease, position, record(position), b"%d" % position)
                print(position, flush=True)
                position += 1
                if mode == "freeze":
                    signal.raise_signal(signal.SIGSTOP)
        except StoreError as error:
            print(f"refused at {position} of {(await backend.head('t')).end}: {error}", flush=True)


if __name__ == "__main__":
    trio.run(main, *sys.argv[1:])
