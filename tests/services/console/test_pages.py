"""Tests of what each of the console's URLs returns to each kind of principal."""

import html
import re

import pytest

from interlock.contracts import events as e
from tests.services.console.console_project import stranger
from tests.support.engine import spec


def events(console, run):
    export = console.ask(lambda client: client.journal(run))
    return [event for message in export.messages() for event in message.envelope.events]


def test_only_a_post_with_the_sessions_own_token_decides(console):
    task = console.wire("forged").tasks[0]
    form = {"verb": "approve", "hash": task.hash}
    with console.visitor("finance-lead") as lead, console.visitor("both") as other, stranger(console.url) as nobody:
        for path in (f"/tasks/{task.id}", f"/runs/{task.run}/cancel", f"/runs/{task.run}/resume", "/sign-out"):
            for token in ({}, {"csrf": ""}, {"csrf": "é"}, {"csrf": other.token()}):
                assert lead.post(path, data=form | token).status_code == 403
            own = form | {"csrf": lead.token()}
            assert lead.post(path, data=own, headers={"Sec-Fetch-Site": "same-site"}).status_code == 403
            assert nobody.post(path, data=own).headers["location"].startswith("/sign-in")
        assert console.settled(task.run).tasks == (task,)
        assert lead.submit(f"/tasks/{task.id}", verb="reject", reason="x" * 2**20).status_code == 413
        assert lead.submit(f"/tasks/{task.id}", verb="reject", reason="wrong account").status_code == 303
        assert console.settled(task.run).error.code == "approval_denied"
        assert "wrong account" in lead.get(f"/runs/{task.run}").text
        assert lead.submit(f"/tasks/{task.id}", **form).status_code == 409
        assert "Resume the run" in lead.get(f"/runs/{task.run}").text
        assert lead.submit(f"/runs/{task.run}/resume").status_code == 303
    assert console.settled(task.run).status == "waiting"
    assert console.wires("forged") == 0


def test_get_and_head_change_nothing_but_the_record_of_who_saw_a_run(console):
    task = console.wire("previewed").tasks[0]
    before, run = events(console, task.run), f"/runs/{task.run}"
    paths = ["/", "/runs", f"/tasks/{task.id}", f"{run}/cancel", f"{run}/resume", "/sign-in", "/sign-out", "/nowhere"]
    with console.visitor("finance-lead") as lead:
        query = {"verb": "approve", "hash": task.hash, "csrf": lead.token()}
        for method, path in [("HEAD", run), *((method, path) for method in ("GET", "HEAD") for path in paths)]:
            response = lead.request(method, path, params=query)
            assert response.status_code in (200, 404, 405)
            assert "default-src 'none'" in response.headers["content-security-policy"]
            assert "frame-ancestors 'none'" in response.headers["content-security-policy"]
        assert events(console, task.run) == before
        assert [lead.get(run, params=query).status_code for _ in range(2)] == [200, 200]
    assert events(console, task.run) == [*before, e.Seen("finance-lead")]


def test_signing_in_and_out(console):
    with stranger(console.url) as visitor:
        assert visitor.get("/healthz").json() == {"ok": True}
        assert visitor.get("/runs").headers["location"] == "/sign-in?next=/runs"
        password = console.password("examiner")
        assert visitor.post("/sign-in", data={"principal": "examiner", "password": password}).status_code == 403
        assert visitor.sign_in("on-call", password).status_code == 403
        assert visitor.sign_in("../logins/examiner", password).status_code == 403
        assert [visitor.sign_in("nobody", "").status_code for _ in range(6)] == [403] * 5 + [429]
        for elsewhere in ("//example.invalid", "https://example.invalid", "/\\example.invalid", "/runs\n"):
            response = visitor.sign_in("examiner", password, next=elsewhere)
            assert response.headers["location"] == "/"
        assert {"httponly", "samesite=lax"} <= set(response.headers["set-cookie"].lower().split("; "))
        cookie = {"Cookie": response.headers["set-cookie"].partition(";")[0]}
        visitor.submit("/sign-out")
        assert visitor.get("/", headers=cookie).status_code == 303


def test_a_submitter_is_not_offered_the_approval_of_their_own_effect(console):
    task = console.wire("own", principal="both").tasks[0]
    with console.visitor("both") as both, console.visitor("examiner") as examiner:
        page = both.get(f"/tasks/{task.id}").text
        assert "cannot approve its effects" in page
        assert "data-decides" not in page
        assert task.id in both.get("/").text.partition('id="others"')[2]
        assert "Cancel the run" in both.get(f"/runs/{task.run}").text
        assert "Cancel the run" not in examiner.get(f"/runs/{task.run}").text
        assert examiner.submit(f"/runs/{task.run}/cancel").status_code == 403


def test_an_effect_that_was_not_applied_is_sent_again(console):
    task = console.wire("lost-2", option="timeout: 1s").tasks[0]
    with console.visitor("finance-lead") as lead:
        refused = lead.submit(f"/tasks/{task.id}", verb="resolve", value="{half")
        assert (refused.status_code, "is not JSON" in refused.text, "{half" in refused.text) == (422, True, True)
        assert lead.submit(f"/tasks/{task.id}", verb="resolve", outcome="not_applied").status_code == 303
    console.settled(task.run)
    assert console.wires("lost-2") == 2


