"""The `console` command."""

from importlib.util import find_spec
from typing import Annotated

from typer import Option

from interlock.contracts.errors import InterlockError
from interlock.services.cli.invocation import Invocation, run_async


def console(
    call: Invocation,
    host: Annotated[str, Option(metavar="ADDRESS", help="If not loopback, put a TLS proxy in front.")] = "127.0.0.1",
    port: Annotated[int, Option(min=0, max=65535, help="0 picks a free port.")] = 8480,
) -> None:
    """Serve the inbox and the runs to a browser until stopped."""
    if missing := [name for name in ("fastapi", "jinja2", "uvicorn") if find_spec(name) is None]:
        message = f"the console needs {', '.join(missing)}: install Interlock with [console]"
        raise InterlockError("invalid_settings", message)
    from interlock.services.console import server
    from interlock.services.console.auth import Auth
    from interlock.services.gateway.notices.links import remember_console
    from interlock.services.host.observability import logs

    project = call.project()
    auth = Auth(project)
    if locked_out := auth.provide_passwords():
        call.terminal.note(f"warning: no password can be read or written for {', '.join(locked_out)}")
    logs.configure()

    def ready(url: str) -> None:
        remember_console(project.settings, project.folder, url)
        call.terminal.result(
            {"ok": True, "url": url, "logins": str(auth.folder)},
            f"ready: {url} (each principal's password is in a file of that name in {auth.folder})",
        )

    run_async(server.serve(project, auth, host, port, ready))


COMMANDS = (console,)
