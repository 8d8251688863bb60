"""What clients may write and see of a graph's state: all but the fields with `input=False` or `output=False`.

Every route passes its input, states, changes and errors through an `Exposure`. A set of closed fields is a `Tree`: it
has None for a field that is closed as a whole, and another tree for a channel that has closed fields inside.
"""

from collections.abc import Iterator, Mapping
from typing import Any, Literal, TypeAlias

import actorgraph as ag
from actorgraph._actors.program import Program, Subgraph
from actorgraph._actors.runner import program_of
from actorgraph._codec.classes import ClassFinder
from actorgraph._errors import BadValue, redacted, show_path
from actorgraph._state.compile import schema_of
from actorgraph._state.options import FieldOptions
from actorgraph._state.schema import Schema
from actorgraph._threads.turns import TurnRecord
from actorgraph._types.hints import field_hints, inner_extras, local_names, unwrap
from actorgraph._values.json_view import to_json
from actorgraph._values.paths import Path

Tree: TypeAlias = dict[str, "Tree | None"]
Direction = Literal["input", "output"]


class Exposure:
    """Raises `ValueError` for a graph whose closed fields could not be kept closed."""

    def __init__(self, app: ag.App[Any]) -> None:
        self._program = program = program_of(app)
        self._read_only, self._hidden = _of_graph(program, "input"), _of_graph(program, "output")
        programs = list(_programs(program))
        self._hidden_names = {name for each in programs for name in _leaves(_closed(each.schema, "output"))}
        for each in programs:
            _require_enforceable(each.schema, each.schema.name)

    def check_input(self, input: Mapping[str, Any] | None) -> None:
        """Raise `ValidationError` if an input or an update names a field with `input=False`."""
        if self._read_only and input:
            _refuse_closed(self._read_only, input, ())

    def update(self, update: Mapping[str, Any], overwrite: Mapping[str, Any]) -> Mapping[str, Any]:
        """A client's update in the declared types. The fields in `overwrite` bypass their reducers."""
        self.check_input(update)
        self.check_input(overwrite)
        schema = self._program.schema
        return schema.structure({**update, **_overwriting(schema, overwrite)})

    def input_schema(self) -> dict[str, Any]:
        """The JSON Schema of what `check_input` lets through, with no default of a hidden field."""
        return _describe_open(self._program.schema.json_schema(), self._read_only, self._hidden)

    def state(self, state: Any, path: tuple[str, ...] = ()) -> Any:
        """The JSON of a state: the graph's own, or that of the subgraph at `path`."""
        return _without(to_json(state), self._hidden_at(path, state))

    def patch(self, change: ag.Change[Any]) -> list[dict[str, Any]]:
        """The JSON Patch from what `state` gives for one side of a change to what it gives for the other."""
        return _open_operations(change.diff.json_patch(), self._hidden_at(change.path, change.after))

    def stored_state(self, state: Any, path: tuple[str, ...]) -> Any:
        """As `state`, for one that was read from the store. None inside a `ctx.run`: see `_is_declared`."""
        return self.state(state, path) if self._is_declared(path) else None

    def stored_patch(self, change: ag.Change[Any]) -> list[dict[str, Any]] | None:
        return self.patch(change) if self._is_declared(change.path) else None

    def turn(self, turn: TurnRecord) -> dict[str, Any]:
        """The JSON of a stored turn. A `Send` often carries a state, so its inputs lose hidden names at any depth."""
        data = turn.to_json()
        if not self._is_declared(turn.path):
            return {**data, "inputs": None, "patch": None}
        patch = _open_operations(data["patch"], self._hidden_at(turn.path, None))
        return {**data, "inputs": _without_anywhere(data["inputs"], self._hidden_names), "patch": patch}

    def event(self, event: ag.Event) -> dict[str, Any]:
        """The JSON of an event. What a node emits or asks is its own choice, and is sent as it is."""
        data = event.to_json()
        if isinstance(event, ag.Change):
            data["patch"] = _open_operations(data["patch"], self._hidden_at(event.path, event.after))
        return data

    def message(self, error: BaseException) -> str:
        """An error's text. A refusal may show a field's present value, so with hidden fields it shows no value."""
        return redacted(error) if self._hidden_names else str(error)

    def _is_declared(self, path: tuple[str, ...]) -> bool:
        """False inside a `ctx.run`. What that stored comes back as plain data, which does not tell what it hides."""
        program = self._program
        for name in path:
            node = program.nodes.get(name)
            if node is None or not isinstance(node.body, Subgraph):
                return False
            program = node.body.program
        return True

    def _hidden_at(self, path: tuple[str, ...], state: Any) -> Tree:
        """A subgraph takes fields by name from the graphs around it, so what those hide is hidden in it too."""
        hidden, program = self._hidden, self._program
        for name in path:
            node = program.nodes.get(name)
            if node is None or not isinstance(node.body, Subgraph):  # Only its state tells what graph a node runs.
                return _merged(hidden, _closed(schema_of(state), "output"))
            program = node.body.program
            hidden = _merged(hidden, _of_graph(program, "output"))
        return hidden


def _children(program: Program) -> list[Program]:
    return [node.body.program for node in program.nodes.values() if isinstance(node.body, Subgraph)]


def _programs(program: Program) -> Iterator[Program]:
    yield program
    for child in _children(program):
        yield from _programs(child)


