"""A turn that runs another graph: what goes in, and what is handed back."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import attrs

from actorgraph._actors.context import context_of
from actorgraph._actors.messages import Work
from actorgraph._actors.program import Function, Subgraph
from actorgraph._actors.questions import Pause
from actorgraph._core.commands import Command, Offsets
from actorgraph._core.core import Decision
from actorgraph._core.entries import Entered
from actorgraph._core.ledger import Ledger
from actorgraph._core.subgraphs import first_state, inherits
from actorgraph._errors import RunError, ValidationError
from actorgraph._state.detach import detach
from actorgraph._state.diff import diff
from actorgraph._state.echoes import require_no_echo
from actorgraph._state.readonly import FrozenDict
from actorgraph._state.schema import Schema

if TYPE_CHECKING:
    from actorgraph._actors.scope import Scope

Part = tuple[Mapping[str, Any], Offsets | None]


class _Values(tuple[Any, ...]):
    """The values that `source` hands back for `field`."""

    source: "HandedBack"
    field: str


class HandedBack(Mapping[str, Any]):
    """A subgraph's updates. As a mapping, it gives the values handed back for each field."""

    def __init__(self, parts: Sequence[Part]) -> None:
        self.parts = tuple(parts)

    def __getitem__(self, field: str) -> tuple[Any, ...]:
        values = _Values(update[field] for update, _ in self.parts if field in update)
        if not values:
            raise KeyError(field)
        values.source, values.field = self, field
        return values

    def __iter__(self) -> Iterator[str]:
        return iter(dict.fromkeys(field for update, _ in self.parts for field in update))

    def __len__(self) -> int:
        return sum(1 for _ in self)


def is_handed_back(*values: object) -> bool:
    """Whether each is the tuple of values that a subgraph handed back for a field."""
    return all(type(value) is _Values for value in values)


def reassembled(update: Any, schema: Schema) -> Any:
    """An update that middleware copied from a subgraph's, in parts again: a tuple of values is not one value."""
    if isinstance(update, HandedBack) or not isinstance(update, Mapping):
        return update
    kept = {name: value.source for name, value in update.items() if type(value) is _Values and value.field == name}
    if not kept:
        return update
    parts: list[Part] = [
        (FrozenDict({name: value for name, value in part.items() if kept.get(name) is source}), offsets)
        for source in {id(source): source for source in kept.values()}.values()
        for part, offsets in source.parts
    ]
    parts.append((detach(schema, {name: value for name, value in update.items() if name not in kept}), None))
    return HandedBack([part for part in parts if part[0]])


async def run_subgraph(work: Work, body: Subgraph) -> Any:
    """Run the child to its end.

    A turn that was paused or stopped goes on inside it. A retry starts it afresh, and so does an outside update that
    changes what its `input=` gives.
    """
    ledger = work.scope.core.ledger.children.get(work.turn.id) if work.attempt == 1 else None
    try:
        state = _first_state(work, body) if ledger is None else _changed_input(work, body, ledger)
        while True:
            scope, decision = await work.scope.run.keeper.call_within(work, partial(_enter, work, body, state))
            await _run(work, scope, decision)
            ledger = scope.core.ledger
            if ledger.turns:
                raise Pause
            if (state := _changed_input(work, body, ledger)) is None:
                break
    except RunError as error:
        _came_from(work, error)
        raise
    finally:
        work.child = None
    work.seen, work.edits_seen = ledger.seen, work.scope.seq
    return _hand_back(work, body, ledger)


def child_scope(work: Work, ledger: Ledger) -> "Scope":
    """The scope of a subgraph that already has a ledger."""
    body = work.actor.node.body
    assert isinstance(body, Subgraph)
    program = body.program
    return work.scope.inside(work, program, work.scope.core.child(program.plan, program.schema, ledger))


