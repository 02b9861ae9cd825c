"""The calls pass checks each `workflow` step against the workflow that it calls.

The other passes check that workflow's own steps, with the arguments that this call gives them.
"""

from collections.abc import Iterator

from msgspec.structs import replace

from interlock.contracts import spec as s
from interlock.contracts.errors import Diagnostic, ErrorCode, did_you_mean
from interlock.contracts.json_schema import schemas, subschemas
from interlock.contracts.positions import Finding
from interlock.services.check.analysis import Analysis, Facts
from interlock.services.check.passes.schema import fit

CODE: ErrorCode = "invalid_spec"
_NOT_FOR_CALLS = {
    "timeout": "put the call in a `try` with `interrupt: {after: ...}`",
    "retry": "give `retry` to the steps of the called workflow",
}
_OWN_ERRORS = ("verification_failed", "expression_error")


def findings(analysis: Analysis) -> Iterator[Finding]:
    for path, facts in analysis.facts.items():
        if not isinstance(step := facts.step, s.WorkflowStep):
            continue
        for key in sorted(_NOT_FOR_CALLS.keys() & step.model_fields_set):
            yield Finding(CODE, f"a call of a workflow takes no {key}", (*path, key), _NOT_FOR_CALLS[key], on_key=True)
        for code, action in step.on_error.items():
            if action == "escalate" and code not in _OWN_ERRORS:
                message = f"a call cannot escalate a {code} from inside {step.workflow}"
                yield Finding(CODE, message, (*path, "on_error", code), f"say it in the `on_error` of {step.workflow}")
        if facts.unlinked and not facts.unlinked.within:
            yield Finding("invalid_graph", facts.unlinked.message, (*path, "workflow"), facts.unlinked.hint)
        if facts.callee:
            yield from _arguments(facts, step, facts.callee)
            yield from _budget(analysis, facts, facts.callee.spec)


def errors_within(analysis: Analysis) -> Iterator[Diagnostic]:
    """Yields the errors of the called workflows that are too broken to analyse."""
    for facts in analysis.facts.values():
        if facts.unlinked:
            call = analysis.full_id(facts.name)
            yield from (replace(each, file=facts.unlinked.file, call=call) for each in facts.unlinked.within)


def _arguments(facts: Facts, step: s.WorkflowStep, callee: Analysis) -> Iterator[Finding]:
    inputs, path = callee.spec.inputs, (*facts.path, "with")
    if ("inputs",) in callee.structure.broken:
        return
    unknown = [name for name in step.with_ if name not in inputs and name not in callee.structure.maybe_defined]
    for name in unknown:
        hint = did_you_mean(name, inputs) or f"its inputs are: {', '.join(inputs) or 'none'}"
        yield Finding(CODE, f"{step.workflow} has no input {name!r}", (*path, name), hint, on_key=True)
    for name, declared in inputs.items():
        schema = declared.schema_
        if schema is not None and schemas.schema_problem(schema):
            continue
        if name in step.with_:
            words = f"the input {name} of {step.workflow}"
            yield from fit(step.with_[name], facts.shapes[f"with.{name}"], schema, (*path, name), words, True)
        elif not subschemas.defaults(schema, schema) and not did_you_mean(name, unknown):
            where = path if step.with_ else (*facts.path, "workflow")
            yield Finding(CODE, f"{step.workflow} needs the input {name!r}", where, "add it to `with`")


def _budget(analysis: Analysis, facts: Facts, callee: s.Spec) -> Iterator[Finding]:
    """Warns of a limit in the called workflow's budget, if the run's own budget has no limit of that kind."""
    run = analysis.lineage()[0].spec
    for name, limit in callee.telemetry.budget:
        own = getattr(run.telemetry.budget, name)
        if limit is not None and own is None:
            message = f"the {name} budget of {callee.workflow} does not apply when it is called"
            hint = f"a run has one budget: set `telemetry.budget.{name}` in {run.workflow}"
            yield Finding(CODE, message, (*facts.path, "workflow"), hint, "warning")
