"""Tests how a remote tool reads a provider's reply, and which keys and defaults the tool sends."""

import json

import pytest
from pydantic import ValidationError

from interlock.contracts import NotApplied, ToolError, TransientError
from interlock.services.adapters.remote.adapter import NotFound, OutcomeUnknown
from tests.services.adapters.http_provider import context, load, serving
from tests.support.engine import spec

SLACK = {"applied": "status == 200 && body.ok", "not_applied": "status == 402 || (status == 200 && !body.ok)"}
LOOK_UP = {"succeeded": "status == 200 && body.ok", "not_found": "status == 200 && body.?error.orValue('') == 'none'"}


@pytest.fixture
def provider():
    with serving() as server:
        yield server


def http(provider, name, kind="effect", path="/notes", **options):
    return {"http": {"name": name, "kind": kind, "url": provider.url + path} | options}


@pytest.mark.parametrize(
    ("kind", "outcomes", "status", "body", "raised"),
    [
        ("effect", {}, 200, {"ok": False}, None),
        ("effect", {}, 402, {}, OutcomeUnknown),
        ("effect", SLACK, 200, {"ok": True}, None),
        ("effect", SLACK, 200, {"ok": False}, NotApplied),
        ("effect", SLACK, 402, b"<html>", NotApplied),
        ("effect", SLACK, 400, b"", NotApplied),
        ("effect", SLACK, 500, {"ok": False}, OutcomeUnknown),
        ("effect", SLACK, 202, {"ok": True}, OutcomeUnknown),
        ("effect", SLACK, 200, {"fine": True}, OutcomeUnknown),
        ("effect", SLACK, 200, b"<html>", OutcomeUnknown),
        ("effect", {"not_applied": "body.error"}, 200, {"error": "text"}, OutcomeUnknown),
        ("effect", {"not_applied": "has(body.error)"}, 200, {"id": 1}, None),
        ("effect", {"not_applied": "!body.ok"}, 200, {"ok": False, "id": 2**60}, NotApplied),
        ("effect", {"applied": "status == 200", "not_applied": "!body.ok"}, 200, {"ok": False}, OutcomeUnknown),
        ("effect", {"applied": "status in [200, 409]"}, 409, {"id": 1}, None),
        ("effect", {"applied": "status in [200, 409]"}, 409, "x" * 70_000, OutcomeUnknown),
        ("effect", {"unknown": "status == 400"}, 400, {}, OutcomeUnknown),
        ("read", LOOK_UP, 200, {"ok": True}, None),
        ("read", LOOK_UP, 200, {"ok": False, "error": "none"}, NotFound),
        ("read", LOOK_UP, 200, {"ok": False, "error": "busy"}, ToolError),
        ("read", LOOK_UP, 503, {}, TransientError),
        ("read", {"failed": "status == 404"}, 404, {}, ToolError),
        ("read", {"not_found": "body.gone"}, 404, {}, ToolError),
    ],
    ids=lambda value: str(value)[:30],
)
async def test_what_a_reply_means(provider, tmp_path, kind, outcomes, status, body, raised):
    provider.script = [(status, body)]
    call = load(tmp_path, http(provider, "t", kind, outcomes=outcomes))["t"].call({}, context("k"))
    if raised:
        with pytest.raises(raised) as caught:
            await call
        assert caught.type is raised
    else:
        assert await call == body
    assert len(provider.requests) == 1


async def test_a_status_that_passes_is_still_retried_and_no_secret_is_quoted(provider, tmp_path, monkeypatch):
    monkeypatch.setenv("TOKEN", "s3cret")
    provider.script = [(503, {}, {"Retry-After": 7}), (200, {"token": "s3cret"})]
    tool = load(tmp_path, http(provider, "t", bearer_env="TOKEN", outcomes={"not_applied": True}))["t"]
    with pytest.raises(NotApplied) as first:
        await tool.call({}, context("k"))
    with pytest.raises(NotApplied, match="redacted") as second:
        await tool.call({}, context("k"))
    assert (first.value.retry, first.value.retry_after_s, second.value.retry) == (True, 7, False)


async def test_a_look_up_or_rollback_that_says_no_is_not_believed_to_have_worked(provider, tmp_path):
    plans = {"reconcile": {"call": "find", "receipt": "${result.?note.orValue(null)}"}, "rollback": {"call": "drop"}}
    find, drop = http(provider, "find", "read", outcomes=LOOK_UP), http(provider, "drop", outcomes=SLACK)
    tool = load(tmp_path, http(provider, "t", **plans), find, drop)["t"]
    provider.script = [(200, {"ok": False, "error": error}) for error in ("none", "busy", "busy")]
    assert await tool.reconcile({}, context("k")) is None
    with pytest.raises(ToolError):
        await tool.reconcile({}, context("k"))
    with pytest.raises(NotApplied):
        await tool.undo({}, {}, context("undo:k"))


