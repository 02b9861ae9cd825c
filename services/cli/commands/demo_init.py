"""The `demo` and `init` commands."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from interlock.contracts.errors import InterlockError
from interlock.services.cli.commands.mcp import require_mcp_extra
from interlock.services.cli.invocation import Invocation, run_async
from interlock.services.cli.terminal import DONE, FAILED


def demo(call: Invocation, nats: Annotated[bool, Option("--nats", help="Use NATS and six processes.")] = False) -> int:
    """Watch a refund get rejected, paid, approved, and survive a crash."""
    from interlock.services.cli.demo import run_demo

    report = run_async(run_demo(call.terminal, nats))
    call.terminal.result(report, "Each refund was paid once." if report["ok"] else "The demo did NOT go as it should.")
    return DONE if report["ok"] else FAILED


def init(
    call: Invocation,
    folder: Annotated[Path, Argument(metavar="[DIR]")] = Path(),
    mcp: Annotated[
        str | None, Option(metavar="COMMAND|URL", help="Write only settings, which guard this MCP server's tools.")
    ] = None,
    name: Annotated[str | None, Option(metavar="TEXT", help="With --mcp: the prefix of its capabilities.")] = None,
    env: Annotated[
        list[str] | None, Option(metavar="VARIABLE", help="With --mcp: pass this variable to the command. Repeatable.")
    ] = None,
    bearer_env: Annotated[
        str | None, Option(metavar="VARIABLE", help="With --mcp: the variable that holds the URL's bearer token.")
    ] = None,
) -> None:
    """Start a project: a spec, its tools and settings, and a guide for coding agents."""
    if mcp is not None:
        require_mcp_extra()
        from interlock.services.cli.guarding import init_from_server

        return init_from_server(call.terminal, folder, mcp, name, env or [], bearer_env)
    if name or env or bearer_env:
        raise InterlockError("invalid_request", "--name, --env and --bearer-env describe an MCP server; add --mcp")
    from interlock.services.cli.examples import copy_example, write_guide

    files = [*copy_example("starter", folder), *write_guide(folder)]
    steps = [f"cd {folder}"] * (folder != Path()) + [
        "interlock check workflow.yaml",
        "interlock run workflow.yaml --input input.json",
    ]
    lines = [f"wrote {', '.join(file.name for file in files)}. Next:", *(f"  {step}" for step in steps)]
    return call.terminal.result({"ok": True, "files": [str(file) for file in files]}, "\n".join(lines))


COMMANDS = (demo, init)
