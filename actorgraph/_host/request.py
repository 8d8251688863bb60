"""What a caller asks of `Host.start`, and the checks that it must pass before it runs."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import attrs

from actorgraph._actors import logs
from actorgraph._actors.execution import Execution
from actorgraph._actors.program import Program
from actorgraph._actors.runner import Resume, prepare_in_memory
from actorgraph._actors.settings import Settings
from actorgraph._codec.codec import Encoder
from actorgraph._errors import ThreadNotFound
from actorgraph._host import admission
from actorgraph._journal.summary import dump_metadata
from actorgraph._threads.graph_thread import GraphThread
from actorgraph._threads.stored import StoredThread
from actorgraph._values.diff import diff


@attrs.define(eq=False)
class RunRequest:
    """The arguments of one call. `thread_exists` is what `check_thread` last found."""

    program: Program
    thread: GraphThread | None
    input: Any
    settings: Settings
    options: Mapping[str, Any]
    on_busy: admission.OnBusy
    thread_exists: bool = False

    @property
    def is_resume(self) -> bool:
        return isinstance(self.input, Resume)

    @property
    def replaces(self) -> bool:
        """Whether it is new input that voids what its thread has in hand."""
        return self.on_busy == "cancel" and not self.is_resume

    async def check_thread(self) -> None:
        """Raise if the thread is another graph's, was deleted during the wait, or is paused and this is new input."""
        if self.thread is None:
            return
        info = await admission.owned_info(self.program.plan.name, StoredThread(self.thread.ref, None))
        if info is None and self.thread_exists and self.on_busy == "queue":
            raise admission.deleted_while_queued(self.thread.ref.id)
        self.thread_exists = info is not None
        if info and info.status == "paused" and not (self.is_resume or self.replaces or self.options.get("discard")):
            raise admission.paused(info.id)

    async def check_input(self, live: Execution | None) -> None:
        """Refuse bad input now, before it waits in a queue or cancels a run. `live` is the thread's run, if any."""
        if self.thread is None or self.is_resume:
            return
        schema, blueprint = self.program.schema, self.thread.blueprint
        update = schema.structure(self.input)
        dump_metadata(self.settings.metadata)
        with suppress(ThreadNotFound):
            before = live.state if live else (await StoredThread[Any](self.thread.ref, blueprint).load()).state
            encoder = Encoder(blueprint.classes)
            for record in diff(before, schema.apply(before, update).state):
                if record.op != "remove":
                    encoder.encode(record.new, record.path)

    async def prepare(self, settings: Settings) -> Execution:
        if self.thread is None:
            return prepare_in_memory(self.program, self.input, settings)
        options = {**self.options, "discard": True} if self.replaces else self.options
        return await self.thread.prepare(self.input, settings, options)


def log_failure(what: str, graph: str, thread: str | None, error: Exception) -> None:
    if logs.is_configured():
        logs.logger({"graph": graph, "thread_id": thread}).error(what, error=type(error).__name__)
