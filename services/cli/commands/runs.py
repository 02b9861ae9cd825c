"""The commands for the list of runs: `runs` and `reindex`."""

from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from interlock.contracts.run_filters import parse_labels
from interlock.services.cli import progress, text
from interlock.services.cli.invocation import Invocation

if TYPE_CHECKING:
    from interlock.services.client import Client

Labels = Annotated[
    list[str] | None, Option("--label", metavar="NAME=VALUE", help="Only runs with this label. May be repeated.")
]
ErrorFilter = Annotated[str | None, Option("--error", metavar="CODE", help="Only runs that this error stopped.")]
Since = Annotated[
    str | None,
    Option("--since", metavar="WHEN", help="Only runs submitted since: 2h, 2026-03-01 or 2026-03-01T14:00 (UTC)."),
]

_PAGE, _BATCH = 1000, 20


def runs(
    call: Invocation,
    status: Annotated[str | None, Option(help="running, waiting, succeeded, failed or cancelled.")] = None,
    workflow: Annotated[str | None, Option(metavar="NAME")] = None,
    label: Labels = None,
    error: ErrorFilter = None,
    since: Since = None,
    limit: Annotated[int, Option(min=1, max=100_000)] = 50,
    before: Annotated[str | None, Option(metavar="RUN", help="List the runs that come after this one.")] = None,
) -> None:
    """List runs, most recently changed first."""
    filters: dict[str, Any] = {"status": status, "workflow": workflow, "error": error, "since": since}
    labels = parse_labels(label or ())
    found = call.ask(lambda client: client.runs(**filters, labels=labels, limit=limit, before=before))
    more = f"\nfor more, add --before {found[-1].run}" if len(found) == limit else ""
    call.terminal.result({"runs": found}, text.runs(found) + more)


def reindex(call: Invocation) -> None:
    """Index every run's labels, so that `runs --label` finds the runs of an earlier release."""
    total, labelled = call.ask(_reindex_all)
    call.terminal.result(
        {"runs": total, "labelled": labelled}, f"indexed {text.count(total, 'run')}, {labelled:,} with labels"
    )


async def _reindex_all(client: "Client") -> tuple[int, int]:
    """Returns how many runs there are, and how many of them have labels."""
    listed: dict[str, None] = {}
    before = None
    while page := [each.run for each in await client.runs(limit=_PAGE, before=before)]:
        listed, before = listed | dict.fromkeys(page), page[-1]
    oldest_first, labelled = list(reversed(listed)), 0
    with progress.bar("indexing", len(oldest_first)) as advance:
        for at in range(0, len(oldest_first), _BATCH):
            labelled += await client.reindex(batch := oldest_first[at : at + _BATCH])
            for _ in batch:
                advance()
    return len(listed), labelled


COMMANDS = (runs, reindex)
