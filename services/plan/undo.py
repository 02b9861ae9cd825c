"""Which effect to roll back next: those that this run applied, newest first, each at most once."""

from interlock.contracts.events import NodeEntered
from interlock.contracts.ir import Effect
from interlock.contracts.step_ref import StepRef
from interlock.journal.run.state import ROLLBACK
from interlock.services.plan.context import DecisionContext


def next_undo(context: DecisionContext, targets: tuple[str, ...] | None) -> NodeEntered | None:
    """With no `targets`, every effect that has an undo."""
    state, thread = context.state, context.thread
    for name, receipt in reversed(state.inbox.receipts.items()):
        if receipt.reused or StepRef.parse(name).is_undo or _taken(context, StepRef.parse(name).undo.name):
            continue
        if targets is None:
            effect = context.ir.step(name)
            wanted = isinstance(effect, Effect) and effect.rollback == "tool"
        else:
            wanted = StepRef.parse(name).id in targets and _related(thread.name, state.steps[name].thread)
        if wanted:
            return NodeEntered(thread.name, thread.node, (StepRef.parse(name).undo.name,), thread.loops)
    return None


def _taken(context: DecisionContext, name: str) -> bool:
    step = context.state.steps.get(name)
    if step and context.thread.name == ROLLBACK and step.thread != ROLLBACK:
        return step.status not in ("failed", "cancelled")
    return step is not None


def _related(first: str, second: str) -> bool:
    """An item of a fan-out undoes its own effects and those around it, never another item's."""
    shorter, longer = sorted((first, second), key=len)
    return shorter in ("", longer) or longer.startswith(shorter + ".")
