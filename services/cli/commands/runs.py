"""The `runs` command, which lists runs."""

from typing import Annotated, Any

from typer import Option

from interlock.services.cli import text
from interlock.services.cli.invocation import Invocation


def runs(
    call: Invocation,
    status: Annotated[str | None, Option(help="running, waiting, succeeded, failed or cancelled.")] = None,
    workflow: Annotated[str | None, Option(metavar="NAME")] = None,
    limit: Annotated[int, Option(min=1, max=100_000)] = 50,
    before: Annotated[str | None, Option(metavar="RUN", help="List the runs that come after this one.")] = None,
) -> None:
    """List runs, most recently changed first."""
    wanted: Any = status
    found = call.ask(lambda client: client.runs(status=wanted, workflow=workflow, limit=limit, before=before))
    more = f"\nfor more, add --before {found[-1].run}" if len(found) == limit else ""
    call.terminal.result({"runs": found}, text.runs(found) + more)


COMMANDS = (runs,)
