"""`test --generate`: searches for worlds that take uncovered branches, and that sit on each side of each threshold.

Each trial is a real dry run. The values that comparisons saw say which input or reply to move, and how far.
"""

from collections import deque
from collections.abc import Awaitable, Callable, Hashable
from dataclasses import dataclass
from decimal import Decimal

from interlock.contracts.cel import expressions
from interlock.contracts.ir import IR
from interlock.contracts.scenarios import World
from interlock.contracts.values import Json, canonical_digest
from interlock.services.authoring.dry_run import comparisons, coverage, mutations
from interlock.services.authoring.dry_run.comparisons import Comparison, ComparisonResult
from interlock.services.authoring.dry_run.coverage import Way
from interlock.services.authoring.dry_run.mutations import Data, Leaf, Worlds
from interlock.services.authoring.dry_run.runner import DryRun

_SUSPECTS = 4
_SCOPES_PER_EXPRESSION = 5

Edge = tuple[Comparison, bool]
Goal = Way | Edge


@dataclass
class Trial:
    world: Data
    rehearsal: DryRun
    sightings: list[ComparisonResult]
    ways: set[Way]

    @property
    def goals(self) -> set[Goal]:
        return {*self.ways, *((each.comparison, each.holds) for each in self.sightings if each.at_edge)}

    def outcomes(self, source: str) -> tuple[bool, ...]:
        first = {each.comparison: each.holds for each in reversed(self.sightings) if each.comparison.source == source}
        return tuple(first[each] for each in sorted(first))


class Search:
    def __init__(self, ir: IR, made_up: Worlds, rehearse: Callable[[World], Awaitable[DryRun]], budget: int) -> None:
        self._ir, self._worlds, self._rehearse, self._budget = ir, made_up, rehearse, budget
        self.trials: dict[str, Trial | None] = {}
        self.reached: set[Goal] = set()
        self.thresholds: dict[Comparison, None] = {}
        self._novelties: set[Hashable] = set()
        self._attempted: set[Hashable] = set()
        self._queue: deque[Trial] = deque()

    async def trial(self, world: Data) -> Trial | None:
        """None for a world that the spec refuses, or once the budget is spent."""
        key = canonical_digest(world)
        if key in self.trials or len(self.trials) >= self._budget:
            return self.trials.get(key)
        seen: dict[str, list[expressions.Scope]] = {}
        with expressions.watched(lambda source, scope: seen.setdefault(source, []).append(scope)):
            rehearsal = await self._rehearse(World.model_validate(world))
        self.trials[key] = None
        if rehearsal.run.error and rehearsal.run.error.stage == "check":
            return None
        scopes = [(source, scope) for source in sorted(seen) for scope in seen[source][:_SCOPES_PER_EXPRESSION]]
        sightings = [each for source, scope in scopes for each in comparisons.sightings(source, scope)]
        trial = Trial(world, rehearsal, sightings, coverage.taken(self._ir, rehearsal.events))
        self.thresholds.update({each.comparison: None for each in sightings if each.is_threshold})
        if not rehearsal.trouble:
            self.trials[key] = trial
            self.reached |= trial.goals
        novelties: set[Hashable] = {*trial.ways, *((source, trial.outcomes(source)) for source in seen)}
        if not novelties <= self._novelties or not self._novelties:
            # A new branch is explored first: it is the likeliest to lead to more.
            (self._queue.append if trial.ways <= self._novelties else self._queue.appendleft)(trial)
            self._novelties |= novelties
        return trial

    def forget_leads(self) -> None:
        """What has been tried so far counts as reached, but is not built on: it may lack replies."""
        self._queue.clear()
        self._novelties.clear()
        self.trials.clear()

    async def explore(self, seeds: list[Data], ways: set[Way]) -> None:
        for seed in (*seeds, {}):
            await self.trial(self._worlds.completed(seed))
        while self._queue and len(self.trials) < self._budget:
            if ways <= self.reached and all(
                (each, side) in self.reached for each in self.thresholds for side in (True, False)
            ):
                return
            await self._vary(self._queue.popleft(), ways)

    async def _vary(self, trial: Trial, ways: set[Way]) -> None:
        used = trial.rehearsal.script.used
        leaves = self._worlds.leaves(trial.world, used)
        for sighting in {each.comparison: each for each in reversed(trial.sightings)}.values():
            comparison = sighting.comparison
            flip = (comparison, trial.outcomes(comparison.source), frozenset(trial.ways) if len(ways) < 12 else None)
            for holds in (not sighting.holds, sighting.holds):
                flips = holds != sighting.holds and flip not in self._attempted and not ways <= self.reached
                if (
                    flips
                    or (sighting.is_threshold and (comparison, holds) not in self.reached)
                    or self._blocks(trial, flip)
                ):
                    self._attempted.add(flip)
                    await self._turn(trial, sighting, holds, leaves)
        variants = [*mutations.switches(trial.world, leaves)]
        if any(way[0] == "catch" for way in ways - self.reached):
            variants += self._worlds.mishaps(trial.world, used)
        for world in variants:
            if not ways <= self.reached:
                await self.trial(world)

    def _blocks(self, trial: Trial, flip: Hashable) -> bool:
        """A check that failed may hide thresholds behind it."""
        return trial.rehearsal.run.status == "failed" and flip not in self._attempted

    async def _turn(self, trial: Trial, sighting: ComparisonResult, holds: bool, leaves: list[Leaf]) -> None:
        numeric = comparisons.is_number(sighting.left) and comparisons.is_number(sighting.right)
        for leaf in mutations.suspects(sighting, leaves)[:_SUSPECTS]:
            if numeric:
                if await self._steer(trial, sighting, holds, leaf):
                    return
                continue
            for value in mutations.replacements(sighting, leaf):
                after = await self._sighting_with(trial, leaf, value, sighting.comparison)
                if after and after.holds == holds:
                    return

    async def _steer(self, trial: Trial, sighting: ComparisonResult, holds: bool, leaf: Leaf) -> bool:
        """Moves the leaf as if the gap followed it one for one, then corrects by the slope that this shows."""
        equal = holds != (sighting.comparison.operator == "!=")
        target = sighting.gap_at_edge(holds) if sighting.is_threshold else Decimal(0 if equal else 1)
        move = (target - sighting.gap) * (-1 if leaf.compared == sighting.right != sighting.left else 1)
        for _ in range(3):
            value = mutations.shifted(leaf, move) if move else None
            after = None if value is None else await self._sighting_with(trial, leaf, value, sighting.comparison)
            if after is None or not comparisons.is_number(after.left) or after.gap == sighting.gap:
                return False
            if after.holds == holds and (after.at_edge or not after.is_threshold):
                return True
            move *= (target - sighting.gap) / (after.gap - sighting.gap)
        return False

    async def _sighting_with(
        self, trial: Trial, leaf: Leaf, value: Json, comparison: Comparison
    ) -> ComparisonResult | None:
        other = await self.trial(mutations.changed(trial.world, leaf.path, value))
        return next((each for each in other.sightings if each.comparison == comparison), None) if other else None

    def choose(self, covered: set[Goal]) -> list[tuple[Trial, set[Goal]]]:
        """Few trials that reach all that was reached, each with the goals that it adds."""
        chosen, covered = [], set(covered)
        pool = [(trial, trial.goals) for trial in self.trials.values() if trial]
        while pool:
            trial, goals = max(
                pool, key=lambda each: (len(each[1] - covered), each[0].rehearsal.run.status == "succeeded")
            )
            if goals <= covered:
                break
            chosen.append((trial, goals - covered))
            covered |= goals
        return chosen
