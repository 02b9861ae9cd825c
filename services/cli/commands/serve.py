"""The operator's commands: `serve`, `up`, `doctor`, `nats-config` and `rotate-master-key`."""

from contextlib import nullcontext
from typing import Annotated

from typer import Argument, Option

from interlock.contracts.errors import InterlockError
from interlock.contracts.views import Diagnosis
from interlock.services.cli import text
from interlock.services.cli.commands.master_key import rotate_master_key
from interlock.services.cli.invocation import Invocation, run_async
from interlock.services.cli.terminal import DONE, FAILED


def serve_(
    call: Invocation,
    stages: Annotated[
        list[str], Argument(metavar="STAGE...", help="parse, check, plan, execute, verify, commit, or all.")
    ],
    capability: Annotated[
        list[str] | None, Option(metavar="GLOB", help="Serve only the tools that match. May be repeated.")
    ] = None,
    attest: Annotated[bool, Option(help="Whether commit also signs. `serve attest` signs and runs no tool.")] = True,
    http: Annotated[
        str | None, Option(metavar="[HOST:]PORT", help="Serve /metrics, /healthz and /readyz here.")
    ] = None,
) -> None:
    """Run stages until stopped. You can start any number of processes for each stage."""
    from interlock.services.host import serve
    from interlock.services.host.observability import logs

    parts = serve.parts_of(stages, attest)
    logs.configure()

    def ready(url: str | None) -> None:
        call.terminal.result(
            {"ok": True, "serving": parts, "http": url},
            f"ready: serving {', '.join(parts)}" + f"; {url}/metrics" * bool(url),
        )

    run_async(serve.serve(call.project(), parts, capability or (), ready, http))


def up_(
    call: Invocation,
    port: Annotated[
        int | None, Option(min=0, max=65535, help="Default: the journal's, else 4222. 0 picks a free port.")
    ] = None,
    http: Annotated[
        str | None, Option(metavar="[HOST:]PORT", help="Serve all the services' /metrics, /healthz and /readyz here.")
    ] = None,
) -> None:
    """Run a private nats-server and the six services until stopped."""
    from interlock.services.host import serve
    from interlock.services.host.local import up
    from interlock.services.host.maintenance import left_behind
    from interlock.services.host.observability import logs

    project = call.project()
    logs.configure()
    if found := run_async(left_behind.embedded_warning(project, "up")):
        call.terminal.note(f"warning: {found.message}\nfix: {found.fix}")

    async def until_stopped() -> None:
        stop = serve.stop_signal()
        async with (
            up.running(project, up.port_for(project, port), flags=("--http", "0") if http else ()) as running,
            running.serving_metrics(http) if http else nullcontext() as url,
        ):
            pids = {stage: child.pid for stage, child in running.services.items()}
            advice = (
                ""
                if running.url == project.settings.journal
                else f"\nin other shells: export INTERLOCK_JOURNAL={running.url}"
            )
            call.terminal.result(
                {"ok": True, "journal": running.url, "server": running.server and running.server.pid, "services": pids}
                | {"http": url},
                f"ready: six services on {running.url}{f'; {url}/metrics' * bool(url)}. Ctrl-C stops them.{advice}",
            )
            await running.supervise(stop)

    run_async(until_stopped())


def nats_config(call: Invocation) -> None:
    """Print the logins and permissions for your own nats-server, creating the passwords that are missing."""
    from interlock.services.host.nats import server

    project = call.project()
    if project.settings.nats.logins is None:
        raise InterlockError(
            "invalid_settings", "name a folder for the passwords first: nats: {logins: .interlock/logins}"
        )
    text = server.access(project)
    call.terminal.result({"config": text}, text.rstrip())


def doctor(call: Invocation) -> int:
    """Check the settings, tools, keys, server and workers, and say how to fix each problem."""
    from interlock.services.host.doctor.checks import examine

    async def examined() -> list[Diagnosis]:
        return [found async for found in examine(call.config)]

    checks = run_async(examined())
    rows = [
        row
        for each in checks
        for row in [(each.status, each.check, each.message), ("", "", f"fix: {each.fix}")][: 1 + bool(each.fix)]
    ]
    ok = all(each.status != "error" for each in checks)
    call.terminal.result({"ok": ok, "checks": checks}, "\n".join(text.table(rows)))
    return DONE if ok else FAILED


COMMANDS = (serve_, up_, doctor, nats_config, rotate_master_key)
