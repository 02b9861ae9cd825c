"""Turns a run's state into the views that users see. The caller must authorize the user first."""

from collections.abc import Iterator
from itertools import islice

import msgspec
from msgspec.structs import replace

from interlock.contracts import events as e
from interlock.contracts import signals
from interlock.contracts.cel import notes
from interlock.contracts.durations import instant_text
from interlock.contracts.envelopes import Success
from interlock.contracts.errors import Failure
from interlock.contracts.ir import IR, Effect, Overrun
from interlock.contracts.prompts import Message
from interlock.contracts.step_ref import StepRef
from interlock.contracts.views import EffectState, EffectView, Run, RunStatus, RunSummary, StepView, Task
from interlock.journal import routing
from interlock.journal.run.state import ROLLBACK, RunState, StepState
from interlock.journal.subjects import ATTEST, Queue

_MAX_SUCCESS_STEPS, _MAX_SUCCESS_BYTES = 100, 16 * 1024
_MAX_KEPT_SIGNALS = 100
NO_WORKER, NO_ROOM = "a worker for", "room to write"


def status(state: RunState) -> RunStatus:
    if state.inbox.erased:
        return state.inbox.erased.summary.status
    if state.ended and state.halted:
        return state.halted.status
    parked = state.parked and state.seen >= state.inbox.last_request
    return "waiting" if parked or (state.inbox.set_aside and set_aside(state)) else "running"


def set_aside(state: RunState) -> list[tuple[str, e.SetAside]]:
    """Returns the set-aside records that the run waits for, each with the stage that could not handle it."""

    def is_awaited(name: str, turn: int) -> bool:
        if (step := state.steps.get(name)) is None:
            return True
        is_stopping = isinstance(step.command, e.Withdraw) or (step.thread != ROLLBACK and state.cancel_in(state.round))
        return step.turn == turn and step.status in ("running", "paused") and not is_stopping

    found = () if state.ended else state.inbox.set_aside.values()
    return [(stage, aside) for stage, aside in found if aside.command is None or is_awaited(*aside.command)]


def statuses(state: RunState) -> dict[str, str]:
    """Returns each step's status, corrected for what the plan stage has not recorded."""
    found: dict[str, str] = {name: step.status for name, step in state.steps.items()}
    for _, aside in set_aside(state):
        if aside.command and aside.command[0] in found:
            found[aside.command[0]] = "waiting"
    if state.finished and state.wanted_round > state.round and not state.cancel_in(state.wanted_round):
        # The run has been resumed, and these steps start again as soon as it is reopened.
        active = (name for thread in state.threads.values() for name in thread.active)
        found |= {name: "ready" for name in active if found[name] in ("failed", "cancelled")}
    return found


def error(state: RunState) -> Failure | None:
    if state.ended and state.finished:
        return state.finished.failure
    for stage, aside in set_aside(state):
        return Failure("set_aside", f"{stage} could not handle record {aside.record}: {aside.reason}", stage)
    doubts = (task.failure for task in open_tasks(state) if task.kind == "reconcile")
    return next(doubts, None)


def open_tasks(state: RunState) -> list[e.TaskOpened]:
    return [state.tasks[task] for task in state.open_tasks if task not in state.inbox.decisions]


def summary(state: RunState) -> RunSummary:
    if state.inbox.erased:
        return state.inbox.erased.summary
    failure = error(state)
    return RunSummary(
        run=state.run,
        workflow=state.inbox.checked.workflow if state.inbox.checked else None,
        status=status(state),
        principal=state.principal,
        submitted_at=instant_text(state.inbox.submitted_at),
        error=failure.code if failure else None,
        roles=tuple(sorted(filter(None, {*state.roles, state.escalation}))),
        revision=state.revision,
    )


