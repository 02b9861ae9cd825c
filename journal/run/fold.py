"""The run fold. It evaluates no expression, reads no clock and needs no IR."""

import msgspec
from msgspec import UNSET

from interlock.contracts import events as e
from interlock.contracts.durations import instant_text
from interlock.journal import subjects
from interlock.journal.run.state import OVERTIME, ROLLBACK, ROOT, FanOut, Inbox, RunState, StepState, StepStatus, Thread
from interlock.journal.store import OpenedRecord


def fold(state: RunState, message: OpenedRecord) -> None:
    for event in message.envelope.events:
        if isinstance(event, e.Erased):
            # As it looks to a reader who never had the key.
            kept = Inbox(
                key=message.envelope.key,
                erased=event,
                attestations=state.inbox.attestations,
                seen_by=state.inbox.seen_by,
            )
            for name in RunState.__slots__:
                setattr(state, name, getattr(RunState(state.run, kept), name))
        elif not state.inbox.erased or isinstance(event, e.Seen):
            apply(state, event, message)


def apply(state: RunState, event: e.Event, message: OpenedRecord) -> None:
    if isinstance(event, e.PlanEvent):
        advance(state, event)
    else:
        _receive(state, event, message)


def _receive(state: RunState, event: e.Event, message: OpenedRecord) -> None:
    """Any stage may say a thing twice. The first counts."""
    inbox = state.inbox
    if isinstance(event, e.Request):
        inbox.last_request = message.record.sequence
    match event:
        case e.Result():
            inbox.results.setdefault((event.step, event.turn), event)
            if isinstance(event, e.ReceiptVerified):
                inbox.receipts.setdefault(event.step, event)
            _touch_step(state, event.step)
        case e.Replied():
            inbox.replies.setdefault((event.step, event.turn), event.text)
        case e.UsageRecorded() if message.envelope.writer not in inbox.billed:
            inbox.billed.add(message.envelope.writer)
            inbox.usage += event.usage
            state.reserved.pop((event.step, event.turn), None)
            for name in state.deferred:
                _touch_step(state, name)
        case e.Submitted() if inbox.submitted is None:
            inbox.submitted, inbox.submitted_at, inbox.trace = event, message.envelope.at, message.envelope.trace
            inbox.key = message.envelope.key
        case e.Seen():
            inbox.seen_by.add(event.principal)
        case e.Parsed():
            inbox.parsed = inbox.parsed or event
        case e.Compiled() | e.Rejected():
            inbox.checked = inbox.checked or event
        case e.Blocked():
            inbox.blocked.setdefault((event.step, event.turn), event)
            _touch_step(state, event.step)
        case e.TaskDecided() if event.task not in inbox.decisions:
            if event.verdict == "approved":
                inbox.approvals.setdefault(event.task, {}).setdefault(event.principal, event)
            if not event.missing:
                inbox.decisions[event.task] = event
            if event.task in state.tasks:
                _touch_step(state, state.tasks[event.task].step)
        case e.Signalled():
            inbox.signals.setdefault(event.name, []).append(event)
            for name in state.paused:
                if state.steps[name].signal == event.name:
                    _touch_step(state, name)
        case e.CancelRequested():
            inbox.cancels.setdefault(event.round, event)
            if event.overrule_reuse:
                inbox.overruled_by = event.principal
        case e.ResumeRequested():
            inbox.round = max(inbox.round, event.round)
            for retried in event.retried:
                inbox.set_aside.pop(retried, None)
            inbox.resumed.update(inbox.blocked)
            for name, _ in inbox.blocked:
                _touch_step(state, name)
        case e.Attested() if event.round not in inbox.attestations:
            inbox.attestations[event.round], inbox.attested_at = event, message.envelope.at
        case e.SetAside() if event.blocks:
            inbox.set_aside[message.record.hash] = (subjects.sender_of(message.record.subject), event)


def advance(state: RunState, event: e.PlanEvent) -> None:
    """Applies one of plan's events."""
    if isinstance(event, e.DecisionHeader):
        state.seen = event.seen
        return
    state.parked = isinstance(event, e.Parked)
    match event:
        case e.Command():
            _command(state, state.steps[event.step], event)
        case (
            e.FanOutStarted()
            | e.GateTierPassed()
            | e.Paused()
            | e.BackedOff()
            | e.EffectInDoubt()
            | e.Restarted()
            | e.StepCancelled()
        ):
            _step(state, state.steps[event.step], event)
        case e.ConversationExtended() | e.ModelCallDeferred():
            _converse(state, state.steps[event.step], event)
        case e.Completed():
            _complete(state, state.steps[event.step], event)
        case e.ThreadStarted():
            _spawn(state, event)
        case e.NodeEntered():
            _move(state, state.threads[event.thread], event)
        case e.SlotReleased() | e.SlotAcquired() | e.ItemFinished() | e.ErrorRaised():
            _thread(state, state.threads[event.thread], event)
        case e.TaskOpened() | e.TaskClosed() | e.TasksAnnounced():
            _task(state, event)
        case _:
            _run(state, event)


