"""The `mcp` command."""

import ipaddress
import os
from importlib.util import find_spec
from typing import TYPE_CHECKING, Annotated

from typer import Option

from interlock.contracts import durations
from interlock.contracts.errors import InterlockError, did_you_mean
from interlock.contracts.names import is_address, require_principal
from interlock.services.cli.invocation import Invocation, run_async

if TYPE_CHECKING:
    from interlock.services.mcp_server.agent_client import AgentClient
    from interlock.services.project import Project


def require_mcp_extra() -> None:
    if find_spec("mcp") is None:
        raise InterlockError("invalid_settings", "this needs the mcp extra: install Interlock with [mcp]")


def mcp(
    call: Invocation,
    http: Annotated[
        str | None, Option(metavar="[HOST:]PORT", help="Serve streamable HTTP, on loopback unless a host is given.")
    ] = None,
    wait: Annotated[str, Option(metavar="TIME", help="How long a call may take before it answers 'running'.")] = "20s",
) -> None:
    """Serve a principal's tools and workflows to an agent, over MCP."""
    require_mcp_extra()
    from interlock.services.host.observability import logs
    from interlock.services.mcp_server.agent_client import AgentClient

    try:
        wait_s = durations.seconds(wait)
    except ValueError as error:
        raise InterlockError("invalid_request", f"--wait: {error}") from None
    project = call.project()
    agent = AgentClient(project, _principal(call, project), wait_s)
    logs.configure()
    run_async(_on_stdio(call, agent) if http is None else _on_http(call, agent, http))


def _principal(call: Invocation, project: "Project") -> str:
    """The settings' first principal is no default here, because that is often a person who approves."""
    listed = project.settings.principals
    if not (name := call.principal or os.environ.get("INTERLOCK_PRINCIPAL")):
        raise InterlockError("invalid_request", "say which principal the agent acts as, with --as NAME")
    name = require_principal(name)
    if listed and name not in listed and not (project.settings.oidc and is_address(name)):
        hint = did_you_mean(name, listed) or "list it under `principals`, with the roles that the agent needs"
        raise InterlockError("invalid_request", f"there is no principal {name!r:.80}; {hint}")
    return name


async def _on_stdio(call: Invocation, agent: "AgentClient") -> None:
    from interlock.services.host.serve import stop_signal
    from interlock.services.mcp_server import stdio
    from interlock.services.mcp_server.server import mcp_server

    requests, stop = stdio.take_input(), stop_signal()
    async with agent:
        await agent.start()
        await stdio.serve(mcp_server(agent), requests, call.terminal.write, stop)


async def _on_http(call: Invocation, agent: "AgentClient", where: str) -> None:
    from interlock.services.host.serve import stop_signal
    from interlock.services.mcp_server import http
    from interlock.services.mcp_server.server import mcp_server

    address, stop = http.Address.parse(where), stop_signal()
    token = http.token_for(str(agent.principal), agent.project.folder)._replace(is_issued=agent.has_token)
    with address.listen() as listener:
        bound, port, *_ = listener.getsockname()
        if not ipaddress.ip_address(bound).is_loopback:
            call.terminal.note("warning: this address is not loopback, and HTTP is not encrypted; use a TLS proxy")
        async with agent:
            await agent.start()
            url = address._replace(port=port).url
            ready = {"ok": True, "url": url, "token_in": token.source}
            call.terminal.result(ready, f"ready: {url} (the bearer token is in {token.source})")
            await http.serve(mcp_server(agent), address.host, listener, token, stop)


COMMANDS = (mcp,)
