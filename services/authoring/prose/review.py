"""Reviews whether a spec follows its text: the compiler, obligations and scenarios, and then a model's two layers."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import count

from interlock.contracts import policy
from interlock.contracts.capabilities import Catalog
from interlock.contracts.errors import Diagnostic, InterlockError, path_text
from interlock.contracts.scenarios import World
from interlock.contracts.values import Json
from interlock.services.authoring.dry_run.scenario_files import NOTHING_SUCCEEDS, DryRuns
from interlock.services.authoring.dry_run.trials import Trial
from interlock.services.authoring.prose import decisions, differential, judging, parts, prompts
from interlock.services.authoring.prose.citations import Citations
from interlock.services.authoring.prose.clauses import Clause
from interlock.services.authoring.prose.decisions import Decision
from interlock.services.authoring.prose.model_client import ModelClient
from interlock.services.authoring.prose.obligations import Obligations
from interlock.services.authoring.prose.parts import Part, Standing
from interlock.services.authoring.prose.violations import Severity, Violation
from interlock.services.check.compiler import Compilation
from interlock.services.client.specs import compile_in
from interlock.services.parse.stage import parse
from interlock.services.project import Project

_TRIALS = 600
_TRIALS_PER_NOTE = 50
_WORKFLOW_KEYS = ("intent", "inputs", "capabilities", "output")


@dataclass
class Review:
    """What has been found out about one version of a spec."""

    text: str
    compiled: Compilation
    found: list[Violation]
    parts: list[Part] = field(default_factory=list)
    standings: dict[Clause, Standing] = field(default_factory=dict)
    scenarios: list[tuple[dict[str, Json], Trial]] = field(default_factory=list)
    decisions: list[Decision] = field(default_factory=list)
    compared: int = 0
    """How many scenarios were compared with what the model made of the text."""
    layers: list[str] = field(default_factory=lambda: ["compiler"])
    """The layers of review that have been applied."""

    @property
    def errors(self) -> list[Violation]:
        return [each for each in self.found if each.severity == "error"]

    def scenarios_through(self, part: Part) -> list[str]:
        ir, prefix = self.compiled.ir, path_text(part.path)
        assert ir is not None
        steps = {step.id for step in ir.steps.values() if f"{step.path}.".startswith(f"{prefix}.")}
        nodes = {index for index, node in enumerate(ir.nodes) if getattr(node, "path", "") == prefix}
        return [
            scenario["name"]
            for scenario, trial in self.scenarios
            if steps & trial.steps or any(kind == "node" and index in nodes for kind, index, _ in trial.branches)
        ]


def _from_compiler(found: Diagnostic) -> Violation:
    message = f"spec line {found.line}: {found.message}" + f" ({found.hint})" * bool(found.hint)
    return Violation(
        "compiler", found.code, message, None, found.path, "error" if found.severity == "error" else "warning"
    )


@dataclass
class Reviewer:
    """Applies the layers of review to specs for one procedure."""

    project: Project
    principal: str
    clauses: Sequence[Clause]
    model_client: ModelClient | None
    on_progress: Callable[[str], None] = lambda words: None

    @cached_property
    def cite(self) -> Citations:
        return Citations(self.clauses)

    @cached_property
    def catalog(self) -> Catalog:
        """The capabilities that the principal may use. A model is shown no others."""
        settings = self.project.settings
        return {
            name: tool
            for name, tool in self.project.catalog.items()
            if not policy.rule_on(settings, self.principal, name, {}, mutates=tool.kind == "effect").denial
        }

    @cached_property
    def tools(self) -> str:
        """What a spec can use, as a model is shown it."""
        roles = sorted({role for each in self.project.settings.principals.values() for role in each.roles})
        lines = [prompts.tools(self.catalog), f"The roles that people have: {', '.join(roles) or 'none yet'}"]
        for name, workflow in sorted(self.project.workflows.library().workflows.items()):
            header = {key: each for key, each in parse(workflow.text).value.items() if key in _WORKFLOW_KEYS}
            lines.append(f"{name} (a workflow) {prompts.compact(header)}")
        return "\n".join(lines)

    def check(self, text: str) -> Review:
        """Applies the compiler and the obligations, which run nothing."""
        compiled = compile_in(self.project, text, self.principal)
        found = [_from_compiler(each) for each in compiled.diagnostics if each.severity != "note"]
        review, analysis = Review(text, compiled, found), compiled.analysis
        if compiled.ir is not None and analysis is not None:
            document = parse(text).value
            review.parts = parts.parts_of(analysis, document, self.cite)
            review.standings = parts.standings(self.clauses, review.parts, analysis.spec.source, self.cite)
            header = parts.header_terms(analysis, document)
            settings = self.project.settings
            review.found += Obligations(
                analysis, review.parts, header, review.standings, self.cite, settings
            ).violations()
            review.layers.append("obligations")
        return review

    async def run(self, review: Review, seeds: Sequence[World], *, thorough: bool) -> None:
        """Applies the other layers, cheapest first. Unless `thorough` is set, a layer with an error is the last.

        `seeds` are cases from which the search for scenarios starts.
        """
        if review.compiled.ir is not None and (thorough or not review.errors):
            await self._search(review, seeds)
            if self.model_client and (thorough or not review.errors):
                await self._consult(review, self.model_client)

    async def _search(self, review: Review, seeds: Sequence[World]) -> None:
        ir, analysis = review.compiled.ir, review.compiled.analysis
        assert ir is not None and analysis is not None
        runs, trials = DryRuns(self.project, review.text, self.principal), []
        started = count()

        def on_trial() -> None:
            if (done := next(started)) % _TRIALS_PER_NOTE == 0:
                self.on_progress("trying scenarios" + f": {done} of at most {_TRIALS + len(seeds)}" * bool(done))

        try:
            review.scenarios, search = await runs.search(seeds, _TRIALS, on_trial, anew=True)
            trials = [each for each in search.trials.values() if each]
        except InterlockError as error:
            review.found.append(Violation("scenarios", "no_scenario", error.message, severity="warning"))
        review.decisions = decisions.table(ir, analysis, review.parts, trials)
        review.found += self._gaps(review, trials)

    def _gaps(self, review: Review, trials: list[Trial]) -> Iterator[Violation]:
        failures = [each.dry_run.run.error for each in trials if each.dry_run.run.error]
        if not any(each.succeeded for each in trials):
            message = NOTHING_SUCCEEDS + "".join(f"; one fails at {each.step}: {each.message}" for each in failures[:1])
            # With no model, nothing rests on the scenarios, and it may be the search that fell short.
            severity: Severity = "error" if self.model_client else "warning"
            yield Violation("scenarios", "nothing_succeeds", message, severity=severity)
        for failure in {each.step: each for each in failures if each.code == "expression_error"}.values():
            name = next((part.name for part in review.parts if path_text(part.path) == failure.path), failure.step)
            message = f"with some made-up values, {name} fails: {failure.message}"
            yield Violation("scenarios", "expression_error", message, None, failure.path, "warning")
        for each in (each for each in review.decisions if each.outcome is None):
            message = f"no scenario was found in which {each.branch}"
            yield Violation("scenarios", "not_reached", message, next(iter(each.clauses), None), each.path, "warning")

    async def _consult(self, review: Review, model: ModelClient) -> None:
        """The model follows the text blind, and then judges the spec, knowing where the two differed."""
        ir, analysis = review.compiled.ir, review.compiled.analysis
        assert ir is not None and analysis is not None
        answers = analysis.spec.source.answers if analysis.spec.source else {}
        text, trials = prompts.procedure(self.clauses, answers), [trial for _, trial in review.scenarios]
        compared = await differential.compare(model, text, self.catalog, ir, trials)
        doubts = [each.message for each in review.found if each.layer == "obligations" and each.severity == "warning"]
        brief = judging.Brief(self.tools, review.text, analysis, review.standings, doubts, compared.differences)
        review.found += [*await judging.judge(model, brief, self.cite), *compared.violations]
        review.compared = compared.count
        review.layers += ["judge", "dry_run"]
