"""Costly expressions are refused before they run, and ordinary work on large values is not."""

import asyncio
import itertools
import json
import resource
import subprocess
import sys

import pytest

from interlock.contracts.cel import by_value, cost, expressions, limits, operations, templates
from interlock.contracts.cel.expressions import ExpressionError, TooCostly, evaluate
from interlock.contracts.cel.notes import PLAIN, TextType

TENFOLD = ".replace('a', 'aaaaaaaaaa')"
DECIMALS = {"type": "array", "items": {"type": "string", "format": "decimal"}}
COSTLY = [
    "[lists.range(1000000)].all(b, lists.range(9000).all(i, !(-1 in b)))",
    "'a'" + TENFOLD * 9,
    "text.replace('', text)",
    "text.replace(text.charAt(0), text)",
    "'A'.lowerAscii()" + TENFOLD * 9,
    "string(bytes('a'))" + TENFOLD * 9,
    "text.split('').join(text)",
    "size(['a']" + ".map(a, a + a + a + a + a + a + a + a)" * 11 + "[0])",
    "size([[1]]" + ".map(a, a + a + a + a + a + a + a + a)" * 10 + "[0])",
    "[1]" + ".map(a, [a, a, a, a, a, a, a, a])" * 10,
    "[1]" + ".map(a, {'a': a, 'b': a, 'c': a, 'd': a, 'e': a})" * 13,
    "optional.of('a')" + ".optMap(a, a + a + a + a + a + a + a + a + a + a)" * 9 + ".value()",
    "lists.range(9000).map(i, text)",
    "size(lists.range(9000).map(i, numbers).flatten())",
    "size(lists.range(9000).map(i, lists.range(n * 1000)))",
    "size(lists.range(9000).map(i, lists.range(int('1000000'))))",
    "lists.range(9000).map(i, '%s').join('').format(lists.range(9000).map(i, text)) == ''",
    "lists.range(9000).all(i, size(numbers.sort()) > 0)",
    "lists.range(9000).all(i, sum(numbers) > 0)",
    "lists.range(9000).exists(i, {'a': true}[text])",
    "lists.range(9000).all(i, [numbers, numbers] == [numbers, numbers])",
    "size(fractions.distinct())",
    "text.matches('a[ab]{1000}[ab]{1000}[ab]{1000}c')",
    "text.matches('a([ab]' + '[ab][ab]){1' + '000}c')",
    "lists.range(9000).all(i, !'1'.matches('\\\\pL{300}'))",
    "lists.range(9000).all(i, !text.contains(text.substring(100000) + 'c'))",
    "google.protobuf.BoolValue{value: size('a'" + TENFOLD * 9 + ") > 0}",
    "size(lists.range(9000).map(i, google.protobuf.ListValue{values: numbers}))",
    "size(lists.range(9000).map(i, numbers.slice(i, i + n * 40)))",
    "size(lists.range(9000).map(i, numbers.slice(i, i * 5)))",
    "size(lists.range(9000).map(i, numbers.slice(i, i + 1 > 50000 ? i + 1 : 50000)))",
    "size(lists.range(9000).map(i, [text].map(t, t)[0] + 'a'))",
    "size(.text.replace('', .text))",
    by_value.by_value("lists.range(9000).all(i, !('0.5' in prices + [string(i)]))", {"prices": DECIMALS}),
]
UNDER_CAPS = """
import json, sys
from interlock.contracts.cel.expressions import TooCostly, evaluate
scope = {"text": "ab" * 200_000, "numbers": list(range(50_000)), "n": 1000}
scope |= {"fractions": [n + 0.5 for n in range(50_000)], "prices": [f"{n}.25" for n in range(5000)]}
for source in json.load(sys.stdin):
    try:
        evaluate(source, scope)
        print("evaluated")
    except TooCostly:
        print("refused")
"""


def capped():
    resource.setrlimit(resource.RLIMIT_DATA, (300 * 2**20,) * 2)
    resource.setrlimit(resource.RLIMIT_CPU, (20, 20))


