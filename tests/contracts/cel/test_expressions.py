import pytest

from interlock.contracts.cel.expressions import ExpressionError, evaluate, holds, names_in
from interlock.contracts.cel.templates import render

SCOPE = {"m": {"b": 1, "c": 2, "a": 3}, "xs": list(range(200)), "loop": {"index": 4}, "text": "${m}"}


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("sum([])", 0),
        ("sum([1, ?m.?a, ?m.?z]) + sum([m].map(each, each.?z.orValue(5)))", 9),
        ("merge({'x': 1, ?'a': m.?a}, {?'z': m.?z})", {"a": 3, "x": 1}),
        ("true ? [loop, null, 1.5, text, [duration('1s')]] : []", [{"index": 4}, None, 1.5, "${m}", ["1s"]]),
        ("sum([1, 2])", 3),
        ("sum([1, 2.5])", 3.5),
        ("sorted_keys(m)", ["a", "b", "c"]),
        ("m", {"a": 3, "b": 1, "c": 2}),
        ("merge(m, {'a': null, 'd': [1]})", {"a": None, "b": 1, "c": 2, "d": [1]}),
        ("merge({'k': {'x': 1}}, {'k': {'y': 2}})", {"k": {"y": 2}}),
        ("m.missing > 0 || true", True),
        ("timestamp('2026-01-31T10:00:00+01:00') + duration('90m')", "2026-01-31T10:30:00Z"),
        ("duration('1m40s')", "100s"),
        ("loop.index + loop['index']", 8),
        ("[1].map(loop, loop + 1)", [2]),
        ("loop", {"index": 4}),
        ("has(loop.index) ? 'loop.index' : r'loop.\\d'", "loop.index"),
        ("{'loop': [7]}.loop[0]", 7),
    ],
)
def test_values(source, expected):
    # By repr, which tells 3 from 3.0, and one order of keys from another.
    assert repr(evaluate(source, SCOPE)) == repr(expected)


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("m.missing", "there is no field 'missing'"),
        ("[m.missing]", "there is no field 'missing'"),
        ("{'a': 1 / 0}", "divide by zero"),
        ("xs[200]", "index=200 size=200"),
        ("1 + 1.5", "does not mix"),
        ("1.0 / 0.0", "not a finite number"),
        ("9007199254740991 + 1", "2^53"),
        ("sum([9007199254740991, 1])", "2^53"),
        ("sum([true])", "list of numbers"),
        ("'a\\x00b'", "NUL"),
        ("'a\0b'", "NUL"),
        ("b'a'", "not JSON"),
        ("{1: 2}", "keys must be text"),
        ("m.?z", "orValue"),
        ("{'a': m.?a}", "orValue"),
        ("{9223372036854775807: optional.none()}", "orValue"),
        ("[optional.none()].map(x, sum([x]))", "cannot take an optional"),
        ("sum([optional.of(optional.none()).value()])", "cannot take an optional"),
        ("sum([m].map(each, each.?a))", "orValue"),
        ("merge(m, {'a': m.?a})", "orValue"),
        ("sorted_keys({'a': m.?a.b})", "orValue"),
        ("xs.map(a, xs.map(b, a + b))", "10,000 iterations"),
    ],
)
def test_a_fault_raises_and_is_never_a_value(source, cause):
    with pytest.raises(ExpressionError) as caught:
        evaluate(source, SCOPE)
    assert cause in caught.value.message


def test_a_condition_is_never_truthy():
    with pytest.raises(ExpressionError, match="neither true nor false"):
        holds("m.a", SCOPE)


def test_a_macro_variable_is_not_a_read():
    assert names_in("xs.map(x, x + y) + x2.filter(x2, x2 > loop.index)") == {"xs", "y", "x2", "loop"}


@pytest.mark.parametrize(
    ("template", "expected"),
    [
        ("${m.a}", 3),
        (" ${m.a}", " 3"),
        ("${m.a}${m.b}", "31"),
        ("${m} ${null} ${true}", '{"a":3,"b":1,"c":2} null true'),
        ("${{'a': '}'}.a}", "}"),
        ("${'it\\'s }'}${r'\\d'}${'''a'}'''}", "it's }\\da'}"),
        ("${'${'}m}", "${m}"),
        ("$5, {m} and it's", "$5, {m} and it's"),
        ("${text}", "${m}"),
        ({"${m}": ["${m.a}", 1, None]}, {"${m}": [3, 1, None]}),
    ],
)
def test_templates(template, expected):
    assert render(template, SCOPE) == expected


@pytest.mark.parametrize("template", ["${m", "${{m}", "${'a}", "${" + "\\'" * 200_000], ids=len)
def test_an_unclosed_template_is_refused(template):
    with pytest.raises(ExpressionError, match="never closed"):
        render(template, SCOPE)


@pytest.mark.parametrize(
    ("source", "value"),
    [
        ("w.substring(0, size(w))", "aéc"),
        ("w.substring(1, 3)", "éc"),
        ("w.substring(3)", ""),
        ("'substring(' + w.substring(2)", "substring(c"),
    ],
)
def test_a_substring_may_reach_the_end_of_its_text(source, value):
    assert evaluate(source, {"w": "aéc"}) == value
    with pytest.raises(ExpressionError, match="not within the text"):
        evaluate("w.substring(2, 4)", {"w": "aéc"})


@pytest.mark.parametrize("source", ["'\\é'", "'\\😀'", "b'\\é'"])
def test_a_bad_escape_before_a_wide_character_is_a_syntax_error(source):
    with pytest.raises(ExpressionError, match="Illegal escape sequence") as raised:
        names_in(source)
    assert raised.value.offset is not None
