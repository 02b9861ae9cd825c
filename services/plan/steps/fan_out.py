"""The steps that run threads: `for_each` has one for each item, `parallel` one for each branch, and `workflow` one."""

from msgspec import UNSET

from interlock.contracts import events as e
from interlock.contracts.cel.expressions import ExpressionError
from interlock.contracts.cel.syntax import NOW
from interlock.contracts.errors import UNCATCHABLE, Failure, InterlockError
from interlock.contracts.inputs import accept_inputs
from interlock.contracts.ir import AnyStep, ForEach, Parallel, Workflow
from interlock.contracts.step_ref import StepRef
from interlock.contracts.values import require_storable
from interlock.journal.run import interrupts
from interlock.journal.run.state import FanOut, StepState
from interlock.services.plan import commands, freshness
from interlock.services.plan.context import DecisionContext, Events
from interlock.services.plan.recovery import recover

_FanOutStep = ForEach | Parallel | Workflow


def free_slots(fan: FanOut, definition: AnyStep) -> int:
    """Returns how many more of the fan-out's items may run now."""
    return (definition.concurrency if isinstance(definition, ForEach) else len(fan.source.items)) - len(fan.busy)


def advance(context: DecisionContext, step: StepState, definition: _FanOutStep) -> Events:
    if (fan := step.fan) is None:
        return [_start(context, step, definition)]
    total = len(fan.source.items)
    if not fan.failed and fan.started < total:
        events: Events = []
        for index in range(fan.started, min(total, fan.started + free_slots(fan, definition))):
            item, node = item_start(StepRef.parse(step.name), definition, fan, index)
            events += [e.ThreadStarted(item, step.name), context.move(node, thread=item, loops=())]
        return events
    if fan.live:
        return []
    if fan.failed:
        failure = _failure(context, fan)
        degrades = definition.fallback is not UNSET and definition.on_error.get(failure.code) == "degrade"
        if isinstance(definition, Workflow) and degrades:
            return recover(context, step, failure)
        return [e.ErrorRaised(step.thread, failure, step.name)]
    collected = [fan.collected[index] for index in range(total)]
    require_storable(collected, "expression_error", definition.id)
    return [commands.offer(context, step, collected if isinstance(definition, ForEach) else collected[0])]


def item_start(step: StepRef, definition: _FanOutStep, fan: FanOut, index: int) -> tuple[str, int]:
    """Returns the name of an item's thread, and the node where it starts."""
    if isinstance(definition, Parallel):
        return step.branch(branch := fan.source.items[index]), definition.branches[branch]
    return step.item(index) if isinstance(definition, ForEach) else step.name, definition.body


def _failure(context: DecisionContext, fan: FanOut) -> Failure:
    """Returns the first item's error to be raised, unless an interrupt from outside has cut an item short."""
    failures = list(fan.failed.values())
    if watch := interrupts.fired(context.state, context.thread):
        return min(failures, key=lambda each: (each.code not in UNCATCHABLE, each.path != watch.armed.path))
    return failures[0]


def _start(context: DecisionContext, step: StepState, definition: _FanOutStep) -> e.FanOutStarted:
    if isinstance(definition, Parallel):
        return e.FanOutStarted(step.name, "", list(definition.branches), kind="parallel")
    if isinstance(definition, Workflow):
        return _call(context, step, definition)
    items = context.render(definition.items, definition.reads)
    if not isinstance(items, list):
        raise ExpressionError("for_each needs a list")
    if len(items) > definition.max and not _may_exceed_max(context, step):
        raise InterlockError("budget_exceeded", f"there are {len(items)} items, and max is {definition.max}")
    return e.FanOutStarted(step.name, definition.item, items, context.expiry(definition.reads))


def _call(context: DecisionContext, step: StepState, call: Workflow) -> e.FanOutStarted:
    """Checks a called workflow's inputs as a run's are checked. Each goes stale with whatever it was made from."""
    inputs = accept_inputs(call, context.render(call.args, call.reads))
    expiry = {}
    for name, declared in call.inputs.items():
        expiries = [context.expiry(call.arg_reads.get(name, ()))]
        if declared.fresh:
            scope = context.scope(["run", NOW]) | inputs | {"self": inputs[name]}
            expiries.append(freshness.expiry(declared.fresh, scope, name, context.now))
        if first := min(filter(None, expiries), default=None):
            expiry[name] = first
    return e.FanOutStarted(step.name, "", [inputs], kind="workflow", input_expiry=expiry)


def _may_exceed_max(context: DecisionContext, step: StepState) -> bool:
    """Whether a person has approved going past `max`."""
    approved = context.state.approved_tasks()
    return any(task.step == step.name and task.failure and task.failure.code == "budget_exceeded" for task in approved)