def test_costly_expressions_are_refused_and_those_near_the_limits_fit_under_the_caps():
    allowed = ["size(lists.range(1000000))", "size(lists.range(9999).map(i, [i]))"]
    allowed += ["size('a'" + TENFOLD * 7 + ")", "size(lists.range(45).map(i, numbers + numbers))"]
    done = subprocess.run(
        [sys.executable, "-c", UNDER_CAPS],
        input=json.dumps(COSTLY + allowed),
        capture_output=True,
        text=True,
        preexec_fn=capped,
    )
    expected = dict.fromkeys(COSTLY, "refused") | dict.fromkeys(allowed, "evaluated")
    assert dict(zip(expected, done.stdout.split(), strict=False)) == expected, done.stderr


ROWS = [{"id": f"INV-{n:06}", "cents": n, "note": "x" * 40, "tags": ["a", "b"]} for n in range(4000)]
DOCS = [{"text": "Word " * (200_000 if n == 0 else 20)} for n in range(1000)]
LARGE = {
    "rows": ROWS,
    "ids": [row["id"] for row in ROWS[::2]],
    "docs": DOCS,
    "page": '<p class="a">Tom & Jerry {name} {body}</p>' + "Some words. " * 20_000,
    "body": "More words. " * 10_000,
    "csv": "\n".join(f"{n},name {n},1.50" for n in range(3000)),
    "prices": [f"{n}.25" for n in range(3000)],
    "paid": [f"{n}.250" for n in range(0, 3000, 10)],
    "notes": [row | {"note": "a few words " * (1000 if row["cents"] == 3 else 2)} for row in ROWS],
    "n": 100,
}


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("size(rows.filter(r, r.id in ids))", 2000),
        ("sum(rows.map(r, r.cents))", 7_998_000),
        ("rows.sortBy(r, -r.cents)[0].id", "INV-003999"),
        ("size(rows.map(r, r.id).distinct())", 4000),
        ("size(rows.map(r, r.tags).flatten())", 8000),
        ("size(rows.map(r, '%s: %d'.format([r.id, r.cents])).join('\\n'))", 66_889),
        ("size(rows.map(r, merge(r, {'paid': true})))", 4000),
        ("rows.all(r, r.id.matches('^[A-Z]{3}-[0-9]{6}$') && r.id.matches('^' + r.tags[0] + '{0,2}I'))", True),
        ("lists.range(size(rows)).all(i, rows[i].cents == i)", True),
        ("size(docs.map(d, d.text.lowerAscii().replace('word', 'term')))", 1000),
        ("size(docs.filter(d, d.text.contains('Word')))", 1000),
        ("size(page.replace('{name}', 'Ann').replace('{body}', body).replace('{other}', body))", 360_033),
        ("size(page.replace('&', '&amp;').replace('<', '&lt;').replace('>', '&gt;').replace('\"', '&quot;'))", 240_068),
        ("size(csv.split('\\n').map(line, line.split(',')[1].trim()))", 3000),
        ("page.matches('[A-Za-z0-9._]{1,64}@[a-z.]{1,255}')", False),
        (by_value.by_value("sum(prices.filter(p, p < '10'))", {"prices": DECIMALS}), "47.50"),
        (by_value.by_value("size(prices.filter(p, p in paid))", {"prices": DECIMALS, "paid": DECIMALS}), 300),
        ("google.protobuf.Duration{seconds: 5}", "5s"),
        ("google.protobuf.Struct{fields: {'a': n}}", {"a": 100}),
        ("rows.map(r, google.protobuf.Duration{seconds: r.cents})[7]", "7s"),
        ("size(notes.map(r, r.note.split(' ')[0]))", 4000),
        ("notes.map(r, r.note.split(' ')).flatten().distinct()", ["a", "few", "words", ""]),
        ("size(lists.range(size(rows) / n).map(i, rows.slice(i * n, (i + 1) * n)))", 40),
        ("size(lists.range(40).map(i, rows.slice(i * n, math.least(size(rows), i * n + n))))", 40),
        ("size(lists.range(40).map(i, rows.slice(i * n, i * n + n > 4000 ? 4000 : i * n + n)))", 40),
        ("size(lists.range(size(page) / 500).map(i, page.substring(i * 500, i * 500 + 500)))", 480),
        ("size(lists.range(500).map(i, page.charAt(i)).join(''))", 500),
        ("size(rows.filter(r, r.cents < 5).map(r, page.replace('{name}', r.id)))", 5),
        ("[csv.split('\\n')].map(all, lists.range(size(all)).map(i, string(i) + all[i]))[0][1]", "11,name 1,1.50"),
        ("rows.filter(r, r.cents < 5).map(r, n > 0 ? size(page + r.id) : size(rows[n / 0].id))[0]", 240_052),
    ],
)
def test_ordinary_work_on_large_values_is_allowed(source, expected):
    assert evaluate(source, LARGE) == expected


