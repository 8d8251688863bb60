"""LangGraph's `add_messages`, done natively: a list of LangChain messages that are added, replaced and removed by id.

An update first becomes messages with ids, in `with_ids`. The step then records only what that update changes, with
`ag.remove` and `ag.overwrite` in place of `RemoveMessage`. So applying the record again, in another view or in a parent
graph, gives the same ids, and a message that a node merely repeated neither races nor undoes another branch's work.

`langchain_core` is imported only once a field has this reducer, and by then LangGraph has imported it.
"""

import functools
import operator
import os
from collections.abc import Callable
from hashlib import blake2b
from itertools import count
from typing import Any

from actorgraph._errors import GraphError, pydantic_problems
from actorgraph._state.steps import Applied, FieldRules
from actorgraph._state.upsert import Index, Indexes, write_items
from actorgraph._types.containers import LISTS
from actorgraph._types.json_schema import Json
from actorgraph._types.shapes import misplaced, refusal, wrong_container
from actorgraph._values.compare import edits
from actorgraph._values.freeze import thaw
from actorgraph._values.patch import extend
from actorgraph._values.paths import Path
from actorgraph._values.readonly import UNKNOWN, FrozenList
from actorgraph._values.records import ReadOnly, with_fields
from actorgraph._values.updates import ABSENT, DELETE, Marker, Overwrite, Remove

NewId = Callable[[], str]

FRONT_END = "front_end"  # a key in the `response_metadata` of a message that a front end sent

_ID = operator.attrgetter("id")
_REMOVE_ALL = "__remove_all__"  # the value of LangGraph's REMOVE_ALL_MESSAGES
_FORMS = 'Give a LangChain message, a string, a (role, text) pair, or {"role": "user", "content": "..."}.'

JSON_SCHEMA: Json = {
    "type": "array",
    "description": _FORMS,
    "items": {
        "anyOf": [
            {"type": "object", "properties": {"role": {"type": "string"}, "content": {}}, "required": ["content"]},
            {"type": "string"},
            {"type": "array", "minItems": 2, "maxItems": 2},
        ]
    },
}


def ids_from(key: str) -> NewId:
    """Gives a sequence of ids that depends only on `key`."""
    positions = count()
    return lambda: id_from(key, next(positions))


def id_from(*parts: object) -> str:
    return _as_uuid(blake2b(ascii(parts).encode(), digest_size=16).hexdigest())


def random_id() -> str:
    return _as_uuid(os.urandom(16).hex())


def _as_uuid(digits: str) -> str:
    return f"{digits[:8]}-{digits[8:12]}-4{digits[13:16]}-8{digits[17:20]}-{digits[20:]}"


@functools.cache
def langchain() -> Any:
    """The module `langchain_core.messages`, with all of its classes loaded so that a store can find them."""
    import langchain_core.messages.utils

    return langchain_core.messages


def checked_format(reducer: Any) -> str | None:
    """The `format=` that `add_messages` was given."""
    options = dict(getattr(reducer, "keywords", {}))
    format: str | None = options.pop("format", None) or None
    if options or format not in (None, "langchain-openai"):
        raise GraphError(f"add_messages takes only format='langchain-openai', not {reducer.keywords}.")
    return format


def _kind_of_class(cls: type) -> str:
    module = langchain()
    if not issubclass(cls, module.BaseMessage):
        return "marker" if issubclass(cls, Marker) else "shorthand"
    if issubclass(cls, module.RemoveMessage):
        return "removal"
    return "chunk" if issubclass(cls, module.BaseMessageChunk) else "message"


# Cached, since `isinstance` is slow for a pydantic class.
_kind: Callable[[type], str] = functools.lru_cache(maxsize=256)(_kind_of_class)


def _converted(item: Any, format: str | None) -> list[Any]:
    """The messages for one item. Raises whatever LangChain does."""
    module, item = langchain(), thaw(item)
    if isinstance(item, dict) and "role" not in item and {"type", "additional_kwargs", "response_metadata"} <= {*item}:
        # A message's JSON view. As shorthand it would lose fields, such as its usage.
        (message,) = module.messages_from_dict([{"type": item["type"], "data": item}])
    else:
        (message,) = module.convert_to_messages([item])
    message = module.message_chunk_to_message(message)
    if format is None or isinstance(message, module.RemoveMessage):
        return [message]
    # One message may become several, as when it holds the results of tools.
    pieces = module.convert_to_messages(module.convert_to_openai_messages([message]))
    for index, piece in enumerate(pieces):
        piece.id = f"{message.id}-{index}" if index and message.id is not None else message.id
    return list(pieces)


