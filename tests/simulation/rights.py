"""The checkers of who may approve, close an attempt, take a receipt and undo.

Each act is judged by the policy of the worker that did it, since workers learn of a change at different moments.
"""

from itertools import combinations, product

from interlock.contracts import events as e
from interlock.contracts import ledger_entries
from interlock.contracts.step_ref import StepRef
from tests.simulation import workloads
from tests.simulation.violation import Violation


def nothing_unauthorized(provider, people):
    for request in provider.requests:
        if reason := (_why_not_undo if request.undoes is not None else _why_not_pay)(request, provider, people):
            yield Violation("unauthorized", f"{request.run} {request.step} sent {request.args}, but {reason}")


def _why_not_pay(request, provider, people):
    job, policy = people.runs[request.run], request.policy
    if request.args != {"amount": job.amount}:
        return "its run asked for something else"
    if request.preview is None:
        return "it took no preview first"
    total = request.preview["total"]
    if total > policy.denied_over or total == workloads.FAILS_ITS_CHECK:
        return f"a total of {total} is against policy or fails its check"
    if policy.barred == (job.submitter, request.key):
        return f"{job.submitter} may not use the key {request.key}"
    needs = [*policy.needs(total), *filter(None, [workloads.NEEDS.get(StepRef.parse(request.step).id)])]
    approvers = {need.role: _approvers(request, need.role, people) for need in needs}
    return None if _can_be_met(needs, approvers) else f"it needed {needs}, and was approved by {approvers}"


def _approvers(request, role, people):
    """The people who approved exactly this payment in that role, and still have the role."""
    shown = (request.run, request.step, request.key, request.args, request.preview)
    given = {
        act.principal
        for act in people.taken("approve", request.sent_at)
        if act.task.kind == "approval" and role in act.task.roles
        if (act.run, act.task.step, act.task.key, act.task.args, act.task.preview) == shown
        if role in act.policy.roles_of(act.principal) and role in request.policy.roles_of(act.principal)
    }
    return sorted(given - {people.runs[request.run].submitter})


def _can_be_met(needs, approvers):
    """Whether the approvers meet the needs. It tries every assignment, independently of the product's count."""
    for groups in product(*(combinations(approvers[need.role], need.count) for need in needs)):
        pairs = combinations(zip(needs, groups, strict=True), 2)
        if all(
            set(ours).isdisjoint(theirs) for (one, ours), (other, theirs) in pairs if one.separate or other.separate
        ):
            return True
    return False


def _why_not_undo(request, provider, people):
    paid = [each for each in provider.effects(request.capability, request.key) if each.receipt == request.undoes]
    if not paid or paid[0].took_effect_at > request.sent_at:
        return "there was no such payment to undo"
    asked = any(act.run == request.run and act.body.get("rollback") for act in people.taken("cancel", request.sent_at))
    return None if asked or people.runs[request.run].shape == "undo" else "nobody asked for a rollback"


def is_overruled(undo, people):
    """Whether an operator had let this undo go ahead in spite of a reuse."""
    return any(
        act.run == undo.run and act.body.get("overrule_reuse") and "operator" in act.policy.roles_of(act.principal)
        for act in people.taken("cancel", undo.sent_at)
    )


def void_approvals_are_asked_again(story):
    for outdated, apply in product(story.events(e.Outdated), story.events(e.Apply)):
        if apply.step == outdated.step and apply.turn > outdated.turn:
            for name in (grant.name for grant in apply.grants if grant.name in outdated.void):
                yield Violation("not asked", f"{story.run} offered the void approval {name} again")


def only_the_entitled_close(provider, people, story, stored_at):
    """Checks that each ledger outcome came from someone entitled, as the provider's or people's records show."""
    for message in story.entries:
        if isinstance(entry := message.event, ledger_entries.Applied | ledger_entries.FoundNotApplied):
            at = stored_at[message.record.sequence]
            for attempt in entry.attempts:
                run, step, _ = attempt.split("/")
                if entry.witness == "person":
                    entitled = _was_resolved(run, step, entry, people.taken("resolve", at), people.runs[run])
                else:
                    entitled = run == story.run and _was_witnessed(run, step, entry, provider, at)
                if not entitled:
                    yield Violation("trespass", f"{story.run} closed {attempt} by a {entry.witness} with no right to")


def _was_resolved(run, step, entry, resolutions, job):
    role = workloads.escalation_role(job.shape)
    for act in resolutions:
        roles, own_task = act.policy.roles_of(act.principal), (act.run, act.task.step) == (run, step)
        entitled = "operator" in roles or (own_task and (role in roles if role else act.principal == job.submitter))
        if entitled and act.body.get("receipt") == getattr(entry, "receipt", None):
            return True
    return False


def _was_witnessed(run, step, entry, provider, at):
    if entry.witness == "lookup":
        return any((each.run, each.step) == (run, step) and each.at <= at for each in provider.look_ups)
    # A call whose deadline has passed is closed without reaching the provider.
    return isinstance(entry, ledger_entries.FoundNotApplied) or any(
        (each.run, each.step, each.receipt) == (run, step, entry.receipt) for each in provider.requests
    )


def only_its_own_step_resends(provider):
    for paid in (each for each in provider.requests if each.took_effect_at):
        for later in provider.about(paid.capability, paid.key, paid.undoes is not None):
            if later.sent_at > paid.sent_at and (later.run, later.step) != (paid.run, paid.step):
                yield Violation("trespass", f"{later.run} sent {paid.key} again, which {paid.run} had sent")


def receipts_stay_confined(provider, people, story, fleet, stories):
    taker = people.runs[story.run].submitter
    for received in story.events(e.ReceiptReceived | e.ReceiptVerified):
        receipt = received.receipt if isinstance(received, e.ReceiptReceived) else received.value
        for paid in provider.requests:
            if paid.took_effect_at and paid.receipt == receipt and paid.run != story.run:
                reuses = (
                    fleet.broker.written_under[message.record.data]
                    for message in story.entries_for(received.step, story.state.steps[received.step].mutation)
                    if message.envelope.run == story.run and isinstance(message.event, ledger_entries.Reused)
                )
                if not any(_may_reuse(taker, paid.key, stories[paid.run], policy, people, fleet) for policy in reuses):
                    yield Violation("leak", f"{taker}'s run {story.run} was given the receipt of {paid.run}")


def _may_reuse(taker, key, payer, policy, people, fleet):
    job = people.runs[payer.run]
    if policy.barred == (taker, key):
        return False
    if taker == job.submitter:
        return True
    asked = (role for task in payer.events(e.TaskOpened) for role in task.roles)
    sees = not {"operator", "auditor", workloads.escalation_role(job.shape), *asked}.isdisjoint(policy.roles_of(taker))
    return not policy.confined and (sees or not fleet.encrypted)


def only_a_reuse_bars_an_undo(people, story, fleet):
    """An undo may be refused only where some other run could have been given the receipt."""
    amount = people.runs[story.run].amount
    for failed in story.events(e.Failed):
        if StepRef.parse(failed.step).is_undo and failed.failure.code == "effect_conflict":
            key = story.state.steps[failed.step].mutation.key
            takers = (job.submitter for run, job in people.runs.items() if run != story.run and job.amount == amount)
            if not any(
                _may_reuse(taker, key, story, policy, people, fleet)
                for taker, policy in product(takers, fleet.policies)
            ):
                yield Violation("barred", f"{story.run} may not undo {key}, though no one else may reuse it")