def _touch_step(state: RunState, name: str) -> None:
    if name in state.steps:
        state.touched[state.steps[name].thread] = None


def _set_status(state: RunState, step: StepState, status: StepStatus) -> None:
    step.status = status
    state.touched[step.thread] = None
    state.paused.pop(step.name, None)
    state.deferred.pop(step.name, None)
    state.in_flight.discard(step.name)
    if status == "deferred":
        state.deferred[step.name] = None
    if status == "paused":
        state.paused[step.name] = None
    elif status in ("running", "retrying", "deferred"):
        state.in_flight.add(step.name)


def _start_over(state: RunState, step: StepState) -> None:
    step.candidate, step.passed, step.origin = None, 0, "step"
    step.consulted, step.notes, step.repaired = None, (), ()
    _set_status(state, step, "ready")


def _command(state: RunState, step: StepState, command: e.Command) -> None:
    step.turn, step.command = command.turn, command
    if isinstance(command, e.Query):
        step.attempts = command.attempt
        if isinstance(command, e.Invoke) and command.lease:
            state.fused_read = command
        elif isinstance(command, e.CallModel):
            state.reserved[step.name, command.turn] = command.reserved
            if command.assessor is None:
                step.consulted, step.notes = command, ()
    elif isinstance(command, e.EffectCommand):
        step.attempts, step.mutation = command.mutation.attempt, command.mutation
    elif isinstance(command, e.Propose):
        step.attempts, step.origin, step.candidate = step.attempts or 1, command.origin, None
        if command.signal:
            state.signals_taken[command.signal] = state.signals_taken.get(command.signal, 0) + 1
    _set_status(state, step, "running")


def _step(state: RunState, step: StepState, event: e.PlanEvent) -> None:
    match event:
        case e.FanOutStarted():
            step.fan = FanOut(event, expiry=event.expiry)
            _set_status(state, step, "ready")
        case e.GateTierPassed():
            step.candidate, step.passed = event.candidate, event.passed
            _set_status(state, step, "ready")
        case e.Paused():
            step.until, step.signal = event.until, event.signal
            _set_status(state, step, "paused")
        case e.BackedOff():
            step.until, step.retries, step.failures = event.until, step.retries + 1, (*step.failures, event.failure)
            if isinstance(step.command, e.EffectCommand):
                step.candidate = None
            _set_status(state, step, "retrying")
        case e.EffectInDoubt():
            step.doubt = event if event.attempts else None
        case e.Restarted():
            step.approvals = tuple(task for task in step.approvals if task not in event.void)
            step.void = (*step.void, *event.void)
            if event.reason == "person":
                step.retries = step.changes = 0
            else:
                step.changes += 1
            _start_over(state, step)
        case e.StepCancelled():
            _set_status(state, step, "cancelled")


def _converse(state: RunState, step: StepState, event: e.ConversationExtended | e.ModelCallDeferred) -> None:
    if isinstance(event, e.ConversationExtended):
        step.notes, step.candidate, step.passed = (*step.notes, *event.messages), None, 0
        if event.failure:
            step.repaired, step.failures = (*step.repaired, event.failure.message), (*step.failures, event.failure)
    _set_status(state, step, "ready" if isinstance(event, e.ConversationExtended) else "deferred")


def _complete(state: RunState, step: StepState, event: e.Completed) -> None:
    thread = state.threads[step.thread]
    if event.writes:
        value = event.value
        if value is UNSET:
            result = state.inbox.receipts.get(step.name) or state.inbox.results[step.name, event.turn or 0]
            assert isinstance(result, e.Verified | e.ReceiptVerified)
            value = result.value
        thread.artifacts[event.writes], thread.expiry[event.writes] = value, event.expiry
    step.attempts, step.command, step.doubt, step.consulted = step.attempts or 1, None, None, None
    _drop_items(state, step)
    _set_status(state, step, "verified")
    del thread.active[step.name]
    _activate(state, thread, event.unlocks)


def _activate(state: RunState, thread: Thread, names: tuple[str, ...]) -> None:
    for name in names:
        # A rollback may take over an undo that was given up. Its turns go on, as they name commands in the ledger.
        state.steps[name] = StepState(name, thread.name, turn=state.steps[name].turn if name in state.steps else 0)
        thread.active[name] = None


def _drop_items(state: RunState, step: StepState) -> None:
    for name in [*step.fan.live, *step.fan.failed] if step.fan else ():
        for active in state.threads.pop(name).active:
            _drop_items(state, state.steps[active])
    step.fan = None


