"""A graph's `messages` as a front end sees them, whichever provider's format they are stored in.

A message that a client sent is stored with the client's id, and every LangChain message has one. The others get ids
that any process can work out from the list: a tool's result is named after its call, and any other message counts on
from the last one that has an id. So the id of a reply is known before the reply is stored.
"""

import json
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import attrs

import actorgraph as ag
from actorgraph._actors.program import Subgraph
from actorgraph._actors.runner import program_of
from actorgraph._state.reducers import deep_merge, replace
from actorgraph._values.freeze import freeze
from actorgraph._values.json_view import to_json
from actorgraph.server._served import ServedGraph

FIELD = "messages"
FIRST_ANCHOR = "actorgraph"

Path = tuple[str, ...]

_ROLES = {
    "human": "user",
    "ai": "assistant",
    **{role: role for role in ("user", "assistant", "system", "developer", "tool")},
}
_TEXT_PARTS = ("text", "input_text", "output_text")
_SAMPLE = freeze([{"id": "", "role": "user", "content": ""}])


@attrs.frozen
class ToolCall:
    """`id` is unique in a numbered conversation, though some providers use a `stored_id` again in each reply."""

    id: str
    stored_id: str
    name: str
    arguments: str


@attrs.frozen
class Message:
    """What is shown of a stored message. `answers` is the id of the call whose result it is."""

    role: str
    text: str
    id: str = ""
    has_own_id: bool = False
    calls: tuple[ToolCall, ...] = ()
    answers: str = ""
    failed: bool = False


class Conversation:
    """The field `messages` of one graph. It `exists` if it takes messages that have an id, a role and content."""

    def __init__(self, graph: ServedGraph) -> None:
        self._program, self._exposure = program_of(graph.app), graph.exposure
        schema = self._program.schema
        field = schema.field(FIELD) if schema.fields is None or FIELD in schema.fields else None
        self.is_langchain = field is not None and field.messages is not None
        self.exists = self.is_langchain or (field is not None and not field.channel and field.rules.shape.test(_SAMPLE))
        self.is_shown = self.exists and not self.is_hidden_at(())
        self.accumulates = field is not None and field.reducer not in (replace, deep_merge)
        # By the identity of the stored item, which is kept so that no other object can take its address.
        self._read: dict[int, tuple[Any, list[Message]]] = {}

    def stored(self, state: Any) -> Sequence[Any]:
        found = ag.get_in(state, (FIELD,), None) if self.exists else None
        return found if isinstance(found, Sequence) and not isinstance(found, str) else ()

    def read(self, state: Any) -> list[Message]:
        """The messages in a state, not yet `numbered`. An item that is no message is left out."""
        known = self._read
        self._read = {id(each): known.get(id(each)) or (each, list(_read(each))) for each in self.stored(state)}
        return [message for each in self.stored(state) for message in self._read[id(each)][1]]

    def unfinished(self, snapshot: ag.Snapshot[Any]) -> list[tuple[Path, Message]]:
        """The messages that unfinished subgraphs have written and will hand back, each with its subgraph's path."""
        lists: dict[Path, Counter[Message]] = {(): Counter(self.read(snapshot.state))}
        found = []
        for child in sorted(snapshot.subgraphs, key=lambda child: len(child.path)):
            if self.is_shared_at(child.path):
                messages = self.read(child.state)
                new = added(lists.get(child.path[:-1], Counter()), messages)
                found += [(child.path, messages[at]) for at in new if messages[at].role != "user"]
                lists[child.path] = Counter(messages)
        return found

    def whole(self, snapshot: ag.Snapshot[Any]) -> list[Message]:
        """The numbered messages of a thread, so that a question in a subgraph comes with the call that it is about."""
        return numbered([*self.read(snapshot.state), *(message for _, message in self.unfinished(snapshot))])

    def is_nested(self, path: Path) -> bool:
        """Whether the path leads into a graph that a node runs with `ctx.run`."""
        return len(self._subgraphs(path)) < len(path)

    def is_hidden_at(self, path: Path) -> bool:
        return FIELD not in self._exposure.state({FIELD: None}, path[: len(self._subgraphs(path))])

    def is_shared_at(self, path: Path) -> bool:
        """Whether the graph at this path writes to the conversation that the client sees."""
        if not self.is_shown or self.is_nested(path) or self.is_hidden_at(path):
            return False
        return all(
            each.output is None and (each.shared is None or FIELD in each.shared) for each in self._subgraphs(path)
        )

    def _subgraphs(self, path: Path) -> list[Subgraph]:
        program, found = self._program, []
        for name in path:
            if (node := program.nodes.get(name)) is None or not isinstance(node.body, Subgraph):
                break
            found.append(node.body)
            program = node.body.program
        return found


