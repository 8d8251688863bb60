"""An actor runtime for stateful agent graphs, on trio."""

import importlib
from typing import TYPE_CHECKING

from actorgraph._actors.actor import Actor
from actorgraph._actors.context import Context, current_context
from actorgraph._actors.events import (
    Change,
    Emitted,
    Event,
    Gap,
    Interrupted,
    RunFinished,
    RunStarted,
    TurnFinished,
    TurnStarted,
)
from actorgraph._actors.handles import Keeper, Run, Stream
from actorgraph._actors.middleware import Middleware, RunInfo
from actorgraph._actors.program import Retry
from actorgraph._actors.report import Report, Result
from actorgraph._actors.runner import Resume
from actorgraph._actors.subscription import Subscription
from actorgraph._api.app import App, open_keeper
from actorgraph._api.graph import Graph
from actorgraph._core.commands import Command, Send
from actorgraph._core.entries import Question
from actorgraph._errors import (
    AnswerError,
    ConflictError,
    Error,
    Expired,
    GraphError,
    Lagged,
    MigrationError,
    NodeError,
    RoutingError,
    RunEnded,
    RunError,
    StepLimitError,
    StoreError,
    ThreadBusy,
    ThreadNotFound,
    ThreadUnfinished,
    ValidationError,
)
from actorgraph._plan.plan import END, START, Quorum
from actorgraph._state.compile import apply
from actorgraph._state.declare import channel, field, in_range, state
from actorgraph._state.reducers import (
    add,
    append,
    append_last,
    deep_merge,
    gather,
    maximum,
    merge,
    minimum,
    replace,
    union,
    upsert,
)
from actorgraph._values.diff import Diff, diff
from actorgraph._values.freeze import thaw
from actorgraph._values.paths import get_in
from actorgraph._values.updates import DELETE, Update, overwrite, part, remove, update

if TYPE_CHECKING:
    from actorgraph._codec.classes import register
    from actorgraph._host.host import Host, open_host
    from actorgraph._host.hosted import HostedRun
    from actorgraph._journal.migrations import add_field, drop_field, rename_field, transform_field
    from actorgraph._threads.journal import Every
    from actorgraph._threads.store import Store, open_store
    from actorgraph._threads.stored import Snapshot, StoredThread, ThreadInfo
    from actorgraph._threads.thread import Thread
else:
    # Storage is a third of the import time, and many programs never use it.
    _ON_DEMAND = {
        "_threads.journal": ("Every",),
        "_host.host": ("Host", "open_host"),
        "_host.hosted": ("HostedRun",),
        "_threads.store": ("Store", "open_store"),
        "_threads.stored": ("Snapshot", "StoredThread", "ThreadInfo"),
        "_threads.thread": ("Thread",),
        "_codec.classes": ("register",),
        "_journal.migrations": ("add_field", "drop_field", "rename_field", "transform_field"),
    }

    def __getattr__(name: str) -> object:
        for module, names in _ON_DEMAND.items():
            if name in names:
                globals()[name] = getattr(importlib.import_module(f"actorgraph.{module}"), name)
                return globals()[name]
        raise AttributeError(f"module 'actorgraph' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return __all__


__all__ = [
    "DELETE",
    "END",
    "START",
    "Actor",
    "AnswerError",
    "App",
    "Change",
    "Command",
    "ConflictError",
    "Context",
    "Diff",
    "Emitted",
    "Error",
    "Event",
    "Every",
    "Expired",
    "Gap",
    "Graph",
    "GraphError",
    "Host",
    "HostedRun",
    "Interrupted",
    "Keeper",
    "Lagged",
    "Middleware",
    "MigrationError",
    "NodeError",
    "Question",
    "Quorum",
    "Report",
    "Result",
    "Resume",
    "Retry",
    "RoutingError",
    "Run",
    "RunEnded",
    "RunError",
    "RunFinished",
    "RunInfo",
    "RunStarted",
    "Send",
    "Snapshot",
    "StepLimitError",
    "Store",
    "StoreError",
    "StoredThread",
    "Stream",
    "Subscription",
    "Thread",
    "ThreadBusy",
    "ThreadInfo",
    "ThreadNotFound",
    "ThreadUnfinished",
    "TurnFinished",
    "TurnStarted",
    "Update",
    "ValidationError",
    "add",
    "add_field",
    "append",
    "append_last",
    "apply",
    "channel",
    "current_context",
    "deep_merge",
    "diff",
    "drop_field",
    "field",
    "gather",
    "get_in",
    "in_range",
    "maximum",
    "merge",
    "minimum",
    "open_host",
    "open_keeper",
    "open_store",
    "overwrite",
    "part",
    "register",
    "remove",
    "rename_field",
    "replace",
    "state",
    "thaw",
    "transform_field",
    "union",
    "update",
    "upsert",
]
