"""HTTP tools against a real server. Mutations are counted at the provider."""

import gzip
import json
import time
from email.utils import formatdate
from urllib.parse import unquote

import pytest
from pydantic import ValidationError

from interlock.contracts import NotApplied, ToolError, TransientError
from interlock.contracts.errors import InterlockError
from interlock.services.adapters.http.retry_after import retry_after_s
from interlock.services.adapters.remote.adapter import OutcomeUnknown
from tests.services.adapters.http_provider import context, load, refusing_url, serving

FIND = {"call": "notes.find", "with": {"key": "${key}"}, "receipt": "${result}"}
SECRET = "s3cret/token-value"


@pytest.fixture
def provider():
    with serving() as server:
        yield server


@pytest.fixture
def tool(provider, tmp_path):
    def make(kind, path="/notes", **options):
        return load(tmp_path, {"http": {"name": "t", "kind": kind, "url": provider.url + path} | options})["t"]

    return make


def notes(provider, **options):
    url = provider.url
    return [
        {"http": {"name": "notes.add", "kind": "effect", "url": f"{url}/notes"} | options},
        {"http": {"name": "notes.find", "kind": "read", "method": "GET", "url": f"{url}/find"}},
        {"http": {"name": "notes.drop", "kind": "effect", "method": "DELETE", "url": url + "/notes/{id}"}},
    ]


def add_note_steps(key="k", timeout="30s"):
    return f"""
    - {{id: note, effect: notes.add, with: {{text: hi}}, key: "{key}", rollback: none, timeout: {timeout}}}
    - end: "${{note.id}}"
    """


async def test_a_read_posts_its_arguments_as_json_and_no_key(provider, tool):
    assert await tool("read", "/lookup").call({"who": "é", "n": [1]}, context()) == {"ok": True}
    [request] = provider.requests
    assert (request.method, json.loads(request.body)) == ("POST", {"who": "é", "n": [1]})
    assert (request.headers["Content-Type"], request.headers["Idempotency-Key"]) == ("application/json", None)


async def test_arguments_stay_inside_their_place_in_the_url(provider, tool):
    args = {"id": "../a?b#c\r\nX: {id}", "q": "1&v=2", "tags": [1, True], "none": None}
    await tool("read", "/p/{id}/x?v=1", method="GET").call(args, context())
    [request] = provider.requests
    assert request.target == "/p/..%2Fa%3Fb%23c%0D%0AX%3A%20%7Bid%7D/x?v=1&q=1%26v%3D2&tags=1&tags=true"
    assert (request.body, request.headers["X"]) == (b"", None)


@pytest.mark.parametrize(
    "wrong", [{"id": ""}, {"id": "."}, {"id": ".."}, {"id": True}, {"id": [1]}, {"v": 2}, {"q": {"a": 1}}]
)
def test_arguments_that_would_change_the_url_are_refused(tool, wrong):
    adapter = tool("read", "/p/{id}?v=1", method="GET")
    adapter.complete({"id": 1})
    with pytest.raises(InterlockError) as refusal:
        adapter.complete({"id": 1} | wrong)
    assert (refusal.value.code, refusal.value.path) == ("tool_error", f"args.{next(iter(wrong))}")


async def test_every_key_makes_a_header_of_its_own_on_a_new_connection(provider, tool):
    keys, adapter = ["refund:1", "é", "%C3%A9", "a\r\nX: 1", " a", "a", '"a",b'], tool("effect")
    for key in keys:
        await adapter.call({}, context(key))
    sent = [note["key"] for note in provider.notes]
    assert (sent[0], [unquote(key) for key in sent]) == ("refund:1", keys)
    assert len({request.port for request in provider.requests}) > 1


@pytest.mark.parametrize(
    ("status", "as_read", "as_effect"),
    [
        *[(status, ToolError, NotApplied) for status in (400, 401, 404, 422)],
        *[(status, ToolError, OutcomeUnknown) for status in (302, 303, 307, 409, 499)],
        *[(status, TransientError, OutcomeUnknown) for status in (408, 500, 503)],
        (429, TransientError, NotApplied),
    ],
)
async def test_what_a_status_means(provider, tool, status, as_read, as_effect):
    provider.script = [(status, {"error": "why"}, {"Location": "/notes"})] * 2
    for kind, expected in (("read", as_read), ("effect", as_effect)):
        with pytest.raises(expected, match=f"HTTP {status}.*why") as raised:
            await tool(kind).call({}, context("k"))
    assert (getattr(raised.value, "retry", False), len(provider.requests)) == (status == 429, 2)


@pytest.mark.parametrize("as_date", [False, True])
async def test_retry_after_is_passed_on(provider, tool, as_date):
    provider.script = [(429, {}, {"Retry-After": formatdate(time.time() + 600, usegmt=True) if as_date else 600})] * 2
    for kind in ("read", "effect"):
        with pytest.raises((TransientError, NotApplied)) as raised:
            await tool(kind).call({}, context("k"))
        assert 570 < raised.value.retry_after_s <= 600


