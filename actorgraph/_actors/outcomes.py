"""From what a node returns to a frozen `Outcome`, which the keeper can commit."""

import reprlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from actorgraph._core.commands import Command, Outcome, Part, Send
from actorgraph._errors import NodeError, RunError, redacting
from actorgraph._state.incoming import changed_fields, detach, echoed, require_no_echo
from actorgraph._state.messages import NewId
from actorgraph._state.model_schema import ModelSchema
from actorgraph._state.schema import Schema
from actorgraph._values.diff import diff
from actorgraph._values.display import show_type
from actorgraph._values.freeze import freeze
from actorgraph._values.readonly import FrozenDict

_NOTHING = Outcome()


class _Values(tuple[Any, ...]):
    """The values that `source` hands back for `field`."""

    source: "HandedBack"
    field: str


class HandedBack(Mapping[str, Any]):
    """A subgraph's updates. Middleware sees it as a mapping from each field to the tuple of its values."""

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


def as_command(answer: Any) -> Command:
    return answer if isinstance(answer, Command) else Command(update=answer)


def freeze_answer(answer: Any, state: Any, schema: Schema, node: str) -> Outcome:
    """The outcome of a node that was given `state`. Raises `ValidationError` or `NodeError` for a bad answer."""
    if answer is None:
        return _NOTHING
    if type(answer) is dict:
        if len(answer) > 1 and schema.state_type is not schema.cls:
            require_no_echo(schema, echoed(state, answer))
        return Outcome(((detach(schema, answer), None),))
    command = as_command(answer)
    update, limit = command.update, schema.max_nesting
    if isinstance(update, HandedBack):
        updates = update.parts
    elif isinstance(update, Mapping):
        require_no_echo(schema, echoed(state, update))
        updates = ((detach(schema, update), None),)
    elif isinstance(schema, ModelSchema) and schema.is_state(update):
        updates = ((detach(schema, changed_fields(schema, state, update)), None),)
    elif update is None:
        updates = ()
    else:
        rest = (
            "which is not an update. Return a mapping of the fields to change, ag.update(...), None, or "
            "ag.Command(update=, goto=, value=)."
        )
        error = NodeError(f"{node!r} returned {reprlib.repr(update)}, {rest}")
        raise redacting(error, f"{node!r} returned {show_type(update)}, {rest}")
    return Outcome(updates, _freeze_goto(command.goto, limit), freeze(command.value, ("value",), limit))


def with_message_ids(outcome: Outcome, schema: Schema, new_id: NewId) -> Outcome:
    """Give each new message an id. This comes after all middleware, which may move messages or add its own."""
    updates = tuple([(schema.with_ids(update, new_id), offsets) for update, offsets in outcome.updates])
    return Outcome(updates, outcome.goto, outcome.value, outcome.seen)


def _freeze_goto(goto: Any, limit: int) -> Any:
    if isinstance(goto, (list, tuple)):
        return [_freeze_goto(choice, limit) if isinstance(choice, Send) else choice for choice in goto]
    return Send(goto.node, freeze(goto.payload, ("payload",), limit)) if isinstance(goto, Send) else goto


def is_passed_on(given: Any, returned: Any) -> bool:
    """Whether middleware returned for a field what `call()` had given it."""
    return not (
        diff(list(given), list(returned)) if type(given) is type(returned) is _Values else diff(given, returned)
    )


def reassemble(update: Any, schema: Schema) -> Any:
    """Split an update that middleware copied from a `HandedBack` into parts again, one for each value."""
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


def note_graph(error: RunError, node: str, note: str) -> None:
    """Add the subgraph's node to where a child's failure happened."""
    for failure in (error, *error.others):
        if failure.node is None:
            failure.node = node
        else:
            failure.within = (node, *failure.within)
            failure.add_note(note)
