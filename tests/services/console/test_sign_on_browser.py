"""Sign-on from end to end in real Chromium: an OpenID provider, a mail server, and a bank that lists its payments."""

import json

import pytest
from playwright.sync_api import expect

from interlock.journal import attestation
from interlock.services.host.nats import server
from interlock.services.project import Project
from tests.services.console.test_browser import DESKTOP, PATIENCE_MS, browser, check_layout, press  # noqa: F401
from tests.support.engine import ALLOW_ALL, spec
from tests.support.openid import SECRET, openid_provider
from tests.support.receivers import mailbox
from tests.support.servers import NatsServer, wait_for

TOOLS = """
from interlock.contracts import Toolbox

tools = Toolbox()


@tools.effect("bank.pay")
def pay(cents: int) -> dict:
    with open("payments.txt", "a") as payments:
        print(cents, file=payments)
    return {"cents": cents}
"""
STEPS = """
    - id: paid
      effect: bank.pay
      with: {cents: 48000}
      key: invoice-1
      rollback: none
      approval: {role: finance, count: 2, amend: {cents: self <= args.cents}}
    - end: "${paid.cents}"
    """
REASON = "Is this <b>the</b> right account?\nPlease check."


@pytest.fixture(scope="module")
def provider():
    with openid_provider() as started:
        yield started


@pytest.fixture(params=["sqlite", "jetstream with logins"])
def mails(request, shell, provider):
    """Starts the services, and returns the mails that they send."""
    settings = {
        "tools": [{"python": "tools.py"}],
        "principals": {"AP.Bot@example.com": {"roles": "worker"}, "admin": {"roles": "operator"}},
        "policy": [ALLOW_ALL],
        "oidc": provider.settings(recheck="1s"),
        "notify": [{"on": ["task_opened"], "role": "finance", "apprise_env": "FINANCE_MAIL"}],
        "nats": {"logins": "logins"},
    }
    files = {"interlock.yaml": json.dumps(settings), "pay.json": json.dumps(spec(STEPS)), "tools.py": TOOLS}
    for name, text in (files | {"payments.txt": ""}).items():
        (shell.folder / name).write_text(text)
    with mailbox() as box:
        shell.env["FINANCE_MAIL"] = box.url
        if request.param != "sqlite":
            broker = NatsServer(shell.folder / "nats", server.access(Project.load(shell.folder)))
            broker.start()
            request.addfinalizer(broker.kill)
            shell.env["INTERLOCK_JOURNAL"] = broker.url
            shell.start("serve", "all")
        shell.start("console", "--port", "0", env=SECRET)
        yield box.mails
        shell.close()


@pytest.fixture
def page(browser):  # noqa: F811
    with browser.new_context(viewport=DESKTOP) as context:
        context.set_default_timeout(PATIENCE_MS)
        yield context.new_page()


def to_provider(page):
    page.get_by_role("link", name="Continue with single sign-on").click()
    page.get_by_placeholder("sub").wait_for()


def authorize(page, subject):
    page.get_by_placeholder("sub").fill(subject)
    press(page, "Authorize")


def sign_on(page, subject, link=None):
    if link:
        page.context.clear_cookies()
        page.goto(link)
    to_provider(page)
    authorize(page, subject)
    expect(page.locator(".who")).to_have_text(f"{subject}@example.com")
    return page


def approve(page):
    with page.expect_navigation():
        press(page, "Approve")


def test_two_people_follow_a_mail_sign_on_and_approve_a_lowered_amount(shell, provider, mails, page):
    def link_in_mail(number):
        wait_for(lambda: len(mails) >= number, f"mail {number}")
        return mails[number - 1].get_content().split()[-1]

    def look(name):
        if "INTERLOCK_JOURNAL" not in shell.env:  # The pages are the same on both journals.
            check_layout(page, name)

    def payments():
        return (shell.folder / "payments.txt").read_text().split()

    def roles_of(name):
        found = shell.json("people", "--as", "admin")["people"]
        return next(each["provider_roles"] for each in found if each["name"] == name)

    for subject in ("ann", "ben", "cat"):
        provider.account(subject, "ap-leads", email=f"{subject.title()}@Example.com")
    shell("run", "pay.json", "--id", "r-1", "--detach", status=None)

    # A wrong state and an expired ID token sign nobody in.
    page.goto(link := link_in_mail(1))
    look("sign-on")
    to_provider(page)
    page.goto(page.url.replace("state=", "state=x"))
    authorize(page, "ann")
    expect(page.get_by_role("alert")).to_contain_text("began in another browser")
    look("sign-on-refused")
    page.goto(link)
    to_provider(page)
    provider.seconds_behind = 7200
    authorize(page, "ann")
    expect(page.get_by_role("alert")).to_contain_text("expired")
    provider.seconds_behind = 0

    # The refusal has kept the mail's link. Ann lowers the amount.
    expect(sign_on(page, "ann")).to_have_url(link)
    page.get_by_text("Amend instead").click()
    page.get_by_label("cents").fill("30000")
    with page.expect_navigation():
        press(page, "Amend")
    link = link_in_mail(2)

    # Cat approves, and then leaves the group. So Ann's approval is not enough, and the task is opened again.
    anns = page.context.cookies()
    approve(sign_on(page, "cat", link))
    cats = page.context.cookies()
    provider.account("cat", "ap-clerks", email="cat@example.com")
    wait_for(lambda: roles_of("cat@example.com") == ["worker"], "the console to ask the provider")
    page.context.add_cookies(anns)
    page.goto(link)
    approve(page)
    page.context.add_cookies(cats)
    page.goto(link := link_in_mail(3))
    expect(page.get_by_role("heading", name="Not allowed")).to_be_visible()
    assert payments() == []

    # Ben's session ends while he types. Nothing is sent, and his text comes back.
    sign_on(page, "ben", link)
    page.get_by_label("Reason to reject").fill(REASON)
    assert "signed out everywhere" in shell("people", "revoke", "Ben@example.com", "--as", "admin").out
    press(page, "Reject")
    expect(page.get_by_text("nothing was sent")).to_be_visible()
    page.get_by_text("Use a password file").click()
    look("sign-on-unsent")
    expect(sign_on(page, "ben").locator("#unsent")).to_contain_text("Nothing was sent")
    expect(page.get_by_label("Reason to reject")).to_have_value(REASON)
    look("task-unsent")

    approve(page)
    wait_for(lambda: shell("attestation", "r-1", status=None).status == 0, "the attestation")
    assert (payments(), shell.json("audit", "r-1")["ok"]) == (["30000"], True)
    assert attestation.claim_in(shell.json("attestation", "r-1")).principal == "ap.bot@example.com"
    [started] = [
        line for line in shell("journal", "r-1").out.splitlines() if "interlock.ledger" in line and "grants" in line
    ]
    assert [f"{name}@example.com" in started for name in ("ann", "ben", "cat")] == [True, True, False]
