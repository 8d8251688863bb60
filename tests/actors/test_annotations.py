"""An annotation counts for what it means, not for how it is spelled."""

import decimal
from decimal import Context
from typing import TYPE_CHECKING, Annotated, Optional

import pytest

import actorgraph as ag
from actorgraph import Context as Turn

if TYPE_CHECKING:
    import actorgraph as unimported

ROUNDING = decimal.Context(prec=2)


async def state_after(node):
    return (await ag.Graph().add_node("n", node).add_edge(ag.START, "n").compile().run()).state


def node_with(annotation):
    def node(state, second=ROUNDING):
        return {"kept": second is ROUNDING}

    node.__annotations__["second"] = annotation
    return node


@pytest.mark.parametrize("annotation", [Context, "decimal.Context", "Context | None", "list[ag.Context]"], ids=str)
async def test_a_parameter_of_another_context_class_keeps_its_default(annotation):
    assert (await state_after(node_with(annotation)))["kept"]


@pytest.mark.parametrize(
    "annotation",
    [
        *(Turn, Turn[int], Turn | None, Annotated[Turn, "note"], Optional["Turn"]),
        *("Turn", "ag.Context[Unimported] | None", "Optional[Turn]", "unimported.Context"),
    ],
    ids=str,
)
async def test_a_parameter_gets_the_context_under_any_name_for_its_class(annotation):
    assert not (await state_after(node_with(annotation)))["kept"]


class Update(ag.Actor):
    async def receive(self, state, ctx):
        return {"ran": True}


def make() -> Update:
    return Update()


def make_quoted() -> "Update":
    return Update()


def plain(state=None) -> "unimported.Update":
    return {"ran": True}


@pytest.mark.parametrize("node", [Update, make, make_quoted, plain])
async def test_an_actor_class_may_be_named_update(node):
    assert (await state_after(node))["ran"]
