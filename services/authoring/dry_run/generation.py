"""`interlock test --generate`: searches for scenarios that cover each branch, and both sides of each threshold.

Each trial is a real dry run. The search uses the operands of each comparison in a trial to decide which input or reply
to change next, and by how much.
"""

from collections import deque
from collections.abc import Awaitable, Callable, Hashable
from dataclasses import dataclass
from decimal import Decimal
from itertools import chain

from interlock.contracts import events as e
from interlock.contracts.cel import expressions
from interlock.contracts.ir import IR
from interlock.contracts.scenarios import World
from interlock.contracts.values import Json, canonical_digest
from interlock.services.authoring.dry_run import comparisons, coverage, mutations
from interlock.services.authoring.dry_run.comparisons import Comparison, ComparisonResult
from interlock.services.authoring.dry_run.coverage import BranchKey
from interlock.services.authoring.dry_run.mutations import Data, EditableValue, WorldFactory
from interlock.services.authoring.dry_run.runner import DryRun

_MAX_CAUSES_TRIED = 4
_SCOPES_PER_EXPRESSION = 5

Edge = tuple[Comparison, bool]
Goal = BranchKey | Edge


@dataclass
class Trial:
    """One dry run of a candidate world, with the comparisons that it evaluated and the branches that it took."""

    world: Data
    dry_run: DryRun
    results: list[ComparisonResult]
    branches: set[BranchKey]

    @property
    def goals(self) -> set[Goal]:
        return {*self.branches, *((each.comparison, each.holds) for each in self.results if each.at_edge)}

    def outcomes(self, source: str) -> tuple[bool, ...]:
        first = {each.comparison: each.holds for each in reversed(self.results) if each.comparison.source == source}
        return tuple(first[each] for each in sorted(first))


