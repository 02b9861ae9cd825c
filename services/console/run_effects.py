"""Lists a run's effects for its page: what state each is in, with its undo, and which can still be undone."""

from typing import NamedTuple

from interlock.contracts.errors import Failure
from interlock.contracts.step_ref import StepRef
from interlock.contracts.verbs import Details
from interlock.contracts.views import EffectView
from interlock.services.gateway.details import can_undo

_PROBLEMS_FIRST = ("unknown", "undo unknown", "still applied; undo failed", "not_applied")
_OF_UNDO = {"not_applied": "still applied; undo failed", "unknown": "undo unknown"}


class EffectRow(NamedTuple):
    """An effect, with its undo's state in place of its own while that is unfinished, and why either failed."""

    effect: EffectView
    state: str
    failure: Failure | None


def rows(details: Details) -> list[EffectRow]:
    """Returns the effects that went wrong, and then the others in the order in which they began."""
    run = details.view
    failures = {task.step: task.error for task in run.tasks} | {step.id: step.error for step in run.steps if step.error}
    by_step, found = {effect.step: effect for effect in run.effects}, []
    for effect in run.effects:
        if not (step := StepRef.parse(effect.step)).is_undo:
            undo = by_step.get(step.undo.name)
            state = _OF_UNDO.get(undo.state, "undoing") if undo else effect.state
            found.append(EffectRow(effect, state, failures.get((undo or effect).step)))
    ranks = {state: rank for rank, state in enumerate(_PROBLEMS_FIRST)}
    return sorted(found, key=lambda row: (ranks.get(row.state, len(ranks)), row.failure is None))


def standing(details: Details) -> tuple[list[EffectView], list[EffectView]]:
    """Returns the applied effects that a rollback would try to undo, and those that it would leave."""
    ir, effects = details.ir, [each for each in details.view.effects if each.state in ("applied", "reused")]
    undoable = {each.step for each in effects if ir and each.state == "applied" and can_undo(ir, each.step)}
    return [each for each in effects if each.step in undoable], [each for each in effects if each.step not in undoable]
