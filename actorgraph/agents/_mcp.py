"""Tools from an MCP server."""

import json
import re
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import actorgraph as ag
from actorgraph.agents._tools import Invocation, Tool, ToolFault

if TYPE_CHECKING:
    import mcp


async def mcp_tools(client: "mcp.Client", *, prefix: str = "") -> list[Tool]:
    """The tools of the server behind an open `mcp.Client`. They work while it stays open.

    Each is named `prefix` plus its own name, with `_` for any character that providers refuse. The server checks
    the arguments. Cancelling a turn cancels its call.
    """
    tools: list[Tool] = []
    seen: set[str | None] = set()
    cursor = None
    while cursor not in seen:
        seen.add(cursor)
        page = await client.list_tools(cursor=cursor)
        tools += [_tool(client, listed, prefix) for listed in page.tools]
        cursor = page.next_cursor
    return tools


def _tool(client: "mcp.Client", listed: Any, prefix: str) -> Tool:
    def bind(arguments: Mapping[str, Any]) -> Invocation:
        async def invoke(ctx: ag.Context) -> str:
            result = await client.call_tool(listed.name, ag.thaw(arguments))
            if result.is_error:
                raise ToolFault(_text_of(result))
            return _text_of(result)

        return invoke

    name = re.sub(r"[^a-zA-Z0-9_-]", "_", prefix + listed.name)[:64]
    return Tool(name, listed.description or "", listed.input_schema, bind)


def _text_of(result: Any) -> str:
    if not result.content and result.structured_content is not None:
        return json.dumps(result.structured_content, ensure_ascii=False)
    return "\n".join(map(_block_text, result.content))


def _block_text(block: Any) -> str:
    source = getattr(block, "resource", block)
    if isinstance(text := getattr(source, "text", None), str):
        return text
    if block.type == "resource_link":
        return f"[{block.name}: {block.uri}]"
    return f"[{source.mime_type or block.type} content, left out because a result holds only text]"
