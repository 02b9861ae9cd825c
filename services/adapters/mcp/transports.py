"""The two transports that reach an MCP server: a child process's stdio, and streamable HTTP."""

import asyncio
import json
import os
import shutil
import signal
import sys
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import Any

import anyio
import httpx2
from anyio.streams.memory import MemoryObjectReceiveStream, MemoryObjectSendStream
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.message import SessionMessage
from mcp.types import jsonrpc_message_adapter

from interlock.contracts.tool_settings import McpSource
from interlock.contracts.values import MAX_VALUE_BYTES, Json
from interlock.services.adapters.http.connections import tls_context
from interlock.services.adapters.remote.credentials import Secrets, read_credentials
from interlock.services.adapters.remote.endpoint import RemoteFailure, status_failure, unsent

START_TIMEOUT_S = 60.0
# A message usually holds its result twice: once as structured content, and once as text.
_MAX_MESSAGE_BYTES = 3 * MAX_VALUE_BYTES
_KEPT_STDERR_BYTES = 64 * 1024
_EXIT_GRACE_S = 1.0
# Fewer statuses mean "not applied" than in plain HTTP: an MCP tool can act and then cause a 400 or a 404.
_NOT_APPLIED = frozenset({401, 403, 413, 429})

_Incoming = SessionMessage | Exception
# A read stream and a write stream. The SDK has no public name for their types.
_Streams = tuple[Any, Any]


class Stdio:
    """Runs an MCP server as a child process, and exchanges messages over its stdin and stdout.

    The SDK's stdio transport is not used, because it passes on environment variables that the settings do not name, and
    does not report when the process has exited.
    """

    def __init__(self, source: McpSource, folder: Path) -> None:
        assert source.command
        self._command = [_find_program(source.command[0], folder), *source.command[1:]]
        self._folder = folder
        self._env = {name: os.environ[name] for name in source.env if name in os.environ}
        self._stderr = b""
        self._pid: int | None = None
        self.secrets = Secrets(self._env.values())

    def has_exited(self) -> bool:
        """Whether the server's process has exited.

        This asks the operating system, because the event loop is slower to notice that the process's stdout has closed.
        """
        try:
            if self._pid is not None:
                os.kill(self._pid, 0)
        except OSError as error:
            return isinstance(error, ProcessLookupError)
        return False

    def last_stderr_line(self) -> str:
        lines = self.secrets.hide(self._stderr.decode(errors="replace")).strip().splitlines()
        return lines[-1][:300] if lines else ""

    def http_failure(self) -> RemoteFailure | None:
        return None

    def hide_in_result(self, result: Json) -> Json:
        # Nothing is redacted. The child's environment variables are often plain settings, such as a folder's path, that
        # belong in a result.
        return result

    @asynccontextmanager
    async def open(self, on_end: Callable[[], None]) -> AsyncIterator[_Streams]:
        """Starts the process and yields its message streams. Calls `on_end` when either pipe closes."""
        pipe = asyncio.subprocess.PIPE
        process = await asyncio.create_subprocess_exec(
            *self._command,
            stdin=pipe,
            stdout=pipe,
            stderr=pipe,
            env=self._env,
            cwd=self._folder,
            limit=_MAX_MESSAGE_BYTES,
            start_new_session=True,
        )
        self._pid = process.pid
        received, incoming = anyio.create_memory_object_stream[_Incoming](0)
        outgoing, to_send = anyio.create_memory_object_stream[SessionMessage](0)
        pumps = [asyncio.create_task(pump) for pump in (_receive(process, received), _send(process, to_send))]
        for pump in pumps:
            pump.add_done_callback(lambda _: on_end())
        listening = asyncio.create_task(self._keep_stderr(process))
        try:
            yield incoming, outgoing
        finally:
            for pump in pumps:
                pump.cancel()
            await _stop(process)
            await asyncio.wait([listening], timeout=_EXIT_GRACE_S)
            listening.cancel()
            for stream in (received, incoming, outgoing, to_send):
                stream.close()

    async def _keep_stderr(self, process: asyncio.subprocess.Process) -> None:
        """Keeps the end of stderr for error messages. Stderr is not logged, as a server may print arguments there."""
        assert process.stderr
        while chunk := await process.stderr.read(_KEPT_STDERR_BYTES):
            self._stderr = (self._stderr + chunk)[-_KEPT_STDERR_BYTES:]


