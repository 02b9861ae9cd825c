"""The effects that an agent proposes. Each runs as an effect step like any other, and the model hears the outcome.

What the model is told comes from the run's receipts, so it is never told of a receipt that does not exist.
"""

from interlock.contracts import events as e
from interlock.contracts.errors import UNCATCHABLE, Failure
from interlock.contracts.ir import Agent, AgentEffect
from interlock.contracts.json_schema import schemas
from interlock.contracts.step_ref import CALL, StepRef
from interlock.contracts.values import Json
from interlock.journal.run import interrupts
from interlock.journal.run.state import RunState, StepState
from interlock.services.plan.context import DecisionContext, Events

_NOT_REPEATED = (
    "This was applied earlier, and has not been repeated. The receipt is from then, so later calls may have changed it."
)


def propose(context: DecisionContext, step: StepState, agent: Agent, effect: AgentEffect, args: Json) -> Events:
    """Returns the events that start the effect, in a thread of its own."""
    thread = StepRef.parse(step.name).child(CALL).item(len(step.proposed))
    entered, expiry = context.move(effect.node, thread=thread, loops=()), context.expiry(agent.reads)
    started = e.FanOutStarted(step.name, "args", [args], expiry, "effect", effect=entered.ready[0])
    return [started, e.ThreadStarted(thread, step.name), entered]


def applied_earlier(state: RunState, step: StepState, effect: AgentEffect, args: Json) -> Json:
    """Returns what to tell the model if an earlier attempt applied this very effect, and otherwise None.

    A model that is made to try again often asks for everything again. Within one attempt, it means what it asks for.
    """
    wanted = schemas.with_defaults(effect.offered.schema, args)
    for each in step.proposed[: step.proposed_earlier]:
        is_applied = each.effect in state.inbox.receipts and StepRef.parse(each.effect).id == effect.step
        if is_applied and schemas.with_defaults(effect.offered.schema, each.items[0]) == wanted:
            return outcome(state, each.effect) | {"note": _NOT_REPEATED}
    return None


def applied_so_far(state: RunState, step: StepState) -> list[Json]:
    """Describes the effects that the agent has applied, for a conversation that starts afresh."""
    applied = (state.steps[each.effect] for each in step.proposed if each.effect in state.inbox.receipts)
    return [
        {"effect": each.mutation.capability, "args": each.mutation.args, **outcome(state, each.name)}
        for each in applied
        if each.mutation
    ]


def outcome(state: RunState, effect: str, failure: Failure | None = None) -> dict[str, Json]:
    """Returns what the model is told of an effect step that has ended."""
    receipt, step = state.inbox.receipts.get(effect), state.steps[effect]
    told: dict[str, Json] = {"applied": receipt is not None}
    if receipt:
        told["receipt"] = receipt.value
        told |= {"amended_by_approver": step.amendment.changes} if step.amendment else {}
        told |= {"note": "This key was already applied, so nothing was sent again."} if receipt.reused else {}
    return told | ({"error": failure.code, "message": failure.message} if failure else {})


def stops_agent(context: DecisionContext, failure: Failure) -> bool:
    """Whether an effect's error ends the agent's step. The model is told of any other, and goes on."""
    return failure.code in UNCATCHABLE or interrupts.fired(context.state, context.thread) is not None
