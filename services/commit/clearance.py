"""Whether exactly this mutation may be sent now: its hash, policy, and the approvals that it carries. Pure."""

from interlock.contracts import events as e
from interlock.contracts import policy, quorum
from interlock.contracts.ir import UNDO
from interlock.contracts.settings import Settings
from interlock.contracts.values import Json, canonical_digest
from interlock.services.commit.protocol import Clearance, Order


def mutation_hash(order: Order, preview: Json) -> str:
    mutation = order.command.mutation
    return canonical_digest(
        {"capability": mutation.capability, "key": mutation.key, "args": order.args, "preview": preview}
    )


def clear(settings: Settings, order: Order, facts: dict[str, Json], preview: Json) -> Clearance:
    command, mutation = order.command, order.command.mutation
    ruling = policy.rule_on(
        settings, mutation.principal, mutation.capability, facts | {"preview": preview}, mutates=True, tool=order.tool
    )
    if ruling.denial:
        return Clearance(refusal=order.failure("policy_denied", ruling.denial))
    digest = mutation_hash(order, preview)
    # Whoever approved an effect approved it with its `rollback`, so an undo needs no approval of its own.
    required = () if command.step.endswith(UNDO) else ruling.required
    if not isinstance(command, e.Apply):
        return Clearance(digest, preview, required)
    valid = [
        grant
        for grant in command.grants
        if grant.hash == digest
        and grant.principal != mutation.principal
        and set(grant.roles) & set(settings.roles_of(grant.principal))
    ]
    approved = quorum.first_shortfall((*required, *command.required), valid) is None
    void = tuple(grant.name for grant in command.grants if grant not in valid)
    return Clearance(digest, preview, required, approved=approved, void=void)
