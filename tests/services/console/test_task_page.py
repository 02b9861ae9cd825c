"""Tests of a task's page, and of deciding a task there."""

import asyncio
from datetime import date, datetime
from decimal import Decimal
from typing import Annotated

import pytest
from pydantic import Field

from interlock.contracts import NotApplied
from tests.support.bank import Bank

PAY = """
    - id: pay
      effect: pay
      rollback: none
      with: {to: "${to}", amount: 480}
      key: "pay:${to}"
      approval: {role: finance, %s}
    - end: done
    """


@pytest.fixture
def bank(engine):
    return Bank(engine.tools, reconcile=False, settles_within="10ms")


async def payment(engine, to="ann", approval="", **more):
    return (await engine.run(PAY % approval, {"to": to, **more.pop("inputs", {})}, **more)).tasks[0]


async def test_it_says_which_part_of_each_condition_held_and_hides_secrets(engine, site, bank):
    when = "args.amount >= 400 && (workflow == 'other' || args.to.startsWith('a'))"
    engine.settings["policy"] += [{"name": "large", "require_approval": ["pay"], "approvers": "finance", "when": when}]
    inputs = {"order": {"total": "1000.00", "limit": "900.00"}, "score": 0.4242, "age": 77}
    declared = {name: {"classification": "confidential"} for name in ("score", "age")} | {"to": {}}
    money = {"type": "string", "format": "decimal"}
    declared["order"] = {"schema": {"type": "object", "properties": {"total": money, "limit": money}}}
    approval = "when: 'order.total > order.limit || score > 0.7 || age < 18', show: {age: '${age}'}"
    task = await payment(engine, approval=approval, inputs=inputs, declared=declared)
    page = await site.open("boss", f"/tasks/{task.id}")
    leaves = [each.text for each in page.part("why").all("li") if not list(each.all("li"))]
    assert leaves == [
        "Holds args.amount >= 400 args.amount is 480",
        "Does not hold workflow == 'other' workflow is trial",
        "Holds args.to.startsWith('a') args.to is ann",
        "Holds order.total > order.limit order.total is 1000.00order.limit is 900.00",
        "Does not hold score > 0.7 score is redacted",
        "Does not hold age < 18 age is 77",
    ]
    assert "4242" not in page.html
    own = (await site.open("bot", f"/tasks/{task.id}")).part("why").text
    assert ("0.4242" in own, "The rule large asked for it" in own, "400" in own) == (True, True, False)


async def test_an_amendment_is_shown_to_the_next_approver_and_the_closed_task_says_who_decided(engine, site, bank):
    task = await payment(engine, approval="count: 2, amend: {amount: self < args.amount, to: self == 'bo'}")
    page = await site.open("boss", f"/tasks/{task.id}")
    refused = await page.press("Amend", {"amount": "500"})
    assert (refused.status, "out of bounds" in refused.errors()["amount"]) == (422, True)
    assert (await page.press("Amend", {"amount": "4.5", "to": ""})).errors().keys() == {"amount", "to"}
    page = await (await (await refused.press("Amend", {"amount": "300"})).once("See the new task")).follow(
        "See the new task"
    )
    assert "That is not an approval" in (await refused.press("Amend", {"amount": "300"})).part("decided").text
    assert "1 of 2 approvals, which is not yet enough" in (await page.press("Approve")).part("decided").text
    page = await site.open("deputy", page.url)
    assert "boss changed amount from 480 to 300" in page.part("amendments").text
    assert "1 of 2 approvals, by boss" in page.part("about").text
    await (await page.press("Approve")).once("pay was applied")
    assert [amount for _, _, amount, _ in bank.log] == [300]
    closed = await site.open("deputy", page.url)
    assert closed.part("closed").text == "Approved by boss and deputy. pay was applied."
    assert (closed.status, "data-decides" in closed.html, "sha256:" in closed.part("about").text) == (200, False, True)
    assert "Amended by boss" in (await site.open("deputy", f"/tasks/{task.id}")).text


