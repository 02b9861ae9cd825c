"""An expression whose worst case is over the limits is evaluated if what really runs is within them."""

import random

import pytest

from interlock.contracts.cel import costly, expressions, limits, operations, templates
from interlock.contracts.cel.by_value import by_value
from interlock.contracts.cel.expressions import ExpressionError, TooCostly, evaluate
from interlock.contracts.cel.notes import PLAIN, Operation, TextType
from interlock.contracts.cel.search_index import SearchIndex

DECIMAL, TIME = ({"type": "string", "format": name} for name in ("decimal", "date-time"))
ROWS = {"type": "array", "items": {"type": "object", "properties": {"amount": DECIMAL, "at": TIME}}}
GROUPS = {"type": "array", "items": {"type": "object", "properties": {"rows": ROWS, "others": ROWS}}}
SCHEMAS = {"rows": ROWS, "others": ROWS, "groups": GROUPS, "prices": {"type": "array", "items": DECIMAL}}


def row(n, amount="{}.50", at="2027-01-01T10:00:00Z"):
    return {"id": f"INV-{n:06}", "amount": amount.format(n), "at": at, "late": n % 500 == 7}


LARGE = {
    "rows": [row(n) for n in range(1000)],
    "others": [row(n, "{}.5", "2027-01-01T11:00:00+01:00") for n in range(0, 1500, 3)],
    "prices": [f"{n}.5" for n in range(3000)],
    "page": "Some words. " * 100_000 + "{name} INV-000007",
    "off": False,
}
LARGE["groups"] = [{"rows": LARGE["rows"][:400], "others": LARGE["others"][n : n + 200]} for n in (0, 100)]
LARGE["by_id"] = {each["id"]: each for each in LARGE["rows"]}


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("size(rows.filter(r, r in others))", 334),
        ("groups.map(g, size(g.rows.filter(r, r in g.others)))", [134, 34]),
        ("lists.range(9000).all(i, !('0.25' in prices))", True),
        ("size(prices.filter(p, p + 1000 in prices))", 2000),
        ("rows.filter(r, r.late && r in others && !page.contains(r.id)).map(r, r.id)", ["INV-000507"]),
        ("rows.filter(r, r.late && page.contains(r.id)).map(r, r.id)", ["INV-000007"]),
        ("rows.exists(r, page.contains(r.id))", True),
        ("rows.all(r, page.contains(r.id))", False),
        ("rows.all(r, !r.late || page.contains(r.id))", False),
        ("rows.exists_one(r, r.late && page.contains(r.id))", True),
        ("size(rows.map(r, r.late ? page.replace('{name}', r.id) : '').join(''))", 2_400_042),
        ("size(rows.map(r, r.late, page + r.id))", 2),
        ("rows.map(r, r.?id.orValue(page + r.id))[1]", "INV-000001"),
        ("groups.map(g, size(g.rows.filter(r, r.late).map(r, page + r.id)))", [1, 1]),
        ("off && size(page.replace('', page)) > 0", False),
        ("size(lists.range(off ? size(page.replace('', page)) : size(rows)).map(i, [i]))", 1000),
        ("size(by_id.filter(k, by_id[k].late && page.contains(k)))", 1),
        # The keys are taken in order, so the eighth ends the search in every process.
        ("by_id.exists(k, page.contains(k))", True),
    ],
)
def test_what_really_runs_is_within_the_limits(source, expected):
    assert evaluate(by_value(source, SCHEMAS), LARGE) == expected


@pytest.mark.parametrize(
    "source",
    [
        "rows.exists(r, r.late && size(page.replace('', page)) > 0) || true",
        "rows.all(r, r.late ? size(page.replace('', page)) > 0 : r.id < 'INV-000009')",
        "size(rows.map(r, r.id != '', page + r.id))",
        "{1u: 1}.all(k, type(k) == uint || size(page.replace('', page)) > 0)",
        "{'a': page.?a}.all(k, k == 'a' || size(page.replace('', page)) > 0)",
    ],
)
def test_a_costly_part_that_is_reached_or_cannot_be_counted_is_refused(source):
    with pytest.raises(TooCostly, match="with values of this size"):
        evaluate(source, LARGE)


def test_early_exits_leave_the_shared_time_to_other_expressions():
    early = "${rows.slice(0, 700).exists(r, page.contains(r.id))}"
    assert templates.render([early] * 10, LARGE) == [True] * 10


