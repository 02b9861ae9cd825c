"""Checks an approver's change to an effect's arguments. A change that is refused leaves the task open."""

from interlock.contracts import events as e
from interlock.contracts.cel import expressions, notes
from interlock.contracts.errors import InterlockError, did_you_mean, path_text
from interlock.contracts.ir import IR, Effect
from interlock.contracts.json_schema import schemas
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
    args = schemas.conform(effect.approval.arguments, task.args | changes, "invalid_input", "args")
    for path, reason in schemas.violations(effect.approval.arguments, args, assert_formats=True):
        if path and path[0] in changes:
            where = path_text(path)
            raise InterlockError("invalid_input", f"the new {where} does not fit: {reason}", path=where)
    if args == task.args:
        raise InterlockError("invalid_input", "the amendment changes nothing; approve the task instead")
    thread = state.threads[step.thread]
    scope = {name: state.read(ir, thread, name, now) for name in effect.reads}
    before = {"args": step.amendment.original if step.amendment else task.args, "preview": task.preview}
    for name in changes:
        _require(bounds[name], scope | before | {"self": args[name]}, f"the new {name} is out of bounds", name)
    for name, check in effect.checks.items():
        if "preview" not in expressions.names_in(check):
            _require(check, scope | {"args": args}, f"the amendment fails the check {name}", None)
    try:
        require_scope(effect.use, args)
    except InterlockError as error:
        raise InterlockError("invalid_input", error.message) from None


def _require(condition: str, scope: expressions.Scope, refusal: str, path: str | None) -> None:
    try:
        reason = None if expressions.holds(condition, scope) else notes.written(condition)
    except expressions.ExpressionError as error:
        reason = error.message
    if reason:
        raise InterlockError("invalid_input", f"{refusal}: {reason}", path=path)
