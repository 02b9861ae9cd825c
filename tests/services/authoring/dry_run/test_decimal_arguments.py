"""A number that a spec or an approver gives for a tool's `Decimal`."""

TOOLS = """
from decimal import Decimal
from pydantic import BaseModel
from interlock.contracts import Toolbox

tools = Toolbox()

class Grant(BaseModel):
    amount: Decimal

@tools.effect("hr.grant")
def grant(amount: Decimal) -> Grant:
    return Grant(amount=amount)
"""
SETTINGS = """
tools: [{python: tools.py}]
principals: {bot: {roles: []}, ann: {roles: [finance]}}
policy: [{name: work, allow: hr.grant}]
"""
SPEC = """
version: 1
workflow: grant
intent: {owner: hr, objective: Grant.}
capabilities: [hr.grant]
steps:
  - id: money
    effect: hr.grant
    with: {amount: 12.5}
    key: ${run.id}
    rollback: none
    approval: {role: finance, amend: {amount: self <= args.amount}}
  - end: ${money.amount + money.amount}
acceptance: {some: output > 0}
"""
SCENARIOS = "scenarios: [{name: one, people: {money: approve}, expect: {output: '25.0'}}]"


def test_dry_runs_and_replay_take_it_as_the_real_tool_does(shell):
    files = {"tools.py": TOOLS, "interlock.yaml": SETTINGS, "g.yaml": SPEC, "g.scenarios.yaml": SCENARIOS}
    for name, text in files.items():
        (shell.folder / name).write_text(text)
    shell("test", "g.yaml")
    shell("run", "g.yaml", "--id", "r", status=3)
    amend = "amend", "r.1", "--value", "-", "--as", "ann"
    assert "names its arguments" in shell(*amend, stdin="4", status=1).err
    assert "the new amount does not fit" in shell(*amend, stdin='{"amount": "4,00"}', status=1).err
    [task] = shell.json(*amend, stdin='{"amount": 4.5}', status=3)["tasks"]
    assert shell.json("approve", task["id"], "--hash", task["hash"], "--as", "ann")["output"] == "9.0"
    shell("replay", "r", "--spec", "g.yaml")
