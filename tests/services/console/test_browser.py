"""The console in real Chromium. With INTERLOCK_SCREENSHOTS naming a folder, it keeps pictures of the pages."""

import os
import shutil
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support.engine import spec

MARKUP = '<img src=x onerror="document.title=1"><script>document.title=1</script><b>now</b> \u202eevil\x1b'
PATIENCE_MS = 60_000
DESKTOP, PHONE = {"width": 1200, "height": 760}, {"width": 375, "height": 720}


@pytest.fixture(scope="module")
def browser():
    names = filter(None, [os.environ.get("INTERLOCK_CHROMIUM"), "chromium", "chromium-browser", "google-chrome"])
    if not (program := next(filter(None, map(shutil.which, names)), None)):
        pytest.fail("These tests need Chromium: `apt-get install chromium`, or name one in INTERLOCK_CHROMIUM.")
    expect.set_options(timeout=PATIENCE_MS)
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=program) as launched:
        yield launched


@pytest.fixture
def open_as(browser, console):
    contexts, faults = [], []

    def open_as(principal, path="/"):
        contexts.append(context := browser.new_context(base_url=console.url, viewport=DESKTOP))
        context.set_default_timeout(PATIENCE_MS)
        page = context.new_page()
        page.on("pageerror", lambda error: faults.append(error))
        page.on("console", lambda said: "Content Security Policy" in said.text and faults.append(said.text))
        page.on("request", lambda request: request.url.startswith(console.url) or faults.append(request.url))
        page.goto(path)
        page.get_by_label("Principal").fill(principal)
        page.get_by_label("Password").fill(console.password(principal))
        press(page, "Sign in")
        expect(page.locator(".who")).to_have_text(principal)
        return page

    yield open_as
    for context in contexts:
        context.close()
    assert faults == []


