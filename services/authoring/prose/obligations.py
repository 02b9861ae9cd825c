"""Checks a spec against its procedure without a model: citations, numbers, comparisons and outcomes."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

from msgspec import Struct

from interlock.contracts import spec as s
from interlock.contracts.errors import FieldPath, path_text
from interlock.contracts.values import Json
from interlock.services.authoring.dry_run.mutations import at
from interlock.services.authoring.prose import terms
from interlock.services.authoring.prose.clauses import Clause, cited, plain
from interlock.services.authoring.prose.terms import Terms
from interlock.services.check import nesting
from interlock.services.check.analysis import Analysis, Facts

Layer = Literal["compiler", "obligations", "judge", "dry_run"]

_BLOCKS = ("then", "else", "default", "do", "try", "catch", "switch", "parallel")
# These keys say how a step runs. The spec's author chooses them, so they are not compared with the text.
_MECHANICS = ("id", "clause", "retry", "timeout", "max", "concurrency", "schema", "repairs", "min_confidence", "agent")
_TURNS_ROUND = re.compile(r"\b(unless|except|otherwise|not|no|never|only|until)\b", re.IGNORECASE)
_CONDITIONAL = re.compile(r"\b(if|when|unless|whether)\b", re.IGNORECASE)
_OPPOSITE = {"<": ">=", "<=": ">", ">": "<=", ">=": "<"}


class Violation(Struct, frozen=True):
    """One way in which a spec fails to follow its procedure, with the layer of review that found it."""

    layer: Layer
    kind: str
    message: str
    clause: str | None = None
    path: str | None = None


@dataclass
class Part:
    """A step, or one case of a switch, with the clauses that it cites."""

    name: str
    path: FieldPath
    citation: str | None
    """The part's own `clause` citation, or else the citation of the nearest enclosing step."""
    clauses: list[Clause] | None
    terms: Terms
    idle: str | None = None
    """Why the part has no influence on the run, or None. An idle part suggests that the draft left out another step."""
    called: Terms = field(default_factory=Terms)
    """The terms of the workflow that the step calls. They can meet a clause, and need no support from this text."""


def parts_of(analysis: Analysis, document: Json, clauses: Sequence[Clause]) -> list[Part]:
    parts: dict[FieldPath, Part] = {}
    read = {name for _, reading in analysis.readings() for name in reading.names}
    for path, facts in analysis.facts.items():
        cases = range(len(facts.step.switch)) if isinstance(facts.step, s.SwitchStep) else ()
        outer = next((parts[path[:end]].citation for end in range(len(path), 0, -1) if path[:end] in parts), None)
        places: list[FieldPath] = [("switch", index) for index in cases]
        for under in places or [()]:
            raw = at(document, (*path, *under))
            citation = raw.get("clause") or facts.step.clause or outer
            found = cited(citation, clauses) if citation else None
            here, idle = (*path, *under), _idle(facts.step, raw, read, found or [])
            name = facts.step.id or path_text(here)
            parts[here] = Part(
                name, here, citation, found, terms.terms_of(facts, _own(raw), under), idle, _called(facts)
            )
        if cases:
            # A switch's default handles whatever the cases do not, so the default may borrow the cases' citations.
            of_cases = ", ".join(filter(None, (each.clause for each in getattr(facts.step, "switch", ()))))
            citation = facts.step.clause or outer or of_cases or None
            parts[path] = Part(path_text(path), path, citation, cited(citation, clauses) if citation else None, Terms())
    return list(parts.values())


def _own(raw: Json) -> Json:
    return {key: value for key, value in raw.items() if key not in _BLOCKS and key not in _MECHANICS}


def _called(facts: Facts) -> Terms:
    together = Terms()
    for callee in facts.callee.family() if facts.callee else ():
        assert callee.call
        for path, inner in callee.facts.items():
            together.add(terms.terms_of(inner, _own(at(callee.call.callee.document.value, path))))
    return together


