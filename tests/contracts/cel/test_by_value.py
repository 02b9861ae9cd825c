"""Decimals, times and durations in one expression, given the schemas of what it reads."""

import operator
import random
from datetime import UTC, datetime, timedelta, timezone
from decimal import Decimal, localcontext

import pytest
from pydantic import TypeAdapter
from pydantic.json_schema import GenerateJsonSchema

from interlock.contracts.cel import ir_version, notes
from interlock.contracts.cel.by_value import by_value, readings
from interlock.contracts.cel.expressions import ExpressionError, evaluate, holds, names_in
from interlock.contracts.json_schema.schemas import violations


def text(name):
    return {"type": "string", "format": name}


def record(**fields):
    return {"type": "object", "properties": fields}


def array(item):
    return {"type": "array", "items": item}


DECIMAL, TEXT = text("decimal"), {"type": "string"}
LINE = record(price=DECIMAL, zip=TEXT)
FIELDS = {
    "total": (DECIMAL, "1000.00"),
    "limit": (DECIMAL, "250.00"),
    "fee": (DECIMAL, "5.00"),
    "bad": (DECIMAL, "n/a"),
    "none": ({"anyOf": [DECIMAL, {"type": "null"}]}, None),
    "some": ({"anyOf": [DECIMAL, {"type": "null"}]}, "250"),
    "prices": (array(DECIMAL), ["10.0", "9.50", "100", "10"]),
    "empty": (array(DECIMAL), []),
    "lines": (array(LINE), [{"price": "10.0", "zip": "01"}, {"price": "9", "zip": "1"}, {"price": "10", "zip": "1"}]),
    "line": (LINE, {"price": "10.00", "zip": "01"}),
    "rates": ({"type": "object", "additionalProperties": DECIMAL}, {"a": "10", "b": "9"}),
    "tiers": ({"type": "object", "propertyNames": DECIMAL}, {"10": 1, "9": 2}),
    "pair": ({"type": "array", "prefixItems": [DECIMAL, DECIMAL]}, ["10", "9"]),
    "at": (text("date-time"), "2026-01-01T01:00:00+02:00"),
    "naive": (text("date-time"), "2025-12-31T23:30:00"),
    "due": (text("date"), "2026-01-01"),
    "opens": (text("time"), "09:00:00+02:00"),
    "closes": (text("time"), "08:00:00"),
    "term": (text("duration"), "P10D"),
    "grace": (text("duration"), "P9DT1H"),
    "ten": (TEXT, "10"),
    "nine": (TEXT, "9"),
    "currency": (TEXT, "EUR"),
    "count": ({"type": "integer"}, 3),
}
SCHEMAS = {"x": record(**{name: schema for name, (schema, _) in FIELDS.items()})}
SCOPE = {"x": {name: value for name, (_, value) in FIELDS.items()}}


def value_of(source):
    return evaluate(by_value(source, SCHEMAS), SCOPE)