def run_view(state: RunState, ir: IR | None, attended: set[Queue] | None = None) -> Run:
    """Returns the full view of a run. `attended` holds the queues that have a live worker, where that is known."""
    brief, checked = summary(state), state.inbox.checked
    archived = state.inbox.erased if isinstance(state.inbox.erased, e.Archived) else None
    missing = [queue for queue in awaited_queues(state) if attended is not None and queue not in attended]
    return Run(
        run=brief.run,
        workflow=brief.workflow,
        status=brief.status,
        principal=brief.principal,
        submitted_at=brief.submitted_at,
        output=state.halted.output if state.ended and state.halted else None,
        error=error(state),
        tasks=tuple(task_view(state, ir, task) for task in open_tasks(state)) if ir else (),
        effects=tuple(_effects(state)),
        steps=tuple(
            _step(state.steps[name], own)
            for name, own in statuses(state).items()
            if not StepRef.parse(name).is_generated
        ),
        kept_signals=tuple(islice(_kept_signals(state), _MAX_KEPT_SIGNALS)),
        waiting_for=(*_pauses(state), *(_worker(queue) for queue in missing)),
        diagnostics=checked.diagnostics if isinstance(checked, e.Rejected) else (),
        labels=dict(state.labels),
        revision=brief.revision,
        usage=state.inbox.usage,
        erased=archived.is_erased if archived else state.inbox.erased is not None,
        archived=archived.file if archived else None,
    )


def success(state: RunState) -> Success | None:
    """Returns how a finished run will look once it is attested, if it is a small run that simply succeeded.

    A run with a data key has none, because a `Success` is not encrypted. Nor has one that ever waited or
    that has labels, because the gateway must read that run to correct its index.
    """
    if not (state.finished and state.halted and state.halted.status == "succeeded"):
        return None
    if state.inbox.key or state.tasks or state.inbox.was_set_aside or state.round or state.labels:
        return None
    if state.stops > 1 or len(state.steps) > _MAX_SUCCESS_STEPS:
        return None
    view = replace(run_view(state, None), status="succeeded", output=state.halted.output)
    found = Success(view, replace(summary(state), status="succeeded"))
    return found if len(msgspec.json.encode(found)) <= _MAX_SUCCESS_BYTES else None


def task_view(state: RunState, ir: IR, task: e.TaskOpened) -> Task:
    step, amendable = state.steps[task.step], _amendable(task, ir)
    added = (task.escalate_to,) if task.escalate_to and task.id in state.escalated else ()
    return Task(
        id=task.id,
        kind=task.kind,
        run=state.run,
        step=task.step,
        message=task.message,
        roles=tuple(dict.fromkeys((*task.roles, *added))),
        submitter=state.principal,
        takes=("approve", "amend", "reject") if amendable else _verbs(task, ir),
        clears_effect=task.on_approve == "pass" and task.kind != "reconcile" and step.mutation is not None,
        expires_at=instant_text(task.expires_at) if task.expires_at else None,
        hash=task.hash,
        capability=step.mutation.capability if step.mutation else None,
        key=step.mutation.key if step.mutation else None,
        args=task.args,
        preview=task.preview,
        show=task.show,
        reasons=task.reasons,
        candidate=task.candidate,
        schema=None if task.kind == "approval" or StepRef.parse(task.step).is_undo else ir.step(task.step).schema,
        error=task.failure,
        history=step.failures,
        conversation=_conversation(state, step),
        count=task.count,
        approved_by=(*task.approved_by, *state.inbox.approvals.get(task.id, ())),
        excluded=task.excluded,
        title=task.title,
        reminders=state.reminders.get(task.id, (0,))[0],
        escalated_to=added,
        amendable=amendable,
    )


def _amendable(task: e.TaskOpened, ir: IR) -> dict[str, str]:
    effect = ir.step(task.step)
    approval = effect.approval if task.kind == "approval" and isinstance(effect, Effect) else None
    return {name: notes.written(bound) for name, bound in approval.amend.items()} if approval else {}


def _verbs(task: e.TaskOpened, ir: IR) -> tuple[str, ...]:
    if task.kind == "review" and not isinstance(ir.step(task.step), Effect | Overrun):
        return "approve", "answer", "reject"
    return {"question": ("answer", "reject"), "reconcile": ("resolve",)}.get(task.kind, ("approve", "reject"))


