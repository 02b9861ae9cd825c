"""Each case writes `x`, which is then handed to an effect."""

import pytest

from tests.services.check.project import check, printed, spec

INPUTS = """
  t:
    schema:
      properties:
        id: {type: string}
        body: {type: string}
        rows: {type: array, items: {properties: {id: {type: string}, text: {type: string}}}}
        by_user: {type: object, additionalProperties: {properties: {id: {type: string}, text: {type: string}}}}
        first: {type: array, items: {type: string}}
    untrusted: [body, "rows[*].text", by_user.*.text]
  form: {schema: {properties: {note: {type: string}}}, untrusted: true}
  loose: {untrusted: ["rows[0].text"]}
  bag: {schema: {type: object}, untrusted: ["rows[0].text"]}
  prices: {schema: {type: object}}"""
SEND = """
- {id: send, effect: log.add, with: {entry: "${x}"}, key: "${run.id}", rollback: none, checks: {a: args != null}}
- end: 1"""


def computed(source):
    return f'- {{id: x, set: "${{{source}}}"}}'


UNTRUSTED_EXPRESSIONS = [
    "t",
    "t['body']",
    "t[t.id]",
    "t.?body.orValue('')",
    "t.?id.orValue(t.body)",
    "t.?body.optMap(b, b + '!').value()",
    "'a' + t.body.trim()",
    "size(t.body)",
    "t.body == 'a' ? 1 : 2",
    "prices[t.body]",
    "{t.body: 1}",
    "sorted_keys({t.body: 1})",
    "[[t.body]].flatten()[0]",
    "([] + [{'a': t.body}])[0].a",
    "t.rows[0].text",
    "t.rows.map(r, r.text)",
    "t.rows.map(r, {'a': r})[0].a.text",
    "t.first.filter(f, f == t.body)",
    "t.first.exists(f, f == t.body)",
    "t.rows.sortBy(r, r.text)[0].id",
    "t.first.slice(0, int(t.body))",
    "t.by_user.ann.text",
    "t.by_user[t.id].text",
    "loose.rows[0].text",
    "bag.rows[0].text",
    "merge({'a': 1}, t).body",
    "merge(t, {'id': 1})",
    "merge(prices, {'a': t.body}).a",
    # A schema that lists properties still lets others through.
    "merge({'to': 'ann'}, form).to",
    "merge(form, {'note': ''})",
    "dyn(t).body",
]
UNTRUSTED_STEPS = {
    "text": '- {id: x, set: {deep: ["Dear ${t.body}"]}}',
    "a schema": '- {id: x, set: "${form}", schema: {properties: {other: {type: string}}}}',
    "a field that a schema does not list": """
- {id: y, set: "${merge(form, {'note': ''})}", schema: {properties: {note: {type: string}}}}
- {id: x, set: "${y.?to.orValue('')}"}""",
    "a call": '- {id: x, call: text.clean, with: {text: "${t.body}"}}',
    "an untrusted tool": "- {id: x, call: web.get, with: {url: a}}",
    "a field of an authoritative tool": "- {id: o, call: orders.get, with: {order: a}}\n" + computed("o.note"),
    "one branch": "- {id: x, set: a}\n- {if: t.id == '', then: [{id: b, writes: x, set: '${t.body}'}]}",
    "fallback": "- {id: x, call: text.clean, with: {text: a}, fallback: '${t.body}', on_error: {tool_error: degrade}}",
    "a person's fallback": "- id: x\n  ask: {role: finance, question: a}\n  fallback: ${t.body}\n"
    "  on_error: {approval_denied: degrade}",
    "a signal": "- {id: x, wait: {signal: go}, schema: {type: integer}}",
    "collect": "- {id: x, for_each: '${t.rows}', do: [{id: y, set: '${item}'}], collect: '${y.text}'}",
    "an item": "- {id: x, for_each: \"${t.body.split(',')}\", do: [], collect: '${item}'}",
    "eight iterations of a loop": "".join(f"- {{id: {name}, set: ''}}\n" for name in "xabcdefg")
    + "- while: t.id == ''\n  max: 9\n  do:\n"
    + "".join(
        f"  - {{id: to_{name}, writes: {name}, set: '${{{source}}}'}}\n"
        for name, source in zip("xabcdefg", [*"abcdefg", "t.body"], strict=True)
    ),
    "a write that a failure leaves behind": """
- {id: x, set: a}
- try: [{id: b, writes: x, set: "${t.body}"}, {wait: {for: 1s}}, {id: c, writes: x, set: clean}]
  catch: [{then: []}]""",
    **{
        f"error.{field} of {name}": f"""
- try: [{step}, {{id: x, set: fine}}]
  catch: [{{then: [{{id: why, writes: x, set: "${{error.{field}}}"}}]}}]"""
        for name, step, field in [
            ("a call", "{id: o, call: orders.get, with: {order: '${t.body}'}}", "message"),
            ("a condition", "{if: 'prices[t.body] > 1', then: []}", "message"),
            ("a fan-out", "{id: f, for_each: '${prices[t.body]}', do: []}", "message"),
            ("a check", "{id: y, set: 1, checks: {known: 'prices[t.body] == self'}}", "message"),
            ("a signal", "{id: y, wait: {signal: go}, schema: {additionalProperties: {type: integer}}}", "path"),
        ]
    },
}
TRUSTED_STEPS = {
    **{
        source: computed(source)
        for source in [
            "t.id",
            "t.rows.map(r, r.id)",
            "t.by_user.ann.id",
            "{'a': t.id, 'b': t.body}.a",
            "merge(form, {'to': t.id}).to",
            "merge({'a': t.body, 'b': t.id}, {'a': ''})",
        ]
    },
    "an authoritative tool": "- {id: o, call: orders.get, with: {order: '${t.body}'}}\n" + computed("o.total"),
    "a person": "- {id: x, ask: {role: finance, question: '${t.body}'}}",
    "overwritten": "- {id: x, set: '${t.body}'}\n- {id: y, writes: x, set: a}",
    "a branch that ends": "- {id: x, set: a}\n"
    "- {if: t.id == '', then: [{id: y, writes: x, set: '${t.body}'}, {end: 0}]}",
    "an error's code": "- try: [{id: y, set: '${int(t.body)}'}, {id: x, set: a}]\n"
    "  catch: [{then: [{id: z, writes: x, set: '${error.code}'}]}]",
}


