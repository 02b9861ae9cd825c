"""Drafts the settings that guard an existing MCP server, from its list of tools."""

import asyncio
import json
import re
from pathlib import Path
from typing import NamedTuple

from mcp import types

from interlock.contracts import documents
from interlock.contracts.errors import InterlockError
from interlock.contracts.json_schema import schemas
from interlock.contracts.names import is_capability
from interlock.contracts.tool_settings import McpSource
from interlock.services.adapters.adapter import describe
from interlock.services.adapters.mcp.connections import Server, submit
from interlock.services.adapters.mcp.transports import START_TIMEOUT_S
from interlock.services.adapters.remote.endpoint import RemoteFailure

AGENT, APPROVER = "agent", "approver"

_SETTINGS = """\
tools:
  - mcp:
      name: {name}
{connection}
      # Move a tool here once you know that it changes nothing. A read needs no approval.
      reads: []
      effects:
{effects}
principals:
  {approver}: {{roles: [approvers, operator]}}  # Commands act as the first principal.
  {agent}: {{roles: [agents]}}
policy:
  - {{name: agents-may-ask, allow: {pattern}, roles: agents}}
  # Only an effect has a key.
  - {{name: approve-every-effect, require_approval: {pattern}, when: "key != ''", approvers: approvers}}
"""


class Draft(NamedTuple):
    """The text of interlock.yaml, the capabilities in it, and why any of the server's tools was left out."""

    text: str
    effects: list[str]
    left_out: list[str]


def ask_server(source: McpSource, folder: Path) -> tuple[str, list[types.Tool]]:
    """Returns what the server calls itself, and its tools. It calls none of them."""
    try:
        return submit(_ask(Server(source, folder))).result()
    except RemoteFailure as failure:
        raise InterlockError("invalid_request", f"cannot use that MCP server: {failure}") from None


async def _ask(server: Server) -> tuple[str, list[types.Tool]]:
    async with server.connection() as connection:
        session = await connection.session(START_TIMEOUT_S)
        try:
            async with asyncio.timeout(START_TIMEOUT_S):
                pages = [await session.list_tools()]
                while cursor := pages[-1].next_cursor:
                    pages.append(await session.list_tools(params=types.PaginatedRequestParams(cursor=cursor)))
        except Exception as error:
            reason = connection.transport.secrets.hide(describe(error))
            raise InterlockError("invalid_request", f"that MCP server did not list its tools: {reason}") from None
        return session.server_info.name if session.server_info else "", [tool for page in pages for tool in page.tools]


def short_name(server_name: str) -> str:
    """Makes a prefix for capabilities from a server's own name: `mcp-git` gives `git`."""
    words = [word for word in re.findall("[a-z][a-z0-9]*", server_name.lower()) if word not in ("mcp", "server")]
    return "-".join(words)[:24].rstrip("-") or "server"


def draft(source: McpSource, name: str, tools: list[types.Tool]) -> Draft:
    """Lists every tool as an effect that needs approval. Of the server's text, only tools' names are written."""
    lines, effects, left_out = [], [], []
    for tool in {tool.name: tool for tool in tools}.values():
        if problem := _why_unusable(name, tool):
            left_out.append(f"{tool.name!a:.100} is left out: {problem}")
            lines.append(f"# {left_out[-1]}")
            continue
        is_hinted = tool.annotations and tool.annotations.read_only_hint
        lines.append(f"- {_scalar(tool.name)}" + ("  # The server says that it only reads." if is_hinted else ""))
        effects.append(f"{name}.{tool.name}")
    if not effects:
        raise InterlockError("invalid_request", "; ".join(["that MCP server has no tool to use", *left_out[:3]]))
    given = source.model_dump(include={"command", "env", "url", "bearer_env"}, exclude_defaults=True)
    connection = (
        f"{key}: " + (f"[{', '.join(map(_scalar, value))}]" if isinstance(value, list) else _scalar(value))
        for key, value in given.items()
    )
    text = _SETTINGS.format(
        name=_scalar(name),
        connection="\n".join(f"      {line}" for line in connection),
        effects="\n".join(f"        {line}" for line in lines),
        pattern=_scalar(f"{name}.*"),
        agent=AGENT,
        approver=APPROVER,
    )
    return Draft(text, effects, left_out)


def _why_unusable(name: str, tool: types.Tool) -> str | None:
    if not is_capability(f"{name}.{tool.name}"):
        return "its name is too long, or has more than letters, digits, '_', '-' and dots"
    if any(map(schemas.schema_problem, filter(None, (tool.input_schema, tool.output_schema)))):
        return "its schema is not valid JSON Schema"
    return None


def _scalar(text: str) -> str:
    """Writes text so that YAML reads it back as that text. A simple word needs no quotes."""
    if re.fullmatch(r"[A-Za-z][\w.-]*", text, re.ASCII) and documents.load(text, "invalid_settings").value == text:
        return text
    return re.sub(
        "[^ -~]",
        lambda found: found[0] if found[0].isprintable() else f"\\U{ord(found[0]):08x}",
        json.dumps(text, ensure_ascii=False),
    )