async def test_it_says_when_the_key_has_been_paid_meanwhile(engine, site, bank):
    first, second = await payment(engine), await payment(engine)
    other = (await engine.run(PAY.replace("480", "481") % "", {"to": "ann"})).tasks[0]
    assert "This key" not in (await site.open("boss", f"/tasks/{second.id}")).text
    await (await engine.client("boss")).approve(first.id, first.hash)
    page = await site.open("boss", f"/tasks/{second.id}")
    assert f"has been applied meanwhile by {first.run}" in page.text
    assert "will reuse that receipt" in page.text
    assert "That had other arguments" in (await site.open("boss", f"/tasks/{other.id}")).text
    await (await page.press("Approve")).once("Nothing was sent, because the key had already been applied")
    assert bank.moves == ["pay ann"]


async def test_a_payment_that_fails_after_approval_says_why_without_secrets(engine, site):
    @engine.tools.effect("pay")
    def pay(to: str, amount: Annotated[int, Field(description="In euro cents")]) -> dict:
        raise NotApplied(f"the account {to.upper()} is frozen")

    secret = {"to": {"classification": "confidential"}}
    engine.settings["principals"] = engine.settings["principals"] | {"clerk": {"roles": ["clerks"]}}
    task = (await engine.run(PAY % "", {"to": "hush-77"}, declared=secret, escalation={"role": "clerks"})).tasks[0]
    page = await site.open("boss", f"/tasks/{task.id}")
    assert "amount 480 (In euro cents) to hush-77" in page.text
    page = await (await page.press("Approve")).once("tool_error at pay")
    notice = next(page.part("decided").all("div"))
    assert ("bad" in notice["class"], "pay was not applied" in notice.text) == (True, True)
    assert "pay was not applied. the account [redacted] is frozen" in notice.text
    assert "hush" not in page.html.lower()
    assert "HUSH-77" not in (await site.open("boss", f"/tasks/{task.id}")).html
    for path in (f"/runs/{task.run}?decided={task.id}", f"/tasks/{task.id}"):
        bystander = await site.open("clerk", path)
        assert "The tool refused it or failed" in bystander.text
        assert [word for word in ("frozen", "hush", "You approved") if word in bystander.html] == []


async def test_a_receipt_is_required_and_is_confirmed_before_it_counts(engine, site, bank):
    bank.script = ["lose reply"]
    steps = """
        - id: pay
          effect: pay
          rollback: none
          with: {to: ann, amount: 1}
          key: k
          timeout: 1s
          schema: {type: object, required: [id], properties: {id: {type: string}}}
        - end: ${pay.id}
        """
    began, task = engine.now(), (await engine.run(steps, escalation={"role": "finance"})).tasks[0]
    engine.skip(3600)
    page = await site.open("boss", f"/tasks/{task.id}")
    assert abs(datetime.fromisoformat(next(page.part("about").all("time"))["datetime"]).timestamp() - began) < 60
    assert (await page.press("It was applied")).errors() == {"id": "This needs a value."}
    page = await page.press("It was applied", {"id": "w-71"})
    assert "w-71" in page.part("confirm").text
    page = await page.press("Confirm the receipt", {"id": "w-17"})
    assert "w-17" in page.part("confirm").text
    assert (await (await engine.client()).show(task.run)).tasks == (task,)
    await page.press("Confirm the receipt")
    assert ((await engine.ends(task.run)).output, bank.calls) == ("w-17", 1)


QUESTION = """
    - id: order
      ask: {role: finance, question: "What was ordered?"}
      schema:
        type: object
        required: [lines]
        properties:
          lines: {type: array, items: {type: object, required: [n], properties: {n: {type: integer, title: Count}}}}
          due: {type: [string, "null"], format: date}
    - end: ${order}
    """


async def test_a_nested_answer_is_built_up_and_a_second_tap_is_confirmed_too(engine, site):
    task = (await engine.run(QUESTION)).tasks[0]
    page = await (await site.open("boss", f"/tasks/{task.id}")).press("Add to lines", {"Count": "1,250"})
    page = await page.press("Send answer", {"Count": "12.000", "due": "31.1.2027"})
    assert page.errors().keys() == {"Count", "due"}
    assert page.field("Count")["inputmode"] == "numeric"
    typed = {"Count": "12", "due": "2027-01-31"}
    taps = [*await asyncio.gather(page.press("Send answer", typed), page.press("Send answer", typed))]
    assert (await engine.ends(task.run)).output == {"lines": [{"n": 1250}, {"n": 12}], "due": "2027-01-31"}
    taps.append(await page.press("Send answer", typed))
    assert [f"You answered {task.id}" in each.text for each in taps] == [True] * 3
    late = await page.press("Send answer", typed | {"Count": "13"})
    assert (late.status, "was not recorded" in late.text, "Answered by boss" in late.text) == (409, True, True)


