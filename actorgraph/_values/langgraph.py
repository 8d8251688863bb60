"""Recognise LangGraph's public objects without importing it. Whoever holds one has imported it already."""

import functools
import sys
from typing import Any


def is_add_messages(reducer: object) -> bool:
    """Whether this is `add_messages`, or what a call such as `add_messages(format=...)` returns."""
    add_messages = getattr(sys.modules.get("langgraph.graph.message"), "add_messages", None)
    if add_messages is None or not isinstance(reducer, functools.partial):
        return add_messages is not None and reducer is add_messages
    return reducer.func in (add_messages, add_messages().func) and not reducer.args


def channel_class(extra: object) -> Any:
    """The class of a channel or a managed value in an `Annotated`, where either a class or an instance may stand."""
    cls = getattr(extra, "__origin__", extra)
    cls = cls if isinstance(cls, type) else type(extra)
    for module, name in (("langgraph.channels.base", "BaseChannel"), ("langgraph.managed.base", "ManagedValue")):
        if getattr(sys.modules.get(module), name, None) in cls.__mro__:
            return cls
    return None


def is_overwrite(value: object) -> bool:
    return type(value) is getattr(sys.modules.get("langgraph.types"), "Overwrite", None)
