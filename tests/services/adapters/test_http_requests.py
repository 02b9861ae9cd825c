"""Forms, the key's place in a request, and long numbers in a reply, as a real server sees and sends them."""

import json
from urllib.parse import parse_qsl, urlsplit

import pytest
from pydantic import ValidationError

from interlock.contracts.errors import InterlockError
from interlock.contracts.settings import Settings
from interlock.services.host.doctor.checks import examine
from tests.services.adapters.http_provider import context, load, serving

LONG = "1234567890123456789"


@pytest.fixture
def provider():
    with serving() as server:
        yield server


@pytest.fixture
def tool(provider, tmp_path):
    def make(path="/notes", **options):
        return load(tmp_path, {"http": {"name": "t", "kind": "effect", "url": provider.url + path} | options})["t"]

    return make


@pytest.fixture
def sent(provider, tool):
    async def send(args, key="k", **options):
        adapter = tool(**options)
        await adapter.call(adapter.complete(args), context(key))
        return provider.requests[-1]

    return send


def fields(text):
    return ["=".join(pair) for pair in parse_qsl(text, keep_blank_values=True)]


@pytest.mark.parametrize(
    ("args", "lists", "expected"),
    [
        ({"card": {"exp": {"year": 2040}}}, "indexed", ["card[exp][year]=2040"]),
        ({"items": [{"id": "a"}, {"n": [[1]]}]}, "indexed", ["items[0][id]=a", "items[1][n][0][0]=1"]),
        ({"to": ["a", "b"]}, "indexed", ["to[0]=a", "to[1]=b"]),
        ({"to": ["a", "b"]}, "brackets", ["to[]=a", "to[]=b"]),
        ({"m": {"to": ["a", ""]}}, "repeated", ["m[to]=a", "m[to]="]),
        ({"a": True, "b": [False], "c": 0}, "indexed", ["a=true", "b[0]=false", "c=0"]),
        (
            {"a": 1e-7, "b": 2500.0, "c": 19.99, "d": "19.90"},
            "indexed",
            ["a=0.0000001", "b=2500", "c=19.99", "d=19.90"],
        ),
        ({"a": 1e21, "b": -0.5, "c": 0.0}, "indexed", ["a=1" + "0" * 21, "b=-0.5", "c=0"]),
        ({"a": None, "b": [], "c": {"d": None}, "e": ""}, "indexed", ["e="]),
        ({"a&b": "1&amount=9 +é%41\n"}, "indexed", ["a&b=1&amount=9 +é%41\n"]),
    ],
)
async def test_a_form(sent, args, lists, expected):
    posted = await sent(args, encoding="form", form_lists=lists)
    assert (fields(posted.body.decode("ascii")), posted.target) == (expected, "/notes")
    assert posted.headers.get_all("Content-Type") == ["application/x-www-form-urlencoded"]
    got = await sent(args, encoding="form", form_lists=lists, method="GET")
    assert (fields(urlsplit(got.target).query), got.body) == (expected, b"")


async def test_a_content_type_alone_does_not_change_the_encoding(sent):
    request = await sent({"a": 1}, headers={"content-type": "application/x-www-form-urlencoded"})
    assert (request.body, request.headers.get_all("Content-Type")) == (
        b'{"a":1}',
        ["application/x-www-form-urlencoded"],
    )


@pytest.mark.parametrize(
    ("args", "options", "where"),
    [
        ({"card[cvc]": 1}, {}, "card[cvc]"),
        ({"card": [{"a][b": 1}]}, {}, "a][b"),
        ({"card": {"": 1}}, {}, "args.card"),
        ({"to": ["a", None]}, {}, "args.to[1]"),
        ({"to": [{}, {"a": 1}]}, {}, "args.to[0]"),
        ({"to": [{"a": 1}]}, {"form_lists": "repeated"}, "args.to[0]"),
        ({"created": {"gte": 2}}, {"path": "/notes?created[gte]=1"}, "args.created"),
        ({"metadata": {"key": "mine"}}, {"key_field": "metadata.key"}, "args.metadata.key"),
        ({"metadata": ""}, {"key_field": "metadata.key"}, "args.metadata"),
    ],
)
def test_arguments_that_the_provider_would_misread_are_refused(tool, args, options, where):
    with pytest.raises(InterlockError) as refusal:
        tool(encoding="form", **options).complete(args)
    assert refusal.value.code == "tool_error"
    assert where in refusal.value.path


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, {"Idempotency-Key": "pay:%22a%5C"}),
        ({"key_quoted": True}, {"Idempotency-Key": '"pay:%22a%5C"'}),
        ({"key_header": "PayPal-Request-Id"}, {"PayPal-Request-Id": "pay:%22a%5C"}),
        ({"key_header": "none"}, {}),
    ],
)
async def test_the_keys_header(sent, options, expected):
    request = await sent({}, 'pay:"a\\', **options)
    assert {name: value for name, value in request.headers.items() if "pay:" in value} == expected


async def test_the_key_joins_the_arguments_in_the_form_that_a_look_up_is_given(provider, tmp_path, sent):
    args = {"metadata": {"order": 7}}
    request = await sent(args, "clé", key_field="metadata.key", key_quoted=True)
    assert (json.loads(request.body), args) == (
        {"metadata": {"order": 7, "key": "cl%C3%A9"}},
        {"metadata": {"order": 7}},
    )
    request = await sent({"a": None}, "clé", key_field="a.b", encoding="form")
    assert fields(request.body.decode()) == ["a[b]=cl%C3%A9"]
    assert (await sent({}, key_field="token", method="GET")).target == "/notes?token=k"

    look_up = {"call": "find", "with": {"key": "${key}"}, "receipt": "${result}"}
    effect = {"name": "t", "kind": "effect", "url": provider.url, "key_quoted": True, "reconcile": look_up}
    tools = load(tmp_path, {"http": effect}, {"http": {"name": "find", "kind": "read", "url": provider.url}})
    assert tools["t"].look_up_call({}, context("clé")) == ("find", {"key": "cl%C3%A9"})


