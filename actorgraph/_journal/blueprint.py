"""What the journal knows of a graph."""

import hashlib
from collections.abc import Iterator, Mapping
from functools import cached_property

from actorgraph._codec.classes import Classes, description
from actorgraph._plan.loops import LoopTable
from actorgraph._plan.plan import Plan
from actorgraph._state.schema import Schema

Stamp = tuple[int, str]
"""Stored with each state: its schema's version, and a digest of the schema's shape."""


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
    def stamp(self) -> Stamp:
        return self.schema.version, signature(self.schema)

    @cached_property
    def loops(self) -> LoopTable:
        return [] if self.plan is None else self.plan.loops.table()

    def _schemas(self) -> Iterator[Schema]:
        yield self.schema
        for child in self.children.values():
            yield from child._schemas()


def signature(schema: Schema) -> str:
    """A digest of the declared shape. While it is unchanged, stored values fit the schema as they are."""
    return hashlib.sha256(description(schema).encode("utf-8", "surrogatepass")).hexdigest()[:16]