@pytest.mark.parametrize(
    ("kind", "options", "words"),
    [
        ("effect", {"outcomes": {"applied": "staus == 200"}}, "did you mean 'status'"),
        ("effect", {"outcomes": {"applied": "${body.ok}"}}, "already an expression"),
        ("effect", {"outcomes": {"applied": "body.ok =="}}, "outcomes.applied of t"),
        ("effect", {"outcomes": {"failed": "true"}}, "effects have applied"),
        ("read", {"outcomes": {"applied": "true"}}, "reads have succeeded"),
        ("read", {"key_prefix": "a:"}, "key_prefix is for effects"),
        ("effect", {"key_prefix": "${run.id}"}, "fixed text"),
        ("effect", {"key_prefix": "undo:"}, "rollbacks"),
    ],
)
def test_settings_that_cannot_work_are_refused(provider, tmp_path, kind, options, words):
    with pytest.raises(ValidationError, match=words):
        load(tmp_path, http(provider, "t", kind, **options))


async def test_a_refused_post_is_sent_by_the_next_run_and_then_reused(engine, provider):
    engine.settings["tools"] = [http(provider, "chat.post", outcomes=SLACK)]
    provider.script = [(200, {"ok": False}), (200, {"ok": True})]
    steps = "[{id: post, effect: chat.post, key: hello, rollback: none}, {end: done}]"
    runs = [await engine.run(steps) for _ in range(3)]
    assert ([run.status for run in runs], len(provider.requests)) == (["failed", "succeeded", "succeeded"], 2)


@pytest.mark.parametrize(("method", "sent"), [("POST", {"currency": "JPY", "line": {"n": 1}}), ("PATCH", {"line": {}})])
def test_defaults_are_filled_where_that_means_the_same_as_omitting_them(provider, tmp_path, method, sent):
    line = {"properties": {"n": {"default": 1}, "note": {"default": None}}}
    fields = {"currency": {"default": "JPY"}, "size": {"type": "integer", "default": "big"}, "line": line}
    tool = load(tmp_path, http(provider, "t", method=method, arguments={"properties": fields}))["t"]
    assert tool.complete({"line": {}}) == sent


def two_effects(first="order:${id}", second="order:${id}"):
    return f"""
    - {{id: charge, effect: shop.charge, with: {{cents: 5}}, key: "{first}", rollback: none}}
    - {{id: refund, effect: bank.refund, with: {{cents: -5}}, key: "{second}", rollback: none}}
    - end: "${{[charge, refund]}}"
    """


@pytest.mark.parametrize(
    ("first", "second", "prefix", "warns"),
    [
        ("order:1", "order:1", "", True),
        ("order:${id}", "order:${ id }", "", True),
        ("order:${id}", "order:${other}", "", True),
        ("order:${id}", "order:1", "", True),
        ("refund:${id}", "${id}", "refund:", True),
        ("order:${id}", "order:${id}", "refund:", False),
        ("${id}", "${id}", "refund:", False),
        ("order:${id}", "order:${id}:back", "", False),
        ("${id}:charge", "${other}:refund", "", False),
        ("charge:${id}", "refund:${other}", "", False),
    ],
)
async def test_check_warns_of_one_key_for_two_effects(engine, provider, first, second, prefix, warns):
    engine.settings["tools"] = [http(provider, "shop.charge"), http(provider, "bank.refund", key_prefix=prefix)]
    report = await (await engine.client()).check(spec(two_effects(first, second), inputs={"id": {}, "other": {}}))
    assert (report.ok, sum("key_prefix" in each.hint for each in report.diagnostics)) == (True, warns)


async def test_two_providers_may_be_sent_one_key(engine, provider):
    with serving() as other:
        engine.settings["tools"] = [http(provider, "shop.charge"), http(other, "bank.refund")]
        report = await (await engine.client()).check(spec(two_effects(), inputs={"id": {}}))
    assert not any("key_prefix" in each.hint for each in report.diagnostics)


async def test_a_prefix_gets_a_refund_past_a_provider_that_replays_by_key(engine, provider, monkeypatch):
    applied = {}
    monkeypatch.setattr(
        provider.RequestHandlerClass,
        "work",
        lambda request, notes, body: applied.setdefault(request.headers["Idempotency-Key"], json.loads(body)),
    )
    engine.settings["tools"] = [http(provider, "shop.charge"), http(provider, "bank.refund", key_prefix="refund:")]
    run = await engine.run(two_effects(), {"id": 1})
    assert applied == {"order:1": {"cents": 5}, "refund:order:1": {"cents": -5}}
    assert run.output == [{"cents": 5}, {"cents": -5}]
