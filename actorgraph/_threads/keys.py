"""The keys that a thread has seen, by which a caller can repeat a signal or a start to no further effect."""

import attrs

from actorgraph._errors import BadType, BadValue
from actorgraph._journal.converter import dump, load
from actorgraph._journal.records import dump_line, load_line, pack_record, reading, unpack_record
from actorgraph._threads.side_log import SideLog, digest
from actorgraph.stores import Backend, Lease

KEYS_KEPT = 1000

_TRIM_EVERY = 64


@attrs.frozen
class SeenKey:
    """The digest of a key, and the `run` that it started: None for a signal.

    `position` leads to what became of the run: in the inbox's queue, or for a fleet in its notes. A key is `forgotten`
    if its request was refused after all.
    """

    digest: str
    run: str | None = None
    position: int = 0
    forgotten: bool = False


class KeySeen(Exception):
    """Nothing was stored, since the thread has seen the key before."""

    def __init__(self, seen: SeenKey) -> None:
        self.seen = seen


def key_digest(key: object) -> str | None:
    """Check a caller's key, and give the form in which it is stored."""
    if key is None:
        return None
    if not isinstance(key, str):
        raise BadType(f"A key is a str, such as the id of a webhook's event, not {key!r}.")
    if not 0 < len(key) <= 512:
        raise BadValue(f"A key has 1 to 512 characters, not {len(key):,}. Give None for no key.")
    return digest(key)


class Keys(SideLog):
    """One record for each of a thread's last `KEYS_KEPT` keys. Read and add only under its lock."""

    def __init__(self, backend: Backend, thread: str) -> None:
        super().__init__(backend, "\x1ekeys", thread)

    async def find(self, *keys: str) -> dict[str, SeenKey]:
        """Those of these digests that the thread has seen."""
        head, wanted = await self.head(), [key.encode() for key in keys]
        found: dict[str, SeenKey] = {}
        for at, record in enumerate(await self.records(head.first, head.end), head.first):
            body = unpack_record(record, self.id, at)[1]
            if any(key in body for key in wanted):
                with reading("a key of its inbox"):
                    seen = load(load_line(body), SeenKey)
                found[seen.digest] = seen
        return {key: seen for key, seen in found.items() if not seen.forgotten}

    async def add(self, lease: Lease, seen: SeenKey) -> None:
        at = await self.end()
        await self.backend.append(self.id, lease, at, pack_record(0, self.id, at, dump_line(dump(seen, SeenKey))), None)
        if at > KEYS_KEPT and at % _TRIM_EVERY == 0:
            await self.backend.trim(self.id, lease, at - KEYS_KEPT)
