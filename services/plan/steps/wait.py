"""The `wait` step, which pauses for a time or until a signal comes."""

from datetime import datetime, timedelta

from interlock.contracts import events as e
from interlock.contracts import ir as i
from interlock.contracts import signals
from interlock.contracts.cel.expressions import ExpressionError
from interlock.contracts.durations import LONGEST_S
from interlock.contracts.errors import InterlockError
from interlock.contracts.json_schema import formats
from interlock.journal.run.state import StepState
from interlock.services.plan import commands
from interlock.services.plan.context import DecisionContext, Events


def start(context: DecisionContext, step: StepState, wait: i.Wait) -> e.Paused:
    if template := wait.until or wait.length:
        return e.Paused(step.name, _computed_end(context, wait, template))
    length_s = wait.timeout_s if wait.signals else wait.for_s
    until, awaited = None if length_s is None else context.now + length_s, addresses(context, wait)
    return e.Paused(step.name, until, awaited[0]) if wait.signal else e.Paused(step.name, until, first_of=awaited)


def addresses(context: DecisionContext, taker: i.Wait | i.Interrupt) -> tuple[str, ...]:
    """Returns the addresses of the signals that a wait or an interrupt takes."""
    if taker.about is None:
        return taker.signals
    if (value := context.render(taker.about, taker.reads)) is None or isinstance(value, dict | list):
        raise ExpressionError(f"`about` must be text or a number, and this is {value!r:.80}")
    about = signals.checked_about(context.text("${it}", {"it": value}), "expression_error")
    return tuple(signals.address(name, about) for name in taker.signals)


def _computed_end(context: DecisionContext, wait: i.Wait, template: str) -> float:
    """Returns when a computed wait ends. A time that has passed, or a negative length, ends it at once."""
    kind = formats.DATE_TIME if wait.until else formats.DURATION
    text = context.render(template, wait.reads)
    match formats.read(text, formats.comparable(frozenset({kind}))) if isinstance(text, str) else None:
        case datetime() as moment:
            end = moment.timestamp()
        case timedelta() as length:
            end = context.now + length.total_seconds()
        case _:
            raise ExpressionError(f"the wait needs a {kind} such as {formats.EXAMPLES[kind]}, and got {text!r:.80}")
    if end > context.now + LONGEST_S:
        raise ExpressionError(f"the wait would last longer than 100 years: {text}")
    return max(end, context.now)


def resume(context: DecisionContext, step: StepState) -> Events:
    """Ends the wait if its signal or its time has come. Raises `budget_exceeded` if a signal has timed out."""
    if arrival := context.next_signal(step.signals):
        wait = context.ir.step(step.name)
        assert isinstance(wait, i.Wait)
        value = wait.value_of(signals.name_of(arrival.name), arrival.value)
        return [commands.propose(context, step, value, signal=arrival.name)]
    if step.until is None or not context.has_passed(step.until):
        return []
    if step.signals:
        raise InterlockError("budget_exceeded", f"{signals.words(step.signals)} did not come in time")
    return [commands.offer(context, step, None)]
