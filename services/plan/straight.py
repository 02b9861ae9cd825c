"""A shortcut through the commonest decisions, for a run that is doing one thing at a time.

When a step's result has passed the gate, and the program knows which step comes next, there is nothing to choose. The
shortcut writes the same events as `decide` would, without looking at the rest of the run between them. Replay checks
every stored decision against `decide`, so the two cannot drift apart unnoticed.
"""

from interlock.contracts import events as e
from interlock.contracts.cel import ir_version
from interlock.contracts.errors import InterlockError
from interlock.contracts.ir import Call, Effect
from interlock.contracts.program import Program
from interlock.journal.run import fold
from interlock.journal.run.state import ROOT, RunState, StepState
from interlock.services.plan import commands
from interlock.services.plan.context import DecisionContext, Events
from interlock.services.plan.steps import effect


def go_straight(program: Program, state: RunState, now: float) -> Events:
    """Completes the run's only step, and gives the next step its command. The events are applied to the state.

    Returns no events if the shortcut does not apply. If the last event is not a command, `decide` must go on from it.
    """
    root = state.threads.get(ROOT)
    if root is None or len(state.threads) != 1 or len(root.active) != 1 or root.error or state.halted:
        return []
    step = state.steps[next(iter(root.active))]
    following = program.step(step.name).next_in_line
    if following is None or step.status != "running" or step.doubt:
        return []
    context = DecisionContext(program, state, root, now)
    with ir_version.evaluating_as(program.ir.version):
        events = _completion(context, step)
        for event in events:
            fold.advance(state, event)
        if events and (command := _command(context, state.steps[next(iter(root.active))], following)):
            fold.advance(state, command)
            events.append(command)
    return events


def _completion(context: DecisionContext, step: StepState) -> Events:
    if (receipt := context.state.inbox.receipts.get(step.name)) and not receipt.failure:
        return [commands.complete(context, step, receipt.value)]
    if isinstance(result := context.state.result(step), e.Verified):
        return [e.GateTierPassed(step.name, step.turn), commands.complete(context, step, result.value, step.turn)]
    return []


def _command(context: DecisionContext, step: StepState, definition: Call | Effect) -> e.Command | None:
    try:
        if isinstance(definition, Call):
            return commands.invoke(context, step, definition.use)
        return effect.prepare(context, step, definition)
    except InterlockError:
        return None  # `decide` meets the same error, and handles it.
