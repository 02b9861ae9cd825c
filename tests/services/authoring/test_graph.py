"""`interlock graph`: the vertices, edges and labels of the flowchart."""

import re
import shutil
from pathlib import Path

import pytest

from interlock.services.authoring.graph import mermaid
from tests.support.engine import spec
from tests.support.servers import ROOT

EVERY_STEP = Path(__file__).with_name("test_graph_every_step.yaml")


@pytest.fixture
def draw(engine):
    @engine.tools.read("stock.count")
    def count() -> int:
        return 1

    @engine.tools.effect("stock.hold")
    def hold(amount: int) -> int:
        return amount

    @hold.rollback
    def release(receipt: int) -> None:
        pass

    async def drawn(source):
        client = await engine.client()
        return mermaid(await client.lower(source), client.project.settings, "bot")

    return drawn


def edges(chart):
    return set(re.findall(r'^ *(\w+) (?:-->|-\.->|==>)(?:\|"(.*)"\|)? (\w+)$', chart, re.MULTILINE))


def boxes(chart):
    """Returns, for each vertex, the titles of the boxes around it."""
    around, found = [], {}
    for line in map(str.strip, chart.splitlines()):
        if opening := re.fullmatch(r'subgraph \w+ \["(.*)"\]', line):
            around.append(opening[1])
        elif line == "end":
            around.pop()
        elif vertex := re.match(r"(\w+)[\[({>]", line):
            assert vertex[1] not in found
            found[vertex[1]] = list(around)
    return found


def label(chart, vertex):
    text = re.search(rf'^ *{vertex}[^\w "]+"([^"]*)"[^\w"]+$', chart, re.MULTILINE)[1]
    return [re.sub(r"#(\d+);", lambda code: chr(int(code[1])), line) for line in text.split("<br/>")]


async def test_control_flows_through_every_kind_of_step(draw):
    assert edges(await draw(EVERY_STEP)) == {
        ("start", "", "step_left"),
        ("start", "", "step_right"),
        ("start", "out of time", "auto_time__budget"),
        ("step_left", "", "step_end_1"),
        ("step_right", "", "step_end_1"),
        ("step_end_1", "", "step_polling"),
        ("step_polling", "yes", "step_pause"),
        ("step_pause", "", "step_again"),
        ("step_again", "", "step_polling"),
        ("step_polling", "after 5 rounds", "auto_polling__max"),
        ("auto_polling__max", "if a person allows more", "step_pause"),
        ("step_polling", "no", "step_batch"),
        ("step_batch", "each item", "step_doubled"),
        ("step_doubled", "", "auto_batch__collect"),
        ("auto_batch__collect", "all items done", "approve_hold"),
        ("approve_hold", "", "step_hold"),
        ("step_hold", "", "step_route"),
        ("try_steps_5_try_0", "catch approval_denied", "step_route"),
        ("try_steps_5", "catch tool_error, policy_denied", "step_release"),
        ("step_release", "", "step_subgraph"),
        ("step_route", "case 1, when size(batch) #62; 9", "step_opinion"),
        ("step_route", "case 2, when size(batch) #62; 3", "step_nudge"),
        ("step_route", "default", "step_gate"),
        ("step_opinion", "", "step_gate"),
        ("step_nudge", "", "step_gate"),
        ("step_gate", "yes", "auto_end__1"),
        ("step_gate", "no", "step_end"),
    }


async def test_blocks_are_boxed(draw):
    assert {vertex: around for vertex, around in boxes(await draw(EVERY_STEP)).items() if around} == {
        **{vertex: ["in parallel"] for vertex in ("step_left", "step_right", "step_end_1")},
        **{vertex: ["repeat"] for vertex in ("step_pause", "step_again", "step_doubled", "auto_batch__collect")},
        **{vertex: ["try", "try"] for vertex in ("approve_hold", "step_hold")},
    }


COMPOSED = """
- try:
    - parallel:
        a-b: [{id: sub, workflow: holder}]
        a_b: [{id: sub_hold, wait: {signal: [yes, no], about: "${run.id}"}}]
        empty: []
  interrupt: {signal: cancel}
  catch: [{codes: [interrupted], then: [{id: stopped, end: 0}]}]
- try: [{id: nap, wait: {for: 90m}}]
  interrupt: {after: 1h}
- {id: done, end: 1}
"""
HOLDER = """
- try:
    - id: hold
      effect: stock.hold
      with: {amount: 1}
      key: k
      rollback: tool
      approval: {role: finance, count: 2, remind: 1d, escalate: {after: 36h, role: operator}, amend: {amount: self > 0}}
  interrupt: {after: 2d}
- {id: held, end: 1}
"""


