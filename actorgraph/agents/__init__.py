"""Model nodes, tools and the loop between them. Importing this loads no SDK."""

from actorgraph.agents._anthropic import AnthropicModel
from actorgraph.agents._functions import tool
from actorgraph.agents._loop import create_agent
from actorgraph.agents._mcp import mcp_tools
from actorgraph.agents._model import IncompleteReply, Model, Reply
from actorgraph.agents._openai import OpenAIModel
from actorgraph.agents._responses import OpenAIResponsesModel
from actorgraph.agents._state import AgentState, Usage
from actorgraph.agents._tools import Tool, ToolCall

__all__ = [
    "AgentState",
    "AnthropicModel",
    "IncompleteReply",
    "Model",
    "OpenAIModel",
    "OpenAIResponsesModel",
    "Reply",
    "Tool",
    "ToolCall",
    "Usage",
    "create_agent",
    "mcp_tools",
    "tool",
]