def test_secrets_and_what_derives_from_them_are_hidden_by_role(console):
    steps = """
        - {id: plain, set: "${topic}"}
        - {id: profile, set: {phone: "${contact.phone}", city: "${contact.city}"}}
        - {id: shouted, set: "${card.upperAscii()}"}
        - id: each
          for_each: "${[shouted]}"
          do: [{id: inner, set: "${item + '!'}"}]
          collect: "${inner}"
        - {id: wire, effect: wire.send, with: {to: "${shouted}", amount: 1}, key: "${card}", rollback: none}
        - {id: sure, ask: {role: legal, question: "Is ${card} right?"}, schema: {type: boolean}}
        - fail: "no ${card}"
        """
    inputs = {"card": "hush-4242", "topic": "bicycles", "contact": {"phone": "hush-0100", "city": "harbour town"}}
    declared = {"card": {"classification": "restricted"}, "topic": {}, "contact": {}}
    telemetry = {"redact": ["profile.phone"], "trace": {"card": "card", "topic": "topic"}}
    run = console.run(steps, inputs, declared=declared, telemetry=telemetry)
    page, task = f"/runs/{run.run}", f"/tasks/{run.tasks[0].id}"
    with console.visitor("finance-lead") as lead, console.visitor("counsel") as counsel:
        assert "Is hush-4242 right?" in counsel.get(task).text
        pages = [lead.get("/"), lead.get(task), lead.get(page), counsel.get(page)]
        assert counsel.submit(task, verb="answer", value="true").status_code == 303
        assert console.settled(run.run).error.code == "workflow_failed"
        pages += [lead.get(page), counsel.get(page)]
    assert [(each.status_code, "hush" in each.text.lower()) for each in pages] == [(200, False)] * 6
    assert "bicycles" in pages[-1].text
    assert pages[-1].text.count("harbour town") == 2
    for principal in ("support-bot", "on-call", "examiner"):
        with console.visitor(principal) as visitor:
            text = visitor.get(page).text
            assert all(secret in text for secret in ("HUSH-4242!", "hush-0100", "no hush-4242"))
            assert 'class="redacted"' not in text


def test_runs_are_filtered_and_paged(console):
    source = spec("- end: done", workflow="paged")

    async def submit(client):
        return [(await client.run(source, detach=True)).run for _ in range(27)]

    submitted = [console.settled(run).run for run in console.ask(submit)]
    with console.visitor("on-call") as visitor, console.visitor("counsel") as counsel:
        first = visitor.get("/runs?workflow=paged&status=succeeded").text
        second = visitor.get(html.unescape(re.search(r'rel="next" href="([^"]+)"', first)[1])).text
        listed = [re.findall(r'href="/runs/([^"]+)"', page) for page in (first, second)]
        assert [len(page) for page in listed] == [25, 2]
        assert sorted(listed[0] + listed[1]) == sorted(submitted)
        assert 'rel="next"' not in second
        assert "no such runs" in visitor.get("/runs?workflow=paged&status=failed").text
        assert "no such runs" in counsel.get("/runs?workflow=paged").text


@pytest.mark.parametrize(
    "path", ["/runs/%00", "/runs/a.b", "/tasks/x", "/tasks/.", "/?page=999999", "/?page=²", "/runs?before=%ff&status=x"]
)
def test_an_odd_address_is_no_fault(console, path):
    with console.visitor("on-call") as visitor:
        assert visitor.get(path).status_code in (200, 400, 404, 422)


def test_rejected_erased_and_large_runs_render(console):
    rejected, unreadable = console.run("- end: ${missing}"), console.submit("steps: [\n")
    erased = console.run("- end: ${word}", {"word": "hush"}, declared={"word": {"classification": "confidential"}})
    console.ask(lambda client: client.erase(erased.run), "on-call")
    steps = """
        - id: each
          for_each: "${rows}"
          concurrency: 50
          do: [{id: copy, set: "${item}", checks: {whole: self >= 0}}]
          collect: "${copy}"
        - end: done
        """
    large = console.run(steps, {"rows": list(range(120)), "text": "x" * 500_000, "many": [0] * 5000})
    with console.visitor("on-call") as visitor:
        assert "missing" in visitor.get(f"/runs/{rejected.run}").text.partition("Why it was rejected")[2]
        assert visitor.get(f"/runs/{unreadable.run}").status_code == 200
        page = visitor.get(f"/runs/{erased.run}").text
        assert ("erased by on-call" in page, "passed" in page, "hush" in page) == (True, True, False)
        page = visitor.get(f"/runs/{large.run}").text
        assert [text for text in ("120 verified", "480,000 more characters") if text not in page] == []
        assert len(page) < 200_000
        assert "<strong>submitted" in visitor.get(f"/runs/{large.run}?timeline=99").text
