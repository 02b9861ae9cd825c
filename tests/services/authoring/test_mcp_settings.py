"""The settings that `init --mcp` drafts. The real mcp-server-git is in tests/services/mcp_server."""

import pytest
from mcp import types

from interlock.contracts import documents, policy
from interlock.contracts.errors import InterlockError
from interlock.contracts.settings import Settings
from interlock.contracts.tool_settings import McpSource
from interlock.services.authoring import mcp_settings
from interlock.services.cli.guarding import init_from_server

ODD = ["a b", "x\npolicy: []", "y\u2028z: 1", "#", "{name}", "${x}", "*", "é\x85", "'\"\\", "\U0001f600\x7f", "", "no"]


def tool(name, **more):
    return types.Tool(name=name, **{"input_schema": {"type": "object"}, "description": "\n".join(ODD)} | more)


def drafted(tools, name="s", **source):
    draft = mcp_settings.draft(McpSource(name="s", effects=["any"], **source or {"command": ["s"]}), name, tools)
    return draft, Settings.model_validate(documents.load(draft.text, "invalid_settings").value)


def test_every_tool_is_an_effect_that_needs_approval_whatever_the_server_says():
    draft, settings = drafted([tool("look", annotations=types.ToolAnnotations(read_only_hint=True)), tool("write")])
    assert settings.tools[0].mcp.reads == [] and "- look  # The server says" in draft.text
    assert draft.effects == ["s.look", "s.write"]
    for name in draft.effects:
        [needed] = policy.rule_on(settings, "agent", name, {"key": "k"}, mutates=True).required
        assert settings.holders_of(needed.roles) == {"approver"}


def test_the_server_s_text_stays_text():
    valid = ["true", "null", "123", "1e3", "-", "a.b", "0x1F", "no"]
    broken = tool("broken", input_schema={"type": "object", "required": 7})
    draft, settings = drafted([*map(tool, [*valid, *ODD]), broken], name="null", command=["run", *ODD])
    [source] = settings.tools
    assert ([each.name for each in source.mcp.effects], source.mcp.name) == (valid, "null")
    assert source.mcp.command == ["run", *ODD]
    assert (len(draft.left_out), len(settings.policy)) == (len(ODD), 2)


def test_a_url_keeps_the_name_of_its_token_s_variable():
    source = drafted([tool("t")], url="http://127.0.0.1:1/mcp?a=b", bearer_env="TOKEN")[1].tools[0].mcp
    assert (source.url, source.bearer_env, source.command) == ("http://127.0.0.1:1/mcp?a=b", "TOKEN", None)


def test_the_prefix_comes_from_the_server_s_name():
    names = ["mcp-git", "My Files: *\n#", "MCP Server", ""]
    assert [*map(mcp_settings.short_name, names)] == ["git", "my-files", "server", "server"]


def test_a_server_with_no_usable_tool_is_refused():
    with pytest.raises(InterlockError, match=r"no tool to use.*'a b' is left out"):
        drafted([tool("a b")])


@pytest.mark.parametrize(
    ("server", "options", "says"),
    [
        ("no-such-program", {}, "cannot use that MCP server"),
        ("run 'unclosed", {}, "takes a command line or a URL"),
        ("", {}, "empty"),
        ("ftp://127.0.0.1/", {}, "must start with http"),
        ("run", {"name": "a b"}, "cannot name a capability"),
        ("run", {"env": ["TOKEN=secret"]}, "write its name, not its value"),
        ("run", {"bearer_env": "TOKEN"}, "takes no headers"),
    ],
)
def test_a_bad_server_or_option_writes_nothing(tmp_path, server, options, says):
    with pytest.raises(InterlockError, match=says):
        init_from_server(None, tmp_path, server, **{"name": None, "env": [], "bearer_env": None} | options)
    assert list(tmp_path.iterdir()) == []


def test_existing_settings_are_kept(tmp_path):
    (tmp_path / "interlock.yaml").write_text("policy: []")
    with pytest.raises(InterlockError, match="nothing was written"):
        init_from_server(None, tmp_path, "mcp-server-git", None, [], None)
    assert (tmp_path / "interlock.yaml").read_text() == "policy: []"
