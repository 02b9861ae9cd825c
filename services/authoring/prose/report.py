"""Builds the report of `interlock compile`, which lists each clause beside its steps, violations and scenarios."""

import re
from collections.abc import Sequence

from msgspec import Struct

from interlock.contracts.views import Burden, Usage
from interlock.services.authoring.prose import obligations
from interlock.services.authoring.prose.clauses import Clause, cited
from interlock.services.authoring.prose.compiling import Outcome
from interlock.services.authoring.prose.obligations import Violation


class ClauseReport(Struct):
    """One clause's row in the report."""

    id: str
    line: int
    text: str
    steps: list[str]
    set_aside: str | None
    breaches: list[str]
    scenarios: list[str]


class Report(Struct):
    """The result of `interlock compile`. Its field names are the keys of the JSON output."""

    ok: bool
    """Whether every layer that was applied passed, and nothing is left to ask."""
    layers: list[str]
    questions: list[dict[str, str]]
    breaches: list[Violation]
    clauses: list[ClauseReport]
    burden_before: Burden
    burden: Burden
    usage: Usage = Usage()
    cached: Usage = Usage()
    seconds: float = 0.0
    files: list[str] = []


def report(outcome: Outcome, clauses: Sequence[Clause]) -> Report:
    review = outcome.review
    source = review.compiled.analysis and review.compiled.analysis.spec.source
    reasons = {
        each: why
        for citation, why in (source.set_aside if source else {}).items()
        for each in cited(citation, clauses) or ()
    }
    rows = []
    for clause in clauses:
        parts = obligations.citing(review.parts, clause)
        scenarios = list(dict.fromkeys(name for part in parts for name in review.scenarios_through(part)))
        breaches = [each.message for each in review.violations if each.clause == clause.id]
        aside = reasons.get(clause) or (None if clause.normative else "background")
        rows.append(
            ClauseReport(clause.id, clause.line, clause.text, [part.name for part in parts], aside, breaches, scenarios)
        )
    ok = not review.violations and not outcome.questions
    before, after = outcome.burden_before or review.compiled.burden, review.compiled.burden
    return Report(ok, review.layers, outcome.questions, review.violations, rows, before, after)


def _cell(text: object) -> str:
    return re.sub(r"([\\`*_\[\]<>|&!#~])", r"\\\1", " ".join(str(text).split()))


def verdict(found: Report) -> str:
    if found.questions:
        return "it needs answers"
    if not found.ok:
        return "it is NOT shown to be faithful"
    return f"it passed: {', '.join(found.layers).replace('_', ' ')}"


def markdown(found: Report, title: str) -> str:
    lines = [
        f"# {_cell(title)}: {verdict(found)}",
        "",
        "| Line | Clause | Steps | Obligations | Scenarios |",
        "|--:|---|---|---|---|",
    ]
    for each in found.clauses:
        standing = "; ".join(each.breaches) or (
            f"set aside: {each.set_aside}" if each.set_aside else "met" if each.steps else "not checked"
        )
        cells = (each.line, f"{each.id}: {each.text}", ", ".join(each.steps), standing, " / ".join(each.scenarios))
        lines.append(f"| {' | '.join(map(_cell, cells))} |")
    others = [f"- {each.layer}: {_cell(each.message)}" for each in found.breaches if each.clause is None]
    others += [f"- {each['clause']}: {_cell(each['question'])}" for each in found.questions]
    lines += ["", *others, *[""] * bool(others), "| Burden | Before | After |", "|---|--:|--:|"]
    for metric in ("cyclomatic", "context_tokens", "live_artifacts"):
        heaviest = [
            max((getattr(step, metric) for step in each.steps), default=0)
            for each in (found.burden_before, found.burden)
        ]
        lines.append(
            f"| {metric}, the workflow | {getattr(found.burden_before, metric)} | {getattr(found.burden, metric)} |"
        )
        lines.append(f"| {metric}, its heaviest step | {heaviest[0]} | {heaviest[1]} |")
    cost = f"{found.usage.tokens:,} tokens (${found.usage.usd:.4f}), "
    cost += f"and {found.cached.tokens:,} from earlier replies, in {found.seconds:.0f}s."
    return "\n".join([*lines, "", cost, ""])
