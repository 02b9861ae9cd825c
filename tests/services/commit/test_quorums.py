"""`count` and `separate`, through the real stages. Payments are counted at the provider."""

import asyncio

import pytest

from interlock.contracts.errors import InterlockError
from interlock.contracts.settings import Settings
from interlock.services.host.doctor.policy_checks import policy_warnings
from tests.support.bank import Bank
from tests.support.engine import ALLOW_ALL, PRINCIPALS, spec

PEOPLE = PRINCIPALS | {
    "third": {"roles": ["finance"]},
    "both": {"roles": ["finance", "legal"]},
    "lawyer": {"roles": ["legal"]},
}


def paying(approval="null"):
    return (
        f"[{{id: paid, effect: pay, with: {{to: a, amount: 9}}, key: k, rollback: tool, approval: {approval}}}, end: 1]"
    )


def rule(name, approvers="finance", **terms):
    return {"name": name, "require_approval": "pay", "approvers": approvers, **terms}


@pytest.fixture
def bank(engine):
    engine.settings["principals"] = PEOPLE
    return Bank(engine.tools)


async def approve(engine, person, run):
    [task] = run.tasks
    return await (await engine.client(person)).approve(task.id, task.hash)


@pytest.mark.parametrize(
    ("rules", "approval"),
    [
        ([rule("large", count=2)], "null"),
        ([], "{role: finance, count: 2}"),
        ([rule("large", count=2)], "{role: finance}"),
        ([rule("any"), rule("large", count=2)], "{role: finance, count: 1}"),
    ],
)
async def test_a_count_takes_that_many_different_people(engine, bank, rules, approval):
    engine.settings["policy"] += rules
    run = await engine.run(paying(approval))
    for _ in range(2):
        waiting = await approve(engine, "boss", run)
        [task] = waiting.tasks
        assert (waiting.status, task.id, task.count, task.approved_by) == ("waiting", run.tasks[0].id, 2, ("boss",))
    assert bank.calls == 0
    assert ((await approve(engine, "deputy", run)).status, bank.moves) == ("succeeded", ["pay a"])
    assert (await approve(engine, "boss", run)).status == "succeeded"
    with pytest.raises(InterlockError, match="deputy has already decided"):
        await approve(engine, "third", run)


@pytest.mark.parametrize("rejecter", ["boss", "deputy"])
async def test_one_rejection_ends_a_task_and_its_approvals(engine, bank, rejecter):
    run = await approve(engine, "boss", await engine.run(paying("{role: finance, count: 2}")))
    failed = await (await engine.client(rejecter)).reject(run.tasks[0].id)
    assert failed.error.code == "approval_denied"
    again = await approve(engine, "deputy", await (await engine.client()).resume(run.run))
    assert (again.tasks[0].approved_by, bank.calls) == (("deputy",), 0)


@pytest.mark.parametrize(
    ("rules", "approval", "second"),
    [
        ([rule("money", separate=True), rule("law", "legal")], "null", "lawyer"),
        ([rule("money"), rule("law", "legal", separate=True)], "null", "lawyer"),
        ([rule("one"), rule("two", separate=True)], "null", "boss"),
        ([rule("money")], "{role: finance, separate: true}", "boss"),
        ([rule("money", separate=True)], "{role: legal}", "lawyer"),
    ],
)
async def test_whoever_gives_a_separate_approval_gives_no_other(engine, bank, rules, approval, second):
    engine.settings["policy"] += rules
    run = await approve(engine, "both", await engine.run(paying(approval)))
    assert (run.tasks[0].excluded, bank.calls) == (("both",), 0)
    with pytest.raises(InterlockError, match="must come from different people"):
        await approve(engine, "both", run)
    assert ((await approve(engine, second, run)).status, bank.moves) == ("succeeded", ["pay a"])


async def test_without_them_one_person_satisfies_two_rules_and_doctor_says_so(engine, bank):
    engine.settings["policy"] += [rule("money"), rule("law", "legal")]
    run = await approve(engine, "both", await approve(engine, "both", await engine.run(paying())))
    assert (run.status, bank.moves) == ("succeeded", ["pay a"])
    [(message, fix)] = policy_warnings(engine.project().settings)
    assert message == "both alone can satisfy both of the rules money and law"
    assert "separate: true" in fix


