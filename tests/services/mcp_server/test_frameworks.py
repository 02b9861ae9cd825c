"""The manual's three agents, on their real frameworks, commit to a real repository through `interlock mcp`."""

import json
import os
import re
import shlex
import subprocess
import sys
from contextlib import suppress
from dataclasses import replace

import mcp
import psutil
import pytest

from interlock.services.client import Client
from interlock.services.host.local.children import INTERLOCK
from tests.support import providers
from tests.support.engine import until
from tests.support.providers import ModelServer, Says
from tests.support.servers import ROOT

PAGE = (ROOT / "docs/how-to/mcp-clients.md").read_text()
PROGRAMS = dict(re.findall(r"^## ([^\n]*)\n[^#]*?```python\n(.*?)```", PAGE, re.DOTALL | re.MULTILINE))
NO_TELEMETRY = {
    "DO_NOT_TRACK": "1",
    "PYDANTIC_AI_NO_BANNER": "1",
    "PYDANTIC_AI_NO_VERSION_CHECK": "1",
    "LANGSMITH_TRACING": "false",
    "LANGCHAIN_TRACING_V2": "false",
    "OPENAI_AGENTS_DISABLE_TRACING": "1",
    "OTEL_SDK_DISABLED": "true",
    "FASTMCP_CHECK_FOR_UPDATES": "off",
}
COMMIT = Says(calls=[("git_git_commit", {"repo_path": ".", "message": "Add notes"})])


@pytest.fixture
def git(shell, tmp_path):
    """A repository with a staged file, and an `interlock` on PATH that is the one under test."""

    def git(*arguments):
        return subprocess.run(["git", *arguments], cwd=shell.folder, check=True, capture_output=True, text=True).stdout

    git("init")
    for name, value in {"user.name": "Trial", "user.email": "trial@example.com", "commit.gpgsign": "false"}.items():
        git("config", name, value)
    (shell.folder / "notes").write_text("notes")
    git("add", "notes")
    launcher = tmp_path / "bin" / "interlock"
    launcher.parent.mkdir()
    path = shlex.quote(os.environ.get("PYTHONPATH", ""))
    launcher.write_text(f'#!/bin/sh\nPYTHONPATH={path} exec {shlex.join(INTERLOCK)} "$@"\n')
    launcher.chmod(0o755)
    shell.env["PATH"] = f"{launcher.parent}{os.pathsep}{os.environ['PATH']}"
    return git


@pytest.fixture(scope="module")
def drafted():
    """Holds the settings that `init` drafted, so that it runs only once."""
    return []


@pytest.fixture
def project(shell, git, drafted):
    if not drafted:
        shell(*shlex.split(re.search(r"^interlock (init .*)", PAGE, re.MULTILINE)[1]))
        drafted.append((shell.folder / "interlock.yaml").read_text())
    (shell.folder / "interlock.yaml").write_text(drafted[0])


@pytest.fixture
def scripted(shell, monkeypatch):
    server, reply = ModelServer(), providers._responses
    # LangGraph takes a reply with an earlier reply's id for an edit of that one.
    monkeypatch.setattr(providers, "_responses", lambda *given: reply(*given) | {"id": f"resp_{len(server.requests)}"})
    shell.env |= NO_TELEMETRY | dict.fromkeys(("OPENAI_BASE_URL", "OPENAI_API_BASE"), server.url)
    shell.env["OPENAI_API_KEY"] = "none"
    yield server
    server.stop()


def told(request):
    """The result of the tool call, as the framework gave it to the model."""
    content = request["input"][-1]["output"]
    return json.loads(content if isinstance(content, str) else content[0]["text"])


def kill_with_children(process):
    for each in [psutil.Process(process.pid), *psutil.Process(process.pid).children(recursive=True)]:
        with suppress(psutil.NoSuchProcess):
            each.kill()
    process.wait()


@pytest.mark.parametrize("framework", ["pydantic-ai", "LangGraph", "OpenAI Agents SDK"])
async def test_a_killed_agent_asks_again_and_there_is_one_commit(shell, git, project, scripted, framework):
    program = PROGRAMS[framework]
    if ":8490" in program:
        program = program.replace(
            "http://127.0.0.1:8490/mcp", shell.start("mcp", "--as=agent", "--http=0").ready["url"]
        )

    async def start_agent(until_request):
        agent = subprocess.Popen([sys.executable, "-c", program], stdout=subprocess.PIPE, **shell._options(None))  # noqa: ASYNC220
        shell.started.append(agent)
        await until(lambda: len(scripted.requests) == until_request or agent.poll() is not None, 120)
        assert agent.poll() is None
        return agent

    scripted.says(COMMIT, Says(hangs=True))
    kill_with_children(await start_agent(until_request=2))
    waiting = told(scripted.requests[1])
    assert (waiting["status"], git("rev-list", "--all")) == ("waiting", "")

    async with Client(shell.folder, host_detached=False) as approver:
        await approver.approve(waiting["tasks"][0]["id"], waiting["tasks"][0]["hash"], detach=True)

    scripted.says(replace(COMMIT, hangs=True), "Committed.")
    agent = await start_agent(until_request=3)
    await until(lambda: git("rev-list", "--all") and not (shell.folder / ".git/index.lock").exists())
    # With nothing staged, git itself would refuse a second commit and hide the repeat.
    (shell.folder / "more").write_text("more")
    git("add", "more")
    scripted.released.set()
    assert (agent.stdout.read(), agent.wait()) == ("Committed.\n", 0)
    [commit] = git("rev-list", "--all").split()
    done = told(scripted.requests[3])
    assert (done["run"], done["status"], done["reused"]) == (waiting["run"], "succeeded", True)
    assert commit in done["output"]


async def test_the_desktop_settings_work_from_any_folder_with_a_tool_moved_to_reads(shell, project, tmp_path):
    file = shell.folder / "interlock.yaml"
    file.write_text(re.sub(r" *- git_status.*\n", "", file.read_text()).replace("reads: []", "reads: [git_status]"))
    written = re.search(r"```json\n(.*?)```", PAGE, re.DOTALL)[1]
    written = written.replace("/path/to/.venv", str(tmp_path)).replace("/path/to/project", str(shell.folder))
    server = mcp.StdioServerParameters(**json.loads(written)["mcpServers"]["interlock"], cwd=tmp_path)
    async with mcp.Client(server, mode="legacy") as client:
        read, hinted = [await client.call_tool(name, {"repo_path": "."}) for name in ("git_git_status", "git_git_log")]
    assert "new file:   notes" in read.structured_content["output"]
    assert hinted.structured_content["status"] == "waiting"