def test_odd_retry_after_headers():
    assert [retry_after_s(text, 0) for text in (None, "", "soon", "-1", "nan", "inf")] == [None] * 6
    assert [retry_after_s("Thu Jan  1 00:01:00 1970", now) for now in (20, 90)] == [40, 0]
    assert retry_after_s("9" * 400, 0) < 1e9


async def test_a_refused_connection_is_not_applied(tool):
    with refusing_url() as url, pytest.raises(NotApplied, match="cannot connect") as raised:
        await tool("effect", url=url).call({}, context("k"))
    assert raised.value.retry


async def test_nothing_is_sent_after_the_deadline(provider, tool):
    with pytest.raises(NotApplied, match="deadline"):
        await tool("effect").call({}, context("k", timeout_s=-1))
    assert provider.requests == []


async def test_bodies(provider, tool):
    packed = (200, gzip.compress(b" " * 100_000 + b"1"), {"Content-Encoding": "gzip"})
    provider.script = [(200, b"12", {"Content-Type": "text/plain"}), (204, b""), *[(200, b"{")] * 2, packed, packed]
    read, effect = (tool(kind, max_response_bytes=1000) for kind in ("read", "effect"))
    assert [await read.call({}, context()) for _ in range(2)] == ["12", None]
    assert await effect.call({}, context("k")) == "{"
    for adapter, error, words in (
        (read, ToolError, "JSON"),
        (read, ToolError, "larger"),
        (effect, OutcomeUnknown, "larger"),
    ):
        with pytest.raises(error, match=words):
            await adapter.call({}, context("k"))


async def test_credentials_are_read_at_each_call_and_never_repeated(provider, tool, monkeypatch):
    adapter = tool("effect", headers={"X-Version": "2"}, headers_env={"X-Key": "CRM_KEY"}, bearer_env="CRM_TOKEN")
    monkeypatch.setenv("CRM_KEY", "k-1")
    with pytest.raises(NotApplied, match="CRM_TOKEN is not set"):
        await adapter.call({}, context("k"))
    monkeypatch.setenv("CRM_TOKEN", f"{SECRET}\r\nX: 1")
    with pytest.raises(NotApplied, match=r"^the environment variable CRM_TOKEN is not one line of printable ASCII$"):
        await adapter.call({}, context("k"))
    assert provider.requests == []
    monkeypatch.setenv("CRM_TOKEN", SECRET)
    provider.script = [(200, {"seen": [SECRET]}), (401, json.dumps(f"k-1 {SECRET}").replace("/", "\\/").encode())]
    assert await adapter.call({}, context("k")) == {"seen": ["[redacted]"]}
    with pytest.raises(NotApplied, match=r'^HTTP 401: "\[redacted\] \[redacted\]"$'):
        await adapter.call({}, context("k"))
    sent = provider.requests[0].headers
    assert (sent["Authorization"], sent["X-Key"], sent["X-Version"]) == (f"Bearer {SECRET}", "k-1", "2")


@pytest.mark.parametrize(("fault", "timeout"), [("lose reply", "30s"), ("hang", "1s")])
async def test_a_lost_acknowledgement_is_reconciled_and_not_sent_again(engine, provider, fault, timeout):
    engine.settings["tools"], provider.script = notes(provider, reconcile=FIND, settles_within="1ms"), [fault]
    await engine.run(add_note_steps("clé 1", timeout), id="r", detach=True)
    assert (await engine.ends("r")).output == 1
    assert [request.method for request in provider.requests] == ["POST", "GET"]


async def test_a_404_from_the_look_up_is_no_trace(engine, provider):
    engine.settings["tools"], provider.script = notes(provider, reconcile=FIND, settles_within="1ms"), ["lose request"]
    await engine.run(add_note_steps(timeout="1s"), id="r", detach=True)
    assert ((await engine.ends("r")).output, len(provider.notes)) == (1, 1)
    assert [request.method for request in provider.requests].count("POST") == 2


async def test_a_5xx_with_no_look_up_goes_to_a_person(engine, provider):
    engine.settings["tools"], provider.script = notes(provider), [(502, {})]
    await engine.run(add_note_steps(timeout="1s"), id="r", detach=True)
    run = await engine.reaches("r", lambda run: run.tasks)
    assert (run.tasks[0].kind, run.effects[0].state, len(provider.requests)) == ("reconcile", "unknown", 1)


