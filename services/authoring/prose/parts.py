"""Ties each step of a spec to the clauses that it cites, and says where each clause stands. This module does no I/O."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from interlock.contracts import spec as s
from interlock.contracts.errors import FieldPath, path_text
from interlock.contracts.spec.sections import Source
from interlock.contracts.values import Json
from interlock.services.authoring.dry_run.mutations import at
from interlock.services.authoring.prose import terms
from interlock.services.authoring.prose.citations import Citations
from interlock.services.authoring.prose.clauses import Clause
from interlock.services.authoring.prose.terms import Terms
from interlock.services.check import nesting
from interlock.services.check.analysis import Analysis, Facts

Status = Literal["implemented", "background", "by_tool", "not_implemented"]

_BLOCKS = ("then", "else", "default", "do", "try", "catch", "switch", "parallel", "clause", "id")
# These keys say how a step runs. They can meet a clause, but the spec's author may choose them freely.
_OPTIONS = ("retry", "timeout", "max", "concurrency", "schema", "repairs", "min_confidence", "agent", "escalation")
_DECLARATIONS: dict[str, Status] = {"background": "background", "by_tool": "by_tool", "set_aside": "not_implemented"}


@dataclass(eq=False)
class Part:
    """A step, or one case of a switch, with the clauses that it cites."""

    name: str
    path: FieldPath
    facts: Facts
    written: Json
    citation: str | None
    """The part's own `clause` citation, or else the citation of the nearest enclosing step."""
    clauses: dict[Clause, int] | None
    """Each clause that it cites, with the citation's breadth."""
    terms: Terms
    borrowed: Terms
    """The terms of the workflow that it calls, and the bounds of the loops around it. They can meet a clause."""


class Standing(NamedTuple):
    """What became of a clause. `reason` is what the spec's `source` says of it, if that decided."""

    status: Status
    reason: str | None = None


def _terms(facts: Facts, written: Json, under: FieldPath = ()) -> Terms:
    own = {key: value for key, value in written.items() if key not in _BLOCKS and key not in _OPTIONS}
    options = [written.get(key) for key in _OPTIONS]
    # How long people get, and how often they are reminded, is the author's choice too.
    for key in own.keys() & {"ask", "approval"}:
        options.append(own.pop(key))
    readings = (each for each in facts.all_readings if nesting.is_inside(each.path, (*facts.path, *under)))
    found = terms.terms_of(own, options, readings)
    repeats = [written.get("retry", {}).get("attempts"), written.get("repairs")]
    repeats += [written["max"]] if "while" in written else []
    found.bounds.update(*map(terms.numbers_in, repeats))
    found.endings = {each for each in terms.literals(own.get("end")) if isinstance(each, str) and "${" not in each}
    return found


def _borrowed(facts: Facts, analysis: Analysis) -> Terms:
    found = []
    for callee in facts.callee.family() if facts.callee else ():
        assert callee.call
        found += [_terms(inner, at(callee.call.callee.document.value, path)) for path, inner in callee.facts.items()]
    loops = (analysis.facts[path].step for path in facts.loops)
    found += [Terms(bounds=terms.numbers_in(each.max)) for each in loops if isinstance(each, s.WhileStep)]
    return terms.together(found)


def parts_of(analysis: Analysis, document: Json, cite: Citations) -> list[Part]:
    parts: dict[FieldPath, Part] = {}
    for path, facts in analysis.facts.items():
        cases = facts.step.switch if isinstance(facts.step, s.SwitchStep) else []
        outer = next((parts[path[:end]].citation for end in range(len(path), 0, -1) if path[:end] in parts), None)
        places: list[FieldPath] = [("switch", index) for index in range(len(cases))]
        for under in [*places, ()]:
            here, written = (*path, *under), at(document, (*path, *under))
            # A switch's default handles whatever the cases do not, so the default may borrow the cases' citations.
            of_cases = "" if under else ", ".join(filter(None, (each.clause for each in cases)))
            citation = written.get("clause") or facts.step.clause or outer or of_cases or None
            said = Terms() if cases and not under else _terms(facts, written, under)
            name, cited = facts.step.id or path_text(here), cite(citation) if citation else None
            parts[here] = Part(name, here, facts, written, citation, cited, said, _borrowed(facts, analysis))
    return list(parts.values())


def header_terms(analysis: Analysis, document: Json) -> Terms:
    """Returns the terms of what cannot cite a clause, and may meet any: schemas, scopes, acceptance and defaults."""
    rest = [value for key, value in document.items() if key not in ("steps", "source", "intent", "version", "workflow")]
    return terms.terms_of(None, rest, [*analysis.header, *analysis.acceptance])


def citing(parts: Sequence[Part], clause: Clause) -> list[Part]:
    return [part for part in parts if clause in (part.clauses or ())]


def declarations(source: Source | None) -> Iterator[tuple[str, Standing]]:
    """Yields each citation in a spec's `source`, with what is declared of its clauses."""
    for key, status in _DECLARATIONS.items() if source else ():
        yield from ((citation, Standing(status, reason)) for citation, reason in getattr(source, key).items())


def standings(
    clauses: Sequence[Clause], parts: Sequence[Part], source: Source | None, cite: Citations
) -> dict[Clause, Standing]:
    """The narrowest citation of a clause decides its standing. In a tie, a declaration does, and `set_aside` first."""
    claims = [(part.clauses, Standing("implemented")) for part in parts]
    claims += [(cite(citation), standing) for citation, standing in declarations(source)]
    narrowest: dict[Clause, tuple[int, Standing]] = {}
    for cited, standing in claims:
        for clause, breadth in (cited or {}).items():
            if breadth > 1 and clause.kind == "heading" and not clause.normative:
                continue
            if clause not in narrowest or breadth <= narrowest[clause][0]:
                narrowest[clause] = breadth, standing
    found = {clause: standing for clause, (_, standing) in narrowest.items()}
    # A lead-in stands as the first of its items that does, unless it is cited itself.
    for clause in reversed(clauses):
        if clause.lead_in is not None and clause in found and (lead_in := clauses[clause.lead_in]) not in narrowest:
            is_only_lead_in = lead_in.text.endswith(":") or lead_in.kind == "table_header"
            if is_only_lead_in and found.get(lead_in) != Standing("implemented"):
                found[lead_in] = found[clause]
    return {
        each: found.get(each) or Standing("not_implemented" if each.normative else "background") for each in clauses
    }
