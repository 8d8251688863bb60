"""What a subgraph takes from its parent: the values that it starts from, and later the parent's outside updates.

An outside update of the parent (an *edit*) is passed on to each unfinished child, so that the child behaves as plain
nodes in its place would:

- The child's state gets the edit for each field that it inherited. That is a commit of the child's, which is not
  handed back.
- The updates that the child is holding for the parent lose whatever the edit replaced.
"""

from collections.abc import Mapping
from typing import Any

from actorgraph._core.applying import Applier, without
from actorgraph._core.entries import Forwarded, Step
from actorgraph._core.work import Turn
from actorgraph._errors import ValidationError
from actorgraph._plan.plan import Child
from actorgraph._state.messages import NewId
from actorgraph._state.schema import Schema
from actorgraph._state.subgraphs import after_edit, for_child, inherited_values, same_reducer


def first_state(parent: Schema, child: Schema, turn: Turn, state: Any, new_id: NewId | None = None) -> Any:
    """The state that a subgraph with no `input=` starts from, when its parent's is `state`."""
    sent = _sent(turn)
    if child.is_state(sent):
        return child.initial(sent, new_id=new_id)
    inherited = inherited_values(parent, child, state)
    if isinstance(sent, Mapping) and sent:
        return child.initial({**inherited, **child.given(sent)}, new_id=new_id)
    return child.initial(inherited, checked_by=parent, new_id=new_id)


def inherits(child: Child, turn: Turn, name: str) -> bool:
    """Whether the subgraph of this turn takes the field from its parent, given that both have it."""
    sent = _sent(turn)
    return not (child.has_input or child.schema.is_state(sent) or (isinstance(sent, Mapping) and name in sent))


def forward(graph: Applier, node: str, edit: Mapping[str, Any], after: Any) -> list[Forwarded]:
    """Decide what an edit does to each unfinished subgraph of `graph`, at every depth. Changes nothing.

    `edit` is the part that this graph's own state took, and `after` that state. Raises `ValidationError` if a
    subgraph refuses its part.
    """
    found = []
    for id, inner in graph.ledger.children.items():
        turn = graph.ledger.turns[id]
        if graph.plan.vertices[turn.node].child is None or not inner.last_epoch:
            continue
        try:
            edited = _forward_to(graph, turn, node, edit, after)
        except ValidationError as error:
            error.within = (turn.node, *error.within)
            error.add_note(f"In the unfinished subgraph {turn.node!r}, which takes the update too.")
            raise
        if edited.step.write or edited.step.forwarded or edited.revised:
            found.append(edited)
    return found


def _forward_to(graph: Applier, turn: Turn, node: str, edit: Mapping[str, Any], after: Any) -> Forwarded:
    schema, before, child = graph.schema, graph.ledger.state, graph.child(turn, graph.ledger.children[turn.id])
    declared: Any = graph.plan.vertices[turn.node].child
    if turn.fork is not None:
        before = graph.view(turn, judged=False)
        after = schema.apply(before, edit, None, False).state
    edit = without(edit, child.in_common)
    shared = for_child(schema, child.schema, edit, after)
    taken = {name: value for name, value in shared.items() if inherits(declared, turn, name)}
    # As at the child's start, a value is converted where the two graphs declare different types.
    retyped = {name: value for name, value in taken.items() if schema.field(name).type != child.schema.field(name).type}
    state, write = (
        child.apply_edit({**taken, **child.schema.structure(retyped)}) if taken else (child.ledger.state, None)
    )
    deeper = forward(child, node, write.update if write else {}, state)
    # Only these can be handed back.
    alike = {name: value for name, value in edit.items() if _is_alike(schema, child.schema, name)}
    held = [update for update, _ in child.ledger.handed.parts]
    updates = enumerate(after_edit(schema, held, alike, before, after))
    revised = [(index, update) for index, update in updates if index >= len(held) or update is not held[index]]
    return Forwarded(turn.id, Step(None, node, write, (), forwarded=deeper), revised, state)


def _is_alike(parent: Schema, child: Schema, name: str) -> bool:
    return (child.fields is None or name in child.fields) and same_reducer(parent.field(name), child.field(name))


def _sent(turn: Turn) -> Any:
    """Only an arrival that makes a turn of its own, as a `Send` does, sets the child's fields."""
    return turn.inputs[0] if len(turn.order) > 4 else None
