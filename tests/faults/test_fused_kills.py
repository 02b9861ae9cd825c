"""A real process, killed while it makes a read that no queue holds."""

import signal

from interlock.contracts.events import Invoke
from interlock.journal.export import Export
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
