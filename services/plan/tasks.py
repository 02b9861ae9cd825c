"""The tasks that plan opens for people."""

from typing import Literal

from interlock.contracts import events as e
from interlock.contracts.errors import Failure
from interlock.contracts.ir import Ask, Assignee, Overrun, Reviewer
from interlock.contracts.quorum import Shortfall
from interlock.contracts.values import Json, canonical_digest
from interlock.journal.run.state import StepState
from interlock.services.plan.context import DecisionContext


def _roles(audience: Assignee) -> tuple[str, ...]:
    return (audience.role,) if audience.role else ()


def _expires_at(context: DecisionContext, expires_s: float | None) -> float | None:
    return None if expires_s is None else context.now + expires_s


def approval(
    context: DecisionContext, step: StepState, cleared: e.PreviewVerified, shortfall: Shortfall, show: Json
) -> e.TaskOpened:
    assert step.mutation is not None
    requirement = shortfall.requirement
    return e.TaskOpened(
        context.new_task_id(),
        "approval",
        step.name,
        f"{step.mutation.capability} needs approval",
        requirement.roles,
        _expires_at(context, requirement.expires_s or context.ir.step(step.name).escalation.expires_s),
        hash=cleared.hash,
        args=cleared.completed or step.mutation.args,
        preview=cleared.preview,
        show=show,
        reasons=requirement.reasons,
        count=requirement.count,
        approved_by=shortfall.approved_by,
        excluded=shortfall.excluded,
    )


def question(context: DecisionContext, step: StepState, ask: Ask) -> e.TaskOpened:
    message = context.text(ask.question, context.scope(ask.reads))
    show = context.render(ask.show, ask.reads)
    expires_at = _expires_at(context, ask.audience.expires_s)
    return e.TaskOpened(
        context.new_task_id(), "question", step.name, message, _roles(ask.audience), expires_at, show=show
    )


def human_check(
    context: DecisionContext, step: StepState, reviewer: Reviewer, subject: dict[str, Json]
) -> e.TaskOpened:
    message = context.text(reviewer.question, context.scope(context.ir.step(step.name).reads) | subject)
    return e.TaskOpened(
        context.new_task_id(),
        "review",
        step.name,
        message,
        _roles(reviewer.audience),
        _expires_at(context, reviewer.audience.expires_s),
        hash=canonical_digest(subject),
        args=subject.get("args"),
        preview=subject.get("preview"),
        candidate=subject.get("self"),
        reasons=(reviewer.name,),
    )


def _was_assessed(step: StepState, failure: Failure) -> bool:
    """Whether it fell at an evaluator, its confidence or a judge: matters of opinion, which a person may overrule."""
    return failure.code == "low_confidence" or (
        failure.code == "verification_failed" and isinstance(step.command, e.Query)
    )


def review(context: DecisionContext, step: StepState, failure: Failure, candidate: Json = None) -> e.TaskOpened:
    definition, inbox = context.ir.step(step.name), context.state.inbox
    on_approve: Literal["pass", "retry", "accept"] = "retry"
    advice = "Approve to try again"
    if step.name in inbox.receipts:
        on_approve, advice = "accept", "The effect is applied and will not be sent again. Approve to accept its receipt"
    elif isinstance(definition, Overrun):
        on_approve, advice = "accept", "Approve to allow as much again"
    elif step.candidate is not None and _was_assessed(step, failure):
        on_approve, advice = "pass", "Approve to accept it anyway"
        held = inbox.results[step.name, step.candidate]
        candidate = held.value if isinstance(held, e.Verified) else None
    return e.TaskOpened(
        context.new_task_id(),
        "review",
        step.name,
        f"{failure.message}. {advice}.",
        _roles(definition.escalation),
        _expires_at(context, definition.escalation.expires_s),
        on_approve,
        hash=canonical_digest([step.name, step.turn, failure.code, candidate]),
        args=step.mutation.full_args if step.mutation else None,
        candidate=candidate,
        failure=failure,
    )


def reconcile(context: DecisionContext, step: StepState, doubt: e.EffectInDoubt, reason: str) -> e.TaskOpened:
    """It never expires: no answer would be true by default."""
    assert step.mutation is not None
    message = f"{step.mutation.capability} may or may not have been applied: {reason}"
    definition = context.ir.step(step.name)
    return e.TaskOpened(
        context.new_task_id(),
        "reconcile",
        step.name,
        message,
        _roles(definition.escalation),
        args=doubt.sent,
        reasons=doubt.attempts,
        failure=Failure("effect_unknown", message, "commit", step.name, definition.path),
    )
