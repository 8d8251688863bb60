"""Reading what goes on inside a thread's subgraphs and nested runs."""

from collections.abc import Iterator
from typing import Any

import attrs

from actorgraph._actors.events import Change
from actorgraph._core.entries import Address
from actorgraph._core.ledger import Ledger
from actorgraph._journal.blueprint import Blueprint
from actorgraph._journal.replay import Replay
from actorgraph._journal.turns import Line
from actorgraph._state.subgraphs import with_parent_values
from actorgraph._threads.line_reader import LineReader
from actorgraph._threads.reader import View


@attrs.frozen
class SubgraphSnapshot:
    """An unfinished subgraph, or graph of a `ctx.run`. `path` is that of its events, and `next` as in a `Snapshot`."""

    path: tuple[str, ...]
    state: Any
    next: tuple[str, ...]


def next_nodes(ledger: Ledger) -> tuple[str, ...]:
    return tuple(turn.node for turn in sorted(ledger.turns.values(), key=lambda turn: turn.order))


def unfinished(ledger: Ledger, blueprint: Blueprint | None, state: Any, path: tuple[str, ...] = ()) -> Iterator[Any]:
    """A `SubgraphSnapshot` of each graph inside this one, in graph order, and each before those inside it."""
    nested = ledger.memos.nested
    for turn in sorted(ledger.turns.values(), key=lambda turn: turn.order):
        inside: list[tuple[tuple[str, ...], Ledger, Blueprint | None, Any]] = []
        if (child := ledger.children.get(turn.id)) is not None:
            inner = None if blueprint is None else blueprint.children.get(turn.node)
            inside.append(
                ((*path, turn.node), child, inner, _with_live_fields(child.state, turn.node, blueprint, state))
            )
        address = (*ledger.address, turn.id)
        runs = [run for run in (nested.within(address) if nested else ()) if run.caller == address and run.has_begun()]
        for run in sorted(runs, key=lambda run: run.name):
            inside.append(((*path, turn.node, run.name), run.ledger, None, run.ledger.state))
        for where, found, inner, held in inside:
            if found.turns:
                yield SubgraphSnapshot(where, held, next_nodes(found))
                yield from unfinished(found, inner, held, where)


def _with_live_fields(state: Any, node: str, parent: Blueprint | None, outer: Any) -> Any:
    vertex = None if parent is None or parent.plan is None else parent.plan.vertices.get(node)
    if parent is None or vertex is None or vertex.child is None:
        return state
    return with_parent_values(vertex.child.schema, state, vertex.child.live, parent.schema, outer)


async def read_all_changes(view: View, blueprint: Blueprint | None, since: int, limit: int | None) -> list[Change]:
    """The changes of every graph, from after the outermost one's commit `since` up to its next `limit` commits."""
    since = max(since, view.summary.floor)
    reader = _AllChanges(blueprint, since, None if limit is None else since + limit)
    # A snapshot at `since` itself may come after some changes inside.
    await reader.read(view, await view.find_snapshot(since - 1))
    return reader.found


class _AllChanges(LineReader):
    def __init__(self, blueprint: Blueprint | None, since: int, last: int | None) -> None:
        super().__init__(blueprint)
        self.found: list[Change] = []
        self._since, self._last = since, last

    @property
    def is_full(self) -> bool:
        return self._replay is not None and self._last is not None and self._replay.seq >= self._last

    def _take(self, root: Replay, line: Line) -> None:
        commits = []
        for address in _committing(line, tuple(line.get("in", ()))) if root.seq >= self._since else ():
            graph = root.find(address)
            assert graph is not None
            commits.append((address, tuple(turn.node for turn in root.ledger.turns_at(address)), graph, graph.state()))
        root.apply_line(line, updates=bool(commits))
        time = None
        for address, path, graph, before in commits:
            step = graph.last_step
            assert step.write is not None
            time = step.write.time or time
            self.found.append(
                Change(
                    id=root.seq,
                    node=step.node,
                    path=path,
                    turn=".".join(map(str, (*address, step.turn or 0))) if address else None,
                    seq=graph.seq,
                    before=before,
                    after=graph.state(),
                    update=graph.update(step.write),
                    time=time,
                    effect=step.write.effect,
                )
            )


def _committing(line: Line, address: Address) -> Iterator[Address]:
    """The graphs in which this line is a commit. An outside update may reach several."""
    if "effect" in line:
        yield address
    for turn, inner, _ in line.get("forwarded", ()):
        yield from _committing(inner, (*address, turn))
