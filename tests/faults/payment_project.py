"""A project with one effect, whose calls are lines in a file. The test decides when a call returns."""

import json

TOOLS = """
import os, time
from pathlib import Path
from interlock.contracts import Toolbox

HERE, tools = Path(__file__).parent, Toolbox()

@tools.effect("pay", settles_within="200ms")
def pay(order: str, size: int) -> dict:
    with (HERE / "calls").open("a") as calls:
        calls.write(f"{order} {os.getpid()} {size}\\n")
    while (HERE / "hold").exists():
        time.sleep(0.02)
    return {"order": order, "text": "x" * size}

@pay.reconcile
def find(order: str, size: int) -> dict | None:
    calls = (HERE / "calls").read_text().splitlines()
    return {"order": order, "text": "x" * size} if any(call.split()[0] == order for call in calls) else None
"""
SETTINGS = """
workers: {lease: 1s}
tools: [{python: tools.py}]
principals: {bot: {roles: [worker]}, boss: {roles: [finance]}}
policy:
  - {name: work, allow: [pay], roles: [worker]}
  - {name: large, require_approval: [pay], when: "args.order.startsWith('large')", approvers: finance}
"""
SPEC = """
version: 1
workflow: pay
intent: {owner: tests, objective: Pay once.}
inputs: {order: {schema: {type: string}}, size: {schema: {type: integer}}}
capabilities: [pay]
steps:
  - {id: paid, effect: pay, with: {order: "${order}", size: "${size}"}, key: "${order}", rollback: none, timeout: 120s}
  - end: "${paid}"
acceptance: {paid: output.order == order}
"""


class PaymentProject:
    def __init__(self, shell):
        self.shell, self.folder, self.hold = shell, shell.folder, shell.folder / "hold"
        for name, text in {"tools.py": TOOLS, "interlock.yaml": SETTINGS, "pay.yaml": SPEC, "calls": ""}.items():
            (self.folder / name).write_text(text)

    def command(self, order, size=0):
        """The command that pays an order, under the order's id as the run's id."""
        (self.folder / f"{order}.json").write_text(json.dumps({"order": order, "size": size}))
        return "run", "pay.yaml", "--input", f"{order}.json", "--id", order

    def _calls(self):
        return [line.split() for line in (self.folder / "calls").read_text().splitlines()]

    def paid(self):
        return sorted(order for order, *_ in self._calls())

    def callers(self):
        return [int(pid) for _, pid, _ in self._calls()]
