"""What would become of an unfinished thread under another version of its graph."""

from collections.abc import Collection, Iterator

from actorgraph._core.ledger import Ledger
from actorgraph._journal.blueprint import Blueprint
from actorgraph._journal.migrations import require_known, require_resumable
from actorgraph._plan.digraph import reachable
from actorgraph._plan.plan import START, Plan
from actorgraph._threads.lease import ThreadRef
from actorgraph._threads.reader import View, read_history, read_unleased

_RECENT_CHANGES = 1000


async def skipped_nodes(ref: ThreadRef, blueprint: Blueprint) -> list[str]:
    """The nodes that are new to a thread, and that its outstanding work is already past, as paths with slashes.

    Raises `MigrationError` if the thread cannot be resumed at all. It writes nothing.
    """

    async def check(view: View) -> list[str]:
        ledger = (await view.load(blueprint)).ledger
        require_resumable(ledger, blueprint)
        require_known(ledger.value)
        # Read as plain data, a ledger has the nodes of the graph that wrote its last snapshot.
        stored = (await view.load(None)).ledger
        if not any(_skipped(stored, blueprint, ())):
            return []
        # The thread may have run under a later graph since.
        recent = await read_history(ref, None, max(0, stored.seq - _RECENT_CHANGES), None)
        return list(dict.fromkeys(_skipped(stored, blueprint, {change.node for change in recent})))

    return await read_unleased(ref, check)


def _skipped(stored: Ledger, blueprint: Blueprint, has_run: Collection[str]) -> Iterator[str]:
    plan = blueprint.plan
    assert plan is not None
    new = [node for node in plan.vertices if node not in stored.rank and node not in has_run]
    at = {node for epoch in stored.epochs.values() for node, _ in epoch.counts}
    if new and at:
        forward = _forward_edges(plan)
        behind = reachable(forward, [START]) - reachable(forward, at)
        yield from (node for node in new if node in behind)
    for turn, child in stored.children.items():
        node = stored.turns[turn].node
        yield from (f"{node}/{path}" for path in _skipped(child, blueprint.children[node], ()))


def _forward_edges(plan: Plan) -> dict[str, list[str]]:
    """The edges that begin no new lap. Work may leave a loop without another, so a way round it does not count."""
    loops = plan.loops
    return {
        node: [target for target in vertex.successors() if not any(loops.follow(node, loops.first_laps(node), target))]
        for node, vertex in plan.vertices.items()
    }
