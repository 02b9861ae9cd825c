"""One step, from ready to verified: its command, the rest of its gate, and its artifact."""

from msgspec import UNSET

from interlock.contracts import events as e
from interlock.contracts import ir as i
from interlock.contracts.errors import InterlockError
from interlock.contracts.step_ref import StepRef
from interlock.contracts.values import Json
from interlock.journal.run.state import StepState
from interlock.services.plan import commands, tasks
from interlock.services.plan.context import DecisionContext, Events
from interlock.services.plan.recovery import recover
from interlock.services.plan.steps import agent as agents
from interlock.services.plan.steps import effect, for_each


def advance(context: DecisionContext, step: StepState) -> Events:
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
            return _on_pause(context, step)
        case "waiting":
            return _on_task(context, step)
    return []


def _proceed(context: DecisionContext, step: StepState) -> Events:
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
    if isinstance(definition, i.End):
        return [e.Completed(step.name), e.Halted("succeeded", output=candidate.value)]
    return [commands.complete(context, step, candidate.value, turn=step.candidate)]


def _start(context: DecisionContext, step: StepState, definition: i.AnyStep) -> Events:
    match definition:
        case i.Call():
            return [commands.invoke(context, step, definition.use)]
        case i.Agent():
            return agents.advance(context, step, definition)
        case i.Effect():
            return [effect.prepare(context, step, definition)]
        case i.Set():
            return [commands.offer(context, step, context.render(definition.value, definition.reads))]
        case i.End():
            return [commands.propose(context, step, context.render(definition.value, definition.reads))]
        case i.Ask():
            return [tasks.question(context, step, definition)]
        case i.Wait():
            length_s = definition.timeout_s if definition.signal else definition.for_s
            return [e.Paused(step.name, None if length_s is None else context.now + length_s, definition.signal)]
        case i.ForEach():
            return for_each.advance(context, step, definition)
        case i.Fail():
            reason = context.text(definition.reason, context.scope(definition.reads))
            return [e.ErrorRaised(step.thread, context.failure(step, "workflow_failed", reason), step.name)]
        case i.Overrun():
            raise InterlockError("budget_exceeded", definition.reason)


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
            return agents.judge(context, step, assessor, subject)
        case i.Reviewer():
            return [tasks.human_check(context, step, assessor, subject)]
    assert isinstance(candidate, e.Verified)
    # A fallback has no confidence, and needs none.
    if candidate.confidence is not None and candidate.confidence < assessor.minimum:
        raise InterlockError(
            "low_confidence", f"its confidence is {candidate.confidence:g}, and it needs {assessor.minimum:g}"
        )
    return [e.GateTierPassed(step.name, candidate.turn, step.passed + 1)]


def _on_result(context: DecisionContext, step: StepState, result: e.Result) -> Events:
    if isinstance(step.command, e.EffectCommand):
        return effect.on_result(context, step, result)
    if isinstance(agent := context.ir.step(step.name), i.Agent) and (noted := agents.on_result(step, agent, result)):
        return [noted]
    if isinstance(result, e.Failed):
        return recover(context, step, result.failure, result.retry_after_s, result.candidate)
    if step.candidate is None:
        return [e.GateTierPassed(step.name, step.turn)]
    return [e.GateTierPassed(step.name, step.candidate, step.passed + 1)]


def _on_pause(context: DecisionContext, step: StepState) -> Events:
    state = context.state
    if step.signal:
        sent, taken = state.inbox.signals.get(step.signal, ()), state.signals_taken.get(step.signal, 0)
        if taken < len(sent):
            return [commands.propose(context, step, sent[taken].value, signal=step.signal)]
    if step.until is None or not context.has_passed(step.until):
        return []
    if step.signal:
        raise InterlockError("budget_exceeded", f"the signal {step.signal} did not come in time")
    return [commands.offer(context, step, None)]


def _on_task(context: DecisionContext, step: StepState) -> Events:
    task = context.state.tasks[step.task or ""]
    decision = context.state.inbox.decisions.get(task.id)
    if decision is None:
        if task.expires_at is None or not context.has_passed(task.expires_at):
            return []
        failure = context.failure(step, "approval_denied", f"nobody decided the {task.kind} before it expired")
        return [e.TaskClosed(task.id, "expired"), *recover(context, step, failure)]
    return [e.TaskClosed(task.id), *_on_decision(context, step, task, decision)]


def _on_decision(context: DecisionContext, step: StepState, task: e.TaskOpened, decision: e.TaskDecided) -> Events:
    if task.kind == "reconcile":
        return [effect.resolve(step, decision)]
    if decision.verdict == "rejected":
        message = f"{decision.principal} rejected the {task.kind}" + (f": {decision.reason}" if decision.reason else "")
        return recover(context, step, context.failure(step, "approval_denied", message))
    if decision.verdict == "answered":
        return [commands.propose(context, step, decision.value, "step" if task.kind == "question" else "person")]
    if task.kind == "approval":
        return []
    if task.on_approve == "retry":
        return [e.Restarted(step.name, "person")]
    if task.on_approve == "accept":
        receipt = context.state.inbox.receipts.get(step.name)
        return [commands.complete(context, step, receipt.value if receipt else UNSET)]
    return [e.GateTierPassed(step.name, step.candidate or 0, step.passed + 1)]