def press(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def check_layout(page, name):
    """Checks that the page does not scroll sideways, even on a phone, and takes a screenshot if asked to."""
    page.wait_for_load_state()
    for size in (PHONE, DESKTOP):
        page.set_viewport_size(size)
        if folder := os.environ.get("INTERLOCK_SCREENSHOTS"):
            page.screenshot(path=Path(folder) / f"{name}-{size['width']}.png", full_page=True)
        assert page.evaluate("() => document.documentElement.scrollWidth") <= size["width"]


def status(page):
    return page.locator("h1 .badge")


def test_a_refund_appears_in_the_inbox_and_is_paid_once_approved(console, open_as):
    page = open_as("finance-lead")
    ticket = {"requester": "customer-1", "body": "I am sending back the bicycle, order o-2."}
    run = console.submit(console.folder / "refund.yaml", {"ticket": ticket}, id="r-1042")
    link = page.locator(f'#own a[href="/tasks/{run.tasks[0].id}"]')
    expect(link).to_be_visible()
    check_layout(page, "inbox")
    link.click()
    expect(page.locator("#preview")).to_contain_text("refundable48000")
    expect(page.locator("#evidence")).to_contain_text("policy2026-01")
    expect(page.locator("#about")).to_contain_text("large-refunds")
    expect(page.locator("#about")).to_contain_text(run.tasks[0].hash)
    check_layout(page, "approval")
    assert console.refund_project.amounts("o-2") == []
    press(page, "Approve")
    expect(status(page)).to_have_text("succeeded")
    assert console.refund_project.amounts("o-2") == [48000]
    expect(page.locator('[data-step="payment"]')).to_have_attribute("data-state", "verified")
    expect(page.locator('[data-step="refusal"]')).to_have_attribute("data-state", "not run")
    expect(page.locator("#audit")).to_contain_text("passed")
    expect(page.locator("#timeline")).to_contain_text("approved payment by finance-lead")
    assert "bicycle" not in page.content()
    check_layout(page, "run")
    page.get_by_role("link", name="Runs").click()
    expect(page.get_by_role("row", name="r-1042")).to_contain_text("succeeded")
    check_layout(page, "runs")
    press(page, "Sign out")
    expect(page.get_by_label("Password")).to_be_visible()
    check_layout(page, "sign-in")


def test_a_review_shows_markup_as_text_and_keeps_a_refused_answer(console, open_as):
    console.model.says({"amount": 900, "tone": "angry"})
    steps = """
        - id: triage
          agent: {model: model.default, prompt: "What does this customer want? ${message}"}
          schema:
            type: object
            required: [amount, tone]
            properties:
              amount: {type: integer, description: In cents}
              tone: {enum: [calm, angry]}
              urgent: {type: boolean}
              note: {type: string}
          checks: {small: self.amount < 500}
          repairs: 1
        - end: "${triage}"
        """
    run = console.run(steps, {"message": MARKUP})
    page = open_as("finance-lead", f"/tasks/{run.tasks[0].id}")
    expect(page.locator("#history")).to_contain_text("small")
    expect(page.locator("#conversation")).to_contain_text("<b>now</b> U+202EevilU+001B")
    assert page.locator("main img, main script, main b").count() == 0
    page.get_by_label("amount").fill("700")
    page.get_by_label("tone").select_option("calm")
    page.get_by_label("note").fill("</textarea>\nsecond line")
    press(page, "Send answer")
    expect(page.get_by_role("alert")).to_contain_text("small")
    expect(page.get_by_label("amount")).to_have_value("700")
    check_layout(page, "review")
    page.get_by_label("amount").fill("300")
    with page.expect_response(lambda response: response.status == 204):
        pass
    press(page, "Send answer")
    expect(status(page)).to_have_text("succeeded")
    assert console.settled(run.run).output == {"amount": 300, "tone": "calm", "note": "</textarea>\nsecond line"}
    expect(page.locator("#inputs")).to_contain_text("<script>document.title=1</script><b>now</b> U+202Eevil")
    assert page.locator("main img, main script, main b").count() == 0
    assert "\u202e" not in page.content()


def test_an_unknown_effect_is_resolved_with_its_receipt(console, open_as):
    run = console.wire("lost-1", option="timeout: 1s")
    page = open_as("on-call", f"/tasks/{run.tasks[0].id}")
    expect(page.locator("#args")).to_contain_text("lost-1")
    check_layout(page, "unknown")
    page.get_by_label("Receipt").fill('{"reference": "w-77"}')
    press(page, "It was applied")
    expect(status(page)).to_have_text("succeeded")
    expect(page.locator("#effects")).to_contain_text("w-77")
    assert console.wires("lost-1") == 1


def test_an_escalated_task_is_amended_and_its_run_is_found_by_label(console, open_as):
    steps = """
        - {id: bill, set: "${note}", labels: {invoice: 4711, note: "${self}"}}
        - id: wire
          effect: wire.send
          with: {to: amended, amount: 100}
          key: amended
          rollback: none
          approval:
            role: finance
            title: "Pay ${args.amount} for ${bill}"
            escalate: {after: 1s, role: legal}
            amend: {amount: self < args.amount, to: self == 'elsewhere'}
        - end: "${wire.amount}"
        """
    page = open_as("counsel")
    run = console.run(steps, {"note": "<b>pens</b>"})
    link = page.locator(f'#own a[href="/tasks/{run.tasks[0].id}"]')
    expect(link).to_contain_text("Pay 100 for <b>pens</b>")
    expect(link).to_contain_text("escalated")
    check_layout(page, "inbox-escalated")
    link.click()
    expect(page.locator(".message")).to_have_text("wire.send needs approval")
    page.get_by_text("Amend instead").click()
    expect(page.get_by_role("button", name="Approve")).to_be_hidden()
    page.get_by_label("amount").fill("150")
    press(page, "Amend")
    expect(page.get_by_role("alert")).to_contain_text("out of bounds")
    expect(page.get_by_label("amount")).to_have_value("150")
    check_layout(page, "amend")
    page.get_by_label("amount").fill("60")
    press(page, "Amend")
    expect(page.get_by_role("status").first).to_contain_text("not an approval")
    page.get_by_role("link", name="Pay 60 for").click()
    assert console.wires("amended") == 0
    check_layout(page, "amended")
    press(page, "Approve")
    expect(status(page)).to_have_text("succeeded")
    assert (console.settled(run.run).output, console.wires("amended")) == (60, 1)
    expect(page.locator("#labels")).to_contain_text("invoice4711")
    check_layout(page, "run-labelled")
    page.goto("/runs")
    page.get_by_label("Label").fill("invoice=4711")
    press(page, "Filter")
    expect(page.locator("td.labels")).to_have_text("invoice 4711 note <b>pens</b>")
    check_layout(page, "runs-by-label")
    page.get_by_label("Label").last.fill("note=ink")
    press(page, "Filter")
    expect(page.locator(".empty")).to_be_visible()


def test_another_role_is_refused(console, open_as):
    task = console.wire("guarded").tasks[0]
    page = open_as("counsel", f"/tasks/{task.id}")
    expect(page.get_by_role("heading")).to_have_text("Not allowed")
    page = open_as("on-call", f"/tasks/{task.id}")
    expect(page.locator(".decision")).to_contain_text("for the role finance")
    assert page.locator("main button").count() == 0
    form = {"csrf": page.locator("[name=csrf]").input_value(), "verb": "approve", "hash": task.hash}
    assert page.request.post(f"/tasks/{task.id}", form=form).status == 403
    assert console.settled(task.run).tasks == (task,)


def test_a_stale_page_keeps_its_preview_and_cannot_approve_the_newer_one(console, open_as):
    first = console.wire("stale").tasks[0]
    page = open_as("finance-lead", f"/tasks/{first.id}")
    page.get_by_label("Reason to reject").fill("half a thought")
    (console.folder / "fee.txt").write_text("899")
    console.ask(lambda client: client.approve(first.id, first.hash, detach=True), "both")
    second = console.settled(first.run).tasks[0]
    assert second.preview == {"total": 999}
    expect(page.locator("#toast")).to_contain_text("no longer open")
    expect(page.locator("#preview .value")).to_have_text("total100")
    expect(page.get_by_label("Reason to reject")).to_have_value("half a thought")
    expect(page.get_by_role("button", name="Approve")).to_be_disabled()
    form = {"csrf": page.locator("[name=csrf]").first.input_value(), "verb": "approve", "hash": first.hash}
    page.request.post(f"/tasks/{first.id}", form=form)
    assert page.request.post(f"/tasks/{second.id}", form=form).status == 409
    assert console.settled(first.run).tasks == (second,)
    assert console.wires("stale") == 0


def test_a_live_update_leaves_an_open_form_alone(console, open_as):
    steps = """
        - id: each
          for_each: "${[1, 2, 3]}"
          do:
            - switch:
                - {when: item == 1, then: [{id: one, set: 1}]}
                - {when: item == 2, then: [{id: two, set: 2}]}
              default: [{id: many, set: 3}]
          collect: "${item}"
        - try: [{id: first, wait: {signal: go}}]
          catch: [{then: [{fail: no signal}]}]
        - {id: second, wait: {signal: stop}}
        - end: done
        """
    run = console.run(steps)
    page = open_as("support-bot", f"/runs/{run.run}")
    page.get_by_text("Cancel…").click()
    console.ask(lambda client: client.signal(run.run, "go", detach=True))
    expect(page.locator('[data-step="second"]')).to_have_attribute("data-state", "waiting")
    check_layout(page, "nested")
    press(page, "Cancel the run")
    expect(status(page)).to_have_text("cancelled")


def test_two_people_approve_and_neither_is_asked_twice(console, open_as):
    task = console.wire("<b>twice</b>", option="approval: {role: finance, count: 2}").tasks[0]
    first, second = open_as("finance-lead", f"/tasks/{task.id}"), open_as("both", f"/tasks/{task.id}")
    expect(first.locator("#about")).to_contain_text("0 of 2 approvals")
    press(first, "Approve")
    expect(first.get_by_role("status").first).to_contain_text("1 of 2 approvals, which is not yet enough")
    first.goto("/")
    expect(first.locator(f'#others a[href="/tasks/{task.id}"]')).to_contain_text("1 of 2 approvals")
    first.goto(f"/tasks/{task.id}")
    expect(first.locator("#about")).to_contain_text("1 of 2 approvals, by finance-lead")
    expect(first.locator("#args")).to_contain_text("<b>twice</b>")
    expect(first.locator(".decision")).to_contain_text("already approved")
    assert (first.locator("main button").count(), console.wires("<b>twice</b>")) == (0, 0)
    check_layout(first, "approved-once")
    press(second, "Approve")
    expect(status(second)).to_have_text("succeeded")
    assert console.wires("<b>twice</b>") == 1


def test_a_redacted_path_in_a_fan_out_is_on_no_part_of_the_page(console, open_as):
    steps = """
        - id: each
          for_each: "${rows}"
          do: [{id: pay, effect: wire.send, with: {to: "${item.to}", amount: 31}, key: "w:${item.to}", rollback: none}]
        - end: done
        """
    rows = [{"to": "hush-ann", "memo": "[redacted]"}, {"to": "Ж", "memo": "bicycles"}]
    run = console.run(steps, {"rows": rows}, telemetry={"redact": ["pay.to"]})
    page = open_as("finance-lead", f"/runs/{run.run}")
    expect(page.locator("#inputs")).to_contain_text("bicycles")
    assert [page.locator(f"#{part} .redacted").count() for part in ("inputs", "effects")] == [2, 4]
    assert [secret for secret in ("hush-ann", "Ж") if secret in page.content()] == []
    check_layout(page, "redacted")


def test_the_diagram_draws_branches_side_by_side_and_tallies_a_called_step(console, open_as):
    called = spec("[{id: order, ask: {role: legal, question: Which order}}, {end: '${order}'}]", workflow="drawn")
    console.ask(lambda client: client.publish(called))
    run = console.run("""
        - try:
            - parallel:
                lines: [{id: each, for_each: [1, 2], do: [{id: match, workflow: drawn}]}]
                timing: [{id: known, set: 1}, {id: pause, wait: {for: 90m}}]
          interrupt: {signal: cancel, after: 2d}
          catch: [{codes: [interrupted], then: [{end: cancelled}]}]
        - end: done
    """)
    page = open_as("on-call", f"/runs/{run.run}")
    order, known = (page.locator(f'.box[data-step="{name}"]') for name in ("match.order", "known"))
    expect(order.locator(".state")).to_have_text("2 waiting")
    expect(page.locator('.box[data-step="try"]')).to_contain_text("interrupt on signal cancel or after 2d")
    check_layout(page, "branches")
    assert order.bounding_box()["x"] + order.bounding_box()["width"] <= known.bounding_box()["x"]
    console.ask(lambda client: client.signal(run.run, "cancel"))
    expect(status(page)).to_have_text("succeeded")
    expect(page.locator('.box[data-step="match"] .state')).to_have_text("2 cancelled")
    check_layout(page, "interrupted")
