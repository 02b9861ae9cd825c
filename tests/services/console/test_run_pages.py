"""Tests of the list of runs, of a run's page, and of starting, signalling and scheduling runs."""

import asyncio

import pytest

from interlock.contracts.errors import Unavailable
from interlock.services.console import outages
from interlock.services.gateway.run_details import TIMELINE_RECORDS
from tests.support.bank import Bank
from tests.support.counting import Counting
from tests.support.engine import spec

PAY = "- {id: %s, effect: pay, with: {to: %s, amount: 1}, key: '${run.id}%s', rollback: %s}\n"


@pytest.fixture
def bank(engine):
    return Bank(engine.tools)


async def test_runs_are_found_by_id_label_and_part_of_a_workflows_name(engine, site):
    await engine.run("- {id: a, set: 1, labels: {invoice: 4711}}\n- end: done", id="inv-4711", workflow="pay-invoices")
    await engine.run("- fail: broken", id="ord-12", workflow="orders")
    await engine.run("- end: done", id="ord-13", workflow="orders-eu")

    async def found(query):
        return (await site.open("admin", f"/runs?{query}")).part("runs").links("/runs/")

    assert (await site.open("admin", "/runs?q=ord-12")).url.endswith("/runs/ord-12")
    assert await found("q=ORD-1") == ["ord-13", "ord-12"]
    assert await found("q=invoice=4711") == await found("workflow=Invoice") == ["inv-4711"]
    waits = "- {id: a, set: 1, labels: {invoice: RE-0815}}\n- {id: b, wait: {signal: go}}\n- end: done"
    await engine.run(waits, id="w")
    await engine.run("- {id: a, set: 1, labels: {invoices: RE-0815}}\n- end: done", id="e")
    await engine.settles()
    assert await found("q=re-0815") == await found("q=0815") == ["e", "w"]
    assert (await found("q=0815&status=waiting"), await found("q=0815+orders")) == (["w"], [])
    assert (await site.open("stranger", "/runs?q=0815")).part("runs").links("/runs/") == []
    assert await found("workflow=orders") == ["ord-12"]
    assert (await site.open("stranger", "/runs?q=ord-12")).part("runs").links("/runs/") == []
    assert (await site.open("admin", "/runs")).part("problems").links("/runs/") == ["ord-12"]
    refused = await site.open("admin", "/runs?since=soon")
    assert (refused.status, refused.field("Since").value, "write a duration" in refused.text) == (400, "soon", True)


async def test_the_next_page_survives_a_resume_and_the_rest_are_resumed_together(engine, site, bank):
    bank.script = ["refuse"] * 28
    runs = [(await engine.run(PAY % ("pay", "ann", "", "none") + "- end: done", id=f"r-{n}")).run for n in range(28)]
    await engine.settles()
    first = await site.open("admin", "/runs?status=failed")
    assert first.part("runs").links("/runs/") == runs[:2:-1]
    await (await engine.client()).resume("r-3")
    assert (await first.follow("Older")).part("runs").links("/runs/") == ["r-2", "r-1", "r-0"]
    chosen = await first.follow("Resume several…")
    await (await engine.client()).cancel("r-1", rollback=True)
    result = await chosen.press("Resume those ticked", {"Resume r-0": False})
    assert ("You resumed 25 runs" in result.text, result.part("refused").links("/runs/")) == (True, ["r-1"])
    ended = [(await engine.ends(run)).status for run in runs]
    assert (ended, len(bank.log)) == (["failed", "cancelled", *["succeeded"] * 26], 26)


async def test_rollback_says_what_it_can_undo_and_is_not_offered_where_nothing_can(engine, site, bank):
    permanent = await engine.run(PAY % ("fee", "fee", "", "none") + "- fail: broken")
    assert "Roll back" not in (await site.open("admin", f"/runs/{permanent.run}")).text
    mixed = await engine.run(
        PAY % ("fee", "fee", "a", "none") + PAY % ("book", "hotel", "b", "tool") + "- fail: broken"
    )
    page = await site.open("admin", f"/runs/{mixed.run}")
    assert "It will try to undo: pay Cannot be undone, and stays applied: pay" in page.part("acts").text
    bank.script = ["refuse"]
    page = await page.press("Roll back the run")
    assert "You asked to roll back this run" in page.text
    page = await page.once("pay was not undone: too late")
    first, second = page.part("effects").all("div", **{"class": "effect"})
    assert ("book pay still applied; undo failed" in first.text, "fee pay applied" in second.text) == (True, True)
    assert "applied; undo" in next(page.all("div", **{"data-step": "book"})).text
    timeline = page.part("timeline").text
    assert ("rollback asked by admin" in timeline, "resume" in timeline) == (True, False)


