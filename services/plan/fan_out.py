"""`for_each`: one thread per item, as many at a time as `concurrency` allows."""

from interlock.contracts import events as e
from interlock.contracts.errors import InterlockError
from interlock.contracts.expressions import ExpressionError
from interlock.contracts.ir import ForEach
from interlock.contracts.values import admit
from interlock.journal.state import StepState
from interlock.services.plan import commands
from interlock.services.plan.situation import Events, Situation


def advance(situation: Situation, step: StepState, definition: ForEach) -> Events:
    if (fan := step.fan) is None:
        return [_spread(situation, step, definition)]
    total = len(fan.spread.items)
    if not fan.failed and fan.started < total:
        events: Events = []
        for index in range(fan.started, min(total, fan.started + definition.concurrency - len(fan.busy))):
            item = f"{step.name}[{index}]"
            events += [e.Spawned(item, step.name), situation.move(definition.body, thread=item, loops=())]
        return events
    if fan.live:
        return []
    if fan.failed:
        return [e.Raised(step.thread, next(iter(fan.failed.values())), step.name)]
    collected = [fan.collected[index] for index in range(total)]
    admit(collected, "expression_error", definition.id)
    return [commands.offer(situation, step, collected)]


def _spread(situation: Situation, step: StepState, definition: ForEach) -> e.Spread:
    items = situation.render(definition.items, definition.reads)
    if not isinstance(items, list):
        raise ExpressionError("for_each needs a list")
    if len(items) > definition.max and not _excused(situation, step):
        raise InterlockError("budget_exceeded", f"there are {len(items)} items, and max is {definition.max}")
    return e.Spread(step.name, definition.item, items, situation.expiry(definition.reads))


def _excused(situation: Situation, step: StepState) -> bool:
    """Whether a person has approved going past `max`."""
    state = situation.state
    approved = (state.tasks[each.task] for each in state.inbox.decisions.values() if each.verdict == "approved")
    return any(task.step == step.name and task.failure and task.failure.code == "budget_exceeded" for task in approved)
