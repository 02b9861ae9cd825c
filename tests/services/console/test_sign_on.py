"""Sign-on and sessions, with the console and the stages in the test's process and a clock that it can move."""

import html
import re
from urllib.parse import parse_qs, urlsplit

import httpx2
import pytest

from interlock.contracts.errors import InterlockError
from interlock.services.console import unsent, upkeep
from interlock.services.console.app import application
from interlock.services.console.auth import Auth
from interlock.services.console.provider import claim_at
from interlock.services.console.sessions import SESSION_S
from tests.support.bank import Bank
from tests.support.engine import Engine, spec
from tests.support.openid import SECRET, openid_provider

PAY = "{id: paid, effect: pay, with: {to: a, amount: 9}, key: k, rollback: tool, approval: {role: finance, count: 2}}"
STEPS = f"[{PAY}, end: 1]"
OWN = {"Sec-Fetch-Site": "same-origin"}


@pytest.fixture(scope="module")
def provider():
    with openid_provider() as started:
        yield started


@pytest.fixture
def bank(engine, provider, monkeypatch):
    monkeypatch.setenv(*next(iter(SECRET.items())))
    provider.is_down, engine.settings["oidc"] = False, provider.settings()
    for subject in ("ann", "ben"):
        provider.account(subject, "ap-leads", "unmapped")
    return Bank(engine.tools)


class Browser(httpx2.AsyncClient):
    async def csrf(self, path="/"):
        return re.search(r'name="csrf" value="([^"]+)"', (await self.get(path)).text)[1]

    async def is_signed_in(self):
        return (await self.get("/")).status_code == 200

    async def with_password(self, principal, **more):
        form = {"csrf": await self.csrf("/sign-in"), "principal": principal, **more}
        return await self.post("/sign-in", data=form | {"password": (self.auth_files / principal).read_text()})

    async def to_provider(self, to="/"):
        return (await self.get("/sign-in/provider", params={"next": to})).headers["location"]

    async def sign_on(self, provider, subject, to="/"):
        return await self.get(provider.authorize(await self.to_provider(to), sub=subject))

    async def approve(self, run):
        form = {"csrf": await self.csrf(), "verb": "approve", "hash": run.tasks[0].hash}
        return (await self.post(f"/tasks/{run.tasks[0].id}", data=form)).status_code


async def console(engine, like=None):
    """Returns a browser at a new replica of the console. It shares the cookies of the browser `like`."""
    client = await engine.client()
    transport, auth = client._opened[0], Auth(client.project)
    auth.provide_passwords()
    app = httpx2.ASGITransport(application(client, transport, auth))
    browser = Browser(transport=app, base_url="http://127.0.0.1", cookies=like and like.cookies.jar)
    browser.auth_files, browser.recheck = auth.folder, lambda: upkeep.recheck_due(transport, auth.provider)
    return browser


async def signed_on(engine, provider, subject):
    browser = await console(engine)
    assert (await browser.sign_on(provider, subject)).status_code == 303
    return browser


async def roles(engine, subject="ann"):
    found = await (await engine.client("admin")).people()
    return next(person.provider_roles for person in found if person.name == f"{subject}@example.com")


def next_page(response):
    return parse_qs(urlsplit(response.headers["location"]).query)["next"][0]


def refusal(response):
    assert (response.status_code, "interlock_session" in response.headers.get("set-cookie", "")) == (403, False)
    return html.unescape(response.text)


async def test_a_role_that_is_removed_at_the_provider_voids_an_approval_of_someone_who_is_away(engine, bank, provider):
    report = await (await engine.client()).check(spec(STEPS.replace("count: 2", "count: 3")))
    assert [each.message for each in report.diagnostics if each.code == "policy_denied"] == []
    run, ann, ben = await engine.run(STEPS), *[await signed_on(engine, provider, each) for each in ("ann", "ben")]
    assert await ann.approve(run) == 303
    provider.account("ann", "ap-clerks")
    await ben.recheck()
    assert await roles(engine) == ("finance",)
    engine.skip(300)
    before = provider.refreshes
    for replica in (ann, ben):
        await replica.recheck()
    assert (await roles(engine), provider.refreshes - before) == (("worker",), 2)
    assert await ben.approve(run) == 303
    again = await engine.reaches(run.run, lambda shown: shown.tasks and shown.tasks[0].id != run.tasks[0].id)
    assert (again.tasks[0].approved_by, await ann.approve(again), bank.calls) == (("ben@example.com",), 403, 0)


