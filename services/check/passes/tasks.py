"""The tasks pass checks the options of approvals and questions: what may be amended, and when to escalate."""

from collections.abc import Iterator

from interlock.contracts import spec as s
from interlock.contracts.cel import syntax
from interlock.contracts.errors import FieldPath, did_you_mean
from interlock.contracts.positions import Finding
from interlock.contracts.types import from_schema
from interlock.services.check.analysis import Analysis, Facts


def findings(analysis: Analysis, approved: set[str]) -> Iterator[Finding]:
    """`approved` names the capabilities for which policy may require approval."""
    for facts in analysis.with_proposable():
        path = facts.path
        if isinstance(step := facts.step, s.AskStep):
            yield from _timers(step.ask, (*path, "ask"))
        for name, check in step.checks.items() if isinstance(step, s.ValueStep) else ():
            if isinstance(check, s.HumanCheck):
                yield from _timers(check.ask, (*path, "checks", name, "ask"))
        if isinstance(step, s.EffectStep) and step.approval:
            yield from _timers(step.approval, (*path, "approval"))
            yield from _amend(analysis, facts, step, step.approval)
            if step.approval.role is None and step.effect not in approved:
                message = f"nobody will be asked: this approval has no role, and no rule wants one for {step.effect}"
                yield Finding("invalid_spec", message, (*path, "approval"), "add 'role'", "warning", on_key=True)


def _timers(task: s.Approval | s.Question, path: FieldPath) -> Iterator[Finding]:
    if task.expires and task.escalate and task.escalate.after >= task.expires:
        hint = "make it shorter than `expires`"
        yield Finding("invalid_spec", "the task expires before it is escalated", (*path, "escalate", "after"), hint)
    if task.expires and task.remind and task.remind >= task.expires:
        message = "the task expires before its first reminder"
        yield Finding("invalid_spec", message, (*path, "remind"), "make it shorter than `expires`", "warning")
    if task.escalate and task.escalate.role == task.role:
        message = f"the task is already for {task.role}, so escalating adds nobody"
        yield Finding("invalid_spec", message, (*path, "escalate", "role"), "name another role", "warning")


def _amend(analysis: Analysis, facts: Facts, step: s.EffectStep, approval: s.Approval) -> Iterator[Finding]:
    tool = analysis.catalog.get(step.effect)
    known = {*step.with_, *(from_schema.shape_of(tool.arguments).fields if tool else ())}
    for name in approval.amend:
        path = (*facts.path, "approval", "amend", name)
        tree = next(reading.tree for reading in facts.readings if reading.path == path)
        if tool and name not in known:
            hint = did_you_mean(name, known) or "name one of the keys of `with`"
            yield Finding("invalid_spec", f"{step.id} has no argument {name!r}", path, hint, on_key=True)
        elif tree and tree.kind != "constant" and "self" not in syntax.free_names(tree):
            message = f"this bound does not read the new {name}, so it allows any value or none"
            hint = f"the new value is `self`, as in self <= args.{name}"
            yield Finding("invalid_spec", message, path, hint, "warning")
