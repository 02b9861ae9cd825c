"""Builds the report of `interlock compile`: what the spec decides, and what became of every line of the text."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from msgspec import Struct

from interlock.contracts.views import Burden, Usage
from interlock.services.authoring.prose import parts
from interlock.services.authoring.prose.clauses import Clause
from interlock.services.authoring.prose.compiling import Outcome
from interlock.services.authoring.prose.decisions import Decision
from interlock.services.authoring.prose.parts import Standing, Status
from interlock.services.authoring.prose.violations import Violation

_STATUSES = {"implemented": "implemented", "background": "background", "by_tool": "done by a tool"}
_MAX_QUOTED = 3
# The report is also read as plain text, so `a <= b && c` is left as it is.
_MARKDOWN = re.compile(r"[\\`*\[\]|~]|<(?!=? )|&(?=#?\w+;)|(?<![^\W_])_|_(?![^\W_])")


class ClauseReport(Struct):
    """One clause's row in the report."""

    id: str
    line: int
    last_line: int
    text: str
    status: Status
    steps: list[str]
    set_aside: str | None
    """For a clause that no step implements, the reason or the tool that the spec gives."""
    breaches: list[str]
    scenarios: list[str]


class Report(Struct):
    """The result of `interlock compile`. Its field names are the keys of the JSON output."""

    ok: bool
    """Whether every layer that was applied passed, and nothing is left to ask."""
    layers: list[str]
    questions: list[dict[str, str]]
    breaches: list[Violation]
    warnings: list[Violation]
    not_implemented: int
    clauses: list[ClauseReport]
    decisions: list[Decision]
    scenarios: int
    compared: int
    """How many of the scenarios a model decided from the text alone."""
    burden_before: Burden
    burden: Burden
    usage: Usage = Usage()
    cached: Usage = Usage()
    calls: int = 0
    """How many replies of the model were used, kept ones included."""
    seconds: float = 0.0
    files: list[str] = []


def report(outcome: Outcome, clauses: Sequence[Clause]) -> Report:
    review, rows = outcome.review, []
    through = {part: review.scenarios_through(part) for part in review.parts}
    for clause in clauses:
        status, reason = review.standings.get(clause) or Standing(
            "not_implemented" if clause.normative else "background"
        )
        own = parts.citing(review.parts, clause) if status == "implemented" else []
        scenarios = list(dict.fromkeys(name for part in own for name in through[part]))
        breaches = [each.message for each in review.errors if each.clause == clause.id]
        aside, steps = reason or ("background" if status == "background" else None), [part.name for part in own]
        place = clause.id, clause.line, clause.last_line
        rows.append(ClauseReport(*place, clause.text, status, steps, aside, breaches, scenarios))
    return Report(
        ok=not review.errors and not outcome.questions,
        layers=review.layers,
        questions=outcome.questions,
        breaches=review.errors,
        warnings=[each for each in review.found if each.severity == "warning"],
        not_implemented=sum(each.status == "not_implemented" for each in rows),
        clauses=rows,
        decisions=review.decisions,
        scenarios=len(review.scenarios),
        compared=review.compared,
        burden_before=outcome.burden_before or review.compiled.burden,
        burden=review.compiled.burden,
    )


def _cell(text: object) -> str:
    return _MARKDOWN.sub(r"\\\g<0>", " ".join(str(text).split()))


def _row(cells: Iterable[object]) -> str:
    return f"| {' | '.join(map(_cell, cells))} |"


def _counted(number: int, noun: str) -> str:
    return f"{number} {noun}{'s' * (number != 1)}"


def _listed(found: Violation) -> str:
    return found.layer.replace("_", " ") + f", {found.clause}" * bool(found.clause) + f": {found.message}"


