"""The model-and-tools loop, as a graph of two nodes.

The number of requests so far travels with the turns, not in the state. So it starts at 0 in each run and in each
nested agent, survives a resume, and is nothing that two parallel agents could both write. It is None after a
reply that also called a tool of the client's, since the model cannot go on until the client has answered.
"""

import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import attrs
from typing_extensions import TypeVar

import actorgraph as ag
from actorgraph._errors import BadType
from actorgraph.agents import _final
from actorgraph.agents._approval import Policy
from actorgraph.agents._calls import run_call
from actorgraph.agents._client_tools import client_tools
from actorgraph.agents._functions import ToolLike, toolbox
from actorgraph.agents._history import Message
from actorgraph.agents._model import IncompleteReply, Model, Reply, update_of
from actorgraph.agents._state import AgentState, messages_of
from actorgraph.agents._tools import Tool, ToolCall, ToolResult, by_name

S = TypeVar("S", bound=AgentState, default=AgentState)

_RETRY = ag.Retry(attempts=3, on=IncompleteReply)


def create_agent(
    model: Model,
    tools: Sequence[ToolLike] | Callable[[Any], Sequence[ToolLike]] = (),
    *,
    state: type[S] = AgentState,  # type: ignore[assignment]
    system: str | Callable[[S], str] | None = None,
    history: Callable[[S], Sequence[Any]] = messages_of,
    policy: Policy | None = None,
    final_answer: Any = None,
    max_iterations: int = 25,
    stop_when: Callable[[S], bool] | None = None,
    retry: ag.Retry | None = _RETRY,
    concurrency: int | None = None,
    keep_partial: bool = False,
    name: str = "agent",
) -> ag.App[S]:
    """An `App` that asks `model`, runs the calls it makes in parallel turns, and asks again until it makes none.

    `tools` is a list, or a function from the run's `deps` to one. `history(state)` picks the messages to send.
    `policy(call, ctx)` returns `"allow"`, `"deny"`, `"ask"` or `"review"`. `final_answer` is a type that the model is
    asked for until it gives one. A run makes at most `max_iterations` requests, and tests `stop_when(state)` before
    each but the first. `retry` is for the model's turns, and `concurrency` bounds the calls that run at once. With
    `keep_partial`, a cancelled run keeps the text that the model had streamed, as a reply. Raises `GraphError` for a
    bad argument.

    The run's value is `{"text": ..., "stop": ...}`. `stop` is `"done"`, `"length"` or `"refusal"`; or, with None
    for the text, `"max_iterations"`, `"stop_when"` or `"client_tools"`. With `final_answer`, the value and the state
    both have the answer under that name, or None unless `stop` is `"done"`.
    """
    if problems := list(_problems(model, state, max_iterations, policy, system, history, stop_when)):
        raise ag.GraphError(*problems)
    final = None if final_answer is None else _final.final_answer_of(final_answer)
    schema = state if final is None else _final.state_with_answer(state, final_answer)
    loop = _Loop(model, _tools_from(tools, schema, final), system, history, policy, final, max_iterations, stop_when)
    graph: ag.Graph[S] = ag.Graph(schema, isolation="branch")
    again = ["model"] if model._pauses or final is not None else []
    graph.add_node(
        "model",
        loop.ask,
        retry=retry,
        on_cancel=_partial_reply if keep_partial else None,
        destinations=["tool", ag.END, *again],
    )
    graph.add_node("tool", loop.call, concurrency=concurrency)
    # A Send, so that the count starts at 0 whatever value a parent graph hands in.
    graph.add_conditional_edges(ag.START, lambda state: ag.Send("model", 0), ["model"])
    graph.add_edge("tool", "model")
    return graph.compile(name=name)


