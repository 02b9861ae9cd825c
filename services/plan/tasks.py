"""The tasks that the plan stage opens for people."""

from typing import Literal

from msgspec.structs import replace

from interlock.contracts import events as e
from interlock.contracts.errors import Failure
from interlock.contracts.ir import Ask, Assignee, Overrun, Reviewer
from interlock.contracts.quorum import Shortfall
from interlock.contracts.values import Json, canonical_digest
from interlock.journal.run.state import StepState
from interlock.services.plan.context import DecisionContext, Events

_Kind = Literal["approval", "review", "question", "reconcile"]


def _open(context: DecisionContext, step: StepState, kind: _Kind, message: str, assignee: Assignee) -> e.TaskOpened:
    """Returns a new task with the fields that every kind of task has."""
    roles = (assignee.role,) if assignee.role else ()
    expires_at = None if assignee.expires_s is None else context.now + assignee.expires_s
    return e.TaskOpened(context.new_task_id(), kind, step.name, message, roles, expires_at)


def approval(
    context: DecisionContext, step: StepState, previewed: e.PreviewVerified, shortfall: Shortfall, show: Json
) -> e.TaskOpened:
    """Returns a task that asks for the approvals that a previewed effect still lacks."""
    assert step.mutation is not None
    requirement = shortfall.requirement
    assignee = Assignee(expires_s=requirement.expires_s or context.ir.step(step.name).escalation.expires_s)
    return replace(
        _open(context, step, "approval", f"{step.mutation.capability} needs approval", assignee),
        roles=requirement.roles,
        hash=previewed.hash,
        args=previewed.completed or step.mutation.args,
        preview=previewed.preview,
        show=show,
        reasons=requirement.reasons,
        count=requirement.count,
        approved_by=shortfall.approved_by,
        excluded=shortfall.excluded,
    )


def question(context: DecisionContext, step: StepState, ask: Ask) -> e.TaskOpened:
    """Returns the task of an `ask` step."""
    message = context.text(ask.question, context.scope(ask.reads))
    show = context.render(ask.show, ask.reads)
    return replace(_open(context, step, "question", message, ask.audience), show=show)


def human_check(
    context: DecisionContext, step: StepState, reviewer: Reviewer, subject: dict[str, Json]
) -> e.TaskOpened:
    """Returns a task that asks a person to review a value or a preview, as one of the step's checks."""
    message = context.text(reviewer.question, context.scope(context.ir.step(step.name).reads) | subject)
    return replace(
        _open(context, step, "review", message, reviewer.audience),
        hash=canonical_digest(subject),
        args=subject.get("args"),
        preview=subject.get("preview"),
        candidate=subject.get("self"),
        reasons=(reviewer.name,),
    )


def _was_assessed(step: StepState, failure: Failure) -> bool:
    """Whether an evaluator, a judge or low confidence refused the value. A person may overrule such opinions."""
    return failure.code == "low_confidence" or (
        failure.code == "verification_failed" and isinstance(step.command, e.Query)
    )


def review(context: DecisionContext, step: StepState, failure: Failure, candidate: Json = None) -> e.TaskOpened:
    """Returns a task that escalates a failure to a person."""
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
    return replace(
        _open(context, step, "review", f"{failure.message}. {advice}.", definition.escalation),
        on_approve=on_approve,
        hash=canonical_digest([step.name, step.turn, failure.code, candidate]),
        args=step.mutation.full_args if step.mutation else None,
        candidate=candidate,
        failure=failure,
    )


def reconcile(context: DecisionContext, step: StepState, doubt: e.EffectInDoubt, reason: str) -> e.TaskOpened:
    """Returns a task that asks whether an effect was applied. It never expires, as neither answer is a safe default."""
    assert step.mutation is not None
    message = f"{step.mutation.capability} may or may not have been applied: {reason}"
    definition = context.ir.step(step.name)
    task = _open(context, step, "reconcile", message, Assignee(definition.escalation.role))
    failure = Failure("effect_unknown", message, "commit", step.name, definition.path)
    return replace(task, args=doubt.sent, reasons=doubt.attempts, failure=failure)


def withdraw(step: StepState) -> Events:
    """Returns the event that withdraws the step's open task, if it has one."""
    return [e.TaskClosed(step.task, "withdrawn")] if step.task else []
