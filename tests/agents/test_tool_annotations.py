"""A tool's annotations count for what they mean, not for how they are spelled."""

from decimal import Context

import pytest

import actorgraph as ag
from actorgraph import Context as Turn
from actorgraph.agents import tool

ROUNDING = Context(prec=2)


def test_a_tool_hides_only_a_parameter_that_takes_the_context():
    def search(query: str, turn: "Turn"):
        """Search."""

    def divide(rounding: "Context" = ROUNDING):
        """Divide."""

    assert list(tool(search).parameters["properties"]) == ["query"]
    with pytest.raises(ag.GraphError, match=r"decimal\.Context"):
        tool(divide)