async def test_long_numbers_keep_every_digit(provider, tool):
    limit, huge = 2**53, "9" * 5000
    numbers = f"[{limit - 1}, {limit}, -{limit + 1}, {huge}, {limit + 1}.0, {LONG}.25, {limit}.0, 1e30, 0.{LONG}]"
    provider.script = [(200, numbers.encode())]
    as_text = [f"{limit}", f"-{limit + 1}", huge, f"{limit + 1}.0", f"{LONG}.25"]
    assert await tool(kind="read").call({}, context()) == [limit - 1, *as_text, limit, 1e30, float(f"0.{LONG}")]


async def test_a_64_bit_id_fails_no_read_and_can_be_used(engine, provider):
    provider.script = [(200, {"id": int(LONG), "owner": {"id": 2**64 - 1}, "name": "a"})]
    result = {"properties": {"id": {"type": ["integer", "string"]}, "name": {"type": "string"}}}
    read = {"kind": "read", "method": "GET", "authoritative": True}
    engine.settings["tools"] = [
        {"http": {"name": "find", "url": provider.url, "result": result} | read},
        {"http": {"name": "get", "url": provider.url + "/posts/{id}"} | read},
    ]
    run = await engine.run("[{id: a, call: find}, {id: b, call: get, with: {id: '${a.id}'}}, {end: '${a}'}]")
    assert run.error is None
    assert run.output == {"id": LONG, "owner": {"id": "18446744073709551615"}, "name": "a"}
    assert provider.requests[1].target == f"/posts/{LONG}"


@pytest.mark.parametrize(
    ("field", "code", "words"),
    [
        ({"type": "integer"}, "tool_error", "result.posts[0].id is past 2^53"),
        ({"type": "string", "maxLength": 5}, "verification_failed", "5 characters"),
    ],
)
async def test_a_schema_that_refuses_a_long_id_says_why(engine, provider, field, code, words):
    provider.script = [(200, {"posts": [{"id": int(LONG)}]})]
    result = {"properties": {"posts": {"items": {"properties": {"id": field}}}}}
    engine.settings["tools"] = [{"http": {"name": "find", "kind": "read", "url": provider.url, "result": result}}]
    error = (await engine.run("[{id: a, call: find}, {end: done}]")).error
    assert (error.code, words in error.message) == (code, True)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"form_lists": "repeated"}, "sends no form"),
        ({"key_header": False}, "write `none`"),
        ({"key_header": "A B"}, "not a header's name"),
        ({"key_header": "Content-Type"}, "cannot carry the key"),
        ({"key_header": "X-Id", "headers": {"x-id": "1"}}, "set twice"),
        ({"key_header": "none", "key_quoted": True}, "no key_header to quote"),
        ({"key_field": "metadata[key]"}, "names joined by dots"),
        ({"key_field": "id", "path": "/notes/{id}"}, "already sets id"),
        ({"key_field": "a.b", "method": "DELETE"}, "only a form can nest"),
        ({"key_field": "a", "kind": "read"}, "is for effects"),
        ({"proxy": "http://me:pw@127.0.0.1:1"}, "holds a login"),
        ({"proxy": "socks5://127.0.0.1:1"}, "not the URL of an HTTP proxy"),
        ({"proxy": "http://127.0.0.1:port"}, "not the URL of an HTTP proxy"),
        ({"proxy": "http://127.0.0.1:1", "proxy_env": "P"}, "both set"),
    ],
)
def test_mistakes_in_settings_are_refused_at_load(tool, options, words):
    with pytest.raises(ValidationError, match=words):
        tool(**options)


async def test_doctor_and_the_schema_know_the_settings(tmp_path, provider):
    look_up = {"call": "find", "with": {"key": "${key}"}, "receipt": "${result}"}
    effect = {"kind": "effect", "url": provider.url, "reconcile": look_up, "settles_within": "1m"}
    sound = {"encoding": "form", "form_lists": "repeated", "key_header": "none", "key_field": "a", "keep_alive": "0s"}
    tools = [
        {"name": "find", "kind": "read", "url": provider.url, "proxy_env": "UNSET_PROXY"},
        effect | sound | {"name": "sound", "idempotent_for": "1d"},
        effect | {"name": "mislabelled", "headers": {"Content-Type": "application/x-www-form-urlencoded"}},
        effect | {"name": "keyless", "key_header": "none", "idempotent_for": "1d"},
        effect | {"name": "forwarded", "proxy": provider.url, "key_quoted": True},
    ]
    settings = {"tools": [{"http": each} for each in tools], "policy": [{"name": "all", "allow": ["*"]}]}
    (file := tmp_path / "interlock.yaml").write_text(json.dumps(settings))
    assert [each.message async for each in examine(file) if each.status != "ok"] == [
        "find has no proxy here: the environment variable UNSET_PROXY is not set",
        "mislabelled says that its body is a form, and sends JSON",
        "keyless has idempotent_for and sends no key, so a resend may be applied twice",
        "keyless is looked up by a key that it does not send, so it may be applied twice",
        "the proxy of forwarded can read its requests, and could repeat an effect",
    ]
    described = Settings.model_json_schema()["$defs"]["HttpSource"]["properties"]
    assert {key for each in tools for key in each} <= described.keys()
    assert (described["keep_alive"]["type"], described["encoding"]["enum"]) == ("string", ["json", "form"])
