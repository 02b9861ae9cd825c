"""The demo, and the package as a new user would install it."""

import json
import os
import pty
import shutil
import site
import subprocess
import sys
from contextlib import suppress

import pytest

from interlock.services.host.local.children import INTERLOCK
from tests.support.servers import ROOT, nats_binary


def test_the_demo_across_six_processes(shell):
    report = shell.json("demo", "--nats", env={"INTERLOCK_NATS_SERVER": nats_binary()})
    assert report["payments"] == {"ch_1": 1, "ch_2": 1, "ch_3": 1}
    assert (report["rejected"], report["held_for_approval"], report["worker_killed"]) == (True, True, True)
    assert [audit["ok"] for audit in report["audits"]] == [True] * 3
    assert list(shell.folder.iterdir()) == []


def test_a_terminal_shows_progress_while_a_run_is_followed(shell):
    shell("init")
    spec = shell.folder / "workflow.yaml"
    spec.write_text(spec.read_text().replace("  - id: order", "  - {id: pause, wait: {for: 1500ms}}\n  - id: order"))
    ours, theirs = pty.openpty()
    command = [*INTERLOCK, "run", "workflow.yaml", "--input", "input.json", "--json"]
    env = os.environ | {"TERM": "xterm"}
    with subprocess.Popen(command, cwd=shell.folder, env=env, stdout=subprocess.PIPE, stderr=theirs) as process:
        os.close(theirs)
        drawn = b""
        with suppress(OSError):
            while chunk := os.read(ours, 65536):
                drawn += chunk
        assert json.load(process.stdout)["output"] == {"ordered": 30}
    os.close(ours)
    assert b"1 steps verified" in drawn


def run(*command, cwd):
    done = subprocess.run(command, cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_installed_outside_the_checkout(tmp_path, source):
    copy, home = tmp_path / "source", tmp_path / "home"
    home.mkdir()
    shutil.copytree(
        ROOT, copy, symlinks=True, ignore=shutil.ignore_patterns(".*", "build", "*.egg-info", "__pycache__")
    )
    if source == "wheel":
        run(sys.executable, "-m", "build", "--wheel", "--outdir", tmp_path / "dist", cwd=copy)
        [target] = (tmp_path / "dist").glob("*.whl")
    else:
        git = ("git", "-c", "user.name=test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false")
        for arguments in (("init",), ("add", "."), ("commit", "-m", "All")):
            run(*git, *arguments, cwd=copy)
        target = f"git+{copy.as_uri()}"
    run(sys.executable, "-m", "venv", "--without-pip", tmp_path / "venv", cwd=home)
    python, interlock = tmp_path / "venv/bin/python", tmp_path / "venv/bin/interlock"
    constraints = ("--constraint", ROOT / "constraints.txt", "--no-compile")
    run(sys.executable, "-m", "pip", "--python", python, "install", *constraints, target, cwd=home)
    shutil.rmtree(copy)

    found_at = run(python, "-c", "import interlock.journal as it; print(it.__file__)", cwd=home)
    assert found_at.startswith(str(tmp_path)) and not any(folder in found_at for folder in site.getsitepackages())
    assert json.loads(run(interlock, "demo", "--json", cwd=home))["payments"] == {"ch_1": 1, "ch_2": 1, "ch_3": 1}
    run(interlock, "init", "first", cwd=home)
    assert 'output: {"ordered": 30}' in run(
        interlock, "run", "workflow.yaml", "--input", "input.json", cwd=home / "first"
    )
