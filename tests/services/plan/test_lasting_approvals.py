"""Reminders, escalation, amendments, titles and the reason for a denial."""

from decimal import Decimal

import pytest

from interlock.contracts import NotApplied
from interlock.contracts.errors import InterlockError
from tests.support.engine import ALLOW_ALL, PRINCIPALS

DAY_S = 86_400
LARGE = {"name": "large", "require_approval": "bank.pay", "approvers": "finance", "when": "args.amount > 10000"}
ESCALATE = {"after": "2d", "role": "cfo"}


@pytest.fixture
def paid(engine):
    payments = []

    @engine.tools.effect("bank.pay")
    def pay(vendor: str, amount: Decimal) -> Decimal:
        payments.append(amount)
        return amount

    engine.settings["principals"] = PRINCIPALS | {"chief": {"roles": ["cfo"]}, "counsel": {"roles": ["legal"]}}
    return payments


def paying(approval, more=""):
    return f"""
        - id: pay
          effect: bank.pay
          with: {{vendor: acme, amount: "12000.00"}}
          key: k
          rollback: none
          approval: {approval}
          {more}
        - end: ${{pay}}
    """


async def approve(engine, who, task):
    return await (await engine.client(who)).approve(task.id, task.hash)


async def refusal(request):
    with pytest.raises(InterlockError) as raised:
        await request
    return raised.value.code, raised.value.message


async def test_a_task_is_reminded_and_escalated_and_earlier_approvals_stand(engine, paid):
    engine.settings["policy"] = [ALLOW_ALL, LARGE | {"count": 2, "remind": "1d", "escalate": ESCALATE}]
    [task] = (await engine.run(paying('{title: "Pay ${args.amount} to ${args.vendor}"}'))).tasks
    assert (task.title, task.roles, task.reminders) == ("Pay 12000.00 to acme", ("finance",), 0)
    await approve(engine, "boss", task)
    engine.skip(DAY_S + 1)
    await engine.reaches(task.run, lambda run: run.tasks[0].reminders == 1)
    assert (await refusal(approve(engine, "chief", task)))[0] == "forbidden"
    await engine.close()
    engine.skip(5 * DAY_S)
    await (await engine.client()).resume(task.run)
    [same] = (await engine.reaches(task.run, lambda run: run.tasks[0].escalated_to)).tasks
    assert (same.id, same.hash, same.roles, same.reminders) == (task.id, task.hash, ("finance", "cfo"), 2)
    assert [each.id for each in await (await engine.client("chief")).tasks()] == [task.id]
    assert (await approve(engine, "chief", same)).status == "succeeded"
    assert paid == [Decimal("12000.00")]


async def test_a_specs_escalation_does_not_stand_in_for_policys_approvers(engine, paid):
    engine.settings["policy"] = [ALLOW_ALL, LARGE]
    [task] = (await engine.run(paying("{role: finance, remind: 1d, escalate: {after: 1s, role: cfo}}"))).tasks
    engine.skip(DAY_S + 1)
    [task] = (await engine.reaches(task.run, lambda run: run.tasks[0].reminders)).tasks
    assert (await refusal(approve(engine, "chief", task)))[0] == "forbidden"
    assert (await approve(engine, "boss", task)).status == "succeeded"


async def test_an_approval_in_an_escalated_role_is_void_once_the_role_is_lost(engine, paid):
    [task] = (await engine.run(paying("{role: finance, count: 2, escalate: {after: 2d, role: cfo}}"))).tasks
    engine.skip(2 * DAY_S + 1)
    await engine.reaches(task.run, lambda run: run.tasks[0].escalated_to)
    await approve(engine, "chief", task)
    await engine.close()
    engine.settings["principals"] = engine.settings["principals"] | {"chief": {"roles": []}}
    [again] = (await approve(engine, "boss", task)).tasks
    assert (again.approved_by, again.escalated_to, paid) == (("boss",), ("cfo",), [])


async def test_a_question_is_reminded_and_escalated_too(engine, paid):
    [task] = (
        await engine.run("""
        - {id: n, ask: {role: legal, question: How many, title: "For ${run.principal}", remind: 1d,
                        escalate: {after: 2d, role: cfo}}}
        - end: ${n}
    """)
    ).tasks
    engine.skip(2 * DAY_S + 1)
    [task] = (await engine.reaches(task.run, lambda run: run.tasks[0].escalated_to)).tasks
    assert (task.title, task.reminders) == ("For bot", 1)
    assert (await (await engine.client("chief")).answer(task.id, 3)).output == 3


