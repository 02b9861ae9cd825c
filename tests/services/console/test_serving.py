"""Tests of the `console` command, of its passwords, and of the console on a NATS journal."""

import json
import sys
from urllib.parse import urlsplit

import pytest

from interlock.contracts.errors import InterlockError
from interlock.contracts.settings import Settings
from interlock.journal.backends.jetstream import logins
from interlock.services.cli.commands import console as console_command
from interlock.services.console.auth import GUESSES_PER_NAME, WINDOW_S, Auth
from interlock.services.project import Project
from tests.services.console.console_project import signed_in
from tests.support.engine import PRINCIPALS, spec
from tests.support.servers import wait_for


def test_on_nats_a_question_is_answered_and_sigterm_stops_it(shell, nats):
    (shell.folder / "interlock.yaml").write_text(json.dumps({"journal": nats.url, "principals": PRINCIPALS}))
    steps = '[{id: size, ask: {role: finance, question: "How many?"}, schema: {type: integer}}, {end: "${size}"}]'
    (shell.folder / "spec.json").write_text(json.dumps(spec(steps)))
    shell.start("serve", "all")
    console = shell.start("console", "--port", "0")
    task = shell.json("run", "spec.json", "--id", "r-1", status=3)["tasks"][0]["id"]
    with signed_in(console.ready["url"], "boss", (shell.folder / ".interlock/logins/boss").read_text()) as boss:
        assert "How many?" in boss.get("/").text
        assert boss.submit(f"/tasks/{task}", verb="answer", value="4071").status_code == 303
        page = wait_for(lambda: 'data-state="passed"' in (text := boss.get("/runs/r-1").text) and text, "the audit")
        assert "4071" in page.partition('id="output"')[2]
        assert "r-1" in boss.get("/runs").text
    console.terminate()
    assert (console.wait(), console.stdout.read()) == (0, "")


def test_a_port_in_use_is_named(console):
    assert "another --host or --port" in console.shell("console", "--port", urlsplit(console.url).port, status=2).err


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "fastapi", None)
    with pytest.raises(InterlockError, match=r"Interlock with \[console\]"):
        console_command.console(None)


@pytest.fixture
def project(tmp_path):
    settings = Settings.model_validate({"principals": PRINCIPALS, "nats": {"logins": "keys"}})
    (tmp_path / "keys").mkdir()
    (tmp_path / "keys/boss").write_text("open\n")
    return Project(settings, tmp_path / "interlock.yaml")


def test_a_read_only_folder_serves_the_passwords_that_it_has(project, monkeypatch):
    def refuse(store, names):
        raise InterlockError("invalid_settings", "Read-only file system")

    monkeypatch.setattr(logins, "passwords", refuse)
    auth = Auth(project)
    assert auth.provide_passwords() == ["bot", "deputy", "admin", "stranger"]
    assert auth.check("boss", "open", "here") == "boss"
    with pytest.raises(InterlockError, match="do not match"):
        auth.check("admin", "", "here")


def test_guesses_are_throttled(project):
    clock = [0]
    auth = Auth(project, lambda: clock[0])
    for _ in range(GUESSES_PER_NAME):
        with pytest.raises(InterlockError, match="do not match"):
            auth.check("boss", "shut", "here")
    with pytest.raises(InterlockError, match="too many"):
        auth.check("boss", "open", "here")
    assert auth.check("boss", "open", "elsewhere") == "boss"
    clock[0] = WINDOW_S
    assert auth.check("boss", "open", "here") == "boss"
