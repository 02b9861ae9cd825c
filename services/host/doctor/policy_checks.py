"""`doctor`'s checks of the policy. They find rules that nobody can satisfy, or that are weaker than they look."""

from collections.abc import Iterator
from itertools import combinations

from interlock.contracts import policy
from interlock.contracts.settings import Rule, Settings

# A warning's message, and the advice on how to fix it.
Concern = tuple[str, str]


def policy_warnings(settings: Settings) -> Iterator[Concern]:
    approving = [rule for rule in settings.policy if rule.approvers]
    for rule in approving:
        yield from _too_few_approvers(settings, rule)
        yield from _nobody_to_escalate_to(settings, rule)
    for first, second in combinations(approving, 2):
        yield from _one_person_for_both(settings, first, second)
    for rule in settings.policy:
        yield from _trusted_name(rule)


def _too_few_approvers(settings: Settings, rule: Rule) -> Iterator[Concern]:
    if settings.provider_roles.intersection(rule.approvers):
        return
    people = settings.holders_of(rule.approvers)
    if not people:
        yield f"nobody can approve for the rule {rule.name}", f"give a principal the role {rule.approvers[0]}"
    elif len(people) < rule.count:
        yield (
            f"the rule {rule.name} needs {rule.count} different people, and only {len(people)} can approve",
            f"give more principals the role {rule.approvers[0]}",
        )


def _nobody_to_escalate_to(settings: Settings, rule: Rule) -> Iterator[Concern]:
    if rule.escalate and (role := rule.escalate.role) not in settings.known_roles:
        yield f"the rule {rule.name} escalates to {role}, a role that nobody has", f"give a principal the role {role}"


def _ever_approving(settings: Settings, rule: Rule) -> set[str]:
    """The principals who can approve for the rule, before or after its task is escalated."""
    return settings.holders_of([*rule.approvers, *([rule.escalate.role] if rule.escalate else ())])


def _one_person_for_both(settings: Settings, first: Rule, second: Rule) -> Iterator[Concern]:
    """Warns if two rules cover the same effect, and one person can satisfy both or they have too few approvers."""
    if not (_share_a_capability(first, second) and _share_a_submitter(settings, first, second)):
        return
    people, others = settings.holders_of(first.approvers), settings.holders_of(second.approvers)
    if first.separate or second.separate:
        is_countable = settings.provider_roles.isdisjoint((*first.approvers, *second.approvers))
        if is_countable and people and others and len(people | others) < first.count + second.count:
            yield (
                f"the rules {first.name} and {second.name} need {first.count + second.count} different people "
                f"together, and only {len(people | others)} can approve",
                "give their roles to more principals",
            )
    elif first.count == second.count == 1 and (
        both := _ever_approving(settings, first) & _ever_approving(settings, second)
    ):
        yield (
            f"{min(both)} alone can satisfy both of the rules {first.name} and {second.name}",
            "for two people, give one of the rules `separate: true` or `count: 2`",
        )


def _share_a_capability(first: Rule, second: Rule) -> bool:
    return any(
        policy.matches(pattern, other.require_approval)
        for one, other in ((first, second), (second, first))
        for pattern in one.require_approval
    )


def _share_a_submitter(settings: Settings, first: Rule, second: Rule) -> bool:
    if first.roles is None or second.roles is None:
        return True
    return bool(settings.holders_of(first.roles) & settings.holders_of(second.roles))


def _trusted_name(rule: Rule) -> Iterator[Concern]:
    """Warns if a rule trusts a workflow's name alone, or `published` alone. Any submitter can satisfy such a rule."""
    if "workflow" in rule.reads and "published" not in rule.reads:
        yield (
            f"the rule {rule.name} trusts a workflow's bare name, which anyone can use until it is published",
            "publish the workflow, and test `workflow == 'NAME' && published` in the rule",
        )
    elif "published" in rule.reads and rule.reads.isdisjoint({"workflow", "workflow_owner"}):
        yield (
            f"the rule {rule.name} trusts any published workflow, and anyone can publish under a new name",
            "test `workflow` or `workflow_owner` in the rule too",
        )
