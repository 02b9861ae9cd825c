"""The fold, which builds a run's state by applying its events in order.

It does no I/O, evaluates no expression, reads no clock and needs no IR. This module, `fold_threads` and `fold_upgrade`
apply the plan stage's events, and `fold_inbox` applies those of the gateway and the other stages.
"""

from typing import assert_never, cast

from msgspec import UNSET

from interlock.contracts import events as e
from interlock.contracts.envelopes import Envelope
from interlock.contracts.values import Json
from interlock.journal.run import fold_threads, fold_upgrade
from interlock.journal.run.fold_inbox import receive
from interlock.journal.run.state import OVERTIME, ROLLBACK, ROOT, FanOut, Inbox, RunState, StepState, Thread
from interlock.journal.run.step_states import IN_FLIGHT, TRANSITIONS
from interlock.journal.storage import Record

MAX_LABEL_VALUES = 1000


def fold(state: RunState, opened: tuple[Record, Envelope]) -> None:
    """Applies all the events of one record."""
    _, envelope = opened
    for event in envelope.events:
        if isinstance(event, e.Erased):
            # Keep only what a reader who never had the data key would know.
            inbox = Inbox(
                key=envelope.key, erased=event, attestations=state.inbox.attestations, seen_by=state.inbox.seen_by
            )
            for name in RunState.__struct_fields__:
                setattr(state, name, getattr(RunState(state.run, inbox), name))
        elif not state.inbox.erased or isinstance(event, e.Seen):
            apply(state, event, opened)


def apply(state: RunState, event: e.Event, opened: tuple[Record, Envelope]) -> None:
    """Applies one event, whoever wrote it."""
    if isinstance(event, e.PlanEvent):
        advance(state, event)
    else:
        receive(state, cast("e.InboxEvent", event), *opened)


def advance(state: RunState, plan_event: e.PlanEvent) -> None:
    """Applies one of the plan stage's events."""
    event = cast("e.AnyPlanEvent", plan_event)
    if isinstance(event, e.DecisionHeader):
        state.seen = event.seen
        return
    state.parked = type(event) is e.Parked
    if isinstance(event, e.Command):
        _command(state, state.steps[event.step], event)
    elif isinstance(event, e.StepEvent):
        _step(state, state.steps[event.step], event)
    elif isinstance(event, e.ThreadEvent):
        fold_threads.apply(state, event)
        if isinstance(event, e.ErrorRaised) and event.step:
            step = state.steps[event.step]
            step.failures = (*step.failures, event.failure)
            _transition(state, step, e.ErrorRaised)
    elif isinstance(event, e.EffectInDoubt):
        state.steps[event.step].doubt = event if event.attempts else None
    elif isinstance(event, e.TaskEvent):
        _task(state, state.tasks[event.task], event)
    else:
        _run(state, event)


def _transition(state: RunState, step: StepState, kind: type[e.PlanEvent]) -> None:
    """Moves the step to the state that the table gives for this kind of event. Nothing else sets a step's status."""
    _, step.status = TRANSITIONS[kind]
    state.touched[step.thread] = None
    if state.paused or state.deferred:
        state.paused.pop(step.name, None)
        state.deferred.pop(step.name, None)
    if step.status in IN_FLIGHT:
        state.in_flight.add(step.name)
    else:
        state.in_flight.discard(step.name)
    if step.status == "deferred":
        state.deferred[step.name] = None
    elif step.status == "paused":
        state.paused[step.name] = None


