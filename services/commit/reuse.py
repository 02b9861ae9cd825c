"""Whether a run may take the receipt of an effect that another principal's run applied. Pure."""

from interlock.contracts import policy, visibility
from interlock.contracts.errors import Failure
from interlock.contracts.ledger_entries import Started
from interlock.contracts.settings import Settings
from interlock.contracts.values import Json
from interlock.journal.run import views
from interlock.journal.run.state import RunState
from interlock.services.commit.moves import EffectRequest


def refusal(
    settings: Settings, request: EffectRequest, facts: dict[str, Json], attempt: Started, by: RunState
) -> Failure | None:
    """Rule 13: returns why the request may not reuse the receipt of `attempt`, or None if it may.

    `by` is the run that applied the attempt.
    """
    mutation, run = request.command.mutation, views.summary(by)
    if run.principal == mutation.principal:
        return None
    facts = facts | {"key_owner": run.principal, "preview": attempt.preview}
    if denial := policy.rule_on(
        settings, mutation.principal, mutation.capability, facts, mutates=True, tool=request.tool
    ).denial:
        return request.failure(
            "policy_denied", f"the key {mutation.key!r} has been applied by another run, and {denial}"
        )
    roles = settings.roles_of(mutation.principal)
    if by.inbox.key and not visibility.may_see(mutation.principal, roles, run):
        return request.failure(
            "effect_conflict",
            f"the key {mutation.key!r} has been applied by an encrypted run that {mutation.principal} may not see, "
            "so its receipt cannot be reused",
        )
    return None
