"""Tests that the run page's diagram nests a workflow's steps as its spec does."""

from interlock.services.console import diagram
from tests.support.engine import spec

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
