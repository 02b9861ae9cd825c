"""Runs the gate's checks that need no tool or model: the schema, then the conditions.

It also reads assessors' scores. Pure.
"""

from interlock.contracts import events as e
from interlock.contracts.cel import expressions, ir_version, limits, notes
from interlock.contracts.errors import Failure, InterlockError
from interlock.contracts.ir import Effect, End, Evaluator, Judge, Step
from interlock.contracts.json_schema import schemas
from interlock.contracts.program import PreparedStep, Program
from interlock.contracts.prompts import JUDGE_SCHEMA
from interlock.contracts.step_ref import StepRef
from interlock.contracts.values import Json
from interlock.services.verify import answers
from interlock.services.verify.answers import FAILED


def pass_value(prepared: PreparedStep, value: Json, reads: expressions.Scope) -> Json:
    """Returns the value as it will be written. Raises `verification_failed` if its schema or a condition refuses it."""
    if isinstance(step := prepared.definition, End):
        value = prepared.fitted(value, FAILED, "output")
        _require(step.checks, {**reads, "output": value}, "acceptance check", "acceptance")
    else:
        value = prepared.fitted(value, FAILED, step.id)
        _require(step.checks, {**reads, "self": value}, "check", f"{step.path}.checks")
    return value


def _require(conditions: dict[str, str], scope: expressions.Scope, noun: str, path: str) -> None:
    """Raises `verification_failed` unless every condition holds. A condition that cannot be evaluated fails.

    One that is too costly says nothing of the value, and raises `expression_error`.
    """
    failed: dict[str, str] = {}
    for name, condition in conditions.items():
        try:
            if not expressions.holds(condition, scope):
                failed[name] = f"the {noun} {name} failed: {notes.written(condition)}"
        except expressions.TooCostly as error:
            raise InterlockError(error.code, f"the {noun} {name}: {error.message}", path=f"{path}.{name}") from None
        except expressions.ExpressionError as error:
            failed[name] = f"the {noun} {name} failed: {error.message}"
    if failed:
        raise InterlockError(FAILED, "; ".join(failed.values()), path=f"{path}.{next(iter(failed))}")


def judge(program: Program, event: e.Event) -> e.Result:
    """Runs the gate on a report or a proposal, and returns the result for the plan stage."""
    assert isinstance(event, (e.Produced, e.Replied, e.Propose, e.Previewed, e.ReceiptReceived))
    step = program.step(event.step)
    with ir_version.evaluating_as(program.ir.version), limits.Budget():
        if isinstance(event, e.ReceiptReceived):
            return _check_receipt(step, event)
        return _check_reply(step, event) if isinstance(event, e.Replied) else _check_value(step, event)


def _check_value(prepared: PreparedStep, event: e.Produced | e.Propose | e.Previewed) -> e.Result:
    step = prepared.definition
    try:
        if isinstance(event, e.Previewed):
            checks = {} if StepRef.parse(event.step).is_undo else step.checks
            scope = {**event.reads, "args": event.args, "preview": event.preview}
            _require(checks, scope, "check", f"{step.path}.checks")
            completed = event.args if event.defaulted else None
            return e.PreviewVerified(
                event.step, event.turn, event.hash, event.preview, event.required, tuple(checks), completed
            )
        if isinstance(event, e.Produced) and event.assessor is not None:
            return _score(step, event, event.assessor, event.value)
        value = pass_value(prepared, event.value, event.reads)
        is_stated = step.assessors and step.asks_confidence and isinstance(event, e.Produced)
        confidence = _stated_confidence(value) if is_stated else None
        return e.Verified(event.step, event.turn, value, prepared.check_names, confidence)
    except InterlockError as error:
        candidate = event.preview if isinstance(event, e.Previewed) else event.value
        return e.Failed(event.step, event.turn, error.failure("verify", event.step), candidate=candidate)


def _stated_confidence(result: Json) -> float:
    """Returns the `confidence` field of a tool's result, or 0 if there is no such number."""
    stated = result.get("confidence") if isinstance(result, dict) else None
    return float(stated) if isinstance(stated, int | float) else 0.0


def _check_reply(prepared: PreparedStep, reply: e.Replied) -> e.Result:
    step = prepared.definition
    candidate: Json = reply.text
    try:
        if reply.assessor is not None:
            return _score(step, reply, reply.assessor, _verdict(reply))
        answers.require_finished(reply)
        if reply.calls:
            return e.ToolsRequested(reply.step, reply.turn, reply.text, reply.calls, reply.reasoning)
        candidate, confidence = answers.answer_in(reply.text, step.schema, step.asks_confidence)
        value = pass_value(prepared, candidate, reply.reads)
        return e.Verified(reply.step, reply.turn, value, prepared.check_names, confidence)
    except InterlockError as error:
        return e.Failed(reply.step, reply.turn, error.failure("verify", reply.step), candidate=candidate)


def _verdict(reply: e.Replied) -> Json:
    """Parses a judge's reply. An unreadable reply says nothing about the candidate, so the judge is retried."""
    try:
        answers.require_finished(reply)
        lenient = JUDGE_SCHEMA | {"required": ["score"], "additionalProperties": True}
        return schemas.conform(lenient, answers.one_object(reply.text), FAILED, "verdict")
    except InterlockError as error:
        raise InterlockError("transient_tool_error", f"the judge gave no score: {error.message}") from None


def _score(step: Step, event: e.Report, assessor: int, result: Json) -> e.Verified:
    check = step.assessors[assessor]
    assert isinstance(check, Evaluator | Judge)
    path = f"{step.path}.checks.{check.name}"
    score, reason = (result.get("score"), result.get("reason")) if isinstance(result, dict) else (result, None)
    if not isinstance(score, int | float):
        raise InterlockError("tool_error", f"the check {check.name} was given no score", path=path)
    if score < check.minimum:
        message = f"the check {check.name} failed: it scored {score:g}, and needs {check.minimum:g}"
        raise InterlockError(FAILED, message + (f" ({reason!s:.1000})" if reason else ""), path=path)
    return e.Verified(event.step, event.turn, score, (check.name,))


def _check_receipt(prepared: PreparedStep, event: e.ReceiptReceived) -> e.ReceiptVerified:
    step = prepared.definition
    assert isinstance(step, Effect)
    receipt = event.receipt
    failure: Failure | None = None
    if StepRef.parse(event.step).is_undo:
        return e.ReceiptVerified(event.step, event.turn, receipt)
    try:
        if event.inexact:
            raise InterlockError(FAILED, f"the receipt could not be stored exactly: {event.inexact}")
        receipt = prepared.fitted(receipt, FAILED, step.id)
        scope = {**event.reads, "args": event.args, "self": receipt}
        _require(step.confirm, scope, "confirmation", f"{step.path}.confirm")
    except InterlockError as error:
        failure = error.failure("verify", event.step)
    return e.ReceiptVerified(event.step, event.turn, receipt, event.reused, tuple(step.confirm), failure)