def test_what_ran_before_a_refusal_is_charged():
    budget = limits.Budget()
    with budget, pytest.raises(TooCostly):
        evaluate("rows.all(r, !page.contains('#' + r.id))", LARGE)
    assert 2.5e9 < budget.spent_ns < 3.1e9


def outcome(function, *arguments):
    try:
        return function(*arguments)
    except (TypeError, ValueError, ExpressionError) as error:
        return repr(error)


@pytest.mark.parametrize(
    "source",
    [
        "xs.map(x, 1 / x > 0 || x + 1 > 0)",
        "xs.map(x, x + 1 > 0 && 1 / x > 0)",
        "xs.map(x, x.a && x + 1 < 0)",
        "xs.map(x, x > 0 && x + 1)",
        "[xs.exists(x, 1 / x == 1), xs.all(x, 1 / x == 0)]",
        "xs.exists(x, 1 / x == 5)",
        "xs.map(x, x > 0 ? 1 / x : xs[x])",
        "xs.map(x, x > 0, {'a': [x].map(x, x + 1)}).sortBy(x, x.a[0] > 2 ? -x.a[0] : 0)",
        "xs.map(x, xs[?x + 1].or(xs[?x + 2]).optMap(y, y * 2).orValue(x + 9))",
        "xs[0].all(x, x + 1 > 0)",
        "lists.range(200).all(i, lists.range(200).all(j, i + j >= 0))",
        "lists.range(9999).all(i, i + 1 > 0)",
        "lists.range(10000).all(i, i + 1 > 0)",
        "rows.map(r, r in others)",
        "rows.map(r, r in others || r.late)",
        "rows.map(r, r in [others[0], rows[1]] ? r.amount in prices : !r.late)",
        "rows.map(r, r in (rows[0] in others ? others : []))",
        "rows.map(r, r in others.slice(0, 9))",
        "rows.map(r, rows[9] in others.slice(0, 9))",
        "rows.filter(r, off && r in others.slice(0, 9))",
        "rows.map(r, [rows, [others[0]]].map(others, r in others || r.id == r.at))",
        "[rows, [others[0]]].map(list, rows.map(r, r in list))",
        "rows.map(r, r.amount in {'1.5': 1, '0.50': 2})",
    ],
)
def test_the_rewritten_forms_give_what_the_library_gives(source, monkeypatch):
    scope = {"xs": [0, 1, 2], "rows": [row(0), row(1)], "others": [row(0, "0.5"), row(1, "n/a")], "off": False}
    scope["prices"], source = [0.5, 1], by_value(source, SCHEMAS)
    expected = outcome(evaluate, source, scope)

    def run(program, scope):
        form = program.costly()._hoisted or program.costly()
        assert form._asking or form is not program.costly()
        measured = costly.measuring.Measured(costly.cost.Learned(), 0)
        metered = form._metered(scope, lambda name: expressions._size_of(scope, {}, name), measured, fits=False)
        return metered if form._asking else form._expression.eval(None, scope, costly.hoisting.functions())

    monkeypatch.setattr(expressions._Program, "run", run)
    assert outcome(evaluate, source, scope) == expected


def test_an_index_agrees_with_a_scan():
    chance = random.Random(5)
    leaves = ["", "1", "1.0", "2", "n/a", "x", "2027-01-01", "2027-01-01T01:00:00+01:00", "60s", 1, 1.0, 2, True, None]
    formats = [(), ("decimal",), ("date",), (PLAIN, "decimal", "duration")]

    def a_type():
        a, b, rest = (TextType(chance.choice(formats)) for _ in range(3))
        return TextType(chance.choice(formats), {"a": a, "b": b}, chance.choice([None, rest]))

    def a_value(few):
        a, b = chance.choices([*few, [], {}, bytearray(b"1")], [9] * len(few) + [1] * 3, k=2)
        return chance.choices([{"a": a, "b": b}, {"b": b}, [a, b], [[a], b], a], [8, 1, 2, 1, 2])[0]

    seen = set()
    for _ in range(600):
        few = chance.sample(leaves, 4)
        operation = Operation("in", (a_type(), TextType(rest=a_type())))
        options = [a_value(few) for _ in range(chance.randrange(9))]
        index = SearchIndex(operation, options)
        for item in (a_value(few) for _ in range(8)):
            found = outcome(index.contains, item)
            assert found == outcome(operations.apply, operation, [item, options]), (operation, item, options)
            seen.add(str(found).partition("(")[0])
    assert seen == {"True", "False", "TypeError", "ValueError"}
