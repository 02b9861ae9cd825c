"""What a step does about an error: retry, repair, degrade, escalate or stop."""

import zlib

from msgspec import UNSET

from interlock.contracts import events as e
from interlock.contracts.errors import ACTIONS, Failure, InterlockError
from interlock.contracts.ir import Agent
from interlock.contracts.step_ref import StepRef
from interlock.contracts.values import Json
from interlock.journal.run.state import StepState
from interlock.services.plan import commands, prompting, tasks
from interlock.services.plan.context import DecisionContext, Events

LONGEST_BACKOFF_S = 300.0


def recover(
    context: DecisionContext,
    step: StepState,
    failure: Failure,
    retry_after_s: float | None = None,
    candidate: Json = None,
) -> Events:
    # Only commit can end a doubt. Whatever else goes wrong meanwhile, the effect may have happened.
    if step.doubt and failure.stage != "commit":
        return [tasks.reconcile(context, step, step.doubt, f"it cannot be sent again: {failure.message}")]
    settled = [e.EffectInDoubt(step.name)] if step.doubt else []
    return [*settled, _act(context, step, failure, retry_after_s, candidate)]


def _act(
    context: DecisionContext, step: StepState, failure: Failure, retry_after_s: float | None, candidate: Json
) -> e.PlanEvent:
    definition = context.ir.step(step.name)
    if failure.code == "transient_tool_error" and (retry := back_off(context, step, failure, retry_after_s)):
        return retry
    action = definition.on_error.get(failure.code, ACTIONS.get(failure.code, ("stop",))[0])
    if failure.code == "verification_failed":
        if step.origin == "step" and len(step.repaired) < definition.repairs:
            said = context.state.inbox.replies.get((step.name, step.consulted.turn), "") if step.consulted else None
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


def back_off(
    context: DecisionContext, step: StepState, failure: Failure, at_least_s: float | None
) -> e.BackedOff | None:
    """None once the step's attempts are spent. The jitter comes from a hash, so that replay finds the same."""
    definition = context.ir.step(step.name)
    if step.retries + 1 >= definition.attempts:
        return None
    delay_s = min(definition.backoff_s * 2 ** min(step.retries, 30), max(LONGEST_BACKOFF_S, definition.backoff_s))
    jitter = zlib.crc32(f"{context.state.run}/{step.name}/{step.turn}".encode()) / 2**32 / 4
    return e.BackedOff(step.name, context.now + max(delay_s * (1 + jitter), at_least_s or 0), failure)
