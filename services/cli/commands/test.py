"""The `test` command."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from interlock.contracts.errors import InterlockError
from interlock.services.cli import progress, text
from interlock.services.cli.commands.check import SpecFile
from interlock.services.cli.invocation import Invocation, run_async
from interlock.services.cli.terminal import DONE, FAILED

if TYPE_CHECKING:
    from interlock.services.authoring.dry_run import scenario_files


def test(
    call: Invocation,
    spec: SpecFile,
    scenarios: Annotated[
        list[Path] | None, Argument(metavar="[FILE...]", help="Default: NAME.scenarios*.yaml beside it.")
    ] = None,
    generate: Annotated[
        bool, Option("--generate", help="First write scenarios for uncovered branches and thresholds.")
    ] = False,
    trials: Annotated[int, Option(min=1, help="How many dry runs --generate may try.")] = 600,
) -> int:
    """Dry-run a spec's scenarios, calling no tool, and report branch coverage."""
    from interlock.services.authoring.dry_run.scenario_files import DryRuns

    runs = DryRuns(call.project(), spec, call.principal)
    files, generated = scenarios or runs.files(), None
    if generate:
        with progress.bar("trying scenarios", trials) as advance:
            generated = run_async(runs.generate(files, trials, advance))
        files = [*files, *([Path(generated.file)] if generated.file else [])]
    if not files:
        raise InterlockError(
            "invalid_request", f"{spec} has no scenarios: write {spec.stem}.scenarios.yaml, or pass --generate"
        )

    def announce(verdict: "scenario_files.Verdict") -> None:
        lines = [
            f"{'ok    ' if verdict.ok else 'FAILED'} {verdict.name}",
            *(f"         {each}" for each in verdict.problems),
        ]
        call.terminal.say("\n".join(map(text.one_line, lines)))

    report = run_async(runs.run(files, announce))
    report.generated = generated
    call.terminal.result(report, _test_summary(report))
    return DONE if report.ok else FAILED


def _test_summary(report: "scenario_files.Report") -> str:
    covered, lines = report.coverage, [""]
    if made := report.generated:
        lines.append(
            f"wrote {text.count(made.scenarios, 'scenario')} to {made.file}" if made.file else "found nothing to add"
        )
        lines += [f"  not reached in {made.trials} trials: {each}" for each in made.thresholds_not_reached]
    lines.append(
        f"{report.passed} passed, {report.failed} failed; {covered.covered} of {covered.total} branches covered"
    )
    lines += [f"  not covered: {each}" for each in covered.missing]
    return "\n".join([*lines, *([f"warning: {report.warning}"] if report.warning else [])])


COMMANDS = (test,)
