"""One node, tried alone."""

from collections.abc import Awaitable, Callable, Mapping
from typing import Any

import attrs

import actorgraph as ag
from actorgraph._errors import BadType


@attrs.frozen(kw_only=True)
class NodeResult:
    """What a node did. `state` has its `update` applied. With an open `question`, it returned nothing yet."""

    update: Mapping[str, Any]
    state: Any
    goto: Any
    value: Any
    emitted: tuple[ag.Emitted, ...]
    question: ag.Question | None


class _Capture(ag.Middleware):
    """Takes the node's command and hides it from the graph, which lacks the nodes that its `goto` may name."""

    command = ag.Command()

    async def around_turn(self, state: Any, ctx: ag.Context, call: Callable[[], Awaitable[ag.Command]]) -> None:
        self.command = await call()


async def run_node(
    fn: Callable[..., Any],
    state: Any,
    *,
    input: Any = None,
    deps: Any = None,
    answers: Mapping[str, Any] | None = None,
    metadata: Mapping[str, Any] | None = None,
    schema: type | None = None,
) -> NodeResult:
    """Run one turn of a function, or of an `Actor` class or factory from its start to its stop.

    `state` is an instance of a state class, or a mapping; give `schema` for a plain mapping to follow a `TypedDict`
    or a state class. `answers` are by question name, and each is used once. As in a run, the turn starts again after
    each answer, so what it emitted before the question is emitted again.

    Raises what a run would: `GraphError`, `NodeError`, `ValidationError` or `AnswerError`.
    """
    if isinstance(fn, ag.App):
        raise BadType("run_node tries a function or an Actor. To try a subgraph, await its run().")
    name, capture = getattr(fn, "__name__", "node"), _Capture()
    declared: Any = schema or (None if isinstance(state, Mapping) else type(state))
    graph = ag.Graph(declared).add_node(name, fn)
    graph.add_conditional_edges(ag.START, lambda _: ag.Send(name, input), [name])
    async with graph.compile(middleware=[capture]).start(state, deps=deps, metadata=metadata) as run:
        emitted, question = await _answer_questions(run, dict(answers or {}))
    command = capture.command
    try:
        # A state that came from a TypedDict's run knows its reducers, which the graph here does not.
        after = ag.apply(state if declared is None else run.state, command.update)
    except ag.ValidationError as error:
        error.node = name
        raise
    return NodeResult(
        update=command.update or {},
        state=after,
        goto=command.goto,
        value=command.value,
        emitted=tuple(emitted),
        question=question,
    )


async def _answer_questions(run: ag.Run[Any], answers: dict[str, Any]) -> tuple[list[ag.Emitted], ag.Question | None]:
    emitted: list[ag.Emitted] = []
    async with run.events(overflow="block") as events:
        while True:
            emitted += [event async for event in events if isinstance(event, ag.Emitted)]
            question = next(iter((await run.wait()).interrupts), None)
            if question is None or question.name not in answers:
                return emitted, question
            await run.answer(question.id, answers.pop(question.name))
