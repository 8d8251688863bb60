"""One node, tried alone."""

from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from typing import Any, Literal

import attrs

import actorgraph as ag
from actorgraph._actors.execution import Execution
from actorgraph._actors.runner import checked_settings, driving, prepare_in_memory, program_of
from actorgraph._bridge.entry import bridged
from actorgraph._core.entries import Wait
from actorgraph._errors import BadType


@attrs.frozen(kw_only=True)
class NodeResult:
    """What a node did. `state` has its `update` applied.

    With an open `question`, or a `wait` for a time or a signal, it has returned nothing yet.
    """

    update: Mapping[str, Any]
    state: Any
    goto: Any
    value: Any
    emitted: tuple[ag.Emitted, ...]
    question: ag.Question | None
    wait: Wait | None = None


class _Capture(ag.Middleware):
    """Takes the node's command and hides it from the graph, which lacks the nodes that its `goto` may name."""

    command = ag.Command()

    async def around_turn(self, state: Any, ctx: ag.Context, call: Callable[[], Awaitable[ag.Command]]) -> None:
        self.command = await call()


@bridged
async def run_node(
    fn: Callable[..., Any],
    state: Any,
    *,
    input: Any = None,
    deps: Any = None,
    answers: Mapping[str, Any] | None = None,
    signals: Mapping[str, Sequence[Any]] | None = None,
    time_up: Collection[str] = (),
    metadata: Mapping[str, Any] | None = None,
    schema: type | None = None,
    loop: Literal["trio", "asyncio"] | None = None,
) -> NodeResult:
    """Run one turn of a function, or of an `Actor` class or factory from its start to its stop.

    `state` is an instance of a state class, or a mapping; give `schema` for a plain mapping to follow a `TypedDict`
    or a state class. `answers` are by question name, and each is used once. As in a run, the turn starts again after
    each answer, so what it emitted before the question is emitted again. `signals` has, by name, the values that
    `ctx.receive` finds. The sleeps, receives and questions named in `time_up` reach their deadline at once; at any
    other, the turn stops. `loop` is as for `add_node`.

    Raises what a run would: `GraphError`, `NodeError`, `ValidationError` or `AnswerError`.
    """
    if isinstance(fn, ag.App):
        raise BadType("run_node tries a function or an Actor. To try a subgraph, await its run().")
    name, capture = getattr(fn, "__name__", "node"), _Capture()
    declared: Any = schema or (None if isinstance(state, Mapping) else state.__class__)
    graph = ag.Graph(declared).add_node(name, fn, loop=loop)
    graph.add_conditional_edges(ag.START, lambda _: ag.Send(name, input), [name])
    settings = checked_settings({"deps": deps, "metadata": metadata}, frozenset({"deps", "metadata"}), open=True)
    program = program_of(graph.compile(middleware=[capture]))
    execution = prepare_in_memory(program, state, attrs.evolve(settings, pauses_for_timers=True))
    execution.preload(_signals(signals or {}))
    async with driving(execution, Execution.leave):
        emitted, question = await _end_waits(execution, dict(answers or {}), _names(time_up))
    command = capture.command
    try:
        # A state that came from a TypedDict's run knows its reducers, which the graph here does not.
        after = ag.apply(state if declared is None else execution.state, command.update)
    except ag.ValidationError as error:
        error.node = name
        raise
    update, wait = command.update or {}, next((wait for _, wait in execution.waits()), None)
    return NodeResult(
        update=update,
        state=after,
        goto=command.goto,
        value=command.value,
        emitted=emitted,
        question=question,
        wait=wait,
    )


def _signals(signals: Mapping[str, Sequence[Any]]) -> list[tuple[str, Any]]:
    for name, values in signals.items():
        if not isinstance(values, list | tuple):
            raise BadType(f"signals has a list of values for each name, as in {{{name!r}: [value]}}.")
    return [(name, value) for name, values in signals.items() for value in values]


def _names(time_up: Collection[str]) -> Collection[str]:
    return (time_up,) if isinstance(time_up, str) else time_up


async def _end_waits(
    execution: Execution, answers: dict[str, Any], time_up: Collection[str]
) -> tuple[tuple[ag.Emitted, ...], ag.Question | None]:
    """Answer the turn's questions and end its waits, as far as the test says. Returns the question left open."""
    run, emitted = ag.Run(execution), list[ag.Emitted]()
    async with run.events(overflow="block") as events:
        while True:
            emitted += [event async for event in events if isinstance(event, ag.Emitted)]
            question = next(iter((await run.wait()).interrupts), None)
            deadlines = [(wait.name, wait.due) for _, wait in execution.waits()]
            deadlines += [] if question is None else [(question.name, question.expires)]
            if question is not None and question.name in answers:
                await run.answer(question.id, answers.pop(question.name))
            elif any(name in time_up and due is not None for name, due in deadlines):
                await execution.skip_waits()
            else:
                return tuple(emitted), question
