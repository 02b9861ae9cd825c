"""When a command may be handled as if its key were new, without reading the ledger. Pure.

Guessing wrong never sends anything, because `started` is appended by compare-and-set. These rules keep a wrong guess
from troubling anyone: a key that has been applied is reused with no approval and no assessor.
"""

from interlock.contracts import events as e
from interlock.contracts.ir import Effect, Step
from interlock.contracts.step_ref import StepRef


def may_preview_unread(command: e.Prepare, step: Step) -> bool:
    """Whether this is the first command of an effect that its spec sends to no person and no assessor."""
    asks_nobody = isinstance(step, Effect) and not (step.approval or step.assessors)
    return asks_nobody and command.turn == 1 and not StepRef.parse(command.step).is_undo


def may_apply_unread(command: e.EffectCommand) -> bool:
    """Whether this applies an effect's first attempt. An undo marks its effect's history first, so it must read."""
    return isinstance(command, e.Apply) and command.mutation.attempt == 1 and not StepRef.parse(command.step).is_undo