def sending(steps, send=SEND):
    return check(spec(steps.rstrip() + send, inputs=INPUTS))


@pytest.mark.parametrize("name", [*UNTRUSTED_EXPRESSIONS, *UNTRUSTED_STEPS])
def test_untrusted_data_is_stopped_at_the_effect(name):
    result = sending(UNTRUSTED_STEPS.get(name) or computed(name))
    assert [(each.code, each.path.partition(".")[2]) for each in result.diagnostics] == [
        ("unsafe_effect", "with.entry")
    ]


@pytest.mark.parametrize("name", TRUSTED_STEPS)
def test_trusted_data_beside_it_gets_through(name):
    assert printed(sending(TRUSTED_STEPS[name])) == ""


def test_an_effect_at_the_top_of_a_loop_sees_what_the_bottom_wrote():
    steps = """
- {id: x, set: ann}
- while: t.id == ''
  max: 3
  do:
  - {id: send, effect: pay.send, with: {to: "${x}"}, key: "${loop.index}", rollback: tool}
  - {while: t.id == '', max: 3, do: [{id: swap, writes: x, set: "${t.body}"}]}
- end: 1"""
    [found] = sending(steps, "").diagnostics
    assert (found.code, found.label) == ("unsafe_effect", "comes from t.body, through swap")


def test_allowed_data_is_still_untrusted_to_policy():
    result = sending(computed("t.body"), SEND.replace("rollback:", "allow_untrusted: entry, rollback:"))
    assert result.ir.steps["send"].use.untrusted