def _find_program(name: str, folder: Path) -> str:
    if os.sep in name:
        return str(folder.absolute() / name)
    # A server in Interlock's own virtual environment is found even if that environment is not active.
    if found := shutil.which(name) or shutil.which(name, path=Path(sys.executable).parent):
        return str(Path(found).absolute())
    raise unsent(f"there is no program {name!r} on PATH")


async def _receive(process: asyncio.subprocess.Process, received: MemoryObjectSendStream[_Incoming]) -> None:
    assert process.stdout
    # A line that is longer than the limit raises ValueError, which ends the connection.
    with received, suppress(ValueError, OSError, anyio.BrokenResourceError):
        while line := await process.stdout.readline():
            # A line that is not JSON-RPC is skipped, because some servers print banners among their messages.
            with suppress(ValueError):
                await received.send(SessionMessage(jsonrpc_message_adapter.validate_json(line, by_name=False)))


async def _send(process: asyncio.subprocess.Process, to_send: MemoryObjectReceiveStream[SessionMessage]) -> None:
    assert process.stdin
    # uvloop raises RuntimeError for a closed pipe.
    with to_send, suppress(OSError, RuntimeError):
        async for each in to_send:
            process.stdin.write(each.message.model_dump_json(by_alias=True, exclude_unset=True).encode() + b"\n")
            await process.stdin.drain()


async def _stop(process: asyncio.subprocess.Process) -> None:
    """Closes the process's stdin. If the process does not exit, sends SIGTERM, and then SIGKILL."""
    assert process.stdin
    process.stdin.close()
    for next_signal in (signal.SIGTERM, signal.SIGKILL, None):
        with suppress(TimeoutError):
            await asyncio.wait_for(process.wait(), _EXIT_GRACE_S)
            return
        if next_signal:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, next_signal)


class StreamableHttp:
    """Connects to an MCP server at a URL.

    An instance carries only one tool call, so the response to its latest JSON-RPC request belongs to that call.
    """

    def __init__(self, source: McpSource) -> None:
        assert source.url
        self._url = source.url
        self._headers, self._proxy, self.secrets = read_credentials(source)
        self._response: httpx2.Response | None = None

    def last_stderr_line(self) -> str:
        return ""

    def http_failure(self) -> RemoteFailure | None:
        """Returns the failure that the latest response's HTTP status means, or None if there was no error status."""
        if self._response is None or self._response.is_success:
            return None
        failure = status_failure(self._response.status_code, self._response.headers.get("Retry-After"))
        failure.not_applied = self._response.status_code in _NOT_APPLIED
        return failure

    def hide_in_result(self, result: Json) -> Json:
        return self.secrets.hide_in_result(result)

    @asynccontextmanager
    async def open(self, on_end: Callable[[], None]) -> AsyncIterator[_Streams]:
        client = httpx2.AsyncClient(
            headers=self._headers,
            proxy=self._proxy,
            timeout=httpx2.Timeout(None, connect=START_TIMEOUT_S),
            verify=tls_context(),
            event_hooks={"request": [self._on_request], "response": [self._on_response]},
            # The MCP client ignores `follow_redirects` and would repeat a POST after a 307, but it obeys this limit.
            max_redirects=0,
            # Proxy settings in the environment are ignored, because a proxy may repeat a request by itself.
            trust_env=False,
        )
        async with (
            client,
            streamable_http_client(
                self._url, http_client=client, max_sse_event_size=_MAX_MESSAGE_BYTES, keep_open_on_network_error=True
            ) as streams,
        ):
            yield streams

    async def _on_request(self, request: httpx2.Request) -> None:
        if _is_jsonrpc_request(request):
            self._response = None
        elif request.method == "DELETE":
            request.extensions["timeout"] = httpx2.Timeout(_EXIT_GRACE_S).as_dict()

    async def _on_response(self, response: httpx2.Response) -> None:
        if _is_jsonrpc_request(response.request):
            self._response = response


def _is_jsonrpc_request(request: httpx2.Request) -> bool:
    """Whether an HTTP request carries a JSON-RPC request, and not a notification or a reply to the server's ping.

    An error status for a notification or a ping's reply says nothing about the tool call.
    """
    return request.method == "POST" and {"id", "method"} <= json.loads(request.content).keys()
