"""MCP tools against real servers. Mutations are counted at the provider."""

import asyncio
import gc
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from mcp.types import HEADER_MISMATCH, INVALID_PARAMS
from pydantic import ValidationError

from interlock.contracts import NotApplied, ToolError, TransientError
from interlock.contracts.errors import InterlockError
from interlock.services.adapters.mcp.connections import stop_servers
from interlock.services.adapters.reads import ReadFailed, read
from interlock.services.adapters.remote.adapter import OutcomeUnknown
from tests.services.adapters.http_provider import context, load, refusing_url
from tests.support.engine import until
from tests.support.servers import announced

SERVER = str(Path(__file__).with_name("mcp_provider.py"))
STDIO = {"command": [sys.executable, SERVER], "env": ["TRIAL_TOKEN", "TRIAL_UNSET"]}


def source(transport, **options):
    return {"mcp": {"name": "s", "reads": ["about", "peek"], "effects": ["write"]} | transport | options}


def over_http(url):
    return {"url": url, "bearer_env": "TRIAL_TOKEN"}


def mutations(folder):
    log = folder / "mutations"
    return log.read_text().split() if log.exists() else []


def is_gone(pid):
    try:
        os.kill(pid, 0)
    except ProcessLookupError:
        return True
    return False


@pytest.fixture(scope="module", autouse=True)
def environment():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TRIAL_TOKEN", "open-sesame")
        yield
    stop_servers()


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("mcp")


@pytest.fixture(autouse=True)
def no_mutations_yet(folder):
    (folder / "mutations").unlink(missing_ok=True)


@pytest.fixture(scope="module")
def url(folder):
    with announced(SERVER, "http", folder) as address:
        yield address


@pytest.fixture(scope="module")
def stdio(folder):
    return load(folder, source(STDIO))


@pytest.fixture(params=["stdio", "http", "http with the older handshake"])
def tools(request, folder):
    if request.param == "stdio":
        return request.getfixturevalue("stdio")
    headers = {} if request.param == "http" else {"X-Handshake-Only": "yes"}
    return load(folder, source(over_http(request.getfixturevalue("url")), headers=headers))


async def test_results_are_structured_content_or_else_text(tools, folder):
    assert (await tools["s.about"].call({}, context()))["folder"] == str(folder)
    keys = [f"k{index}" for index in range(5)]
    assert await asyncio.gather(*(tools["s.write"].call({}, context(key)) for key in keys)) == ["done"] * 5
    assert sorted(mutations(folder)) == keys


async def test_an_error_fails_a_read_and_leaves_an_effect_unknown(tools, folder):
    with pytest.raises(ToolError, match=r"it went wrong \[redacted\]$"):
        await tools["s.peek"].call({"then": "fail"}, context())
    with pytest.raises(OutcomeUnknown, match="it went wrong"):
        await tools["s.write"].call({"then": "fail"}, context("k"))
    assert mutations(folder) == ["k"]


async def test_a_protocol_error_is_unknown_and_the_sdk_does_not_send_again(tools, folder):
    for code in (HEADER_MISMATCH, INVALID_PARAMS):
        with pytest.raises(OutcomeUnknown, match="a protocol error"):
            await tools["s.write"].call({"then": str(code)}, context("k"))
    assert mutations(folder) == ["k", "k"]


async def test_a_call_that_hangs_times_out_and_blocks_no_other(tools):
    with pytest.raises(ReadFailed, match="did not answer"):
        await read("peek", tools["s.peek"].call({"then": "hang"}, context()), 0.3)
    assert await tools["s.peek"].call({}, context()) == "done"


async def test_the_operator_decides_what_is_offered_and_what_it_is(url, folder):
    write = {"name": "write", "errors_mean_not_applied": True}
    peek = {"name": "peek", "authoritative": True, "result": {"type": "string"}}
    tools = load(folder, source(over_http(url), reads=[peek], effects=[write]))
    traits = {name: (tool.capability.kind, tool.capability.untrusted) for name, tool in tools.items()}
    assert traits == {"s.peek": ("read", False), "s.write": ("effect", True)}
    assert tools["s.peek"].capability.result == {"type": "string"}
    with pytest.raises(InterlockError, match=r"cannot take args\.then"):
        tools["s.write"].complete({"then": 5})
    with pytest.raises(NotApplied, match="it went wrong") as raised:
        await tools["s.write"].call({"then": "fail"}, context("k"))
    assert not raised.value.retry


async def test_a_child_inherits_only_the_named_variables(stdio):
    # Python sets LC_CTYPE for itself when it finds no locale.
    assert set((await stdio["s.about"].call({}, context()))["env"]) - {"LC_CTYPE"} == {"TRIAL_TOKEN"}


async def test_a_dead_peer_is_transient_or_unknown_and_is_started_again(stdio, folder):
    with pytest.raises(TransientError):
        await stdio["s.peek"].call({"then": "exit"}, context())
    with pytest.raises(OutcomeUnknown):
        await stdio["s.write"].call({"then": "exit"}, context("k"))
    with pytest.raises(NotApplied, match="not ready") as raised:
        await stdio["s.write"].call({}, context("too soon", timeout_s=0.05))
    assert raised.value.retry
    assert (await stdio["s.peek"].call({}, context()), mutations(folder)) == ("done", ["k"])


