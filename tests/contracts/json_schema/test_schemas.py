"""What a schema does to a value: its formats, its kinds of number and its defaults."""

import pytest

from interlock.contracts.json_schema.schemas import conform, violations, with_defaults

NUMBER, INTEGER = {"type": "number"}, {"type": "integer"}


def having(**fields):
    return {"properties": fields}


@pytest.mark.parametrize(
    ("name", "good", "bad"),
    [
        ("date", ["2024-02-29"], ["31/02/2026", "2026-02-31", "20260101", "2026-01-01\n", ""]),
        (
            "date-time",
            ["2026-01-01T09:00:00Z", "2026-01-01T09:00:00", "2026-01-01 09:00:00.5+02:00"],
            ["2026-01-01", "now"],
        ),
        ("time", ["09:00:00", "09:00", "23:59:60Z"], ["25:00:00", "9am"]),
        ("duration", ["P3D", "-PT1.5S", "P1Y35D", "90s", "1h30m"], ["5", "3 days", "P"]),
        ("decimal", ["19.99", "-1", "1E+3"], ["1,000", "NaN", "1_0", " 1", "$5"]),
        ("email", ["a@example.com"], ["nobody"]),
    ],
)
def test_a_format_refuses_only_where_it_is_asserted(name, good, bad):
    schema = {"$schema": "http://json-schema.org/draft-07/schema#", "type": "string", "format": name}
    assert [each for each in good + bad if violations(schema, each, assert_formats=True)] == bad
    assert [each for each in good + bad if violations(schema, each)] == []


@pytest.mark.parametrize(
    ("schema", "value", "expected"),
    [
        ({"prefixItems": [NUMBER, INTEGER], "items": NUMBER}, [1, 2.0, 3], [1.0, 2, 3.0]),
        ({"prefixItems": [INTEGER], "unevaluatedItems": NUMBER}, [1, 2], [1, 2.0]),
        ({"contains": NUMBER}, [1, "a"], [1.0, "a"]),
        ({"patternProperties": {"^n": NUMBER}, "additionalProperties": INTEGER}, {"n": 1, "i": 1}, {"n": 1.0, "i": 1}),
        ({"allOf": [having(i=INTEGER)], "unevaluatedProperties": NUMBER}, {"i": 1, "n": 1}, {"i": 1, "n": 1.0}),
        (
            {"items": {"if": {"required": ["a"]}, "then": having(n=NUMBER), "else": having(n=INTEGER)}},
            [{"a": 0, "n": 1}, {"n": 1.0}],
            [{"a": 0, "n": 1.0}, {"n": 1}],
        ),
        ({"dependentSchemas": {"a": having(n=NUMBER)}}, {"a": 0, "n": 1}, {"a": 0, "n": 1.0}),
        (
            {"oneOf": [having(k={"const": "i"}, n=INTEGER), having(k={"const": "n"}, n=NUMBER)]},
            {"k": "n", "n": 1},
            {"k": "n", "n": 1.0},
        ),
        ({"anyOf": [INTEGER, NUMBER]}, 1.0, 1),
        (
            having(a={"enum": [0.5, 1]}, b={"enum": [1, 2]}, c={"const": [2.0]}),
            {"a": 1, "b": 1.0, "c": [2]},
            {"a": 1.0, "b": 1, "c": [2.0]},
        ),
        ({"$ref": "#n", "$defs": {"x": {"$anchor": "n", **NUMBER}}}, 1, 1.0),
        ({"$dynamicRef": "#n", "$defs": {"x": {"$dynamicAnchor": "n", **NUMBER}}}, 1, 1.0),
        ({"$id": "https://example.com/a", "$ref": "n", "$defs": {"x": {"$id": "n", **NUMBER}}}, 1, 1.0),
        ({"prefixItems": [NUMBER, {"$ref": "#/prefixItems/0"}]}, [1, 2], [1.0, 2.0]),
        ({"$ref": "#/$defs/a%20b", "$defs": {"a b": NUMBER}}, 1, 1.0),
    ],
)
def test_numbers_are_typed_under_every_keyword(schema, value, expected):
    assert repr(conform(schema, value, "invalid_input", "x")) == repr(expected)


ONE = having(n={"default": 1})


@pytest.mark.parametrize(
    ("schema", "value", "expected"),
    [
        (
            having(a={"items": having(b=ONE)}),
            {"a": [{"b": {}}, {"b": {"n": 2}}]},
            {"a": [{"b": {"n": 1}}, {"b": {"n": 2}}]},
        ),
        (
            {"additionalProperties": {"anyOf": [ONE, {"type": "null"}]}},
            {"a": {}, "b": None},
            {"a": {"n": 1}, "b": None},
        ),
        ({"oneOf": [{"required": ["a"], **ONE}, {"required": ["b"]}]}, {"b": 0}, {"b": 0}),
        ({"oneOf": [{"required": ["a"], **ONE}, {"required": ["b"]}]}, {"a": 0}, {"a": 0, "n": 1}),
        (having(a={"default": {}, **ONE}), {}, {"a": {"n": 1}}),
        (having(a={"$ref": "#", "default": {}}), {}, {"a": {}}),
        (having(n={"default": 1}, **{"a b/c": {"type": "string", "default": None}}), {}, {"n": 1}),
        ({"maxProperties": 0, **ONE}, {}, {}),
    ],
)
def test_defaults_are_filled_at_any_depth(schema, value, expected):
    assert with_defaults(schema, value) == expected
