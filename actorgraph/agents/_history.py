"""Pairing tool calls with results. Providers refuse a history in which a call is not followed by its result."""

from collections.abc import Callable, Iterable
from typing import Any

Message = dict[str, Any]

NO_RESULT = "This call was interrupted and has no result. It may or may not have taken effect."


def paired(
    items: Iterable[Message],
    calls_of: Callable[[Message], list[str]],
    answers: Callable[[Message], str | None],
    stand_in: Callable[[str], Message],
) -> list[Message]:
    """`items` with exactly one result straight after each call, in call order.

    A cancelled turn leaves a result out, and gets a stand-in. Input that arrives while a tool runs comes before the
    result, which is moved up. Trimming leaves a result with no call, and it is dropped. Some servers number their
    calls anew in each reply, so a result belongs to the latest call with its id.
    """
    groups: list[tuple[Message, dict[str, Message | None]]] = []
    waiting: dict[str, dict[str, Message | None]] = {}
    for item in items:
        if (id := answers(item)) is None:
            results: dict[str, Message | None] = dict.fromkeys(calls_of(item))
            waiting.update(dict.fromkeys(results, results))
            groups.append((item, results))
        elif id in waiting:
            waiting.pop(id)[id] = item
    return [
        message
        for item, results in groups
        for message in (item, *(result or stand_in(id) for id, result in results.items()))
    ]
