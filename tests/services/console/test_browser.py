"""The console in real Chromium. With INTERLOCK_SCREENSHOTS naming a folder, it keeps pictures of the pages."""

import os
import shutil
import signal
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.services.console.console_project import ConsoleProject
from tests.support import servers
from tests.support.commands import Shell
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


@pytest.fixture(scope="module")
def on_nats(tmp_path_factory, stripe_url, console):
    """A second console, and the nats-server that holds its journal."""
    shell = Shell(tmp_path_factory.mktemp("console-on-nats"))
    with servers.nats(tmp_path_factory.mktemp("nats")) as nats:
        try:
            yield ConsoleProject(shell, stripe_url, console.model, nats), nats
        finally:
            shell.close()


@pytest.fixture
def open_as(browser, console):
    contexts, faults = [], []

    def open_as(principal, path="/", console=console):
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
    expect(page.locator("#args")).to_contain_text("amount: In cents")
    expect(page.locator("#evidence")).to_contain_text("policy2026-01")
    expect(page.locator("#why")).to_contain_text("large-refunds")
    expect(page.locator("#why")).to_contain_text("decision.amount is 48000")
    expect(page.locator("#about")).to_contain_text(run.tasks[0].hash)
    check_layout(page, "approval")
    page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    page.get_by_role("button", name="Copy").last.click()
    expect(page.get_by_role("button", name="Copied")).to_be_visible()
    assert page.evaluate("() => navigator.clipboard.readText()") == run.tasks[0].hash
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
    page.locator("#decided").get_by_role("link", name=run.tasks[0].id).click()
    expect(page.locator("#closed")).to_contain_text("Approved by finance-lead")
    check_layout(page, "closed")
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
    page.get_by_label("Receipt").fill('{"reference": "w-77"}')
    press(page, "It was applied")
    expect(page.locator("#confirm")).to_contain_text("w-77")
    check_layout(page, "unknown")
    press(page, "Confirm the receipt")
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
    expect(page.locator(".field .error")).to_contain_text("out of bounds")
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
    assert page.locator("main form").count() == 0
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
    assert (first.locator("main form").count(), console.wires("<b>twice</b>")) == (0, 0)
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


@pytest.mark.parametrize("journal", ["sqlite", "jetstream"])
def test_a_second_tap_on_a_slow_link_gets_the_usual_confirmation(console, open_as, request, journal):
    console = console if journal == "sqlite" else request.getfixturevalue("on_nats")[0]
    steps = """
        - {id: n, ask: {role: finance, question: "How much?"}, schema: {type: integer}}
        - id: wire
          effect: wire.send
          with: {to: tapped, amount: "${n}"}
          key: tapped
          rollback: none
          approval: {role: finance}
        - end: "${wire.amount}"
        """
    run = console.run(steps)
    page, lost = open_as("finance-lead", f"/tasks/{run.tasks[0].id}", console), []

    def tap_twice(caption):
        """The first tap is recorded, but its answer is held back while the page polls and is tapped again."""
        held, polls = [], []

        def slow_link(route):
            if route.request.method == "POST" and not held:
                lost.append(route.fetch(max_redirects=0).status)
                held.append(route)
            else:
                polls.extend(held)
                route.continue_()

        (button := page.get_by_role("button", name=caption, exact=True)).scroll_into_view_if_needed()
        box = button.bounding_box()
        page.route("**/tasks/*", slow_link)
        page.mouse.click(box["x"] + 9, box["y"] + 9)
        servers.wait_for(lambda: page.wait_for_timeout(20) or polls, "a poll after the first tap")
        page.wait_for_timeout(300)
        page.mouse.click(box["x"] + 9, box["y"] + 9)
        expect(page.locator("#decided")).to_be_visible()
        held[0].abort()
        page.unroute_all()

    page.get_by_label("Answer").fill("1,250")
    tap_twice("Send answer")
    expect(page.locator("#decided")).to_contain_text("You answered")
    page.locator("#tasks a.task").click()
    tap_twice("Approve")
    expect(page.locator("#decided")).to_contain_text("wire.send was applied")
    assert (lost, console.settled(run.run).output, console.wires("tapped")) == ([303, 303], 1250, 1)