def _conversation(state: RunState, step: StepState) -> tuple[Message, ...]:
    """Returns an agent's conversation so far or, for an effect that an agent proposed, the one that led to it."""
    if (thread := state.threads.get(step.thread)) and thread.kind == "effect" and thread.step:
        step = state.steps[thread.step]
    if step.model_call is None:
        return ()
    said = state.inbox.replies.get((step.name, step.model_call.turn))
    last = step.new_messages or (() if said is None else (Message("assistant", said),))
    return (*step.model_call.prompt.messages, *last)


def awaited_queues(state: RunState) -> list[Queue]:
    """Returns the queues whose workers the run needs before it can go on."""
    if state.ended:
        return []
    if state.inbox.checked is None:
        return [Queue("check" if state.inbox.parsed else "parse")]
    if state.finished and state.round == state.wanted_round:
        return [ATTEST]
    steps = (state.steps[name] for name in state.in_flight)
    queues = {routing.reader(step.command) for step in steps if step.command and not state.result(step)}
    return [routing.PLAN, *sorted(filter(None, queues | {Queue("verify")} if queues else ()))]


def _worker(queue: Queue) -> str:
    return f"{NO_WORKER} {queue.stage}" if queue.pool.startswith("_") else f"{NO_WORKER} {queue.stage} {queue.pool}"


def _step(step: StepState, own: str) -> StepView:
    shown = {"ready": "running", "deferred": "running", "paused": "waiting"}.get(own, own)
    failure = step.failures[-1] if own == "failed" and step.failures[-1].step == step.name else None
    return StepView(id=step.name, status=shown, attempts=step.attempts, error=failure)


def _kept_signals(state: RunState) -> Iterator[str]:
    yield from (arrival.name for arrival in state.signals_returned)
    for address, sent in state.inbox.signals.items():
        yield from [address] * (len(sent) - state.signals_taken.get(address, 0))


def _pauses(state: RunState) -> Iterator[str]:
    for name in [*state.paused, *sorted(state.in_flight)]:
        step = state.steps[name]
        if step.status == "paused" and step.signals:
            yield f"{signals.words(step.signals)} ({name})"
        elif step.status == "paused" and (blocked := state.inbox.blocked.get((name, step.turn))):
            yield f"the outcome of {blocked.by}, which has sent the same key ({name})"
        elif step.status in ("paused", "retrying") and step.until:
            yield f"{instant_text(step.until)} ({'to retry ' if step.status == 'retrying' else ''}{name})"
        elif step.status == "running" and (throttle := _throttle(state, step)):
            yield f"the throttle {throttle} ({name})"
    if set_aside(state):
        yield "resume"


def _throttle(state: RunState, step: StepState) -> str | None:
    """Returns the throttle that the step's command is waiting for, if there is one."""
    note = state.inbox.throttled.get(step.name)
    return note.by if note and note.turn == step.turn and not state.result(step) else None


def _effects(state: RunState) -> Iterator[EffectView]:
    undos = (state.steps[name].mutation for name in state.inbox.receipts if StepRef.parse(name).is_undo)
    undone = {(mutation.capability, mutation.key) for mutation in undos if mutation}
    for step in state.steps.values():
        receipt = state.inbox.receipts.get(step.name)
        # A finished undo has no entry of its own: the effect that it undid shows as `undone`.
        if step.mutation and not (receipt and StepRef.parse(step.name).is_undo):
            capability, key = step.mutation.capability, step.mutation.key
            shown = "undone" if receipt and (capability, key) in undone else _effect_state(state, step)
            value = receipt.value if receipt else None
            yield EffectView(step=step.name, capability=capability, key=key, state=shown, receipt=value)


def _effect_state(state: RunState, step: StepState) -> EffectState:
    result = state.result(step)
    if receipt := state.inbox.receipts.get(step.name):
        return "reused" if receipt.reused else "applied"
    # A step with an `Unknown` result is cancelled only if the attempts in doubt belong to another step.
    if step.doubt or (isinstance(result, e.Unknown) and step.status != "cancelled"):
        return "unknown"
    if step.status in ("failed", "cancelled") or isinstance(result, e.Failed):
        return "not_applied"
    if isinstance(step.command, e.Apply | e.Withdraw) and result is None and not _throttle(state, step):
        return "sending"
    return "pending" if step.candidate is None else "previewed"