async def test_branches_calls_and_interrupts(engine, draw):
    engine.define("holder", HOLDER)
    chart = await draw(spec(COMPOSED, capabilities=["stock.hold"]))
    assert edges(chart) == {
        ("start", "", "auto_parallel__1"),
        ("auto_parallel__1", "a-b", "step_sub"),
        ("auto_parallel__1", "a_b", "step_sub_hold"),
        ("auto_parallel__1", "empty", "auto_parallel__1__join"),
        ("step_sub", "call", "approve_3sub_hold"),
        ("approve_3sub_hold", "", "step_3sub_hold"),
        ("step_3sub_hold", "", "step_3sub_held"),
        ("step_3sub_held", "sub returns", "auto_parallel__1__join"),
        ("step_sub_hold", "", "auto_parallel__1__join"),
        ("auto_parallel__1__join", "all branches done", "step_nap"),
        ("step_nap", "", "step_done"),
        ("try_steps_0", "interrupt on signal cancel", "step_stopped"),
        ("try_steps_0_try_0_parallel_a__hb_0_workflow_steps_0", "interrupt after 2d", "step_stopped"),
        ("try_steps_1", "interrupt after 1h", "try_steps_1_interrupted"),
    }
    around = boxes(chart)
    assert around["step_3sub_hold"] == ["try", "branch a-b", "workflow holder", "try"]
    assert (around["step_sub_hold"], around["auto_parallel__1__join"]) == (["try", "branch a_b"], ["try"])
    assert len(set(frames := re.findall(r"subgraph (\w+)", chart))) == len(frames)
    assert label(chart, "step_sub_hold")[1] == "wait for signal yes or no about ${run.id}"
    assert label(chart, "step_nap")[1] == "wait 1h30m"
    assert label(chart, "approve_3sub_hold") == [
        "approval by 2 of finance (spec)",
        "always",
        "reminder every 1d",
        "also operator after 1d12h",
        "may amend amount",
    ]


async def test_an_effect_shows_its_data_and_who_may_have_to_approve(engine, draw):
    rule = {"require_approval": "stock.*", "approvers": "finance"}
    engine.settings["policy"] = [
        *engine.settings["policy"],
        rule | {"name": "large", "require_approval": "stock.hold", "when": "args.amount > 100"},
        rule | {"name": "others", "roles": ["operator"]},
    ]
    chart = await draw(EVERY_STEP)
    assert label(chart, "step_hold") == [
        "hold",
        "effect stock.hold, can be undone",
        "key hold:${run.id}",
        "reads end_1, run",
        "writes hold",
    ]
    assert label(chart, "approve_hold") == [
        "approval by worker (spec)",
        "when end_1 > 5",
        "approval by finance (policy large)",
        "when args.amount > 100",
    ]


@pytest.mark.parametrize(
    "text",
    ['"]) --> x(["', "a\nend\n%% b", "%%{init: {}}%%", "<b>x</b> &amp; #35;", "`**x**` _y_ $z", "direction LR"],
)
async def test_text_stays_text(draw, text):
    source = spec("[{id: one, call: stock.count}, {if: one > 0, then: [{end: 1}]}]")
    source["steps"].append({"id": "refusal", "fail": text})
    chart = await draw(source)
    assert label(chart, "step_refusal") == ["refusal", "fail", text.replace("\n", " ")]
    assert not re.search(r"%%|<b>|&|`|\*|\$|\b_y|direction ", chart)


async def test_what_mermaid_reads_through_entities_is_split(draw):
    chart = await draw(spec(r"[{id: refusal, fail: '$$x fa:fa-user C:\new'}]"))
    assert label(chart, "step_refusal")[2] == "$\u2060$x fa:\u2060fa-user C:\\\u2060new"


def test_the_command_prints_a_chart_or_the_diagnostics(shell):
    shutil.copytree(ROOT / "examples/starter", shell.folder, dirs_exist_ok=True)
    chart = shell("graph", "workflow.yaml").out
    assert chart.startswith("flowchart TD\n") and "effect orders.place" in chart
    assert shell.json("graph", "workflow.yaml") == {"mermaid": chart}
    (shell.folder / "broken.yaml").write_text("version: 1\n")
    refused = shell("graph", "broken.yaml", status=1)
    assert refused.out == "" and "broken.yaml:1" in refused.err