def _step(state: RunState, step: StepState, event: e.StepEvent) -> None:
    match event:
        case e.Completed():
            _complete(state, step, event)
        case e.GateTierPassed():
            step.candidate, step.passed = event.candidate, event.passed
        case e.FanOutStarted():
            step.fan = FanOut(event, expiry=event.expiry)
            step.proposed += (event,) if event.effect else ()
        case e.Paused():
            step.until, step.signals = event.until, (event.signal,) if event.signal else event.first_of
        case e.BackedOff():
            step.until, step.retries, step.failures = event.until, step.retries + 1, (*step.failures, event.failure)
            step.proposed_earlier = len(step.proposed)
            if isinstance(step.command, e.EffectCommand):
                step.candidate = None
        case e.Restarted():
            step.approvals = tuple(task for task in step.approvals if task not in event.void)
            step.void = (*step.void, *event.void)
            step.retries, step.changes = (0, 0) if event.reason == "person" else (step.retries, step.changes + 1)
            _start_over(step)
        case e.EffectAmended():
            step.amendment, step.void = event, (*step.void, *event.void)
            _start_over(step)
        case e.ConversationExtended():
            step.new_messages, step.candidate, step.passed = (*step.new_messages, *event.messages), None, 0
            fold_threads.drop_items(state, step)
            if event.failure:
                step.proposed_earlier = len(step.proposed)
                step.repaired, step.failures = (*step.repaired, event.failure.message), (*step.failures, event.failure)
        case e.TaskOpened():
            step.task, step.changes = event.id, 0
            step.failures = (*step.failures, event.failure) if event.failure else step.failures
            state.tasks[event.id], state.open_tasks[event.id] = event, None
            state.opened_from[event.id] = step.status, step.candidate
            state.unannounced.append(event.id)
            state.roles.update(event.roles)
        case e.ModelCallDeferred() | e.StepCancelled():
            pass
        case _:
            assert_never(event)
    _transition(state, step, type(event))


def _start_over(step: StepState) -> None:
    step.candidate, step.passed, step.origin = None, 0, "step"
    # An agent that was stopped in the middle of an effect keeps its conversation, so that it can hear the outcome.
    if not (step.fan and step.fan.source.effect):
        step.model_call, step.new_messages, step.repaired = None, (), ()
    step.proposed_earlier = len(step.proposed)


def _task(state: RunState, task: e.TaskOpened, event: e.TaskEvent) -> None:
    step = state.steps[task.step]
    if isinstance(event, e.TaskClosed):
        step.task = None
        if task.kind == "approval" and event.outcome in ("decided", "replaced"):
            step.approvals = (*step.approvals, task.id)
        del state.open_tasks[task.id]
        _transition(state, step, e.TaskClosed)
        return
    if isinstance(event, e.TaskReminded):
        state.reminders[task.id] = state.reminders.get(task.id, (0,))[0] + 1, event.next_at
    elif task.escalate_to:
        state.escalated.add(task.id)
        state.roles.add(task.escalate_to)
    if task.id not in state.unannounced:
        state.unannounced.append(task.id)
    state.touched[step.thread] = None


def _command(state: RunState, step: StepState, command: e.Command) -> None:
    step.turn, step.command = command.turn, command
    if isinstance(command, e.Fusable) and command.lease:
        state.fused = command
    if isinstance(command, e.Query):
        step.attempts = command.attempt
        if isinstance(command, e.CallModel):
            state.reserved[step.name, command.turn] = command.reserved
            if command.assessor is None:
                step.model_call, step.new_messages = command, ()
    elif isinstance(command, e.EffectCommand):
        step.attempts, step.mutation = command.mutation.attempt, command.mutation
    elif isinstance(command, e.Propose):
        step.attempts, step.origin, step.candidate = step.attempts or 1, command.origin, None
        if command.signal:
            fold_threads.take_signal(state, command.signal)
    _transition(state, step, e.Command)


def _complete(state: RunState, step: StepState, event: e.Completed) -> None:
    thread = state.threads[step.thread]
    if event.writes:
        value = event.value
        if value is UNSET:
            result = state.inbox.receipts.get(step.name) or state.inbox.results[step.name, event.turn or 0]
            assert isinstance(result, e.Verified | e.ReceiptVerified)
            value = result.value
        home = state.home(thread)
        if thread.kind == "effect":
            added = [] if _repeats_call(state, thread, step) else [value]
            home.artifacts[event.writes] = [*home.artifacts[event.writes], *added]
        else:
            home.artifacts[event.writes], home.expiry[event.writes] = value, event.expiry
    if event.labels:
        _label(state, thread, event.labels)
    step.attempts, step.command, step.doubt, step.model_call = step.attempts or 1, None, None, None
    if step.fan:
        fold_threads.drop_items(state, step)
    del thread.active[step.name]
    fold_threads.activate(state, thread, event.unlocks)


