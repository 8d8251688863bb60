"""A real MCP server, run over stdio."""

import asyncio

from mcp.server.mcpserver import Image, MCPServer
from mcp.server.mcpserver.exceptions import ToolError

server = MCPServer("shop", log_level="CRITICAL")
released = asyncio.Event()


@server.tool(name="stock.count")
def count(item: str) -> int:
    """Count an item."""
    if item != "tea":
        raise ToolError(f"We sell no {item}.")
    return 7


@server.tool()
def photo() -> Image:
    return Image(data=b"png", format="png")


@server.tool()
async def wait() -> str:
    await released.wait()
    return "waited"


@server.tool()
async def release() -> str:
    released.set()
    return "released"


if __name__ == "__main__":
    server.run()
