"""Chooses what a step does about an error: retry, repair, degrade, escalate or stop."""

from msgspec import UNSET

from interlock.contracts import events as e
from interlock.contracts.errors import ACTIONS, Failure, InterlockError
from interlock.contracts.ir import Agent
from interlock.contracts.step_ref import StepRef
from interlock.journal.run.state import StepState
from interlock.services.plan import commands, prompting, tasks
from interlock.services.plan.context import DecisionContext, Events
from interlock.services.plan.retries import back_off


def recover(context: DecisionContext, step: StepState, failure: Failure, result: e.Failed | None = None) -> Events:
    """Returns the events that respond to a step's failure, as its `on_error` and its limits allow.

    `result` is the event that reported the failure, or None if the plan stage found the failure itself.
    """
    # Only the commit stage can say that an effect in doubt was not applied. If the failure comes from another stage, a
    # person must find out what happened to the effect.
    if step.doubt and failure.stage != "commit":
        return [tasks.reconcile(context, step, step.doubt, f"it cannot be sent again: {failure.message}")]
    return [*settle_doubt(step), _act(context, step, failure, result)]


def settle_doubt(step: StepState) -> Events:
    """Returns the event that records that the step's effect is no longer in doubt, if it was."""
    return [e.EffectInDoubt(step.name)] if step.doubt else []


def _act(context: DecisionContext, step: StepState, failure: Failure, result: e.Failed | None) -> e.PlanEvent:
    retry_after_s, candidate = (result.retry_after_s, result.candidate) if result else (None, None)
    definition = context.ir.step(step.name)
    if failure.code == "transient_tool_error" and (retry := back_off(context, step, failure, retry_after_s)):
        return retry
    action = definition.on_error.get(failure.code, ACTIONS.get(failure.code, ("stop",))[0])
    if failure.code == "verification_failed":
        if step.origin == "step" and len(step.repaired) < definition.repairs:
            said = context.state.inbox.replies.get((step.name, step.model_call.turn), "") if step.model_call else None
            return e.ConversationExtended(step.name, () if said is None else prompting.repair(said, failure), failure)
        if isinstance(definition, Agent) and definition.on_error.get(failure.code, "repair") == "repair":
            action = "escalate"
    if StepRef.parse(step.name).is_undo:
        action = "stop" if failure.code == "approval_denied" else "escalate"
    if action == "escalate":
        return tasks.review(context, step, failure, candidate)
    if action == "degrade" and definition.fallback is not UNSET and step.origin != "fallback":
        try:
            return commands.propose(context, step, context.render(definition.fallback, definition.reads), "fallback")
        except InterlockError as error:
            failure = context.caught(step, error)
    return e.ErrorRaised(step.thread, failure, step.name)
