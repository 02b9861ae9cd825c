"""`interlock mcp` as a process: its two transports, both journals, and how it stops."""

import asyncio
import json
import signal
import subprocess
from pathlib import Path

import httpx2
import mcp
import pytest
from mcp.client.streamable_http import streamable_http_client

from interlock.contracts.errors import InterlockError
from interlock.services.client import Client
from interlock.services.host.local.children import INTERLOCK
from interlock.services.mcp_server import http
from tests.support.engine import spec, until

TOOLS = """
import sys, time
from pathlib import Path
from interlock.contracts import Context, Toolbox

tools, folder = Toolbox(), Path(__file__).parent
print("a tool's file may print", repr(sys.stdin.read()) if "mcp" in sys.argv and "--http" not in sys.argv else "")

@tools.effect("bank.pay")
def pay(invoice: str, ctx: Context) -> str:
    print("and so may a tool")
    with (folder / "paid").open("a") as paid:
        print(ctx.idempotency_key, file=paid)
    while (folder / "hold").exists():
        time.sleep(0.01)
    return f"paid {invoice}"
"""
SETTINGS = """
tools: [{python: tools.py}]
principals: {boss: {roles: [finance]}, agent: {}}
effect_keys: {bank.pay: "invoice:${args.invoice}"}
policy:
  - {name: pay, allow: bank.pay}
  - {name: ask, require_approval: bank.pay, approvers: finance, when: args.invoice != 'small'}
"""


@pytest.fixture
def paid(shell):
    (shell.folder / "tools.py").write_text(TOOLS)
    (shell.folder / "interlock.yaml").write_text(SETTINGS)
    (shell.folder / "paid").touch()
    return lambda: (shell.folder / "paid").read_text().split()


async def call(client, tool, **arguments):
    return (await client.call_tool(tool, arguments)).structured_content


async def test_on_nats_the_server_and_the_client_need_only_the_address(shell, paid, nats, tmp_path, monkeypatch):
    shell.env["INTERLOCK_JOURNAL"] = nats.url
    shell.start("serve", "all")
    monkeypatch.chdir(tmp_path)
    command, *arguments = [*INTERLOCK, "mcp", "--as", "agent"]
    server = mcp.StdioServerParameters(command=command, args=arguments, env=shell._options(None)["env"], cwd=tmp_path)
    async with mcp.Client(server) as agent, Client(journal=nats.url, principal="boss") as boss:
        await boss.publish(spec("- end: hello", workflow="greet"))
        assert [tool.name for tool in (await agent.list_tools()).tools] == ["bank_pay", "greet", "interlock_status"]
        assert (await call(agent, "greet"))["output"] == "hello"
        first, second = await asyncio.gather(*(call(agent, "bank_pay", invoice="i-7") for _ in range(2)))
        assert first == second
        await boss.approve(first["tasks"][0]["id"], first["tasks"][0]["hash"])
        assert (await call(agent, "bank_pay", invoice="i-7"))["output"] == "paid i-7"
        assert (await boss.effect("bank.pay", {"invoice": "i-7"})).effects[0].state == "reused"
    assert paid() == ["invoice:i-7"]


