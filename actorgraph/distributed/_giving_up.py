"""When a fleet stops trying a thread that no worker can take up, and what it tells the callers."""

from typing import Any

from actorgraph.distributed import _wire as wire
from actorgraph.distributed._logs import Inbox, NoteWriter

# Temporal's retries spread these over about a minute, and over the workers: during a deploy, only some may fit.
MOST_FAILURES = 20


async def count_failure(thread: str, error: Exception, inbox: Inbox, notes: NoteWriter) -> bool:
    """Count a failed attempt, and after too many in a row end the run in hand and the open requests with `error`.

    The thread and its queue stay as they are. The count is in the store, so an outage of the store adds nothing.
    If this gives up, the notes are left for the caller to write.
    """
    await notes.rewind()
    cursor = notes.cursor
    cursor.failures += 1
    if cursor.failures < MOST_FAILURES:
        await notes.flush()
        return False
    cursor.failures = 0
    if cursor.intent is not None:
        doubt = "The request may have taken effect, so load the thread before you repeat it."
        await _refuse(cursor.intent["at"], _error_for_caller(thread, error, doubt), inbox, notes)
    for at in range(cursor.seen, await inbox.end()):
        await _refuse(at, _error_for_caller(thread, error, "Mend the cause, and repeat the request."), inbox, notes)
    if cursor.run is not None:
        told = _error_for_caller(
            thread, error, "Its work and its queued input are kept. Mend the cause, and resume it."
        )
        notes.add("finished", run=cursor.run, status="stopped", seq=0, questions=[], error=told)
        cursor.run = None
    return True


async def _refuse(at: int, error: dict[str, Any], inbox: Inbox, notes: NoteWriter) -> None:
    request = await inbox.read(at)
    assert request is not None
    notes.reply(request, at, "refused", error=error)


def _error_for_caller(thread: str, error: Exception, remedy: str) -> dict[str, Any]:
    dumped = wire.dump_error(error)
    lead = f"No worker could take up the thread {thread!r} in {MOST_FAILURES} tries."
    return {**dumped, "message": f"{lead} {remedy} The last try met this: {dumped['message']}"}
