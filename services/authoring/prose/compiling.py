"""The prose compiler's main loop. It drafts a spec, repairs it, splits steps that are too complex, and reviews it.

Where the procedure is unclear, the loop returns questions for the procedure's owner instead of guessing.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field

from interlock.contracts import policy
from interlock.contracts.errors import InterlockError
from interlock.contracts.values import Json
from interlock.contracts.views import Burden, StepBurden
from interlock.services.authoring.prose import prompts, terms
from interlock.services.authoring.prose.decomposing import decompose
from interlock.services.authoring.prose.drafting import Draft, Section, sections
from interlock.services.authoring.prose.model_client import UnusableReply, compact
from interlock.services.authoring.prose.obligations import Violation
from interlock.services.authoring.prose.review import Review, Reviewer
from interlock.services.authoring.yaml_writer import as_yaml
from interlock.services.check import nesting

_HEADER_CHARACTERS = 6000
_MAX_COMPLAINTS = 4


@dataclass
class Options:
    """How many times a draft may be repaired, and how complex a step may be before it is split."""

    repairs: int = 3
    limits: StepBurden = field(
        default_factory=lambda: StepBurden(id="", cyclomatic=6, context_tokens=2000, live_artifacts=0)
    )
    validate: bool = True
    """Turned off only by the benchmark that measures what validation is worth."""


@dataclass
class Outcome:
    """The last review of a draft, with any questions for the procedure's owner."""

    review: Review
    questions: list[dict[str, str]] = field(default_factory=list)
    burden_before: Burden | None = None


class Compiling:
    """One compilation of a procedure into a spec."""

    def __init__(
        self, reviewer: Reviewer, source: dict[str, Json], answers: Mapping[str, str], options: Options
    ) -> None:
        assert reviewer.model_client is not None
        self._reviewer, self._model = reviewer, reviewer.model_client
        self._answers, self._options = answers, options
        self._source = source | ({"answers": dict(answers)} if answers else {})
        settings, principal = reviewer.project.settings, reviewer.principal
        # The model is shown only the tools that this principal may use.
        self._catalog = {
            name: tool
            for name, tool in reviewer.project.catalog.items()
            if not policy.rule_on(settings, principal, name, {}, mutates=tool.kind == "effect").denial
        }

    async def run(self) -> Outcome:
        reviewer, parts = self._reviewer, sections(self._reviewer.clauses)
        if not parts:
            raise InterlockError("invalid_input", "the text has no clause that asks for anything")
        self._model.tell("reading the procedure")
        request = f"{prompts.tools(self._catalog)}\n\nThe procedure:\n{reviewer.prose[:_HEADER_CHARACTERS]}"
        header = await self._model.ask(prompts.HEADER, request, prompts.HEADER_SCHEMA)
        draft = Draft(header, parts, self._catalog, self._source, reviewer.principal)
        for section in parts:
            await self._write(draft, section, [])
        for repair in range(self._options.repairs + 1):
            outcome = await self._assess(draft)
            if outcome.questions or not outcome.review.violations or repair == self._options.repairs:
                break
            blamed = [(violation, draft.blame(violation)) for violation in outcome.review.violations]
            for section in parts:
                if complaints := [
                    violation for violation, at_fault in blamed if any(each is section for each in at_fault)
                ]:
                    await self._write(draft, section, complaints)
        return outcome

    async def _write(self, draft: Draft, section: Section, complaints: list[Violation]) -> None:
        index = next(n for n, each in enumerate(draft.sections) if each is section)
        self._model.tell(f"{'repairing' if complaints else 'drafting'} section {index + 1} of {len(draft.sections)}")
        analysis = self._reviewer.compile(as_yaml(draft.document(index))).compiled.analysis
        facts = analysis.facts.values() if analysis else ()
        written = {nesting.artifact(each.step) or "": each.artifact for each in facts if not each.loops}
        known = {name: shape for name, shape in ((analysis.inputs if analysis else {}) | written).items() if name}
        request = prompts.section(
            self._catalog, known, prompts.quoted(section.clauses, self._answers), section is draft.sections[-1]
        )
        if complaints:
            reasons = "\n".join(f"- {each.message}" for each in complaints[:_MAX_COMPLAINTS])
            request += f"\n\nYou wrote {compact(section.answer)}\nIt was refused:\n{reasons}"
            request += "\nWrite all of these clauses' steps again, corrected."
        try:
            section.answer = await self._model.ask(
                prompts.LANGUAGE, request, prompts.section_schema(self._catalog, section.clauses)
            )
        except UnusableReply as error:
            self._model.tell(error.message)

    async def _assess(self, draft: Draft) -> Outcome:
        reviewer = self._reviewer
        review = reviewer.compile(draft.text())
        if questions := draft.questions(self._answers):
            return Outcome(review, questions)
        if review.compiled.ir is None or not self._options.validate:
            return Outcome(review)
        reviewer.check_obligations(review)
        if review.violations:
            return Outcome(review, self._threshold_questions(review))
        lighter = await decompose(reviewer, review, self._options.limits)
        return Outcome(await reviewer.review(lighter.text, thorough=False), burden_before=review.compiled.burden)

    def _threshold_questions(self, review: Review) -> list[dict[str, str]]:
        """Returns a question for the owner about each threshold that the model invented.

        No repair can supply a threshold that the procedure does not give.
        """
        clauses, questions = {each.id: each for each in self._reviewer.clauses}, {}
        for violation in (each for each in review.violations if each.kind == "number_invented" and each.clause):
            clause = clauses[violation.clause or ""]
            gives_no_number = clause.id not in self._answers and not terms.quantities(clause.text)
            if gives_no_number and not _may_be_miscited(violation, review):
                questions[clause.id] = (
                    f'What is the threshold in "{clause.text}"? '
                    f"The text gives none, and {violation.message.partition(',')[0]}."
                )
        return [{"clause": clause, "question": question} for clause, question in questions.items()]


def _may_be_miscited(violation: Violation, review: Review) -> bool:
    """Whether a number that looks invented may come from the procedure, in a step that cites the wrong clause.

    That is possible if the review also found a clause that has no step, or whose number is missing from the spec.
    """
    return any(
        other.kind in ("number_missing", "not_implemented") for other in review.violations if other is not violation
    )
