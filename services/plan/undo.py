"""Chooses which effect to roll back next.

A run undoes only effects that it applied, newest first, each at most once.
"""

from itertools import takewhile

from interlock.contracts.events import NodeEntered
from interlock.contracts.ir import Effect
from interlock.contracts.step_ref import StepRef, parents_in
from interlock.journal.run.state import ROLLBACK
from interlock.services.plan.context import DecisionContext


def next_undo(context: DecisionContext, targets: tuple[str, ...] | None) -> NodeEntered | None:
    """Returns the event that starts the next undo among the effects in `targets`.

    If `targets` is None, every effect that has an undo is considered.
    """
    state, thread = context.state, context.thread
    for name, receipt in reversed(state.inbox.receipts.items()):
        ref = StepRef.parse(name)
        if receipt.reused or ref.is_undo or name not in state.steps or _taken(context, ref.undo.name):
            continue
        if targets is None:
            effect = context.ir.step(name)
            wanted = isinstance(effect, Effect) and effect.rollback == "tool"
        else:
            wanted = ref.id in targets and _related(context, state.home(thread).name, state.steps[name].thread)
        if wanted:
            return NodeEntered(thread.name, thread.node, (ref.undo.name,), thread.loops)
    return None


def _taken(context: DecisionContext, name: str) -> bool:
    """Whether some thread already has this undo. A rollback may take over another thread's failed or cancelled undo."""
    step = context.state.steps.get(name)
    if step and context.thread.name == ROLLBACK and step.thread != ROLLBACK:
        return step.status not in ("failed", "cancelled")
    return step is not None


def _related(context: DecisionContext, undoing: str, applying: str) -> bool:
    """Whether one thread is the other or lies inside it. A fan-out item must never undo a sibling item's effects."""
    own = parents_in(undoing)
    # A call that the undo is not inside counts as one step of the thread that made it.
    ids = {parent.id for parent in own}
    parents = list(takewhile(lambda parent: parent.position is not None or parent.id in ids, parents_in(applying)))
    # A branch's name ends with the iterations that it was forked in. It counts as the thread that forked it.
    while parents and parents[-1].id in context.program.while_loops:
        parents.pop()
    return all(one == other for one, other in zip(own, parents, strict=False))
