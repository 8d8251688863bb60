"""LangGraph's channels and managed values in an annotation: the exact equivalents, and what to say of the rest."""

from typing import Any

from actorgraph._errors import GraphError
from actorgraph._values.langgraph import channel_class

_JOIN = "Remove the field: a node with several edges into it waits for them by itself."
_LAST = 'Use ag.field(on_conflict="last").'
_STEPS = (
    "Remove the field, and use ctx.{0}. In a dataclass or a pydantic model, make it a property that returns "
    "ag.current_context().{0}, and the nodes need no change."
)
_INSTEAD = {
    "Topic": (
        "To keep every item, use Annotated[list[T], ag.gather]. To hand items to the next node alone, return "
        "ag.Command(value=...) and read ctx.inputs there."
    ),
    "EphemeralValue": "Return ag.Command(value=...) and read ctx.input in the next node, or use a plain field.",
    "UntrackedValue": "Pass what must not be stored in deps=, and read ctx.deps.",
    "AnyValue": _LAST,
    "LastValueAfterFinish": _LAST,
    "NamedBarrierValue": _JOIN,
    "NamedBarrierValueAfterFinish": _JOIN,
    "DeltaChannel": "Use a reducer of (old, new), such as operator.add or add_messages: only changes are stored.",
    "TranscriptChannel": "Use add_messages: only changes are stored anyway.",
    "RemainingStepsManager": _STEPS.format("steps_left"),
    "IsLastStepManager": _STEPS.format("steps_left == 1"),
}


class UnsupportedChannel(GraphError):
    """A field is declared with one of LangGraph's channels. A `Graph` reports it from `compile`."""


def without_channel(extra: Any) -> Any:
    """What an extra of an `Annotated` stands for: the reducer of a channel, or else itself."""
    cls = channel_class(extra)
    if cls is None:
        return extra
    name = cls.__name__ if cls.__module__.startswith("langgraph.") else None
    if name == "LastValue":
        return None
    if name == "BinaryOperatorAggregate" and isinstance(extra, cls):
        return extra.operator
    remedy = _INSTEAD.get(name or "", "Use a plain field, with a reducer of (old, new) if it accumulates.")
    raise UnsupportedChannel(f"LangGraph's {cls.__name__.removesuffix('Manager')} is not supported. {remedy}")
