"""The model-and-tools loop, as a graph of two nodes.

The number of requests so far travels with the turns, not in the state. So it starts at 0 in each run and in each
nested agent, survives a resume, and is nothing that two parallel agents could both write.
"""

import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import attrs
from typing_extensions import TypeVar

import actorgraph as ag
from actorgraph.agents._calls import Policy, answer
from actorgraph.agents._functions import ToolLike, toolbox
from actorgraph.agents._model import IncompleteReply, Model, update_of
from actorgraph.agents._state import AgentState, messages_of
from actorgraph.agents._tools import Tool, ToolCall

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
    max_iterations: int = 25,
    stop_when: Callable[[S], bool] | None = None,
    retry: ag.Retry | None = _RETRY,
    concurrency: int | None = None,
    name: str = "agent",
) -> ag.App[S]:
    """An `App` that asks `model`, runs the calls it makes in parallel turns, and asks again until it makes none.

    `tools` is a list, or a function from the run's `deps` to one. `history(state)` picks the messages to send.
    `policy(call, ctx)` returns `"allow"`, `"deny"` or `"ask"`. A run makes at most `max_iterations` requests, and
    tests `stop_when(state)` after each round of results. `retry` is for the model's turns, and `concurrency` bounds
    the calls that run at once. Raises `GraphError` for a bad argument.

    The run's value is `{"text": ..., "stop": ...}`. `stop` is `"done"`, `"length"` or `"refusal"`; or, with None
    for the text, `"max_iterations"` or `"stop_when"`.
    """
    if problems := list(_problems(model, state, max_iterations, policy, system, history, stop_when)):
        raise ag.GraphError(*problems)
    loop = _Loop(model, _tools_from(tools), system, history, policy, max_iterations, stop_when)
    graph = ag.Graph(state)
    graph.add_node("model", loop.ask, retry=retry, destinations=["tool", ag.END, *["model"] * model._pauses])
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
    max_iterations: int
    stop_when: Callable[[Any], bool] | None

    async def ask(self, state: Any, ctx: ag.Context[Any, int]) -> ag.Command:
        made = ctx.inputs[0]
        if made and self.stop_when is not None and self.stop_when(state):
            return ag.Command(goto=ag.END, value={"text": None, "stop": "stop_when"})
        if made >= self.max_iterations:
            return ag.Command(goto=ag.END, value={"text": None, "stop": "max_iterations"})
        system = self.system(state) if callable(self.system) else self.system
        tools = list(self.tools(ctx.deps).values())
        reply = await self.model.ask(ctx, self.history(state), system=system, tools=tools)
        update = update_of(reply)
        if reply.stop == "tools":
            sends = [ag.Send("tool", {"made": made + 1, "call": attrs.asdict(call)}) for call in reply.calls]
            return ag.Command(update=update, goto=sends)
        unrun = f"The tool did not run, because the reply that called it ended early ({reply.stop})."
        update["messages"] += [self.model._result(call.id, unrun, True) for call in reply.calls]
        if reply.stop == "pause":
            return ag.Command(update=update, goto="model", value=made + 1)
        return ag.Command(update=update, goto=ag.END, value={"text": reply.text, "stop": reply.stop})

    async def call(self, state: Any, ctx: ag.Context) -> ag.Command:
        call = ToolCall(**ctx.input["call"])
        text, failed = await answer(call, self.tools(ctx.deps), self.policy, ctx)
        await ctx.emit({"id": call.id, "name": call.name, "text": text, "failed": failed}, kind="tool_result")
        return ag.Command(update={"messages": [self.model._result(call.id, text, failed)]}, value=ctx.input["made"])


def _tools_from(tools: Any) -> Callable[[Any], Mapping[str, Tool]]:
    if not callable(tools):
        fixed = toolbox(tools)
        return lambda deps: fixed
    if inspect.iscoroutinefunction(tools):
        raise ag.GraphError("tools is a list, or a quick `def` from deps to one. Put a single tool in a list.")
    return lambda deps: toolbox(tools(deps))


def _problems(model: Any, state: Any, limit: Any, policy: Any, system: Any, *of_state: Any) -> Iterator[str]:
    if not isinstance(model, Model):
        yield f"{model!r} is not a model. Give OpenAIModel(client, name) or AnthropicModel(client, name)."
    if not (isinstance(state, type) and issubclass(state, AgentState)):
        yield f"state={state!r} is unusable. Give an @ag.state subclass of AgentState."
    if type(limit) is not int or limit < 1:
        yield f"max_iterations must be a whole number of at least 1, not {limit!r}."
    if policy is not None and not callable(policy):
        yield f"policy must be a function of (call, ctx), not {policy!r}."
    for fn in (*of_state, None if isinstance(system, str) else system):
        if fn is not None and (not callable(fn) or inspect.iscoroutinefunction(fn)):
            yield f"history, stop_when and a system that is not text must be a quick `def` of (state), not {fn!r}."
