"""Stops a thread's steps on a halt, an error or an interrupt, without losing an effect in flight."""

from interlock.contracts import events as e
from interlock.journal.ledger import command_name, owner
from interlock.journal.run import interrupts
from interlock.journal.run.state import StepState
from interlock.services.plan import commands, tasks
from interlock.services.plan.context import DecisionContext, Events
from interlock.services.plan.recovery import settle_doubt
from interlock.services.plan.steps.effect import resolve


def stop_step(context: DecisionContext, step: StepState) -> Events:
    """Returns the events that stop a step.

    If the step's effect may have been sent, the step stops only after the commit stage or a person has said whether the
    effect was applied.
    """
    if step.status in ("failed", "cancelled"):
        return []
    state = context.state
    receipt = state.inbox.receipts.get(step.name)
    if receipt and not receipt.failure:
        return [*tasks.withdraw(step), commands.complete(context, step, receipt.value)]
    doubt, command, result = None if receipt else step.doubt, step.command, state.result(step)
    reason = "its block was interrupted" if interrupts.fired(state, context.thread) else "the run is stopping"
    if step.status == "running" and not receipt:
        if result is None and isinstance(command, e.Apply):
            return [e.Withdraw(step.name, step.turn, command.mutation)]
        if result is None and isinstance(command, e.Withdraw | e.Resolve):
            return []
        if isinstance(result, e.Unknown):
            doubt, reason = e.EffectInDoubt(step.name, result.attempts, result.sent), result.reason
        elif isinstance(result, e.Failed) and result.failure.stage == "commit":
            doubt = None
    own = owner(command_name(state.run, step.name, 0))
    if doubt is None or all(owner(attempt) != own for attempt in doubt.attempts):
        return [*tasks.withdraw(step), *settle_doubt(step), e.StepCancelled(step.name)]
    if step.task and state.tasks[step.task].kind == "reconcile":
        decision = state.inbox.decisions.get(step.task)
        return [e.TaskClosed(step.task), resolve(step, decision)] if decision else []
    return [*tasks.withdraw(step), doubt, tasks.reconcile(context, step, doubt, reason)]
