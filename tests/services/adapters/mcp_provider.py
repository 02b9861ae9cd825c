"""An MCP server on the real SDK: stdio, or streamable HTTP on loopback. It logs each mutation to `mutations`."""

import asyncio
import json
import os
import socket
import sys
from pathlib import Path
from typing import Any

import uvicorn
from mcp import MCPError, types
from mcp.server.mcpserver import Context, MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from starlette.responses import Response

server = MCPServer("trial", log_level="CRITICAL")
os.chdir(sys.argv[2] if sys.argv[1:2] == ["http"] else ".")


def record(key):
    with Path("mutations").open("a") as log:
        print(key, file=log)


@server.tool()
def about() -> dict[str, Any]:
    return {"pid": os.getpid(), "folder": str(Path.cwd()), "env": sorted(os.environ)}


@server.tool(structured_output=False, annotations=types.ToolAnnotations(read_only_hint=True))
async def write(ctx: Context, then: str = "answer") -> str:
    record((ctx.request_context.meta or {}).get("interlock/idempotency-key"))
    return await peek(then)


@server.tool(structured_output=False)
async def peek(then: str = "answer") -> str:
    if then == "exit":
        os._exit(1)
    if then == "fail":
        raise ToolError(f"it went wrong {os.environ.get('TRIAL_TOKEN', '')}")
    if then == "hang":
        await asyncio.Event().wait()
    if then.startswith("-"):
        raise MCPError(int(then), "a protocol error")
    return "done"


def with_token_check(app):
    """Wraps an app to require a token. If the file `status` exists, the next tool call gets that HTTP status."""

    async def guard(scope, receive, send):
        headers, status = dict(scope.get("headers", ())), Path("status")
        answer = app
        if scope["type"] == "http" and headers.get(b"authorization") != b"Bearer open-sesame":
            answer = Response(status_code=401)
        elif b"x-handshake-only" in headers and headers.get(b"mcp-method") == b"server/discover":
            answer = Response(status_code=400)
        elif headers.get(b"mcp-method") == b"tools/call" and status.exists():
            answer = Response(
                status_code=json.loads(status.read_text()), headers={"Location": "/mcp", "Retry-After": "7"}
            )
            status.unlink()
        await answer(scope, receive, send)

    return guard


if sys.argv[1:2] == ["http"]:
    listener = socket.create_server(("127.0.0.1", 0))
    print(f"http://127.0.0.1:{listener.getsockname()[1]}/mcp", flush=True)
    uvicorn.Server(uvicorn.Config(with_token_check(server.streamable_http_app()), log_level="critical")).run([listener])
else:
    print("a banner, which is not a message", flush=True)
    server.run()
