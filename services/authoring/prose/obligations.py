"""What a faithful spec must show, clause by clause, that can be checked with no model. Pure."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from msgspec import Struct

from interlock.contracts import spec as s
from interlock.contracts.errors import FieldPath, path_text
from interlock.contracts.values import Json
from interlock.services.authoring.prose import terms
from interlock.services.authoring.prose.clauses import Clause, cited, plain
from interlock.services.authoring.prose.terms import Terms
from interlock.services.check import nesting
from interlock.services.check.analysis import Analysis

Layer = Literal["compiler", "obligations", "judge", "dry_run"]

_BLOCKS = ("then", "else", "default", "do", "try", "catch", "switch")
# How a step is run is the author's business, and no procedure's.
_MECHANICS = ("id", "clause", "retry", "timeout", "max", "concurrency", "schema", "repairs", "min_confidence", "agent")
_TURNS_ROUND = re.compile(r"\b(unless|except|otherwise|not|no|never|only|until)\b", re.IGNORECASE)
_CONDITIONAL = re.compile(r"\b(if|when|unless|whether)\b", re.IGNORECASE)
_OPPOSITE = {"<": ">=", "<=": ">", ">": "<=", ">=": "<"}


class Breach(Struct, frozen=True):
    layer: Layer
    kind: str
    message: str
    clause: str | None = None
    path: str | None = None


@dataclass
class Part:
    """A step, or one case of a switch."""

    name: str
    path: FieldPath
    citation: str | None
    """Its own, or else that of the nearest step around it."""
    clauses: list[Clause] | None
    terms: Terms
    idle: str | None = None
    """Why it makes no difference, which is the trace that a dropped step leaves."""


def at(value: Json, path: FieldPath) -> Json:
    for key in path:
        value = value[key]
    return value


def parts_of(analysis: Analysis, document: Json, clauses: Sequence[Clause]) -> list[Part]:
    parts: dict[FieldPath, Part] = {}
    read = {name for _, reading in analysis.readings() for name in reading.names}
    for path, facts in analysis.facts.items():
        cases = range(len(facts.step.switch)) if isinstance(facts.step, s.SwitchStep) else ()
        outer = next((parts[path[:end]].citation for end in range(len(path), 0, -1) if path[:end] in parts), None)
        places: list[FieldPath] = [("switch", index) for index in cases]
        for under in places or [()]:
            raw = at(document, (*path, *under))
            own = {key: value for key, value in raw.items() if key not in _BLOCKS and key not in _MECHANICS}
            citation = raw.get("clause") or facts.step.clause or outer
            found = cited(citation, clauses) if citation else None
            name = facts.step.id or path_text((*path, *under))
            parts[(*path, *under)] = Part(
                name,
                (*path, *under),
                citation,
                found,
                terms.terms_of(facts, own, under),
                _idle(facts.step, raw, read, found or []),
            )
        if cases:
            # The default is what the cases leave over.
            citation = (
                facts.step.clause
                or outer
                or ", ".join(filter(None, (each.clause for each in getattr(facts.step, "switch", ()))))
                or None
            )
            parts[path] = Part(path_text(path), path, citation, cited(citation, clauses) if citation else None, Terms())
    return list(parts.values())


def _idle(step: s.AnyStep, raw: Json, read: set[str], clauses: list[Clause]) -> str | None:
    if raw.get("then") == [] and not raw.get("else"):
        return "decides nothing: its branch is empty"
    # A look-up may be made only for the record, unless its clauses go on to decide something.
    decides = (
        isinstance(step, s.CallStep) and not step.checks and any(_CONDITIONAL.search(each.text) for each in clauses)
    )
    if (decides or isinstance(step, s.SetStep | s.AskStep | s.AgentStep)) and nesting.artifact(step) not in read:
        return "gives a value that nothing uses"
    return None


def citing(parts: list[Part], clause: Clause) -> list[Part]:
    return [part for part in parts if clause in (part.clauses or ())]


def breaches(
    parts: list[Part], clauses: Sequence[Clause], set_aside: Mapping[str, str], answers: Mapping[str, str]
) -> Iterator[Breach]:
    """`answers` are what the procedure's owner has added to a clause, and count as its words."""
    excused = {clause for citation in set_aside for clause in cited(citation, clauses) or ()}
    words = {clause: f"{clause.text} {answers.get(clause.id, '')}" for clause in clauses}
    for clause in (each for each in clauses if each.normative and each not in excused):
        if not (own := citing(parts, clause)):
            yield Breach(
                "obligations",
                "not_implemented",
                f"no step cites line {clause.line}, and it is not set aside",
                clause.id,
            )
            continue
        together = Terms()
        for part in own:
            together.add(part.terms)
        yield from _unmet(clause, words[clause], together, path_text(own[0].path))
    whole = f" {plain(' '.join(words.values()))} "
    for part in parts:
        yield from _unfounded(part, " ".join(words[clause] for clause in part.clauses or ()), whole)


def _unmet(clause: Clause, text: str, said: Terms, path: str) -> Iterator[Breach]:
    def breach(kind: str, message: str) -> Breach:
        return Breach("obligations", kind, f"line {clause.line} {message}", clause.id, path)

    for quantity in terms.quantities(text):
        used = {operator for operator, number in said.comparisons if number in quantity.values}
        allowed = {quantity.operator, _OPPOSITE.get(quantity.operator or "") if _TURNS_ROUND.search(text) else None}
        if not quantity.values & said.numbers:
            if quantity.operator or quantity.values - {0, 1}:
                yield breach("number_missing", f"says {quantity.written}, which is in none of its steps")
        elif quantity.operator and used and not used & allowed:
            yield breach(
                "comparison_differs",
                f"says {quantity.operator} {quantity.written}, and its steps say {' and '.join(sorted(used))}",
            )
    written = f" {plain(' '.join(said.words))} "
    for outcome in terms.outcomes(text):
        if f" {plain(outcome)} " not in written:
            yield breach("outcome_missing", f"names {outcome!r}, which is in none of its steps")


def _unfounded(part: Part, text: str, whole: str) -> Iterator[Breach]:
    def breach(kind: str, message: str) -> Breach:
        return Breach(
            "obligations",
            kind,
            f"{part.name} {message}",
            part.clauses[0].id if part.clauses else None,
            path_text(part.path),
        )

    if part.clauses is None:
        yield breach(
            "no_clause", f"cites {part.citation!r}, which is not in the text" if part.citation else "cites no clause"
        )
        return
    if part.idle:
        yield breach("no_use", part.idle)
    given = {value for quantity in terms.quantities(text) for value in quantity.values}
    for number in sorted(part.terms.numbers - given - {0, 1}):
        yield breach("number_invented", f"uses {number.normalize():f}, which its clauses do not give")
    for ending in part.terms.endings:
        if plain(ending) and f" {plain(ending)}" not in whole:
            yield breach("outcome_invented", f"ends with {ending!r}, which the text does not name")
