"""Which interrupts have come. The planner and the gateway both go by this, so a race has the same winner in both."""

from interlock.contracts import events as e
from interlock.contracts.step_ref import StepRef
from interlock.journal.run.state import RunState, StepState, Thread, Watch


def due(state: RunState, watch: Watch, now: float) -> e.InterruptFired | None:
    """Returns the event that fires an armed interrupt, if its signal or its time has come."""
    armed = watch.armed
    arrival = state.next_signal(armed.signals)
    if arrival and (armed.until is None or arrival.at <= armed.until):
        return e.InterruptFired(armed.thread, armed.handler, arrival.at, arrival.name)
    if armed.until is not None and now >= armed.until:
        return e.InterruptFired(armed.thread, armed.handler, armed.until)
    return None


def around(state: RunState, thread: Thread) -> list[Watch]:
    """Returns the interrupts of all the blocks that a thread is inside, outermost first."""
    outermost_first = reversed([*state.lineage(thread)]) if state.watching else ()
    return [watch for each in outermost_first for watch in each.watches.values()]


def fired(state: RunState, thread: Thread) -> Watch | None:
    """Returns the outermost interrupt that has fired around a thread."""
    return next((watch for watch in around(state, thread) if watch.fired_at is not None), None)


def spares(state: RunState, step: StepState) -> bool:
    """Whether a step goes on despite an interrupt, as an undo does, and an effect that has been applied."""
    return step.name in state.inbox.receipts or StepRef.parse(step.name).is_undo


def stops(state: RunState, step: StepState, now: float) -> bool:
    """Whether an interrupt has come that stops the step, even if the planner has yet to see it."""
    if not state.watching or spares(state, step) or step.thread not in state.threads:
        return False
    watches = around(state, state.threads[step.thread])
    return any(watch.fired_at is not None or due(state, watch, now) for watch in watches)


def closes(state: RunState, task: e.TaskOpened, now: float) -> bool:
    """Whether an interrupt has come that closes the task. One that asks what became of an effect stays open."""
    return task.kind != "reconcile" and stops(state, state.steps[task.step], now)
