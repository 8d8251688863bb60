"""Nodes, routers and tools that were written for LangGraph, as they are. Needs the extra `langchain`."""

try:
    import langchain_core as _  # noqa: F401
except ImportError as error:
    raise ImportError("actorgraph.langchain needs langchain-core. Install actorgraph[langchain].") from error

from actorgraph.langchain._graphs import runnable
from actorgraph.langchain._nodes import node, router
from actorgraph.langchain._tools import tools_node

__all__ = ["node", "router", "runnable", "tools_node"]
