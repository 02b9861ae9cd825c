"""Serves MCP on standard input and output."""

import asyncio
import io
import os
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

import anyio
from mcp.server import Server
from mcp.server.stdio import stdio_server


class _Input(anyio.AsyncFile[str]):
    async def readline(self) -> str:
        """Reads a line on a daemon thread. The SDK's own read would keep the process alive until the pipe closed."""
        line: Future[str] = Future()
        line.set_running_or_notify_cancel()
        threading.Thread(target=self._read_into, args=(line,), daemon=True).start()
        return await asyncio.wrap_future(line)

    def _read_into(self, line: Future[str]) -> None:
        try:
            line.set_result(self.wrapped.readline())
        except OSError:
            line.set_result("")


class _Output(io.StringIO):
    def __init__(self, send: Callable[[bytes], None]) -> None:
        super().__init__()
        self._send = send

    def write(self, text: str) -> int:
        self._send(text.encode())
        return len(text)


def take_input() -> int:
    """Returns a descriptor for standard input, and leaves nothing there for a tool's code to read."""
    taken = os.dup(0)
    with open(os.devnull, "rb") as nothing:  # noqa: PTH123
        os.dup2(nothing.fileno(), 0)
    return taken


async def serve(server: Server[Any], requests: int, send: Callable[[bytes], None], stop: asyncio.Event) -> None:
    """Reads the descriptor `requests` until it ends or `stop` is set. `send` writes to the real standard output."""
    lines = _Input(os.fdopen(requests, encoding="utf-8", errors="replace"))
    async with anyio.create_task_group() as group:

        async def cancel_on_stop() -> None:
            await stop.wait()
            group.cancel_scope.cancel()

        group.start_soon(cancel_on_stop)
        async with stdio_server(lines, anyio.wrap_file(_Output(send))) as (incoming, outgoing):
            await server.run(incoming, outgoing, server.create_initialization_options())
        stop.set()