def _repeats_call(state: RunState, thread: Thread, step: StepState) -> bool:
    """Whether an earlier call of the same agent has completed under this key, and so has listed the receipt."""
    earlier = (state.steps[each.effect] for each in state.steps[thread.step or ""].proposed[:-1])
    keys = {(done.capability, done.key) for each in earlier if each.status == "verified" and (done := each.mutation)}
    return step.mutation is not None and (step.mutation.capability, step.mutation.key) in keys


def _label(state: RunState, thread: Thread, labels: dict[str, Json]) -> None:
    """Sets labels. The items of a `for_each` each add their value to a list, since none of them is the last."""
    is_in_item = any(each.kind in ("for_each", "effect") for each in state.lineage(thread))
    for name, value in labels.items():
        if is_in_item:
            held = state.labels.get(name, [])
            values = held if isinstance(held, list) else [held]
            value = values if value in values or len(values) >= MAX_LABEL_VALUES else [*values, value]
        state.has_new_labels |= state.labels.get(name) != value
        state.labels[name] = value


def _run(state: RunState, event: e.LifecycleEvent) -> None:
    match event:
        case e.RunStarted():
            state.began, state.budget_from = event, event.at
            state.labels, state.has_new_labels = dict(event.labels), bool(event.labels)
            state.threads[ROOT] = Thread(ROOT, artifacts=state.first_artifacts(event.at), expiry=dict(event.expiry))
        case e.TimeBudgetRenewed():
            _renew(state, event.at)
        case e.Halted():
            state.halted = event
        case e.Finished():
            state.finished, state.has_new_labels, state.stops = event, False, state.stops + 1
        case e.Upgraded():
            assert state.inbox.upgrade is not None
            fold_upgrade.apply(state, state.inbox.upgrade)
        case e.Reopened():
            state.round, state.halted, state.finished = state.round + 1, None, None
            _renew(state, event.at)
            _forget_rollback(state)
            for thread in state.threads.values():
                _reopen(state, thread)
            # The innermost threads come first, so that a failed item has its slot back before a new item can start.
            state.touched = dict.fromkeys(sorted(state.threads, key=lambda name: -_depth(state, name)))
        case e.TasksAnnounced():
            del state.unannounced[: len(event.tasks)]
            state.has_new_labels = False
            return
        case e.Parked() | e.LabelsAnnounced():
            state.has_new_labels, state.stops = False, state.stops + state.parked
            return
        case _:
            assert_never(event)
    state.touched.update(dict.fromkeys(state.threads))


def _depth(state: RunState, thread: str) -> int:
    return sum(1 for _ in state.lineage(state.threads[thread]))


def _renew(state: RunState, at: float) -> None:
    state.budget_from = at
    state.threads.pop(OVERTIME, None)


def _forget_rollback(state: RunState) -> None:
    """Removes the last rollback's thread, so that a new rollback can take over the undos that were abandoned.

    An undo that it took from another thread goes back there, since only a step's own thread can stop it.
    """
    if state.threads.pop(ROLLBACK, None):
        owners = {name: thread.name for thread in state.threads.values() for name in thread.active}
        for step in state.steps.values():
            if step.thread == ROLLBACK:
                step.thread = owners.get(step.name, ROOT)


def _reopen(state: RunState, thread: Thread) -> None:
    thread.error = None
    # A block whose interrupt failed the run is armed afresh.
    for handler in [index for index, watch in thread.watches.items() if watch.raised]:
        fold_threads.disarm(state, thread, handler)
    for name in thread.active:
        step = state.steps[name]
        if step.status == "cancelled" and not step.signals and step.until and step.command is None:
            _transition(state, step, e.Paused)
        elif step.status in ("failed", "cancelled"):
            step.retries, step.changes, step.approvals = 0, 0, ()
            step.amendment = step.amendment if step.doubt else None
            _start_over(step)
            _transition(state, step, e.Reopened)
        if step.fan:
            # A failed item must get a concurrency slot again before it can go on.
            for item in step.fan.failed:
                step.fan.live[item], state.threads[item].slot_released = None, True
            step.fan.failed.clear()
