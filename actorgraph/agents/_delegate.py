"""An agent as the tool of another."""

from collections.abc import Awaitable, Callable, Mapping
from typing import Annotated, Any

import attrs

import actorgraph as ag
from actorgraph._actors.runner import program_of
from actorgraph.agents._state import AgentState
from actorgraph.agents._tools import ToolResult


def delegating_to(agent: ag.App[Any], description: str | None) -> Callable[..., Awaitable[Any]]:
    """A tool's function that gives `agent` one task, in a conversation of its own."""
    import pydantic

    schema = program_of(agent).schema.cls
    if schema is None or not issubclass(schema, AgentState):
        raise ag.GraphError(
            f"The graph {agent.name!r} is no agent, since its state is no AgentState. To make it a tool, write a "
            "function that awaits ctx.run on it."
        )
    if not description:
        raise ag.GraphError(f"Tell the model what the agent {agent.name!r} is for, with tool(agent, description=...).")

    async def delegate(task: str, ctx: ag.Context) -> ToolResult:
        try:
            result = await ctx.run(agent.name, agent, {"messages": [{"role": "user", "content": task}]})
        except ag.RunError as error:
            cause = error.__cause__ or error
            return _result(f"The agent failed. {type(cause).__name__}: {cause}", True, error.state)
        return _result(*_answer_of(result.value), result.state)

    about = pydantic.Field(description="The task, with all that is needed for it. The agent sees nothing else.")
    delegate.__annotations__["task"], delegate.__name__ = Annotated[str, about], agent.name
    return delegate


def _answer_of(value: Any) -> tuple[Any, bool]:
    """What an agent's run came to, and whether that is a failure."""
    if not isinstance(value, Mapping) or "stop" not in value:
        return value, False
    if value["stop"] == "done":
        return value.get("final_answer", value.get("text")), False
    return f"The agent stopped before it was done ({value['stop']}). {value.get('text') or ''}".strip(), True


def _result(answer: Any, failed: bool, state: Any) -> ToolResult:
    update = None if state is None else {"usage": attrs.asdict(state.usage)}
    return ToolResult("", failed, ag.Command(update=update, value=answer))
