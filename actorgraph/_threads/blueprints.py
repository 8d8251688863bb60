"""What the journal needs to know of a program."""

from weakref import WeakKeyDictionary

from actorgraph._actors.program import Program, Subgraph
from actorgraph._journal.blueprint import Blueprint

_known: WeakKeyDictionary[Program, Blueprint] = WeakKeyDictionary()


def blueprint_of(program: Program) -> Blueprint:
    """It is kept, since a blueprint finds its schema's classes and digest only once."""
    if (found := _known.get(program)) is None:
        bodies = {name: node.body for name, node in program.nodes.items()}
        children = {name: blueprint_of(body.program) for name, body in bodies.items() if isinstance(body, Subgraph)}
        found = _known[program] = Blueprint(program.schema, program.plan, children)
    return found
