"""A valid spec gets no error, and no warning either."""

import pytest

from interlock.contracts.cel.expressions import evaluate
from tests.services.check.project import check, printed, spec

ORDER = "- {id: order, call: orders.get, with: {order: A1}}\n"
VALUE = {
    "id": "A1",
    "total": 250,
    "score": 0.5,
    "placed_at": "2026-01-31T09:00:00Z",
    "lines": [{"sku": "b", "count": 2}, {"sku": "a", "count": 3}],
    "stock": {"b": 0, "a": 4},
    "note": "x,y",
    "customer": {"name": "Ann", "referrer": None},
}
TRUE_OF_THE_ORDER = [
    "order.customer != null && order.customer.name == 'Ann'",
    "order.customer.referrer == null || order.customer.referrer.referrer.name == ''",
    "has(order.customer.name) ? order.customer.name != '' : false",
    "order.?customer.name.orValue('') == 'Ann'",
    "order.stock[?'z'].orValue(7) + order.stock.a + order.stock['b'] == 11",
    "order.stock.?z.or(order.stock.?a).value() == 4",
    "order.?customer.optMap(c, c.name).orValue('') == 'Ann'",
    "order.lines.all(l, l.count > 0) && order.lines.exists_one(l, l.sku == 'a')",
    "order.lines.map(l, l.count > 2, l.sku) == ['a']",
    "order.lines.filter(order, order.count == 2)[0].sku == 'b'",
    "order.lines.sortBy(l, l.sku)[0].count == 3",
    "order.lines.map(l, [l.count]).flatten().sort().reverse().slice(0, 1) == [3]",
    "order.lines.map(l, {'n': l.count * 2})[1].n == 6",
    "order.lines.exists(a, order.lines.exists(b, a.count < b.count))",
    "sum(order.lines.map(l, l.count)) * 2 % 3 == 1",
    "sorted_keys(order.stock).map(k, order.stock[k]) == [4, 0]",
    "order.stock.exists(k, order.stock[k] == 0 && k.startsWith('b'))",
    "size(order.stock.filter(k, order.stock[k] > 0)) == 1",
    "order.stock.map(k, k).sort() == ['a', 'b']",
    "'a' in order.stock.filter(k, order.stock[k] > 0)",
    "!('coupon' in order) || order.coupon == ''",
    "merge(order, {'total': 'free'}).total == 'free'",
    "merge({}, order).lines[0].sku + 'c' == 'bc'",
    "order.note.split(',').join('-').upperAscii() == 'X-Y'",
    "'%s:%d'.format([order.id, order.total]) == 'A1:250'",
    "order.id.matches('^[A-Z]\\\\d{1,3}$') && strings.quote(order.id) != ''",
    "math.greatest(order.total, 300) - math.abs(-1) == 299",
    "math.round(double(order.total) * order.score) == 125.0",
    "order.score < 1 && order.total > 249.5 && order.total == 250.0",
    "int(order.score * 100.0) / 5 == 10 && uint(order.total) + 1u == 251u",
    "timestamp(order.placed_at) + duration('72h') > timestamp('2026-02-01T00:00:00Z')",
    "(timestamp('2026-02-01T09:00:00Z') - timestamp(order.placed_at)).getHours() / 24 == 1",
    "timestamp(order.placed_at).getFullYear() == 2026",
    "type(order.total) == int && order.id in ['A1', 2, null]",
    "(order.total > 1 ? order.id : null) != null",
    "(order.total > 1 ? [] : order.lines).all(l, l.sku == '')",
    "(order.lines + [{'sku': 'c', 'count': 1}])[2].count == 1",
    "lists.range(3).map(i, i * order.total)[2] == 500",
    "order.id.reverse() + 'loop.' == '1Aloop.'",
]
STEPS = {
    "a branch that ends need not write": """
- {if: order.total > 1, then: [{id: x, set: 1}], else: [{fail: small}]}
- end: "${x + 1}"
""",
    "every case ends": """
- switch: [{when: order.total > 1, then: [{end: 1}]}, {when: order.total > 0, then: [{fail: one}]}]
  default: [{end: 3}]
""",
    "branches write different types": """
- {if: order.total > 1, then: [{id: a, writes: x, set: null}], else: [{id: b, writes: x, set: {n: 1}}]}
- end: "${x == null ? 0 : x.n}"
""",
    "a guard above the read": """
- {if: order.total > 1, then: [{id: a, writes: x, set: {}}], else: [{id: b, writes: x, set: {n: 1}}]}
- {if: has(x.n), then: [{end: "${x.n}"}]}
- end: 0
""",
    "a loop revises null and an empty list": """
- {id: best, set: null}
- {id: seen, set: []}
- while: best == null || best.total < 5 && loop.index < 3
  max: 9
  do:
  - {id: again, writes: best, call: orders.get, with: {order: "${order.id}-${loop.index}"}}
  - {id: keep, writes: seen, set: "${seen + [best]}"}
- end: "${seen.map(o, o.total)}"
""",
    "a loop grows a value without bound": """
- {id: x, set: 0}
- {while: loop.index < 5, max: 9, do: [{id: wrap, writes: x, set: {inner: "${x}", both: ["${x}"]}}]}
- end: "${x}"
""",
    "a loop left only by its end": """
- while: true
  max: 9
  do: [{id: x, call: text.clean, with: {text: a}}, {if: x != '', then: [{end: "${x}"}]}, {wait: {for: 1m}}]
""",
    "keys that vary with the iteration": """
- {id: n, set: 0}
- while: n < 3
  max: 3
  do:
  - {id: a, effect: pay.send, with: {to: ann}, key: "${run.id}:a:${loop.index}", rollback: tool}
  - {id: b, effect: pay.send, with: {to: bob}, key: "${run.id}:b:${n}", rollback: tool}
  - {id: add, writes: n, set: "${n + 1}"}
- end: 1
""",
    "an effect in the last iteration": """
- while: order.total > 0
  max: 3
  do:
  - if: loop.index == 2
    then: [{id: a, effect: pay.send, with: {to: ann}, key: "${order.id}", rollback: tool}, {end: 1}]
- end: 2
""",
    "a catch writes what the try could not": """
- try: [{id: a, effect: pay.send, with: {to: ann}, key: "${order.id}", rollback: tool}, {id: x, set: "${a.id}"}]
  catch:
  - {codes: [tool_error], then: [{undo: a}, {fail: "${error.step}: ${error.message}"}]}
  - then:
    - {try: [{id: c, set: 1}], catch: [{then: []}]}
    - {id: b, writes: x, set: "${error.code}"}
- end: "${x + '!'}"
""",
    "nested fan-outs": """
- id: outer
  for_each: "${order.lines}"
  as: line
  do:
  - {id: position, set: "${loop.index}"}
  - id: inner
    for_each: "${lists.range(line.count)}"
    do: [{id: a, effect: pay.send, with: {to: "${line.sku}"}, key: "${position}:${loop.index}", rollback: tool}]
    collect: "${a.amount + item}"
  collect: {sku: "${line.sku}", paid: "${sum(inner)}"}
- end: "${outer.map(each, each.paid)}"
""",
    "a schema retypes a number": """
- {id: rate, set: 2, schema: {type: number}}
- {id: whole, set: "${order.score * rate}", schema: {type: integer}}
- end: "${whole + order.total}"
""",
    "an answer with references and alternatives": """
- id: x
  ask: {role: finance, question: "Which for ${order.id}?"}
  schema:
    $defs: {card: {properties: {last4: {type: string}}}, bank: {properties: {iban: {type: string}}}}
    allOf: [{properties: {kind: {enum: [card, bank]}}}]
    anyOf: [{$ref: "#/$defs/card"}, {$ref: "#/$defs/bank"}]
  checks: {known: self.kind != '', seen: {ask: {role: finance, question: "${self.kind}?"}}}
- if: x.kind == 'card'
  then: [{end: "${x.last4}"}]
- end: "${x.iban}"
""",
    "open schemas": """
- {id: x, wait: {signal: go}, schema: {properties: {a: {type: integer}}, additionalProperties: true}}
- {id: y, wait: {signal: go}, schema: {type: array, prefixItems: [{type: string}], items: {type: integer}}}
- {id: z, wait: {signal: go}, schema: {properties: {a: {}}, patternProperties: {"^x_": {type: string}}}}
- end: ["${x.b}", "${y[0] + 'a'}", "${z.x_1}"]
""",
    "fallbacks": """
- {id: x, call: text.score, with: {text: a}, fallback: 0, on_error: {tool_error: degrade}}
- {id: y, set: "${order.lines[9]}", fallback: null, on_error: {expression_error: degrade}}
- end: "${y == null ? x * 2.0 : double(y.count)}"
""",
    "after names a later neighbour": """
- {id: x, set: 1, after: y}
- {id: y, set: "${'${'} is text"}
- end: "${x}"
""",
}


