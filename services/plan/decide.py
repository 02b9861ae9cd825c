"""`decide`, the pure function that chooses the next events of one thread.

It reads the run's state and never the delivered message, so after a crash any delivery lets the run continue. Each
function here returns events that are safe to store even if the events after them are lost.
"""

from itertools import dropwhile
from typing import NamedTuple, assert_never

from msgspec.structs import replace

from interlock.contracts import events as e
from interlock.contracts.cel import expressions, ir_version, limits
from interlock.contracts.errors import UNCATCHABLE, Failure, InterlockError
from interlock.contracts.ir import IR, Branch, Collect, Group, Handler, Loop, Undo
from interlock.contracts.program import Program
from interlock.journal.run import interrupts
from interlock.journal.run.state import OVERTIME, ROLLBACK, RunState, Thread
from interlock.services.plan import cancellation, interruption, undo
from interlock.services.plan.context import DecisionContext, Events
from interlock.services.plan.steps import fan_out
from interlock.services.plan.steps.advance import advance

PLANNER_VERSION = 1
# An item needs no concurrency slot to write these, since they start no work.
_BOOKKEEPING = e.TaskReminded | e.TaskEscalated | e.InterruptEvent


class Decision(NamedTuple):
    """The events to store next. With none, the thread waits, at the latest until `wake_at` if that is set."""

    events: Events
    wake_at: float | None = None
    needs_slot: str | None = None
    """The name of a `for_each` step, if the thread can move once one of that step's items releases its slot."""


NOTHING = Decision([])


def decide(program: Program, state: RunState, thread: Thread, now: float) -> Decision:
    """Returns the thread's next events. It changes nothing: the caller applies them to the state."""
    with ir_version.evaluating_as(program.ir.version), limits.Budget():
        return _decide(DecisionContext(program, state, thread, now))


def _decide(context: DecisionContext) -> Decision:
    state, thread = context.state, context.thread
    if thread.name == ROLLBACK:
        return Decision(_roll_back(context), context.wake_at)
    if state.halted:
        return Decision(_stop_steps(context))
    if OVERTIME in state.threads and thread.name != OVERTIME:
        return NOTHING
    fan = state.steps[thread.step].fan if thread.step else None
    if fan and thread.name in fan.failed:
        return NOTHING
    if thread.error:
        events = _unwind(context, thread.error)
    else:
        events = _advance_watching(context) if context.program.has_interrupts else _advance(context)
    return _within_slots(context, events) if fan else Decision(events, context.wake_at)


def _within_slots(context: DecisionContext, events: Events) -> Decision:
    """Gives up a fan-out item's slot while it waits, and takes one again before it goes on.

    The items around it need their slots too. Runs of IR version 1 did not take those, and must replay unchanged.
    """
    state, thread = context.state, context.thread
    if not events:
        releases = not thread.slot_released and _only_waits(state, thread)
        return Decision([e.SlotReleased(thread.name)] if releases else [], context.wake_at)
    acquired: Events = []
    for item in state.lineage(thread) if context.ir.version > 1 else [thread]:
        if item.slot_released and item.step and not all(isinstance(event, _BOOKKEEPING) for event in events):
            if not has_free_slot(context.ir, state, item.step):
                return Decision([], context.wake_at, item.step)
            acquired.append(e.SlotAcquired(item.name))
    return Decision([*acquired, *events], context.wake_at)


def has_free_slot(ir: IR, state: RunState, step: str) -> bool:
    fan = state.steps[step].fan
    return fan is not None and fan_out.free_slots(fan, ir.step(step)) > 0


def _only_waits(state: RunState, thread: Thread) -> bool:
    active = (state.steps[name] for name in thread.active)
    return not any(step.name in state.in_flight or (step.fan and step.fan.busy) for step in active)


def _advance_watching(context: DecisionContext) -> Events:
    """Advances a thread of a run that has interrupts."""
    if events := interruption.watch_blocks(context):
        return events
    watch = interrupts.fired(context.state, context.thread)
    return interruption.wind_down(context, watch) if watch and context.thread.active else _advance(context)