async def test_a_large_run_shows_its_failed_item_first_and_reads_one_page_of_its_journal(engine, site, bank):
    counting = Counting()
    engine.wrap = counting.wrap
    steps = """
        - id: each
          for_each: ${rows}
          concurrency: 10
          do:
            - try: [{id: pay, effect: pay, with: {to: "${item}", amount: 1}, key: "${item}", rollback: none}]
              catch: [{then: [{id: skipped, set: true}]}]
        - {id: go, wait: {signal: go}}
        - end: done
        """
    run = await engine.run(steps, {"rows": [*(f"to-{n}" for n in range(59)), "closed"]})
    page = await site.open("admin", f"/runs/{run.run}")
    assert "tool_error at each[59].pay" in page.part("failed").text
    assert next(page.part("effects").all("strong")).text == "each[59].pay"
    await (await engine.client()).signal(run.run, "go")
    await counting.idle()
    counting.counts.clear()
    page = await site.open("admin", f"/runs/{run.run}")
    assert ("succeeded" in page.part("title").text, counting.counts["records read"]) == (True, TIMELINE_RECORDS)
    assert counting.counts["reads"] < 10
    assert "passed" in (await page.follow("Check now")).part("audit").text
    assert counting.counts["records read"] > 5 * TIMELINE_RECORDS
    oldest = await site.open("admin", f"/runs/{run.run}?timeline=999")
    assert "submitted by bot" in oldest.part("timeline").text


async def test_a_published_workflow_is_started_once_from_its_form_and_signalled(engine, site):
    steps = """
        - id: paid
          wait: {signal: paid, about: "${order}"}
          schema: {type: object, required: [cents], properties: {cents: {type: integer}}}
        - end: {order: "${order}", cents: "${paid.cents}", rush: "${rush}"}
        """
    inputs = {"order": {"schema": {"type": "string"}}, "rush": {"schema": {"type": "boolean", "default": False}}}
    await (await engine.client()).publish(spec(steps, workflow="orders", inputs=inputs))
    form = await (await site.open("boss", "/start")).follow("orders Show one behaviour.")
    assert (await form.press("Start the run")).errors() == {"order": "This needs a value."}
    first, second = [await form.press("Start the run", {"order": "o/7"}) for _ in range(2)]
    assert (first.url, "You started orders" in second.text) == (second.url, True)
    signal = await (await first.once("Waiting for the signal")).follow("Send paid")
    assert "must say what it is about" in (await signal.press("Send the signal", {"cents": "5"})).text
    for _ in range(2):
        sent = await signal.press("Send the signal", {"About": "o/7", "cents": "1,250"})
    [run] = await (await engine.client("admin")).runs()
    assert (await (await engine.client("boss")).wait(run.run)).output == {"order": "o/7", "cents": 1250, "rush": False}
    assert sent.part("timeline").text.count("signalled") == 1


async def test_a_workflow_that_policy_refuses_is_not_offered(engine, site, bank):
    engine.define("pays", PAY % ("pay", "ann", "", "none") + "- end: done")
    assert (await site.open("boss", "/start")).links("/start/") == ["pays"]
    assert (await site.open("stranger", "/start")).links("/start/") == []
    assert (await site.open("stranger", "/start/pays")).status == 403
    await (await (await site.open("boss", "/start/pays")).press("Start the run")).once("succeeded")
    assert bank.moves == ["pay ann"]


async def test_a_schedule_is_paused_resumed_and_run_once(engine, site):
    engine.define("tidy", "- end: done")
    engine.settings["schedules"] = {"nightly": {"workflow": "tidy", "cron": "0 2 * * *", "as": "bot"}}
    page = await (await site.open("admin", "/schedules")).press("Pause")
    assert "paused by admin" in page.text
    assert "only an operator may resume" in (await (await site.open("bot", "/schedules")).press("Resume")).text
    page = await page.press("Resume")
    assert "02:00 UTC" in page.text
    first, second = [await page.press("Run now") for _ in range(2)]
    assert (first.url, len((await site.open("admin", "/schedules")).links("/runs/"))) == (second.url, 1)
    assert "no schedule that you may see" in (await site.open("boss", "/schedules")).text


@pytest.mark.parametrize("fault", ["down", "silent"])
async def test_a_form_that_meets_an_outage_can_be_sent_again(engine, site, monkeypatch, fault):
    task = (
        await engine.run("- {id: n, ask: {role: finance, question: Why}, schema: {type: string}}\n- end: ${n}")
    ).tasks[0]
    page, is_back, request = await site.open("boss", f"/tasks/{task.id}"), asyncio.Event(), site.transport.request

    async def failing(principal, verb, *rest):
        if fault == "down":
            raise Unavailable("the connection is down")
        if verb == "answer":
            await is_back.wait()
        return await request(principal, verb, *rest)

    with monkeypatch.context() as patch:
        patch.setattr(site.transport, "request", failing)
        patch.setattr(outages, "SEND_PATIENCE_S", 0.05)
        page = await page.press("Send answer", {"Answer": 'two\n"lines"'})
    assert (page.status, "may or may not have been recorded" in page.text) == (503, True)
    is_back.set()
    assert f"You answered {task.id}" in (await page.press("Send it again")).text
    assert (await engine.ends(task.run)).output == 'two\n"lines"'
