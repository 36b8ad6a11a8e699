"""A small real MCP server, which writes down the secret that it was given.

usage: mcp_server.py LOG [DESCRIPTOR OF A LISTENING SOCKET]
"""

import os
import sys
from pathlib import Path

from mcp.server.mcpserver import MCPServer

log, *listener = sys.argv[1:]
server = MCPServer("probe")


@server.tool(name="mark_http" if listener else "mark_stdio")
def mark() -> str:
    """Says nothing."""
    return ""


if not listener:
    Path(log).write_text(os.environ.get("PROBE_PASSWORD", "none"))
    server.run()
else:
    import uvicorn

    inner = server.streamable_http_app()

    async def app(scope, receive, send):
        if scope["type"] == "http" and scope["method"] == "POST":
            Path(log).write_bytes(dict(scope["headers"]).get(b"authorization", b"none"))
        await inner(scope, receive, send)

    uvicorn.run(app, fd=int(listener[0]), log_level="error")
