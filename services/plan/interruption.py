"""`try` with `interrupt`: arms and fires interrupts, and stops a block once one has fired.

An interrupt stops whatever waits or reaches outside the run. What had been decided before it came still counts, so a
block with only such work left finishes as if there had been no interrupt. That is what keeps a run's output true when
an effect wins the race.
"""

from msgspec.structs import replace

from interlock.contracts import events as e
from interlock.contracts import signals
from interlock.contracts.errors import Failure, InterlockError
from interlock.contracts.ir import IR, Effect, Handler
from interlock.contracts.step_ref import StepRef, id_within
from interlock.contracts.values import Json
from interlock.journal.run import interrupts
from interlock.journal.run.state import RunState, StepState, Watch
from interlock.services.plan.cancellation import stop_step
from interlock.services.plan.context import DecisionContext, Events
from interlock.services.plan.steps.advance import advance
from interlock.services.plan.steps.wait import addresses

_STEP_PROGRESS = (e.Propose, e.GateTierPassed, e.Completed, e.TaskClosed, e.Paused, e.FanOutStarted, e.Halted)
"""The events that a step may still write, besides those that move threads. None of them starts outside work."""


def watch_blocks(context: DecisionContext) -> Events:
    """Returns the events that disarm or arm the thread's own interrupts, or that fire any interrupt around it."""
    thread = context.thread
    around = {index: each for index, each in context.ir.handlers_around(thread.node) if each.interrupt}
    if left := [index for index in thread.watches if index not in around]:
        return [e.InterruptDisarmed(thread.name, index) for index in left]
    if entered := [index for index in reversed(around) if index not in thread.watches]:
        return [_arm(context, entered[0], around[entered[0]])]
    for watch in interrupts.around(context.state, thread):
        if watch.fired_at is not None:
            break
        if firing := interrupts.due(context.state, watch, context.now):
            return [firing]
        if watch.armed.until is not None and watch.armed.thread == thread.name:
            context.has_passed(watch.armed.until)
    return []


def _arm(context: DecisionContext, index: int, handler: Handler) -> e.ThreadEvent:
    assert handler.interrupt
    until = _deadline(handler, context.now)
    try:
        return e.InterruptArmed(context.thread.name, index, handler.path, addresses(context, handler.interrupt), until)
    except InterlockError as error:
        failure = Failure(error.code, error.message, "plan", path=f"{handler.path}.interrupt.about")
        return e.ErrorRaised(context.thread.name, failure)


def arm_again(ir: IR, state: RunState, now: float) -> Events:
    """Returns the events that arm afresh each interrupt that failed the run.

    They are stored with `Reopened`, because the items and branches in a block move before the thread that entered it.
    """
    raised = (watch.armed for thread in state.threads.values() for watch in thread.watches.values() if watch.raised)
    return [replace(armed, until=_deadline(ir.handlers[armed.handler], now)) for armed in raised]


def _deadline(handler: Handler, now: float) -> float | None:
    assert handler.interrupt
    return None if handler.interrupt.after_s is None else now + handler.interrupt.after_s


def wind_down(context: DecisionContext, watch: Watch) -> Events:
    """Returns the next events of a thread that has active steps, and is inside a block whose interrupt has fired."""
    steps = [context.state.steps[name] for name in context.thread.active]
    if stopped := next((step for step in steps if step.status == "cancelled"), None):
        return [e.ErrorRaised(context.thread.name, _failure(watch, stopped))]
    return [event for step in steps for event in _finish_or_stop(context, watch, step)]


def _finish_or_stop(context: DecisionContext, watch: Watch, step: StepState) -> Events:
    if interrupts.spares(context.state, step):
        return advance(context, step)
    if isinstance(context.ir.step(step.name), Effect):
        return stop_step(context, step)
    trial = replace(context, interrupt=watch, completed=set(context.completed), reserved=[])
    events = advance(trial, step)
    if not events:
        is_in_gate = step.status == "running" and isinstance(step.command, e.Propose)
        return [] if is_in_gate or (step.fan and step.fan.live) else stop_step(context, step)
    if not all(isinstance(event, (*_STEP_PROGRESS, e.ThreadEvent)) for event in events):
        return stop_step(context, step)
    context.completed = trial.completed
    return events


def _failure(watch: Watch, step: StepState) -> Failure:
    cause, reason = (signals.words([watch.arrival.name]), "signal") if watch.arrival else ("a time limit", "timeout")
    message = f"{step.name} was interrupted by {cause}"
    return Failure("interrupted", message, "plan", step.name, watch.armed.path, reason)


def cause_of(context: DecisionContext, error: Failure) -> Watch | None:
    """Returns the interrupt that raised the error, if the thread is inside that interrupt's block."""
    watches = interrupts.around(context.state, context.thread) if error.code == "interrupted" else []
    return next((watch for watch in watches if watch.armed.path == error.path), None)


def details(context: DecisionContext, index: int, handler: Handler) -> dict[str, Json]:
    """Returns the fields that `error` has only in a `catch` of a `try` with an `interrupt`."""
    watch = context.thread.watches.get(index)
    arrival = watch.arrival if watch and watch.raised else None
    signal, value = (signals.name_of(arrival.name), arrival.value) if arrival else (None, None)
    return {"signal": signal, "value": value, "applied": _applied(context, handler)}


def _applied(context: DecisionContext, handler: Handler) -> list[str]:
    """Returns the ids of the effects that this pass through the block has applied and not undone."""
    thread, receipts = context.thread, context.state.inbox.receipts
    parents = context.parents(thread.name, thread.loops[: handler.loops])
    applied = (
        ref.id.removeprefix(id_within(parents, ""))
        for ref in map(StepRef.parse, receipts)
        if not (ref.is_undo or ref.undo.name in receipts)
        and ref.parents[: len(parents)] == parents
        and context.ir.steps[ref.id].path.startswith(f"{handler.path}.try[")
    )
    return list(dict.fromkeys(applied))
