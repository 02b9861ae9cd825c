"""Whether an applied effect may be undone. Pure."""

from interlock.contracts.errors import Failure
from interlock.contracts.ledger_entries import Undone
from interlock.contracts.step_ref import StepRef
from interlock.journal.ledger import History, command_name, owner
from interlock.services.commit.moves import EffectRequest


def claim_undo(original: History, request: EffectRequest, step: str) -> Undone | Failure | None:
    """Rule 11: the entry that marks the effect of `step` as undone, or why it may not be undone.

    `original` is that effect's history. Returns None if the entry is already stored.
    """
    applier = owner(command_name(request.run, step, 0))
    # If the provider merges requests by key, another step's open attempt may be the one that took effect.
    senders = {owner(attempt) for attempt in (*original.applied, *(each.command for each in original.open))}
    if not original.applied or senders != {applier}:
        return request.failure("effect_conflict", "another run or step has sent this key too, so it cannot be undone")
    if original.undone:
        return None
    if all(
        _without_iterations(owner(each), request) == _without_iterations(applier, request) for each in original.reused
    ):
        return Undone(request.name)
    if request.by_operator:
        return Undone(request.name, request.command.mutation.overruled_by)
    return request.failure(
        "effect_conflict",
        "another run or step relies on this effect, so it cannot be undone unless an operator overrules that reuse, "
        "with `cancel --rollback --overrule-reuse`",
    )


def _without_iterations(run_and_step: str, request: EffectRequest) -> tuple[str, StepRef]:
    """Returns the run and step without `while` iteration numbers.

    All iterations then count as one step, so a later iteration's reuse of the receipt does not prevent the undo.
    """
    run, _, step = run_and_step.partition("/")
    ref = StepRef.parse(step)
    return run, StepRef(ref.id, tuple(parent for parent in ref.parents if parent.id not in request.while_loops))
