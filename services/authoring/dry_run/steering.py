"""Changes a trial's world until a comparison, or a whole condition, has the outcome that is wanted.

The operands of a comparison say which input or reply to change, and by how much.
"""

from collections.abc import Awaitable, Callable
from decimal import Decimal

from interlock.contracts.errors import FieldPath
from interlock.contracts.json_schema import formats
from interlock.contracts.values import Json
from interlock.services.authoring.dry_run import conditions, mutations
from interlock.services.authoring.dry_run.comparisons import Comparison, ComparisonResult
from interlock.services.authoring.dry_run.conditions import Formula, Logic
from interlock.services.authoring.dry_run.mutations import Data, EditableValue, WorldFactory
from interlock.services.authoring.dry_run.trials import Trial

_MAX_CAUSES_TRIED = 4
_MAX_MOVES = 3
_MAX_MENDS = 4

Pinned = tuple[FieldPath, ...]
"""The paths of the values that must stay as they are."""


class Steering:
    """Each method returns a trial in which the outcome is as wanted, or None if it finds none."""

    def __init__(self, worlds: WorldFactory, run: Callable[[Data], Awaitable[Trial | None]]) -> None:
        self._worlds, self._run = worlds, run

    async def solve(self, trial: Trial, formula: Formula, wanted: bool) -> Trial | None:
        """Gives a condition the wanted value, one comparison after another."""
        if conditions.value_of(formula, trial.holds) == wanted:
            return trial
        if not isinstance(formula, Logic):
            return await self.force(trial, formula, wanted) if formula in trial.first and formula else None
        if formula.operator == "!":
            return await self.solve(trial, formula.operands[0], not wanted)
        needs_all = wanted == (formula.operator == "&&")
        for operand in formula.operands:
            solved = await self.solve(trial, operand, wanted)
            if solved and not needs_all:
                return solved
            # An operand that cannot be steered may be as wanted already.
            trial = solved or trial
        return trial if needs_all and conditions.value_of(formula, trial.holds) != (not wanted) else None

    async def force(self, trial: Trial, comparison: Comparison, holds: bool, pinned: Pinned = ()) -> Trial | None:
        """Changes each value that may decide a comparison, one at a time. A threshold ends up at its edge."""
        result, editables = trial.first[comparison], self._worlds.editables(trial.world, trial.dry_run.script.used)
        free = [each for each in editables if each.path not in pinned]
        for editable in mutations.likely_causes(result, free)[:_MAX_CAUSES_TRIED]:
            if result.has_gap:
                if moved := await self._move(trial, result, holds, editable, pinned):
                    return moved
                continue
            for value in mutations.replacements(result, editable):
                after = await self._edited(trial, editable, value, comparison, pinned)
                if after and after.holds[comparison] == holds:
                    return after
        return None

    async def _move(
        self, trial: Trial, result: ComparisonResult, holds: bool, editable: EditableValue, pinned: Pinned
    ) -> Trial | None:
        """Moves a number or a time.

        The first move assumes that `left - right` changes one for one with it. Later moves use the measured slope.
        """
        equal = holds != (result.comparison.operator == "!=")
        is_date = formats.fits(formats.DATE, str(editable.value))
        target = result.gap_at_edge(holds, by_days=is_date) if result.is_threshold else Decimal(0 if equal else 1)
        move = (target - result.gap) * (-1 if editable.compared == result.right != result.left else 1)
        nearest = None
        for _ in range(_MAX_MOVES):
            value = (mutations.delayed if result.seconds else mutations.shifted)(editable, move) if move else None
            other = None if value is None else await self._edited(trial, editable, value, result.comparison, pinned)
            after = other.first[result.comparison] if other else None
            if after is None or not after.has_gap:
                break
            if after.holds == holds and (after.at_edge or not after.is_threshold):
                return other
            if after.gap == result.gap:
                break
            nearest = other if after.holds == holds != result.holds else nearest
            move *= (target - result.gap) / (after.gap - result.gap)
        return nearest

    async def _edited(
        self, trial: Trial, editable: EditableValue, value: Json, comparison: Comparison, pinned: Pinned
    ) -> Trial | None:
        """Returns a trial with one value changed, in which the run still reaches the comparison.

        If the change fails a check on the way, such as that two totals agree, other values are changed to pass it.
        """
        other = await self._run(mutations.changed(trial.world, editable.path, value))
        is_mending, pinned = bool(pinned), (*pinned, editable.path)
        for _ in range(0 if is_mending else _MAX_MENDS):
            if other is None or comparison in other.first:
                break
            error = other.dry_run.run.error
            broken = [each for each, holds in other.holds.items() if trial.holds.get(each, holds) != holds]
            if not (broken and error and error.code == "verification_failed"):
                break
            before, other = other, await self.force(other, broken[0], trial.holds[broken[0]], pinned)
            pinned += self._differences(before, other) if other else ()
        return other if other and comparison in other.first else None

    def _differences(self, before: Trial, after: Trial) -> Pinned:
        values = self._worlds.editables(before.world, before.dry_run.script.used)
        scalars = (each for each in values if not isinstance(each.value, dict | list))
        now = {each.path: each.value for each in self._worlds.editables(after.world, before.dry_run.script.used)}
        return tuple(each.path for each in scalars if now.get(each.path) != each.value)
