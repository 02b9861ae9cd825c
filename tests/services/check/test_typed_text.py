"""What `check` says about decimals and times, and about steps that are written in the wrong place."""

import pytest

from interlock.contracts.cel import notes
from interlock.services.authoring.graph import mermaid
from tests.services.check.project import SETTINGS, check

HEADER = """
version: 1
workflow: sample
intent: {owner: support, objective: Test.}
inputs:
  total: {schema: {type: string, format: decimal}}
  due: {schema: {type: string, format: date}}
  name: {schema: {type: string}}
acceptance: {answered: output != null}
"""


@pytest.mark.parametrize(
    ("steps", "message", "hint"),
    [
        ('[end: "${total / 3}"]', "'/' is not exact", "to_minor"),
        ('[end: "${total % 3}"]', "'%' is not exact", "to_minor"),
        ('[end: "${math.round(total)}"]', "is not exact", "to_minor"),
        ("""[end: "${total > '1,000'}"]""", "'1,000' is not a decimal", "250.00"),
        ("""[end: "${due == '31/02/2026'}"]""", "is not a date", "2026-01-31"),
        ('[end: "${math.round(total)}"]', "is not exact", "round_decimal"),
        ('[end: "${due > 2027-01-31}"]', "cannot be compared", "in quotes"),
        ('[end: "${name == 2027-01-31}"]', "cannot be compared", "in quotes"),
        ('[end: "${name + total}"]', "plain text", "to join"),
        ('[end: "${total\u00a0> 5}"]', "no-break space", "plain space"),
        ('[end: "${due > 5}"]', "a date and a number cannot be compared", "timestamp()"),
        ('[end: "${due < total}"]', "a date and a decimal cannot be compared", "fields"),
        ('[end: "${name > 5}"]', "text cannot be compared", "convert"),
        ('[end: "${' + " + ".join(["total"] * 25) + '}"]', "nested or chained", "sum("),
        ("[{id: x, set: 31/02/2026, schema: {format: date}}, end: 1]", "does not fit", "schema"),
        ("[wait: {timeout: 1h}, end: 1]", "unknown key 'timeout'", "wait: {for: 1h}"),
        ("[wait: {signal: go, timeout: 1h}, end: 1]", "unknown key 'timeout'", "on the step, beside `wait`"),
        ("[{id: x, set: 1}, end: 1]\ntelemetry: {trace: {n: x}}", "before any step runs", "only inputs and `run`"),
    ],
)
def test_a_mistake_says_what_to_write_instead(steps, message, hint):
    [found] = check(f"{HEADER}steps: {steps}").diagnostics
    assert message in found.message and hint in found.hint


def test_only_an_expression_that_may_see_typed_text_has_a_note():
    untyped = check(HEADER + """steps: [end: ["${name < '9'}", "${'Total: ' + total}", "${double(total) > 1.0}"]]""")
    assert b"interlock:" not in untyped.ir.encode()
    typed = check(HEADER + "steps: [{if: total > 250, then: [end: 1], else: [end: 2]}]")
    [(condition, _)] = typed.ir.nodes[typed.ir.entry].arms
    assert notes.written(condition) == "total > 250" != condition
    assert "interlock:" not in mermaid(typed.ir, SETTINGS, "bot")


def test_a_key_that_a_schema_may_respell_is_a_warning():
    text = HEADER.replace("inputs:", "inputs:\n  x: {schema: {prefixItems: [{type: number}]}}") + (
        "capabilities: [pay.wire]\n"
        'steps: [{id: a, effect: pay.wire, with: {amount: 1}, key: "k-${%s}", rollback: none}, end: 1]'
    )
    warned = [
        any("another key" in each.message for each in check(text % key).diagnostics) for key in ("x[0]", "int(x[0])")
    ]
    assert warned == [True, False]


@pytest.mark.parametrize("option", ["checks: {one: %s}", "confirm: {one: %s}", "approval: {role: finance, when: %s}"])
def test_an_effects_args_have_the_tools_defaults(option):
    step = f"{{id: a, effect: pay.send, with: {{to: ann}}, key: k, rollback: tool, {option}}}"
    text = f"{HEADER}capabilities: [pay.send]\nsteps: [{step}, end: 1]"
    assert check(text % "args.amount == 1").ir and not check(text % "args.amonut == 1").ir


def test_a_number_as_the_default_of_a_decimal_is_found():
    header = HEADER.replace("format: decimal", "format: decimal, default: 250.00")
    [found] = check(f"{header}steps: [end: 1]").diagnostics
    assert "default is a number" in found.message and "in quotes" in found.hint
    assert not check(f"{header.replace('250.00', repr('250.00'))}steps: [end: 1]").diagnostics
