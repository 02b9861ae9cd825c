"""The policy pass applies the policy rules to what is known at compile time. Each call is checked again at run time."""

from collections.abc import Iterator

from interlock.contracts import policy
from interlock.contracts import spec as s
from interlock.contracts.cel import templates
from interlock.contracts.errors import FieldPath, did_you_mean
from interlock.contracts.ir import Requirement
from interlock.contracts.json_schema import schemas
from interlock.contracts.policy_mistakes import mistakes
from interlock.contracts.positions import Finding
from interlock.contracts.settings import Settings
from interlock.contracts.task_options import Escalate
from interlock.services.check.analysis import Analysis, CapabilityUse, Facts


def findings(analysis: Analysis, settings: Settings, principal: str) -> Iterator[Finding]:
    denied: set[tuple[str, str]] = set()
    for facts, usage in analysis.usages():
        tool = analysis.catalog.get(usage.capability)
        # An effect that is used as a read is skipped here, because the effect pass reports that mistake.
        if tool is None or (tool.kind == "effect" and not usage.mutates):
            continue
        known = policy.facts(analysis.lineage()[0].spec.workflow, usage.lowered())
        if not usage.is_chosen and not any("${" in text for _, text in templates.strings_in(usage.template)):
            known["args"] = schemas.with_defaults(tool.arguments, usage.template)
        ruling = policy.rule_on(settings, principal, usage.capability, known, mutates=usage.mutates, tool=tool)
        if ruling.denial and (usage.capability, ruling.denial) not in denied:
            denied.add((usage.capability, ruling.denial))
            hint = "run it --as a principal whom the policy allows, or have the operator change interlock.yaml"
            yield Finding("policy_denied", ruling.denial, usage.path, hint)
        for requirement in ruling.required:
            people = f"{requirement.count} people in " if requirement.count > 1 else ""
            message = f"{facts.name} may wait for approval by {people}{' or '.join(requirement.roles)}"
            rules = " and ".join(requirement.reasons)
            hint = (
                f"the policy rules {rules} ask for it"
                if requirement.reasons[1:]
                else f"the policy rule {rules} asks for it"
            )
            yield Finding("approval_required", message, usage.path, hint, "note")
            yield from _escalation_overruled(facts, usage, requirement)
    for mistake in mistakes(settings, analysis.catalog):
        if use := next((use for _, use in analysis.usages() if use.capability in mistake.unguarded), None):
            yield Finding("policy_denied", mistake.message, use.path, mistake.hint, "warning")
    yield from _too_few_approvers(analysis, settings, principal)
    held = settings.known_roles
    for role, path in _roles(analysis):
        if role not in held:
            hint = did_you_mean(role, held) or "give it to a principal in interlock.yaml"
            message = f"nobody has the role {role!r}, so its tasks would wait"
            yield Finding("policy_denied", message, path, hint, "warning")


def _escalation_overruled(facts: Facts, usage: CapabilityUse, by_policy: Requirement) -> Iterator[Finding]:
    """A spec cannot add a role to an approval that policy requires, so its own `escalate` may get nobody anywhere."""
    own = facts.step.approval if isinstance(facts.step, s.EffectStep) and usage.mutates else None
    added = by_policy.escalate.role if by_policy.escalate else None
    if own and own.escalate and own.role in by_policy.roles and own.escalate.role != added:
        rule = ", ".join(by_policy.reasons)
        message = f"where the rule {rule} applies, {own.escalate.role} cannot stand in for {own.role}"
        hint = "only the operator can widen a rule: ask for `escalate` on that rule in interlock.yaml"
        yield Finding("policy_denied", message, (*facts.path, "approval", "escalate"), hint, "warning")


def _too_few_approvers(analysis: Analysis, settings: Settings, submitter: str) -> Iterator[Finding]:
    for facts in analysis.with_proposable():
        if isinstance(facts.step, s.EffectStep) and (approval := facts.step.approval) and approval.count > 1:
            people = settings.holders_of([approval.role or ""]) - {submitter}
            if 0 < len(people) < approval.count and approval.role not in settings.provider_roles:
                needed = f"{approval.count} people in {approval.role}"
                message = f"{facts.name} needs {needed}, and only {len(people)} can approve"
                hint = "give the role to more principals in interlock.yaml; a run's submitter does not count"
                yield Finding("policy_denied", message, (*facts.path, "approval", "count"), hint, "warning")


def _roles(analysis: Analysis) -> Iterator[tuple[str, FieldPath]]:
    holders: list[tuple[s.Escalation | s.Approval | s.Question | Escalate | None, FieldPath]]
    holders = [(analysis.spec.escalation, ("escalation",))]
    for facts in analysis.with_proposable():
        step, path = facts.step, facts.path
        holders += [(getattr(step, key, None), (*path, key)) for key in ("escalation", "approval", "ask")]
        checks = step.checks.items() if isinstance(step, s.ValueStep) else ()
        human = ((name, each) for name, each in checks if isinstance(each, s.HumanCheck))
        holders += [(each.ask, (*path, "checks", name, "ask")) for name, each in human]
    holders += [(getattr(holder, "escalate", None), (*path, "escalate")) for holder, path in holders]
    return ((holder.role, (*path, "role")) for holder, path in holders if holder and holder.role)
