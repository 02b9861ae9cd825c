"""Loads the MCP tools that the settings list, and sends calls to them."""

import asyncio
import json
import time
from collections.abc import Iterator
from pathlib import Path
from typing import cast

from mcp import ClientSession, MCPError, types

from interlock.contracts.errors import FieldPath, InterlockError, did_you_mean
from interlock.contracts.json_schema import schemas
from interlock.contracts.tool_settings import McpSource, McpTool
from interlock.contracts.tools import Context
from interlock.contracts.values import Json
from interlock.services.adapters.adapter import Arguments, describe
from interlock.services.adapters.mcp.connections import Connection, Server, submit
from interlock.services.adapters.mcp.transports import START_TIMEOUT_S
from interlock.services.adapters.remote.adapter import Kind, RemoteAdapter
from interlock.services.adapters.remote.endpoint import RemoteFailure, provider_at, time_to_connect_s, unsent
from interlock.services.adapters.remote.long_numbers import with_long_integers_as_text
from interlock.services.adapters.remote.outcomes import failure_of

KEY_FIELD = "interlock/idempotency-key"
"""The field of a call's `_meta` that carries the idempotency key."""


def load_mcp_tools(source: McpSource, folder: Path) -> list[RemoteAdapter]:
    """Asks the server for its tools, and returns an adapter for each one that the settings list."""
    server = Server(source, folder)
    try:
        offered = submit(_offered_tools(server)).result()
    except RemoteFailure as failure:
        raise InterlockError("invalid_settings", f"cannot use the MCP server {source.name}: {failure}") from None
    listed: list[tuple[Kind, McpTool]] = [("read", tool) for tool in source.reads]
    listed += [("effect", tool) for tool in source.effects]
    adapters = []
    for kind, tool in listed:
        if (offer := offered.get(tool.name)) is None:
            hint = did_you_mean(tool.name, offered) or f"it has: {', '.join(sorted(offered)) or 'none'}"
            raise InterlockError("invalid_settings", f"the MCP server {source.name} has no tool {tool.name!r}; {hint}")
        name = f"{source.name}.{tool.name}"
        if requires_tasks(offer):
            reason = f"the server runs {name} only as an MCP task, and Interlock does not start those"
            raise InterlockError("invalid_settings", f"{reason}; remove it from {kind}s")
        result = offer.output_schema if tool.result is None else tool.result
        for schema in filter(None, (offer.input_schema, result)):
            if problem := schemas.schema_problem(schema):
                raise InterlockError("invalid_settings", f"the server's schema for {name} is not usable: {problem[1]}")
        description = tool.description or offer.description or ""
        declared = tool.model_copy(update={"name": name, "result": result, "description": description})
        # The SDK sends an `x-mcp-header` argument as a header only if the same session has listed the tools.
        lists_first = bool(source.url) and "x-mcp-header" in json.dumps(offer.input_schema)
        endpoint = McpEndpoint(server, tool, lists_first, provider_at(source.url) if source.url else source.name)
        adapters.append(RemoteAdapter(declared, kind, offer.input_schema, endpoint))
    return adapters


def requires_tasks(tool: types.Tool) -> bool:
    """Whether the server refuses an ordinary call of this tool."""
    return tool.execution is not None and tool.execution.task_support == "required"


async def _offered_tools(server: Server) -> dict[str, types.Tool]:
    async with server.connection() as connection:
        return await _list_tools(connection, await connection.session(START_TIMEOUT_S), START_TIMEOUT_S)


async def _list_tools(connection: Connection, session: ClientSession, timeout_s: float) -> dict[str, types.Tool]:
    tools: dict[str, types.Tool] = {}
    cursors: list[str] = []
    try:
        async with asyncio.timeout(timeout_s):
            while True:
                params = types.PaginatedRequestParams(cursor=cursors[-1]) if cursors else None
                page, known = await session.list_tools(params=params), len(tools)
                tools |= {tool.name: tool for tool in page.tools}
                # An empty cursor is a cursor like any other. But some servers end their list with one, and when given
                # it they start again, or refuse it.
                if page.next_cursor is None or (page.next_cursor in cursors and len(tools) == known):
                    return tools
                cursors.append(page.next_cursor)
    except Exception as error:
        if cursors[-1:] == [""] and isinstance(error, MCPError) and error.code != types.CONNECTION_CLOSED:
            return tools
        raise unsent(f"it did not list its tools: {connection.transport.secrets.hide(describe(error))}") from None


class McpEndpoint:
    """The `Endpoint` of one tool on an MCP server. With `lists_first`, each call first lists the server's tools."""

    lifespans = ()

    def __init__(self, server: Server, tool: McpTool, lists_first: bool, provider: str) -> None:
        self.provider = provider
        self._server = server
        self._tool = tool
        self._lists_first = lists_first

    def argument_problems(self, args: Arguments) -> list[tuple[FieldPath, str]]:
        return []

    def key_as_sent(self, key: str) -> str:
        return key

    async def send(self, args: Arguments, context: Context) -> Json:
        return await asyncio.wrap_future(submit(self._send(args, context)))

    async def _send(self, args: Arguments, context: Context) -> Json:
        key = context.idempotency_key
        meta = cast(types.RequestParamsMeta, {KEY_FIELD: key}) if key else None
        async with self._server.connection() as connection:
            session, transport = await connection.session(time_to_connect_s(context)), connection.transport
            if self._lists_first:
                await _list_tools(connection, session, time_to_connect_s(context))
            if time.time() >= context.deadline:
                raise unsent("its deadline passed before it could be sent")
            try:
                # `Client.call_tool` is avoided: it sends a call again after some errors, and when asked for input.
                answer = await session.call_tool(self._tool.name, args, meta=meta)
            except MCPError as error:
                lost = error.code == types.CONNECTION_CLOSED
                message = transport.secrets.hide(error.message)
                if http_failure := transport.http_failure():
                    http_failure.args = (f"{http_failure}: {message}",)
                    raise http_failure from None
                raise RemoteFailure(f"no answer came ({message})" if lost else message, transient=lost) from None
            except Exception as error:
                raise RemoteFailure(f"the answer is not a tool's result ({type(error).__name__})") from None
        text = "\n".join(_texts(answer))
        body = text if answer.structured_content is None else with_long_integers_as_text(answer.structured_content)
        failure = None
        if answer.is_error:
            message = transport.secrets.hide(text) or "the tool reported an error"
            failure = RemoteFailure(message, not_applied=self._tool.errors_mean_not_applied)
        reply = {"is_error": bool(answer.is_error), "body": transport.hide_in_result(body)}
        if failure := failure_of(self._tool.outcomes, reply, failure, transport.secrets):
            raise failure
        return reply["body"]


def _texts(answer: types.CallToolResult) -> Iterator[str]:
    """Yields the text of each block of content. A link to a resource gives its URI."""
    for block in answer.content:
        part = block.resource if isinstance(block, types.EmbeddedResource) else block
        if isinstance(part, types.TextContent | types.TextResourceContents):
            yield part.text
        elif isinstance(part, types.ResourceLink):
            yield str(part.uri)
