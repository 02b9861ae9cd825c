"""The checkers of what is sent to the provider: its amount, its approvals, and how much of it at once."""

from interlock.contracts import events as e
from tests.simulation.composed.people import AMOUNT
from tests.simulation.composed.programs import ESCALATED_ROLE
from tests.simulation.provider import MOST_SKEW_S
from tests.simulation.violation import Violation


def payments_are_as_approved(case):
    for request in case.requests:
        if request.undoes is None and (reason := _why_not_pay(case, request)):
            yield Violation("unauthorized", f"{case.run} {request.step} sent {request.args}, but {reason}")


def _why_not_pay(case, request):
    amount, tasks = request.args["amount"], case.story.state.tasks
    if not 0 < amount <= AMOUNT:
        return "that is out of bounds"
    if request.preview is None or request.preview["total"] > request.policy.denied_over:
        return f"its preview was {request.preview}"
    earlier = [(at, each) for at, each in case.timed(e.TaskDecided | e.Reopened) if at <= request.sent_at]
    amendments, standing, approvals = [], [], []
    for at, each in earlier:
        if isinstance(each, e.Reopened):
            # Only a step that had failed starts again from the spec's arguments.
            standing = []
        elif tasks[each.task].step == request.step and each.verdict == "amended":
            amendments, standing, approvals = [*amendments, each], [*standing, each], []
        elif tasks[each.task].step == request.step and each.verdict == "approved":
            approvals.append((at, each))
    if amount not in (amendments[-1].value["amount"] if amendments else AMOUNT, None if standing else AMOUNT):
        return f"its amendments were {[each.value for each in amendments]}"
    totals = [request.preview["total"], *(tasks[each.task].preview["total"] for each in standing)]
    needs = {need: set() for total in totals for need in request.policy.needs(total)}
    step = case.program.step(request.step)
    own = [(step.need, set())] if step.need else []
    for at, approval in approvals:
        task, roles = tasks[approval.task], request.policy.roles_of(approval.principal)
        if (task.kind, task.args, task.preview) != ("approval", request.args, request.preview):
            continue
        for need, people in (*needs.items(), *own):
            people.update([approval.principal] if need.role in roles and need.role in task.roles else [])
        # The spec's escalation adds a role to the spec's approval, and never to policy's.
        is_escalated = step.after_s and at >= case.first_asked_at(request.step) + step.after_s - 2 * MOST_SKEW_S
        if own and is_escalated and ESCALATED_ROLE in roles:
            own[0][1].add(approval.principal)
    for need, people in (*needs.items(), *own):
        if len(people) < need.count:
            return f"it needed {need} since its last amendment, and has {sorted(people)}"
    return None


def undos_name_a_payment(case):
    for request in (each for each in case.requests if each.undoes is not None):
        paid = case.provider.effects(request.capability, request.key)
        if [(each.receipt, each.args) for each in paid] != [(request.undoes, request.args)]:
            yield Violation("unauthorized", f"{case.run} {request.step} sent {request.args} for {request.undoes}")


def throttles_hold(provider):
    """Counts, as each request arrives, those that the provider is still working on."""
    for number, request in enumerate(provider.requests):
        running = [each for each in provider.requests[:number] if each.landed_at > request.sent_at]
        if (limit := request.policy.concurrency) and len(running) >= limit:
            others = ", ".join(f"{each.run} {each.step}" for each in running)
            yield Violation("overlap", f"{request.run} {request.step} was sent during {others}")


RULES = (payments_are_as_approved, undos_name_a_payment)
