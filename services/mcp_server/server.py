"""The MCP server's two methods, `tools/list` and `tools/call`, on any transport."""

from importlib.metadata import version
from typing import Any

import msgspec
from mcp import MCPError, types
from mcp.server import Server, ServerRequestContext

from interlock.contracts.errors import InterlockError
from interlock.services.mcp_server import tools
from interlock.services.mcp_server.agent_client import AgentClient

_INSTRUCTIONS = (
    "Interlock checks each call of these tools against policy, and applies each change once. A call is done only if "
    "its result's status is `succeeded`. If the status is `waiting`, a person must decide first: tell the user, and "
    f"later call {tools.STATUS.name}. It is always safe to repeat a call with exactly the same arguments."
)


def mcp_server(agent: AgentClient) -> Server[Any]:
    async def list_tools(
        context: ServerRequestContext[Any], params: types.PaginatedRequestParams | None
    ) -> types.ListToolsResult:
        try:
            offers = await agent.offers()
        except InterlockError as error:
            raise MCPError(types.INTERNAL_ERROR, error.message) from None
        return types.ListToolsResult(tools=[*(tools.describe(*each) for each in offers.items()), tools.STATUS])

    async def call_tool(
        context: ServerRequestContext[Any], params: types.CallToolRequestParams
    ) -> types.CallToolResult:
        result = await agent.call(params.name, params.arguments or {})
        text = types.TextContent(type="text", text=msgspec.json.encode(result).decode())
        return types.CallToolResult(content=[text], structured_content=result, is_error="error" in result)

    return Server(
        "interlock",
        version=version("interlock"),
        instructions=_INSTRUCTIONS,
        on_list_tools=list_tools,
        on_call_tool=call_tool,
    )
