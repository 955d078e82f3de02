"""A server on the official Python SDK."""

from mcp.server import MCPServer

server = MCPServer("python")


@server.tool(name="reverse")
def reverse_text(text: str) -> str:
    """Reverse a text."""
    return text[::-1]


server.run()
