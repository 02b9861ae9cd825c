"""Reviews whether a spec follows its text, in three layers: obligations, a model as judge, and differential runs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from interlock.contracts import events as e
from interlock.contracts.errors import FieldPath, InterlockError, path_text
from interlock.contracts.types import shapes
from interlock.contracts.values import Json
from interlock.services.authoring.dry_run.generation import Trial
from interlock.services.authoring.dry_run.mutations import at
from interlock.services.authoring.dry_run.scenario_files import DryRuns
from interlock.services.authoring.prose import differential, obligations, prompts
from interlock.services.authoring.prose.clauses import Clause
from interlock.services.authoring.prose.model_client import ModelClient, UnusableReply, compact
from interlock.services.authoring.prose.obligations import Part, Violation
from interlock.services.check import nesting
from interlock.services.check.compiler import Compilation
from interlock.services.client.specs import compile_in
from interlock.services.parse.stage import parse
from interlock.services.project import Project

_TRIALS = 300


@dataclass
class Review:
    """What has been found out about one version of a spec."""

    text: str
    compiled: Compilation
    parts: list[Part] = field(default_factory=list)
    violations: list[Violation] = field(default_factory=list)
    scenarios: list[tuple[dict[str, Json], Trial]] = field(default_factory=list)
    layers: list[str] = field(default_factory=lambda: ["compiler"])
    """The layers of review that have been applied."""

    def scenarios_through(self, part: Part) -> list[str]:
        ir, prefix = self.compiled.ir, path_text(part.path)
        names = []
        for scenario, trial in self.scenarios if ir else ():
            assert ir is not None
            moves = [event for event in trial.dry_run.events if isinstance(event, e.NodeEntered) and event.node >= 0]
            paths = [getattr(ir.nodes[move.node], "path", "") for move in moves]
            paths += [ir.step(step.id).path for step in trial.dry_run.run.steps]
            paths += [ir.step(name).path for move in moves for name in move.ready]
            names += [scenario["name"]] if any(path.startswith(prefix) for path in paths) else []
        return names


def _called_steps(review: Review, paths: list[FieldPath]) -> dict[str, Json]:
    """Returns the steps of each workflow that is called, however deeply, from within these paths."""
    calls = (each.call for each in (review.compiled.analysis.family() if review.compiled.analysis else ()) if each.call)
    inside = (call for call in calls if any(nesting.is_inside(call.site, path) for path in paths))
    return {call.callee.document.value["workflow"]: call.callee.document.value["steps"] for call in inside}


@dataclass
class Reviewer:
    """Applies the layers of review to specs for one procedure."""

    project: Project
    principal: str
    prose: str
    clauses: Sequence[Clause]
    model_client: ModelClient | None

    def compile(self, text: str) -> Review:
        compiled = compile_in(self.project, text, self.principal)
        errors = [each for each in compiled.diagnostics if each.severity == "error"]
        found = [
            Violation("compiler", each.code, f"{each.message}" + f" ({each.hint})" * bool(each.hint), path=each.path)
            for each in errors
        ]
        return Review(text, compiled, violations=found)

    def check_obligations(self, review: Review) -> None:
        analysis = review.compiled.analysis
        assert analysis is not None
        source = analysis.spec.source
        review.parts = obligations.parts_of(analysis, parse(review.text).value, self.clauses)
        review.violations += obligations.violations(
            review.parts, self.clauses, source.set_aside if source else {}, source.answers if source else {}
        )
        review.layers.append("obligations")

    async def generate_scenarios(self, review: Review) -> None:
        """Generates scenarios that cover the spec's branches and thresholds, unless the review has some."""
        if not review.scenarios:
            try:
                review.scenarios, _ = await DryRuns(self.project, review.text, self.principal).search(
                    [], _TRIALS, lambda: None
                )
            except InterlockError as error:
                review.violations.append(Violation("dry_run", "no_scenario", error.message))

    async def judge(self, review: Review, answers: Mapping[str, str]) -> None:
        assert self.model_client is not None
        document = parse(review.text).value
        for clause in (each for each in self.clauses if each.normative):
            paths = [part.path for part in obligations.citing(review.parts, clause)]
            outermost = [path for path in paths if not any(path[: len(other)] == other != path for other in paths)]
            if outermost:
                self.model_client.tell(f"judging line {clause.line}")
                steps = compact([at(document, path) for path in outermost])
                request = f"Clause {prompts.quoted([clause], answers)}\n\nSteps: {steps}"
                for name, called in _called_steps(review, outermost).items():
                    request += f"\n\nThe steps of the workflow {name}: {compact(called)}"
                try:
                    verdict = await self.model_client.ask(prompts.JUDGE, request, prompts.JUDGE_SCHEMA)
                except UnusableReply as error:
                    verdict = {"faithful": False, "reason": error.message}
                if not verdict["faithful"]:
                    message = f"line {clause.line} was judged not to be followed: {verdict['reason']}"
                    review.violations.append(
                        Violation("judge", "unfaithful", message, clause.id, path_text(outermost[0]))
                    )
        review.layers.append("judge")

    async def compare_with_model(self, review: Review, answers: Mapping[str, str]) -> None:
        ir, analysis = review.compiled.ir, review.compiled.analysis
        assert self.model_client is not None and ir is not None and analysis is not None
        await self.generate_scenarios(review)
        output = shapes.join(facts.shapes["end"] for facts in analysis.facts.values() if "end" in facts.shapes)
        prose = "\n".join([self.prose.strip(), *answers.values()])
        for number, (_, trial) in enumerate(review.scenarios, 1):
            self.model_client.tell(f"comparing scenario {number} of {len(review.scenarios)}")
            failure = trial.dry_run.run.error
            try:
                found = await differential.differences(
                    self.model_client, prose, self.project.catalog, ir, output, trial
                )
            except UnusableReply as error:
                found = [error.message]
            if failure and failure.code == "expression_error":
                found.append(f"the spec fails: {failure.message}")
            review.violations += [Violation("dry_run", "differs", each) for each in found]
        review.layers.append("dry_run")

    async def review(self, text: str, *, thorough: bool) -> Review:
        """Applies the layers of review, cheapest first. Unless `thorough` is set, stops after one finds a violation."""
        review = self.compile(text)
        if review.compiled.ir is None or review.compiled.analysis is None:
            return review
        self.check_obligations(review)
        source = review.compiled.analysis.spec.source
        for layer in (self.judge, self.compare_with_model) if self.model_client else ():
            if thorough or not review.violations:
                await layer(review, source.answers if source else {})
        return review
