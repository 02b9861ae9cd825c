"""Decides whether a mutation may be sent now, from its hash, policy, and the approvals in its command. Pure."""

from interlock.contracts import events as e
from interlock.contracts import policy, quorum
from interlock.contracts.settings import Settings
from interlock.contracts.step_ref import StepRef
from interlock.contracts.values import Json, canonical_digest
from interlock.services.commit.moves import Clearance, EffectRequest


def mutation_hash(request: EffectRequest, preview: Json) -> str:
    """The hash that an approval names. It covers the capability, the key, the arguments and the preview."""
    mutation = request.command.mutation
    return canonical_digest(
        {"capability": mutation.capability, "key": mutation.key, "args": request.args, "preview": preview}
    )


def clear(
    settings: Settings, permission: policy.Permission, request: EffectRequest, facts: dict[str, Json], preview: Json
) -> Clearance:
    """Asks policy about a fresh preview. For an `Apply`, it also counts the approvals that are still valid."""
    command, mutation = request.command, request.command.mutation
    ruling = permission.rule_on(facts | {"preview": preview})
    if ruling.denial:
        return Clearance(refusal=request.failure("policy_denied", ruling.denial))
    digest = mutation_hash(request, preview)
    # Whoever approved an effect approved it with its `rollback`, so an undo needs no approval of its own.
    required = () if StepRef.parse(command.step).is_undo else ruling.required
    if not isinstance(command, e.Apply):
        return Clearance(digest, preview, required)
    valid = [
        grant
        for grant in command.grants
        if grant.hash == digest
        and grant.principal != mutation.principal
        and set([grant.escalated_to] if grant.escalated_to else grant.roles) & set(settings.roles_of(grant.principal))
    ]
    approved = quorum.first_shortfall((*required, *command.required), valid) is None
    void = tuple(grant.name for grant in command.grants if grant not in valid)
    return Clearance(digest, preview, required, approved=approved, void=void)
