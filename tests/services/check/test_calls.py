"""Calls, branches and interrupts that the compiler must accept, and its limits on calls."""

import pytest

from tests.services.check.project import check, printed, spec

PAY = '{id: pay, effect: pay.send, with: {to: "${to}"}, key: "pay:${to}", rollback: tool}'


def called(name, steps, **sections):
    return f"\n=== {name}.yaml ===\n" + spec(steps, workflow=name, **sections)


PAYER = called("payer", f"- {PAY}\n- end: done", inputs="{to: {}}")


@pytest.mark.parametrize(
    "steps",
    [
        '- {id: each, for_each: [a, b], do: [{id: sub, workflow: payer, with: {to: "${item}"}}]}',
        '- {while: loop.index < 2, max: 2, do: [{id: sub, workflow: payer, with: {to: "a${loop.index}"}}]}',
        f"- {{try: [{PAY}], interrupt: {{signal: x}}, catch: [{{then: [{{end: stopped}}]}}]}}",
        f"- {{try: [{PAY}, {{wait: {{for: 1h}}}}], interrupt: {{signal: x}}, catch: [{{then: [{{undo: [pay]}}]}}]}}",
        f"- {{try: [{{if: to == 1, then: [{PAY}], else: [{{wait: {{for: 1h}}}}]}}], interrupt: {{after: 1h}}, "
        "catch: [{then: []}]}",
        "- parallel:\n"
        "    a: [{id: one, for_each: [1], do: [{id: a, writes: n, set: 1}]}]\n"
        f"    b: [{{id: two, for_each: [1], do: [{{id: b, writes: n, set: 1}}], collect: '${{n}}'}}, {PAY}]",
    ],
)
def test_a_sound_spec_draws_no_diagnostic(steps):
    result = check(spec(f"{steps}\n- end: done", inputs="{to: {}}", capabilities="[pay.send]") + PAYER)
    assert printed(result) == ""


def chain(depth, calls):
    steps = [
        "".join(f"- {{id: s{n}, workflow: w{at + 1}}}\n" for n in range(calls)) + "- end: 1" for at in range(depth)
    ]
    inner = (called(f"w{at + 1}", each) for at, each in enumerate([*steps[1:], "- end: 1"]))
    return check(spec(steps[0]) + "".join(inner))


def test_calls_nest_eight_deep():
    assert (chain(8, 1).diagnostics, chain(9, 1).diagnostics[0].message) == ((), "calls are nested more than 8 deep")


def test_calls_that_multiply_are_refused_at_the_limit_on_steps(monkeypatch):
    monkeypatch.setattr("interlock.services.check.linking.MAX_STEPS", 500)
    assert {each.message for each in chain(8, 10).diagnostics} == {
        "with the workflows that it calls, the spec has more than 500 steps"
    }


def test_a_number_in_a_key_is_spelt_the_same_whether_or_not_the_effect_is_in_a_callee():
    inputs, text = "{n: {schema: {type: number}}}", '- {id: to, set: "n${n}"}\n'
    call = '- {id: sub, workflow: payer, with: {to: "${to}"}}\n- end: 1'
    split = check(spec(text + call, inputs=inputs, capabilities="[pay.send]") + PAYER)
    whole = check(spec(f"{text}- {PAY}\n- end: 1", inputs=inputs))
    assert split.ir.steps["to"].value == whole.ir.steps["to"].value != "n${n}"