@pytest.mark.parametrize("length", [0, 1, 100, 101, 201, 1000])
@pytest.mark.parametrize(
    "source",
    [
        "x.map(n, [n, 1.5])",
        "x.filter(n, n % 3 == 0)",
        "x.map(n, n % 2 == 0, {'a': [n, 2].map(m, m + n)}.a)",
        "x.sortBy(n, -n)",
        "x.map(n, 1 / (n - 150) + [1][n / 170])",
        "x.filter(n, n < 150 || [true][n]).exists_one(n, n == 0)",
    ],
)
def test_a_list_that_is_built_in_chunks_is_the_one_that_the_library_builds(source, length):
    program, scope = expressions._program(source), {"x": list(range(length))}
    assert program.chunked().serialize() != program.expression.serialize()
    assert program.chunked().eval(None, scope).plain_value() == program.expression.eval(None, scope).plain_value()


def test_a_search_of_parsed_texts_agrees_with_a_search_of_them_all():
    def outcome(options, item):
        try:
            return operations._contains(options, item)
        except (TypeError, ValueError) as error:
            return repr(error)

    texts = ["", "1", "1.0", "n/a", "2027-01-01", "2027-01-01T01:00:00+01:00", "09:00", "10:00:00+01:00", "60s"]
    formats = [(), ("decimal",), ("date",), ("time",), (PLAIN, "decimal", "duration", "time")]
    for pair, item, own, other in itertools.product(
        itertools.combinations([*texts, "1"], 2), [*texts, 1, True, None, []], formats, formats[1:]
    ):
        options = operations.Operand(list(pair), TextType(rest=TextType(formats=other)))
        item = operations.Operand(item, TextType(formats=own))
        assert outcome(operations._candidates(options, item), item) == outcome(options.parts(), item)


def test_a_cheap_expression_is_not_estimated_again(monkeypatch):
    source = "items.all(i, i.cents > 0) && name.lowerAscii() + '!' != ''"
    assert evaluate(source, {"items": [{"cents": 1}], "name": "A"})
    monkeypatch.setattr(cost, "estimate", None)
    assert not evaluate(source, {"items": [{"cents": 0}], "name": "B"})


async def test_only_the_task_that_was_busy_rests(monkeypatch):
    async def rest_s():
        return limits.take_rest_s()

    monkeypatch.setattr(limits, "_REST_AFTER_S", 0)
    evaluate("size(lists.range(9000).map(i, i))", {})
    assert await asyncio.create_task(rest_s()) == 0
    assert await rest_s() > 0
    assert await rest_s() == 0


def test_a_templates_expressions_share_the_limits():
    # The estimate cannot know that each search ends at the first number.
    slow = "${lists.range(9000).all(i, 0 in numbers)}"
    scope = {"numbers": list(range(20_000)), "text": "x" * 2**20}
    assert templates.render([slow] * 2, scope) == [True] * 2
    with pytest.raises(TooCostly, match="with the step's other expressions"):
        templates.render([slow] * 3, scope)
    for template in (["${text}"] * 1000, "${text}" * 1000):
        with pytest.raises(ExpressionError, match="come to more than 16 MB"):
            templates.render(template, scope)
