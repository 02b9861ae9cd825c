"""The `eval` command."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from interlock.contracts.errors import InterlockError
from interlock.services.cli import progress, text
from interlock.services.cli.commands.check import SpecFile
from interlock.services.cli.invocation import Invocation, run_async
from interlock.services.cli.terminal import DONE, FAILED

if TYPE_CHECKING:
    from interlock.services.authoring.eval import evaluation

_MAX_LISTED = 30


def eval_(
    call: Invocation,
    spec: SpecFile,
    cases: Annotated[Path, Argument(metavar="CASES", help="CSV or JSON Lines.")],
    repeat: Annotated[int, Option(min=1, max=1000, help="Runs of each case: the k of pass^k.")] = 1,
    concurrency: Annotated[int, Option(min=1, max=1000)] = 8,
    skip_effects: Annotated[bool, Option("--skip-effects", help="Send no effect, and make up its receipt.")] = False,
    apply_effects: Annotated[
        bool, Option("--apply-effects", help="Really apply effects, through your journal.")
    ] = False,
) -> int:
    """Run labelled cases, and count right, wrong, escalated and failed."""
    from interlock.services.authoring.eval.evaluation import Evaluation

    if skip_effects and apply_effects:
        raise InterlockError("invalid_request", "give either --skip-effects or --apply-effects")
    trial = Evaluation(
        call.project(), spec, call.principal, "apply" if apply_effects else "skip" if skip_effects else "refuse"
    )
    file = trial.read(cases)
    with progress.bar("running cases", len(file.cases) * repeat) as advance:
        report = run_async(trial.run(file, repeat, concurrency, lambda _: advance()))
    call.terminal.result(report, _eval_summary(report))
    return DONE if report.ok else FAILED


def _eval_summary(report: "evaluation.Report") -> str:
    notable = list(
        dict.fromkeys((each.grade, each.case, each.detail) for each in report.results if each.grade != "right")
    )
    lines = text.table(sorted(notable, key=lambda row: row[0], reverse=True)[:_MAX_LISTED])
    lines += [f"... and {len(notable) - _MAX_LISTED} more, which --json lists"] * (len(notable) > _MAX_LISTED)
    lines += [f"ignored columns: {', '.join(report.ignored_columns)}"] * bool(report.ignored_columns)
    counts = [(grade, getattr(report, grade)) for grade in ("right", "wrong", "escalated", "failed")]
    lines += text.table((grade, count, f"{count / len(report.results):.1%}") for grade, count in counts)
    lines.append(f"pass^{report.repeat} {report.pass_k:.1%} of {text.count(report.cases, 'case')}")
    return "\n".join([*lines, f"{text.count(report.tokens, 'token')}, ${report.usd:.4f}"])


COMMANDS = (eval_,)