async def test_over_http_a_token_is_needed_and_an_approval_from_elsewhere_is_acted_on(shell, paid):
    server = shell.start("mcp", "--as", "agent", "--http", "0")
    url, file = server.ready["url"], Path(server.ready["token_in"])
    assert url.startswith("http://127.0.0.1:") and file.stat().st_mode & 0o077 == 0
    bearer = {"Authorization": f"Bearer {file.read_text().strip()}"}
    pay = {"name": "bank_pay", "arguments": {"invoice": "small"}}
    async with httpx2.AsyncClient(trust_env=False, timeout=60) as web:
        async with Client(shell.folder) as operator:

            async def status_with(token):
                ping = {"jsonrpc": "2.0", "id": 1, "method": "ping"}
                headers = {"Authorization": f"Bearer {token}", "Accept": "application/json, text/event-stream"}
                return (await web.post(url, json=ping, headers=headers)).status_code

            own, other = (await operator.token("agent")).token, (await operator.token("boss")).token
            assert [await status_with(own), await status_with(other)] == [200, 401]
            await operator.token("agent", revoke=True)
            assert await status_with(own) == 401
        for headers, status in [
            ({}, 401),
            ({"Authorization": "Bearer wrong"}, 401),
            ({"Authorization": b"Bearer \xe9"}, 401),
            (bearer | {"Origin": "https://example.com"}, 403),
        ]:
            body = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": pay}
            assert (await web.post(url, json=body, headers=headers)).status_code == status
        web.headers.update(bearer)
        async with mcp.Client(streamable_http_client(url, http_client=web)) as agent:
            waiting = await call(agent, "bank_pay", invoice="i-7")
            async with Client(shell.folder, principal="boss", host_detached=False) as boss:
                await boss.approve(waiting["tasks"][0]["id"], waiting["tasks"][0]["hash"], detach=True)
            assert await until(paid) == ["invoice:i-7"]
            assert (await call(agent, "interlock_status", run=waiting["run"]))["output"] == "paid i-7"
    server.terminate()
    assert server.wait() == 0


@pytest.mark.parametrize("how", ["hangs up", "terminates"])
async def test_an_effect_in_flight_is_finished_when_the_client_leaves(shell, paid, how):
    (shell.folder / "hold").touch()
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    server = subprocess.Popen([*INTERLOCK, "mcp", "--as", "agent"], **pipes, **shell._options(None))  # noqa: ASYNC220
    shell.started.append(server)
    hello = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "trial", "version": "1"}}
    for message in (
        {"id": 1, "method": "initialize", "params": hello},
        {"method": "notifications/initialized"},
        {"id": 2, "method": "tools/call", "params": {"name": "bank_pay", "arguments": {"invoice": "small"}}},
    ):
        print(json.dumps({"jsonrpc": "2.0"} | message), file=server.stdin, flush=True)
    await until(paid)
    server.stdin.close() if how == "hangs up" else server.send_signal(signal.SIGTERM)
    with pytest.raises(subprocess.TimeoutExpired):
        server.wait(0.3)
    (shell.folder / "hold").unlink()
    assert server.wait() == 0
    server.stdin.close()
    assert {json.loads(line)["jsonrpc"] for line in server.stdout} == {"2.0"}
    async with Client(shell.folder, principal="agent", host_detached=False) as client:
        assert (await client.effect("bank.pay", {"invoice": "small"})).output == "paid small"
    assert paid() == ["invoice:small"]


@pytest.mark.parametrize(("arguments", "says"), [((), "--as NAME"), (("--as", "agnet"), "did you mean 'agent'")])
def test_the_principal_must_be_named(shell, paid, arguments, says):
    refused = shell("mcp", *arguments, status=2)
    assert says in refused.err and refused.out == ""


def test_an_address_is_loopback_unless_it_names_a_host():
    urls = [http.Address.parse(each).url for each in ("80", "localhost:80", "[::1]:80")]
    assert urls == ["http://127.0.0.1:80/mcp", "http://localhost:80/mcp", "http://[::1]:80/mcp"]
    for text in ("", ":80", "host", "65536", "::1:80"):
        with pytest.raises(InterlockError, match="--http takes"):
            http.Address.parse(text)


def test_a_token_lasts_and_a_weak_one_is_refused(tmp_path, monkeypatch):
    monkeypatch.delenv(http.TOKEN_VARIABLE, raising=False)
    assert http.token_for("a", tmp_path) == http.token_for("a", tmp_path)
    assert http.token_for("a", tmp_path).secret != http.token_for("b", tmp_path).secret
    monkeypatch.setenv(http.TOKEN_VARIABLE, "0123456789abcdef")
    assert http.token_for("a", tmp_path).secret == "0123456789abcdef"
    for weak in ("", "short"):
        monkeypatch.setenv(http.TOKEN_VARIABLE, weak)
        with pytest.raises(InterlockError, match="16 or more"):
            http.token_for("a", tmp_path)
