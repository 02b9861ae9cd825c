"""Turns a person's request into the events to append to a run, with no I/O.

A request that repeats an earlier one gives no events. A request that is not allowed raises `InterlockError`.
"""

from msgspec import UNSET
from msgspec.structs import replace

from interlock.contracts import events as e
from interlock.contracts import signals, verbs
from interlock.contracts.errors import InterlockError, did_you_mean
from interlock.contracts.ir import IR, Wait
from interlock.contracts.names import require_token
from interlock.contracts.program import PreparedStep
from interlock.contracts.step_ref import StepRef
from interlock.contracts.values import Json, canonical_digest, require_storable, storable_text
from interlock.journal.run import interrupts, views
from interlock.journal.run.state import RunState
from interlock.services.gateway import access, amendments
from interlock.services.gateway.access import Caller
from interlock.services.verify.gate import pass_value

MAX_REASON_LENGTH = 20_000
_VERBS = {
    "approved": "approve",
    "rejected": "reject",
    "answered": "answer",
    "amended": "amend",
    "applied": "resolve",
    "not_applied": "resolve",
}


def decision_of(caller: Caller, request: verbs.AboutTask) -> e.TaskDecided:
    """Returns the event that a request asks for. `decide_task` then checks it against the run."""
    who, task = caller.name, request.task
    match request:
        case verbs.Approve():
            return e.TaskDecided(who, task, "approved", request.hash)
        case verbs.Reject():
            return e.TaskDecided(who, task, "rejected", request.hash, reason=request.reason and _reason(request.reason))
        case verbs.Answer():
            require_storable(request.value, "invalid_input", "value")
            return e.TaskDecided(who, task, "answered", value=request.value)
        case verbs.Amend():
            require_storable(request.value, "invalid_input", "value")
            return e.TaskAmended(who, task, "amended", request.hash, request.value)
    assert isinstance(request, verbs.Resolve)
    if (request.receipt is UNSET) != request.not_applied:
        raise InterlockError("invalid_request", "give either the receipt or not_applied")
    if request.not_applied:
        return e.TaskDecided(who, task, "not_applied")
    require_storable(request.receipt, "invalid_input", "receipt")
    return e.TaskDecided(who, task, "applied", value=request.receipt)


def _reason(text: str) -> str:
    if len(text) > MAX_REASON_LENGTH:
        message = f"the reason has {len(text):,} characters, and at most {MAX_REASON_LENGTH:,} are kept; shorten it"
        raise InterlockError("invalid_input", message, path="reason")
    return storable_text(text, MAX_REASON_LENGTH)


def decide_task(caller: Caller, state: RunState, ir: IR | None, decision: e.TaskDecided, now: float) -> list[e.Event]:
    """Returns the events that record a decision, if the task is open and the caller may decide it in this way."""
    task = state.tasks.get(decision.task)
    if task is None or ir is None:
        raise InterlockError("not_found", f"there is no task {decision.task!r}")
    if task.step not in state.steps:
        raise InterlockError("conflict", f"{task.id} is no longer open: an upgrade removed its step")
    view, verb = views.task_view(state, ir, task), _VERBS[decision.verdict]
    if refusal := access.why_not_decide(caller, view):
        raise InterlockError("forbidden", refusal)
    if verb not in view.takes:
        raise InterlockError("invalid_request", f"this {task.kind} takes no {verb}: {' or '.join(view.takes)} it")
    if task.kind == "approval" and decision.verdict == "approved" and decision.hash is None:
        message = "an approval must name the hash of what it approves, which `tasks` and `show` give with the task"
        raise InterlockError("invalid_request", message)
    if decision.hash is not None and decision.hash != task.hash:
        raise InterlockError("hash_mismatch", f"that is not the hash of what {task.id} shows; look at the task again")
    earlier = state.inbox.decisions.get(task.id)
    is_amended = earlier and earlier.verdict == "amended"
    if decision.verdict == "approved" and caller.name in view.approved_by and not is_amended:
        return []
    if earlier:
        if _essentials(earlier) == _essentials(decision):
            return []
        raise InterlockError("conflict", f"{earlier.principal} has already decided {task.id}: {earlier.verdict}")
    if (upgrade := state.pending_upgrade) and (
        task.step in (*upgrade.restarted, *upgrade.retired) or decision.verdict == "amended"
    ):
        raise InterlockError("conflict", f"the run {state.run} is being upgraded; look at its tasks again")
    stopping = state.cancel_in(state.round) and not state.halted and task.kind != "reconcile"
    if not state.halted and interrupts.closes(state, task, now):
        raise InterlockError("conflict", f"{task.id} is no longer open: its step was interrupted")
    if task.id not in state.open_tasks or stopping or (task.expires_at is not None and now >= task.expires_at):
        raise InterlockError("conflict", f"{task.id} is no longer open: it expired, or its run moved on")
    if decision.verdict == "answered":
        _require_answerable(state, ir, task, decision.value, now)
    elif decision.verdict == "applied" and not StepRef.parse(task.step).is_undo:
        PreparedStep(ir, ir.step(task.step)).fitted(decision.value, "invalid_input", "receipt")
    elif decision.verdict == "amended":
        amendments.require_allowed(state, ir, task, decision.value, now)
    elif decision.verdict == "approved":
        role = task.escalate_to if caller.roles.isdisjoint(task.roles) else None
        return [replace(decision, missing=view.count - len(view.approved_by) - 1, escalated_to=role)]
    return [decision]


def _essentials(decision: e.TaskDecided) -> tuple[str, str, str]:
    """Returns the fields that two decisions must share for the second to count as a repeat."""
    return decision.principal, decision.verdict, canonical_digest(decision.value)


