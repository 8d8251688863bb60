"""A run's events as the protocol's. This does no I/O, and keeps the sequence valid whichever events are missing."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import attrs
from ag_ui import core as ui

import actorgraph as ag
from actorgraph._state.messages import id_from
from actorgraph._values.json_view import to_json
from actorgraph.server._ag_ui.client_state import SharedState
from actorgraph.server._ag_ui.conversation import Conversation, Message, Path, added, anchor_of, numbered
from actorgraph.server._ag_ui.transcript import Send, Transcript

_OF_MESSAGES = ("token", "thinking", "message_id", "tool_call", "tool_result")


@attrs.define
class _Turn:
    """A running turn. `next_id` is the id that it has given for its next reply."""

    step: str
    is_hidden: bool
    is_nested: bool
    is_shared: bool
    next_id: str | None = None
    replies: int = 0


class Translation:
    """`seq` is that of the state which the client has."""

    def __init__(self, request: ui.RunAgentInput, conversation: Conversation, shared: SharedState, send: Send) -> None:
        self.seq = 0
        self._state: Any = None
        self._thread_id, self._conversation, self._shared, self._send = request.thread_id, conversation, shared, send
        self._transcript = Transcript(request.messages, send)
        self._turns: dict[str, _Turn] = {}
        # The protocol allows a name only one step at a time, so a node's parallel turns share one.
        self._steps: Counter[str] = Counter()
        # The messages that a subgraph has shown, and that will come again when it hands them back.
        self._shown_inside: Counter[tuple[Path, Message]] = Counter()

    def open(self, thread: ag.Snapshot[Any], new_ids: list[str]) -> None:
        """Bring the client to where the thread was before the request, with the new messages that it has sent."""
        self._show_state(thread)
        if self._conversation.is_shown:
            messages = self._conversation.whole(thread)
            self._shown_inside.update(self._conversation.unfinished(thread))
            self._transcript.anchor = anchor_of(messages)
            if not self._transcript.has_exactly([*(each.id for each in messages), *new_ids]):
                self._transcript.replace(messages, new_ids)

    def close(self, thread: ag.Snapshot[Any], keep: Sequence[str]) -> list[Message]:
        """Bring the client to where the thread is now, and return the messages. `keep` are ids of the client's own."""
        self.end_turns()
        self._show_state(thread)
        if not self._conversation.is_shown:
            return []
        self._transcript.replace(messages := self._conversation.whole(thread), keep)
        return messages

    def end_turns(self) -> None:
        """The rest of the running turns' events will not come. Half a text would look like a whole one."""
        for turn in list(self._turns):
            self._end_turn(turn, keep=False)

    def take(self, event: ag.Event) -> None:
        turn = event.turn or ""
        if isinstance(event, ag.Change):
            self._take_change(event)
        elif isinstance(event, ag.TurnStarted):
            self._begin_turn(event)
        elif isinstance(event, ag.Gap):
            self.end_turns()
        elif isinstance(event, ag.TurnFinished) and turn in self._turns:
            self._end_turn(turn, keep=event.status in ("done", "paused"))
        elif isinstance(event, ag.Emitted) and turn in self._turns:
            self._take_emitted(turn, event.kind, event.data)

    def _begin_turn(self, event: ag.TurnStarted) -> None:
        label, step = event.turn or "", "/".join((*event.path, event.node or ""))
        if label in self._turns:
            self._transcript.take_back(label)
        else:
            self._steps[step] += 1
            if self._steps[step] == 1:
                self._send(ui.StepStartedEvent(step_name=step))
        each, path = self._conversation, event.path
        self._turns[label] = _Turn(step, each.is_hidden_at(path), each.is_nested(path), each.is_shared_at(path))

    def _end_turn(self, label: str, *, keep: bool) -> None:
        step = self._turns.pop(label).step
        (self._transcript.close if keep else self._transcript.take_back)(label)
        self._steps[step] -= 1
        if not self._steps[step]:
            self._send(ui.StepFinishedEvent(step_name=step))

    def _take_emitted(self, label: str, kind: str, data: Any) -> None:
        turn, transcript = self._turns[label], self._transcript
        if turn.is_hidden and kind in _OF_MESSAGES:
            return
        if turn.is_nested or kind not in ("token", "thinking", "message_id") or not isinstance(data, str):
            self._send(ui.CustomEvent(name=kind, value=to_json(data), metadata={"actorgraph": {"step": turn.step}}))
        elif kind == "message_id":
            transcript.close(label)
            turn.next_id = data
        elif data and kind == "thinking":
            transcript.think(label, data)
        elif data:
            if not transcript.is_writing(label):
                transcript.begin_text(label, self._id_of_reply(label, turn))
            transcript.write(label, data)

    def _id_of_reply(self, label: str, turn: _Turn) -> str:
        """Text that is not for the conversation is named after its turn, which repeats it after a pause."""
        given, turn.next_id = turn.next_id, None
        turn.replies += 1
        if given or turn.is_shared:
            return given or self._transcript.next_id()
        return id_from(self._thread_id, label, turn.replies)

    def _take_change(self, change: ag.Change[Any]) -> None:
        if not change.path:
            change = attrs.evolve(change, before=self._state)
            self.seq, self._state = change.seq, change.after
            if (patch := self._shared.patch(change)) is None:
                self._send(ui.StateSnapshotEvent(snapshot=self._shared.show(change.after)))
            elif patch:
                self._send(ui.StateDeltaEvent.model_validate({"delta": patch}))
        conversation = self._conversation
        if conversation.stored(change.before) is not conversation.stored(change.after) and conversation.is_shared_at(
            change.path
        ):
            self._take_messages(change)

    def _take_messages(self, change: ag.Change[Any]) -> None:
        before, after = Counter(self._conversation.read(change.before)), self._conversation.read(change.after)
        shown = numbered(after)
        if not change.path:
            self._transcript.anchor = anchor_of(shown)
        for at in added(before, after):
            inside = (*change.path, change.node), after[at]
            if self._shown_inside[inside]:
                self._shown_inside[inside] -= 1
            else:
                self._transcript.add(shown[at], change.turn)
            if change.path:
                self._shown_inside[change.path, after[at]] += 1

    def _show_state(self, thread: ag.Snapshot[Any]) -> None:
        self.seq, self._state = thread.seq, thread.state
        self._send(ui.StateSnapshotEvent(snapshot=self._shared.show(thread.state)))