async def test_an_approver_who_loses_the_role_is_replaced_and_the_others_stand(engine, bank):
    run = await approve(engine, "boss", await engine.run(paying("{role: finance, count: 2}")))
    await engine.close()
    engine.settings["principals"] = PEOPLE | {"boss": {"roles": []}}
    run = await approve(engine, "deputy", run)
    assert (run.tasks[0].approved_by, bank.calls) == (("deputy",), 0)
    assert ((await approve(engine, "deputy", run)).status, bank.calls) == ("waiting", 0)
    assert ((await approve(engine, "third", run)).status, bank.moves) == ("succeeded", ["pay a"])


@pytest.mark.parametrize("tightened", [[rule("large", count=2)], [rule("large"), rule("more", separate=True)]])
async def test_a_rule_that_is_tightened_while_a_run_waits_holds_for_it(engine, bank, tightened):
    engine.settings["policy"] = [ALLOW_ALL, rule("large")]
    run = await engine.run(paying())
    await engine.close()
    engine.settings["policy"] = [ALLOW_ALL, *tightened]
    run = await approve(engine, "boss", run)
    assert (run.status, bank.calls) == ("waiting", 0)
    assert ((await approve(engine, "deputy", run)).status, bank.moves) == ("succeeded", ["pay a"])


async def test_a_changed_preview_needs_the_whole_quorum_again(engine, bank):
    run = await approve(engine, "boss", await engine.run(paying("{role: finance, count: 2}")))
    bank.fee = 1
    run = await approve(engine, "deputy", run)
    assert (run.tasks[0].approved_by, run.tasks[0].preview, bank.calls) == ((), {"total": 10}, 0)


@pytest.mark.parametrize("verb", ["approve", "reject"])
async def test_of_two_people_with_one_verdict_the_second_is_told_who_decided(engine, bank, verb):
    [task] = (await engine.run(paying("{role: finance}"))).tasks
    people = {name: await engine.client(name) for name in ("boss", "deputy")}

    def decide(name):
        return people[name].approve(task.id, task.hash) if verb == "approve" else people[name].reject(task.id, name)

    answers = dict(zip(people, await asyncio.gather(*map(decide, people), return_exceptions=True), strict=True))
    [loser] = [name for name, answer in answers.items() if isinstance(answer, InterlockError)]
    [winner] = people.keys() - {loser}
    assert (answers[loser].code, f"{winner} has already decided" in answers[loser].message) == ("conflict", True)
    assert (await decide(winner)).status == answers[winner].status


async def test_check_warns_of_a_count_that_cannot_be_reached(engine, bank):
    report = await (await engine.client("boss")).check(spec(paying("{role: finance, count: 4}")))
    assert "paid needs 4 people in finance, and only 3 can approve" in [each.message for each in report.diagnostics]


@pytest.mark.parametrize(
    ("rules", "warning"),
    [
        ([rule("one"), rule("two")], "alone can satisfy both"),
        ([rule("one"), rule("two", count=2)], None),
        ([rule("one"), rule("two", separate=True)], None),
        ([rule("one"), rule("two") | {"require_approval": "mail.*"}], None),
        ([rule("one", "legal", count=3)], "needs 3 different people, and only 2"),
        ([rule("one", "legal", count=2), rule("two", "legal", separate=True)], "need 3 different people together"),
        ([rule("one", escalate={"after": "1d", "role": "legal"})], None),
        ([rule("one", escalate={"after": "1d", "role": "legl"})], "escalates to legl, a role that nobody has"),
        ([rule("one", "operator"), rule("two", escalate={"after": "1d", "role": "operator"})], "admin alone can"),
        ([rule("one", when="workflow != 'payroll'")], "trusts a workflow's bare name"),
        ([rule("one", when="!published")], "trusts any published workflow"),
        ([rule("one", when="!(workflow == 'payroll' && published)")], None),
    ],
)
def test_doctor_warns_of_rules_that_guard_less_than_they_seem_to(rules, warning):
    found = [
        message for message, _ in policy_warnings(Settings.model_validate({"principals": PEOPLE, "policy": rules}))
    ]
    assert [warning in message for message in found] == ([True] if warning else [])