class MessageList:
    """The step of one field."""

    def __init__(self, rules: FieldRules, format: str | None) -> None:
        self._rules, self._format = rules, format
        self._indexes = Indexes()

    def with_ids(self, given: Any, new_id: NewId, path: Path) -> Any:
        """An update or a starting value as a list of frozen messages that all have ids."""
        if self._is_ready(given):
            return given
        if type(given) is Overwrite:
            return Overwrite(self.with_ids(given.value, new_id, path))
        if given is None or given is DELETE:
            return given
        found = []
        for at, item in enumerate(given if isinstance(given, LISTS) else (given,)):
            kind, where = _kind(type(item)), (*path, at)
            if kind == "marker":
                if type(item) is not Remove:
                    raise misplaced(item, where)
                found.append(item)
                continue
            for message in (item,) if kind == "message" and not self._format else self._convert(item, where):
                if message.id is not None:
                    found.append(self._rules.admit(message, where))
                elif isinstance(message, ReadOnly):
                    found.append(self._rules.admit(with_fields(message, {"id": new_id()}), where))
                else:
                    found.append(self._rules.admit(message.model_copy(update={"id": new_id()}), where))
        return found

    def _is_ready(self, given: Any) -> bool:
        """Whether this is a frozen list of plain messages that have ids, as a node's update usually is."""
        if type(given) is not FrozenList or self._format or getattr(given, "_depth", UNKNOWN) > self._rules.limit:
            return False
        for item in given:  # noqa: SIM110 - twice as quick as all() over a generator
            if _kind(type(item)) != "message" or item.id is None:
                return False
        return True

    def _convert(self, item: Any, path: Path) -> list[Any]:
        try:
            return _converted(item, self._format)
        except Exception as error:
            said, why = str(error).partition("\nFor troubleshooting")[0], pydantic_problems(error)
            reason = "it is not a message ({}). " + _FORMS.replace("{", "{{").replace("}", "}}")
            raise refusal(path, item, reason.format(said[:300]), reason.format(why or type(error).__name__)) from error

    def whole(self, given: Any, path: Path) -> Any:
        """The list that `given` makes of an empty one."""
        if given is None:
            return self._rules.shape.check(given, path)
        items = self.with_ids(given, random_id, path)
        kept = self._net(items, Index((), _ID, path), path)[1].values()
        return self._rules.admit_items([item for item in kept if type(item) is not Remove], path)

    def step(self, old: Any, new: Any, path: Path, out: Applied) -> tuple[Any, Any]:
        if new is None:
            raise refusal(path, new, f"it is not a message. {_FORMS} To add nothing, give [].")
        held = FrozenList() if old is ABSENT or old is None else old
        if not isinstance(held, LISTS):
            raise wrong_container("list", old, new, path)
        items = self.with_ids(new, random_id, path)
        index = self._indexes.take(held) or Index(held, _ID, path)
        if items is new and held is old and len(new) == 1 and index.position(id := new[0].id) is None:
            # The commonest update, one new message.
            if self._rules.races:
                out.places.append((*path, id))
            out.effect.append(("add", (*path, len(old)), None, new[0]))
            index.add(id)
            self._indexes.keep_if_worth_it(value := extend(old, new), index)
            return value, new
        clears, net = self._net(items, index, path)
        if clears:
            value = self._rules.admit_items([item for item in net.values() if type(item) is not Remove], path)
            if self._rules.races:
                out.places.append(path)
            return self._rules.record_change(old, value, path, out), Overwrite(value)
        changes = FrozenList([item for id, item in net.items() if _changes(item, held, index.position(id))])
        start = len(out.effect)
        value = write_items(self._rules, _ID, held, index, changes, path, out)
        self._indexes.keep_if_worth_it(value, index)
        if held is not old:
            del out.effect[start:]  # a new list is one edit, not one for each item
            value = self._rules.record_change(old, value, path, out)
        return value, changes

    def _net(self, items: list[Any], index: Index, path: Path) -> tuple[bool, dict[str, Any]]:
        """Whether the items clear the list, and then the last message or removal for each id."""
        clears, unknown, net = False, None, {}
        for at, item in enumerate(items):
            if type(item) is Remove:
                net[item.value] = item
            elif _kind(type(item)) != "removal":
                net[item.id] = item
            elif item.id == _REMOVE_ALL:
                clears, net = True, {}
            elif item.id in net or index.position(item.id) is not None:
                net[item.id] = Remove(item.id)
            elif unknown is None:
                unknown = at
        if unknown is not None and not clears:
            reason = "no message has that id. Remove only messages that are in the state."
            raise refusal((*path, unknown), items[unknown], reason)
        return clears, net


def _changes(item: Any, held: Any, at: int | None) -> bool:
    if type(item) is Remove:
        return at is not None
    return at is None or bool(edits(held[at], item))