async def test_a_server_that_died_while_idle_costs_no_effect(stdio, folder):
    pid = (await stdio["s.about"].call({}, context()))["pid"]
    os.kill(pid, signal.SIGKILL)
    await until(lambda: is_gone(pid))
    assert (await stdio["s.write"].call({}, context("k")), mutations(folder)) == ("done", ["k"])


async def test_a_dead_peer_over_http_is_effect_unknown_and_then_not_applied(engine, tmp_path):
    with announced(SERVER, "http", tmp_path) as url:
        engine.settings["tools"] = [source(over_http(url))]
        write = engine.project().tools["s.write"]
        steps = "[{id: w, effect: s.write, with: {then: exit}, key: k, rollback: none, timeout: 2s}, {end: done}]"
        await engine.run(steps, id="r", detach=True)
        run = await engine.reaches("r", lambda run: run.tasks)
        assert (run.tasks[0].error.code, mutations(tmp_path)) == ("effect_unknown", ["k"])
        with pytest.raises(NotApplied) as raised:
            await write.call({}, context("next"))
        assert raised.value.retry


@pytest.mark.parametrize(("status", "expected"), [(307, OutcomeUnknown), (503, OutcomeUnknown), (429, NotApplied)])
async def test_an_http_status_never_makes_the_sdk_send_again(url, folder, status, expected):
    write = load(folder, source(over_http(url)))["s.write"]
    (folder / "status").write_text(str(status))
    with pytest.raises(expected, match=f"HTTP {status}") as raised:
        await write.call({}, context("k"))
    assert (mutations(folder), getattr(raised.value, "retry_after_s", None)) == ([], 7 if status == 429 else None)


async def test_the_token_is_read_at_each_call(url, folder, monkeypatch):
    write = load(folder, source(over_http(url)))["s.write"]
    monkeypatch.setenv("TRIAL_TOKEN", "expired")
    with pytest.raises(NotApplied, match="HTTP 401"):
        await write.call({}, context("k"))
    assert mutations(folder) == []


async def test_a_server_is_stopped_once_its_tools_are_dropped(folder):
    pid = (await load(folder, source(STDIO))["s.about"].call({}, context()))["pid"]
    gc.collect()
    await until(lambda: is_gone(pid), timeout_s=20)


def test_a_server_that_outlives_its_input_is_stopped_at_exit(tmp_path):
    stubborn = ["/bin/sh", "-c", 'echo $$ > pid; "$0" "$1"; exec sleep 60', sys.executable, SERVER]
    program = f"""
import pathlib
from interlock.services.adapters.loading import ToolSource, load_tools
tools = load_tools([ToolSource.model_validate({source({"command": stubborn})})], pathlib.Path())
"""
    done = subprocess.run([sys.executable, "-c", program], cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    assert is_gone(int((tmp_path / "pid").read_text()))


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"reads": ["abuot"]}, "has no tool 'abuot'.*about"),
        ({"reads": ["write"]}, "listed twice"),
        ({"reads": [], "effects": []}, "offers nothing"),
        ({"reads": [{"name": "peek", "errors_mean_not_applied": True}]}, "is for effects"),
        ({"command": ["x"]}, "exactly one of command and url"),
        (
            {"effects": [{"name": "write", "reconcile": {"call": "s.peek", "with": {"thn": 1}, "receipt": "x"}}]},
            "'thn', which it does not take",
        ),
    ],
)
def test_mistakes_in_settings_are_refused_at_load(url, folder, options, words):
    with pytest.raises((ValidationError, InterlockError), match=words):
        load(folder, source(over_http(url), **options))


def test_a_server_that_cannot_be_had_is_a_settings_error(folder):
    with refusing_url() as nowhere:
        for transport, words in (
            ({"command": ["no-such-server"]}, "no program 'no-such-server'"),
            ({"command": ["./missing"]}, "No such file"),
            ({"command": [sys.executable, "-c", "exit('no licence')"]}, "no licence"),
            ({"url": nowhere}, "ConnectError"),
        ):
            with pytest.raises(InterlockError, match=f"cannot use the MCP server s: .*{words}") as raised:
                load(folder, source(transport))
            assert raised.value.code == "invalid_settings"


def test_a_missing_library_names_the_extra(folder, monkeypatch):
    monkeypatch.delitem(sys.modules, "interlock.services.adapters.mcp.endpoint", raising=False)
    monkeypatch.setitem(sys.modules, "mcp", None)
    with pytest.raises(InterlockError, match=r"Interlock with \[mcp\]"):
        load(folder, source(STDIO))


async def test_outcomes_decide_what_a_result_means(folder):
    outcomes = {"not_applied": "is_error && body.contains('went wrong')", "unknown": "body == 'done'"}
    entry = {"name": "write", "outcomes": outcomes, "key_prefix": "note:"}
    tool = load(folder, source(STDIO, effects=[entry]))["s.write"]
    with pytest.raises(NotApplied, match="went wrong"):
        await tool.call({"then": "fail"}, context("a"))
    with pytest.raises(OutcomeUnknown, match="done"):
        await tool.call({}, context("b"))
    assert (mutations(folder), tool.capability.key_prefix) == (["a", "b"], "note:")
