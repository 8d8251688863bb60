"""The keeper's side of `ctx.run`: giving a nested run the graph that its caller has named."""

from actorgraph._actors.messages import EnterNested
from actorgraph._actors.program import Program
from actorgraph._actors.storage import Journal
from actorgraph._core.core import Core, Decision
from actorgraph._core.entries import Address, Nested, Woken
from actorgraph._core.ledger import Ledger, LedgerView
from actorgraph._errors import MigrationError
from actorgraph._plan.plan import Child


def enter(root: Core, journal: Journal | None, message: EnterNested) -> tuple[Ledger, Decision]:
    """Start the run, or go on with it."""
    core, program, memos = root.of_turn(message.address, message.turn), message.program, root.ledger.memos
    caller, graph = (*message.address, message.turn.id), Child(program.plan, program.schema, True, frozenset())
    form = None if journal is None else journal.form_of(program)
    if memos.wait_of(caller) is not None:
        root.note(Woken(caller))
    run = None if memos.nested is None else memos.nested.find(caller, message.slot)
    if run is None or not run.has_begun():
        return core.start_nested(message.turn, message.slot, message.name, graph, form, message.state)
    ledger, migrated = (run.ledger, False) if journal is None else journal.rebuild(run, form)
    if lost := {node for epoch in ledger.epochs.values() for node, _ in epoch.counts} - graph.plan.vertices.keys():
        raise MigrationError(
            f"ctx.run({run.name!r}) has work at {min(lost)!r}, which the graph that it was given now lacks. Give the "
            "same graph each time that the turn starts."
        )
    if migrated:
        root.note(Nested(run.id, caller, run.slot, run.name, ledger, graph, form))
    else:
        run.bind(ledger, graph, form)
    return ledger, core.nested(graph, ledger).resume()


def finished(root: Ledger, journal: Journal | None, caller: Address, slot: str, program: Program) -> LedgerView | None:
    """The ledger of the run, if that has finished. Changes nothing."""
    run = None if root.memos.nested is None else root.memos.nested.find(caller, slot)
    if run is None or not run.is_finished():
        return None
    ledger: Ledger = run.ledger if journal is None else journal.rebuild(run, journal.form_of(program))[0]
    return ledger
