"""The HTTP API and its tokens, in process."""

import asyncio
import json
import logging

import httpx2
import jsonschema_rs
import msgspec
import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat
from openapi_spec_validator import validate

from interlock.contracts import verbs
from interlock.contracts.errors import InterlockError, Unavailable
from interlock.contracts.names import principal_token
from interlock.contracts.tokens import hash_of, new_token
from interlock.journal import people
from interlock.services.console.api import app, openapi
from interlock.services.console.api.rates import RateLimit
from tests.support.engine import PRINCIPALS, spec

PAY = """
    - {id: pay, effect: bank.pay, with: {to: "${iban}"}, key: k, rollback: none, approval: {role: finance, count: 2}}
    - end: paid
"""
SECRET_INPUT = {"iban": {"classification": "confidential", "schema": {"type": "string"}}}
DOCUMENT = openapi.document()


class Api:
    """Calls the API as curl does, and checks each reply against the OpenAPI document."""

    def __init__(self, engine):
        self.engine, self.tokens = engine, {}

    async def start(self):
        self.admin = await self.engine.client("admin")
        self.transport = self.admin._opened[0]
        await self.transport.host()
        served = httpx2.ASGITransport(app.HttpApi(self.transport, self.admin.project.settings.api))
        self.http = httpx2.AsyncClient(transport=served, base_url="http://console/api/v1/")
        return self

    async def token(self, name):
        if name not in self.tokens:
            self.tokens[name] = (await self.admin.token(name)).token
        return self.tokens[name]

    async def post(self, token, verb, content=b""):
        response = await self.http.post(verb, content=content, headers={"authorization": f"Bearer {token}"})
        described = DOCUMENT["paths"].get(f"/api/v1/{verb}", DOCUMENT["paths"]["/api/v1/key"])
        described = described["post"]["responses"][str(response.status_code)]
        described = DOCUMENT["components"]["responses"][str(response.status_code)] if "$ref" in described else described
        schema = described["content"]["application/json"]["schema"]
        jsonschema_rs.validate(schema | {"components": DOCUMENT["components"]}, response.json())
        return response

    async def __call__(self, principal, verb, status=200, /, **body):
        response = await self.post(await self.token(principal), verb, json.dumps(body))
        assert response.status_code == status, response.text
        return response.json()


@pytest.fixture
def api(engine):
    return Api(engine)


async def test_the_document_is_valid_needs_no_token_and_has_every_verb(api, monkeypatch):
    monkeypatch.setattr(app, "WRONG_TOKENS_PER_MINUTE", len(verbs.VERBS))
    document = (await (await api.start()).http.get("openapi.json")).json()
    validate(document)
    assert list(document["paths"]) == [f"/api/v1/{name}" for name in verbs.VERBS]
    assert document["components"]["schemas"]["Approve"]["required"] == ["task"]
    for name in verbs.VERBS:
        assert (await api.post("", name)).status_code == 401
        assert "unknown field `nonsense`" in (await api("admin", name, 400, nonsense=1))["error"]["message"]


async def test_each_token_approves_as_its_own_principal_and_sees_what_the_console_would_show(api, engine):
    paid = []

    @engine.tools.effect("bank.pay")
    def pay(to: str) -> int:
        paid.append(to)
        return 1

    await api.start()
    submission = {"id": "r", "spec": spec(PAY, inputs=SECRET_INPUT), "inputs": {"iban": "DE02-1234"}}
    assert (await api("bot", "submit", **submission))["principal"] == "bot"
    await api("bot", "submit", **submission, parts=True)
    await api("boss", "submit", 409, **submission)
    await engine.reaches("r", lambda run: run.status == "waiting")

    [task] = (await api("boss", "tasks", run="r"))["tasks"]
    assert task["args"] == {"to": "DE02-1234"} and "DE02" in str(await api("bot", "show", run="r"))
    approval = {"task": "r.1", "hash": task["hash"]}
    await api("bot", "approve", 403, **approval)
    await api("stranger", "show", 403, run="r")
    await api("boss", "approve", 400, task="r.1")
    await api("boss", "approve", 400, **approval, principal="deputy")
    await api("boss", "approve", 409, task="r.1", hash="sha256:0")
    await api("boss", "approve", 404, **approval | {"task": "r.9"})
    await api("bot", "signal", 422, run="r", name="never")
    await api("boss", "journal", 403, run="r", redact=False)
    api.tokens["boss"], first = (await api.admin.token("boss")).token, api.tokens["boss"]
    assert (await api.post(first, "approve", json.dumps(approval))).status_code == 200
    again = await api("boss", "approve", **approval, redact=False)
    assert again["tasks"][0]["approved_by"] == ["boss"] and "DE02" not in str(again) and paid == []

    await api("deputy", "approve", **approval)
    assert (await engine.ends("r")).status == "succeeded" and paid == ["DE02-1234"]
    for verb in ("details", "journal", "attestation", "audit", "prompts", "status"):
        await api("bot", verb, run="r")
    issued = {each.id: each.name for each in await api.admin.tokens()}
    timeline = (await api("bot", "details", run="r"))["timeline"]
    assert sorted(
        (each["kind"], each["principal"], issued[each["detail"]["token"]], each["detail"]["issued_by"])
        for each in timeline
        if "token" in each.get("detail", {})
    ) == [
        ("approved", "boss", "boss", "admin"),
        ("approved", "deputy", "deputy", "admin"),
        ("submitted", "bot", "bot", "admin"),
    ]
    key = Ed25519PrivateKey.generate().public_key().public_bytes(Encoding.PEM, PublicFormat.SubjectPublicKeyInfo)
    assert (await api("bot", "audit", 422, run="r", key=key.decode()))["error"]["code"] == "audit_failed"