def _enter(work: Work, body: Subgraph, state: Any) -> Callable[[], tuple["Scope", Decision]]:
    """Runs in the keeper. Starts the child from `state`, or with None goes on where it was."""
    core, program, inputs, seen = work.scope.core, body.program, work.turn.inputs, work.seen
    if state is None:
        scope = child_scope(work, core.ledger.children[work.turn.id])
        decision = scope.core.resume()
    else:
        if body.input is None and core.ledger.last_edit > seen:
            # That edit came after the turn took its snapshot, and too early to be forwarded.
            state, seen = first_state(core.schema, program.schema, work.turn, core.ledger.state), core.ledger.seq
        value = inputs[0] if len(inputs) == 1 else inputs if any(item is not None for item in inputs) else None
        ledger, decision = core.enter(Entered(work.turn.id, state, seen), program.plan, program.schema, value)
        scope = child_scope(work, ledger)

    def finish() -> tuple["Scope", Decision]:
        work.child = scope
        return scope, decision

    return finish


async def _run(work: Work, scope: "Scope", decision: Decision) -> None:
    status: Any = "stopped"
    try:
        await scope.host(decision)
        status = "paused" if scope.core.ledger.turns else "done"
    finally:
        work.child = None
        scope.finish(status)
    if scope.error is not None:
        raise scope.error


def _came_from(work: Work, error: RunError) -> None:
    """Let a child's failure pass through this turn as itself."""
    name = work.turn.node
    for failure in (error, *error.others):
        if failure.node is None:
            failure.node = name
        else:
            failure.within = (name, *failure.within)
            failure.add_note(f"In the subgraph {name!r}.")
    work.error = error


def _first_state(work: Work, body: Subgraph) -> Any:
    scope, child = work.scope, body.program.schema
    work.seen = scope.seq
    if body.input is not None:
        return child.initial(_convert(body.input, scope.state, work))
    return first_state(scope.program.schema, child, work.turn, scope.state)


def _changed_input(work: Work, body: Subgraph, ledger: Ledger) -> Any:
    """The state to start afresh from, if `input=` gives another one since an outside update. Otherwise None."""
    if body.input is None or work.scope.core.ledger.last_edit <= ledger.seen:
        return None
    state = _first_state(work, body)
    return state if ledger.first is None or diff(ledger.first, state) else None


def _convert(function: Function, state: Any, work: Work) -> Any:
    return function.fn(state, context_of(work)) if function.takes_ctx else function.fn(state)


def _hand_back(work: Work, body: Subgraph, ledger: Ledger) -> Any:
    answer = None if body.output is None else _convert(body.output, ledger.state, work)
    if ledger.state is (answer.update if isinstance(answer, Command) else answer):
        _require_own_values(work, body, ledger.state)
    if not (answer is None or isinstance(answer, Command)):
        return Command(update=answer, value=ledger.value)
    command = Command() if answer is None else answer
    if not isinstance(command.update, Mapping | None):
        return command
    own = command.update or {}
    parts = [part for update, offsets in ledger.handed if (part := (_shared(work, body, update, own), offsets))[0]]
    value = ledger.value if command.value is None else command.value
    return attrs.evolve(
        command,
        update=HandedBack([*parts, (detach(work.scope.program.schema, own), None)] if own else parts),
        value=value,
    )


def _require_own_values(work: Work, body: Subgraph, state: Any) -> None:
    """`output=` returned the child's whole state, which still holds what it inherited."""
    scope, names = work.scope, state if isinstance(state, Mapping) else ()
    child: Any = scope.program.plan.vertices[work.turn.node].child
    values = scope.program.schema.values(scope.state)
    inherited = {name: values[name] for name in names if name in values and inherits(child, work.turn, name)}
    try:
        require_no_echo(scope.program.schema, inherited)
    except ValidationError as error:
        error.node, work.error = work.turn.node, error
        raise


def _shared(work: Work, body: Subgraph, update: Mapping[str, Any], replaced: Mapping[str, Any]) -> Mapping[str, Any]:
    kept = {name: value for name, value in update.items() if name not in replaced}
    for name in kept if body.clashing and body.shared is None else sorted(body.clashing.intersection(kept)):
        work.error = ValidationError(
            f"The subgraph wrote {name!r}, which has another reducer in the parent. Return it from output=, or "
            "give both the same reducer.",
            path=(name,),
            value=kept[name],
            node=work.turn.node,
        )
        raise work.error
    return FrozenDict({name: value for name, value in kept.items() if body.shared is None or name in body.shared})
