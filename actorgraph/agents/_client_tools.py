"""Tools that the agent's client runs. The model is offered them, and a call of one ends the run with no result."""

from collections.abc import Container, Mapping
from typing import Any, NoReturn

import actorgraph as ag
from actorgraph.agents._tools import Tool, ToolFault


def client_tools(state: Any, taken: Container[str]) -> dict[str, Tool]:
    """The tools in the state's `client_tools`, if it has that field. None can take the place of the agent's own."""
    offers = [ag.thaw(offer) for offer in getattr(state, "client_tools", None) or ()]
    tools = [
        Tool(offer["name"], offer.get("description", ""), offer.get("parameters") or {"type": "object"}, _refuse)
        for offer in offers
    ]
    return {tool.name: tool for tool in tools if tool.name not in taken}


def _refuse(arguments: Mapping[str, Any]) -> NoReturn:
    raise ToolFault("Call the tool again.")  # Only a call from before the client offered the tool gets here.