async def test_a_token_is_stored_hashed_and_stops_when_revoked_expired_or_its_principal_is_gone(api, engine, caplog):
    caplog.set_level(logging.INFO, "interlock")
    await api.start()
    first, second, brief = [await api.admin.token("bot", expires=lasts) for lasts in (None, None, "1h")]
    tokens = [each.token for each in (first, second, brief)] + [await api.token("deputy")]

    async def statuses():
        return [(await api.post(token, "runs")).status_code for token in tokens]

    assert await statuses() == [200, 200, 200, 200]
    listed = await api("admin", "tokens")
    assert [(each["id"], each["issued_by"]) for each in listed["tokens"]][:2] == [
        (first.id, "admin"),
        (second.id, "admin"),
    ]
    engine.skip(3600)
    assert (await api("admin", "token", name="bot", revoke=True, id=first.id))["revoked"] == [first.id]
    assert await statuses() == [401, 200, 401, 200]
    await api.admin.token("bot", revoke=True)
    assert await statuses() == [401, 401, 401, 200]
    assert (await api.post(hash_of(tokens[3]), "runs")).status_code == 401

    await engine.close()
    kept = (engine.folder / "journal.db").read_bytes().decode("latin-1") + repr([vars(each) for each in caplog.records])
    assert hash_of(tokens[3])[7:] in kept and not any(token[4:] in kept + str(listed) for token in tokens)
    engine.settings["principals"] = {name: each for name, each in PRINCIPALS.items() if name != "deputy"}
    await api.start()
    assert await statuses() == [401, 401, 401, 401]


async def test_a_token_of_a_person_from_the_provider_has_the_roles_that_the_provider_gives_now(api, engine):
    issuer, name = "https://login.example.com", "dave@example.com"
    engine.settings["oidc"] = {
        "issuer": issuer,
        "client_id": "c",
        "secret_env": "S",
        "roles": {"map": {"ops": "operator", "ap": "finance"}},
    }
    await (await api.start())("admin", "token", 404, name=name)
    for groups, status in (["ops"], 200), (["ap"], 403), ([], 401):
        person = people.Person(issuer=issuer, groups=tuple(groups), confirmed_at=engine.now())
        await engine.journal.tables.put(people.TABLE, principal_token(name), msgspec.json.encode(person))
        await api(name, "tokens", status)


async def test_only_an_operator_handles_tokens_and_only_for_principals_that_exist(api):
    await api.start()
    for verb, body in (("token", {"name": "boss"}), ("token", {"name": "boss", "revoke": True}), ("tokens", {})):
        await api("boss", verb, 403, **body)
    assert "did you mean 'boss'" in (await api("admin", "token", 404, name="bos"))["error"]["message"]
    await api("admin", "token", 404, name="bos", revoke=True)
    await api("admin", "token", 404, name="boss", revoke=True, id="0")
    assert (await api("admin", "token", name="stranger", revoke=True))["revoked"] == []
    await api("admin", "token", 400, name="service.console")
    for wrong in (
        {"expires": "soon"},
        {"expires": "0s"},
        {"expires": "9" * 30 + "d"},
        {"id": "1"},
        {"revoke": True, "expires": "1d"},
    ):
        await api("admin", "token", 400, name="bot", **wrong)
    assert [each.name for each in await api.admin.tokens()] == ["boss", "admin"]


