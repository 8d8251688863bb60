"""The client's list of messages, and the events that change it.

The protocol can add a message, or add text to one. Anything else, such as taking back the text of a failed attempt,
needs a snapshot of the whole list. So this keeps a copy of what the client has.
"""

import os
from collections.abc import Callable, Iterable, Sequence
from itertools import count
from typing import Any

import attrs
from ag_ui import core as ui

from actorgraph.server._ag_ui.client_messages import text_of
from actorgraph.server._ag_ui.conversation import FIRST_ANCHOR, Message

Send = Callable[[ui.BaseEvent], None]

_KINDS: dict[str, Any] = {"user": ui.UserMessage, "system": ui.SystemMessage, "developer": ui.DeveloperMessage}


@attrs.define
class _Streamed:
    """The ids of what one attempt has streamed. `drafts` are the texts that no stored message has matched yet."""

    drafts: list[str] = attrs.field(factory=list)
    thoughts: list[str] = attrs.field(factory=list)
    open_text: str | None = None
    open_thought: str | None = None


class Transcript:
    """`anchor` is the id from which the ids of new replies count on. A `turn` is the label in that turn's events."""

    def __init__(self, sent: Iterable[ui.Message], send: Send) -> None:
        self.anchor = FIRST_ANCHOR
        self._held: dict[str, Any] = {each.id: each.model_copy() for each in sent if each.role != "activity"}
        self._turns: dict[str, _Streamed] = {}
        self._send = send

    def next_id(self) -> str:
        return next(id for n in count(1) if (id := f"{self.anchor}-{n}") not in self._held)

    def is_writing(self, turn: str) -> bool:
        return turn in self._turns and self._turns[turn].open_text is not None

    def begin_text(self, turn: str, id: str) -> None:
        """Open a message. If the client has one with this id from before a pause, it starts over."""
        self.close(turn)
        if any(id in other.drafts for other in self._turns.values()):
            id = self.next_id()
        is_repeat = id in self._held
        self._held[id] = ui.AssistantMessage(id=id, content="")
        if is_repeat:
            self._snapshot()
        streamed = self._turns.setdefault(turn, _Streamed())
        streamed.drafts.append(id)
        streamed.open_text = id
        self._send(ui.TextMessageStartEvent(message_id=id, role="assistant"))

    def write(self, turn: str, text: str) -> None:
        streamed = self._turns[turn]
        assert streamed.open_text is not None
        self._close_thought(streamed)
        self._held[streamed.open_text].content += text
        self._send(ui.TextMessageContentEvent(message_id=streamed.open_text, delta=text))

    def think(self, turn: str, text: str) -> None:
        streamed = self._turns.setdefault(turn, _Streamed())
        if (id := streamed.open_thought) is None:
            id = streamed.open_thought = os.urandom(16).hex()
            streamed.thoughts.append(id)
            self._held[id] = ui.ReasoningMessage(id=id, content="")
            self._send(ui.ReasoningStartEvent(message_id=id))
            self._send(ui.ReasoningMessageStartEvent(message_id=id))
        self._held[id].content += text
        self._send(ui.ReasoningMessageContentEvent(message_id=id, delta=text))

    def close(self, turn: str) -> None:
        """End the messages that the turn has open."""
        if (streamed := self._turns.get(turn)) is not None:
            self._close_thought(streamed)
            if streamed.open_text is not None:
                self._send(ui.TextMessageEndEvent(message_id=streamed.open_text))
                streamed.open_text = None
            if not (streamed.drafts or streamed.thoughts):
                del self._turns[turn]

    def _close_thought(self, streamed: _Streamed) -> None:
        if streamed.open_thought is not None:
            self._send(ui.ReasoningMessageEndEvent(message_id=streamed.open_thought))
            self._send(ui.ReasoningEndEvent(message_id=streamed.open_thought))
            streamed.open_thought = None

    def take_back(self, turn: str) -> None:
        """Remove what the turn has streamed and not stored."""
        self.close(turn)
        if (streamed := self._turns.pop(turn, None)) is None:
            return
        for id in (*streamed.drafts, *streamed.thoughts):
            self._held.pop(id, None)
        # A client keeps its reasoning unless a snapshot has some.
        if streamed.thoughts and not any(each.role == "reasoning" for each in self._held.values()):
            self._held[streamed.thoughts[0]] = ui.ReasoningMessage(id=streamed.thoughts[0], content="")
        self._snapshot()

    def add(self, message: Message, turn: str | None) -> None:
        """Show a message that `turn` has stored, unless its text has been streamed or the client sent it."""
        found = self._find_draft(message, turn) if message.role == "assistant" else None
        if found is not None:
            self._finish_draft(*found, message)
        elif message.id in self._held and message.has_own_id:
            if self._put(message):
                self._snapshot()
        else:
            self.close(turn or "")
            self._announce(attrs.evolve(message, id=self.next_id()) if message.id in self._held else message)

    def _find_draft(self, message: Message, turn: str | None) -> tuple[str, str] | None:
        """The turn and id of the streamed text that has become this message, perhaps in a later node."""
        own = self._turns[turn].drafts if turn in self._turns else []
        if turn is not None and message.id in own:
            return turn, message.id
        for other, streamed in sorted(self._turns.items(), key=lambda item: item[0] != turn):
            if turn in (None, other) or streamed.open_text is None:
                for id in streamed.drafts:
                    if self._held[id].content == message.text or (message.has_own_id and id == message.id):
                        return other, id
        return None

    def _finish_draft(self, turn: str, id: str, message: Message) -> None:
        streamed, shown = self._turns[turn], self._held[id].content
        if streamed.open_text == id:
            if message.text.startswith(shown) and message.text != shown:
                self.write(turn, message.text[len(shown) :])
            self.close(turn)
        streamed.drafts.remove(id)
        is_whole, message = self._held[id].content == message.text, attrs.evolve(message, id=id)
        if not is_whole:
            self._held[id].content = message.text
            self._snapshot()
        self._send_calls(message)
        self._put(message)

    def _announce(self, message: Message) -> None:
        id = message.id
        if message.role == "tool":
            self._send(
                ui.ToolCallResultEvent(message_id=id, tool_call_id=message.answers, content=message.text, role="tool")
            )
        elif message.text or not message.calls:
            self._send(ui.TextMessageStartEvent(message_id=id, role=message.role))  # type: ignore[arg-type]
            if message.text:
                self._send(ui.TextMessageContentEvent(message_id=id, delta=message.text))
            self._send(ui.TextMessageEndEvent(message_id=id))
        self._send_calls(message)
        self._put(message)

    def _send_calls(self, message: Message) -> None:
        for call in message.calls:
            self._send(
                ui.ToolCallStartEvent(tool_call_id=call.id, tool_call_name=call.name, parent_message_id=message.id)
            )
            self._send(ui.ToolCallArgsEvent(tool_call_id=call.id, delta=call.arguments or "{}"))
            self._send(ui.ToolCallEndEvent(tool_call_id=call.id))

    def _put(self, message: Message) -> bool:
        """Note that the client has this message. Returns whether its text is news."""
        held = self._held.get(message.id)
        is_news = held is None or held.role != message.role or text_of(held) != message.text
        if is_news or message.role != "user":  # The client's own copy has the attachments.
            self._held[message.id] = _on_the_wire(message)
        return is_news

    def replace(self, messages: Sequence[Message], keep: Sequence[str] = ()) -> None:
        """Make the client's messages these, and then its own with the ids in `keep`. No text may be open."""
        wanted = list(dict.fromkeys([*(message.id for message in messages), *keep]))
        stay = self._in_order(wanted, {each.id for each in (*messages, *self._held.values()) if each.role == "tool"})
        for message in messages:
            self._put(message)
        first = {id: each for id, each in self._held.items() if id in stay or each.role == "reasoning"}
        self._held = first | {id: self._held[id] for id in wanted}
        self._turns.clear()
        self._send(ui.MessagesSnapshotEvent(messages=[self._held[id] for id in wanted]))

    def _in_order(self, wanted: Sequence[str], results: set[str]) -> set[str]:
        """Remove the client's messages from the first one that is out of place, and return the ids of the others.

        A snapshot cannot move a message: a client keeps those that it has where they are, and puts the others last.
        Only results it moves, to their calls.
        """
        placed = [id for id in wanted if id not in results]
        known = set(placed)
        held = [id for id in self._held if id in known]
        stay = held[: next((at for at, id in enumerate(held) if id != placed[at]), len(held))]
        if stay != held:
            self._send(ui.MessagesSnapshotEvent(messages=[self._held[id] for id in stay]))
        return set(stay)

    def has_exactly(self, ids: Iterable[str]) -> bool:
        return {id for id, each in self._held.items() if each.role != "reasoning"} == set(ids)

    def _snapshot(self) -> None:
        self._send(ui.MessagesSnapshotEvent(messages=list(self._held.values())))


def _on_the_wire(message: Message) -> Any:
    if message.role == "tool":
        error = message.text if message.failed else None
        return ui.ToolMessage(id=message.id, tool_call_id=message.answers, content=message.text, error=error)
    if message.role != "assistant":
        return _KINDS[message.role](id=message.id, content=message.text)
    calls = [
        ui.ToolCall(id=call.id, function=ui.FunctionCall(name=call.name, arguments=call.arguments or "{}"))
        for call in message.calls
    ]
    return ui.AssistantMessage(id=message.id, content=message.text, tool_calls=calls or None)
