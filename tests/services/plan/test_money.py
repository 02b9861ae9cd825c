"""Money and time go by value wherever they flow, through the real stages."""

from datetime import date, datetime, timedelta
from decimal import Decimal
from typing import Any

import pytest
from pydantic import BaseModel

from interlock.contracts import ir
from interlock.contracts.errors import InterlockError

DECIMAL = {"type": "string", "format": "decimal"}
AMOUNTS = {"total": {"schema": DECIMAL}, "limit": {"schema": DECIMAL}}
GIVEN = {"total": "1000.00", "limit": "250.00"}


class Invoice(BaseModel):
    total: Decimal
    limit: Decimal
    fee: Decimal
    due: date
    seen: datetime
    term: timedelta


@pytest.fixture
def paid(engine):
    paid = []

    @engine.tools.read("invoices.get")
    def get() -> Invoice:
        amounts = {"total": "1000.00", "limit": "250.00", "fee": "5.00"}
        return Invoice(**amounts, due=date(2026, 1, 31), seen=datetime(2026, 1, 1, 9), term=timedelta(days=400))

    @engine.tools.read("anything")
    def anything(fail: bool) -> dict:
        raise ValueError

    @engine.tools.effect("bank.pay")
    def pay(amount: Decimal, currency: str = "EUR") -> dict:
        paid.append(amount)
        return {}

    return paid


async def test_a_total_past_its_limit_fails_its_check_in_the_authors_words(engine, paid):
    run = await engine.run("""
        - {id: invoice, call: invoices.get, checks: {small: self.total <= self.limit}}
        - end: done
    """)
    assert run.error.message == "the check small failed: self.total <= self.limit"


async def test_a_tools_decimals_and_times(engine, paid):
    run = await engine.run("""
        - {id: x, call: invoices.get}
        - end:
            - ${x.total + x.fee}
            - Pay ${x.total + x.fee} of ${x.total}, or ${{'a':x.fee}.a * 2}
            - ${to_minor(x.total, 2)}
            - ${timestamp(x.due) + duration('30d')}
            - ${timestamp(x.seen)}
            - ${duration(x.term) > duration('52w') && x.seen < x.due}
    """)
    assert run.output == [
        "1005.00",
        "Pay 1005.00 of 1000.00, or 10.00",
        100000,
        "2026-03-02T00:00:00Z",
        "2026-01-01T09:00:00Z",
        True,
    ]


# Each leaves 1000.00 in `x`.
FLOWS = {
    "set": '[{id: a, set: {b: ["${total}"]}}, {id: x, set: "${a.b[0]}"}]',
    "for_each": """[{id: a, for_each: ["${total}"], do: [{id: b, set: "${item}"}], collect: {c: "${b}"}},
        {id: x, set: "${a[0].c}"}]""",
    "branches": """[{if: total != '', then: [{id: a, writes: x, set: "${total}"}],
        else: [{id: b, writes: x, set: '0'}]}]""",
    "while": """[{id: x, set: '0.00'},
        {while: loop.index < 4, max: 9, do: [{id: a, writes: x, set: "${x + limit}"}]}]""",
    "widened": """[{id: a, set: {v: "${total}"}},
        {while: loop.index < 1, max: 9, do: [{id: b, writes: a, set: {v: "${a.v}", deeper: "${a}"}}]},
        {id: x, set: "${a.deeper.v}"}]""",
    "catch": """[{try: [{id: x, call: anything, with: {fail: true}}],
        catch: [{then: [{id: a, writes: x, set: "${total}"}]}]}]""",
    "fallback": """[{id: a, call: anything, with: {fail: true}, on_error: {tool_error: degrade},
        fallback: {v: "${total}"}}, {id: x, set: "${a.v}"}]""",
    "schema": "[{id: x, set: '1000.00', schema: {type: string, format: decimal}}]",
    "wider schema": """[{id: x, set: "${total}", schema: {type: string}}]""",
    "from_minor": """[{id: x, set: "${from_minor(100000, 2)}"}]""",
}


@pytest.mark.parametrize("flow", FLOWS)
async def test_a_decimal_keeps_its_type_as_it_flows(engine, paid, flow):
    steps = (
        FLOWS[flow][:-1] + """, {end: ["${x > '250.00'}", "${x + '5'}", "${x == 1000}", "${x}", "${'10' < '9'}"]}]"""
    )
    run = await engine.run(steps, GIVEN, declared=AMOUNTS, acceptance={"large": "output[3] > '250'"})
    assert (run.error, run.output) == (None, [True, "1005.00", True, "1000.00", True])


async def test_a_computed_duration_keeps_its_type(engine, paid):
    run = await engine.run("""
        - {id: x, call: invoices.get}
        - {id: a, set: {long: "${duration(x.term)}", short: "${timestamp(x.due) - timestamp(x.seen)}"}}
        - end: ${a.long > a.short && a.short < '9000000s'}
    """)
    assert run.output is True


