"""A trial is one dry run in the search for scenarios. A goal is something that a scenario should show."""

import json
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import chain

from interlock.contracts import events as e
from interlock.contracts.cel import syntax, templates
from interlock.contracts.errors import FieldPath, path_text
from interlock.contracts.ir import IR, Effect
from interlock.contracts.step_ref import UNDO, StepRef
from interlock.contracts.values import Json
from interlock.services.authoring.dry_run import comparisons, conditions, coverage
from interlock.services.authoring.dry_run.comparisons import Comparison, ComparisonResult
from interlock.services.authoring.dry_run.conditions import Logic
from interlock.services.authoring.dry_run.coverage import BranchKey
from interlock.services.authoring.dry_run.mutations import Data
from interlock.services.authoring.dry_run.runner import DryRun
from interlock.services.check.analysis import Analysis

_SCOPES_PER_EXPRESSION = 5


@dataclass(frozen=True)
class Edge:
    """The goal that a threshold only just holds, or only just fails."""

    comparison: Comparison
    holds: bool

    @property
    def words(self) -> str:
        return f"{self.comparison.text} {'just holds' if self.holds else 'just fails'}"


@dataclass(frozen=True)
class Decides:
    """The goal that one of a condition's several comparisons settles the condition alone."""

    comparison: Comparison
    holds: bool

    @property
    def words(self) -> str:
        text = self.comparison.left if self.comparison.is_flag else self.comparison.text
        return f"{text} {'holds' if self.holds else 'does not hold'}, and decides"


@dataclass(frozen=True)
class Happens:
    """The goal that a run succeeds, gives an outcome that the spec names, or sees an effect or an undo fail."""

    words: str


Goal = BranchKey | Edge | Decides | Happens
SUCCEEDS = Happens("it succeeds")


@dataclass(eq=False)
class Trial:
    """One dry run of a candidate world, with the comparisons that it evaluated and the goals that it reached."""

    world: Data
    dry_run: DryRun
    results: list[ComparisonResult]
    branches: set[BranchKey]
    goals: set[Goal]
    steps: set[str]
    """The ids of the steps that the run started."""

    @cached_property
    def first(self) -> dict[Comparison, ComparisonResult]:
        """The first result of each comparison."""
        found: dict[Comparison, ComparisonResult] = {}
        for each in self.results:
            found.setdefault(each.comparison, each)
        return found

    @cached_property
    def holds(self) -> dict[Comparison, bool]:
        return {comparison: result.holds for comparison, result in self.first.items()}

    @property
    def formulas(self) -> list[Logic | Comparison]:
        sources = dict.fromkeys(each.source for each in self.first)
        return [formula for source in sources for formula in conditions.formulas_in(source)]

    @property
    def succeeded(self) -> bool:
        return self.dry_run.run.status == "succeeded"

    @property
    def failing(self) -> list[str]:
        """The steps and undos that the world made fail, and that the run reached."""
        used = (name for section, name in sorted(self.dry_run.script.used) if section == "tools")
        return [name for name in used if any(each.get("error") for each in self.world["tools"][name])]

    def outcomes(self, source: str) -> tuple[bool, ...]:
        return tuple(self.holds[each] for each in sorted(self.holds) if each.source == source)


def leaves(value: Json, path: FieldPath = ()) -> Iterator[tuple[FieldPath, Json]]:
    """Yields each field of a value, however deep, that is not a mapping."""
    if isinstance(value, dict):
        yield from (leaf for key, child in value.items() for leaf in leaves(child, (*path, key)))
    else:
        yield path, value


class Goals:
    """Works out which of a spec's goals a dry run reached."""

    def __init__(self, ir: IR, analysis: Analysis, branches: Collection[BranchKey]) -> None:
        self._ir, self.branches = ir, set(branches)
        self._effects = {name for facts in analysis.facts.values() for name in facts.effects()}
        trees = (reading.tree for each in analysis.family() for _, reading in each.readings() if reading.tree)
        self._words = {node.value for tree in trees for node in syntax.walk(tree) if isinstance(node.value, str)}
        values = [getattr(step, "value", None) for step in ir.steps.values()]
        self._words |= {text for _, text in templates.strings_in(values)}

    def trial(self, world: Data, dry_run: DryRun) -> Trial:
        results = [
            result
            for source, scopes in sorted(dry_run.evaluated.items())
            for scope in scopes[:_SCOPES_PER_EXPRESSION]
            for each in conditions.comparisons_in(source)
            if (result := comparisons.result_of(each, scope))
        ]
        started = (event.ready for event in dry_run.events if isinstance(event, e.NodeEntered))
        steps = {self._ir.step(name).id for name in chain(*started, (step.id for step in dry_run.run.steps))}
        branches = coverage.taken(self._ir, dry_run) & self.branches
        trial = Trial(world, dry_run, results, branches, {*branches}, steps)
        trial.goals |= {Edge(each.comparison, each.holds) for each in results if each.at_edge}
        trial.goals |= {*_decisive(trial), *self._happenings(trial)}
        return trial

    def _happenings(self, trial: Trial) -> Iterator[Happens]:
        if trial.succeeded:
            yield SUCCEEDS
            for path, value in leaves(trial.dry_run.run.output, ("output",)):
                if isinstance(value, bool) or (isinstance(value, str) and value in self._words):
                    yield Happens(f"{path_text(path)} is {json.dumps(value, ensure_ascii=False)}")
        for name in trial.failing:
            if name.removesuffix(UNDO) in self._effects:
                yield Happens(f"undoing {name.removesuffix(UNDO)} fails" if name.endswith(UNDO) else f"{name} fails")
        yield from (Happens(f"{name} is undone") for name in undone(trial))


def effects_sent(trial: Trial, ir: IR) -> Iterator[tuple[str, Json, bool]]:
    """Yields the capability and the arguments of each effect that took place, and whether it was an undo."""
    for sent in trial.dry_run.script.sent:
        step = ir.step(sent.step)
        assert isinstance(step, Effect)
        yield step.use.capability, sent.args, StepRef.parse(sent.step).is_undo


def undone(trial: Trial) -> list[str]:
    """Returns the ids of the effects that a trial undid."""
    return [step.id for sent in trial.dry_run.script.sent if (step := StepRef.parse(sent.step)).is_undo]


def _decisive(trial: Trial) -> Iterator[Decides]:
    for formula in (each for each in trial.formulas if len(list(conditions.comparisons_of(each))) > 1):
        for result in (trial.first[each] for each in conditions.deciding(formula, trial.holds)):
            if result.at_edge or not result.is_threshold:
                yield Decides(result.comparison, result.holds)