def _of_graph(program: Program, direction: Direction) -> Tree:
    """A graph with no schema cannot close a field itself, and shares every field of its subgraphs."""
    tree = _closed(program.schema, direction)
    for child in _children(program) if program.schema.fields is None else ():
        tree = _merged(tree, _of_graph(child, direction))
    return tree


def _closed(schema: Schema, direction: Direction) -> Tree:
    tree: Tree = {}
    for name, field in (schema.fields or {}).items():
        if not (field.is_input if direction == "input" else field.is_output):
            tree |= dict.fromkeys([name, *(alias for alias, of in schema.aliases.items() if of == name)])
        elif field.channel is not None and (inner := _closed(field.channel, direction)):
            tree |= dict.fromkeys([name, *(alias for alias, of in schema.aliases.items() if of == name)], inner)
    return tree


def _merged(one: Tree, other: Tree) -> Tree:
    merged = {**one, **other}
    for name in one.keys() & other.keys():
        first, second = one[name], other[name]
        merged[name] = None if first is None or second is None else _merged(first, second)
    return merged


def _leaves(tree: Tree) -> Iterator[str]:
    for name, inner in tree.items():
        yield from [name] if inner is None else _leaves(inner)


def _overwriting(schema: Schema, values: Mapping[str, Any]) -> dict[str, Any]:
    """A channel is overwritten field by field. To replace it whole would reset its closed fields."""
    marked = {}
    for name, value in values.items():
        field = (schema.fields or {}).get(schema.aliases.get(name, name))
        if field is None or field.channel is None:
            marked[name] = ag.overwrite(value)
        else:
            marked[name] = _overwriting(field.channel, value) if isinstance(value, Mapping) else value
    return marked


def _refuse_closed(tree: Tree, given: Any, path: Path) -> None:
    for name, value in given.items() if isinstance(given, Mapping) else ():
        if name in tree and (inner := tree[name]) is not None:
            _refuse_closed(inner, value, (*path, name))
        elif name in tree:
            problem = f"{show_path((*path, name))} is set by the graph alone (input=False). Leave it out."
            raise ag.ValidationError(problem, path=(*path, name))


def _without(data: Any, tree: Tree) -> Any:
    if not tree or not isinstance(data, dict):
        return data
    return {key: _without(item, inner) for key, item in data.items() if (inner := tree.get(key, {})) is not None}


def _without_anywhere(data: Any, names: set[str]) -> Any:
    if names and isinstance(data, list):
        return [_without_anywhere(item, names) for item in data]
    if names and isinstance(data, dict):
        return {key: _without_anywhere(item, names) for key, item in data.items() if key not in names}
    return data


def _open_operations(patch: list[dict[str, Any]], tree: Tree) -> list[dict[str, Any]]:
    kept = []
    for operation in patch:
        inner: Tree | None = tree
        for step in operation["path"].split("/")[1:]:
            inner = inner and inner.get(step.replace("~1", "/").replace("~0", "~"), {})
        if inner is not None:
            kept.append(
                {**operation, "value": _without(operation["value"], inner)} if "value" in operation else operation
            )
    return kept


def _describe_open(described: dict[str, Any], read_only: Tree, hidden: Tree | None) -> dict[str, Any]:
    """`hidden` is None inside a field that is hidden as a whole."""
    if hidden is None:
        described = {key: value for key, value in described.items() if key != "default"}
    if "properties" not in described or not (read_only or hidden != {}):
        return described
    properties = {
        name: _describe_open(inner, closed, hidden and hidden.get(name, {}))
        for name, inner in described["properties"].items()
        if (closed := read_only.get(name, {})) is not None
    }
    required = [name for name in described.get("required", ()) if name in properties]
    return {**described, "properties": properties, "required": required}


def _require_enforceable(schema: Schema, place: str) -> None:
    """Fields are closed by name, at the top of a state and in its channels. Refuse a mark that would have no effect."""
    serializers = getattr(getattr(schema.cls, "__pydantic_decorators__", None), "model_serializers", None)
    if serializers and _closed(schema, "output"):
        raise BadValue(
            f"{place} has a model_serializer, which could rename a field with output=False. Drop one of them."
        )
    for name, field in (schema.fields or {}).items():
        if field.channel is not None:
            if field.is_input or field.is_output:
                _require_enforceable(field.channel, f"{place}.{name}")
            continue
        finder = ClassFinder()
        finder.hint(field.type, getattr(schema.cls, "__module__", ""), schema.names)
        for cls in (each for each in finder.bodies if isinstance(each, type)):
            for inner, spec in _options_in(cls):
                if (field.is_input and not spec.input) or (field.is_output and not spec.output):
                    raise BadValue(
                        f"{cls.__name__}.{inner} has input=False or output=False, which the server cannot enforce "
                        f"inside the value of {place}.{name}. Make that field an ag.channel(), or mark all of it."
                    )


def _options_in(cls: Any) -> Iterator[tuple[str, FieldOptions]]:
    yield from getattr(getattr(cls, "__ag_state__", None), "specs", {}).items()
    for name, hint in field_hints(cls, local_names(cls)).items():
        declared, extras, _ = unwrap(hint)
        extras += getattr(getattr(cls, "model_fields", {}).get(name), "metadata", ())
        yield from ((name, extra) for extra in (*extras, *inner_extras(declared)) if isinstance(extra, FieldOptions))