@pytest.mark.parametrize("amount", ["'1000.00'", "1000", '"${total}"'])
async def test_args_are_typed_by_the_tool(engine, paid, amount):
    effect = f"id: pay, effect: bank.pay, with: {{amount: {amount}}}, key: k, rollback: none"
    untyped = {"total": "1000.00"}
    checked = await engine.run(f"[{{{effect}, checks: {{small: args.amount <= '250.00'}}}}, end: 1]", untyped)
    grant = {"name": "bank.pay", "scope": "args.amount <= '250.00'"}
    scoped = await engine.run(f"[{{{effect}}}, end: 1]", untyped, capabilities=[grant])
    when = "preview.amount > '250.00' && args.currency == 'EUR'"
    asked = await engine.run(f"[{{{effect}, approval: {{role: finance, when: {when}}}}}, end: 1]", untyped)
    assert (checked.error.code, scoped.error.code, asked.status) == ("verification_failed", "policy_denied", "waiting")
    assert (list(asked.tasks[0].reasons), paid) == ([f"the spec: {when}"], [])


async def test_confirm_reads_typed_and_default_arguments(engine, paid):
    run = await engine.run("""
        - {id: pay, effect: bank.pay, with: {amount: '9.50'}, key: k, rollback: none,
           confirm: {same: args.amount < '10' && args.currency == 'EUR'}}
        - end: done
    """)
    assert (run.status, paid) == ("succeeded", [Decimal("9.50")])


NUMBER = {"n": {"schema": {"type": "number"}}, "id": {"schema": {"type": "string"}}, "total": {"schema": DECIMAL}}
KEYED = """
    - {id: a, set: {key: "via-${n}", note: "n ${n} ${[n]}"}}
    - {id: one, effect: bank.pay, with: {amount: '1'}, key: "pay-${n}", rollback: none}
    - {id: two, effect: bank.pay, with: {amount: '1'}, key: "${a.key}", rollback: none}
    - {id: three, effect: bank.pay, with: {amount: '1'}, key: "${id + total}", rollback: none}
    - end: ${a.note}
"""


async def test_a_whole_number_is_written_whole_except_in_a_key(engine, paid):
    run = await engine.run(KEYED, {"n": 566712522, "id": "7", "total": "1.00"}, declared=NUMBER)
    assert run.output == "n 566712522 [566712522]"
    assert sorted(each.key for each in run.effects) == ["71.00", "pay-566712522.0", "via-566712522.0"]


async def test_a_run_of_the_first_ir_version_keeps_its_spelling_and_its_numbers(engine, monkeypatch):
    monkeypatch.setattr(ir, "IR_VERSION", 1)
    steps = """
        - {id: x, set: [100, 8], schema: {prefixItems: [{type: number}, {type: number}]}}
        - end: n ${n} ${x[0] / x[1]}
    """
    run = await engine.run(steps, {"n": 566712522}, declared={"n": NUMBER["n"]})
    assert run.output == "n 566712522.0 12"


async def test_a_spec_asserts_its_formats_and_fills_its_defaults(engine):
    line = {"properties": {"count": {"type": "number", "default": 1}, "due": {"format": "date"}}}
    declared = {"order": {"schema": {"properties": {"lines": {"type": "array", "items": line}}}}}
    steps = """
        - {id: x, set: {}, schema: {required: [tax], properties: {tax: {default: 7}}}}
        - end: ["${order.lines[0].count / 2.0}", "${x.tax}"]
    """
    good = await engine.run(steps, {"order": {"lines": [{"due": "2026-02-28"}]}}, declared=declared)
    bad = await engine.run(steps, {"order": {"lines": [{"due": "31/02/2026"}]}}, declared=declared)
    assert (good.output, bad.error.code, bad.error.path) == ([0.5, 7], "invalid_input", "order.lines[0].due")
    computed = await engine.run("""[{id: x, set: "${'2026-02-' + '31'}", schema: {format: date}}, end: 1]""")
    assert computed.error.code == "verification_failed"


async def test_prefix_items_type_their_numbers(engine):
    pair = {"type": "array", "prefixItems": [{"type": "number"}, {"type": "number"}]}
    steps = f"""
        - {{id: y, set: [100, 8], schema: {pair}}}
        - end: ["${{x[0] / x[1]}}", "${{y[0] / 8.0}}", "${{{{3: 'a'}}.exists(k, k % 2 == 0)}}"]
    """
    run = await engine.run(steps, {"x": [100, 8]}, declared={"x": {"schema": pair}})
    assert run.output == [12.5, 12.5, False]


