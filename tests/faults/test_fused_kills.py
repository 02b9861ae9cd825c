"""A real process, killed while it makes a read, or ends a run, that no queue holds."""

import asyncio
import signal
from contextlib import AsyncExitStack

import pytest

from interlock.contracts.events import Invoke
from interlock.journal import subjects
from interlock.journal.export import Export
from interlock.services.gateway import index
from interlock.services.project import Project
from tests.support.servers import wait_for

TOOLS = """
import time
from pathlib import Path
from interlock.contracts import Toolbox

HERE, tools = Path(__file__).parent, Toolbox()

@tools.read("count", authoritative=True)
def count(n: int) -> int:
    with (HERE / "calls").open("a") as calls:
        calls.write(f"{n}\\n")
    while n == 2 and (HERE / "hold").exists():
        time.sleep(0.02)
    return n + 1
"""
SETTINGS = """
workers: {lease: 1s}
tools: [{python: tools.py}]
policy: [{name: work, allow: [count]}]
"""
SPEC = """
version: 1
workflow: counting
intent: {owner: tests, objective: Count to four.}
capabilities: [count]
steps:
  - {id: a, call: count, with: {n: 0}}
  - {id: b, call: count, with: {n: "${a}"}}
  - {id: c, call: count, with: {n: "${b}"}, timeout: 120s}
  - {id: d, call: count, with: {n: "${c}"}}
  - end: "${d}"
acceptance: {counted: output == 4}
"""


def test_only_the_read_in_flight_is_made_again(shell, backend):
    for name, text in {"tools.py": TOOLS, "interlock.yaml": SETTINGS, "s.yaml": SPEC, "calls": "", "hold": ""}.items():
        (shell.folder / name).write_text(text)

    def calls():
        return (shell.folder / "calls").read_text().split()

    worker = shell.start("serve", "all")
    shell("run", "s.yaml", "--id", "r", "--detach", status=None)
    wait_for(lambda: "2" in calls(), "the third read")
    worker.kill()
    assert worker.wait(60) == -signal.SIGKILL
    (shell.folder / "hold").unlink()
    shell.start("serve", "all")
    assert shell.json("resume", "r")["output"] == 4
    assert calls() == ["0", "1", "2", "2", "3"]
    assert shell.json("audit", "r")["ok"]
    shell("replay", "r")
    events = [message.event for message in Export.decode(shell("journal", "r").out).messages()]
    fused = [event.lease is not None for event in events if isinstance(event, Invoke)]
    assert fused == [True, True, True, False, True]


# Added to the tools' file, this kills the first worker that reaches the function.
DEADLY = """
import os, signal
from {module} import {owner} as owner

def die(*args, spared=owner.{function}):
    if (HERE / "deadly").exists():
        (HERE / "deadly").unlink()
        os.kill(os.getpid(), signal.SIGKILL)
    return spared(*args)

owner.{function} = die
"""
MOMENTS = {
    "before the attestation": {"module": "interlock.journal", "owner": "attestation", "function": "sign"},
    "before the index": {"module": "interlock.services.gateway", "owner": "index", "function": "update"},
}


@pytest.mark.parametrize("fuse", [True, False])
@pytest.mark.parametrize("moment", MOMENTS)
def test_an_end_that_no_queue_holds_is_attested_once_and_listed(shell, backend, moment, fuse):
    tools = TOOLS + DEADLY.format(**MOMENTS[moment])
    for name, text in {"tools.py": tools, "interlock.yaml": SETTINGS, "s.yaml": SPEC, "deadly": ""}.items():
        (shell.folder / name).write_text(text)
    worker = shell.start("serve", "all")
    shell("run", "s.yaml", "--id", "r", "--detach", status=None)
    assert worker.wait(60) == -signal.SIGKILL
    (shell.folder / "interlock.yaml").write_text(SETTINGS.replace("lease: 1s", f"lease: 1s, fuse: {fuse}"))
    shell.start("serve", "all")

    async def listed():
        journal = await Project.load(shell.folder, shell.env.get("INTERLOCK_JOURNAL")).open_journal()
        async with AsyncExitStack() as stack:
            stack.push_async_callback(journal.storage.close)
            return await index.entry_of(journal, "r", index.OF_STATUS["succeeded"])

    wait_for(lambda: asyncio.run(listed()), "the run's row")
    assert (shell.folder / "calls").read_text().split() == ["0", "1", "2", "3"]
    report = shell.json("audit", "r")
    assert (report["ok"], report.get("unattested", 0)) == (True, 0)
    shell("replay", "r")
    *_, finished, attested = Export.decode(shell("journal", "r").out).messages()
    assert finished.event.lease == 1
    assert subjects.is_queued(attested.record.subject) == (moment == "before the attestation")
