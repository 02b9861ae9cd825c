"""`interlock run --each`: its progress, its summary and its exit status."""

from collections.abc import Callable, Iterator
from pathlib import Path

from interlock.contracts.values import Json
from interlock.contracts.views import Run
from interlock.journal.run.views import NO_ROOM
from interlock.services.authoring.rows.tables import refuse_workbook
from interlock.services.batch.checking import BadRows, read_batch
from interlock.services.batch.ids import IdTemplate
from interlock.services.batch.running import Outcome, Report, Runner
from interlock.services.cli import progress, text
from interlock.services.cli.invocation import Invocation, name_of, run_async
from interlock.services.cli.terminal import DONE, FAILED, WAITING, Terminal
from interlock.services.client.client import Client
from interlock.services.client.connection import open_transport

_STATUSES = ("succeeded", "running", "waiting", "failed", "cancelled", "refused")
_MAX_LISTED = 10
_MAX_NOTES = 5


def run_each(
    call: Invocation,
    spec: Path | str,
    file: str,
    id: str | None,
    defaults: dict[str, Json],
    concurrency: int,
    detach: bool,
) -> int:
    """Runs a spec's file, or a named workflow, for each row of `file`. Returns the exit status."""
    refuse_workbook(file)
    template, rows, project = IdTemplate(id), call.read_text(file), call.project()

    async def work() -> Report:
        transport = await open_transport(project)
        async with Client(project, principal=call.principal, transport=transport, host_detached=False) as client:
            runner = Runner(client, transport, spec)
            ir = await runner.compile()
            batch = read_batch(rows, name_of(file), ir, template, defaults)
            if batch.ignored:
                call.terminal.note(text.one_line(f"ignored columns: {', '.join(batch.ignored):.400}"))
            with progress.bar("checking ids", len(batch.items)) as advance:
                await runner.find_existing(batch, ir.workflow, advance)
            with progress.bar("submitting" if detach else "running", len(batch.items)) as advance:
                return await runner.run(batch, ir.workflow, concurrency, detach, advance, _delays(call.terminal))

    try:
        report = run_async(work())
    except BadRows as error:
        status = call.terminal.refuse(error)
        call.terminal.note(f"\n{error.message}")
        return status
    except KeyboardInterrupt:
        call.terminal.note("interrupted; nothing is lost. Repeat the command to finish these runs and start the rest")
        raise
    call.terminal.result(report, "\n".join(_summary(report, project.settings.on_nats)))
    return FAILED if not report.ok else WAITING if "waiting" in report.counts else DONE


def _delays(terminal: Terminal) -> Callable[[Run], None]:
    """Returns a function that prints why runs are slow. It prints the first few reasons, and a full store, once."""
    reported: set[str] = set()

    def report(run: Run) -> None:
        for reason in run.waiting_for:
            if reason not in reported and (len(reported) < _MAX_NOTES or reason.startswith(NO_ROOM)):
                reported.add(reason)
                terminal.note(f"{run.run} is waiting for {reason}")

    return report


def _summary(report: Report, on_nats: bool) -> Iterator[str]:
    for status in _STATUSES[2:]:
        found = [each for each in report.runs if each.status == status]
        yield from text.table((status, f"line {each.line}", each.run, _reason(each)) for each in found[:_MAX_LISTED])
        if len(found) > _MAX_LISTED:
            yield f"... and {len(found) - _MAX_LISTED:,} more, which --json lists"
    if report.counts.keys() - _STATUSES[:2]:
        yield ""
    before = report.rows - report.started - report.counts.get("refused", 0)
    yield f"{report.workflow}: {text.count(report.rows, 'row')}, {report.started:,} started now, {before:,} before"
    counted = (status for status in _STATUSES if status in report.counts)
    yield from text.table(
        ((each, f"{report.counts[each]:,}", _advice(report, each, on_nats)) for each in counted), "  "
    )
    if gone := [each for each in report.runs if _is_gone(each)]:
        yield "already done, and not run again; their values are gone, so they were not compared with the rows:"
        yield from text.table(((f"line {x.line}", x.run, x.status, _reason(x)) for x in gone[:_MAX_LISTED]), "  ")
        if len(gone) > _MAX_LISTED:
            yield f"  ... and {len(gone) - _MAX_LISTED:,} more, which --json lists"


def _is_gone(outcome: Outcome) -> bool:
    return bool(outcome.archived or outcome.erased)


def _reason(outcome: Outcome) -> str:
    if _is_gone(outcome):
        return f"archived to {outcome.archived}" if outcome.archived else "erased"
    return text.reason(outcome.tasks, outcome.error, outcome.waiting_for)


def _advice(report: Report, status: str, on_nats: bool) -> str:
    """Returns what to do next about the runs that have this status."""
    if status == "running":
        return "repeat the command without --detach to " + ("follow them" if on_nats else "run them")
    if status == "failed" and not all(_is_gone(each) for each in report.runs if each.status == status):
        return "`interlock show RUN` says why, and `interlock resume RUN` tries again"
    if status == "refused":
        return "these have no run: correct the rows, and repeat the command"
    if status != "waiting":
        return ""
    waiting = [each for each in report.runs if each.status == status]
    advice = ["`interlock tasks` lists what people must decide"] * any(each.tasks for each in waiting)
    set_aside = {each.run for each in waiting if each.error and each.error.code == "set_aside"}
    if set_aside:
        advice.append("correct what was set aside, then `interlock resume --error set_aside`")
    if any(not each.tasks for each in waiting if each.run not in set_aside):
        advice.append("`interlock show RUN` says for what")
        advice += ["any timers fire while `interlock serve all` runs"] * (not on_nats)
    return "; ".join(advice)
