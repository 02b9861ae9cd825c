"""The commands `resume`, `cancel` and `upgrade`. Each takes one run, or the filters of `runs`."""

from collections.abc import Awaitable, Callable, Iterator
from contextlib import ExitStack
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from interlock.contracts.errors import InterlockError
from interlock.contracts.run_filters import parse_labels
from interlock.services.cli import progress, text
from interlock.services.cli.commands.runs import ErrorFilter, Labels, Since
from interlock.services.cli.invocation import Invocation, exit_status
from interlock.services.cli.options import Detach
from interlock.services.cli.terminal import DONE, FAILED, WAITING

if TYPE_CHECKING:
    from interlock.services.client import Client
    from interlock.services.client.steering import BulkReport

RunId = Annotated[str | None, Argument(metavar="[RUN]", help="One run. Leave it out to choose many by the filters.")]
Workflow = Annotated[str | None, Option("--workflow", metavar="NAME", help="Only runs of this workflow.")]
Status = Annotated[str | None, Option("--status", metavar="STATUS", help="Only runs with this status.")]
DryRun = Annotated[bool, Option("--dry-run", help="Say which runs this would change, and change none.")]

_MAX_LISTED = 20


def resume(
    call: Invocation,
    run: RunId = None,
    workflow: Workflow = None,
    label: Labels = None,
    error: ErrorFilter = None,
    since: Since = None,
    status: Status = None,
    dry_run: DryRun = False,
    detach: Detach = False,
) -> int:
    """Continue an interrupted run, or retry a failed run's step. With filters, retry many failed runs."""
    filters = _filters(run, workflow, label, error, since, status)
    if run is None:
        return _many(call, "resume", lambda client: client.resume_many, dry_run=dry_run, detach=detach, **filters)
    _require_no_dry_run(dry_run)
    return exit_status(call.follow(lambda client: client.resume(run, detach=detach)))


def cancel(
    call: Invocation,
    run: RunId = None,
    rollback: Annotated[bool, Option("--rollback", help="Also undo its effects, newest first.")] = False,
    overrule_reuse: Annotated[
        bool,
        Option("--overrule-reuse", help="With --rollback, for operators: undo even what other runs have reused."),
    ] = False,
    workflow: Workflow = None,
    label: Labels = None,
    error: ErrorFilter = None,
    since: Since = None,
    status: Status = None,
    dry_run: DryRun = False,
    detach: Detach = False,
) -> int:
    """Stop a run, once its effects in flight are settled. With filters, stop many."""
    if overrule_reuse and not rollback:
        raise InterlockError("invalid_request", "--overrule-reuse applies only with --rollback")
    filters = _filters(run, workflow, label, error, since, status)
    options = {"rollback": rollback, "overrule_reuse": overrule_reuse, "detach": detach}
    if run is None:
        return _many(call, "cancel", lambda client: client.cancel_many, dry_run=dry_run, **options, **filters)
    _require_no_dry_run(dry_run)
    view = call.follow(lambda client: client.cancel(run, **options))
    return DONE if view.status == "cancelled" and view.error is None else exit_status(view)


def upgrade(
    call: Invocation,
    to: Annotated[str, Option(metavar="NAME", help="The revision: a workflow's NAME, or NAME@sha256:...")],
    run: RunId = None,
    workflow: Workflow = None,
    label: Labels = None,
    error: ErrorFilter = None,
    since: Since = None,
    status: Status = None,
    dry_run: DryRun = False,
    detach: Detach = False,
) -> int:
    """Move a waiting or failed run to a new revision that would have had the same history. With filters, move many."""
    if to.endswith((".yaml", ".yml", ".json")):
        raise InterlockError("invalid_request", f"--to takes a workflow's name; first run `interlock publish {to}`")
    filters, call.source = _filters(run, workflow, label, error, since, status), to
    if run is None:
        return _many(
            call, "upgrade", lambda client: client.upgrade_many, to=to, dry_run=dry_run, detach=detach, **filters
        )
    if dry_run:
        view = call.ask(lambda client: client.upgrade(run, to, dry_run=True))
        call.terminal.result(view, f"{run} can be upgraded to {to}")
        return DONE
    return exit_status(call.follow(lambda client: client.upgrade(run, to, detach=detach)))


def _filters(
    run: str | None,
    workflow: str | None,
    label: list[str] | None,
    error: str | None,
    since: str | None,
    status: str | None,
) -> dict[str, Any]:
    labels = parse_labels(label) if label else None
    filters = {"workflow": workflow, "labels": labels, "error": error, "since": since, "status": status}
    if run is not None and any(value is not None for value in filters.values()):
        raise InterlockError("invalid_request", "name one run or give filters, not both")
    return filters


def _require_no_dry_run(dry_run: bool) -> None:
    if dry_run:
        raise InterlockError("invalid_request", "--dry-run applies only with filters; `interlock show` shows one run")


def _many(
    call: Invocation, verb: str, method: "Callable[[Client], Callable[..., Awaitable[BulkReport]]]", **options: Any
) -> int:
    """Calls one of the client's `_many` methods, shows its progress, and prints its report."""
    with ExitStack() as stack:
        bars: list[Callable[[], None]] = []

        def advance(done: int, total: int) -> None:
            if done == 1:
                bars.append(stack.enter_context(progress.bar(verb, total)))
            bars[0]()

        try:
            report = call.ask(lambda client: method(client)(on_progress=advance, **options))
        except KeyboardInterrupt:
            call.terminal.note("interrupted; nothing is lost. Repeat the command to go on")
            raise
    call.terminal.result(report, "\n".join(_summary(report, verb)))
    return FAILED if not report.ok else WAITING if "waiting" in report.counts and not report.dry_run else DONE


def _summary(report: "BulkReport", verb: str) -> Iterator[str]:
    notable = (each for each in report.runs if each.error or each.status == "waiting" or report.dry_run)
    listed = sorted(notable, key=lambda each: not each.error)
    rows = ((each.status, each.run, text.reason(each.tasks, each.error, each.waiting_for)) for each in listed)
    yield from text.table(list(rows)[:_MAX_LISTED])
    if len(listed) > _MAX_LISTED:
        yield f"... and {len(listed) - _MAX_LISTED:,} more, which --json lists"
    refused = report.counts.get("refused", 0)
    if report.dry_run:
        yield f"would {verb} {text.count(len(report.runs) - refused, 'run')}" + (
            f", and not {refused:,}" * bool(refused)
        )
    else:
        counts = ", ".join(f"{count:,} {status}" for status, count in sorted(report.counts.items()))
        yield f"{verb}: {text.count(len(report.runs), 'run')}" + (f", {counts}" if counts else " matched")
