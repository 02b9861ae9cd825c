"""The tasks that the plan stage opens for people."""

from typing import Literal

from msgspec.structs import replace

from interlock.contracts import events as e
from interlock.contracts.errors import Failure
from interlock.contracts.ir import Approval, Ask, Assignee, Effect, Overrun, Reviewer
from interlock.contracts.quorum import Shortfall
from interlock.contracts.values import Json, canonical_digest
from interlock.journal.run.state import StepState
from interlock.services.plan.context import DecisionContext, Events

MAX_TITLE_LENGTH = 200
MAX_REMINDERS = 1000
_Kind = Literal["approval", "review", "question", "reconcile"]


def _open(
    context: DecisionContext,
    step: StepState,
    kind: _Kind,
    message: str,
    assignee: Assignee,
    subject: dict[str, Json] | None = None,
) -> e.TaskOpened:
    """Returns a new task with the fields that every kind of task has. The title may also read `subject`."""
    roles, now, escalate = (assignee.role,) if assignee.role else (), context.now, assignee.escalate
    title = assignee.title and context.text(assignee.title, _scope(context, step, subject))
    return e.TaskOpened(
        context.new_task_id(),
        kind,
        step.name,
        message,
        roles,
        expires_at=None if assignee.expires_s is None else now + assignee.expires_s,
        title=title and title[:MAX_TITLE_LENGTH],
        remind_s=assignee.remind_s,
        remind_at=assignee.remind_s and now + assignee.remind_s,
        escalate_at=now + escalate.after_s if escalate else None,
        escalate_to=escalate.role if escalate else None,
    )


def _scope(context: DecisionContext, step: StepState, subject: dict[str, Json] | None) -> dict[str, Json]:
    return context.scope(context.ir.step(step.name).reads) | (subject or {})


def approval(
    context: DecisionContext, step: StepState, mutation_hash: str, subject: dict[str, Json], shortfall: Shortfall
) -> e.TaskOpened:
    """Returns a task that asks for the approvals that an effect still lacks. `subject` has its `args` and `preview`."""
    effect, needed = context.ir.step(step.name), shortfall.requirement
    assert isinstance(effect, Effect)
    own = effect.approval or Approval(None)
    show = context.render(own.show, effect.reads, subject)
    expires_s = needed.expires_s or effect.escalation.expires_s
    assignee = Assignee(None, expires_s, needed.remind_s, needed.escalate, own.title)
    task = _open(context, step, "approval", f"{effect.use.capability} needs approval", assignee, subject)
    # Asking the same people again, as after an amendment, does not put off the escalation.
    earlier = (context.state.tasks[each] for each in step.approvals)
    first = next((each for each in earlier if (each.roles, each.escalate_to) == (needed.roles, task.escalate_to)), task)
    return replace(
        task,
        roles=needed.roles,
        hash=mutation_hash,
        args=subject["args"],
        preview=subject["preview"],
        show=show,
        reasons=tuple(dict.fromkeys(needed.reasons)) if step.amendment else needed.reasons,
        count=needed.count,
        approved_by=shortfall.approved_by,
        excluded=shortfall.excluded,
        escalate_at=first.escalate_at,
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
    message = context.text(reviewer.question, _scope(context, step, subject))
    return replace(
        _open(context, step, "review", message, reviewer.audience, subject),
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


def nudges(context: DecisionContext, task: e.TaskOpened) -> Events:
    """Returns the escalation and the reminder that are due. Reminders missed while no planner ran are sent as one."""
    state, events = context.state, Events()
    if task.escalate_at and task.id not in state.escalated and context.has_passed(task.escalate_at):
        events.append(e.TaskEscalated(task.id))
    sent, due = state.reminders.get(task.id, (0, task.remind_at))
    if due and task.remind_s and context.has_passed(due):
        next_at = due + task.remind_s * (1 + (context.now - due) // task.remind_s)
        events.append(e.TaskReminded(task.id, next_at if sent + 1 < MAX_REMINDERS else None))
    return events


def withdraw(step: StepState) -> Events:
    """Returns the event that withdraws the step's open task, if it has one."""
    return [e.TaskClosed(step.task, "withdrawn")] if step.task else []
