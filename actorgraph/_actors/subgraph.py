"""A turn that runs another graph: what goes in, and what is handed back."""

from collections.abc import Awaitable, Callable, Mapping
from typing import Any

import attrs

from actorgraph._actors.context import Context
from actorgraph._actors.interface import OuterTurn, TurnScope
from actorgraph._actors.messages import EnterSubgraph
from actorgraph._actors.outcomes import HandedBack, note_graph
from actorgraph._actors.program import Function, Subgraph
from actorgraph._actors.questions import Pause
from actorgraph._core.commands import Command
from actorgraph._core.ledger import Progress
from actorgraph._core.subgraphs import first_state, inherits
from actorgraph._core.work import Turn
from actorgraph._errors import RunError, ValidationError
from actorgraph._state.incoming import detach, require_no_echo
from actorgraph._state.subgraphs import with_parent_values
from actorgraph._values.diff import diff
from actorgraph._values.readonly import FrozenDict


@attrs.frozen
class SubgraphCall:
    """One attempt at a turn of a subgraph node. `read` gives the state that the turn reads now, and its `seq`."""

    _parent: TurnScope
    _body: Subgraph
    _turn: Turn
    _context: Context
    _read: Callable[[], Awaitable[tuple[Any, int]]]
    _outer: OuterTurn

    async def run(self, *, afresh: bool) -> Progress:
        """Run the child to its end. Raises `Pause` if it waits for answers, and its error if it fails.

        Unless `afresh`, a child that was paused or stopped goes on where it was. But it also starts afresh if an
        outside update has changed what its `input=` gives.
        """
        parent = self._parent
        view, seen = await self._read()
        child = None if afresh else parent.ledger.progress(self._turn)
        try:
            state = self._first_state(view) if child is None else self._changed_input(child, view)
            while True:
                scope = await parent.request(EnterSubgraph(parent.location.address, self._turn, state, seen))
                await scope.run_subgraph(self._outer)
                child = parent.ledger.progress(self._turn)
                if child is None or not child.done:
                    raise Pause
                view, seen = await self._read()
                if (state := self._changed_input(child, view)) is None:
                    return attrs.evolve(child, state=self._with_live_fields(child.state, view))
        except RunError as error:
            note_graph(error, self._turn.node, f"In the subgraph {self._turn.node!r}.")
            raise

    def output(self, child: Progress) -> Any:
        """What `output=` makes of the child's last state."""
        return None if self._body.output is None else self._convert(self._body.output, child.state)

    def hand_back(self, child: Progress, output: Any, view: Any) -> Command:
        """The answer of the subgraph's turn."""
        if child.state is (output.update if isinstance(output, Command) else output):
            self._require_no_echo(child.state, view)
        if not (output is None or isinstance(output, Command)):
            return Command(update=output, value=child.value)
        command = Command() if output is None else output
        if not isinstance(command.update, Mapping | None):
            return command
        own = command.update or {}
        parts = [part for update, offsets in child.handed if (part := (self._shared(update, own), offsets))[0]]
        if own:
            parts.append((detach(self._parent.program.schema, own), None))
        value = child.value if command.value is None else command.value
        return attrs.evolve(command, update=HandedBack(parts), value=value)

    def kept(self, view: Any) -> Command | None:
        """The run was cancelled. Hand back what the child's `on_cancel` functions gave, and nothing else."""
        child, schema = self._parent.ledger.progress(self._turn), self._body.program.schema
        parts = [part for _, kept in sorted(self._outer.kept, key=lambda each: each[0].order) for part in kept.updates]
        if child is None or not parts:
            return None
        state = self._with_live_fields(child.state, view)
        for update, _ in parts:
            state = schema.apply(state, update).state
        child = attrs.evolve(child, state=state, handed=tuple(parts))
        return self.hand_back(child, self.output(child), view)

    def _first_state(self, view: Any) -> Any:
        parent, child = self._parent, self._body.program.schema
        new_id = parent.location.message_ids(self._turn, "input")
        if self._body.input is not None:
            return child.initial(self._convert(self._body.input, view), new_id=new_id)
        return first_state(parent.program.schema, child, self._turn, view, new_id)

    def _changed_input(self, child: Progress, view: Any) -> Any:
        """The state to start afresh from, if `input=` gives another one since an outside update. Otherwise None."""
        if self._body.input is None or not child.parent_edited:
            return None
        state = self._first_state(view)
        return state if child.first is None or diff(child.first, state) else None

    def _with_live_fields(self, state: Any, view: Any) -> Any:
        """The child's state, with the parent's values for the live fields that they have in common."""
        child: Any = self._parent.program.plan.vertices[self._turn.node].child
        return with_parent_values(child.schema, state, child.live, self._parent.program.schema, view)

    def _convert(self, function: Function, state: Any) -> Any:
        return function.fn(state, self._context) if function.takes_ctx else function.fn(state)

    def _require_no_echo(self, state: Any, view: Any) -> None:
        """`output=` returned the child's whole state, which still holds what it inherited."""
        schema, turn = self._parent.program.schema, self._turn
        child: Any = self._parent.program.plan.vertices[turn.node].child
        values, names = schema.values(view), state if isinstance(state, Mapping) else ()
        require_no_echo(schema, {n: values[n] for n in names if n in values and inherits(child, turn, n)})

    def _shared(self, update: Mapping[str, Any], replaced: Mapping[str, Any]) -> Mapping[str, Any]:
        """The part of one of the child's updates that goes back to the parent."""
        body, kept = self._body, {name: value for name, value in update.items() if name not in replaced}
        for name in kept if body.clashing and body.shared is None else sorted(body.clashing.intersection(kept)):
            raise ValidationError(
                f"The subgraph wrote {name!r}, which has another reducer in the parent. Return it from output=, or "
                "give both the same reducer.",
                path=(name,),
                value=kept[name],
            )
        return FrozenDict({name: value for name, value in kept.items() if body.shared is None or name in body.shared})
