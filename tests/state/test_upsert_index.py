"""`upsert` finds an id without reading the list again, however many lists are in use."""

import gc
import weakref
from collections.abc import Sequence
from typing import Annotated, TypedDict

import pytest
import trio

import actorgraph as ag

KINDS = [Sequence[dict], list[dict], tuple[dict, ...]]


def schema(kind, key):
    return TypedDict("Rows", {"rows": Annotated[kind, ag.upsert(key=key)], "steps": Annotated[int, ag.add]})


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("runs", [50, 100, 300])
async def test_a_commit_reads_only_its_own_item_however_many_runs_overlap(kind, runs):
    reads = []

    async def step(state):
        await trio.lowlevel.checkpoint()
        return {"rows": [{"id": state["steps"], "done": True}], "steps": 1}

    graph = ag.Graph(schema(kind, lambda row: reads.append("key") or row["id"]))
    graph.add_node("step", step).add_edge(ag.START, "step")
    app = graph.add_conditional_edges("step", lambda s: "step" if s["steps"] < 8 else ag.END, ["step"]).compile()

    async def run():
        rows = [{"id": id} for id in range(40)]
        result = await app.run({"rows": tuple(rows) if kind is KINDS[2] else rows, "steps": 0})
        assert list(result.state["rows"]) == [{"id": id, "done": True} for id in range(8)] + rows[8:]

    async with trio.open_nursery() as nursery:
        for _ in range(runs):
            nursery.start_soon(run)
    # The input is read to check it, and once more by the first commit.
    assert reads.count("key") <= runs * (2 * 40 + 8)


class Id:
    """An id that can be watched with a weak reference."""


@pytest.mark.parametrize(("kind", "most"), [(KINDS[0], 0), (KINDS[1], 0), (KINDS[2], 32)])
def test_an_index_does_not_outlive_its_list_for_long(kind, most):
    ids = weakref.WeakSet()

    def key(row):
        made = Id()
        if row["id"] == 0:
            ids.add(made)
        return made

    @ag.state
    class Rows:
        rows: kind = ag.field(reducer=ag.upsert(key=key))

    for _ in range(200):
        ag.apply(Rows(), {"rows": [{"id": id} for id in range(20)]})
    gc.collect()
    assert len(ids) <= most


def test_two_fields_that_hold_one_list_keep_their_own_keys():
    @ag.state
    class Both:
        by_a: Sequence[dict] = ag.field(reducer=ag.upsert(key="a"))
        by_b: Sequence[dict] = ag.field(reducer=ag.upsert(key="b"))

    rows = ag.apply(Both(), {"by_a": [{"a": n, "b": 19 - n} for n in range(20)]}).by_a
    state = ag.apply(Both(by_a=rows, by_b=rows), {"by_b": ag.remove(0), "by_a": ag.remove(0)})
    assert (state.by_a, state.by_b) == (rows[1:], rows[:-1])
