"""Tools from an MCP server."""

import hashlib
import json
import re
from collections import Counter
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import actorgraph as ag
from actorgraph.agents._tools import Invocation, Tool, ToolFault, ToolResult

if TYPE_CHECKING:
    import mcp


async def mcp_tools(client: "mcp.Client", *, prefix: str = "") -> list[Tool]:
    """The tools of the server behind an open `mcp.Client`. They work while it stays open.

    Each is named `prefix` plus its own name, with `_` for any character that providers refuse, and with a suffix if
    two names would then be the same. The server checks the arguments. Cancelling a turn cancels its call.
    """
    listed: list[Any] = []
    seen: set[str | None] = set()
    cursor = None
    while cursor not in seen:
        seen.add(cursor)
        page = await client.list_tools(cursor=cursor)
        listed += page.tools
        cursor = page.next_cursor
    names = _distinct_names([prefix + tool.name for tool in listed])
    return [_tool(client, tool, name) for tool, name in zip(listed, names, strict=True)]


def _distinct_names(wanted: list[str]) -> list[str]:
    """A suffix comes from the name and not its position, so that a stored call finds its tool in any listing."""
    allowed = [re.sub(r"[^a-zA-Z0-9_-]", "_", name)[:64] for name in wanted]
    counts = Counter(allowed)
    return [
        short
        if short == name or counts[short] == 1
        else f"{short[:55]}_{hashlib.sha256(name.encode()).hexdigest()[:8]}"
        for name, short in zip(wanted, allowed, strict=True)
    ]


def _tool(client: "mcp.Client", listed: Any, name: str) -> Tool:
    def bind(arguments: Mapping[str, Any]) -> Invocation:
        async def invoke(state: Any, ctx: ag.Context) -> ToolResult:
            result = await client.call_tool(listed.name, ag.thaw(arguments))
            if result.is_error:
                raise ToolFault(_text_of(result).strip() or "The tool failed, and gave no reason.")
            return ToolResult(_text_of(result))

        return invoke

    return Tool(name, listed.description or "", listed.input_schema, bind)


def _text_of(result: Any) -> str:
    texts, data = [_block_text(block) for block in result.content], result.structured_content
    if data is not None and not _repeat(texts, data):
        texts.append(json.dumps(data, ensure_ascii=False))
    return "\n".join(texts)


def _repeat(texts: list[str], data: Any) -> bool:
    """Whether `texts` already say all of `data`, as they do from most servers.

    The Python SDK wraps a value that is no object as `{"result": value}`, and gives a text for each item of a list.
    """
    value = data["result"] if isinstance(data, dict) and data.keys() == {"result"} else data
    if any(_says(text, data) or _says(text, value) for text in texts):
        return True
    return isinstance(value, list) and len(value) == len(texts) > 0 and all(map(_says, texts, value))


def _says(text: str, value: Any) -> bool:
    try:
        return bool(text == value or json.loads(text) == value)
    except (ValueError, RecursionError):
        return False


def _block_text(block: Any) -> str:
    source = getattr(block, "resource", block)
    if isinstance(text := getattr(source, "text", None), str):
        return text
    if block.type == "resource_link":
        return f"[{block.name}: {block.uri}]"
    return f"[{source.mime_type or block.type} content, left out because a result holds only text]"
