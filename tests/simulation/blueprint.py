"""Random cyclic graphs as plain data, whose updates and routes are functions of all that they read.

The model and the real graph both take their behaviour from here. So one wrong item in one view, or two keys in the
wrong order, changes everything after it.
"""

import operator
import random
from collections.abc import Mapping, Sequence, Set
from itertools import chain
from typing import Annotated, Any, TypedDict
from zlib import crc32

import attrs

import actorgraph as ag

# A value is `hops * HOP + token`. The hops end every loop, and the token tells one turn from another.
HOP = 10**12
SCALARS = {int, float, str, type(None)}


def mix(old, new):
    return (old * 31 + new + 1) % 1_000_003


@ag.state
class Team:
    notes: Sequence[int] = ag.field(reducer=ag.append)
    lead: int = 0


def state_class(check=None):
    @ag.state(check=check)
    class State:
        log: Sequence[int] = ag.field(reducer=ag.append)
        plain: list[int] = ag.field(reducer=ag.append, on_conflict="last")
        tail: Sequence[int] = ag.field(reducer=ag.append_last(3))
        items: Sequence[int] = ag.field(reducer=ag.gather)
        text: str = ag.field(reducer=ag.add)
        real: float = ag.field(reducer=ag.add)
        count: int = ag.field(reducer=ag.add)
        tags: Set[int] = ag.field(reducer=ag.union)
        mixed: int = ag.field(default=0, reducer=mix)
        table: Mapping[str, int] = ag.field(reducer=ag.merge)
        tree: Mapping[str, Any] = ag.field(reducer=ag.deep_merge)
        rows: Sequence[dict] = ag.field(reducer=ag.upsert())
        last: int = ag.field(default=0, on_conflict="last")
        only: int = 0
        team: Team = ag.channel()

    return State


class Typed(TypedDict, total=False):
    log: Annotated[list[int], ag.append]
    items: Annotated[list[int], ag.gather]
    text: Annotated[str, ag.add]
    mixed: Annotated[int, mix]
    table: Annotated[dict[str, int], ag.merge]
    last: Annotated[int, ag.field(on_conflict="last")]
    only: int
    other: int


def plain(value):
    """Lists and dicts only, in the value's own order."""
    if type(value) in SCALARS:
        return value
    if hasattr(value, "__attrs_attrs__"):
        value = {field.name: getattr(value, field.name) for field in value.__attrs_attrs__}
    if hasattr(value, "keys"):
        return {key: item if type(item) in SCALARS else plain(item) for key, item in value.items()}
    return [item if type(item) in SCALARS else plain(item) for item in value]


def upsert(old, new):
    rows = {row["id"]: row for row in old}
    if isinstance(new[0], dict):
        return list((rows | {new[0]["id"]: new[0]}).values())
    return [row for key, row in rows.items() if ag.remove(key) != new[0]]


REDUCERS = {
    "list": operator.add,
    "tail": lambda old, new: (old + new)[-3:],
    "set": lambda old, new: list(dict.fromkeys(old + new)),
    "text": operator.add,
    "float": operator.add,
    "count": operator.add,
    "mix": mix,
    "replace": lambda old, new: new,
    "map": lambda old, new: {key: value for key, value in (old | new).items() if value is not ag.DELETE},
    "tree": lambda old, new: old | {key: old.get(key, {}) | leaves for key, leaves in new.items()},
    "rows": upsert,
}


@attrs.frozen
class Form:
    """A kind of state. `fields` names the reducer of each field, and those in `lenient` never conflict."""

    schema: Any
    reducer: Any
    start: dict
    fields: dict[tuple[str, ...], str]
    lenient: tuple[str, ...] = ()

    def inherit(self, state):
        """A subgraph starts with the keys of a `TypedDict` in the order of their declaration."""
        return {name: state[name] for name in Typed.__annotations__ if name in state} if self.schema is Typed else state

    def apply(self, state, write):
        return self._apply(state, self.start, write.field, write)

    def _apply(self, values, start, path, write):
        name = path[0]
        if len(path) > 1:
            return values | {name: self._apply(values[name], start[name], path[1:], write)}
        if write.value is ag.DELETE:
            return values | {name: start[name]} if name in start else {k: v for k, v in values.items() if k != name}
        if write.claim == () or name not in values:
            return values | {name: write.value}
        return values | {name: REDUCERS[self.fields[write.field]](values[name], write.value)}


