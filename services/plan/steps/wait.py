"""The `wait` step, which pauses for a time or until a signal comes."""

from interlock.contracts import events as e
from interlock.contracts import ir as i
from interlock.contracts.errors import InterlockError
from interlock.journal.run.state import StepState
from interlock.services.plan import commands
from interlock.services.plan.context import DecisionContext, Events


def start(context: DecisionContext, step: StepState, wait: i.Wait) -> e.Paused:
    length_s = wait.timeout_s if wait.signal else wait.for_s
    return e.Paused(step.name, None if length_s is None else context.now + length_s, wait.signal)


def resume(context: DecisionContext, step: StepState) -> Events:
    """Ends the wait if its signal or its time has come. Raises `budget_exceeded` if a signal has timed out."""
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