@pytest.mark.parametrize(
    "source",
    [
        "x.total > x.limit && x.total >= x.limit && x.limit < x.total && !(x.total <= x.limit)",
        "x.total > 250 && 250.5 < x.total && x.total > '250.00' && x.total > 250u && x.total > 2.5e+2",
        "x.total == 1000 && x.total == '1000' && x.total == '1E+3' && x.total != 1000.01",
        "x.some == x.limit && x.none == null && x.none != x.limit && x.total != '' && x.total != 'n/a'",
        "x.limit in ['250', '1'] && x.limit in [250] && 9.5 in x.prices && !(x.fee in x.prices)",
        "!(x.fee in ['n/a', '1'])",
        "x.?total.orValue('0') > x.limit && x.?some.value() == '250.0' && x.?some == x.?limit",
        "x.?total.optMap(t, t > x.limit).orValue(false) && x.?total.optMap(t, t).orValue('0') > '250'",
        "(x.count > 1 ? x.total : '0') > '250' && (x.count > 5 ? 0 : x.total) > '250'",
        "x.lines.map(l, l.price).filter(p, p > '9.5').size() == 2 && x.lines.all(l, l.price < '11')",
        "x.lines.exists_one(l, l.price < '10') && x.lines[0].price > x.lines[1].price",
        "merge(x.line, {'n': 1}).price > '9' && merge(x.rates, {'c': '1'}).a > '9' && x.rates['a'] > x.rates.b",
        "merge(x, x.rates).total > '250' && dyn(x).total > '250' && [x.prices].flatten()[0] > '9'",
        "(x.prices + ['2'])[0] > '9' && x.prices.reverse()[0] > '9' && x.prices.first().value() > '9'",
        "x.line == x.lines[0] && x.line != x.lines[2] && x.line in x.lines && x.pair == [10, 9.0]",
        "x.pair[0] > x.pair[1] && '10.0' in x.tiers && x.tiers.exists(k, k > '9')",
        "x.at < x.naive && x.at < x.due && x.at == '2025-12-31T23:00:00Z' && x.at == timestamp(x.at)",
        "x.at < timestamp('2026-01-01T00:00:00Z') && x.due >= '2026' && x.due < '2026-02'",
        "x.opens < x.closes && x.opens == '07:00'",
        "x.term > x.grace && x.term == duration('240h') && x.term < duration('2w') && x.term > '9d'",
        "x.due - x.at == duration('1h') && x.due + x.term > '2026-01-10' && x.due - '1d' < x.at",
        "(timestamp(x.at) + duration('1h')).getHours() == 0 && timestamp(x.due) - timestamp(x.at) < x.term",
        "math.greatest(x.prices) > '99' && math.abs(-x.total) > '250' && sum(x.prices) > '99' && -x.fee < '-4'",
        "from_minor(100000, 2) > '250' && from_minor(1000, 2) + '5' == 15",
        "x.ten < x.nine && x.lines[0].zip != x.lines[1].zip && x.due.startsWith('2026') && double(x.fee) == 5.0",
        "'é😀<' != '' && x.total // is it < ?\n > x.limit && b'<' != b'' && {'k': x.total > x.limit}.k",
    ],
)
def test_these_hold(source):
    assert value_of(source) is True


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("x.total + x.fee", "1005.00"),
        ("x.total - x.limit - x.fee", "745.00"),
        ("x.total - (x.limit - x.fee) * 2", "510.00"),
        ("x.fee + x.fee * x.count + 0.1", "20.10"),
        ("x.fee - -x.fee + - - -x.fee", "5.00"),
        ("x.total + '0.01'", "1000.01"),
        ("x.fee - x.fee", "0.00"),
        ("sum(x.prices)", "129.50"),
        ("sum(x.empty)", "0"),
        ("sum([x.term].filter(t, false))", "0s"),
        ("sum(x.lines.filter(l, false).map(l, l.price)) + x.fee", "5.00"),
        (
            "[round_decimal(x.fee * '0.101', 2), round_decimal('-2.5', 0), round_decimal(1.005, 2)]",
            ["0.51", "-3", "1.01"],
        ),
        ("[round_decimal(7, 2) + '1', round_decimal('-0.001', 2)]", ["8.00", "0.00"]),
        (
            "[x.due - '1d', x.term + x.due, x.due + duration('36h')]",
            ["2025-12-31", "2026-01-11", "2026-01-02T12:00:00Z"],
        ),
        ("sum([x.term, x.grace])", "1645200s"),
        ("x.prices.sort()", ["9.50", "10.0", "10", "100"]),
        ("x.prices.distinct().sort().reverse()", ["100", "10.0", "9.50"]),
        ("x.lines.sortBy(l, -l.price).map(l, l.price)", ["10.0", "10", "9"]),
        ("x.lines.sortBy(l, l.zip).map(l, l.price)", ["10.0", "9", "10"]),
        ("(x.lines + [x.line]).distinct().size()", 3),
        ("sorted_keys(x.tiers)", ["9", "10"]),
        (
            "[math.least(x.total, x.limit), math.greatest(x.fee, x.total, 7), math.least([x.total, 3])]",
            ["250.00", "1000.00", 3],
        ),
        ("math.least(x.naive, x.at)", "2026-01-01T01:00:00+02:00"),
        ("x.due + duration('30d')", "2026-01-31"),
        ("'Total: ' + x.total + x.fee", "Total: 1000.005.00"),
        ("x.total + ' ' + x.currency", "1000.00 EUR"),
        ("x.currency + x.total", "EUR1000.00"),
        ("x.ten + x.nine", "109"),
        (
            "[to_minor('19.99', 2), to_minor(x.total, 2), to_minor(19.99, 2), to_minor(-5, 0), to_minor('1.500', 1)]",
            [1999, 100000, 1999, -5, 15],
        ),
        (
            "[from_minor(1999, 2), from_minor(-5, 2), from_minor(0, 2), from_minor(7, 0)]",
            ["19.99", "-0.05", "0.00", "7"],
        ),
        (
            "[duration('30d'), duration('1w1h'), duration(x.grace), duration('-PT1.5S')]",
            ["2592000s", "608400s", "781200s", "-1.5s"],
        ),
        (
            "[timestamp(x.due), timestamp(x.naive), timestamp(timestamp(5))]",
            ["2026-01-01T00:00:00Z", "2025-12-31T23:30:00Z", "1970-01-01T00:00:05Z"],
        ),
    ],
)
def test_values(source, expected):
    assert repr(value_of(source)) == repr(expected)