def fields(**kinds):
    return {tuple(name.split("__")): kind for name, kind in kinds.items()}


COMMON = fields(log="list", items="list", text="text", mixed="mix", table="map", last="replace", only="replace")
MORE = fields(plain="list", tail="tail", real="float", count="count", tags="set", tree="tree", rows="rows")
TEAM = fields(team__notes="list", team__lead="replace")
State = state_class()
CLASS = Form(State, None, plain(State()), COMMON | MORE | TEAM, ("plain", "last"))
TYPED = Form(
    Typed, None, {"log": [], "items": [], "text": "", "table": {}}, COMMON | fields(other="replace"), ("last",)
)
FORMS = [CLASS] * 5 + [TYPED] * 2
FORMS += [
    Form(None, reducer, {}, dict.fromkeys([(key,) for key in "pqrstuvw"], kind))
    for reducer, kind in [(None, "replace"), (ag.append, "list"), (mix, "mix"), (ag.deep_merge, "tree")]
]


@attrs.frozen
class Write:
    """An update of one field. `claim` is the place that it claims inside the field, or None if it accumulates.

    An empty claim sets the whole field, and `overwrites` says that this is spelled with `ag.overwrite`.
    """

    field: tuple[str, ...]
    value: Any
    claim: tuple | None
    overwrites: bool = False


def as_update(writes):
    update = {}
    for write in writes:
        *channel, name = write.field
        value = ag.overwrite(write.value) if write.overwrites else write.value
        (update.setdefault(channel[0], {}) if channel else update)[name] = value
    return update


def hops(value):
    return max(map(hops, value)) if isinstance(value, Sequence) else (value or 0) // HOP


@attrs.define
class Node:
    """Each of `routers` is a list of targets. Only routers and `destinations` lead backwards."""

    path: tuple[str, ...]
    name: str
    each: bool = False
    asks: bool = False
    edges: list[str] = attrs.Factory(list)
    routers: list[list[str]] = attrs.Factory(list)
    destinations: list[str] = attrs.Factory(list)
    child: "dict[str, Node] | None" = None

    @property
    def successors(self):
        return list(dict.fromkeys([*self.edges, *chain(*self.routers), *self.destinations]))


@attrs.frozen
class Answer:
    writes: list[Write]
    goto: list | None
    value: int


