"""The `compile` command."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from interlock.contracts.errors import InterlockError
from interlock.contracts.views import StepBurden, Usage
from interlock.services.cli import text
from interlock.services.cli.invocation import Invocation, name_of, run_async
from interlock.services.cli.terminal import DONE, FAILED, WAITING

if TYPE_CHECKING:
    from interlock.services.authoring.prose.report import Report

_DEFAULT_MODEL = "model.default"
_MAX_LISTED = 30


def compile_(
    call: Invocation,
    prose: Annotated[Path, Argument(metavar="PROSE", help="A procedure, in Markdown or plain text.")],
    verify: Annotated[Path | None, Option(metavar="SPEC", help="Only check this spec against the text.")] = None,
    model: Annotated[str | None, Option(metavar="CAP", help=f"Default: {_DEFAULT_MODEL}; with --verify, none.")] = None,
    output: Annotated[Path | None, Option(metavar="FILE", help="The spec to write; with --verify, the report.")] = None,
    answers: Annotated[str | None, Option(metavar="FILE", help="Answers to its questions, by clause.")] = None,
    force: Annotated[bool, Option("--force", help="Replace files that exist.")] = False,
    repairs: Annotated[int, Option(min=0, max=20, help="How many times the model may correct the spec.")] = 3,
    max_cyclomatic: Annotated[int, Option(min=2, help="The cyclomatic complexity that a step should keep to.")] = 6,
    max_context: Annotated[int, Option(min=1, help="The tokens of context that a step should keep to.")] = 2000,
    budget_tokens: Annotated[int, Option(min=0, help="The most tokens to use. 0 is no limit.")] = 500_000,
    budget_usd: Annotated[float, Option(min=0, help="The most dollars to spend. 0 is no limit.")] = 0,
) -> int:
    """Turn a written procedure into a checked spec, with its scenarios and a report."""
    from interlock.services.authoring.prose import report
    from interlock.services.authoring.prose.answers import parse as parse_answers
    from interlock.services.authoring.prose.compiling import Options
    from interlock.services.authoring.prose.files import Job

    project = call.project()
    principal = call.principal or project.settings.default_principal
    job = Job(
        project,
        principal,
        prose,
        model or (None if verify else _DEFAULT_MODEL),
        Usage(budget_tokens, budget_usd),
        call.terminal.note,
    )
    if verify:
        if output and output.exists() and not force:
            raise InterlockError("invalid_request", f"{output} exists; pass --force to replace it")
        found = run_async(job.verify(verify, output))
    else:
        options = Options(
            repairs, StepBurden(id="", cyclomatic=max_cyclomatic, context_tokens=max_context, live_artifacts=0)
        )
        try:
            given = parse_answers(call.read_text(answers)) if answers else None
        except InterlockError as error:
            error.source = name_of(answers or "-")
            raise
        found = run_async(job.compile(output or prose.with_suffix(".yaml"), given, options, force))
    lines = _findings(found)
    lines += ["answer them in a file, as `CLAUSE: answer`, and pass it with --answers"] * bool(found.questions)
    if found.ok and found.decisions and not found.compared:
        where = "the report" if found.files else "the report, which --output writes"
        lines.append(f"with no model, an inverted condition passes: read the table of decisions in {where}")
    cost = f"{text.count(found.usage.tokens, 'token')}, ${found.usage.usd:.4f}, {found.seconds:g}s"
    lines += [f"wrote {', '.join(found.files)}"] * bool(found.files)
    lines.append(f"{prose}: {report.verdict(found)}. {cost}")
    call.terminal.result(found, "\n".join(lines))
    return WAITING if found.questions else DONE if found.ok else FAILED


def _findings(found: "Report") -> list[str]:
    rows = [("question", each["clause"], each["question"]) for each in found.questions]
    if not found.questions:
        rows += [(each.layer, each.clause or "", each.message) for each in found.breaches]
        aside = (each for each in found.clauses if each.status == "not_implemented" and each.set_aside)
        rows += [("not implemented", each.id, f"line {each.line}: {each.set_aside}") for each in aside]
        rows += [("warning", each.clause or "", each.message) for each in found.warnings]
    return [*text.table(rows[:_MAX_LISTED]), *[f"... and {len(rows) - _MAX_LISTED} more"] * (len(rows) > _MAX_LISTED)]


COMMANDS = (compile_,)
