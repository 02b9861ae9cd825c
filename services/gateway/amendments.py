"""Checks an approver's change to an effect's arguments. A change that is refused leaves the task open."""

from collections.abc import Iterator

from interlock.contracts import events as e
from interlock.contracts.cel import expressions, notes
from interlock.contracts.errors import Diagnostic, FieldPath, InterlockError, did_you_mean, path_text
from interlock.contracts.ir import IR, Effect
from interlock.contracts.json_schema import formats, schemas
from interlock.contracts.values import Json
from interlock.journal.run.state import RunState
from interlock.services.plan.commands import require_scope


def require_allowed(state: RunState, ir: IR, task: e.TaskOpened, changes: dict[str, Json], now: float) -> None:
    """Raises unless the changes fit the spec's bounds, the tool's schema, the capability's scope and the step's checks.

    The checks that need a new preview, and policy, are applied once the plan stage has asked for that preview.
    """
    step, effect = state.steps[task.step], ir.step(task.step)
    assert isinstance(effect, Effect) and effect.approval
    bounds = effect.approval.amend
    if step.doubt:
        raise InterlockError("conflict", "an earlier attempt may have been applied, so the arguments cannot change")
    for name in changes.keys() - bounds.keys():
        hint = did_you_mean(name, bounds) or f"the spec allows: {', '.join(bounds)}"
        raise InterlockError("invalid_input", f"the argument {name!r:.80} cannot be amended; {hint}", path=name[:80])
    schema = effect.approval.arguments
    refusals = dict(_misfits(schema, task.args | changes, changes)) if isinstance(schema, dict) else {}
    fitting = {name: new for name, new in changes.items() if not any(path[0] == name for path in refusals)}
    args = schemas.conform(schema, task.args | fitting, "invalid_input", "args")
    if args == task.args and not refusals:
        raise InterlockError("invalid_input", "the amendment changes nothing; approve the task instead")
    thread = state.threads[step.thread]
    scope = {name: state.read(ir, thread, name, now) for name in effect.reads}
    before = {"args": step.amendment.original if step.amendment else task.args, "preview": task.preview}
    for name in fitting:
        if reason := _why_not(bounds[name], scope | before | {"self": args[name]}):
            refusals[name,] = f"the new {name} is out of bounds: {reason}"
    _refuse([(path_text(path), message) for path, message in refusals.items()])
    _refuse(
        [
            (None, f"the amendment fails the check {name}: {reason}")
            for name, check in effect.checks.items()
            if "preview" not in expressions.names_in(check) and (reason := _why_not(check, scope | {"args": args}))
        ]
    )
    try:
        require_scope(effect.use, args)
    except InterlockError as error:
        raise InterlockError("invalid_input", error.message) from None


def _misfits(schema: Json, args: dict[str, Json], changes: dict[str, Json]) -> Iterator[tuple[FieldPath, str]]:
    """Yields the path and the refusal of each changed value that does not fit the tool's schema."""
    for path, reason in schemas.violations(schema, args, assert_formats=True):
        if path and path[0] in changes:
            yield path, f"the new {path_text(path)} does not fit: {_as_decimal(schema, path, args) or reason}"


def _as_decimal(schema: Json, path: FieldPath, args: dict[str, Json]) -> str | None:
    """Says why text is not the decimal that an argument takes. The schema itself says only that no alternative fits."""
    declared = schema.get("properties", {}).get(path[0])
    if len(path) > 1 or not isinstance(value := args[str(path[0])], str) or not isinstance(declared, dict):
        return None
    options = (each for each in declared.get("anyOf", ()) if isinstance(each, dict) and "$ref" not in each)
    decimal = next((each for each in options if each.get("format") == formats.DECIMAL), {})
    return next((reason for _, reason in schemas.violations(decimal, value, assert_formats=True)), None)


def _why_not(condition: str, scope: expressions.Scope) -> str | None:
    try:
        return None if expressions.holds(condition, scope) else notes.written(condition)
    except expressions.ExpressionError as error:
        return error.message


def _refuse(refusals: list[tuple[str | None, str]]) -> None:
    """Raises one error for all the refusals. If there are several, each is also a diagnostic with its own path."""
    if refusals:
        each = [Diagnostic(code="invalid_input", message=message, path=path) for path, message in refusals]
        message = "; ".join(message for _, message in refusals)
        raise InterlockError("invalid_input", message, path=refusals[0][0], diagnostics=each if each[1:] else ())