def _idle(step: s.AnyStep, raw: Json, read: set[str], clauses: list[Clause]) -> str | None:
    if raw.get("then") == [] and not raw.get("else"):
        return "decides nothing: its branch is empty"
    # An unused result of a read is reported only if the read has no checks, and cites a clause that states a condition.
    decides = (
        isinstance(step, s.CallStep) and not step.checks and any(_CONDITIONAL.search(each.text) for each in clauses)
    )
    is_used = nesting.artifact(step) in read or raw.get("labels")
    if (decides or isinstance(step, s.SetStep | s.AskStep | s.AgentStep)) and not is_used:
        return "gives a value that nothing uses"
    return None


def citing(parts: list[Part], clause: Clause) -> list[Part]:
    return [part for part in parts if clause in (part.clauses or ())]


def violations(
    parts: list[Part], clauses: Sequence[Clause], set_aside: Mapping[str, str], answers: Mapping[str, str]
) -> Iterator[Violation]:
    """Yields a violation for each clause that the spec does not meet, and each part that the text does not support.

    `answers` holds what the procedure's owner has added to each clause. An answer counts as part of the clause's text.
    """
    excused = {clause for citation in set_aside for clause in cited(citation, clauses) or ()}
    words = {clause: f"{clause.text} {answers.get(clause.id, '')}" for clause in clauses}
    for clause in (each for each in clauses if each.normative and each not in excused):
        if not (own := citing(parts, clause)):
            message = f"no step cites line {clause.line}, and it is not set aside"
            yield Violation("obligations", "not_implemented", message, clause.id)
            continue
        together = Terms()
        for part in own:
            together.add(part.terms)
            together.add(part.called)
        yield from _unmet(clause, words[clause], together, path_text(own[0].path))
    whole = f" {plain(' '.join(words.values()))} "
    for part in parts:
        yield from _unsupported_by_text(part, " ".join(words[clause] for clause in part.clauses or ()), whole)


def _unmet(clause: Clause, text: str, said: Terms, path: str) -> Iterator[Violation]:
    def violation(kind: str, message: str) -> Violation:
        return Violation("obligations", kind, f"line {clause.line} {message}", clause.id, path)

    for quantity in terms.quantities(text):
        used = {operator for operator, number in said.comparisons if number in quantity.values}
        allowed = {quantity.operator, _OPPOSITE.get(quantity.operator or "") if _TURNS_ROUND.search(text) else None}
        if not quantity.values & said.numbers:
            if quantity.operator or quantity.values - {0, 1}:
                yield violation("number_missing", f"says {quantity.written}, which is in none of its steps")
        elif quantity.operator and used and not used & allowed:
            yield violation(
                "comparison_differs",
                f"says {quantity.operator} {quantity.written}, and its steps say {' and '.join(sorted(used))}",
            )
    written = f" {plain(' '.join(said.words))} "
    for outcome in terms.outcomes(text):
        if f" {plain(outcome)} " not in written:
            yield violation("outcome_missing", f"names {outcome!r}, which is in none of its steps")


def _unsupported_by_text(part: Part, text: str, whole: str) -> Iterator[Violation]:
    def violation(kind: str, message: str) -> Violation:
        clause = part.clauses[0].id if part.clauses else None
        return Violation("obligations", kind, f"{part.name} {message}", clause, path_text(part.path))

    if part.clauses is None:
        yield violation(
            "no_clause", f"cites {part.citation!r}, which is not in the text" if part.citation else "cites no clause"
        )
        return
    if part.idle:
        yield violation("no_use", part.idle)
    given = {value for quantity in terms.quantities(text) for value in quantity.values}
    for number in sorted(part.terms.numbers - given - {0, 1}):
        yield violation("number_invented", f"uses {number.normalize():f}, which its clauses do not give")
    for ending in part.terms.endings:
        if plain(ending) and f" {plain(ending)}" not in whole:
            yield violation("outcome_invented", f"ends with {ending!r}, which the text does not name")
