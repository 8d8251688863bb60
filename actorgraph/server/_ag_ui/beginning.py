"""What a request asks of its thread: a new run, a resume, a cancel, or only to bring the client up to date."""

from collections.abc import Sequence
from functools import partial
from itertools import takewhile
from typing import Any

import attrs
from ag_ui import core as ui

import actorgraph as ag
from actorgraph._actors.questions import has_expired
from actorgraph._actors.runner import program_of
from actorgraph._state.messages import id_from
from actorgraph._threads.stored import has_asked
from actorgraph.server._ag_ui.client_messages import Json, new_messages, refuse_an_edit, text_of
from actorgraph.server._ag_ui.client_state import Edits, SharedState
from actorgraph.server._ag_ui.conversation import FIELD, Conversation, Message
from actorgraph.server._ag_ui.interrupts import answer_in
from actorgraph.server._call import Call
from actorgraph.server._hosts import RunHandle
from actorgraph.server._runs import resume_run, start_run

_FIRST_LOOK, _RECENT_CHANGES = 20, 200


class BadResume(Exception):
    """The request breaks the protocol's rules for interrupts, which it wants reported as an event."""


@attrs.frozen
class Beginning:
    """A request beside its thread, which is None if it does not exist yet. `news` are the messages to add."""

    _call: Call
    _request: ui.RunAgentInput
    _conversation: Conversation
    _state: SharedState
    thread: ag.Snapshot[Any] | None
    news: Sequence[Json]
    edits: Edits
    _is_behind: bool

    async def begin(self) -> RunHandle | None:
        """Do what the request asks. Returns the run, if it has begun one."""
        thread, entries = self.thread, self._request.resume or []
        open = {question.id: question for question in thread.interrupts} if thread else {}
        if any(entry.interrupt_id in open for entry in entries):
            return await self._answer(open, entries)
        if entries and not (thread and await has_asked(self._call.thread, entries[0].interrupt_id)):
            raise BadResume(f"This thread has no interrupt {entries[0].interrupt_id[:100]!r}. Leave it out of resume.")
        if thread is None:
            return await self._start() if self.news or self.edits.values or not self._conversation.exists else None
        # A client that has missed the end of a run repeats its last request, with a state that is out of date.
        if self.news or (self.edits.values and not (entries or self._is_behind)):
            if open and thread.status == "paused":
                raise BadResume(f"The thread waits for answers. Answer or cancel these in resume: {', '.join(open)}.")
            return await self._start(discard=thread.status == "failed")
        if thread.status in ("failed", "stopped"):
            await self._call.require("resume")
            return await resume_run(self._call, None)
        is_free = thread.status in ("done", "cancelled")
        return await self._start() if is_free and not (entries or self._conversation.exists) else None

    @property
    def results_for_later(self) -> list[str]:
        """The ids of tool results that came with answers. They are the input of a run after the resumed one."""
        is_answer = any(entry.status == "resolved" for entry in self._request.resume or ())
        return [each["id"] for each in self.news if each["role"] == "tool"] if is_answer else []

    async def begin_with_results(self) -> RunHandle | None:
        request = self._request.model_copy(update={"resume": None, "state": None})
        again = await compare(self._call, request, self._conversation, self._state)
        return await again.begin() if again.news else None

    async def _answer(self, open: dict[str, ag.Question], entries: Sequence[ui.ResumeEntry]) -> RunHandle | None:
        call = self._call
        if sorted(entry.interrupt_id for entry in entries) != sorted(open):
            raise BadResume(f"resume must have one entry for each open interrupt, and no other: {', '.join(open)}.")
        if any(entry.status == "cancelled" and not has_expired(open[entry.interrupt_id]) for entry in entries):
            if self.news:
                return await self._start(discard=True)
            await call.require("cancel")
            await call.host.cancel(call.graph.app, call.thread.id)
            return None
        if any(message["role"] != "tool" for message in self.news):
            raise BadResume("A new message cannot come with an answer. Send it afterwards, or cancel the interrupts.")
        resolved = [entry for entry in entries if entry.status == "resolved"]
        answers = {entry.interrupt_id: answer_in(entry, open[entry.interrupt_id]) for entry in resolved}
        await call.require("resume")
        if self.edits.values:
            await call.require("answer", when=answers)
            await call.require("update")
            await call.thread.update(call.graph.exposure.update(self.edits.update(), {}))
        return await resume_run(call, answers)

    async def _start(self, *, discard: bool = False) -> RunHandle:
        await self._call.require("run")
        input = self.edits.update() | self._state.of_request(self._request)
        if self.news:
            thread, conversation = self.thread, self._conversation
            earlier = () if thread is None or conversation.accumulates else conversation.stored(thread.state)
            input[FIELD] = [*earlier, *self.news]
        # Two copies of one request may both have read the thread before either has written to it.
        key = id_from([each["id"] for each in self.news] or self._call.body)
        return await start_run(self._call, input, discard=discard, key=f"ag-ui {key}")


async def compare(call: Call, request: ui.RunAgentInput, conversation: Conversation, state: SharedState) -> Beginning:
    """Load the thread, and find what is new in the request."""
    thread = await call.thread.load() if await call.graph.find(call.thread) else None
    stored = [] if thread is None else conversation.whole(thread)
    sent = request.messages if conversation.exists else []
    find_news = partial(new_messages, sent, None if thread is None else stored, for_langchain=conversation.is_langchain)
    news, has_the_last = find_news(()), bool(stored) and not _lacks_the_last(sent, stored)
    # With no reply after it, a message that the graph has dropped would look new.
    if news and thread is not None and not has_the_last:
        news = find_news(await _ids_at_last_input(call, conversation, thread.seq))
    refuse_an_edit(request.messages, stored if conversation.is_shown else ())
    edits = state.edits(request.state, None if thread is None else thread.state)
    is_behind = conversation.is_shown and _lacks_the_last(request.messages, stored)
    if thread is not None and edits.values:
        edits = state.without_old_values(edits, await _states_before_missed_changes(call, thread.seq, is_behind))
    return Beginning(call, request, conversation, state, thread, news, edits, is_behind)


def _lacks_the_last(sent: Sequence[ui.Message], stored: Sequence[Message]) -> bool:
    return bool(stored) and not any(each.id == stored[-1].id and text_of(each) == stored[-1].text for each in sent)


async def _ids_at_last_input(call: Call, conversation: Conversation, seq: int) -> set[str]:
    """The ids in the conversation when input last added to it. A thread's first input is its starting state."""
    state, width = None, _FIRST_LOOK
    while seq > 0 and (changes := await call.thread.history(since=max(0, seq - width), limit=min(seq, width))):
        for change in reversed(changes):
            if change.node == ag.START and conversation.stored(change.before) != conversation.stored(change.after):
                return {message.id for message in conversation.read(change.after)}
        state, seq, width = changes[0].before, seq - width, _RECENT_CHANGES
        if changes[0].seq > seq + 1:  # The rest is pruned, or there is none.
            break
    return set() if state is None else {message.id for message in conversation.read(state)}


async def _states_before_missed_changes(call: Call, seq: int, is_behind: bool) -> list[Any]:
    """A client is not told of updates from outside since the last run. One that is behind has missed that run too."""
    of_runs = {ag.START} if is_behind else {ag.START, ag.END, *program_of(call.graph.app).nodes}
    changes = await call.thread.history(since=max(0, seq - _RECENT_CHANGES))
    return [change.before for change in takewhile(lambda change: change.node not in of_runs, reversed(changes))]
