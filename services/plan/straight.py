"""A shortcut through the commonest decisions, for a run that is doing one thing at a time.

When a step's result has passed the gate, and the program knows which step comes next, there is nothing to choose. The
shortcut writes the same events as `decide` would, without looking at the rest of the run between them. Replay checks
every stored decision against `decide`, so the two cannot drift apart unnoticed.
"""

from msgspec.structs import replace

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


def next_in_line(program: Program, state: RunState) -> Call | Effect | None:
    """Returns the step that follows the one that is running, if that is all that the run is doing."""
    root = state.threads.get(ROOT)
    if root is None or len(state.threads) != 1 or len(root.active) != 1 or root.error or state.halted or root.watches:
        return None
    [name] = root.active
    step = state.steps[name]
    return program.step(name).next_in_line if step.status == "running" and not step.doubt else None


def go_straight(program: Program, state: RunState, now: float, following: Call | Effect, lease: int | None) -> Events:
    """Completes the running step, and gives the `following` one its command. The events are applied to the state.

    Returns no events if the running step has not passed its gate. If the last event is not a command, `decide` must go
    on from there. With a `lease`, the command is a fused one.
    """
    root = state.threads[ROOT]
    context = DecisionContext(program, state, root, now)
    with ir_version.evaluating_as(program.ir.version):
        [name] = root.active
        events = _completion(context, state.steps[name])
        for event in events:
            fold.advance(state, event)
        if events and (command := _command(context, state.steps[next(iter(root.active))], following)):
            events.append(replace(command, lease=lease) if lease else command)
            fold.advance(state, events[-1])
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
