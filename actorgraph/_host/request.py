"""What a caller asks of `Host.start`, the checks that it must pass, and its place in the stored queue."""

from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from typing import Any

import attrs
import trio

from actorgraph._actors import logs
from actorgraph._actors.execution import Execution
from actorgraph._actors.program import Program
from actorgraph._actors.runner import Resume, prepare_in_memory
from actorgraph._actors.settings import Settings
from actorgraph._codec.codec import Decoder, Encoder
from actorgraph._errors import RunEnded, ThreadNotFound, ValidationError
from actorgraph._host import admission
from actorgraph._host.claims import label_of, new_claim
from actorgraph._host.stored_input import dump_input, dump_options, load_options
from actorgraph._journal.summary import Summary, dump_metadata
from actorgraph._threads.graph_thread import GraphThread
from actorgraph._threads.inbox import Inbox, others_are_queued
from actorgraph._threads.journal import ThreadJournal
from actorgraph._threads.keys import KeySeen
from actorgraph._threads.message_log import Contents, Listed
from actorgraph._threads.reader import read_state
from actorgraph._threads.stored import StoredThread
from actorgraph._threads.thread import thread_settings
from actorgraph._values.diff import diff


class LeftTheQueue(RunEnded):
    """Somebody else took the input out of the stored queue."""


@attrs.define(eq=False)
class RunRequest:
    """The arguments of one call, or of stored input that this host has `adopted` from another.

    `key` is the digest of the caller's. While the request `may_store` its input, it takes its turn with the stored
    queue, and `listed` is its place there once it has one. `thread_exists` is what `check_thread` last found.
    """

    program: Program
    thread: GraphThread | None
    input: Any
    settings: Settings
    options: Mapping[str, Any]
    on_busy: admission.OnBusy
    key: str | None = None
    may_store: bool = False
    listed: Listed | None = None
    adopted: bool = False
    thread_exists: bool = False
    _journal: ThreadJournal | None = None

    @property
    def is_resume(self) -> bool:
        return isinstance(self.input, Resume)

    @property
    def replaces(self) -> bool:
        """Whether it is new input that voids what its thread has in hand."""
        return self.on_busy == "cancel" and not self.is_resume

    @property
    def inbox(self) -> Inbox:
        assert self.thread is not None
        return Inbox(self.thread.ref)

    @property
    def summary(self) -> Summary | None:
        """The thread's summary, as this request's run has left it."""
        return None if self._journal is None else self._journal.summary

    async def check_thread(self) -> None:
        """Raise if the thread is another graph's, was deleted during the wait, or cannot take this input yet."""
        if self.thread is None:
            return
        queue = None if self.listed is None else await self.inbox.queued()
        info = await admission.owned_info(self.program.plan.name, StoredThread(self.thread.ref, None))
        if info is None and self.thread_exists and self.on_busy == "queue":
            raise admission.deleted_while_queued(self.thread.ref.id)
        self.thread_exists = info is not None
        if queue is not None:
            self._require_queued(queue)
        if info and not (self.is_resume or self.replaces or self.options.get("discard")):
            if info.status == "paused":
                raise admission.paused(info.id)
            if info.status == "stopped" and queue is not None:  # Stored input outlasts a crash, and waits for recovery.
                raise admission.busy(info.id)
        if queue is not None:
            self._require_first(queue)

    async def check_input(self, live: Execution | None) -> None:
        """Refuse bad input now, before it waits in a queue or cancels a run. `live` is the thread's run, if any."""
        if self.thread is None or self.is_resume:
            return
        schema, blueprint = self.program.schema, self.thread.blueprint
        update = schema.structure(self.input)
        dump_metadata(self.settings.metadata)
        with suppress(ThreadNotFound):
            before = live.state if live else await read_state(self.thread.ref, blueprint)
            encoder = Encoder(blueprint.classes)
            for record in diff(before, schema.apply(before, update).state):
                if record.op != "remove":
                    encoder.encode(record.new, record.path)

    def message(self, run: str) -> bytes | None:
        """The request as the queue stores it. Input that only works in memory gives None, or with a key is refused."""
        assert self.thread is not None
        classes = self.thread.blueprint.classes
        try:
            input, options = dump_input(self.program.schema, classes, self.input), dump_options(classes, self.options)
            return self.inbox.packed({"run": run, "input": input, "options": options})
        except ValidationError as error:
            if self.key is not None:
                raise
            log_failure("queued input not stored", self.program.plan.name, self.thread.ref.id, error)
            self.may_store = False
            return None

    async def store(self, run: str, claim: str, message: bytes, *, alone: bool = False) -> None:
        """Add the input to the stored queue. Raises `KeySeen`."""
        await trio.lowlevel.checkpoint_if_cancelled()
        with trio.CancelScope(shield=True):  # so that no input is stored and then forgotten
            graph, label = self.program.plan.name, label_of(claim, run)
            self.listed = await self.inbox.enqueue(graph, label, message, self.key, run, alone=alone)

    async def prepare(self, settings: Settings) -> Execution:
        if self.thread is None:
            return prepare_in_memory(self.program, self.input, settings)
        options = {**self.options, "discard": True} if self.replaces else self.options
        return await self.thread.prepare(self.input, settings, options, partial(self._confirm, settings.id or ""))

    async def _confirm(self, run: str, journal: ThreadJournal) -> None:
        self._journal = journal
        if self.replaces or self.may_store or self.key is not None:
            async with journal.renewing():  # A process that died may still hold the inbox's lock.
                await self._take_turn(run, journal)

    async def _take_turn(self, run: str, journal: ThreadJournal) -> None:
        """The thread is leased, and has accepted the input but not stored it yet. Settle that with the stored queue."""
        if self.replaces:
            if self.key is not None and (seen := await self.inbox.find_key(self.key)):
                raise KeySeen(seen)
            await self.inbox.withdraw()
        if self.listed is None and self.key is not None:
            # A key is stored only together with its input, so even input that need not wait goes through the queue.
            await self.store(run, new_claim(), self.message(run) or b"", alone=True)
        elif self.listed is not None:
            self._require_first(self._require_queued(await self.inbox.tidy_queue()))
        elif self.may_store and (await self.inbox.queued()).waiting:
            raise others_are_queued(journal.thread)
        if self.listed is not None:
            journal.take_queued(self.listed[0])

    def _require_queued(self, queue: Contents) -> Contents:
        assert self.listed is not None
        if self.listed in queue.waiting:
            return queue
        if self.listed[0] in dict(queue.started):
            raise LeftTheQueue(
                "This host was silent for longer than the lease, so another has started the queued run. Do not repeat "
                "it: use host.wait(app, thread)."
            )
        raise LeftTheQueue("The run was withdrawn before it began, by a cancel or a delete. Its input was not applied.")

    def _require_first(self, queue: Contents) -> None:
        if queue.waiting[0] != self.listed:
            raise others_are_queued(queue.thread)


def adopted_request(thread: GraphThread, listed: Listed, message: Any, defaults: Mapping[str, Any]) -> RunRequest:
    """The request for a message of the stored queue. Raises `MigrationError` if it holds a class that is gone."""
    classes = thread.blueprint.classes
    input, options = (
        Decoder(classes).decode(message["input"]),
        {**defaults, **load_options(classes, message["options"])},
    )
    return RunRequest(
        thread.program, thread, input, thread_settings(options), options, "queue", None, True, listed, True
    )


def log_failure(what: str, graph: str, thread: str | None, error: Exception) -> None:
    if logs.is_configured():
        logs.logger({"graph": graph, "thread_id": thread}).error(what, error=type(error).__name__)
