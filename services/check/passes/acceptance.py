"""The acceptance pass verifies that a spec's checks can tell a good outcome from a bad one."""

from collections.abc import Iterator

from interlock.contracts import spec as s
from interlock.contracts.cel import syntax
from interlock.contracts.errors import ErrorCode
from interlock.contracts.positions import Finding
from interlock.services.check.analysis import Analysis

CODE: ErrorCode = "unverifiable_outcome"


def findings(analysis: Analysis, approved: set[str]) -> Iterator[Finding]:
    """Reports missing and constant checks. `approved` names the capabilities for which policy may require approval."""
    if not analysis.spec.acceptance and ("acceptance",) not in analysis.structure.broken:
        hint = "add, for example, acceptance: {has_status: has(output.status)}"
        message = "the spec has no acceptance check, so no run could be attested as a success"
        yield Finding(CODE, message, ("acceptance",), hint)
    gates = (reading for facts in analysis.with_proposable() for reading in facts.gate_readings)
    for reading in (*analysis.acceptance, *gates):
        if reading.tree and not set(syntax.free_names(reading.tree)) - syntax.BUILT_IN_NAMES:
            subject = "output" if reading.path[0] == "acceptance" else "the value that it guards"
            message = f"the check {reading.path[-1]} reads nothing, so its result is always the same"
            yield Finding(CODE, message, reading.path, f"make it read {subject}")
    for facts in analysis.with_proposable():
        step = facts.step
        if not isinstance(step, s.EffectStep) or step.rollback != "none":
            continue
        if (tool := analysis.catalog.get(step.effect)) and tool.kind != "effect":
            continue
        is_approved = (step.approval and step.approval.role) or step.effect in approved
        if not (step.checks or is_approved or any(each.scopes.get(step.effect) for each in analysis.lineage())):
            message = f"{step.id} is irreversible, and has no check, scope or approval"
            yield Finding(CODE, message, (*facts.path, "effect"), "add a check on args or preview", "warning")
