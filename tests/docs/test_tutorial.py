"""The README and the tutorial, followed to the letter, but on a free port."""

import os
import re
import subprocess
import sys
from pathlib import Path

from tests.support.servers import ROOT, nats_binary

ADDRESS = "nats://127.0.0.1:4222"


def edited(text, lines):
    old, new = ("".join(line[1:] for line in lines if line[0] == sign) for sign in "-+")
    assert text.count(old) == 1
    return text.replace(old, new)


def follow(page, shell):
    """Writes the page's files and runs its commands. Returns how many lines of output it checked."""
    env = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    shell.env["INTERLOCK_NATS_SERVER"] = env["INTERLOCK_NATS_SERVER"] = nats_binary()
    address, checked = None, 0
    for kind, block in re.findall(r"```(\w+)\n(.*?)```", (ROOT / page).read_text(), re.DOTALL):
        if kind == "sh":
            continue
        if kind != "console":
            name, *lines = block.splitlines(keepends=True)
            file = shell.folder / name.strip("# \n")
            file.write_text(edited(file.read_text(), lines) if kind == "diff" else block)
            continue
        for command, *expected in (each.splitlines() for each in f"\n{block}".split("\n$ ")[1:]):
            if command == "interlock up":
                address = shell.start("up", "--port", "0").ready["journal"]
            elif command == f"export INTERLOCK_JOURNAL={ADDRESS}":
                env["INTERLOCK_JOURNAL"] = address
            else:
                done = subprocess.run(command, shell=True, cwd=shell.folder, env=env, capture_output=True, text=True)
                printed = done.stdout + done.stderr
                assert [line for line in expected if line not in printed] == [], f"{command}\n{printed}"
                checked += len(expected)
    return checked


def test_the_readmes_project_prints_what_the_readme_says(shell):
    assert follow("README.md", shell) == 10


def test_every_command_prints_what_the_tutorial_says(shell):
    assert follow("docs/learn/tutorial.md", shell) > 10
    assert (shell.folder / "credits.txt").read_text() == "late:o-1 1500\nlate:o-2 500\nlate:o-3 1000\n"