async def test_a_wrong_request_gets_a_refusal_in_json(api, monkeypatch):
    token = await (await api.start()).token("bot")

    async def in_chunks(count, pause_s=0):
        for _ in range(count):
            yield b" " * 100_000
            await asyncio.sleep(pause_s)

    for body in (b"{", b"[]", b"run=r", b'{"run": "\xff"}', b'{"run": "\\ud800"}', b"[" * 100_000, b'{"run": "a.>"}'):
        assert (await api.post(token, "show", body)).status_code == 400, body
    assert (await api.post(token, "runs", b"\xef\xbb\xbf{}".ljust(app.MAX_BODY_BYTES))).status_code == 200
    assert (await api.post(token, "runs", b"{}".ljust(app.MAX_BODY_BYTES + 1))).status_code == 413
    assert (await api.post(token, "runs", in_chunks(10**9))).status_code == 413
    monkeypatch.setattr(app, "_BODY_TIMEOUT_S", 0.01)
    assert (await api.post(token, "runs", in_chunks(2, 60))).status_code == 408
    monkeypatch.undo()
    assert "did you mean 'submit'" in (await api("bot", "submitt", 404))["error"]["message"]
    await api("bot", "read_session", 404)
    got = await api.http.get("runs", headers={"authorization": f"bearer  {token}"})
    assert (got.status_code, got.headers["allow"]) == (405, "POST")
    for headers in ({}, {"authorization": f"Basic {token}"}, {"authorization": b"Bearer \xff"}):
        refused = await api.http.post("runs", params={"token": token}, headers=headers)
        assert (refused.status_code, refused.headers["www-authenticate"]) == (401, "Bearer")


@pytest.mark.parametrize(
    ("fault", "status"),
    [(Unavailable("away"), 503), (InterlockError("overloaded", "busy"), 429), (KeyError("iban"), 500)],
)
async def test_a_fault_is_not_reported_as_a_wrong_token(api, monkeypatch, fault, status):
    token = await (await api.start()).token("bot")

    async def fail(*arguments):
        raise fault

    monkeypatch.setattr(api.transport, "request", fail)
    response = await api.post(token, "runs")
    assert response.status_code == status and "iban" not in response.text
    assert ("retry-after" in response.headers) == (status != 500)


async def test_a_submission_without_an_id_is_one_run_even_if_the_transport_sends_it_twice(api, monkeypatch):
    request = (await api.start()).transport.request

    async def twice(principal, verb, body, answer):
        if verb == "submit":
            await request(principal, verb, body, answer)
        return await request(principal, verb, body, answer)

    monkeypatch.setattr(api.transport, "request", twice)
    runs = {(await api("bot", "submit", spec=spec("[{end: 1}]")))["run"] for _ in range(2)}
    assert len(runs) == 2 and {each.run for each in await api.admin.runs()} == runs


async def test_one_principal_over_its_rate_or_a_flood_of_wrong_tokens_locks_nobody_else_out(api, engine):
    engine.settings["api"] = {"rate": "3/h"}
    token = await (await api.start()).token("bot")
    statuses = [each.status_code for each in await asyncio.gather(*(api.post(token, "runs") for _ in range(5)))]
    assert sorted(statuses) == [200, 200, 200, 429, 429]
    refused = await api.post((await api.admin.token("bot")).token, "runs")
    assert refused.status_code == 429 and 3000 < int(refused.headers["retry-after"]) <= 3600
    wrong = [(await api.post(new_token(), "runs")).status_code for _ in range(app.WRONG_TOKENS_PER_MINUTE + 1)]
    assert wrong == [401] * app.WRONG_TOKENS_PER_MINUTE + [429]
    await api("boss", "runs")


def test_a_rate_starts_afresh_after_its_period():
    now = [0.0]
    limit, waits = RateLimit(2, 60, lambda: now[0]), []
    for now[0] in (0, 1, 1.5, 59.9, 60, 61, 62):
        waits.append(limit.take("a"))
    assert waits == [0, 0, 59, 1, 0, 0, 58]


async def test_a_long_reason_is_kept_whole_and_a_request_cannot_name_another_token(api, engine):
    await api.start()
    task = (await engine.run("- {id: n, ask: {role: finance, question: Why}, schema: {}}\n- end: done")).tasks[0]
    others = hash_of(await api.token("deputy"))
    with pytest.raises(InterlockError, match="not a valid token of boss"):
        await api.transport.request("boss", "reject", {"task": task.id, "token_hash": others}, verbs.REJECT.reply)
    refused = await api("boss", "reject", 422, task=task.id, reason="x" * 20_001)
    assert (refused["error"]["path"], "at most 20,000" in refused["error"]["message"]) == ("reason", True)
    await api("boss", "reject", task=task.id, reason="é" * 20_000, token_hash=None)
    assert (await engine.ends(task.run)).error.message == "boss rejected the question: " + "é" * 20_000
    assert "'issued_by': 'admin'" in str(await api("bot", "details", run=task.run))
