"""Which effect to roll back next: those that this run applied, newest first, each at most once."""

from interlock.contracts.events import Moved
from interlock.contracts.ir import UNDO, Effect, step_id
from interlock.journal.state import ROLLBACK
from interlock.services.plan.situation import Situation


def next_undo(situation: Situation, targets: tuple[str, ...] | None) -> Moved | None:
    """With no `targets`, every effect that has an undo."""
    state, thread = situation.state, situation.thread
    for name, receipt in reversed(state.inbox.receipts.items()):
        if receipt.reused or name.endswith(UNDO) or _taken(situation, name + UNDO):
            continue
        if targets is None:
            effect = situation.ir.step(name)
            wanted = isinstance(effect, Effect) and effect.rollback == "tool"
        else:
            wanted = step_id(name) in targets and _related(thread.name, state.steps[name].thread)
        if wanted:
            return Moved(thread.name, thread.node, (name + UNDO,), thread.loops)
    return None


def _taken(situation: Situation, name: str) -> bool:
    step = situation.state.steps.get(name)
    if step and situation.thread.name == ROLLBACK and step.thread != ROLLBACK:
        return step.status not in ("failed", "cancelled")
    return step is not None


def _related(first: str, second: str) -> bool:
    """An item of a fan-out undoes its own effects and those around it, never another item's."""
    shorter, longer = sorted((first, second), key=len)
    return shorter in ("", longer) or longer.startswith(shorter + ".")