def _spawn(state: RunState, event: e.ThreadStarted) -> None:
    thread = state.threads[event.thread] = Thread(event.thread, ROOT)
    state.touched[thread.name] = None
    if event.step and (fan := state.steps[event.step].fan):
        thread.parent, thread.step, thread.index = state.steps[event.step].thread, event.step, fan.started
        thread.artifacts[fan.spread.item] = fan.spread.items[fan.started]
        thread.expiry[fan.spread.item] = fan.spread.expiry
        fan.started += 1
        fan.live[thread.name] = None
        fan.busy.add(thread.name)
        state.touched[thread.parent] = None


def _move(state: RunState, thread: Thread, event: e.NodeEntered) -> None:
    if event.caught is not None:
        thread.artifacts[f"error@{event.caught}"] = msgspec.to_builtins(thread.error)
    for name in thread.active:
        _drop_items(state, state.steps[name])
    thread.node, thread.loops, thread.active, thread.error = event.node, event.loops, {}, None
    _activate(state, thread, event.ready)
    state.touched[thread.name] = None


def _thread(state: RunState, thread: Thread, event: e.PlanEvent) -> None:
    state.touched[thread.name] = None
    fan = state.steps[thread.step].fan if thread.step else None
    if isinstance(event, e.ErrorRaised):
        thread.error = thread.error or event.failure
        if event.step:
            step = state.steps[event.step]
            step.failures = (*step.failures, event.failure)
            _set_status(state, step, "failed")
    elif fan and thread.parent is not None:
        state.touched[thread.parent] = None
        thread.resting = isinstance(event, e.SlotReleased)
        fan.busy.discard(thread.name)
        if isinstance(event, e.SlotAcquired):
            fan.busy.add(thread.name)
        elif isinstance(event, e.ItemFinished):
            del fan.live[thread.name]
            if thread.error:
                fan.failed[thread.name] = thread.error
            else:
                fan.collected[thread.index] = event.value
                fan.expiry = min(filter(None, (fan.expiry, *thread.expiry.values())), default=None)
                del state.threads[thread.name]


def _task(state: RunState, event: e.PlanEvent) -> None:
    match event:
        case e.TaskOpened():
            step = state.steps[event.step]
            step.task, step.changes = event.id, 0
            step.failures = (*step.failures, event.failure) if event.failure else step.failures
            state.tasks[event.id], state.open_tasks[event.id] = event, None
            state.unannounced.append(event.id)
            state.roles.update(event.roles)
            _set_status(state, step, "waiting")
        case e.TaskClosed():
            task = state.tasks[event.task]
            step = state.steps[task.step]
            step.task = None
            if task.kind == "approval" and event.outcome == "decided":
                step.approvals = (*step.approvals, task.id)
            del state.open_tasks[task.id]
            _set_status(state, step, "ready")
        case e.TasksAnnounced():
            del state.unannounced[: len(event.tasks)]


def _run(state: RunState, event: e.PlanEvent) -> None:
    match event:
        case e.RunStarted():
            assert isinstance(state.inbox.checked, e.Compiled)
            run = {"id": state.run, "principal": state.principal, "started_at": instant_text(event.at)}
            artifacts = {**state.inbox.checked.inputs, "run": run}
            state.began, state.budget_from = event, event.at
            state.threads[ROOT] = Thread(ROOT, artifacts=artifacts, expiry=dict(event.expiry))
        case e.TimeBudgetRenewed():
            _renew(state, event.at)
        case e.Halted():
            state.halted = event
        case e.Finished():
            state.finished = event
        case e.Reopened():
            state.round, state.halted, state.finished = state.round + 1, None, None
            _renew(state, event.at)
            _forget_rollback(state)
            for thread in state.threads.values():
                _reopen(state, thread)
            # Items first, so that one that failed has its slot back before a new one can start.
            state.touched = dict.fromkeys(sorted(state.threads, key=lambda name: -name.count("[")))
        case _:
            return
    state.touched.update(dict.fromkeys(state.threads))


def _renew(state: RunState, at: float) -> None:
    state.budget_from = at
    state.threads.pop(OVERTIME, None)


def _forget_rollback(state: RunState) -> None:
    """A new rollback takes over the undos that the last one gave up."""
    if state.threads.pop(ROLLBACK, None):
        for step in state.steps.values():
            if step.thread == ROLLBACK:
                step.thread = ROOT


def _reopen(state: RunState, thread: Thread) -> None:
    thread.error = None
    for name in thread.active:
        step = state.steps[name]
        if step.status == "cancelled" and step.signal is None and step.until and step.command is None:
            _set_status(state, step, "paused")
        elif step.status in ("failed", "cancelled"):
            step.retries, step.changes, step.approvals = 0, 0, ()
            _start_over(state, step)
        if step.fan:
            # Failed items take a slot again before they move.
            for item in step.fan.failed:
                step.fan.live[item], state.threads[item].resting = None, True
            step.fan.failed.clear()
