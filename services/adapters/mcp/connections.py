"""Opens and closes connections to MCP servers.

All connections run on one event loop in a background thread, because tools can be loaded whether or not the caller has
a running loop.
"""

import asyncio
import atexit
import logging
import threading
import weakref
from collections.abc import AsyncIterator, Coroutine
from concurrent.futures import Future
from contextlib import asynccontextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

from mcp import Client, ClientSession

from interlock.contracts.tool_settings import McpSource
from interlock.services.adapters.adapter import describe
from interlock.services.adapters.mcp.transports import START_TIMEOUT_S, Stdio, StreamableHttp
from interlock.services.adapters.remote.endpoint import RemoteFailure, unsent

T = TypeVar("T")

_STOP_TIMEOUT_S = 10.0
_open_connections: set["Connection"] = set()


@cache
def _loop() -> asyncio.AbstractEventLoop:
    # Without a log handler, Python would print the MCP SDK's tracebacks, which quote the messages that were sent.
    for name in ("mcp", "client"):
        logging.getLogger(name).addHandler(logging.NullHandler())
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, daemon=True, name="mcp").start()
    atexit.register(stop_servers)
    return loop


def submit(work: Coroutine[Any, Any, T]) -> Future[T]:
    """Runs a coroutine on the background loop. Any thread may call this."""
    return asyncio.run_coroutine_threadsafe(work, _loop())


def stop_servers() -> None:
    """Closes every connection and waits for the server processes to exit. A later tool call restarts its server."""

    async def stop() -> None:
        for connection in _open_connections:
            connection.close()
        if _open_connections:
            await asyncio.wait([connection.task for connection in _open_connections], timeout=_STOP_TIMEOUT_S)

    with suppress(TimeoutError):
        submit(stop()).result(_STOP_TIMEOUT_S)


class Connection:
    """One session with an MCP server.

    A dedicated asyncio task keeps the session open, because the SDK's context manager must be exited by the task that
    entered it.
    """

    def __init__(self, transport: Stdio | StreamableHttp) -> None:
        self.transport = transport
        self.ended = asyncio.Event()
        self._ready_or_failed = asyncio.Event()
        self._session: ClientSession | None = None
        self._reason = "it closed the connection"
        self.task = asyncio.create_task(self._keep_open())
        self.task.add_done_callback(self._on_task_done)
        _open_connections.add(self)

    async def _keep_open(self) -> None:
        # The verify stage checks results. The SDK's own check would raise for a bad result, and so lose the receipt of
        # an effect that was applied.
        client = Client(self.transport.open(self.ended.set), validate_tool_results=False, cache=None)
        try:
            async with asyncio.timeout(START_TIMEOUT_S) as starting, client:
                starting.reschedule(None)
                self._session = client.session
                self._ready_or_failed.set()
                await self.ended.wait()
        except Exception as error:
            while isinstance(error, ExceptionGroup):
                error = error.exceptions[0]
            self._reason = self.transport.secrets.hide(describe(error))

    def _on_task_done(self, task: "asyncio.Task[None]") -> None:
        _open_connections.discard(self)
        self.ended.set()
        self._ready_or_failed.set()

    def has_ended(self) -> bool:
        return self.ended.is_set() or (isinstance(self.transport, Stdio) and self.transport.has_exited())

    def close(self) -> None:
        if not self.ended.is_set() and self._session is None:
            self.task.cancel()
        self.ended.set()

    async def session(self, timeout_s: float) -> ClientSession:
        """Waits for the handshake and returns the session. If this raises `RemoteFailure`, no tool was called."""
        try:
            await asyncio.wait_for(self._ready_or_failed.wait(), timeout_s)
        except TimeoutError:
            raise unsent(f"the server was not ready within {timeout_s:.3g}s") from None
        if self._session is None or self.ended.is_set():
            raise self._failure_to_start()
        return self._session

    def _failure_to_start(self) -> RemoteFailure:
        http_failure = self.transport.http_failure()
        reason = http_failure or self.transport.last_stderr_line() or self._reason
        return unsent(f"the server is not available: {reason}", http_failure.retry_after_s if http_failure else None)


class Server:
    """One MCP server from the settings. It is either a child process that all calls share, or a URL."""

    def __init__(self, source: McpSource, folder: Path) -> None:
        self._source = source
        self._folder = folder
        self._child: Connection | None = None

    @asynccontextmanager
    async def connection(self) -> AsyncIterator[Connection]:
        """Yields a connection for one call. A child process that has exited is started again."""
        if self._source.command:
            if self._child is None or self._child.has_ended():
                self._child = Connection(Stdio(self._source, self._folder))
                # The child process is stopped when this object is garbage-collected, so that reloading a project leaks
                # no processes.
                stopping = weakref.finalize(self, _loop().call_soon_threadsafe, self._child.close)
                self._child.task.add_done_callback(lambda _: stopping.detach())
            yield self._child
            return
        # Over HTTP each call has a new session, whose handshake shows that the server is up before an effect is sent.
        connection = Connection(StreamableHttp(self._source))
        try:
            yield connection
        finally:
            connection.close()