def added(before: Counter[Message], after: Sequence[Message]) -> list[int]:
    """The positions in `after` of the messages that `before` lacks."""
    seen: Counter[Message] = Counter()
    positions = []
    for at, message in enumerate(after):
        seen[message] += 1
        if seen[message] > before[message]:
            positions.append(at)
    return positions


def numbered(messages: Iterable[Message]) -> list[Message]:
    """The messages, each with a unique id, and each result with the unique id of the latest call that it names."""
    found: list[Message] = []
    ids: Counter[str] = Counter()
    call_ids: Counter[str] = Counter()
    latest: dict[str, str] = {}
    anchor, count = FIRST_ANCHOR, 0
    for message in messages:
        calls = tuple(attrs.evolve(call, id=_unique(call.id, call_ids)) for call in message.calls)
        latest |= {call.stored_id: call.id for call in calls}
        answers = latest.get(message.answers, message.answers)
        if message.has_own_id:
            id = anchor = _unique(message.id, ids)
            count = 0
        else:
            count += message.role != "tool"
            id = _unique(f"{answers}-result" if message.role == "tool" else f"{anchor}-{count}", ids)
        found.append(attrs.evolve(message, id=id, calls=calls, answers=answers))
    return found


def anchor_of(messages: Sequence[Message]) -> str:
    """The id from which the next reply counts on."""
    return next((message.id for message in reversed(messages) if message.has_own_id), FIRST_ANCHOR)


def unanswered(messages: Sequence[Message]) -> dict[str, ToolCall]:
    """The calls with no result, by id."""
    answered = {message.answers for message in messages}
    return {call.id: call for message in messages for call in message.calls if call.id not in answered}


def _unique(id: str, taken: Counter[str]) -> str:
    taken[id] += 1
    return id if taken[id] == 1 else f"{id}~{taken[id]}"


def _read(item: Any) -> Iterator[Message]:
    """One of Anthropic's messages may hold several results, and so be several messages."""
    data = to_json(item)
    if not isinstance(data, dict) or (role := _ROLES.get(str(data.get("role") or data.get("type")))) is None:
        return
    results = [part for part in _objects(data.get("content")) if part.get("type") == "tool_result"]
    for part in results:
        yield Message(
            "tool", _text(part.get("content")), answers=str(part.get("tool_use_id")), failed=bool(part.get("is_error"))
        )
    text = _text(data.get("content")) + _text(data.get("refusal"))
    if text or not results:
        id = data["id"] if isinstance(data.get("id"), str) else ""
        answers = str(data.get("tool_call_id")) if role == "tool" else ""
        calls = tuple(_calls(data)) if role == "assistant" else ()
        yield Message(role, text, id, bool(id), calls, answers, data.get("status") == "error")


def _objects(value: Any) -> list[dict[str, Any]]:
    return [each for each in value if isinstance(each, dict)] if isinstance(value, list) else []


def _text(content: Any) -> str:
    if isinstance(content, list):
        return "".join(map(_text, content))
    if isinstance(content, dict) and content.get("type") in _TEXT_PARTS:
        return _text(content.get("text"))
    return content if isinstance(content, str) else ""


def _calls(message: Mapping[str, Any]) -> Iterator[ToolCall]:
    """In the formats of Chat Completions and LangChain, or else those of Responses and Anthropic."""
    parts = [*_objects(message.get("output")), *_objects(message.get("content"))]
    inline = [part for part in parts if part.get("type") in ("function_call", "tool_use")]
    for call in _objects(message.get("tool_calls")) or inline:
        id = str(call.get("call_id") or call.get("id"))
        function = call["function"] if isinstance(call.get("function"), dict) else call
        given: Any = next((function[key] for key in ("arguments", "args", "input") if key in function), {})
        arguments = given if isinstance(given, str) else json.dumps(given, ensure_ascii=False)
        yield ToolCall(id, id, str(function.get("name")), arguments)
