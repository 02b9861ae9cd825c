"""`init --mcp`, which starts a project that guards an existing MCP server."""

import re
import shlex
from pathlib import Path

from pydantic import ValidationError

from interlock.contracts import validation
from interlock.contracts.errors import InterlockError
from interlock.contracts.tool_settings import McpSource
from interlock.services.authoring import mcp_settings
from interlock.services.cli.examples import require_free, write_project
from interlock.services.cli.terminal import Terminal
from interlock.services.project import SETTINGS_FILE

# Launchers such as npx and uvx need these.
_USUAL_VARIABLES = ("PATH", "HOME")


def _source(server: str, name: str | None, env: list[str], bearer_env: str | None) -> McpSource:
    # A source must list a tool, and the real ones are not known yet.
    given: dict[str, object] = {
        "name": "server" if name is None else name,
        "effects": ["any"],
        "bearer_env": bearer_env,
    }
    try:
        if re.match(r"[A-Za-z]+://", server):
            given |= {"url": server, "env": env}
        else:
            given |= {"command": shlex.split(server), "env": list(dict.fromkeys([*_USUAL_VARIABLES, *env]))}
        return McpSource.model_validate(given)
    except ValidationError as error:
        first = next(iter(validation.findings(error, McpSource, given, "invalid_request")))
        raise InterlockError("invalid_request", "; ".join(filter(None, (first.message, first.hint)))) from None
    except ValueError as error:
        raise InterlockError("invalid_request", f"--mcp takes a command line or a URL: {error}") from None


def init_from_server(
    terminal: Terminal, folder: Path, server: str, name: str | None, env: list[str], bearer_env: str | None
) -> None:
    source, file = _source(server, name, env, bearer_env), folder / SETTINGS_FILE
    require_free([file])
    # The folder is made first, because the server's command runs in it.
    write_project(folder, {})
    own_name, tools = mcp_settings.ask_server(source, folder.absolute())
    draft = mcp_settings.draft(source, name or mcp_settings.short_name(own_name), tools)
    files = write_project(folder, {file: draft.text.encode()})
    for reason in draft.left_out:
        terminal.note(f"warning: {reason}")
    command = shlex.join(["interlock", "mcp", "--as", mcp_settings.AGENT, "--config", str(file.absolute())])
    terminal.result(
        {"ok": True, "files": [str(each) for each in files], "effects": draft.effects},
        f"wrote {file}, in which each of the {len(draft.effects)} tools needs approval. Next:\n"
        "  move the tools that change nothing to `reads`\n"
        f"  give your agent this MCP server: {command}\n"
        "  decide its requests with `interlock tasks` or `interlock console`",
    )
