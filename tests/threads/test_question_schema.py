"""A question says what its answer looks like, also to a process that lacks the node's code."""

from typing import Literal

import attrs
import pytest

import actorgraph as ag


@attrs.frozen
class Verdict:
    approved: bool
    note: str | None = None


def asking(expect):
    async def ask(state, ctx):
        await ctx.interrupt("verdict", expect=expect)

    return ag.Graph().add_node("ask", ask).add_edge(ag.START, "ask").compile()


async def stored_question(expect):
    async with ag.open_store("memory://") as store:
        (asked,) = (await asking(expect).thread("t", store).run()).interrupts
        (loaded,) = (await store.thread("t").load()).interrupts
    assert loaded.schema == asked.schema
    return loaded


async def test_a_question_of_a_record_type_has_the_schema_of_its_fields():
    record = (await stored_question(Verdict)).schema["$defs"]["Verdict"]
    assert record["properties"]["approved"] == {"type": "boolean"}
    assert (list(record["properties"]), record["required"]) == (["approved", "note"], ["approved"])


async def test_a_question_with_choices_lists_them():
    assert (await stored_question(Literal["it's", 2])).schema["enum"] == ["it's", 2]


@pytest.mark.parametrize("expect", [None, bool, str])
async def test_a_question_of_a_plain_type_has_no_schema(expect):
    assert (await stored_question(expect)).schema is None