async def test_an_amendment_makes_a_new_hash_and_needs_every_approval_again(engine, paid):
    legal = {"name": "law", "require_approval": "bank.pay", "approvers": "legal", "separate": True}
    engine.settings["policy"] = [ALLOW_ALL, legal, LARGE | {"count": 2}]
    [task] = (await engine.run(paying("{amend: {amount: self <= args.amount}}"))).tasks
    [task] = (await approve(engine, "counsel", task)).tasks
    await approve(engine, "boss", task)
    deputy = await engine.client("deputy")
    [lowered] = (await deputy.amend(task.id, {"amount": "900.00"})).tasks
    assert (lowered.args["amount"], lowered.roles, lowered.approved_by) == ("900.00", ("legal",), ())
    assert lowered.hash != task.hash
    assert (await deputy.amend(task.id, {"amount": "900.00"})).tasks == (lowered,)
    assert (await refusal(approve(engine, "boss", task)))[0] == "conflict"
    # The bound is measured from the spec's own amount, and going back to it revives no approval.
    [task] = (await (await engine.client("counsel")).amend(lowered.id, {"amount": "12000.00"})).tasks
    assert task.roles == ("legal",)
    [task] = (await (await engine.client("counsel")).amend(task.id, {"amount": 950.5})).tasks
    [task] = (await approve(engine, "counsel", task)).tasks
    assert (task.count, task.reasons) == (2, ("large",))
    await approve(engine, "boss", task)
    assert paid == []
    done = await approve(engine, "deputy", task)
    assert (paid, done.steps[0].attempts) == ([Decimal("950.5")], 1)


async def test_a_refused_amendment_leaves_the_task_open(engine, paid):
    steps = paying("{role: finance, amend: {amount: self <= args.amount}}", "checks: {positive: args.amount > 0}")
    [task] = (await engine.run(steps, capabilities=[{"name": "bank.pay", "scope": "args.amount != 13"}])).tasks
    assert (task.takes, task.amendable) == (("approve", "amend", "reject"), {"amount": "self <= args.amount"})
    boss = await engine.client("boss")
    for value, words in [
        ({"amount": "12000.01"}, "out of bounds"),
        ({"amount": "9,50"}, "amount"),
        ({"amount": "-1"}, "the check positive"),
        ({"amount": "13"}, "scope"),
        ({"amount": "12000.00"}, "changes nothing"),
        ({}, "changes nothing"),
        ({"vendor": "me"}, "cannot be amended"),
    ]:
        code, message = await refusal(boss.amend(task.id, value))
        assert code == "invalid_input" and words in message
    assert (await refusal(boss.acting_as("bot").amend(task.id, {"amount": "1"})))[0] == "forbidden"
    assert (await refusal(boss.amend(task.id, {"amount": "1"}, "sha256:0")))[0] == "hash_mismatch"
    assert (await approve(engine, "boss", task)).output == "12000.00"


async def test_an_amendment_passes_policy_again_and_resume_drops_it(engine, paid):
    engine.settings["policy"] = [ALLOW_ALL, {"name": "tiny", "deny": "bank.pay", "when": "args.amount < 5"}]
    [task] = (await engine.run(paying("{role: finance, amend: {amount: self <= args.amount}}"))).tasks
    assert (await (await engine.client("boss")).amend(task.id, {"amount": "1"})).error.code == "policy_denied"
    [task] = (await (await engine.client()).resume(task.run)).tasks
    assert (task.args["amount"], paid) == ("12000.00", [])


async def test_only_a_spec_with_bounds_takes_an_amendment(engine, paid):
    [task] = (await engine.run(paying("{role: finance}"))).tasks
    assert (await refusal((await engine.client("boss")).amend(task.id, {"amount": "1"})))[0] == "invalid_request"


async def test_a_catch_tells_a_rejection_from_an_expiry(engine):
    def asking(answer):
        return f"""
            - try: [{{id: n, ask: {{role: finance, question: How many, expires: 1d}}}}, {{end: 1}}]
              catch: [{{codes: approval_denied, then: [{{end: "{answer}"}}]}}]
        """

    boss = await engine.client("boss")
    rejected, expired = [await engine.run(asking("${error.reason}")) for _ in range(2)]
    assert (await boss.reject(rejected.tasks[0].id)).output == "rejected"
    whole = await engine.run(asking("${error}"))
    engine.skip(DAY_S + 1)
    assert (await engine.ends(expired.run)).output == "expired"
    assert sorted((await engine.ends(whole.run)).output) == ["code", "message", "path", "stage", "step"]


async def test_an_amendment_voids_the_approvals_of_an_earlier_preview_too(engine):
    fee, refusals, payments = 1, [], []

    @engine.tools.effect("bank.pay")
    def pay(vendor: str, amount: Decimal) -> Decimal:
        nonlocal fee
        if not refusals:
            fee = 2
            refusals.append(amount)
            raise NotApplied("busy", retry=True)
        payments.append(amount)
        return amount

    @pay.preview
    def quote(vendor: str, amount: Decimal) -> int:
        return fee

    steps = paying("{role: finance, amend: {amount: self <= args.amount}}", "retry: {backoff: 1ms}")
    [first] = (await engine.run(steps)).tasks
    [task] = (await approve(engine, "boss", first)).tasks
    deputy = await engine.client("deputy")
    [task] = (await deputy.amend(task.id, {"amount": "900.00"})).tasks
    fee = 1
    again = await deputy.amend(task.id, {"amount": "12000.00"})
    assert (payments, [(each.hash, each.approved_by) for each in again.tasks]) == ([], [(first.hash, ())])