def test_a_page_warns_while_nats_hangs_and_then_catches_up(on_nats, open_as):
    console, nats = on_nats
    page = open_as("finance-lead", "/", console)
    nats.process.send_signal(signal.SIGSTOP)
    try:
        expect(page.locator("#toast")).to_contain_text("not answering")
    finally:
        nats.process.send_signal(signal.SIGCONT)
    console.wire("after-the-hang")
    expect(page.locator("#own")).to_contain_text("after-the-hang")
    expect(page.locator("#toast")).to_be_hidden()
    nats.kill()
    page.goto("/runs")
    expect(page.get_by_role("heading")).to_have_text("Unavailable")
    check_layout(page, "unavailable")
    nats.start()
    expect(page.get_by_role("heading", level=1)).to_have_text("Runs")


PAYOUTS = """
    - id: each
      for_each: "${payees}"
      do:
        - id: wire
          effect: wire.send
          with: {to: "${item.name}", amount: "${item.cents}"}
          key: "${batch}:${item.name}"
          rollback: none
          approval: {role: finance, when: "item.cents > 1000 || item.?is_new.orValue(false)"}
    - {id: booked, wait: {signal: booked}, schema: {type: object, properties: {reference: {type: string}}}}
    - fail: The ledger is closed
    """
PAYEE = {
    "name": {"type": "string", "title": "Name"},
    "cents": {"type": "integer", "minimum": 1, "title": "Amount", "description": "In euro cents"},
    "is_new": {"type": "boolean", "title": "First payment"},
}
PAYEES = {"type": "array", "title": "Payees", "items": {"required": ["name", "cents"], "properties": PAYEE}}


def test_a_batch_is_started_approved_together_signalled_and_resumed(console, open_as):
    inputs = {"batch": {"schema": {"type": "string"}}, "payees": {"schema": PAYEES}}
    console.ask(lambda client: client.publish(spec(PAYOUTS, workflow="payouts", inputs=inputs)))
    page = open_as("support-bot", "/start")
    check_layout(page, "workflows")
    page.get_by_role("link", name="payouts").click()
    page.get_by_label("batch").fill("march")
    for n, (name, cents) in enumerate([("Northwind Paper", "48 000"), ("Contoso Freight", "12.000")]):
        if n:
            press(page, "Add to Payees")
            expect(page.get_by_label("Name").nth(n)).to_be_focused()
        page.get_by_label("Name").nth(n).fill(name)
        page.get_by_label("Amount").nth(n).fill(cents)
    page.keyboard.press("Enter")
    expect(page.locator(".error")).to_contain_text("could mean 12000 or 12")
    check_layout(page, "start")
    page.get_by_label("Amount").last.fill("12000")
    page.keyboard.press("Enter")
    expect(page.locator("#tasks .count")).to_have_text("2")
    run = page.url.partition("?")[0]

    lead = open_as("finance-lead", "/?q=march&sort=amount")
    check_layout(lead, "inbox-searched")
    lead.get_by_role("link", name="Review 2 approvals together").click()
    expect(lead.get_by_role("button", name="Approve 0 of 2")).to_be_disabled()
    lead.get_by_label("Tick all").check()
    check_layout(lead, "together")
    press(lead, "Approve 2 of 2")
    expect(lead.locator("#approved .good")).to_have_count(2)
    check_layout(lead, "together-given")

    expect(page.locator("#standing")).to_contain_text("Waiting for the signal")
    page.get_by_text("Signal…").click()
    page.get_by_role("link", name="Send booked").click()
    check_layout(page, "signal")
    press(page, "Send the signal")
    expect(status(page)).to_have_text("failed")
    page.get_by_text("Resume…").click()
    check_layout(page, "run-failed")
    page.goto("/runs")
    check_layout(page, "runs-problems")
    page.goto("/resume?workflow=payouts")
    check_layout(page, "resume")
    press(page, "Resume 1 of 1")
    check_layout(page, "resumed")
    page.goto(run)
    expect(page.locator("#timeline")).to_contain_text("resume asked")
    assert (console.wires("Northwind"), console.wires("Contoso")) == (1, 1)

    page.get_by_role("link", name="Schedules").click()
    press(page, "Run now")
    expect(page.get_by_role("status").first).to_contain_text("You ran the schedule nightly")
    page.get_by_role("link", name="Schedules").click()
    check_layout(page, "schedules")
