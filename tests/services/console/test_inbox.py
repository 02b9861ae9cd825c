"""Tests of the inbox, and of giving several approvals together."""

import pytest

from tests.support.bank import Bank
from tests.support.counting import Counting

PAYMENTS = """
    - id: each
      for_each: ${rows}
      concurrency: 100
      do:
        - id: pay
          effect: pay
          rollback: none
          with: {to: "${item.to}", amount: "${item.amount}"}
          key: ${item.to}
          approval: {role: %s}
    - end: done
    """


@pytest.fixture
def bank(engine):
    engine.settings["principals"] = engine.settings["principals"] | {"counsel": {"roles": ["legal"]}}
    return Bank(engine.tools)


async def payments(engine, amounts, role="finance", **more):
    rows = [{"to": to, "amount": amount} for to, amount in amounts.items()]
    return await engine.run(PAYMENTS % role, {"rows": rows}, escalation={"role": "finance"}, **more)


def total(page, part):
    return next(page.part(part).all("span", **{"class": "count"})).text


def payees(page):
    return [
        next(each.all("span", **{"class": "brief"})).text for each in page.part("own").all("a", **{"class": "task"})
    ]


async def test_your_tasks_come_first_with_their_true_total(engine, site, bank):
    await payments(engine, {f"own-{n}": n for n in range(60)})
    await payments(engine, {f"other-{n}": n for n in range(55)}, "legal")
    page = await site.open("boss")
    assert (total(page, "own"), total(page, "others")) == ("60", "55")
    assert (len(payees(page)), len(payees(await page.follow("Next")))) == (50, 10)
    assert "other-1" not in page.html
    assert (await site.open("boss", "/?q=other-1")).part("others") is None
    assert total(await site.open("bot", "/?q=other-54"), "others") == "1"


async def test_rows_are_searched_and_sorted_and_next_follows_that_order(engine, site, bank):
    await payments(engine, {"Zoë Acme": 90, "<b>acme</b>": 1000, "Bolt": 5, "Acme Ltd": 200})
    page = await site.open("boss", "/?q=ACME&sort=amount")
    assert payees(page) == ["to <b>acme</b>", "to Acme Ltd", "to Zoë Acme"]
    assert "amount 1000" in page.part("own").text
    assert payees(await site.open("boss", "/?q=zoe+90")) == ["to Zoë Acme"]
    task = await site.open("boss", next(page.all("a", **{"class": "task"}))["href"])
    task = await task.follow("Skip to the next task")
    assert "Acme Ltd" in task.part("args").text
    task = await (await task.press("Approve")).follow("Next task")
    assert "Zoë" in task.part("args").text
    assert total(await site.open("boss"), "own") == "3"


async def test_an_unchanged_inbox_reads_no_journal(engine, site, bank):
    counting = Counting()
    engine.wrap = counting.wrap
    for n in range(5):
        await payments(engine, {f"to-{n}": n})
    await counting.idle()
    await site.open("boss")
    counting.counts.clear()
    assert total(await site.open("boss"), "own") == "5"
    assert counting.counts["reads"] == 0


async def test_approvals_are_given_together_each_for_its_own_hash(engine, site, bank):
    ann, bo, cy, di = (await payments(engine, {"ann": 1, "bo": 2, "cy": 3, "di": 4})).tasks
    table = await (await site.open("boss")).follow("Review 4 approvals together")
    assert [each.text for each in table.all("td", **{"data-name": "Arguments"})][1] == "toboamount2"
    assert (await table.press("Approve those ticked")).status == 422
    ticks = {f"Approve {ann.id}": True, f"Approve {bo.id}": ann.hash, f"Approve {cy.id}": True}
    for _ in range(2):
        result = await table.press("Approve those ticked", ticks)
        assert "You gave 2 approvals" in result.text
        assert result.part("refused").links("/tasks/") == [bo.id]
    run = await engine.reaches(ann.run, lambda run: run.status == "waiting" and len(bank.log) == 2)
    assert (sorted(bank.moves), [task.id for task in run.tasks]) == (["pay ann", "pay cy"], [bo.id, di.id])
    outcomes = await site.open("boss", next(result.all("body"))["data-source"])
    assert outcomes.part("approved").text.count("pay was applied") == 2
    assert "You gave 0 approvals" in (await site.open("deputy", outcomes.url)).text