def _require_answerable(state: RunState, ir: IR, task: e.TaskOpened, value: Json, now: float) -> None:
    """Refuses an answer that would fail the step's checks, so that the task stays open.

    The verify stage checks an accepted answer again.
    """
    step = ir.step(task.step)
    thread = state.threads[state.steps[task.step].thread]
    reads = {name: state.read(ir, thread, name, now) for name in step.gate_reads}
    try:
        pass_value(PreparedStep(ir, step), value, reads)
    except InterlockError as error:
        raise InterlockError("invalid_input", f"the answer does not pass: {error.message}", path=error.path) from None


def signal(caller: Caller, state: RunState, ir: IR | None, request: verbs.Signal) -> list[e.Event]:
    """Returns the events that deliver a signal, if the workflow has a wait or an interrupt that takes it."""
    access.require_steering(caller, state, "signal")
    name, signal_id = require_token(request.name, "a signal's name"), request.id and require_token(request.id, "its id")
    require_storable(request.value, "invalid_input", "value")
    about = None if request.about is None else signals.checked_about(request.about, "invalid_input")
    if signal_id and any(each.id == signal_id for each in state.inbox.signals.get(signals.address(name, about), ())):
        return []
    if state.halted and state.round == state.wanted_round and (state.halted.status != "failed" or ir is None):
        raise InterlockError("conflict", f"the run {state.run} has ended")
    if ir:
        names = ir.signals
        if name not in names:
            hint = did_you_mean(name, names) or f"its signals are: {', '.join(sorted(names)) or 'none'}"
            raise InterlockError("invalid_input", f"{ir.workflow} never waits for {name!r}; {hint}")
        _require_taker(ir, name, about, request.value)
    return [e.Signalled(caller.name, name, request.value, signal_id, about)]


def _require_taker(ir: IR, name: str, about: str | None, value: Json) -> None:
    """Requires that some wait or interrupt could take the signal. Otherwise raises the first one's error."""
    refusals = []
    for taker in (each for each in ir.signal_takers if name in each.signals and bool(each.about) == bool(about)):
        try:
            if isinstance(taker, Wait):
                PreparedStep(ir, taker).fitted(taker.value_of(name, value), "invalid_input", name)
            return
        except InterlockError as error:
            refusals.append(error)
    advice = "takes no `about`" if about else "must say what it is about: give it `about`, as with --about"
    raise refusals[0] if refusals else InterlockError("invalid_input", f"in {ir.workflow}, the signal {name} {advice}")


def cancel(caller: Caller, state: RunState, request: verbs.Cancel) -> list[e.Event]:
    """Returns the events that cancel a run, or that roll back a run which has already stopped."""
    access.require_steering(caller, state, "cancel")
    current, rollback, overrule = state.wanted_round, request.rollback, request.overrule_reuse
    if overrule and access.OPERATOR not in caller.roles:
        raise InterlockError("forbidden", f"{caller.name} may not overrule a reuse; the role {access.OPERATOR} may")
    if overrule and not rollback:
        raise InterlockError("invalid_request", "overruling a reuse only lets an undo go ahead; ask for a rollback too")
    halted = state.halted if state.round == current else None
    earlier = state.cancel_in(current)
    if halted is None and earlier is None:
        return [e.CancelRequested(caller.name, current, rollback, overrule)]
    if halted and halted.status == "succeeded":
        outcome = "rolled back; reverse its effects in a new run" if rollback else "cancelled"
        left = "" if state.ended else "; it ends once it is attested"
        raise InterlockError("conflict", f"the run {state.run} has already succeeded, so it cannot be {outcome}{left}")
    undo_given_up = halted and halted.rollback and state.finished and state.finished.failure
    repeated = earlier and (halted is None or halted.status == "cancelled") and (earlier.rollback or not rollback)
    if repeated and not (rollback and undo_given_up):
        return _overrule(caller, state) if overrule and not state.ended else []
    if not rollback or state.ir is None:
        hint = "; cancel it with rollback to undo its effects" if state.ir else ""
        raise InterlockError("conflict", f"the run {state.run} has already failed{hint}")
    # A run that has stopped is opened again, only to be rolled back.
    return [e.CancelRequested(caller.name, current + 1, True, overrule), e.ResumeRequested(caller.name, current + 1)]


def _overrule(caller: Caller, state: RunState) -> list[e.Event]:
    """Returns the events that let a rollback in progress undo effects whose receipts other runs have reused.

    An undo that was refused with `effect_conflict` and awaits review is tried again.
    """
    retried = [
        e.TaskDecided(caller.name, task.id, "approved", task.hash)
        for task in views.open_tasks(state)
        if StepRef.parse(task.step).is_undo and task.failure and task.failure.code == "effect_conflict"
    ]
    if state.inbox.overruled_by == caller.name and not retried:
        return []
    return [e.CancelRequested(caller.name, state.wanted_round, True, True), *retried]


def resume(caller: Caller, state: RunState) -> list[e.Event]:
    """Returns the events that retry a live run's set-aside records, or that reopen a failed run."""
    access.require_steering(caller, state, "resume")
    current = state.wanted_round
    if not state.ended:
        return [e.ResumeRequested(caller.name, current, tuple(state.inbox.set_aside))]
    if state.halted is None or state.halted.status == "succeeded":
        return []
    if state.halted.status == "cancelled":
        raise InterlockError("conflict", f"the run {state.run} was cancelled; submit a new one")
    if state.began is None:
        raise InterlockError("conflict", f"the run {state.run} never started; correct it, and submit it under a new id")
    return [e.ResumeRequested(caller.name, current + 1)]
