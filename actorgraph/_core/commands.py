"""What nodes and routers return, besides plain updates and names."""

from collections.abc import Hashable, Mapping
from typing import Any, NamedTuple

import attrs

Path = tuple[Hashable, ...]
Offsets = Mapping[Path, int]
Part = tuple[Mapping[str, Any], Offsets | None]
"""An update, with the number of items per `gather` field that a subgraph placed it ahead of."""


@attrs.frozen
class Send:
    """One turn of `node`, with `payload` as its `ctx.input`. Sends never merge."""

    node: str
    payload: Any = None


@attrs.frozen(kw_only=True)
class Command:
    """What a node returns in order to choose where to go next, or to hand on a value, beside its update.

    `goto` takes what a router returns and replaces the node's edges for this turn; it must be among the node's
    `destinations`. `value` is handed to the successors, and is the run's value if it reaches `END`.
    """

    update: Mapping[str, Any] | None = None
    goto: Any = None
    value: Any = None

    def __class_getitem__(cls, destinations: Any) -> "type[Command]":
        """Lets `Command[Literal[...]]` stand in an annotation, as on LangGraph. It declares no destinations."""
        return cls


@attrs.frozen
class Seen:
    """The commits that a write was made in view of: all up to `seq`, and the outside updates up to `edits`.

    The two differ for a subgraph, which is given the outside updates that come after its start.
    """

    seq: int
    edits: int = 0


class Outcome(NamedTuple):  # One is built for every turn, and frozen attrs classes are slower to build.
    """A turn's checked and frozen answer, ready for the keeper.

    `updates` are applied one by one in one commit; only a subgraph gives several. `seen` is for the
    fields that were written in view of other commits than the turn's last snapshot had.
    """

    updates: tuple[Part, ...] = ()
    goto: Any = None
    value: Any = None
    seen: Mapping[str, Seen] | None = None