@attrs.frozen
class _Loop:
    model: Model
    tools: Callable[[Any], Mapping[str, Tool]]
    system: str | Callable[[Any], str] | None
    history: Callable[[Any], Sequence[Any]]
    policy: Policy | None
    final: _final.FinalAnswer | None
    max_iterations: int
    stop_when: Callable[[Any], bool] | None

    async def ask(self, state: Any, ctx: ag.Context[Any, int | None]) -> ag.Command:
        if (made := ctx.inputs[0]) is None:
            return self._end(None, None, "client_tools")
        if made and self.stop_when is not None and self.stop_when(state):
            return self._end(None, None, "stop_when")
        if made >= self.max_iterations:
            return self._end(None, None, "max_iterations")
        system = self.system(state) if callable(self.system) else self.system
        own = self.tools(ctx.deps)
        theirs = client_tools(state, own)
        reply = await self.model.ask(ctx, self.history(state), system=system, tools=[*own.values(), *theirs.values()])
        update = update_of(reply)
        if self.final is not None and state.final_answer is not None:  # It answered an earlier run.
            update[_final.NAME] = None
        if reply.stop == "tools":
            return await self._dispatch(reply, update, made + 1, theirs, ctx)
        unrun = f"The tool did not run, because the reply that called it ended early ({reply.stop})."
        update["messages"] += [self.model._result(call.id, unrun, True) for call in reply.calls]
        if reply.stop == "done" and self.final is not None:
            update["messages"].append({"role": "user", "content": _final.REMINDER})
        elif reply.stop != "pause":
            return self._end(update, reply.text, reply.stop)
        return ag.Command(update=update, goto="model", value=made + 1)

    async def call(self, state: Any, ctx: ag.Context) -> ag.Command:
        call = ToolCall(**ctx.input["call"])
        own = self.tools(ctx.deps)
        result = await run_call(call, {**own, **client_tools(state, own)}, self.policy, state, ctx)
        update = _update_in(result.command, call.name)
        messages = [await self._report(call, result, ctx), *update.get("messages", ())]
        return ag.Command(update={**update, "messages": messages}, value=ctx.input["made"])

    async def _dispatch(
        self, reply: Reply, update: dict[str, Any], count: int, theirs: Mapping[str, Tool], ctx: ag.Context
    ) -> ag.Command:
        """Send each call to `tool`, but judge a final answer here, since it has no effect and may end the run."""
        calls = [call for call in reply.calls if call.name not in theirs or call.error is not None]
        sends, made = [], count if len(calls) == len(reply.calls) else None
        for call in calls:
            if self.final is None or call.name != _final.NAME:
                sends.append(ag.Send("tool", {"made": made, "call": attrs.asdict(call)}))
                continue
            result, answer = self.final.judge(call, reply.calls)
            update["messages"].append(await self._report(call, result, ctx))
            if not result.failed:
                return self._end({**update, _final.NAME: answer}, reply.text, "done", answer)
        return ag.Command(update=update, goto=sends) if sends else ag.Command(update=update, goto="model", value=made)

    async def _report(self, call: ToolCall, result: ToolResult, ctx: ag.Context) -> Message:
        """Emit a result, and give its message."""
        data = {"id": call.id, "name": call.name, "text": result.text, "failed": result.failed}
        await ctx.emit(data, kind="tool_result")
        return self.model._result(call.id, result.text, result.failed)

    def _end(self, update: dict[str, Any] | None, text: str | None, stop: str, answer: Any = None) -> ag.Command:
        typed = {} if self.final is None else {_final.NAME: answer}
        return ag.Command(update=update, goto=ag.END, value={"text": text, "stop": stop, **typed})


def _partial_reply(state: Any, emitted: Sequence[ag.Emitted]) -> dict[str, Any] | None:
    """Plain text is a whole assistant message in each provider's format. Half a tool call or thought would not be."""
    text = "".join(event.data for event in emitted if event.kind == "token")
    return {"messages": [{"role": "assistant", "content": text}]} if text.strip() else None


def _update_in(command: ag.Command | None, name: str) -> Mapping[str, Any]:
    """The update that a tool returned. A fault in it is the program's and not the model's, so it fails the run."""
    if command is None:
        return {}
    if command.goto is not None:
        raise BadType(f"The tool {name!r} returned a goto, but a tool cannot route. Set a field, and use stop_when=.")
    update = {} if command.update is None else command.update
    if not isinstance(update, Mapping):
        raise BadType(f"The tool {name!r} returned a {type(update).__name__} as its update. Give a dict of fields.")
    if not isinstance(update.get("messages", ()), Sequence) or isinstance(update.get("messages"), str):
        raise BadType(f"The tool {name!r} can only add to 'messages'. Give a list; to trim them, use history=.")
    return update


def _tools_from(tools: Any, state: type, final: _final.FinalAnswer | None) -> Callable[[Any], Mapping[str, Tool]]:
    def checked(listed: Any) -> Mapping[str, Tool]:
        own = toolbox(listed).values()
        for tool in own:
            if unmet := [classes[0].__name__ for classes in tool._states if not issubclass(state, classes)]:
                raise ag.GraphError(f"The tool {tool.name!r} reads a {unmet[0]}. Give create_agent state={unmet[0]}.")
        return by_name([*own, *([] if final is None else [final.tool])])

    if not callable(tools):
        fixed = checked(tools)
        return lambda deps: fixed
    if inspect.iscoroutinefunction(tools):
        raise ag.GraphError("tools is a list, or a quick `def` from deps to one. Put a single tool in a list.")
    return lambda deps: checked(tools(deps))


def _problems(model: Any, state: Any, limit: Any, policy: Any, system: Any, *of_state: Any) -> Iterator[str]:
    if not isinstance(model, Model):
        yield f"{model!r} is not a model. Give one such as OpenAIModel(client, name) or AnthropicModel(client, name)."
    if not (isinstance(state, type) and issubclass(state, AgentState)):
        yield f"state={state!r} is unusable. Give an @ag.state subclass of AgentState."
    if type(limit) is not int or limit < 1:
        yield f"max_iterations must be a whole number of at least 1, not {limit!r}."
    if policy is not None and not callable(policy):
        yield f"policy must be a function of (call, ctx), not {policy!r}."
    for fn in (*of_state, None if isinstance(system, str) else system):
        if fn is not None and (not callable(fn) or inspect.iscoroutinefunction(fn)):
            yield f"history, stop_when and a system that is not text must be a quick `def` of (state), not {fn!r}."
