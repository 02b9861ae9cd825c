"""The `for_each` step, which runs one thread for each item, as many at a time as `concurrency` allows."""

from interlock.contracts import events as e
from interlock.contracts.cel.expressions import ExpressionError
from interlock.contracts.errors import InterlockError
from interlock.contracts.ir import ForEach
from interlock.contracts.step_ref import StepRef
from interlock.contracts.values import require_storable
from interlock.journal.run.state import StepState
from interlock.services.plan import commands
from interlock.services.plan.context import DecisionContext, Events


def advance(context: DecisionContext, step: StepState, definition: ForEach) -> Events:
    if (fan := step.fan) is None:
        return [_start(context, step, definition)]
    total = len(fan.source.items)
    if not fan.failed and fan.started < total:
        events: Events = []
        for index in range(fan.started, min(total, fan.started + definition.concurrency - len(fan.busy))):
            item = StepRef.parse(step.name).item(index)
            events += [e.ThreadStarted(item, step.name), context.move(definition.body, thread=item, loops=())]
        return events
    if fan.live:
        return []
    if fan.failed:
        return [e.ErrorRaised(step.thread, next(iter(fan.failed.values())), step.name)]
    collected = [fan.collected[index] for index in range(total)]
    require_storable(collected, "expression_error", definition.id)
    return [commands.offer(context, step, collected)]


def _start(context: DecisionContext, step: StepState, definition: ForEach) -> e.FanOutStarted:
    items = context.render(definition.items, definition.reads)
    if not isinstance(items, list):
        raise ExpressionError("for_each needs a list")
    if len(items) > definition.max and not _may_exceed_max(context, step):
        raise InterlockError("budget_exceeded", f"there are {len(items)} items, and max is {definition.max}")
    return e.FanOutStarted(step.name, definition.item, items, context.expiry(definition.reads))


def _may_exceed_max(context: DecisionContext, step: StepState) -> bool:
    """Whether a person has approved going past `max`."""
    approved = context.state.approved_tasks()
    return any(task.step == step.name and task.failure and task.failure.code == "budget_exceeded" for task in approved)