async def test_roles_outlast_an_outage_until_they_lapse_and_end_with_a_revoked_token(engine, bank, provider):
    ann = await signed_on(engine, provider, "ann")
    engine.skip(300)
    provider.is_down = True
    await ann.recheck()
    assert (await roles(engine), await ann.is_signed_in()) == (("finance",), True)
    assert (await (await console(engine)).get("/sign-in/provider")).status_code == 503
    engine.skip(86_400)
    assert await roles(engine) == ()
    provider.is_down = False
    await ann.recheck()
    assert await roles(engine) == ("finance",)
    await ann.sign_on(provider, "ann")
    provider.revoke_tokens("ann")
    engine.skip(300)
    await ann.recheck()
    assert (await roles(engine), await ann.is_signed_in()) == ((), False)


async def test_an_operator_revokes_at_once_and_a_restricted_role_does_not_become_a_free_one(engine, bank, provider):
    engine.settings["policy"] = [{"name": "all", "allow": "*"}, {"name": "no", "deny": "pay", "roles": "finance"}]
    ann, boss = await signed_on(engine, provider, "ann"), await console(engine)
    await boss.with_password("boss")
    with pytest.raises(InterlockError, match="may not revoke"):
        await (await engine.client("boss")).revoke_person("ann@example.com")
    admin, as_ann = await engine.client("admin"), await engine.client("ann@example.com")
    with pytest.raises(InterlockError, match="did you mean"):
        await admin.revoke_person("anne@example.com")
    assert "'no' denies" in (await as_ann.run(spec(STEPS))).error.message
    for name in ("Ann@example.com", "boss"):
        assert (await admin.revoke_person(name)).provider_roles == ()
    assert "holds no role" in (await as_ann.run(spec(STEPS))).error.message
    engine.skip(300)
    await ann.recheck()
    assert (await ann.is_signed_in(), await boss.is_signed_in(), await roles(engine)) == (False, False, ())
    await ann.sign_on(provider, "ann")
    assert (await ann.is_signed_in(), await roles(engine)) == (True, ("finance",))


async def test_only_a_verified_address_with_a_role_signs_in(engine, bank, provider):
    browser = await console(engine)
    for claims, problem in [
        ({"email_verified": False}, "not verified"),
        ({"email_verified": "false"}, "not verified"),
        ({"email": None}, "no e-mail address"),
        ({"email": "boss"}, "not an e-mail address"),
        ({"email": "\u212aim@example.com"}, "not an e-mail address"),
        ({"groups": ["finance", {"ap-leads": 1}]}, "no group that has a role"),
        ({"groups": "not-ap-leads"}, "no group that has a role"),
    ]:
        provider.account("odd", "ap-leads", **claims)
        assert problem in refusal(await browser.sign_on(provider, "odd"))


async def test_an_account_and_its_address_stay_paired_until_an_operator_forgets_them(engine, bank, provider):
    browser = await signed_on(engine, provider, "ann")
    provider.account("ben", "ap-leads", email="ANN@example.com")
    assert "another account has signed in as ann@example.com" in refusal(await browser.sign_on(provider, "ben"))
    provider.account("ann", "ap-leads", email="second@example.com")
    assert "people forget ann@example.com" in refusal(await browser.sign_on(provider, "ann"))
    await (await engine.client("admin")).revoke_person("ann@example.com", forget=True)
    assert [(await browser.sign_on(provider, each)).status_code for each in ("ann", "ben")] == [303, 303]


async def test_a_sign_in_holds_only_with_its_own_state_nonce_and_verifier(engine, bank, provider):
    browser, other = await console(engine), await console(engine)
    url = await browser.to_provider()
    back = provider.authorize(url, sub="ann")
    assert "another browser" in refusal(await other.get(back))
    assert "another browser" in refusal(await browser.get(back.replace("state=", "state=x")))
    others = parse_qs(urlsplit(await other.to_provider()).query)["state"][0]
    assert "wrong verifier" in refusal(await other.get(re.sub("state=[^&]+", f"state={others}", back)))
    forged = provider.authorize((await other.to_provider()).replace("nonce=", "nonce=x"), sub="ann")
    assert "nonce" in refusal(await other.get(forged))
    assert "access_denied" in refusal(await other.get(provider.authorize(await other.to_provider(), action="deny")))
    await browser.to_provider()  # In a second tab.
    assert (await browser.get(back)).status_code == 303
    assert "has expired" in refusal(await browser.get(back))