def _advance(context: DecisionContext) -> Events:
    thread = context.thread
    if thread.active:
        return [event for name in thread.active for event in advance(context, context.state.steps[name])]
    if thread.name == OVERTIME:
        return [e.TimeBudgetRenewed(context.now)]
    return [move_on(context)]


def move_on(context: DecisionContext) -> e.PlanEvent:
    """Returns the event that takes a thread with no active step onwards from its node."""
    thread = context.thread
    node = context.ir.nodes[thread.node]
    if isinstance(node, Group):
        return context.move(node.next)
    try:
        return _leave(context, node)
    except InterlockError as error:
        [name] = context.names([node.id], thread.name, thread.loops)
        return e.ErrorRaised(thread.name, Failure(error.code, error.message, "plan", name, node.path))


def _leave(context: DecisionContext, node: Branch | Loop | Collect | Undo) -> e.PlanEvent:
    """Evaluates a control node, and returns the event that takes the thread onwards."""
    match node:
        case Branch():
            scope = context.scope(node.reads)
            for arm, (condition, target) in enumerate(node.arms):
                if expressions.holds(condition, scope):
                    return context.move(target, arm=arm)
            return context.move(node.otherwise, arm=len(node.arms))
        case Loop():
            return _iterate(context, node)
        case Collect():
            return e.ItemFinished(context.thread.name, context.render(node.value, node.reads))
        case Undo():
            return undo.next_undo(context, node.targets) or context.move(node.next)
        case _:
            assert_never(node)


def _iterate(context: DecisionContext, loop: Loop) -> e.NodeEntered:
    here, outer, index = context.thread.node, context.thread.loops, 0
    if outer and outer[-1][0] == here:
        outer, index = outer[:-1], outer[-1][1] + 1
    scope = context.scope(name for name in loop.reads if name != "loop") | {"loop": {"index": index}}
    if not expressions.holds(loop.condition, scope):
        return context.move(loop.next, loops=outer, arm=1)
    if index == 0 or index % loop.max:
        return context.move(loop.body, loops=(*outer, (here, index)), arm=0)
    return context.move(loop.at_max, loops=outer if loop.at_max == loop.next else (*outer, (here, index)), arm=2)


def _unwind(context: DecisionContext, error: Failure) -> Events:
    """Takes an error to the nearest `catch`. If there is none, the error ends the fan-out item, or else the run."""
    if events := _stop_steps(context):
        return events
    thread = context.thread
    handlers = [] if error.code in UNCATCHABLE else list(context.ir.handlers_around(thread.node))
    if cause := interruption.cause_of(context, error):
        # No `catch` inside the interrupted block may take the error, or the block would go on.
        handlers = list(dropwhile(lambda each: each[0] != cause.armed.handler, handlers))
    if entered := catch(context, handlers, error):
        return [entered]
    return [e.ItemFinished(thread.name)] if thread.step else [e.Halted("failed", error)]


def catch(context: DecisionContext, handlers: list[tuple[int, Handler]], error: Failure) -> e.NodeEntered | None:
    """Returns the thread's move to the first `catch` of these handlers that takes the error, if one does."""
    for index, handler in handlers:
        for arm, (codes, target) in enumerate(handler.catches):
            if not codes or error.code in codes:
                entered = context.move(target, loops=context.thread.loops[: handler.loops], arm=arm, caught=index)
                details = interruption.details(context, index, handler) if handler.interrupt else {}
                return replace(entered, details=details | ({"reason": error.reason} if handler.gives_reason else {}))
    return None


def _stop_steps(context: DecisionContext) -> Events:
    active = (context.state.steps[name] for name in context.thread.active)
    own = (step for step in active if step.thread == context.thread.name)
    return [event for step in own for event in cancellation.stop_step(context, step)]


def _roll_back(context: DecisionContext) -> Events:
    """Advances the rollback's thread. If one undo fails for good, the other undos still run."""
    if context.thread.active and not context.thread.error:
        return _advance(context)
    moved = undo.next_undo(context, None)
    return [moved] if moved else []
