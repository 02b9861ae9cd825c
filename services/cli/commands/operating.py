"""Commands for operators."""

from typing import Annotated

from typer import Argument, Option

from interlock.contracts.errors import InterlockError
from interlock.services.cli.invocation import Invocation, run_async
from interlock.services.cli.terminal import DONE


def serve(
    call: Invocation,
    stages: Annotated[
        list[str], Argument(metavar="STAGE...", help="parse, check, plan, execute, verify, commit, or all.")
    ],
    capability: Annotated[list[str] | None, Option(metavar="GLOB", help="Only these tools. May be repeated.")] = None,
    attest: Annotated[bool, Option(help="Whether commit also signs. `serve attest` signs and runs no tool.")] = True,
) -> int:
    """Run stages until stopped. Start any number of each."""
    from interlock.services.host import logs, serving

    parts = serving.parts_of(stages, attest)
    logs.configure()

    def ready() -> None:
        call.terminal.result({"ok": True, "serving": parts}, f"ready: serving {', '.join(parts)}")

    run_async(serving.serve(call.project(), parts, capability or (), ready))
    return DONE


def up(
    call: Invocation,
    port: Annotated[
        int | None, Option(min=0, max=65535, help="Default: the journal's, else 4222. 0 takes a free one.")
    ] = None,
) -> int:
    """Run a private nats-server and the six services until stopped."""
    from interlock.services.host import logs, serving, stack

    project = call.project()
    logs.configure()

    async def until_stopped() -> None:
        stop = serving.stop_signal()
        async with stack.running(project, stack.port_for(project, port)) as running:
            pids = {stage: child.pid for stage, child in running.services.items()}
            advice = (
                ""
                if running.url == project.settings.journal
                else f"\nin other shells: export INTERLOCK_JOURNAL={running.url}"
            )
            call.terminal.result(
                {"ok": True, "journal": running.url, "server": running.server and running.server.pid, "services": pids},
                f"ready: six services on {running.url}. Ctrl-C stops them.{advice}",
            )
            await running.supervise(stop)

    run_async(until_stopped())
    return DONE


def nats_config(call: Invocation) -> int:
    """Print the logins and permissions for your own nats-server, creating the passwords that are missing."""
    from interlock.services.host import nats_server

    project = call.project()
    if project.settings.nats.logins is None:
        raise InterlockError(
            "invalid_settings", "name a folder for the passwords first: nats: {logins: .interlock/logins}"
        )
    text = nats_server.access(project)
    call.terminal.result({"config": text}, text.rstrip())
    return DONE


COMMANDS = (serve, up, nats_config)
