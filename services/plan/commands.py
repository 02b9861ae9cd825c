"""Builds the events that hand a step's value to a tool, to the gate, or to the steps that follow."""

from msgspec import UNSET

from interlock.contracts import events as e
from interlock.contracts.cel import expressions, notes
from interlock.contracts.errors import InterlockError
from interlock.contracts.ir import Step, Use, Workflow
from interlock.contracts.json_schema import schemas
from interlock.contracts.step_ref import StepRef
from interlock.contracts.values import Json
from interlock.journal.run.state import StepState
from interlock.services.plan import freshness, labels
from interlock.services.plan.context import DecisionContext


def arguments(context: DecisionContext, definition: Step, use: Use, subject: dict[str, Json] | None) -> dict[str, Json]:
    """Renders a call's arguments, and checks them against the capability's scope."""
    args: dict[str, Json] = context.render(use.args, definition.reads, subject)
    require_scope(use, args)
    return args


def require_scope(use: Use, args: dict[str, Json]) -> None:
    """Raises `policy_denied` unless the arguments satisfy every `scope` that a spec gave the capability."""
    for scope in use.scopes:
        try:
            within = expressions.holds(scope.condition, {"args": schemas.with_defaults(scope.schema, args)})
        except expressions.ExpressionError as error:
            raise InterlockError("policy_denied", f"the scope of {use.capability} failed: {error.message}") from None
        if not within:
            written = notes.written(scope.condition)
            raise InterlockError("policy_denied", f"the arguments are outside the scope of {use.capability}: {written}")


def invoke(context: DecisionContext, step: StepState, use: Use, subject: dict[str, Json] | None = None) -> e.Invoke:
    """Returns the command for the step's own tool or, given a `subject`, for the next evaluator of that subject."""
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
    context: DecisionContext, step: StepState, value: Json, origin: e.ValueOrigin = "step", signal: str | None = None
) -> e.Propose:
    """Returns the command that sends a value to the gate."""
    reads = context.scope(context.ir.step(step.name).gate_reads)
    return e.Propose(step.name, step.turn + 1, value, reads, origin, signal)


def offer(context: DecisionContext, step: StepState, value: Json) -> e.PlanEvent:
    """Sends a value that the plan stage computed to the gate or, if the step has no gate, completes the step."""
    definition = context.ir.step(step.name)
    if definition.schema is not None or definition.checks or definition.assessors:
        return propose(context, step, value)
    return complete(context, step, value, inline=True)


def complete(
    context: DecisionContext, step: StepState, value: Json, turn: int | None = None, inline: bool = False
) -> e.Completed:
    """Returns the event that completes a step.

    With `inline`, the event holds the value. Otherwise the value is already in the journal, as the result of the
    command numbered `turn` or as the step's receipt.
    """
    if (ref := StepRef.parse(step.name)).is_undo:
        return e.Completed(step.name)
    prepared, thread = context.program.step(step.name), context.thread
    definition, unlocked = prepared.definition, []
    for successor, others in prepared.successors:
        if not others or all(_is_done(context, StepRef(other, ref.parents).name) for other in others):
            unlocked.append(successor)
    expiry = _expiry(context, step, definition, value) if context.program.has_freshness else None
    given = labels.of_step(context, definition, value) if definition.labels else {}
    context.completed.add(step.name)
    unlocks = context.names(unlocked, thread.name, thread.loops)
    return e.Completed(step.name, definition.writes, turn, value if inline else UNSET, unlocks, expiry, given)


def _is_done(context: DecisionContext, name: str) -> bool:
    steps = context.state.steps
    return name in context.completed or (name in steps and steps[name].status == "verified")


def _expiry(context: DecisionContext, step: StepState, definition: Step, value: Json) -> e.Expiry | None:
    """Returns when the step's value goes stale, by its own `fresh` or by that of any value that it was made from."""
    # A called workflow has already said which of its inputs its output was made from.
    is_returned = isinstance(definition, Workflow) and step.origin == "step"
    expiries = [None if is_returned else context.expiry(definition.reads), step.fan.expiry if step.fan else None]
    if definition.fresh:
        scope = context.scope(definition.reads) | {"self": value}
        expiries.append(freshness.expiry(definition.fresh, scope, step.name, context.now))
    return min(filter(None, expiries), default=None)