class Blueprint:
    """`outside` says that edits and messages come at pauses, and `lenient` that the whole graph lets the last win."""

    def __init__(self, seed, fuel):
        self.seed, self.fuel = seed, fuel
        dice = random.Random(seed)
        self.form = dice.choice(FORMS)
        self.outside = dice.random() < 0.4
        self.asking = 0.35 if self.outside else dice.choice([0, 0, 0.2])
        self.nesting = dice.choice([0, 0, 0.25])
        self.lenient = dice.random() < (0.7 if self.form.fields.get(("p",)) == "replace" else 0.35)
        self.daring = 0.15 if self.lenient else dice.choice([0, 0, 0.01, 0.06])
        self.checked = self.form is CLASS and dice.random() < 0.5
        self.nodes = self._graph(dice, ())

    def _graph(self, dice, path):
        names = [f"n{i}" for i in range(dice.randint(2, 4 if path else 8))]
        nodes = {name: Node(path, name) for name in [ag.START, *names]}
        for index, name in enumerate(names):
            node = nodes[name]
            node.each = dice.random() < 0.15
            if len(path) < 2 and dice.random() < self.nesting:
                node.child = self._graph(dice, (*path, name))
            else:
                node.asks = dice.random() < self.asking
            for source in dice.sample([ag.START, *names[:index]], min(index + 1, dice.choice([1, 1, 2, 3]))):
                self._connect(dice, nodes[source], name, ["edge", "edge", "edge", "router", "router", "goto"])
        for _ in range(dice.choice([0, 0, 1] if path else [0, 1, 1, 2, 3])):
            head, tail = sorted(dice.choices(names, k=2))
            self._connect(dice, nodes[tail], head, ["router", "router", "goto"])
        # The order in which nodes are added is part of graph order, and need not be that of the edges.
        dice.shuffle(names)
        return {name: nodes[name] for name in [ag.START, *names]}

    def _connect(self, dice, source, target, kinds):
        kind = dice.choice(kinds)
        if kind == "edge":
            source.edges.append(target)
        elif kind == "goto" and source.name != ag.START and not source.child:
            source.destinations = list(dict.fromkeys([*source.destinations, target]))
        elif source.routers and dice.random() < 0.7:
            source.routers[-1] = list(dict.fromkeys([*source.routers[-1], target]))
        else:
            source.routers.append([target])

    def read(self, state):
        """The state as text. The rules do not say where a key from outside goes among the state's own keys."""
        data = plain(state)
        return repr(sorted(data.items()) if self.outside else data)

    def _dice(self, *causes):
        return random.Random(repr((self.seed, *causes)))

    def answer(self, node, state, inputs):
        dice = self._dice(node.path, node.name, self.read(state), plain(inputs))
        value = (hops(inputs) + 1) * HOP + dice.randrange(HOP)
        goes = node.destinations and dice.random() < 0.6
        return Answer(self.writes(dice), self._choose(dice, node, node.destinations, value) if goes else None, value)

    def route(self, node, index, state, value):
        dice = self._dice(node.path, node.name, index, self.read(state), plain(value))
        return self._choose(dice, node, node.routers[index], value)

    def _choose(self, dice, node, targets, value):
        chosen = []
        for target in dice.sample(targets, len(targets)):
            if node.name != ag.START and (dice.random() < 0.2 or (target <= node.name and hops(value) >= self.fuel)):
                continue
            if dice.random() < 0.3:
                chosen += [ag.Send(target, hops(value) * HOP + dice.randrange(HOP)) for _ in range(dice.randint(1, 3))]
            else:
                chosen.append(target)
        return [*chosen, ag.END] if not chosen or dice.random() < 0.1 else chosen

    def writes(self, dice, daring=None):
        """`daring` is the chance of a write that is likely to race."""
        daring = self.daring if daring is None else daring
        chosen = dice.sample(list(self.form.fields), dice.choice([0, 1, 2, 3, 4, 6]))
        writes = [self._write(dice, field, 0.3 if field[0] in self.form.lenient else daring) for field in chosen]
        return [write for write in writes if write]

    def _write(self, dice, field, daring):
        kind, token = self.form.fields[field], dice.randrange(1000)
        key = dice.choice("abc") if dice.random() < 3 * daring else f"k{dice.randrange(10**6)}"
        removes = len(key) == 1 and dice.random() < 0.3
        value, claim = {
            **dict.fromkeys(["list", "tail", "set"], ([token, token + 1][: 1 + token % 2], None)),
            "text": (f"{token},", None),
            **dict.fromkeys(["count", "mix"], (token, None)),
            "float": (token * 10.0 ** (token % 19 - 9), None),
            "replace": (token, ()),
            "map": ({key: token}, (key,)),
            "tree": ({"ab"[token % 2]: {key: token}}, ("ab"[token % 2], key)),
            "rows": ([{"id": key, "n": token}], (key,)),
        }[kind]
        if dice.random() < daring:
            deletes = kind == "set" or dice.random() < 0.5
            return Write(field, ag.DELETE, ()) if deletes else Write(field, value, (), overwrites=True)
        if removes and kind in ("map", "rows"):
            value = {key: ag.DELETE} if kind == "map" else [ag.remove(key)]
        return None if kind == "replace" and dice.random() > 4 * daring else Write(field, value, claim)

    def accepts(self, state):
        """What the state's `check` says. Which mixtures of epochs are judged is left open, so those all pass."""
        return not self.checked or self.outside or not plain(state)["log"] or crc32(self.read(state).encode()) % 40 != 0
