"""Checks a spec against its procedure without a model: citations, numbers, comparisons and outcomes.

A check that matches words gives a warning, unless a second fact makes it sure.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from decimal import Decimal

from interlock.contracts import spec as s
from interlock.contracts.errors import path_text
from interlock.contracts.settings import Settings
from interlock.services.authoring.prose import parts as p
from interlock.services.authoring.prose import terms
from interlock.services.authoring.prose.citations import Citations
from interlock.services.authoring.prose.clauses import OBLIGING, Clause, plain
from interlock.services.authoring.prose.parts import Part, Standing
from interlock.services.authoring.prose.quantities import Quantity, outcomes, quantities
from interlock.services.authoring.prose.safeguards import Safeguards
from interlock.services.authoring.prose.terms import Terms, Threshold
from interlock.services.authoring.prose.violations import Violation
from interlock.services.check import nesting
from interlock.services.check.analysis import Analysis

_CONDITIONAL = re.compile(r"\b(if|when|unless|whether)\b", re.IGNORECASE)
_AGAIN = re.compile(r"\b(retry|retries|retried|again|more times?|further)\b", re.IGNORECASE)
_SAME_BOUNDARY = {"<": ">=", "<=": ">", ">": "<=", ">=": "<"}
_CONVERSIONS = {Decimal("0.01"), *map(Decimal, (7, 12, 24, 60, 100, 365, 1000, 1024, 3600, 86_400))}
_LONGEST_OUTCOME_WORDS = 3


def _found(kind: str, message: str, clause: Clause | None, part: Part | None, *, sure: bool) -> Violation:
    place = clause.id if clause else None, path_text(part.path) if part else None
    return Violation("obligations", kind, message, *place, "error" if sure else "warning")


def _shown(number: Decimal) -> str:
    return f"{number.normalize():f}"


def _agrees(quantity: Quantity, threshold: Threshold) -> bool:
    """Whether a comparison divides cases where the text does. For whole numbers, "over 3" is also `>= 4`."""
    operator = quantity.operator
    if operator is None or threshold.operator not in _SAME_BOUNDARY:
        return threshold.number in quantity.values
    if threshold.operator in (operator, _SAME_BOUNDARY[operator]):
        return threshold.number in quantity.values
    return threshold.is_whole and threshold.number - (1 if operator in (">", "<=") else -1) in quantity.values


def _passed_fields(part: Part) -> Iterator[tuple[str, str]]:
    """Yields each argument of a tool that is given one field as it is, with that field's path."""
    if isinstance(part.facts.step, s.CallStep | s.EffectStep):
        for argument, value in part.facts.step.with_.items():
            if isinstance(value, str) and (field := re.fullmatch(r"\$\{((?:\w+\.)*\w+)\}", value)):
                yield argument, field[1]