async def test_without_a_refresh_token_a_session_ends_with_the_id_token(engine, bank):
    with openid_provider(600, refresh_tokens=False) as provider:
        engine.settings["oidc"] = provider.settings()
        provider.account("ann", "ap-leads")
        ann = await signed_on(engine, provider, "ann")
    assert await ann.is_signed_in()
    engine.skip(600)
    assert (await ann.is_signed_in(), await roles(engine)) == (False, ("finance",))


def test_a_claim_may_be_nested_or_have_dots_in_its_name():
    claims = {"realm_access": {"roles": ["a"]}, "https://example.com/roles": ["b"], "flat": "c"}
    paths = ("realm_access.roles", "https://example.com/roles", "flat.x")
    assert [claim_at(claims, path) for path in paths] == [["a"], ["b"], None]


async def test_a_session_holds_across_replicas_and_restarts_until_it_ends(engine):
    first = await console(engine)
    await first.with_password("boss")
    await engine.close()
    second, copy = await console(engine, like=first), await console(engine)
    copy.cookies.update(first.cookies)
    assert (await second.is_signed_in(), await copy.is_signed_in()) == (True, True)
    await second.post("/sign-out", data={"csrf": await copy.csrf()})
    assert not await copy.is_signed_in()
    for end in (lambda: engine.skip(SESSION_S), lambda: (second.auth_files / "boss").write_text("changed")):
        await second.with_password("boss")
        assert await second.is_signed_in()
        end()
        assert not await second.is_signed_in()


async def test_two_projects_on_one_host_keep_their_own_sessions(engine, tmp_path):
    (tmp_path / "other").mkdir()
    first, other = await console(engine), Engine(tmp_path / "other")
    second = await console(other, like=first)
    for browser in (first, second):
        await browser.with_password("boss")
    assert (await first.is_signed_in(), await second.is_signed_in()) == (True, True)
    await other.close()


async def test_signing_in_keeps_the_page_and_its_filter(engine, bank, provider):
    browser, page = await console(engine), "/runs?status=failed&workflow=a%26b+%C3%A9"
    to = next_page(await browser.get(page))
    assert (await browser.sign_on(provider, "ann", to)).headers["location"] == page
    assert (await browser.with_password("boss", next=to)).headers["location"] == page
    assert (await browser.sign_on(provider, "ann", "//example.invalid")).headers["location"] == "/"


async def test_a_form_that_outlives_its_session_is_not_sent_and_comes_back_to_its_own_browser(engine, bank):
    run, browser, other = await engine.run(STEPS), await console(engine), await console(engine)
    await other.with_password("boss")
    task = f"/tasks/{run.tasks[0].id}"

    async def comes_back(path, form, headers=OWN):
        browser.cookies.clear()
        [to] = parse_qs(urlsplit((await browser.post(path, data=form, headers=headers)).headers["location"]).query)[
            "next"
        ]
        assert (await browser.with_password("boss", next=to)).headers["location"] == to
        assert "Nothing was sent" not in (await other.get(to)).text
        return to, (await browser.get(to)).text

    to, page = await comes_back(task, {"verb": "reject", "reason": "the wrong <account>"})
    assert (to.partition("?")[0], "Nothing was sent" in page) == (task, True)
    assert "Nothing was sent" not in (await browser.get(to)).text
    to, page = await comes_back(f"/runs/{run.run}/cancel", {})
    assert (to.partition("?")[0], "Nothing was sent" in page) == (f"/runs/{run.run}", True)
    assert "too long to keep" in (await comes_back(task, {"reason": "x" * unsent.MAX_BYTES}))[1]
    assert (await comes_back(task, {"reason": "planted"}, {"Sec-Fetch-Site": "cross-site"}))[0] == task
    stale = await browser.post(task, data={"csrf": "old", "verb": "reject"}, headers=OWN, follow_redirects=True)
    assert (stale.url.path, "Nothing was sent" in stale.text) == (task, True)
    assert (await (await engine.client()).show(run.run)).tasks == run.tasks
