"""AG-UI, the protocol between agents and front ends. Only this file can be imported without `ag-ui-protocol`.

A request brings the client's copy of the messages and the state. `beginning` decides what is new in it and starts a
run, `translation` turns that run's events into the protocol's, and `reply` carries them to the client.
"""

from importlib.util import find_spec
from typing import Any

from starlette.types import ASGIApp

from actorgraph.server._call import Call
from actorgraph.server._replies import Refusal
from actorgraph.server._requests import Parameters

_OBJECTS = {"type": "array", "items": {"type": "object"}}

_QUERY: Parameters = {"on_disconnect": {"type": "string", "enum": ["continue", "cancel"], "default": "continue"}}
_BODY: Parameters = {
    "threadId": {"type": "string"},
    "runId": {"type": "string"},
    "messages": _OBJECTS,
    "state": {"type": "object"},
    "tools": _OBJECTS,
    "context": _OBJECTS,
    "forwardedProps": {},
    "resume": _OBJECTS,
}
_REQUIRED = ("threadId", "runId", "messages")
DECLARED: dict[str, Any] = {"query": _QUERY, "body": _BODY, "required": _REQUIRED, "thread_field": "threadId"}


async def run_agent(call: Call) -> ASGIApp:
    """Run the graph for an AG-UI client. The body is that protocol's RunAgentInput."""
    if find_spec("ag_ui") is None:
        message = "This route needs the package ag-ui-protocol. Install the extra: pip install 'actorgraph[ag-ui]'"
        raise Refusal(501, "missing_extra", message)
    from actorgraph.server._ag_ui.reply import Reply

    return Reply(call)