async def test_policy_orders_a_decimal_by_value(engine, paid):
    rule = {"name": "large", "require_approval": ["bank.pay"], "approvers": ["finance"], "when": "args.amount > 250"}
    engine.settings["policy"] = [*engine.settings["policy"], rule]
    steps = """[{id: pay, effect: bank.pay, with: {amount: "${total}"}, key: "k${total}", rollback: none}, end: 1]"""
    runs = [await engine.run(steps, {"total": total}) for total in ("1000.00", "90.00")]
    assert ([run.status for run in runs], paid) == (["waiting", "succeeded"], [Decimal("90.00")])


async def test_an_answer_and_a_signal_are_typed_by_their_schemas(engine):
    run = await engine.run(f"""
        - {{id: offer, ask: {{role: finance, question: How much}}, schema: {DECIMAL}}}
        - {{id: bid, wait: {{signal: bid}}, schema: {DECIMAL}}}
        - end: ${{[offer > '250', bid < '10', offer + bid]}}
    """)
    boss, bot = await engine.client("boss"), await engine.client()
    with pytest.raises(InterlockError, match="decimal"):
        await boss.answer(run.tasks[0].id, "1,000")
    await boss.answer(run.tasks[0].id, "1000.00")
    await bot.signal(run.run, "bid", "9.5")
    assert (await engine.ends(run.run)).output == [True, True, "1009.50"]


async def test_a_scope_sees_the_tools_defaults_and_is_quoted_as_written(engine, paid):
    scope = "args.currency == 'EUR' && args.amount <= 250"
    steps = """[{id: pay, effect: bank.pay, with: {amount: "${total}"}, key: "k${total}", rollback: none}, end: 1]"""
    grant = {"name": "bank.pay", "scope": scope}
    small, large = [await engine.run(steps, {"total": total}, capabilities=[grant]) for total in ("90.00", "1000.00")]
    assert small.status == "succeeded" and large.error.message.endswith(scope)


async def test_a_signal_that_misfits_its_format_is_refused_and_the_run_goes_on_waiting(engine):
    run = await engine.run("[{id: due, wait: {signal: due}, schema: {format: date}}, end: 1]")
    bot = await engine.client()
    with pytest.raises(InterlockError, match="date"):
        await bot.signal(run.run, "due", "31/02/2026")
    assert (await bot.show(run.run)).status == "waiting"


async def test_a_run_of_the_first_ir_version_still_fails_on_the_timestamp_of_a_date(engine, monkeypatch):
    monkeypatch.setattr(ir, "IR_VERSION", 1)
    run = await engine.run('[end: "${timestamp(due)}"]', {"due": "2026-01-31"})
    assert run.error.code == "expression_error"


@pytest.mark.parametrize("name", ["args", "preview"])
@pytest.mark.parametrize(("annotation", "schema"), [(str, DECIMAL), (Any, DECIMAL), (Any, {"type": "string"})])
async def test_policy_orders_by_value_what_the_tool_does_not_call_a_decimal(engine, name, annotation, schema):
    @engine.tools.effect("bank.wire")
    def wire(amount: annotation) -> dict:
        return {}

    when = f"{name}.amount > '250.00'"
    rule = {"name": "large", "require_approval": ["bank.wire"], "approvers": ["finance"], "when": when}
    engine.settings["policy"] = [*engine.settings["policy"], rule]
    steps = """[{id: pay, effect: bank.wire, with: {amount: "${total}"}, key: "k${total}", rollback: none}, end: 1]"""
    declared = {"total": {"schema": schema}}
    runs = [await engine.run(steps, {"total": total}, declared=declared) for total in ("1000.00", "90.00")]
    assert [run.status for run in runs] == ["waiting", "succeeded"]


async def test_policy_knows_the_specs_types_in_a_read_and_they_widen_no_equality(engine):
    @engine.tools.read("bank.quote")
    def quote(amount: str) -> dict:
        return {}

    when = "args.amount > '250.00' || !(args.amount in ['90.00', '1000.00'])"
    engine.settings["policy"] = [*engine.settings["policy"], {"name": "large", "deny": ["bank.quote"], "when": when}]
    steps = """[{id: q, call: bank.quote, with: {amount: "${total}"}}, end: 1]"""
    declared = {"total": {"schema": DECIMAL}}
    runs = [await engine.run(steps, {"total": total}, declared=declared) for total in ("1000.00", "90.00", "090")]
    assert [run.error and run.error.code for run in runs] == ["policy_denied", None, "policy_denied"]


async def test_an_input_past_its_bound_is_refused(engine):
    declared = {"total": {"schema": DECIMAL | {"minimum": 0, "maximum": 100}}}
    steps = """[end: "${round_decimal(total * '0.19', 2)}"]"""
    good, bad = [await engine.run(steps, {"total": total}, declared=declared) for total in ("10.50", "100.01")]
    assert (good.output, bad.error.code) == ("2.00", "invalid_input") and "at most 100" in bad.error.message