class Search:
    """A coverage-guided search. It keeps the trials that did something new, and varies their worlds."""

    def __init__(
        self, ir: IR, made_up: WorldFactory, execute: Callable[[World], Awaitable[DryRun]], budget: int
    ) -> None:
        self._ir, self._worlds, self._execute, self._budget = ir, made_up, execute, budget
        self.trials: dict[str, Trial | None] = {}
        self.reached: set[Goal] = set()
        self.thresholds: dict[Comparison, None] = {}
        self._seen_outcomes: set[Hashable] = set()
        self._attempted: set[Hashable] = set()
        self._queue: deque[Trial] = deque()

    async def trial(self, world: Data) -> Trial | None:
        """Dry-runs a world, or returns the result of its earlier trial.

        Returns None if the spec refuses the world's inputs, or if the budget of trials is spent.
        """
        key = canonical_digest(world)
        if key in self.trials or len(self.trials) >= self._budget:
            return self.trials.get(key)
        seen: dict[str, list[expressions.Scope]] = {}
        with expressions.watched(lambda source, scope: seen.setdefault(source, []).append(scope)):
            dry_run = await self._execute(World.model_validate(world))
        self.trials[key] = None
        if dry_run.run.error and dry_run.run.error.stage == "check":
            return None
        scopes = [(source, scope) for source in sorted(seen) for scope in seen[source][:_SCOPES_PER_EXPRESSION]]
        results = [each for source, scope in scopes for each in comparisons.results(source, scope)]
        trial = Trial(world, dry_run, results, coverage.taken(self._ir, dry_run.events))
        self.thresholds.update({each.comparison: None for each in results if each.is_threshold})
        if not dry_run.problems:
            self.trials[key] = trial
            self.reached |= trial.goals
        outcomes: set[Hashable] = {*trial.branches, *((source, trial.outcomes(source)) for source in seen)}
        if not outcomes <= self._seen_outcomes or not self._seen_outcomes:
            # A trial that took a new branch goes first in the queue, since it is the likeliest to lead to other new
            # branches.
            (self._queue.append if trial.branches <= self._seen_outcomes else self._queue.appendleft)(trial)
            self._seen_outcomes |= outcomes
        return trial

    def clear_trials(self) -> None:
        """Forgets the trials so far, but still counts their goals as reached.

        Those trials ran the existing scenarios, whose worlds may lack replies and so are not worth varying.
        """
        self._queue.clear()
        self._seen_outcomes.clear()
        self.trials.clear()

    async def explore(self, seeds: list[Data], branches: set[BranchKey]) -> None:
        """Tries the seeds and then variations of them, until every goal is reached or the budget is spent."""
        for seed in (*seeds, {}):
            await self.trial(self._worlds.completed(seed))
        while self._queue and len(self.trials) < self._budget:
            if branches <= self.reached and all(
                (each, side) in self.reached for each in self.thresholds for side in (True, False)
            ):
                return
            await self._vary(self._queue.popleft(), branches)

    async def _vary(self, trial: Trial, branches: set[BranchKey]) -> None:
        used = trial.dry_run.script.used
        editables = self._worlds.editables(trial.world, used)
        for result in {each.comparison: each for each in reversed(trial.results)}.values():
            comparison = result.comparison
            # A flip is an attempt to reverse a comparison's outcome. In a spec with few branches, the flip is tried
            # again for each different set of branches that a trial took.
            route = frozenset(trial.branches) if len(branches) < 12 else None
            flip = (comparison, trial.outcomes(comparison.source), route)
            for holds in (not result.holds, result.holds):
                flips = holds != result.holds and flip not in self._attempted and not branches <= self.reached
                if (
                    flips
                    or (result.is_threshold and (comparison, holds) not in self.reached)
                    or self._blocks(trial, flip)
                ):
                    self._attempted.add(flip)
                    await self._force_outcome(trial, result, holds, editables)
        variants = [*mutations.choice_variants(trial.world, editables)]
        started = (event.ready for event in trial.dry_run.events if isinstance(event, e.NodeEntered))
        steps = {self._ir.step(name).id for name in chain(*started, (step.id for step in trial.dry_run.run.steps))}
        variants += self._worlds.signal_variants(trial.world, steps)
        # A branch inside a `catch` may depend on which failure it was.
        tells_reasons = any(handler.gives_reason for handler in self._ir.handlers)
        if tells_reasons or any(branch[0] == "catch" for branch in branches - self.reached):
            variants += self._worlds.failure_variants(trial.world, used)
        for place, world in self._worlds.interrupt_variants(trial.world, steps):
            if place not in self._attempted and not branches <= self.reached:
                # The pair is tried again in another world if the interrupt could not come in this one.
                tried = await self.trial(world)
                if tried and not tried.dry_run.problems:
                    self._attempted.add(place)
        for world in variants:
            if not branches <= self.reached:
                await self.trial(world)

    def _blocks(self, trial: Trial, flip: Hashable) -> bool:
        """Whether the trial's run failed and this flip is untried.

        The flip is then worth trying, since a failed check may hide thresholds later in the spec.
        """
        return trial.dry_run.run.status == "failed" and flip not in self._attempted

    async def _force_outcome(
        self, trial: Trial, result: ComparisonResult, holds: bool, editables: list[EditableValue]
    ) -> None:
        """Tries changing each value that may decide the comparison, one at a time, until the outcome equals `holds`."""
        numeric = comparisons.is_number(result.left) and comparisons.is_number(result.right)
        for editable in mutations.likely_causes(result, editables)[:_MAX_CAUSES_TRIED]:
            if numeric:
                if await self._move_to_target(trial, result, holds, editable):
                    return
                continue
            for value in mutations.replacements(result, editable):
                after = await self._result_with(trial, editable, value, result.comparison)
                if after and after.holds == holds:
                    return

    async def _move_to_target(
        self, trial: Trial, result: ComparisonResult, holds: bool, editable: EditableValue
    ) -> bool:
        """Moves a number until the comparison's outcome equals `holds`, and returns whether that worked.

        The first move assumes that `left - right` changes one for one with the number. Later moves use the measured
        slope.
        """
        equal = holds != (result.comparison.operator == "!=")
        target = result.gap_at_edge(holds) if result.is_threshold else Decimal(0 if equal else 1)
        move = (target - result.gap) * (-1 if editable.compared == result.right != result.left else 1)
        for _ in range(3):
            value = mutations.shifted(editable, move) if move else None
            after = None if value is None else await self._result_with(trial, editable, value, result.comparison)
            if after is None or not comparisons.is_number(after.left) or after.gap == result.gap:
                return False
            if after.holds == holds and (after.at_edge or not after.is_threshold):
                return True
            move *= (target - result.gap) / (after.gap - result.gap)
        return False

    async def _result_with(
        self, trial: Trial, editable: EditableValue, value: Json, comparison: Comparison
    ) -> ComparisonResult | None:
        other = await self.trial(mutations.changed(trial.world, editable.path, value))
        return next((each for each in other.results if each.comparison == comparison), None) if other else None

    def choose(self, covered: set[Goal]) -> list[tuple[Trial, set[Goal]]]:
        """Greedily picks a few trials that together reach every reached goal that is not in `covered`.

        Each trial is returned with the goals that it adds.
        """
        chosen, covered = [], set(covered)
        pool = [(trial, trial.goals) for trial in self.trials.values() if trial]
        while pool:
            trial, goals = max(
                pool, key=lambda each: (len(each[1] - covered), each[0].dry_run.run.status == "succeeded")
            )
            if goals <= covered:
                break
            chosen.append((trial, goals - covered))
            covered |= goals
        return chosen
