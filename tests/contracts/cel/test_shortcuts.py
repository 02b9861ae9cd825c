"""A shortcut gives what the CEL library gives, or leaves the expression to it."""

from unittest.mock import patch

import msgspec
import pytest
import rfc8785
from hypothesis import given, settings
from hypothesis import strategies as st

from interlock.contracts.cel import expressions, shortcuts
from interlock.contracts.values import canonical_digest, digest

SCALARS = st.sampled_from([None, True, False, 0, 1, -1, 2**53 - 1, 0.0, -0.0, 1.0, 1.5, "", "a", "1", "é"])
VALUES = st.recursive(
    SCALARS, lambda inner: st.dictionaries(st.sampled_from("nm"), inner) | st.lists(inner, max_size=2)
)
OPERANDS = st.sampled_from(
    [
        "a",
        "b",
        "a.n",
        "b.n",
        "a.m.n",
        "gone",
        "int",
        "loop.n",
        "0",
        "1",
        "-1",
        "1u",
        "1.0",
        "'a'",
        "b'a'",
        "true",
        "null",
    ]
)
COMPARISONS = st.builds("{} {} {}".format, OPERANDS, st.sampled_from(["==", "!=", "<", "<=", ">", ">="]), OPERANDS)
SOURCES = st.recursive(
    OPERANDS | COMPARISONS,
    lambda inner: (
        inner.map("!({})".format) | st.builds("({}) {} ({})".format, inner, st.sampled_from(["&&", "||"]), inner)
    ),
    max_leaves=4,
)


def outcome(source, scope):
    try:
        return msgspec.json.encode(expressions.evaluate(source, scope))
    except expressions.ExpressionError as error:
        return error.message


@settings(max_examples=1000)
@given(SOURCES, VALUES, VALUES)
def test_it_agrees_with_the_library(source, a, b):
    scope, program = {"a": a, "b": b, "loop": a}, expressions._program
    with patch.object(expressions, "_program", lambda *args, **named: program(*args, **named)._replace(shortcut=None)):
        expected = outcome(source, scope)
    assert outcome(source, scope) == expected


@pytest.mark.parametrize(
    ("source", "value"),
    [("a.n", 2), ("a.n == 2", True), ("a.n > 2 || !(a.text != 'x')", True), ("a.n <= 2 && a.on && a.n < 0", False)],
)
def test_simple_expressions_take_it(source, value):
    assert shortcuts.shortcut(expressions.parse(source))({"a": {"n": 2, "text": "x", "on": True}}) == value


@settings(max_examples=500)
@given(
    st.recursive(
        SCALARS | st.text() | st.text(st.characters(max_codepoint=127)) | st.integers(1 - 2**53, 2**53 - 1),
        lambda inner: st.lists(inner) | st.dictionaries(st.text(st.characters(max_codepoint=127)) | st.text(), inner),
    )
)
def test_the_quick_canonical_digest_is_that_of_rfc_8785(value):
    assert canonical_digest(value) == digest(rfc8785.dumps(value))