async def test_a_secret_answer_is_shown_only_to_whoever_gave_it(engine, site):
    steps = "- {id: pin, ask: {role: finance, question: PIN}, schema: {type: string, writeOnly: true}}\n- end: done"
    task = (await engine.run(steps)).tasks[0]
    await (await site.open("boss", f"/tasks/{task.id}")).press("Send answer", {"Answer": "hush-1"})
    pages = [await site.open(principal, f"/tasks/{task.id}") for principal in ("boss", "deputy")]
    assert [("Answered by boss" in each.text, "hush-1" in each.html) for each in pages] == [(True, True), (True, False)]


async def test_an_answer_that_is_sent_after_the_session_ended_comes_back_as_it_was_typed(engine, site):
    task = (await engine.run(QUESTION)).tasks[0]
    page = await site.open("boss", f"/tasks/{task.id}?sort=amount")
    await page.press("Sign out")
    page.person.http.headers["Sec-Fetch-Site"] = "same-origin"
    sign_in = await page.press("Send answer", {"Count": "7", "due": "2027-02-01"})
    back = await sign_in.press("Sign in", {"Principal": "boss", "Password": site.password("boss")})
    assert (back.field("Count").value, back.field("due").value, "sort=amount" in back.url) == ("7", "2027-02-01", True)
    assert (await (await engine.client()).show(task.run)).tasks == (task,)
    await back.press("Send answer")
    assert (await engine.ends(task.run)).output == {"lines": [{"n": 7}], "due": "2027-02-01"}


async def test_a_reason_is_kept_as_typed_up_to_a_stated_limit(engine, site, bank):
    task = await payment(engine)
    page = await (await site.open("boss", f"/tasks/{task.id}")).press("Reject", {"Reason to reject": "x" * 20_001})
    assert "20,001 characters, and at most 20,000" in page.text
    assert page.field("Reason to reject").value == "x" * 20_001
    reason = "<b>wrong</b> account\n" + "y" * 1900
    run = await page.press("Reject", {"Reason to reject": reason})
    assert ("U+000D" in run.html, reason in run.part("timeline").raw) == (False, True)
    assert reason in (await site.open("deputy", f"/tasks/{task.id}")).part("closed").raw


async def test_every_fault_of_an_amendment_comes_at_once_and_one_that_the_tool_cannot_take_is_refused(engine, site):
    @engine.tools.effect("pay")
    def pay(vendor: dict, amount: Annotated[Decimal, Field(gt=0, decimal_places=2)], due: date) -> str:
        return str(amount)

    steps = """
        - id: pay
          effect: pay
          rollback: none
          with: {vendor: {iban: DE02, name: Acme}, amount: "6000.10", due: "2027-02-01"}
          key: k
          approval: {role: finance, amend: {amount: self <= args.amount, due: self >= args.due}}
        - end: ${pay}
        """
    task = (await engine.run(steps)).tasks[0]
    for query, is_found in (("6,000.10", True), ("6.000,10", True), ("6000,1", True), ("6,00.10", False)):
        assert ("vendor Acme" in (await site.open("boss", f"/?q={query}")).text) == is_found
    page = await site.open("boss", f"/tasks/{task.id}")
    assert (page.part("preview"), "DE02" in page.part("args").text) == (None, True)
    for amount, words in (("7000", "out of bounds"), ("12.3456", "multiples of 0.01"), ("0", "above 0")):
        errors = (await page.press("Amend", {"amount": amount, "due": "2027-01-01"})).errors()
        assert (words in errors["amount"], "out of bounds" in errors["due"]) == (True, True)
    page = await (await page.press("Amend", {"amount": "19.990000"})).once("See the new task")
    await (await page.follow("See the new task")).press("Approve")
    assert Decimal((await engine.ends(task.run)).output) == Decimal("19.99")
