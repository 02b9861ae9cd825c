"""Takes one step from `ready` to `verified`: its command, then its assessors, then its artifact.

The states and their transitions are listed in `journal/run/step_states.py`. A new kind of step gets a case in `_start`.
"""

from typing import assert_never

from msgspec import UNSET
from msgspec.structs import replace

from interlock.contracts import events as e
from interlock.contracts import ir as i
from interlock.contracts.errors import Failure, InterlockError
from interlock.contracts.step_ref import StepRef
from interlock.contracts.values import Json
from interlock.journal.run.state import StepState
from interlock.services.plan import commands, tasks
from interlock.services.plan.context import DecisionContext, Events
from interlock.services.plan.recovery import recover
from interlock.services.plan.steps import agent, effect, fan_out, wait


def advance(context: DecisionContext, step: StepState) -> Events:
    """Returns the step's next events, which are none while it waits."""
    try:
        return _advance(context, step)
    except InterlockError as error:
        closing = [e.TaskClosed(step.task)] if step.task else []
        return [*closing, *recover(context, step, context.caught(step, error))]


def _advance(context: DecisionContext, step: StepState) -> Events:
    if (received := effect.on_receipt(context, step)) is not None:
        return received
    match step.status:
        case "ready" | "deferred":
            return _proceed(context, step)
        case "retrying":
            return _proceed(context, step) if context.has_passed(step.until or 0) else []
        case "running":
            if result := context.state.result(step):
                return _on_result(context, step, result)
            return [e.Paused(step.name)] if (step.name, step.turn) in context.state.inbox.blocked else []
        case "paused" if isinstance(step.command, e.EffectCommand):
            return effect.on_blocked(context, step)
        case "paused":
            return wait.resume(context, step)
        case "waiting":
            return _on_task(context, step)
        case "verified" | "failed" | "cancelled":
            return []
        case _:
            assert_never(step.status)


def _proceed(context: DecisionContext, step: StepState) -> Events:
    """Starts the step or, if it has a candidate result, takes that result through the rest of the gate."""
    definition = context.ir.step(step.name)
    if step.candidate is None:
        return _start(context, step, definition)
    candidate = context.state.inbox.results[step.name, step.candidate]
    skips_assessors = step.origin == "person" or StepRef.parse(step.name).is_undo
    if step.passed < len(definition.assessors) and not skips_assessors:
        return _assess(context, step, definition, candidate)
    if isinstance(candidate, e.PreviewVerified):
        return [effect.approve_or_apply(context, step, candidate)]
    assert isinstance(candidate, e.Verified)
    if isinstance(definition, i.End) and context.thread.kind == "workflow":
        return [e.Completed(step.name), e.ItemFinished(step.thread, candidate.value, context.expiry(definition.reads))]
    if isinstance(definition, i.End):
        return [e.Completed(step.name), e.Halted("succeeded", output=candidate.value)]
    return [commands.complete(context, step, candidate.value, turn=step.candidate)]


def _start(context: DecisionContext, step: StepState, definition: i.AnyStep) -> Events:
    match definition:
        case i.Call():
            return [commands.invoke(context, step, definition.use)]
        case i.Agent():
            return agent.advance(context, step, definition)
        case i.Effect():
            return [effect.prepare(context, step, definition)]
        case i.Set():
            return [commands.offer(context, step, context.render(definition.value, definition.reads))]
        case i.End():
            return [commands.propose(context, step, context.render(definition.value, definition.reads))]
        case i.Ask():
            return [tasks.question(context, step, definition)]
        case i.Wait():
            return [wait.start(context, step, definition)]
        case i.ForEach() | i.Parallel() | i.Workflow():
            return fan_out.advance(context, step, definition)
        case i.Fail():
            reason = context.text(definition.reason, context.scope(definition.reads))
            return [e.ErrorRaised(step.thread, context.failure(step, "workflow_failed", reason), step.name)]
        case i.Overrun():
            raise InterlockError("budget_exceeded", definition.reason)
        case _:
            assert_never(definition)


def _assess(context: DecisionContext, step: StepState, definition: i.Step, candidate: e.Result) -> Events:
    subject: dict[str, Json]
    if isinstance(candidate, e.PreviewVerified) and step.mutation:
        subject = {"args": candidate.completed or step.mutation.args, "preview": candidate.preview}
    else:
        assert isinstance(candidate, e.Verified)
        subject = {"self": candidate.value}
    match assessor := definition.assessors[step.passed]:
        case i.Evaluator():
            return [commands.invoke(context, step, assessor.use, subject)]
        case i.Judge():
            return agent.judge(context, step, assessor, subject)
        case i.Reviewer():
            return [tasks.human_check(context, step, assessor, subject)]
        case i.Confidence(minimum=minimum):
            assert isinstance(candidate, e.Verified)
            # A fallback has no confidence, and needs none.
            if (stated := candidate.confidence) is not None and stated < minimum:
                raise InterlockError("low_confidence", f"its confidence is {stated:g}, and it needs {minimum:g}")
            return [e.GateTierPassed(step.name, candidate.turn, step.passed + 1)]
        case _:
            assert_never(assessor)


def _on_result(context: DecisionContext, step: StepState, result: e.Result) -> Events:
    definition = context.ir.step(step.name)
    if isinstance(step.command, e.EffectCommand):
        return effect.on_result(context, step, result)
    if isinstance(definition, i.Agent) and (extended := agent.on_result(step, definition, result)):
        return [extended]
    if isinstance(result, e.Failed):
        return recover(context, step, result.failure, result)
    if step.candidate is None:
        return [e.GateTierPassed(step.name, step.turn)]
    return [e.GateTierPassed(step.name, step.candidate, step.passed + 1)]


def _on_task(context: DecisionContext, step: StepState) -> Events:
    task = context.state.tasks[step.task or ""]
    decision = context.state.inbox.decisions.get(task.id)
    if decision is None:
        if task.expires_at is None or not context.has_passed(task.expires_at):
            return tasks.nudges(context, task)
        failure = _denial(context, step, "expired", f"nobody decided the {task.kind} before it expired")
        return [e.TaskClosed(task.id, "expired"), *recover(context, step, failure)]
    return [e.TaskClosed(task.id), *_on_decision(context, step, task, decision)]


def _denial(context: DecisionContext, step: StepState, reason: str, message: str) -> Failure:
    """Returns the failure of a task's step. Runs of IR version 1 gave it no reason, and must replay unchanged."""
    failure = context.failure(step, "approval_denied", message)
    return replace(failure, reason=reason) if context.ir.version > 1 else failure


def _on_decision(context: DecisionContext, step: StepState, task: e.TaskOpened, decision: e.TaskDecided) -> Events:
    if task.kind == "reconcile":
        return [effect.resolve(step, decision)]
    if decision.verdict == "rejected":
        message = f"{decision.principal} rejected the {task.kind}" + (f": {decision.reason}" if decision.reason else "")
        return recover(context, step, _denial(context, step, "rejected", message))
    if decision.verdict == "answered":
        return [commands.propose(context, step, decision.value, "step" if task.kind == "question" else "person")]
    if task.kind == "approval":
        return [effect.amend(context, step, task, decision.value)] if decision.verdict == "amended" else []
    if task.on_approve == "retry":
        return [e.Restarted(step.name, "person")]
    if task.on_approve == "accept":
        receipt = context.state.inbox.receipts.get(step.name)
        return [commands.complete(context, step, receipt.value if receipt else UNSET)]
    return [e.GateTierPassed(step.name, step.candidate or 0, step.passed + 1)]