@pytest.mark.parametrize(
    ("answer", "receipt"),
    [((500, {}), "${result}"), ((200, {}), "${result.x}"), ((200, []), "${result}"), ((200, "a"), "${result == 'b'}")],
)
async def test_a_look_up_that_does_not_answer_is_neither_receipt_nor_no_trace(provider, tmp_path, answer, receipt):
    provider.script = [answer]
    add = load(tmp_path, *notes(provider, reconcile=FIND | {"receipt": receipt}))["notes.add"]
    with pytest.raises((ToolError, TransientError)):
        await add.reconcile({}, context("k"))


async def test_a_null_receipt_is_no_trace(provider, tmp_path):
    provider.script = [(200, {"n": 0}), (200, {"n": 2})]
    plan = FIND | {"receipt": "${result.n > 0 ? 'found ' + key : null}"}
    add = load(tmp_path, *notes(provider, reconcile=plan))["notes.add"]
    assert [await add.reconcile({}, context("k")) for _ in range(2)] == [None, "found k"]


async def test_rollback_calls_the_named_effect_once(engine, provider):
    undo = {"call": "notes.drop", "with": {"id": "${receipt.id}", "why": "${key} ${args.text}"}}
    engine.settings["tools"] = notes(provider, rollback=undo)
    run = await engine.run("""
    - {id: note, effect: notes.add, with: {text: hi}, key: k, rollback: tool}
    - undo: [note]
    - end: done
    """)
    [_, undone] = provider.requests
    assert (run.output, provider.notes) == ("done", [])
    assert (undone.target, undone.headers["Idempotency-Key"]) == ("/notes/1?why=k%20hi", "undo:k")


async def test_results_are_untrusted_unless_authoritative(engine, provider):
    steps = """
    - {id: found, call: crm.lookup}
    - {id: note, effect: notes.add, with: {text: "${found.ok}"}, key: k, rollback: none}
    - end: done
    """
    lookup = {"name": "crm.lookup", "kind": "read", "url": f"{provider.url}/lookup"}
    engine.settings["tools"] = [*notes(provider), {"http": lookup}]
    assert ((await engine.run(steps)).error.code, provider.requests) == ("unsafe_effect", [])
    await engine.close()
    lookup["authoritative"] = True
    assert ((await engine.run(steps)).output, len(provider.notes)) == ("done", 1)


async def test_both_schemas_are_enforced(engine, provider):
    schemas = {"arguments": {"properties": {"n": {"maximum": 5}}}, "result": {"required": ["id"]}}
    engine.settings["tools"] = [{"http": {"name": "t", "kind": "read", "url": provider.url} | schemas}]
    steps = "[{id: got, call: t, with: {n: '${n}'}}, {end: done}]"
    assert ((await engine.run(steps, {"n": 6})).error.code, provider.requests) == ("tool_error", [])
    assert (await engine.run(steps, {"n": 5})).error.code == "verification_failed"


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"url": "http://{host}/a"}, "only in the URL's path"),
        ({"url": "http://127.0.0.1{rest}"}, "only in the URL's path"),
        ({"url": "http://127.0.0.1/a?b={c}"}, "only in the URL's path"),
        ({"url": "http://me:pw@127.0.0.1/"}, "holds a login"),
        ({"url": "127.0.0.1/a"}, "must start with http"),
        ({"headers": {"Host": "x"}}, "sets the Host header itself"),
        ({"headers": {"A": "1\r\nB: 2"}}, "one line"),
        ({"headers": {"authorization": "x"}, "bearer_env": "T"}, "set twice"),
        ({"bearer_env": "sk-123"}, "not its value"),
        ({"result": {"type": "thing"}}, "not a usable schema"),
        ({"kind": "read", "settles_within": "1s"}, "is for effects"),
        ({"name": "notes.find"}, "two tool sources declare"),
        ({"reconcile": FIND | {"call": "notes.fnd"}}, "no tool offers.*notes.find"),
        ({"reconcile": FIND | {"call": "notes.drop"}}, "not a read"),
        ({"reconcile": FIND | {"with": {"key": "${result}"}}}, "cannot read 'result'"),
        ({"reconcile": FIND | {"receipt": "${result.nope()}"}}, "nope"),
        ({"reconcile": FIND | {"receipt": None}}, "never find"),
        ({"rollback": {"call": "notes.find"}}, "not an effect"),
        ({"rollback": {"call": "notes.drop"}}, "its argument 'id'"),
    ],
)
def test_mistakes_in_settings_are_refused_at_load(provider, tmp_path, options, words):
    with pytest.raises((ValidationError, InterlockError), match=words):
        load(tmp_path, *notes(provider, **options))


@pytest.mark.parametrize("source", [{}, {"python": "a.py", "mcp": {"name": "a", "command": "b", "reads": ["c"]}}])
def test_a_source_is_of_one_kind(tmp_path, source):
    with pytest.raises(ValidationError, match="exactly one of python, mcp and http"):
        load(tmp_path, source)