@pytest.mark.parametrize("source", TRUE_OF_THE_ORDER)
def test_an_expression_that_runs_is_accepted(source):
    assert evaluate(source, {"order": VALUE}) is True
    assert printed(check(spec(f"{ORDER}- if: |-\n    {source}\n  then: []\n- end: 1"))) == ""


@pytest.mark.parametrize("name", STEPS)
def test_valid_steps_are_accepted(name):
    assert printed(check(spec(ORDER + STEPS[name].strip()))) == ""


@pytest.mark.parametrize("template", ["BODY", "{$ref: '#/$defs/out', $defs: {out: BODY}}"])
def test_an_output_default_fills_what_an_end_leaves_out(template):
    output = template.replace("BODY", "{required: [paid], properties: {paid: {type: integer, default: 0}}}")
    steps = "- {if: run.id == '', then: [{end: {paid: 5}}]}\n- end: {}"
    assert printed(check(spec(steps, output=output, acceptance="{sane: output.paid >= 0}"))) == ""


def test_an_optional_output_field_with_a_default_can_be_read():
    steps = "- {if: run.id == '', then: [{end: {paid: 5}}]}\n- end: {}"
    text = spec(steps, output="{properties: {paid: {default: 0}}}", acceptance="{sane: output.paid >= 0}")
    assert printed(check(text)) == ""


def test_a_schema_condition_on_a_computed_field_is_left_to_the_run():
    output = "{if: {properties: {status: {const: paid}}}, else: {properties: {amount: {const: 0}}}}"
    assert printed(check(spec("- end: {status: \"${'paid'}\", amount: 5}", output=output))) == ""
