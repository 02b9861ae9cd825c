"""One step, from ready to verified: its command, the rest of its gate, and its artifact."""

from msgspec import UNSET

from interlock.contracts import events as e
from interlock.contracts import ir as i
from interlock.contracts.errors import InterlockError
from interlock.contracts.values import Json
from interlock.journal.state import StepState
from interlock.services.plan import agents, commands, effects, fan_out, tasks
from interlock.services.plan.recovery import recover
from interlock.services.plan.situation import Events, Situation


def advance(situation: Situation, step: StepState) -> Events:
    try:
        return _advance(situation, step)
    except InterlockError as error:
        closing = [e.TaskClosed(step.task)] if step.task else []
        return [*closing, *recover(situation, step, situation.caught(step, error))]


def _advance(situation: Situation, step: StepState) -> Events:
    if (received := effects.on_receipt(situation, step)) is not None:
        return received
    match step.status:
        case "ready" | "deferred":
            return _proceed(situation, step)
        case "retrying":
            return _proceed(situation, step) if situation.has_passed(step.until or 0) else []
        case "running":
            if result := situation.state.result(step):
                return _on_result(situation, step, result)
            return [e.Paused(step.name)] if (step.name, step.turn) in situation.state.inbox.blocked else []
        case "paused" if isinstance(step.command, e.EffectCommand):
            return effects.on_blocked(situation, step)
        case "paused":
            return _on_pause(situation, step)
        case "waiting":
            return _on_task(situation, step)
    return []


def _proceed(situation: Situation, step: StepState) -> Events:
    definition = situation.ir.step(step.name)
    if step.candidate is None:
        return _start(situation, step, definition)
    candidate = situation.state.inbox.results[step.name, step.candidate]
    skips_assessors = step.origin == "person" or step.name.endswith(i.UNDO)
    if step.passed < len(definition.assessors) and not skips_assessors:
        return _assess(situation, step, definition, candidate)
    if isinstance(candidate, e.Cleared):
        return [effects.approve_or_apply(situation, step, candidate)]
    assert isinstance(candidate, e.Verified)
    if isinstance(definition, i.End):
        return [e.Completed(step.name), e.Halted("succeeded", output=candidate.value)]
    return [commands.complete(situation, step, candidate.value, turn=step.candidate)]


def _start(situation: Situation, step: StepState, definition: i.AnyStep) -> Events:
    match definition:
        case i.Call():
            return [commands.invoke(situation, step, definition.use)]
        case i.Agent():
            return agents.advance(situation, step, definition)
        case i.Effect():
            return [effects.prepare(situation, step, definition)]
        case i.Set():
            return [commands.offer(situation, step, situation.render(definition.value, definition.reads))]
        case i.End():
            return [commands.propose(situation, step, situation.render(definition.value, definition.reads))]
        case i.Ask():
            return [tasks.question(situation, step, definition)]
        case i.Wait():
            length_s = definition.timeout_s if definition.signal else definition.for_s
            return [e.Paused(step.name, None if length_s is None else situation.now + length_s, definition.signal)]
        case i.ForEach():
            return fan_out.advance(situation, step, definition)
        case i.Fail():
            reason = situation.text(definition.reason, situation.scope(definition.reads))
            return [e.Raised(step.thread, situation.failure(step, "workflow_failed", reason), step.name)]
        case i.Overrun():
            raise InterlockError("budget_exceeded", definition.reason)


def _assess(situation: Situation, step: StepState, definition: i.Step, candidate: e.Result) -> Events:
    subject: dict[str, Json]
    if isinstance(candidate, e.Cleared) and step.mutation:
        subject = {"args": candidate.completed or step.mutation.args, "preview": candidate.preview}
    else:
        assert isinstance(candidate, e.Verified)
        subject = {"self": candidate.value}
    match assessor := definition.assessors[step.passed]:
        case i.Evaluator():
            return [commands.invoke(situation, step, assessor.use, subject)]
        case i.Judge():
            return agents.judge(situation, step, assessor, subject)
        case i.Reviewer():
            return [tasks.human_check(situation, step, assessor, subject)]
    assert isinstance(candidate, e.Verified)
    # A fallback has no confidence, and needs none.
    if candidate.confidence is not None and candidate.confidence < assessor.minimum:
        raise InterlockError(
            "low_confidence", f"its confidence is {candidate.confidence:g}, and it needs {assessor.minimum:g}"
        )
    return [e.Gated(step.name, candidate.turn, step.passed + 1)]


def _on_result(situation: Situation, step: StepState, result: e.Result) -> Events:
    if isinstance(step.command, e.EffectCommand):
        return effects.on_result(situation, step, result)
    if isinstance(agent := situation.ir.step(step.name), i.Agent) and (noted := agents.on_result(step, agent, result)):
        return [noted]
    if isinstance(result, e.Failed):
        return recover(situation, step, result.failure, result.retry_after_s, result.candidate)
    if step.candidate is None:
        return [e.Gated(step.name, step.turn)]
    return [e.Gated(step.name, step.candidate, step.passed + 1)]


def _on_pause(situation: Situation, step: StepState) -> Events:
    state = situation.state
    if step.signal:
        sent, taken = state.inbox.signals.get(step.signal, ()), state.signals_taken.get(step.signal, 0)
        if taken < len(sent):
            return [commands.propose(situation, step, sent[taken].value, signal=step.signal)]
    if step.until is None or not situation.has_passed(step.until):
        return []
    if step.signal:
        raise InterlockError("budget_exceeded", f"the signal {step.signal} did not come in time")
    return [commands.offer(situation, step, None)]


def _on_task(situation: Situation, step: StepState) -> Events:
    task = situation.state.tasks[step.task or ""]
    decision = situation.state.inbox.decisions.get(task.id)
    if decision is None:
        if task.expires_at is None or not situation.has_passed(task.expires_at):
            return []
        failure = situation.failure(step, "approval_denied", f"nobody decided the {task.kind} before it expired")
        return [e.TaskClosed(task.id, "expired"), *recover(situation, step, failure)]
    return [e.TaskClosed(task.id), *_on_decision(situation, step, task, decision)]


def _on_decision(situation: Situation, step: StepState, task: e.TaskOpened, decision: e.TaskDecided) -> Events:
    if task.kind == "reconcile":
        return [effects.resolve(step, decision)]
    if decision.verdict == "rejected":
        message = f"{decision.principal} rejected the {task.kind}" + (f": {decision.reason}" if decision.reason else "")
        return recover(situation, step, situation.failure(step, "approval_denied", message))
    if decision.verdict == "answered":
        return [commands.propose(situation, step, decision.value, "step" if task.kind == "question" else "person")]
    if task.kind == "approval":
        return []
    if task.on_approve == "retry":
        return [e.Restarted(step.name, "person")]
    if task.on_approve == "accept":
        receipt = situation.state.inbox.receipts.get(step.name)
        return [commands.complete(situation, step, receipt.value if receipt else UNSET)]
    return [e.Gated(step.name, step.candidate or 0, step.passed + 1)]