def verdict(found: Report) -> str:
    if found.questions:
        return "it needs answers"
    words = f"it passed: {', '.join(found.layers).replace('_', ' ')}" if found.ok else "it is NOT shown to be faithful"
    if found.not_implemented and "obligations" in found.layers:
        verb = "is" if found.not_implemented == 1 else "are"
        words += f"; {found.not_implemented} of {len(found.clauses)} clauses {verb} NOT implemented"
    if any(each.kind == "nothing_succeeds" for each in (*found.breaches, *found.warnings)):
        words += "; no scenario succeeds"
    if found.ok and found.warnings:
        words += f"; {_counted(len(found.warnings), 'warning')} to read"
    return words


def _decisions(found: Report) -> Iterator[str]:
    yield from ("## What the spec decides", "", "Each row is a dry run. Read it against its clause.", "")
    yield from ("| The text | In the spec | For example | The run then |", "|---|---|---|---|")
    texts, last = {each.id: each for each in found.clauses}, None
    for each in found.decisions:
        shown = sorted(each.clauses[:_MAX_QUOTED], key=[*texts].index)
        quoted = " ".join(f"({texts[name].line}) {texts[name].text}" for name in shown)
        quoted += f" (and {len(each.clauses) - _MAX_QUOTED} more)" * (len(each.clauses) > _MAX_QUOTED)
        yield _row(
            ["" if quoted == last else quoted, each.branch, ", ".join(each.given), each.outcome or "NOT REACHED"]
        )
        last = quoted


def _clauses(found: Report) -> Iterator[str]:
    counts = Counter(_STATUSES.get(each.status, "not implemented") for each in found.clauses)
    yield from ("## Every clause", "", ", ".join(f"{count} {status}" for status, count in counts.items()) + ".", "")
    yield from ("| Line | Id | Clause | Status | Steps, or the reason | Scenarios |", "|--:|---|---|---|---|--:|")
    for each in found.clauses:
        lines = f"{each.line}-{each.last_line}" if each.last_line > each.line else each.line
        why = ", ".join(each.steps) or (each.set_aside or "") * (each.set_aside != "background")
        before, after = _row([lines, each.id, each.text]), _row([why, len(each.scenarios) or ""])
        yield f"{before} {_STATUSES.get(each.status, '**not implemented**')} {after}"


def _burden(found: Report) -> Iterator[str]:
    yield from ("## Cost", "", "| Burden | First draft | Now |", "|---|--:|--:|")
    for metric in ("cyclomatic", "context_tokens", "live_artifacts"):
        both = (found.burden_before, found.burden)
        heaviest = (max((getattr(step, metric) for step in each.steps), default=0) for each in both)
        yield _row([f"{metric}, the workflow", *(getattr(each, metric) for each in both)])
        yield _row([f"{metric}, its heaviest step", *heaviest])
    cost = f"{_counted(found.calls, 'model call')}: {found.usage.tokens:,} tokens (${found.usage.usd:.4f}), "
    cost += f"and {found.cached.tokens:,} "
    cost += (
        f"from earlier replies, in {found.seconds:.0f}s. {found.compared} of {found.scenarios} scenarios were compared"
    )
    yield from ("", f"{cost} with a model's reading of the text.")


def markdown(found: Report, title: str) -> str:
    blocks: list[Iterable[str]] = [[f"# {_cell(title)}: {verdict(found)}"]]
    aside = [each for each in found.clauses if each.status == "not_implemented" and each.set_aside]
    lists = {
        "Questions": [f"{each['clause']}: {each['question']}" for each in found.questions],
        "Errors": [_listed(each) for each in found.breaches if not found.questions],
        "Not implemented": [f"line {each.line}: {each.text} ({each.set_aside})" for each in aside],
        "Warnings": [_listed(each) for each in found.warnings],
    }
    blocks += [[f"## {name}", "", *(f"- {_cell(each)}" for each in items)] for name, items in lists.items() if items]
    blocks += [*[_decisions(found)] * bool(found.decisions), _clauses(found)]
    blocks += [_burden(found)] * bool(found.calls and found.burden.steps)
    return "\n\n".join(map("\n".join, blocks)) + "\n"
