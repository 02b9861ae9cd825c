"""Corners of MCP, from a server on loopback that writes the 2025-11-25 protocol's JSON itself."""

import json
from contextlib import contextmanager

import pytest
from pydantic import ValidationError

from interlock.contracts import NotApplied
from interlock.contracts.errors import InterlockError
from tests.services.adapters.http_provider import context, load
from tests.services.adapters.socket_servers import relaying_to, reply, serving_sockets

HANDSHAKE = {
    "protocolVersion": "2025-11-25",
    "capabilities": {"tools": {}},
    "serverInfo": {"name": "s", "version": "1"},
}
LINK = {"type": "resource_link", "uri": "file:///reports/q3.pdf", "name": "q3.pdf"}


def page(name, cursor=None, **tool):
    listed = {"tools": [{"name": name, "inputSchema": {"type": "object"}} | tool]}
    return listed if cursor is None else listed | {"nextCursor": cursor}


@contextmanager
def serving_mcp(pages, result=None):
    """`pages` has the page of tools for each cursor, and `result` is what any call gives."""

    def answer(peer, request):
        message = json.loads(peer.read_body(request) or "{}")
        if "id" not in message:
            return peer.send(reply(202 if message else 405, ""))
        server.methods.append(message["method"])
        listed = pages.get(message.get("params", {}).get("cursor"))
        found = {"initialize": HANDSHAKE, "tools/list": listed, "tools/call": result}.get(message["method"])
        outcome = {"result": found} if found else {"error": {"code": -32602, "message": "not known"}}
        body = json.dumps({"jsonrpc": "2.0", "id": message["id"]} | outcome)
        return peer.send(reply(200, body, "Content-Type: application/json\r\n"))

    with serving_sockets(answer) as server:
        server.methods = []
        yield server


def source(server, **options):
    return {"mcp": {"name": "s", "url": f"{server.url}/mcp"} | options}


@pytest.mark.parametrize(
    ("pages", "names", "requests"),
    [
        ({None: page("a", ""), "": page("b", "2"), "2": page("c")}, "abc", 3),
        ({None: page("a", ""), "": page("a", "")}, "a", 2),
        ({None: page("a", "2"), "2": page("b", ""), "": page("a", "2")}, "ab", 3),
        ({None: page("a", "")}, "a", 2),
    ],
    ids=["leads on", "repeats the page", "starts again", "is refused"],
)
def test_an_empty_cursor_is_followed(tmp_path, pages, names, requests):
    with serving_mcp(pages) as server:
        assert list(load(tmp_path, source(server, reads=list(names)))) == [f"s.{name}" for name in names]
    assert server.methods.count("tools/list") == requests


def test_any_other_cursor_that_is_refused_fails_the_load(tmp_path):
    with serving_mcp({None: page("a", "2")}) as server, pytest.raises(InterlockError, match="did not list its tools"):
        load(tmp_path, source(server, reads=["a"]))


def test_a_tool_that_requires_tasks_is_refused_at_load_if_it_is_listed(tmp_path):
    pages = {
        None: page("slow", "2", execution={"taskSupport": "required"}),
        "2": page("either", execution={"taskSupport": "optional"}),
    }
    with serving_mcp(pages) as server:
        assert list(load(tmp_path, source(server, effects=["either"]))) == ["s.either"]
        with pytest.raises(InterlockError, match=r"s\.slow only as an MCP task.*remove it from effects") as raised:
            load(tmp_path, source(server, effects=["slow"]))
    assert raised.value.code == "invalid_settings"


@pytest.mark.parametrize(
    ("result", "expected"),
    [
        ({"content": [LINK]}, "file:///reports/q3.pdf"),
        ({"content": [{"type": "text", "text": "Saved:"}, LINK]}, "Saved:\nfile:///reports/q3.pdf"),
        ({"content": [], "structuredContent": {"id": 2**64 - 1, "n": 1}}, {"id": "18446744073709551615", "n": 1}),
    ],
)
async def test_links_and_64_bit_ids_reach_the_run(engine, result, expected):
    with serving_mcp({None: page("a")}, result) as server:
        engine.settings["tools"] = [source(server, reads=["a"])]
        assert (await engine.run("[{id: got, call: s.a}, {end: '${got}'}]")).output == expected


async def test_a_server_is_reached_through_its_proxy_or_not_at_all(tmp_path, monkeypatch):
    with (
        serving_mcp({None: page("a")}, {"content": [LINK]}) as server,
        serving_sockets(relaying_to(server.url)) as proxy,
    ):
        monkeypatch.setenv("EGRESS", proxy.url)
        tool = load(tmp_path, source(server, effects=["a"], proxy_env="EGRESS"))["s.a"]
        assert await tool.call({}, context("k")) == LINK["uri"]
        assert len(proxy.requests) == len(server.requests)
        monkeypatch.delenv("EGRESS")
        with pytest.raises(NotApplied, match="EGRESS is not set"):
            await tool.call({}, context("other"))
    assert (server.methods.count("tools/call"), {each.target for each in proxy.requests}) == (1, {f"{server.url}/mcp"})


def test_a_command_takes_no_proxy(tmp_path):
    with pytest.raises(ValidationError, match="takes no proxy"):
        load(tmp_path, {"mcp": {"name": "s", "command": "server", "reads": ["a"], "proxy_env": "EGRESS"}})
