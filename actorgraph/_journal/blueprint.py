"""What the journal knows of a graph."""

from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Any

from actorgraph._codec.classes import Classes
from actorgraph._journal.migrations import signature
from actorgraph._plan.plan import Plan
from actorgraph._state.schema import Schema


class Blueprint:
    """A schema and a plan, with those of each subgraph under its node's name. A bare state has no plan."""

    def __init__(self, schema: Schema, plan: Plan | None, children: Mapping[str, "Blueprint"]) -> None:
        self.schema = schema
        self.plan = plan
        self.children = children
        self.rank: Mapping[str, int] = {} if plan is None else plan.rank

    @cached_property
    def classes(self) -> Classes:
        return Classes(self._schemas())

    @cached_property
    def stamp(self) -> list[Any]:
        """Stored with each state: the schema's version, and a digest of its shape."""
        return [self.schema.version, signature(self.schema)]

    def _schemas(self) -> Iterator[Schema]:
        yield self.schema
        for child in self.children.values():
            yield from child._schemas()
