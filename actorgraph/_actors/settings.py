"""The options of one run."""

from collections.abc import Callable, Mapping
from typing import Any

import attrs

from actorgraph._actors.feed import Archive, Feed
from actorgraph._values.readonly import FrozenDict


@attrs.frozen(kw_only=True)
class Settings:
    """A run's options. `open` says that a caller holds a `Run`, and so may answer, signal or send.

    A run with no thread waits for its timers. With `pauses_for_timers` it pauses instead, as one on a thread does.

    A host gives the run its `id`, a `parent_feed` that gets its events too, and `on_start`, to be called once its input
    is stored. A thread gives it the `archive` of its earlier changes.
    """

    metadata: Mapping[str, Any] = attrs.Factory(FrozenDict)
    deps: Any = None
    max_steps: int = 10_000
    max_pending: int = 1_000_000
    report_size: int = 10_000
    replay: int = 0
    open: bool = False
    keep_alive: bool = False
    pauses_for_timers: bool = False
    id: str | None = None
    parent_feed: Feed | None = None
    on_start: Callable[[], None] | None = None
    archive: Archive | None = None