class Obligations:
    """The checks of one spec. An answer of the procedure's owner counts as part of its clause's text."""

    def __init__(
        self,
        analysis: Analysis,
        parts: Sequence[Part],
        header: Terms,
        standings: Mapping[Clause, Standing],
        cite: Citations,
        settings: Settings,
    ) -> None:
        self._analysis, self._parts, self._header, self._standings = analysis, parts, header, standings
        self._clauses, self._cite = list(standings), cite
        answers = analysis.spec.source.answers if analysis.spec.source else {}
        self._words = {each: f"{each.text} {answers.get(each.id, '')}".strip() for each in standings}
        self._quantities = {each: quantities(text) for each, text in self._words.items()}
        self._whole_text = f" {plain(' '.join(self._words.values()))} "
        self._whole_spec = terms.together([header, *(each for part in parts for each in (part.terms, part.borrowed))])
        self._used = {usage.capability for each in analysis.family() for _, usage in each.usages()}
        self._safeguards = Safeguards(analysis, self._whole_spec, settings)
        self._read = {name for _, reading in analysis.readings() for name in reading.names}
        self._strays = {part: self._unsupported_numbers(part, self._context(part)) for part in parts}

    def violations(self) -> Iterator[Violation]:
        yield from self._of_declarations()
        for clause, (status, reason) in self._standings.items():
            if status == "not_implemented" and reason is None:
                message = f"no step cites line {clause.line}, and `source` does not say why"
                yield _found("not_implemented", message, clause, None, sure=True)
            elif status == "background" and reason and (word := OBLIGING.search(clause.text)):
                message = f'line {clause.line} says "{word[0]}", and is declared to be background'
                yield _found("obliges", message, clause, None, sure=False)
            elif status == "implemented" and clause.kind != "code" and (own := self._own(clause)):
                yield from self._of_clause(clause, own)
        for part in self._parts:
            yield from self._of_part(part)

    def _of_declarations(self) -> Iterator[Violation]:
        for citation, (status, reason) in p.declarations(self._analysis.spec.source):
            if (cited := self._cite(citation)) is None:
                yield _found(
                    "no_clause", f"`source` cites {citation!r}, which is not in the text", None, None, sure=False
                )
            elif status == "by_tool" and not {name.strip() for name in (reason or "").split(",")} <= self._used:
                message = f"line {next(iter(cited)).line} is left to {reason}, which is no capability that a step uses"
                yield _found("no_tool", message, next(iter(cited)), None, sure=True)

    def _own(self, clause: Clause) -> list[Part]:
        """Returns the parts that cite a clause or, for a lead-in that none cites, those that cite its items."""
        own = p.citing(self._parts, clause)
        return own or [part for part in self._parts if clause.kind == "text" and clause in self._context(part)]

    def _inside(self, own: Sequence[Part]) -> list[Part]:
        return [part for part in self._parts if any(nesting.is_inside(part.path, each.path) for each in own)]

    def _context(self, part: Part) -> list[Clause]:
        """Returns the clauses that a part cites, with those that introduce them."""
        found = list(part.clauses or ())
        for clause in found:
            if clause.lead_in is not None and self._clauses[clause.lead_in] not in found:
                found.append(self._clauses[clause.lead_in])
        return found

    def _unsupported_numbers(self, part: Part, clauses: Sequence[Clause]) -> set[Decimal]:
        given = [each for clause in clauses for each in self._quantities[clause]]
        compared = {each.number for each in part.terms.thresholds}
        numbers = part.terms.numbers - {0, 1} - (_CONVERSIONS - compared)
        numbers -= {value for each in given for value in each.values}
        numbers -= {each.number for each in part.terms.thresholds if any(_agrees(said, each) for said in given)}
        return numbers - {each.number + step for each in given if each.unit == "time" for step in (1, -1)}

    def _of_clause(self, clause: Clause, own: list[Part]) -> Iterator[Violation]:
        said = terms.together(each for part in own for each in (part.terms, part.borrowed))
        found = [self._unmet(each, clause, own, said) for each in self._quantities[clause]]
        found += [self._unnamed(each, clause, own) for each in outcomes(clause.text)]
        found += self._safeguards.missing(self._words[clause], own, self._inside(own))
        for kind, message, sure in dict.fromkeys(filter(None, found)):
            yield _found(kind, f"line {clause.line} {message}", clause, own[0], sure=sure)

    def _unmet(self, quantity: Quantity, clause: Clause, own: list[Part], said: Terms) -> tuple[str, str, bool] | None:
        """Returns the kind, the message and the certainty of a quantity's violation, if it has one."""
        words = f"says {' '.join(filter(None, [quantity.subject, quantity.operator, quantity.written]))}"
        # An answer may repeat the numbers that it rejects.
        is_sure = quantity in quantities(clause.text)
        if quantity.unit == "time" and said.bounds:
            allowed = {quantity.number, *[quantity.number + 1] * bool(_AGAIN.search(self._words[clause]))}
            counted = any(quantity.number - each.number in (-1, 0, 1) for each in said.thresholds if each.number)
            if counted or allowed & said.bounds:
                return None
            limits = " and ".join(map(_shown, sorted(said.bounds)))
            is_sure &= quantity.number > 1 and bool(quantity.operator or _AGAIN.search(clause.text))
            # The first try may come before the loop.
            is_sure &= quantity.number - 1 not in said.bounds and quantity.number + 1 not in said.bounds
            return "bound_differs", f"{words}, and its steps allow {limits}", is_sure
        thresholds = said.thresholds | self._header.thresholds
        if quantity.subject and (named := {each for each in said.thresholds if quantity.subject in each.names}):
            if any(_agrees(quantity, each) for each in named):
                return None
            used = " and ".join(sorted(f"{each.operator} {_shown(each.number)}" for each in named))
            return "comparison_differs", f"{words}, and its steps say {used}", is_sure
        if any(_agrees(quantity, each) for each in thresholds):
            if quantity.subject and quantity.subject not in said.names and self._is_field(quantity.subject):
                is_sure &= quantity.subject not in self._whole_spec.names and bool(said.thresholds)
                return "field_missing", f"{words}, and its steps do not read that field", is_sure
            return None
        if near := [each for each in said.thresholds if each.number in quantity.values]:
            # "More than two are missing" may be a test of how many are present.
            named_words = set(plain(" ".join(name for each in near for name in each.names)).split())
            faces_same_way = any(each.operator[0] == (quantity.operator or " ")[0] for each in near)
            is_sure &= faces_same_way or not named_words.isdisjoint(plain(clause.text).split())
            used = " and ".join(sorted({each.operator for each in near}))
            return "comparison_differs", f"{words}, and its steps say {used}", is_sure
        if quantity.values & (said.every_number | self._header.every_number):
            return None
        is_limit = bool(quantity.operator or quantity.in_range)
        if not is_limit and (quantity.in_code or quantity.number in (0, 1)):
            return None
        periods = {
            each: text for part in own for each, text in part.terms.periods.items() if each in self._strays[part]
        }
        if periods and is_limit and (unit := quantity.unit_seconds):
            # For dates, "over 30 days" is also `>= 31d`, and business days have no fixed length.
            is_sure &= all(abs(each / unit - quantity.number) != 1 for each in periods)
            is_sure &= not re.search("business|working", quantity.written, re.IGNORECASE)
            return "number_missing", f"{words}, and its steps say {' and '.join(periods.values())}", is_sure
        # It is sure if the steps hold some other threshold in its place.
        replaced = any(self._strays[part] & {each.number for each in part.terms.thresholds} for part in own)
        replaced |= any(part.borrowed.thresholds for part in own)
        replaced |= quantity.subject is not None and self._is_field(quantity.subject) and bool(said.thresholds)
        return "number_missing", f"{words}, which is in none of its steps", is_sure and is_limit and replaced

    def _is_field(self, name: str) -> bool:
        shapes = (*self._analysis.inputs.values(), *(facts.artifact for facts in self._analysis.facts.values()))
        return name in self._analysis.inputs or any(name in each.fields for each in shapes)

    def _unnamed(self, outcome: str, clause: Clause, own: list[Part]) -> tuple[str, str, bool] | None:
        written = set(plain(" ".join(self._whole_spec.words)).split())
        near = terms.together(part.terms for part in self._inside(own))
        wanted = set(plain(outcome).split())
        is_given_by_steps = wanted <= set(plain(" ".join(near.words)).split())
        ends_as_told = not near.endings or not {*map(plain, near.endings)}.isdisjoint(map(plain, outcomes(clause.text)))
        if is_given_by_steps or (wanted <= written and ends_as_told):
            return None
        if other := self._swapped_with(outcome, near):
            return "outcome_swapped", f"names {outcome!r}, and its steps have the outcome of line {other.line}", True
        is_sure = not wanted <= written and any(map(self._is_invented, near.endings))
        return "outcome_missing", f"names {outcome!r}, which is in none of its steps", is_sure

    def _swapped_with(self, outcome: str, near: Terms) -> Clause | None:
        """Returns a clause whose outcome is among the endings of `near`, and whose own steps give `outcome` instead."""
        for other in self._clauses:
            if theirs := {*map(plain, near.endings)}.intersection(map(plain, outcomes(other.text))):
                given = {plain(each) for part in self._inside(self._own(other)) for each in part.terms.endings}
                if plain(outcome) in given and theirs.isdisjoint(given):
                    return other
        return None

    def _is_invented(self, ending: str) -> bool:
        return 0 < len(plain(ending).split()) <= _LONGEST_OUTCOME_WORDS and f" {plain(ending)}" not in self._whole_text

    def _must_be_used(self, part: Part) -> bool:
        """A procedure may ask for a look-up or an acknowledgement, and decide nothing by it."""
        step = part.facts.step
        if isinstance(step, s.AgentStep):
            return not step.agent.effects
        return isinstance(step, s.SetStep) or (isinstance(step, s.AskStep) and step.schema_ is not None)

    def _odd_arguments(self, part: Part) -> Iterator[tuple[str, bool]]:
        """Yields a message for each argument that is given another field, though one of its own name is at hand.

        It is sure if the two names share no word, and every other step gives that argument its namesake.
        """
        for argument, path in _passed_fields(part):
            if (
                (field := path.rpartition(".")[2]) not in (argument, path)
                and "_" in argument
                and self._is_field(argument)
            ):
                others = [each for other in self._parts if other is not part for each in _passed_fields(other)]
                given = {each.rpartition(".")[2] for name, each in others if name == argument}
                is_sure = given == {argument} and set(argument.split("_")).isdisjoint(field.split("_"))
                yield f"gives {path} as {argument}, which is another field; if that is meant, `set` it first", is_sure

    def _of_part(self, part: Part) -> Iterator[Violation]:
        def found(kind: str, message: str, *, sure: bool) -> Violation:
            first = next((each for each in part.clauses or () if each.kind != "heading"), None)
            return _found(kind, f"{part.name} {message}", first, part, sure=sure)

        if part.clauses is None:
            message = f"cites {part.citation!r}, which is not in the text" if part.citation else "cites no clause"
            yield found("no_clause", message, sure=True)
            return
        step, written = part.facts.step, part.written
        if written.get("then") == [] and "if" in written and not written.get("else"):
            yield found("no_use", "decides nothing: its branch is empty", sure=True)
        elif nesting.artifact(step) not in self._read and not written.get("labels"):
            decides = any(_CONDITIONAL.search(each.text) for each in part.clauses) and isinstance(step, s.CallStep)
            if (decides or isinstance(step, s.SetStep | s.AskStep | s.AgentStep)) and not written.get("checks"):
                yield found("no_use", "gives a value that nothing uses", sure=self._must_be_used(part))
        yield from (found("argument_differs", words, sure=sure) for words, sure in self._odd_arguments(part))
        nowhere = self._unsupported_numbers(part, self._clauses) if self._strays[part] else set()
        for number in sorted(self._strays[part]):
            is_threshold = any(each.number == number and each.operator[0] in "<>" for each in part.terms.thresholds)
            source = "the text does not" if number in nowhere else "its clauses do not"
            message = f"uses {part.terms.periods.get(number) or _shown(number)}, which {source} give"
            yield found("number_invented", message, sure=is_threshold and number in nowhere)
        if any(outcomes(self._words[each]) for each in part.clauses):
            for ending in filter(self._is_invented, sorted(part.terms.endings)):
                yield found("outcome_invented", f"ends with {ending!r}, which the text does not name", sure=False)
