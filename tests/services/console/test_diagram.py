"""Tests that the run page's diagram nests a workflow's steps as its spec does."""

from interlock.services.console import diagram
from tests.support.bank import Bank
from tests.support.engine import spec
from tests.support.providers import Says

STEPS = """
    - {id: a, set: 1}
    - {id: b, set: "${a}"}
    - {id: c, set: 2}
    - try:
        - switch: [{when: "b > c", then: [{id: one, set: 1}]}]
          default: [{id: other, set: 2}]
        - {id: each, for_each: "${[a, b]}", as: item, max: 2, do: [{id: inner, set: "${item}"}], collect: "${inner}"}
      catch: [{then: [{fail: broken}]}]
    - {while: "a > b", max: 3, do: [{if: "a > c", then: [{id: again, set: 1}]}]}
    - end: done
    """


def outline(rows):
    return [
        [{box.title: {name: outline(arm) for name, arm in box.arms}} if box.arms else box.title for box in row]
        for row in rows
    ]


async def test_blocks_nest_and_independent_steps_share_a_row(engine):
    ir = await (await engine.client()).lower(spec(STEPS))
    switch = {"switch": {"when b > c": [["one"]], "default": [["other"]]}}
    assert outline(diagram.draw(ir, {})) == [
        ["a", "c"],
        ["b"],
        [{"try": {"": [[switch], [{"each": {"": [["inner"]]}}]], "catch any error": [["fail"]]}}],
        [{"while": {"at most 3 times": [[{"if": {"then": [["again"]]}}]]}}],
        ["end"],
    ]


COMPOSED = """
    - try:
        - id: each
          for_each: [1, 2, 3]
          do:
            - parallel:
                left: [{id: match, workflow: inner}]
                right: [{id: other, set: 1}]
      interrupt: {signal: cancel, after: 2d}
    - end: done
    """


def flattened(rows):
    for box in (box for row in rows for box in row):
        yield box
        yield from (inner for _, arm in box.arms for inner in flattened(arm))


async def test_branches_and_calls_nest_and_their_steps_are_tallied(engine):
    engine.define("inner", "[{id: order, ask: {role: finance, question: Which}}, {end: 1}]")
    ir = await (await engine.client()).lower(spec(COMPOSED))
    statuses = {"each": "ready"}
    for index, (holder, order) in enumerate([("verified", "verified"), ("ready", "waiting"), ("ready", "running")]):
        statuses |= {f"each[{index}].{name}": holder for name in ("parallel-1", "match")}
        statuses[f"each[{index}].match.order"] = order
    rows = diagram.draw(ir, statuses)
    branches = {"left": [[{"match": {"": [["match.order"], ["end"]]}}]], "right": [["other"]]}
    assert outline(rows) == [[{"try": {"": [[{"each": {"": [[{"parallel": branches}]]}}]]}}], ["end"]]
    boxes = {box.title: box for box in flattened(rows)}
    assert boxes["try"].action == "interrupt on signal cancel or after 2d"
    for title in ("parallel", "match", "match.order"):
        assert dict(boxes[title].counts) == {"verified": 1, "waiting": 1, "running": 1}
    assert boxes["each"].state == "running"


async def test_an_agent_s_effects_are_drawn_inside_it(engine, model):
    Bank(engine.tools)
    model.says(Says(calls=[("pay", {"to": "a", "amount": 1})]))
    effect = "{effect: pay, rollback: none, approval: {role: finance}}"
    source = spec(f"[{{id: fix, agent: {{model: llm, prompt: Go, effects: [{effect}]}}}}, end: 1]")
    client = await engine.client()
    run = await client.run(source)
    [[agent], _] = diagram.draw(await client.lower(source), {run.tasks[0].step: "waiting", "fix": "ready"})
    [(caption, [[effect]])] = agent.arms
    assert (agent.state, caption, effect.title, effect.state) == ("waiting", "may propose", "fix.pay", "waiting")
