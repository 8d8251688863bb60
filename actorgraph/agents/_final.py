"""A typed final answer. The model gives it by calling a tool, which every provider and format supports."""

import json
from collections.abc import Mapping, Sequence
from typing import Any, NoReturn, Optional

import attrs

import actorgraph as ag
from actorgraph.agents._state import AgentState
from actorgraph.agents._tools import Tool, ToolCall, ToolFault, ToolResult, list_problems

# The name of the tool, of the state's field, and of the key in the run's value.
NAME = "final_answer"
REMINDER = f"Give your answer by calling the {NAME} tool. A reply in text does not finish the task."

_DESCRIPTION = "Give your final answer, which ends the task. Call this by itself, once you need no other tool."
_NOT_ALONE = (
    f"The answer was not accepted, because it came with other calls. Read their results, then call only {NAME}."
)


@attrs.frozen
class FinalAnswer:
    """The `tool` that the model is offered, and the check of its arguments. `wrapped` if they are `{"value": …}`."""

    tool: Tool
    adapter: Any
    wrapped: bool

    def judge(self, call: ToolCall, calls: Sequence[ToolCall]) -> tuple[ToolResult, Any]:
        """What the model is told about `call`, one of a reply's `calls`, and the answer unless that is a failure."""
        import pydantic

        if len(calls) > 1:  # The answer was written before their results were known.
            return ToolResult(_NOT_ALONE, failed=True), None
        if call.error is not None:
            return ToolResult(call.error, failed=True), None
        try:
            value = self.adapter.validate_json(json.dumps(call.arguments))
        except pydantic.ValidationError as error:
            return ToolResult(
                f"The answer does not fit. Correct it and call again. {list_problems(error)}", failed=True
            ), None
        return ToolResult("The answer was accepted."), value.value if self.wrapped else value


def final_answer_of(kind: Any) -> FinalAnswer:
    """Raises `GraphError` if pydantic cannot check and describe the type `kind`."""
    import pydantic

    try:
        if isinstance(kind, str):
            raise TypeError("it is text. Give the type itself.")
        adapter: Any = pydantic.TypeAdapter(kind)
        # A tool's arguments are an object with named properties, which a list or a union is not.
        if wrapped := "properties" not in adapter.json_schema():
            adapter = pydantic.TypeAdapter(pydantic.create_model(NAME, value=(kind, ...)))
        schema = adapter.json_schema()
    except Exception as error:
        raise ag.GraphError(f"{NAME}={kind!r} is no type that pydantic can check: {error}") from error
    return FinalAnswer(Tool(NAME, _DESCRIPTION, schema, _refuse), adapter, wrapped)


def _refuse(arguments: Mapping[str, Any]) -> NoReturn:
    raise ToolFault(f"Call {NAME} again.")  # Only a call that was stored before the agent had a final answer gets here.


def state_with_answer(state: type[Any], kind: Any) -> type[Any]:
    """The agent's state, with a field for the answer. A thread can store the classes that its schema names."""
    if state is AgentState:
        fields = {"__annotations__": {NAME: Optional[kind]}, NAME: None, "__module__": __name__}  # noqa: UP045
        return ag.state(type("AnswerState", (AgentState,), fields))
    if NAME not in attrs.fields_dict(state):
        shown = kind.__name__ if isinstance(kind, type) else kind
        raise ag.GraphError(f"{state.__name__} has no field for the answer. Add `{NAME}: {shown} | None = None`.")
    return state
