"""The prose compiler's main loop. It drafts a spec, reviews it, and repairs it until it passes or stops changing.

Where the procedure is unclear, the loop returns questions for the procedure's owner instead of guessing.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from interlock.contracts import spec as s
from interlock.contracts.errors import InterlockError, path_text
from interlock.contracts.scenarios import Reply, World
from interlock.contracts.values import Json
from interlock.contracts.views import Burden, StepBurden
from interlock.services.authoring.prose.drafting import Draft
from interlock.services.authoring.prose.model_client import UnusableReply
from interlock.services.authoring.prose.quantities import quantities
from interlock.services.authoring.prose.review import Review, Reviewer
from interlock.services.authoring.prose.violations import Violation

_UNTRUSTED = (
    "a draft may not use allow_untrusted: look the value up with an authoritative tool, or `ask` a person for it"
)


@dataclass
class Options:
    """How many times a draft may be repaired, and how complex a step should be at most."""

    repairs: int = 3
    limits: StepBurden = field(
        default_factory=lambda: StepBurden(id="", cyclomatic=6, context_tokens=2000, live_artifacts=0)
    )


@dataclass
class Outcome:
    """The last review of a draft, with any questions for the procedure's owner."""

    review: Review
    questions: list[dict[str, str]] = field(default_factory=list)
    burden_before: Burden | None = None
    """The burden of the first draft that compiled."""


async def compile_procedure(
    reviewer: Reviewer, source: dict[str, Json], answers: Mapping[str, str], options: Options
) -> Outcome:
    assert reviewer.model_client is not None
    if not any(each.normative for each in reviewer.clauses):
        raise InterlockError("invalid_input", "the text has no clause that asks for anything")
    fixed = {"source": source, "intent": {"owner": reviewer.principal}}
    draft = Draft(reviewer.model_client, reviewer.clauses, reviewer.tools, options.limits, fixed)
    await draft.write(answers)
    tried: dict[str, Review] = {}
    before = None
    for repairs_left in reversed(range(options.repairs + 1)):
        if questions := _by_clause(draft.questions(), reviewer):
            return Outcome(reviewer.check(draft.text()), questions, before)
        if (text := draft.text()) in tried:
            review = tried[text]
            break
        review = tried[text] = reviewer.check(text)
        review.found += _beyond_a_draft(review, options.limits)
        # A heavy `agent` step gets one chance to be split, before the model's layers are paid for.
        is_heavy = before is None and repairs_left > 0 and any(each.kind == "heavy_agent" for each in review.found)
        before = before or (review.compiled.burden if review.compiled.ir else None)
        if not is_heavy:
            await reviewer.run(review, [*map(_as_world, draft.examples())], thorough=False)
        if not (review.errors or is_heavy) or not repairs_left:
            break
        try:
            await draft.repair(review.found)
        except UnusableReply as error:
            reviewer.model_client.tell(error.message)
        if is_heavy:
            del tried[text]
    return Outcome(review, _by_clause([*_threshold_questions(review, reviewer, answers)], reviewer), before)


def _as_world(example: Json) -> World:
    # An example's text is data, and a scenario's reply is a template.
    def escaped(value: Json) -> Json:
        if isinstance(value, dict):
            return {key: escaped(each) for key, each in value.items()}
        if isinstance(value, list):
            return [escaped(each) for each in value]
        return value.replace("${", "${'${'}") if isinstance(value, str) else value

    replies = {tool: [Reply(returns=escaped(value))] for tool, value in example["returns"].items()}
    return World(inputs=example["inputs"], tools=replies)


def _beyond_a_draft(review: Review, limits: StepBurden) -> Iterator[Violation]:
    """Yields what only a draft is held to. Only a model suffers from a heavy step, so the kinds differ."""
    if (analysis := review.compiled.analysis) is None or review.compiled.ir is None:
        return
    for facts in analysis.with_proposable():
        if isinstance(facts.step, s.EffectStep) and facts.step.allow_untrusted:
            yield Violation("compiler", "unsafe_effect", _UNTRUSTED, path=path_text(facts.path))
    for facts, weight in zip(analysis.facts.values(), review.compiled.burden.steps, strict=True):
        # A call bears its workflow's whole burden, which no rewrite of the call can lighten.
        for metric in () if facts.callee else ("cyclomatic", "context_tokens"):
            if (figure := getattr(weight, metric)) > (limit := getattr(limits, metric)):
                kind = "heavy_agent" if isinstance(facts.step, s.AgentStep) else "heavy_step"
                message = f"{facts.name} is heavy: its {metric} is {figure}, and the limit is {limit}"
                yield Violation("compiler", kind, message, None, path_text(facts.path), "warning")


def _by_clause(questions: list[dict[str, str]], reviewer: Reviewer) -> list[dict[str, str]]:
    """Joins the questions about each clause, since an answer is filed under the id of its clause."""
    joined: dict[str, dict[str, None]] = {}
    for each in questions:
        cited = reviewer.cite(each["clause"].strip("[] ")) or [next(c for c in reviewer.clauses if c.normative)]
        joined.setdefault(next(iter(cited)).id, {})[each["question"]] = None
    return [{"clause": clause, "question": " ".join(asked)} for clause, asked in joined.items()]


def _threshold_questions(review: Review, reviewer: Reviewer, answers: Mapping[str, str]) -> Iterator[dict[str, str]]:
    """Yields a question about each threshold that the model invented and kept, for a clause that gives none."""
    clauses = {each.id: each for each in reviewer.clauses}
    for violation in (each for each in review.errors if each.kind == "number_invented" and each.clause):
        clause = clauses[violation.clause or ""]
        if clause.id not in answers and not quantities(clause.text):
            question = f'What is the threshold in "{clause.text}"? {violation.message}.'
            yield {"clause": clause.id, "question": question}
