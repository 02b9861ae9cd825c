"""Tests of splitting a condition into the parts that a person is shown."""

import pytest

from interlock.contracts.cel import clauses

SCOPE = {"a": 1, "name": "é || (x", "rows": [{"n": 2}, {"n": 5}], "order": {"rush": True}, "loop": {"index": 3}}


def leaves(clause):
    return [each for part in clause.parts for each in leaves(part)] or [(clause.text, clause.holds, clause.values)]


@pytest.mark.parametrize(
    ("condition", "expected"),
    [
        ("((a > 0))", [("a > 0", True, {"a": 1})]),
        (
            "(a) > (2) // or || so\n|| order.rush",
            [("(a) > (2)", False, {"(a)": 1}), ("order.rush", True, {"order.rush": True})],
        ),
        (
            "name == 'é || (x' && loop.index in [3]",
            [("name == 'é || (x'", True, {"name": "é || (x"}), ("loop.index in [3]", True, {"loop.index": 3})],
        ),
        ("sum(rows.map(r, r.n)) > 6", [("sum(rows.map(r, r.n)) > 6", True, {"sum(rows.map(r, r.n))": 7})]),
        ("!(a > 0 || a < 0)", [("!(a > 0 || a < 0)", False, {"a": 1})]),
        ("a > 0 ? a > 5 : a < 0 || true", [("a > 0 ? a > 5 : a < 0 || true", False, {"a": 1})]),
        ("has(order.due) && order.due > 1", [("has(order.due)", False, {}), ("order.due > 1", None, {})]),
        ("order.?new.orValue(false)", [("order.?new.orValue(false)", False, {})]),
    ],
)
def test_each_part_is_evaluated_with_its_values(condition, expected):
    assert leaves(clauses.explain(condition, SCOPE, lambda source, value: value)) == expected
