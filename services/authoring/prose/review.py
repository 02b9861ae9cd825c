"""Whether a spec is faithful to its text: obligations, then a judge for each clause, then dry runs side by side."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from interlock.contracts import events as e
from interlock.contracts.errors import InterlockError, path_text
from interlock.contracts.step_ref import StepRef
from interlock.contracts.types import shapes
from interlock.contracts.values import Json
from interlock.services.authoring.dry_run.generation import Trial
from interlock.services.authoring.dry_run.scenario_files import DryRuns
from interlock.services.authoring.prose import differential, obligations, prompts
from interlock.services.authoring.prose.clauses import Clause
from interlock.services.authoring.prose.model_client import ModelClient, Unusable, compact
from interlock.services.authoring.prose.obligations import Breach, Part
from interlock.services.check.compiler import Compilation
from interlock.services.gateway.submissions import compile_text
from interlock.services.parse.stage import parse
from interlock.services.project import Project

_TRIALS = 300


@dataclass
class Review:
    text: str
    compiled: Compilation
    parts: list[Part] = field(default_factory=list)
    breaches: list[Breach] = field(default_factory=list)
    scenarios: list[tuple[dict[str, Json], Trial]] = field(default_factory=list)
    layers: list[str] = field(default_factory=lambda: ["compiler"])
    """Those that have been applied."""

    def scenarios_through(self, part: Part) -> list[str]:
        ir, prefix = self.compiled.ir, path_text(part.path)
        names = []
        for scenario, trial in self.scenarios if ir else ():
            assert ir is not None
            moves = [event for event in trial.rehearsal.events if isinstance(event, e.NodeEntered) and event.node >= 0]
            paths = [getattr(ir.nodes[move.node], "path", "") for move in moves]
            paths += [ir.steps[StepRef.parse(step.id).id].path for step in trial.rehearsal.run.steps]
            paths += [ir.step(name).path for move in moves for name in move.ready]
            names += [scenario["name"]] if any(path.startswith(prefix) for path in paths) else []
        return names


@dataclass
class Reviewer:
    project: Project
    principal: str
    prose: str
    clauses: Sequence[Clause]
    counsel: ModelClient | None

    def compile(self, text: str) -> Review:
        compiled = compile_text(text, self.project.catalog, self.project.settings, self.principal)
        errors = [each for each in compiled.diagnostics if each.severity == "error"]
        found = [
            Breach("compiler", each.code, f"{each.message}" + f" ({each.hint})" * bool(each.hint), path=each.path)
            for each in errors
        ]
        return Review(text, compiled, breaches=found)

    def oblige(self, review: Review) -> None:
        analysis = review.compiled.analysis
        assert analysis is not None
        source = analysis.spec.source
        review.parts = obligations.parts_of(analysis, parse(review.text).value, self.clauses)
        review.breaches += obligations.breaches(
            review.parts, self.clauses, source.set_aside if source else {}, source.answers if source else {}
        )
        review.layers.append("obligations")

    async def rehearse(self, review: Review) -> None:
        """Finds worlds that cover the spec's branches and thresholds."""
        if not review.scenarios:
            try:
                review.scenarios, _ = await DryRuns(self.project, review.text, self.principal).search(
                    [], _TRIALS, lambda: None
                )
            except InterlockError as error:
                review.breaches.append(Breach("dry_run", "no_scenario", error.message))

    async def judge(self, review: Review, answers: Mapping[str, str]) -> None:
        assert self.counsel is not None
        document = parse(review.text).value
        for clause in (each for each in self.clauses if each.normative):
            paths = [part.path for part in obligations.citing(review.parts, clause)]
            outermost = [path for path in paths if not any(path[: len(other)] == other != path for other in paths)]
            if outermost:
                self.counsel.tell(f"judging line {clause.line}")
                steps = compact([obligations.at(document, path) for path in outermost])
                try:
                    verdict = await self.counsel.ask(
                        prompts.JUDGE,
                        f"Clause {prompts.quoted([clause], answers)}\n\nSteps: {steps}",
                        prompts.JUDGE_SCHEMA,
                    )
                except Unusable as error:
                    verdict = {"faithful": False, "reason": error.message}
                if not verdict["faithful"]:
                    message = f"line {clause.line} was judged not to be followed: {verdict['reason']}"
                    review.breaches.append(Breach("judge", "unfaithful", message, clause.id, path_text(outermost[0])))
        review.layers.append("judge")

    async def walk(self, review: Review, answers: Mapping[str, str]) -> None:
        ir, analysis = review.compiled.ir, review.compiled.analysis
        assert self.counsel is not None and ir is not None and analysis is not None
        await self.rehearse(review)
        output = shapes.join(facts.shapes["end"] for facts in analysis.facts.values() if "end" in facts.shapes)
        prose = "\n".join([self.prose.strip(), *answers.values()])
        for number, (_, trial) in enumerate(review.scenarios, 1):
            self.counsel.tell(f"walking scenario {number} of {len(review.scenarios)}")
            failure = trial.rehearsal.run.error
            try:
                found = await differential.differences(self.counsel, prose, self.project.catalog, ir, output, trial)
            except Unusable as error:
                found = [error.message]
            if failure and failure.code == "expression_error":
                found.append(f"the spec fails: {failure.message}")
            review.breaches += [Breach("dry_run", "differs", each) for each in found]
        review.layers.append("dry_run")

    async def review(self, text: str, *, thorough: bool) -> Review:
        """Cheapest first. Unless `thorough`, a layer that finds something stops the rest."""
        review = self.compile(text)
        if review.compiled.ir is None or review.compiled.analysis is None:
            return review
        self.oblige(review)
        source = review.compiled.analysis.spec.source
        for layer in (self.judge, self.walk) if self.counsel else ():
            if thorough or not review.breaches:
                await layer(review, source.answers if source else {})
        return review