@pytest.mark.parametrize(
    "source",
    [
        "x.bad <= x.limit",
        "x.bad == x.limit",
        "x.bad + x.fee",
        "x.none <= x.limit",
        "x.total < x.currency",
        "x.total != x.currency",
        "x.total < '1,000.00'",
        "x.total == '1,000.00'",
        "x.total < x.due",
        "x.due > 5",
        "x.total + x.due",
        "x.total / 2",
        "[x.total, x.bad].sort()",
        "sum([x.total, x.bad])",
        "x.fee in [x.bad]",
        "to_minor('19.999', 2)",
        "to_minor('1,5', 2)",
        "to_minor('NaN', 2)",
        "to_minor('1e20', 2)",
        "from_minor(1, -1)",
        "round_decimal('1,5', 2)",
        "timestamp('31/02/2026')",
        "duration('soon')",
        "[{'a': x.?total}].exists(m, m.a.value() > x.limit || m == x.line)",
    ],
)
def test_what_cannot_be_compared_or_computed_is_an_error_in_the_authors_words(source):
    with pytest.raises(ExpressionError) as caught:
        value_of(source)
    assert f"`{source}`" in caught.value.message or "orValue" in caught.value.message
    assert "interlock" not in caught.value.message


def test_an_untyped_condition_is_left_alone_and_a_typed_one_keeps_its_text():
    assert by_value("x.ten < x.nine && x.count + 1 > 2", SCHEMAS) == "x.ten < x.nine && x.count + 1 > 2"
    noted = by_value("x.total > 250", SCHEMAS)
    assert (notes.written(noted), names_in(noted)) == ("x.total > 250", {"x"})


class WithPatterns(GenerateJsonSchema):
    def get_decimal_pattern(self, schema):
        return self.build_decimal_pattern(schema)


@pytest.mark.parametrize(
    "schema",
    [
        TypeAdapter(Decimal).json_schema(),
        TypeAdapter(Decimal | None).json_schema(),
        TypeAdapter(Decimal).json_schema(schema_generator=WithPatterns),
        TypeAdapter(Decimal).json_schema(schema_generator=WithPatterns, mode="serialization"),
        {"type": "string", "pattern": r"^(?!^[-+.]*$)[+-]?0*\d*\.?\d*$"},
        {"$ref": "#money", "$defs": {"m": {"$anchor": "money", **DECIMAL}}},
        {"if": TEXT, "then": DECIMAL},
    ],
)
@pytest.mark.parametrize("amount", ["1000.00", 1000, 1000.0])
def test_each_way_of_declaring_a_decimal(schema, amount):
    for condition in ("amount > 250", "amount > '250.00'"):
        assert holds(by_value(condition, {"amount": schema}), {"amount": amount})


def test_a_recursive_schema_keeps_its_decimals():
    schema = record(price=DECIMAL, name=TEXT, parent={"$ref": "#"})
    scope = {"x": {"parent": {"price": "10", "name": "b"}}}
    assert holds(by_value("x.parent.price > '9' && x.parent.name > 'a'", {"x": schema}), scope)


def test_the_first_ir_version_reads_only_cels_own_times():
    with ir_version.evaluating_as(1), pytest.raises(ExpressionError, match="Timestamp conversion failed"):
        evaluate("timestamp(x.due)", SCOPE)


COMPARISONS = {
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "==": operator.eq,
    "!=": operator.ne,
}


def a_decimal(chance):
    return Decimal(
        f"{chance.randint(-1, 1) * chance.randrange(10 ** chance.choice([1, 3, 40]))}E{chance.randint(-9, 2)}"
    )


def a_time(chance):
    moment = datetime(2026, 1, 1, tzinfo=UTC) + timedelta(
        minutes=30 * chance.randint(-9, 9), microseconds=chance.randint(0, 1)
    )
    return moment.astimezone(timezone(timedelta(minutes=15 * chance.randint(-48, 48))))


def a_duration(chance):
    return timedelta(days=chance.choice([0, 9, 10, -400, 800]), microseconds=chance.choice([0, 1, 10**10]))


@pytest.mark.parametrize(("name", "make"), [("decimal", a_decimal), ("date-time", a_time), ("duration", a_duration)])
def test_order_agrees_with_python(name, make):
    chance, schemas = random.Random(11), {"xs": array(text(name))}
    for _ in range(200):
        values = [make(chance) for _ in range(5)]
        adapter = TypeAdapter(list[type(values[0])])
        scope = {"xs": adapter.dump_python(values, mode="json")}
        for symbol, compare in COMPARISONS.items():
            assert evaluate(by_value(f"xs[0] {symbol} xs[1]", schemas), scope) == compare(*values[:2])
        found = evaluate(by_value("[xs.sort(), xs.distinct(), [math.least(xs), math.greatest(xs)]]", schemas), scope)
        expected = [sorted(values), list(dict.fromkeys(values)), [min(values), max(values)]]
        assert [adapter.validate_python(each) for each in found] == expected


