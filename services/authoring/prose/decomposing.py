"""Has the model split steps that are too complex. A rewrite is kept only if it is simpler and behaves the same."""

from copy import deepcopy

from interlock.contracts.errors import FieldPath, path_text
from interlock.contracts.scenarios import World
from interlock.contracts.values import Json
from interlock.contracts.views import StepBurden
from interlock.services.authoring.dry_run.mutations import at
from interlock.services.authoring.dry_run.runner import DryRun, execute_dry_run
from interlock.services.authoring.dry_run.scripted import Script
from interlock.services.authoring.prose import prompts
from interlock.services.authoring.prose.model_client import UnusableReply, compact
from interlock.services.authoring.prose.review import Review, Reviewer
from interlock.services.authoring.yaml_writer import as_yaml
from interlock.services.parse.stage import parse

_PROPOSALS = 2


def _excess(step: StepBurden, limits: StepBurden) -> float:
    return max(0, step.cyclomatic / limits.cyclomatic - 1) + max(0, step.context_tokens / limits.context_tokens - 1)


def _overloaded(review: Review, limits: StepBurden) -> list[tuple[FieldPath, float]]:
    assert review.compiled.analysis is not None
    weighed = zip(review.compiled.analysis.facts.values(), review.compiled.burden.steps, strict=True)
    # A call bears its workflow's whole burden, which no rewrite of the call can lighten.
    return [(each.path, _excess(step, limits)) for each, step in weighed if _excess(step, limits) and not each.callee]


async def decompose(reviewer: Reviewer, review: Review, limits: StepBurden) -> Review:
    """Splits each step that is too complex.

    It works from the last step to the first, so that a rewrite does not move the steps that are still to be split.
    """
    assert reviewer.model_client is not None
    for path, _ in reversed(_overloaded(review, limits)):
        await reviewer.generate_scenarios(review)
        document, complaint = parse(review.text).value, ""
        request = (
            f"This step is too heavy: {compact(at(document, path))}\n"
            f'Answer {{"steps": [...]}} with steps that do the same, '
            f"each with at most {limits.cyclomatic - 1} of && || ?: "
            "Name the parts with `set` steps first. Keep its clause ids, and its id on the last step."
        )
        for _ in range(_PROPOSALS):
            reviewer.model_client.tell(f"splitting {path_text(path)}")
            try:
                answer = await reviewer.model_client.ask(
                    prompts.LANGUAGE, request + complaint, prompts.steps_schema(reviewer.project.catalog)
                )
            except UnusableReply:
                break
            rewritten, index = deepcopy(document), int(path[-1])
            at(rewritten, path[:-1])[index : index + 1] = answer["steps"]
            proposal = reviewer.compile(as_yaml(rewritten))
            if not (objection := await _objection(reviewer, review, proposal, limits)):
                review = proposal
                break
            complaint = f"\nYou proposed {compact(answer['steps'])}, but {objection}."
    return review


async def _objection(reviewer: Reviewer, old: Review, new: Review, limits: StepBurden) -> str | None:
    """Returns why a rewrite must be refused, or None if it can be kept."""
    if new.compiled.ir is None:
        return new.violations[0].message
    if sum(excess for _, excess in _overloaded(new, limits)) >= sum(excess for _, excess in _overloaded(old, limits)):
        return "that is no lighter"
    # The scenarios of both specs are run, since the rewrite may have thresholds that the original lacks.
    await reviewer.generate_scenarios(new)
    for _, trial in (*old.scenarios, *new.scenarios):
        results = []
        for each in (old, new):
            assert each.compiled.ir is not None
            script = Script(World.model_validate(trial.world))
            dry_run = await execute_dry_run(reviewer.project, each.text, each.compiled.ir, script, reviewer.principal)
            results.append(_behaviour(dry_run))
        if results[0] != results[1]:
            return f"with {compact(trial.world['inputs'])} and {compact(trial.world['tools'])} it behaves differently"
    return None if old.scenarios else "no scenario shows that it behaves the same"


def _behaviour(dry_run: DryRun) -> Json:
    run, effects = dry_run.run, [(each.key, each.args) for each in dry_run.script.sent]
    return [run.status, run.output, run.error and run.error.code, effects, len(run.tasks)]
