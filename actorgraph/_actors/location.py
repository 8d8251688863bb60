"""Where a graph is at work: in which run, and inside which subgraph turns."""

from collections.abc import Mapping
from itertools import count
from typing import Any, NamedTuple

from actorgraph._actors.events import Redact
from actorgraph._core.entries import Address
from actorgraph._core.order import digest
from actorgraph._core.work import Turn
from actorgraph._state.messages import NewId, id_from


class Location(NamedTuple):
    """`path` has the nodes of the subgraph turns around the graph, outermost first, and `address` their ids.

    `key` stands for those turns too, but does not depend on timing as ids do. `salt` is the same in all runs of one
    thread, and differs between threads. `redact` is that of the thread's store.
    """

    run_id: str
    thread_id: str | None
    salt: str
    metadata: Mapping[str, Any]
    deps: Any
    graph: str
    redact: Redact | None = None
    path: tuple[str, ...] = ()
    address: Address = ()
    key: str = ""

    def inside(self, turn: Turn, graph: str) -> "Location":
        """The location of the subgraph of `turn`."""
        path, address = (*self.path, turn.node), (*self.address, turn.id)
        return self._replace(graph=graph, path=path, address=address, key=digest(self.key, turn.name))

    def nested(self, turn: Turn, slot: str, name: str, id: int, graph: str) -> "Location":
        """The location of a graph that `turn` runs with `ctx.run`."""
        return self._replace(graph=graph, path=(*self.path, turn.node, name), address=(id,), key=slot)

    def message_ids(self, turn: Turn, use: str) -> NewId:
        """Gives ids for a turn's messages, which no other turn gets, in any run or on any thread."""
        positions = count()
        return lambda: id_from(self.salt, self.key, turn.name, use, next(positions))

    def label(self, turn: int) -> str:
        """The `turn` in the events of the turn with this id."""
        return ".".join(map(str, (*self.address, turn))) if self.address else str(turn)

    def event_fields(self, id: int, turn: Turn, attempt: int) -> dict[str, Any]:
        """The fields that every event of a turn has."""
        return {"id": id, "node": turn.node, "path": self.path, "turn": self.label(turn.id), "attempt": attempt}

    def log_bindings(self, node: str | None = None) -> dict[str, Any]:
        """What each log line carries."""
        bound = {key: value for key, value in self.metadata.items() if key not in ("event", "self")}
        bound.update(graph=self.graph, run_id=self.run_id, thread_id=self.thread_id)
        return bound if node is None else {**bound, "node": node}