def test_arithmetic_agrees_with_python():
    chance, schemas = random.Random(11), {"xs": array(DECIMAL)}

    def expression(depth):
        """Its source, its value, and how tightly it binds."""
        if depth == 0:
            index = chance.randrange(4)
            return (f"-xs[{index}]", -values[index], 3) if chance.random() < 0.2 else (f"xs[{index}]", values[index], 3)
        symbol, compute, binds = chance.choice([("+", operator.add, 1), ("-", operator.sub, 1), ("*", operator.mul, 2)])
        (left, first, tight), (right, second, tighter) = (expression(chance.randrange(depth)) for _ in range(2))
        left, right = left if tight >= binds else f"({left})", right if tighter > binds else f"({right})"
        return f"{left}{chance.choice(['', ' '])}{symbol} {right}", compute(first, second), binds

    with localcontext(prec=2000):
        for _ in range(300):
            values = [a_decimal(chance) for _ in range(4)]
            source, expected, _ = expression(4)
            found = evaluate(by_value(f"[{source}, sum(xs)]", schemas), {"xs": list(map(str, values))})
            assert list(map(Decimal, found)) == [expected, sum(values)], source
            units, places = chance.randrange(-(2**53) + 1, 2**53), chance.randrange(9)
            scope = {"units": units, "places": places}
            assert Decimal(evaluate("from_minor(units, places)", scope)) == Decimal(units).scaleb(-places)
            assert evaluate("to_minor(from_minor(units, places), places)", scope) == units


@pytest.mark.parametrize("schema", [None, {"type": "object"}, record(plain=TEXT), record(a={}, xs={"type": "array"})])
def test_a_rule_orders_untyped_text_by_value_and_does_nothing_else_to_it(schema):
    scope = {"args": {"a": "1000.00", "n": 3, "at": "2026-01-01T01:00:00+02:00", "xs": ["9", "10"]}}
    for condition in (
        "args.a > '250.00' && args.a > 250 && args.n < 3.5 && args.?a.orValue('0') > '250'",
        "args.at < '2026-01-01' && args.xs.exists(x, x > '9') && math.greatest(args.xs) == '10'",
        "args.a < 'm' && args.a != '1000' && !(args.a in ['1000']) && args.a + '1' == '1000.001'",
    ):
        assert [holds(each, scope) for each in readings(condition, {"args": schema}, {})] == [True]


def test_a_rule_orders_plain_text_as_text():
    assert readings("args.a < '9'", {"args": record(a=TEXT)}, {}) == ("args.a < '9'",)


@pytest.mark.parametrize(
    ("bound", "good", "bad"),
    [
        ({"minimum": 0}, "0.00", "-0.01"),
        ({"maximum": 100}, "100.00", "100.000000000000000000001"),
        ({"exclusiveMinimum": 0.1}, "0.11", "0.10"),
        ({"exclusiveMaximum": 100}, "99.99", "1E+2"),
        ({"multipleOf": 0.01}, "19.990", "19.991"),
    ],
)
@pytest.mark.parametrize("how", [{"assert_formats": True}, {"assert_bounds": True}])
def test_bounds_hold_for_a_decimals_text(bound, good, bad, how):
    for base in (DECIMAL, {"$ref": "#/$defs/m", "$defs": {"m": DECIMAL}}, {"anyOf": [DECIMAL, {"type": "null"}]}):
        schema = base | bound
        assert (violations(schema, good, **how), len(violations(schema, bad, **how))) == ([], 1)
        assert violations(schema, bad) == []
        with ir_version.evaluating_as(1):
            assert violations(schema, bad, **how) == []


def test_bounds_alone_assert_only_the_format_that_they_bound():
    schema = record(amount=DECIMAL | {"maximum": 100}, due=text("date"), zip=TEXT | {"maximum": 1})
    found = violations(schema, {"amount": "1,000", "due": "soon", "zip": "10"}, assert_bounds=True)
    assert [path for path, _ in found] == [("amount",)]


@pytest.mark.parametrize("amount", [DECIMAL, {"$ref": "#/$defs/m"}, {"anyOf": [DECIMAL, {"type": "null"}]}])
def test_a_number_for_a_decimal_is_told_to_take_quotes(amount):
    schema = record(amount=amount, name=TEXT) | {"$defs": {"m": DECIMAL}}
    found = violations(schema, {"amount": 250.0, "name": 1})
    assert {path: "in quotes" in reason for path, reason in found} == {("amount",): True, ("name",): False}


def test_a_no_break_space_is_named():
    with pytest.raises(ExpressionError, match="no-break space"):
        names_in("'é' != x.total\u00a0&& true")
