"""`interlock test --generate`: searches for scenarios that cover each branch and outcome, and each side of a threshold.

Each trial is a real dry run. The search tries the cheapest kind of change first, and the same spec always gives the
same scenarios.
"""

import json
from collections import deque
from collections.abc import Awaitable, Callable, Hashable, Iterable
from contextlib import suppress
from random import Random

from interlock.contracts.errors import FieldPath
from interlock.contracts.ir import IR, Effect
from interlock.contracts.scenarios import World
from interlock.contracts.step_ref import UNDO
from interlock.contracts.values import Json, canonical_digest
from interlock.services.authoring.dry_run import conditions, mutations
from interlock.services.authoring.dry_run.comparisons import Comparison
from interlock.services.authoring.dry_run.mutations import Data, WorldFactory
from interlock.services.authoring.dry_run.runner import DryRun
from interlock.services.authoring.dry_run.steering import Steering
from interlock.services.authoring.dry_run.trials import SUCCEEDS, Decides, Edge, Goal, Goals, Trial, undone

_MIXES_PER_TURN = 12
_MAX_FRUITLESS_MIXES = 150


class Search:
    """A coverage-guided search. It keeps the trials that did something new, and varies their worlds."""

    def __init__(
        self, ir: IR, made_up: WorldFactory, goals: Goals, execute: Callable[[World], Awaitable[DryRun]], budget: int
    ) -> None:
        self._ir, self._worlds, self._goals, self._execute, self._budget = ir, made_up, goals, execute, budget
        self._steering = Steering(made_up, self.trial)
        self.trials: dict[str, Trial | None] = {}
        """A trial is None if its world is no valid scenario."""
        self.reached: set[Goal] = set()
        self._tried: dict[str, Trial | None] = {}
        self._thresholds: dict[Comparison, None] = {}
        self._seen: set[Hashable] = set()
        self._attempted: set[Hashable] = set()
        self._to_solve: deque[Trial] = deque()
        self._to_vary: deque[Trial] = deque()
        self._corpus: list[Trial] = []
        """The trials that reached a new goal."""
        self._chance, self._fruitless_mixes = Random(0), 0
        self._last_gain = 0
        """How many trials had been made when a new goal was last reached."""

    async def trial(self, world: Data) -> Trial | None:
        """Dry-runs a world, or returns the result of its earlier trial.

        Returns None if the spec refuses the world's inputs, or if the budget of trials is spent.
        """
        key = canonical_digest(world)
        if key in self.trials or self._is_spent:
            return self._tried.get(key)
        dry_run = await self._execute(World.model_validate(world))
        self.trials[key] = None
        if dry_run.run.error and dry_run.run.error.stage == "check":
            return None
        trial = self._tried[key] = self._goals.trial(world, dry_run)
        self._thresholds.update({each.comparison: None for each in trial.results if each.is_threshold})
        if not dry_run.problems:
            self.trials[key] = trial
            self._last_gain = self._last_gain if trial.goals <= self.reached else len(self.trials)
            self.reached |= trial.goals
        outcomes = {(source, trial.outcomes(source)) for source in dry_run.evaluated}
        if not trial.goals <= self._seen or not self._corpus:
            self._corpus.append(trial)
        if not {*trial.goals, *outcomes} <= self._seen or not self._seen:
            # A trial that took a new branch goes first, since it is the likeliest to lead to other new branches.
            for queue in (self._to_solve, self._to_vary):
                (queue.append if trial.branches <= self._seen else queue.appendleft)(trial)
            self._seen |= {*trial.goals, *outcomes}
        return trial

    def clear_trials(self) -> None:
        """Forgets the trials so far, but still counts their goals as reached.

        Those trials ran the existing scenarios, whose worlds may lack replies and so are not worth varying.
        """
        for each in (self._to_solve, self._to_vary, self._corpus, self._seen, self.trials, self._tried):
            each.clear()
        self._last_gain = 0

    @property
    def _is_spent(self) -> bool:
        return len(self.trials) >= self._budget

    @property
    def _lacks_branches(self) -> bool:
        return not self._goals.branches <= self.reached or SUCCEEDS not in self.reached

    def unreached_edges(self) -> list[Edge]:
        edges = (Edge(each, side) for each in self._thresholds for side in (True, False))
        return [edge for edge in edges if edge not in self.reached]

    async def explore(self, seeds: list[Data]) -> None:
        """Tries the seeds and then variations of them, until every goal is reached or the budget is spent."""
        for seed in (*seeds, {}):
            await self.trial(self._worlds.completed(seed))
        while self._corpus and not self._is_spent:
            if self._to_solve:
                await self._solve(self._to_solve.popleft())
                continue
            # Some edges cannot be reached, and are not worth the whole budget.
            is_fresh = len(self.trials) - self._last_gain < self._budget / 6
            can_vary = self._to_vary and (self._lacks_branches or (is_fresh and self.unreached_edges()))
            can_mix = self._lacks_branches and self._fruitless_mixes < _MAX_FRUITLESS_MIXES
            if not (can_vary or can_mix):
                return
            if can_vary:
                await self._vary(self._to_vary.popleft())
            if can_mix and self._lacks_branches:
                await self._mix()

    def _is_new(self, *attempt: Hashable) -> bool:
        """Whether an attempt has not been made before. It counts as made from now on."""
        is_new = attempt not in self._attempted
        self._attempted.add(attempt)
        return is_new

    async def _solve(self, trial: Trial) -> None:
        """Makes each change that is worth one attempt in the whole search, if this trial is the first to allow it."""
        for formula in trial.formulas:
            value = conditions.value_of(formula, trial.holds)
            self._is_new("solve", formula, value)
            for wanted in (True, False):
                if self._is_new("solve", formula, wanted):
                    await self._steering.solve(trial, formula, wanted)
            for comparison in conditions.deciding(formula, trial.holds):
                for holds in (trial.holds[comparison], not trial.holds[comparison]):
                    goal = (Edge if formula == comparison else Decides)(comparison, holds)
                    is_open = goal not in self.reached and (formula != comparison or comparison in self._thresholds)
                    if is_open and self._is_new(goal):
                        await self._steering.force(trial, comparison, holds)
        for editable in self._worlds.editables(trial.world, trial.dry_run.script.used):
            # An outcome may be looked up by an enum's value, with no comparison.
            name = str(editable.path[-1]) if "enum" in editable.schema else None
            readers = frozenset(source for source in trial.dry_run.evaluated if name and name in source)
            if readers and trial.succeeded and self._is_new("enum", editable.path, readers):
                await self._try(mutations.changed(trial.world, editable.path, each) for each in editable.schema["enum"])
        for effect, world in self._worlds.call_variants(trial.world, trial.steps):
            if self._is_new("call", effect):
                await self.trial(world)
        sent = {self._ir.step(each.step).id for each in trial.dry_run.script.sent}
        effects = [each.id for each in self._ir.steps.values() if isinstance(each, Effect) and each.id in sent]
        for name in (*effects, *(each + UNDO for each in undone(trial))):
            if self._is_new("failure", name):
                reply = trial.world["tools"].get(name, [{}])[0] | {"error": "tool_error"}
                await self.trial(mutations.changed(trial.world, ("tools", name), [reply]))

    async def _try(self, worlds: Iterable[Data]) -> None:
        for world in worlds:
            await self.trial(world)

    async def _vary(self, trial: Trial) -> None:
        """Changes one thing at a time in a trial's world."""
        used, world = trial.dry_run.script.used, trial.world
        # In a spec with few branches, a comparison is reversed again for each different set of branches.
        route = frozenset(trial.branches) if len(self._goals.branches) < 12 else None
        for comparison, result in trial.first.items():
            # A failed check may hide thresholds later in the spec.
            is_worthwhile = self._lacks_branches or trial.dry_run.run.status == "failed"
            flips = is_worthwhile and self._is_new(comparison, trial.outcomes(comparison.source), route)
            for holds in (not result.holds, result.holds):
                is_open = result.is_threshold and Edge(comparison, holds) not in self.reached
                if is_open or (flips and holds != result.holds):
                    await self._steering.force(trial, comparison, holds)
        for place, interrupted in self._worlds.interrupt_variants(world, trial.steps):
            if place not in self._attempted and self._lacks_branches:
                # The pair is tried again in another world if the interrupt could not come in this one.
                tried = await self.trial(interrupted)
                if tried and not tried.dry_run.problems:
                    self._attempted.add(place)
        variants = [*self._worlds.signal_variants(world, trial.steps)]
        # A branch inside a `catch` may depend on which failure it was.
        tells_reasons = any(handler.gives_reason for handler in self._ir.handlers)
        if tells_reasons or any(branch[0] == "catch" for branch in self._goals.branches - self.reached):
            variants += self._worlds.failure_variants(world, used)
        for editable in self._worlds.editables(world, used):
            variants += [mutations.changed(world, editable.path, each) for each in mutations.alternatives(editable)]
        await self._try(variant for variant in variants if self._lacks_branches)

    async def _mix(self) -> None:
        """Changes many values at once, to those that other trials had. This reaches what hangs on a sum or a list."""
        known: dict[FieldPath, dict[str, Json]] = {}
        for trial in self._corpus:
            for each in self._worlds.editables(trial.world, trial.dry_run.script.used):
                if not isinstance(each.value, dict | list):
                    values = [each.value, *mutations.alternatives(each)]
                    known.setdefault(each.path, {}).update({json.dumps(value): value for value in values})
        steered = [each for options in known.values() if len(options) > 1 for each in options.values()]
        numbers = sorted({each for each in steered if type(each) is int})
        for _ in range(_MIXES_PER_TURN):
            base, share, count = self._chance.choice(self._corpus), self._chance.random(), len(self.reached)
            world = json.loads(json.dumps(base.world))
            # Only the first item of a list is steered, so some mixes give its value to other whole numbers.
            spread = self._chance.choice(numbers) if numbers and self._chance.random() < 1 / 3 else None
            for path, options in known.items():
                with suppress(LookupError, TypeError):
                    old, holder = mutations.at(world, path), mutations.at(world, path[:-1])
                    if spread is not None and type(old) is int and self._chance.random() < 2 * share:
                        holder[path[-1]] = spread
                    elif spread is None and self._chance.random() < share:
                        holder[path[-1]] = self._chance.choice([*options.values()])
            await self.trial(world)
            self._fruitless_mixes = 0 if len(self.reached) > count else self._fruitless_mixes + 1

    def choose(self, covered: set[Goal]) -> list[tuple[Trial, set[Goal]]]:
        """Greedily picks a few trials that together reach every reached goal that is not in `covered`.

        Each trial is returned with the goals that it adds. Runs that succeed are picked first, because a threshold says
        little in a run that fails for another reason.
        """
        chosen, covered = [], set(covered)
        every = [trial for trial in self.trials.values() if trial]
        for pool in ([trial for trial in every if trial.succeeded and not trial.failing], every):
            while pool:
                trial = max(pool, key=lambda each: (len(each.goals - covered), each.succeeded))
                if trial.goals <= covered:
                    break
                chosen.append((trial, trial.goals - covered))
                covered |= trial.goals
        return chosen
