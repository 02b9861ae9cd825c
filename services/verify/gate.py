"""The gate's free tiers: the schema, then the conditions. A failed tier stops the rest."""

from interlock.contracts import events as e
from interlock.contracts import expressions, schemas
from interlock.contracts.errors import Failure, InterlockError
from interlock.contracts.ir import IR, UNDO, Effect, End, Evaluator, Step
from interlock.contracts.values import Json

FAILED = "verification_failed"


def pass_value(step: Step, value: Json, reads: expressions.Scope) -> Json:
    """The value as it will be written. Raises `verification_failed`."""
    if isinstance(step, End):
        value = schemas.conform(step.schema, schemas.with_defaults(step.schema, value), FAILED, "output")
        _require(step.checks, {**reads, "output": value}, "acceptance check", "acceptance")
    else:
        value = schemas.conform(step.schema, value, FAILED, step.id)
        _require(step.checks, {**reads, "self": value}, "check", f"{step.path}.checks")
    return value


def _require(conditions: dict[str, str], scope: expressions.Scope, noun: str, path: str) -> None:
    """A condition that cannot be evaluated has not passed."""
    failed: dict[str, str] = {}
    for name, condition in conditions.items():
        try:
            if not expressions.holds(condition, scope):
                failed[name] = f"the {noun} {name} failed: {condition}"
        except expressions.ExpressionError as error:
            failed[name] = f"the {noun} {name} failed: {error.message}"
    if failed:
        raise InterlockError(FAILED, "; ".join(failed.values()), path=f"{path}.{next(iter(failed))}")


def judge(ir: IR, event: e.Event) -> e.Result:
    assert isinstance(event, e.Produced | e.Propose | e.Previewed | e.Received)
    step = ir.step(event.step)
    if isinstance(event, e.Received):
        return _confirm(step, event)
    try:
        if isinstance(event, e.Previewed):
            checks = {} if event.step.endswith(UNDO) else step.checks
            scope = {**event.reads, "args": event.args, "preview": event.preview}
            _require(checks, scope, "check", f"{step.path}.checks")
            return e.Cleared(event.step, event.turn, event.hash, event.preview, event.required, tuple(checks))
        if isinstance(event, e.Produced) and event.assessor is not None:
            return _score(step, event, event.assessor)
        return e.Verified(event.step, event.turn, pass_value(step, event.value, event.reads), tuple(step.checks))
    except InterlockError as error:
        candidate = event.preview if isinstance(event, e.Previewed) else event.value
        return e.Failed(event.step, event.turn, error.failure("verify", event.step), candidate=candidate)


def _score(step: Step, event: e.Produced, assessor: int) -> e.Verified:
    evaluator = step.assessors[assessor]
    assert isinstance(evaluator, Evaluator)
    path = f"{step.path}.checks.{evaluator.name}"
    score = event.value.get("score") if isinstance(event.value, dict) else event.value
    if not isinstance(score, int | float):
        raise InterlockError("tool_error", f"{evaluator.use.capability} did not return a score", path=path)
    if score < evaluator.minimum:
        message = f"the check {evaluator.name} failed: it scored {score:g}, and needs {evaluator.minimum:g}"
        raise InterlockError(FAILED, message, path=path)
    return e.Verified(event.step, event.turn, score, (evaluator.name,))


def _confirm(step: Step, event: e.Received) -> e.Confirmed:
    assert isinstance(step, Effect)
    receipt = event.receipt
    failure: Failure | None = None
    if event.step.endswith(UNDO):
        return e.Confirmed(event.step, event.turn, receipt)
    try:
        receipt = schemas.conform(step.schema, receipt, FAILED, step.id)
        _require(
            step.confirm, {**event.reads, "args": event.args, "self": receipt}, "confirmation", f"{step.path}.confirm"
        )
    except InterlockError as error:
        failure = error.failure("verify", event.step)
    return e.Confirmed(event.step, event.turn, receipt, event.reused, tuple(step.confirm), failure)
