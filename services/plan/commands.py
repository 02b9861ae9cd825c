"""The events that hand a value to a tool, to the gate, or to the steps that follow."""

from typing import Literal

from msgspec import UNSET

from interlock.contracts import events as e
from interlock.contracts.cel import expressions, notes
from interlock.contracts.errors import InterlockError
from interlock.contracts.ir import Step, Use
from interlock.contracts.json_schema import schemas
from interlock.contracts.step_ref import StepRef
from interlock.contracts.values import Json
from interlock.journal.run.state import StepState
from interlock.services.plan import freshness
from interlock.services.plan.context import DecisionContext


def arguments(context: DecisionContext, definition: Step, use: Use, subject: dict[str, Json] | None) -> dict[str, Json]:
    args: dict[str, Json] = context.render(use.args, definition.reads, subject)
    require_scope(use, args)
    return args


def require_scope(use: Use, args: dict[str, Json]) -> None:
    if use.scope is not None:
        try:
            within = expressions.holds(use.scope, {"args": schemas.with_defaults(use.scope_schema, args)})
        except expressions.ExpressionError as error:
            raise InterlockError("policy_denied", f"the scope of {use.capability} failed: {error.message}") from None
        if not within:
            raise InterlockError(
                "policy_denied", f"the arguments are outside the scope of {use.capability}: {notes.written(use.scope)}"
            )


def invoke(context: DecisionContext, step: StepState, use: Use, subject: dict[str, Json] | None = None) -> e.Invoke:
    """With a `subject`, this calls the step's next evaluator on it."""
    definition = context.ir.step(step.name)
    return e.Invoke(
        step.name,
        step.turn + 1,
        use.capability,
        context.state.principal,
        attempt=step.attempts if subject else step.attempts + 1,
        args=arguments(context, definition, use, subject),
        reads={} if subject else context.scope(definition.gate_reads),
        assessor=step.passed if subject else None,
        feedback=() if subject else step.repaired,
    )


def propose(
    context: DecisionContext,
    step: StepState,
    value: Json,
    origin: Literal["step", "fallback", "person"] = "step",
    signal: str | None = None,
) -> e.Propose:
    reads = context.scope(context.ir.step(step.name).gate_reads)
    return e.Propose(step.name, step.turn + 1, value, reads, origin, signal)


def offer(context: DecisionContext, step: StepState, value: Json) -> e.PlanEvent:
    """A value that plan computed goes to the gate, unless the step has none."""
    definition = context.ir.step(step.name)
    if definition.schema is not None or definition.checks or definition.assessors:
        return propose(context, step, value)
    return complete(context, step, value, inline=True)


def complete(
    context: DecisionContext, step: StepState, value: Json, turn: int | None = None, inline: bool = False
) -> e.Completed:
    """Without `inline`, the value is already in the journal: as the result of `turn`, or as the step's receipt."""
    if StepRef.parse(step.name).is_undo:
        return e.Completed(step.name)
    definition, thread, steps = context.ir.step(step.name), context.thread, context.state.steps
    expiries = [context.expiry(definition.reads), step.fan.expiry if step.fan else None]
    if definition.fresh:
        scope = context.scope(definition.reads) | {"self": value}
        expiries.append(freshness.expiry(definition.fresh, scope, step.name, context.now))
    prefix = step.name.removesuffix(definition.id)

    def is_done(other: str) -> bool:
        name = prefix + other
        return name == step.name or name in context.completed or (name in steps and steps[name].status == "verified")

    unlocked = [each for each in definition.unlocks if all(map(is_done, context.ir.steps[each].after))]
    context.completed.add(step.name)
    return e.Completed(
        step.name,
        definition.writes,
        turn,
        value if inline else UNSET,
        context.names(unlocked, thread.name, thread.loops),
        min(filter(None, expiries), default=None),
    )
