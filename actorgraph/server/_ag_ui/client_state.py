"""What a client's `state`, `tools`, `context` and `forwardedProps` write to a graph's state.

The client sends back the whole state that it was shown, perhaps with edits. Only the edits are input. A field with a
reducer cannot be edited in this way, since a whole value would be added to itself.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import attrs
from ag_ui import core as ui

import actorgraph as ag
from actorgraph._actors.runner import program_of
from actorgraph._state.reducers import deep_merge, replace
from actorgraph._state.schema import Schema
from actorgraph._values.json_view import to_json
from actorgraph._values.updates import ABSENT
from actorgraph.server._ag_ui.conversation import FIELD, Conversation, Path
from actorgraph.server._served import ServedGraph

_OF_THE_REQUEST = ("client_tools", "client_context", "client_props")


@attrs.frozen
class Edits:
    """The `values` to write, and the paths of the fields that differ from the thread's but are `ignored`."""

    values: Mapping[Path, Any]
    ignored: Sequence[Path]

    def update(self) -> dict[str, Any]:
        update: dict[str, Any] = {}
        for (*outer, name), value in self.values.items():
            place = update
            for step in outer:
                place = place.setdefault(step, {})
            place[name] = value
        return update


class SharedState:
    """The part of a graph's state that goes to and from the client as `state`."""

    def __init__(self, graph: ServedGraph, conversation: Conversation) -> None:
        self._exposure, self._schema = graph.exposure, program_of(graph.app).schema
        self._apart = {*_OF_THE_REQUEST, *([FIELD] if conversation.exists else [])}

    def show(self, state: Any) -> dict[str, Any]:
        return {name: value for name, value in self._exposure.state(state).items() if name not in self._apart}

    def patch(self, change: ag.Change[Any]) -> list[dict[str, Any]] | None:
        """The JSON Patch of a change, or None if that replaces the whole state."""
        patch = self._exposure.patch(change)
        if not all(operation["path"] for operation in patch):
            return None
        return [operation for operation in patch if operation["path"].split("/")[1] not in self._apart]

    def edits(self, sent: Mapping[str, Any] | None, current: Any) -> Edits:
        """`current` is the thread's state, or None if there is no thread yet."""
        given = {name: value for name, value in (sent or {}).items() if name not in self._apart}
        shown = None if current is None else self.show(current)
        found = list(_differences(self._schema, given, shown, ()))
        return Edits(
            {path: value for path, value, is_taken in found if is_taken},
            [path for path, _, is_taken in found if not is_taken],
        )

    def without_old_values(self, edits: Edits, earlier: Sequence[Any]) -> Edits:
        """Ignore each value that its field has in one of the `earlier` states: the client has missed a change."""
        old = [
            path
            for path, value in edits.values.items()
            if self._is_shown(path) and any(_is_same(value, to_json(ag.get_in(each, path, ABSENT))) for each in earlier)
        ]
        return Edits({path: value for path, value in edits.values.items() if path not in old}, [*edits.ignored, *old])

    def _is_shown(self, path: Path) -> bool:
        probe = Edits({path: None}, ()).update()
        return bool(self._exposure.state(probe) == probe)

    def of_request(self, request: ui.RunAgentInput) -> dict[str, Any]:
        """The request's tools, context and props, for the fields that the state declares for them."""
        tools = [
            {"name": t.name, "description": t.description, "parameters": t.parameters} for t in request.tools or ()
        ]
        context = [{"description": each.description, "value": each.value} for each in request.context or ()]
        props = {} if request.forwarded_props is None else request.forwarded_props
        fields = self._schema.fields or {}
        return {
            name: value
            for name, value in zip(_OF_THE_REQUEST, (tools, context, props), strict=True)
            if name in fields and fields[name].is_input and fields[name].reducer is replace
        }


def _differences(
    schema: Schema, given: Mapping[str, Any], shown: Mapping[str, Any] | None, path: Path
) -> Iterator[tuple[Path, Any, bool]]:
    """The path and value of each field that differs from what is `shown`, and whether it can be written.

    A name that cannot be an echo is passed on, so that an unknown or closed one is refused as on the other routes.
    """
    for name, value in given.items():
        where, was = (*path, name), (shown or {}).get(name, ABSENT)
        field = schema.field(name) if schema.fields is None else schema.fields.get(schema.aliases.get(name, name))
        if _is_same(value, was):
            continue
        if field is None:
            yield where, value, was is ABSENT
        elif not field.is_input:
            yield where, value, not field.is_output
        elif field.channel is not None and isinstance(value, Mapping):
            inner = was if isinstance(was, Mapping) else None if shown is None else {}
            yield from _differences(field.channel, value, inner, where)
        else:
            merges_nothing = field.reducer is deep_merge and not isinstance(was, Mapping)
            yield where, value, shown is None or field.reducer is replace or merges_nothing


def _is_same(sent: Any, shown: Any) -> bool:
    """Whether `sent` is what comes back from JavaScript for `shown`. It rounds an integer of over 53 bits."""
    if isinstance(sent, dict) and isinstance(shown, dict):
        return sent.keys() == shown.keys() and all(_is_same(sent[key], shown[key]) for key in sent)
    if isinstance(sent, list) and isinstance(shown, list):
        return len(sent) == len(shown) and all(map(_is_same, sent, shown))
    if type(sent) in (int, float) and type(shown) in (int, float):
        return bool(sent == shown or (max(abs(sent), abs(shown)) < 1e308 and float(sent) == float(shown)))
    return type(sent) is type(shown) and bool(sent == shown)
