"""The expected values are worked out from the formulas in docs/reference/compiler.md."""

import pytest

from tests.services.check.project import check, spec

# The objective is five characters, which is 2 tokens, and the input is a whole number, which is 2 more.
FIXED_TOKENS = 4


def checked(steps, **sections):
    return check(spec(steps, inputs="{n: {schema: {type: integer}}}", **sections))


def burden(steps, **sections):
    result = checked(steps, **sections)
    assert result.diagnostics == ()
    return result.burden


@pytest.mark.parametrize(
    ("step", "decisions"),
    [
        ("{id: x, set: 1}", 0),
        ("{if: n > 0, then: []}", 1),
        ("{if: n > 0 && n < 9 || n == 20, then: []}", 3),
        ("{switch: [{when: n == 1, then: []}, {when: n == 2, then: []}], default: []}", 2),
        ("{while: n > 0, max: 2, do: [{if: n > 1, then: []}]}", 2),
        ("{id: x, for_each: [1], do: [], collect: '${item > n ? 1 : 2}'}", 2),
        ("{try: [], catch: [{codes: tool_error, then: []}, {then: []}]}", 2),
        ("{id: x, set: '${[n].map(a, a)}'}", 1),
        ("{id: x, set: '${[n].all(a, a > 0 && a < 9)}'}", 2),
        ("{id: x, set: '${[n].filter(a, a > 0)}'}", 1),
        ("{id: x, set: '${[n].map(a, a > 0 ? 1 : 2)}'}", 2),
    ],
)
def test_cyclomatic_complexity(step, decisions):
    assert burden(f"- {step}\n- end: 1").cyclomatic == 1 + decisions


@pytest.mark.parametrize(
    ("steps", "tokens"),
    [
        ("- {id: x, set: a}\n- {id: y, set: '${n + 1}'}", 16 + (2 + 2)),
        ("- {id: x, set: {name: a, list: [1]}}", 2 + 16 + 5 * 2),
        ("- {if: n > 0, then: [{id: x, set: a}], else: [{id: y, set: 1}]}", 2 + max(16, 2)),
        ("- {if: n > 0, then: [{id: x, set: a}, {end: 0}]}\n- {id: y, set: 1}", 2 + max(16, 2)),
        ("- {while: n > 0, max: 3, do: [{id: x, set: a}]}", 2 + 3 * 16),
        ("- {try: [{id: x, set: a}], catch: [{then: [{id: y, set: 1}]}]}", 16 + 2),
        ("- {id: x, for_each: [1], do: [{id: y, set: a}], collect: 1}\n- {id: z, set: 1}", 5 * 2 + max(16, 2)),
    ],
)
def test_context_pressure(steps, tokens):
    assert burden(f"{steps}\n- end: 1").context_tokens == FIXED_TOKENS + tokens


def live_after(steps, **sections):
    return {step.id: step.live_artifacts for step in burden(steps, **sections).steps if "[" not in step.id}


CHAIN = """
- {id: a, set: "${n}"}
- {id: b, set: "${n}"}
- {id: c, set: "${a}"}
- {id: d, set: "${a + b + c}"}
- end: "${d}"
"""


def test_an_artifact_is_live_until_its_last_read():
    assert live_after(CHAIN) == {"a": 2, "b": 2, "c": 3, "d": 1}
    assert live_after(CHAIN, acceptance="{same: output == b}") == {"a": 2, "b": 2, "c": 3, "d": 2}


def test_a_loop_keeps_alive_what_its_next_turn_reads():
    steps = """
- {id: a, set: 1}
- {while: n > 0, max: 2, do: [{id: b, set: "${a}"}, {id: c, set: "${b}"}]}
- end: 1"""
    assert live_after(steps) == {"a": 2, "b": 3, "c": 2}


def test_a_catch_keeps_alive_what_it_reads():
    steps = """
- {id: a, set: 1}
- {try: [{id: b, set: 2}, {id: c, set: 3}], catch: [{then: [{end: "${a}"}]}]}
- end: 1"""
    assert live_after(steps) == {"a": 1, "b": 1, "c": 0}


@pytest.mark.parametrize(
    ("metric", "total", "step"), [("live_artifacts", 3, "c"), ("context_tokens", FIXED_TOKENS + 3 + 3 + 3 + 5 + 1, "d")]
)
def test_past_a_limit_the_step_to_split_is_named(metric, total, step):
    assert checked(CHAIN, limits=f"{{{metric}: {total}}}").diagnostics == ()
    [found] = checked(CHAIN, limits=f"{{{metric}: {total - 1}}}").diagnostics
    assert f"{metric} is {total}, past its limit of {total - 1}; the step to split is {step} " in found.message
