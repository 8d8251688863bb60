"""The state that model nodes read and write."""

from collections.abc import Mapping, Sequence
from typing import Any

import actorgraph as ag
from actorgraph._errors import BadType


@ag.state
class Usage:
    """Totals over the replies that were committed. `cached_tokens` is the part of `input_tokens` read from a cache."""

    requests: int = ag.field(reducer=ag.add)
    input_tokens: int = ag.field(reducer=ag.add)
    cached_tokens: int = ag.field(reducer=ag.add)
    output_tokens: int = ag.field(reducer=ag.add)


def _are_messages(state: object, attribute: object, messages: Sequence[Mapping[str, Any]]) -> None:
    # Once stored, such a message would spoil every later request of its thread.
    for position, message in enumerate(messages):
        if not isinstance(message.get("role"), str):
            raise ValueError(f'message {position} has no role. Write it as {{"role": "user", "content": "..."}}.')
        if isinstance(parts := message.get("content"), list) and any(isinstance(part, str) for part in parts):
            raise ValueError(f'message {position} has bare text in a list. Write {{"type": "text", "text": "..."}}.')


@ag.state
class AgentState:
    """A conversation in its provider's own format, and what it has cost. Subclass it to add fields."""

    messages: Sequence[Mapping[str, Any]] = ag.field(reducer=ag.gather, validator=_are_messages)
    usage: Usage = ag.channel()


def messages_of(state: Any) -> Sequence[Any]:
    messages: Sequence[Any] | None = ag.get_in(state, ("messages",), None)
    if messages is None:
        raise BadType("A model node reads the field 'messages', which this state lacks. Subclass AgentState.")
    return messages
