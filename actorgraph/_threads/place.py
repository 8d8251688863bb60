"""Where a thread is stored."""

import attrs

from actorgraph.stores import Backend


@attrs.frozen
class Place:
    """A thread in a store, with the store's settings."""

    backend: Backend
    thread: str
    lease_seconds: float
    max_update_bytes: int
