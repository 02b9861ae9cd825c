"""Approvals by several people, and an overruled reuse, on the command line."""

import json

import pytest
import yaml

from tests.support.engine import ALLOW_ALL, PRINCIPALS, spec

TOOLS = """
from interlock.contracts import Toolbox

tools = Toolbox()


@tools.effect("pay")
def pay(to: str) -> dict:
    return {"to": to}


@pay.rollback
def undo(receipt: dict) -> None:
    pass
"""


@pytest.fixture
def write(shell):
    principals = PRINCIPALS | {"third": {"roles": ["finance"]}}
    settings = {"principals": principals, "policy": [ALLOW_ALL], "tools": [{"python": "tools.py"}]}
    (shell.folder / "interlock.yaml").write_text(yaml.safe_dump(settings))
    (shell.folder / "tools.py").write_text(TOOLS)
    return lambda steps: (shell.folder / "s.json").write_text(json.dumps(spec(steps)))


def test_a_task_counts_its_approvals(shell, write):
    write("""
        - {id: paid, effect: pay, with: {to: ann}, key: k, rollback: tool, approval: {role: finance, count: 2}}
        - end: done
        """)
    [task] = shell.json("run", "s.json", "--id", "r", "--as", "bot", status=3)["tasks"]
    approve = ("approve", task["id"], "--hash", task["hash"], "--as")
    assert "0 of 2 approvals" in shell("tasks").out
    assert "1 of 2 approvals, by boss" in shell(*approve, "boss", status=3).out
    assert "1 of 2 approvals, by boss" in shell("show", "r").out
    assert "succeeded" in shell(*approve, "deputy").out
    refusal = shell.json(*approve, "third", status=1)["error"]
    assert (refusal["code"], "deputy" in refusal["message"]) == ("conflict", True)


def test_an_operator_overrules_a_reuse(shell, write):
    write("""
        - {id: paid, effect: pay, with: {to: ann}, key: k, rollback: tool}
        - {id: sure, ask: {role: finance, question: "Sure?"}, schema: {type: boolean}}
        - end: done
        """)
    for run in ("first", "second"):
        shell("run", "s.json", "--id", run, "--as", "bot", status=3)
    assert "--rollback" in shell("cancel", "first", "--overrule-reuse", "--as", "admin", status=2).err
    overrule = ("cancel", "first", "--rollback", "--overrule-reuse", "--as")
    assert shell.json(*overrule, "bot", status=1)["error"]["code"] == "forbidden"
    assert [effect["state"] for effect in shell.json(*overrule, "admin")["effects"]] == ["undone"]
