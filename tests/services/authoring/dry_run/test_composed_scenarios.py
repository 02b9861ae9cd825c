"""Scenarios for specs with calls, branches, interrupts, computed waits, labels and lasting approvals."""

import json

import pytest

from interlock.contracts.errors import InterlockError
from interlock.services.authoring.dry_run.scenario_files import DryRuns
from tests.support.engine import PRINCIPALS, spec

MATCH = """
- {id: order, call: orders.get, with: {id: "${invoice.order}"}}
- {if: order.total < invoice.total, then: [{id: check, ask: {role: finance, question: Pay the difference}}]}
- end: ${order.total}
"""
PAYABLES = """
- try:
    - {id: match, workflow: match, with: {invoice: "${invoice}"}, labels: {matched: "${self}"}}
    - {id: due, wait: {until: "${invoice.due}"}}
    - id: pay
      effect: bank.pay
      with: {amount: "${invoice.total}"}
      key: pay
      rollback: none
      approval:
        role: finance
        count: 2
        remind: 1m
        expires: 20d
        escalate: {after: 2d, role: cfo}
        amend: {amount: self <= args.amount}
  interrupt: {signal: cancel, after: 10d}
  catch:
    - {codes: [interrupted], then: [{end: ["${error.reason}", "${error.step}", "${error.value}"]}]}
- try: [{id: news, wait: {signal: [settled, bounced]}}]
  interrupt: {after: 3d}
  catch: [{then: [{end: unconfirmed}]}]
- if: news.name == 'bounced'
  then: [{end: "${news.value.why}"}]
- end: ${now()}
"""
DEFAULTS = """
  now: 2026-03-01
  inputs: {invoice: {order: o-1, total: 90, due: "2026-03-05T00:00:00Z"}}
  tools: {orders.get: {returns: {total: 90}}}
  people: {pay: approve}
  signals: {settled: [null]}
"""


@pytest.fixture
def runs(engine):
    @engine.tools.read("orders.get")
    def order(id: str) -> dict:
        raise AssertionError("a dry run calls no tool")

    @engine.tools.effect("bank.pay")
    def pay(amount: int) -> str:
        raise AssertionError("a dry run calls no tool")

    engine.settings["principals"] = PRINCIPALS | {"cfo": {"roles": ["cfo"]}}
    engine.define("match", MATCH, inputs={"invoice": {}})

    def make(steps):
        file = engine.folder / "w.yaml"
        file.write_text(json.dumps(spec(steps, inputs={"invoice": {}}, capabilities=["orders.get", "bank.pay"])))
        return DryRuns(engine.project(), file, "bot")

    return make


@pytest.fixture
def report(engine, runs):
    async def run(scenario, steps=PAYABLES, defaults=DEFAULTS):
        file = engine.folder / "w.scenarios.yaml"
        file.write_text(f"defaults: {defaults}\nscenarios: [{{name: one, {scenario}}}]")
        return await runs(steps).run([file], lambda verdict: None)

    return run


@pytest.mark.parametrize(
    "scenario",
    [
        "expect: {path: [match.order, match, due, pay, news], output: '2026-03-05T00:00:00Z'}",
        "expect: {labels: {matched: 90, other: null}, now: 2026-03-05}",
        "tools: {match.order: {returns: {total: 1}}}, expect: {tasks: [match.check]}",
        "signals: {bounced: [{why: closed}]}, expect: {output: closed}",
        "signals: {settled: []}, expect: {output: unconfirmed, now: 2026-03-08}",
        "signals: {settled: []}, interrupts: {news: never}, expect: {status: waiting, now: 2026-03-05}",
        "interrupts: {news: timeout}, expect: {output: unconfirmed, effects: [pay]}",
        "signals: {cancel: [late]}, expect: {output: [signal, due, late]}",
        "interrupts: {due: {signal: cancel, after: 1d}}, expect: {output: [signal, due, null], now: 2026-03-02}",
        "interrupts: {pay: {signal: cancel, value: 7}}, expect: {output: [signal, pay, 7], effects: []}",
        "interrupts: {pay: timeout}, expect: {output: [timeout, pay, null], effects: [], now: 2026-03-11}",
        "interrupts: {match.order: {signal: cancel}}, expect: {output: [signal, match.order, null], path: []}",
        "interrupts: {match.order: timeout}, expect: {output: [timeout, match.order, null], path: []}",
        "interrupts: {pay: {signal: cancel, late: true}}, "
        "expect: {effects: [pay], path: [match.order, match, due, pay, news]}",
        "interrupts: {pay: {comes: timeout, late: true}}, expect: {effects: [pay], output: '2026-03-11T00:00:00Z'}",
        "people: {pay: {approve: boss}}, interrupts: {pay: {signal: cancel}}, expect: {output: [signal, pay, null]}",
        "people: {pay: {approve: boss}}, expect: {tasks: [pay], now: 2026-03-05}",
        "people: {pay: {approve: [cfo, boss]}}, expect: {effects: [pay], now: 2026-03-07}",
        "people: {pay: {reject: cfo}}, expect: {error: approval_denied, now: 2026-03-07}",
        "people: {pay: [{approve: boss, after: 1d}, {approve: deputy, after: 4d}]}, expect: {now: 2026-03-10}",
        "people: {pay: {does: approve, after: 7d}}, expect: {output: [timeout, pay, null]}",
        "people: {pay: expire}, expect: {output: [timeout, pay, null]}",
        "people: {pay: [{approve: boss}, {amend: {amount: 80}, by: deputy}, {approve: [boss, deputy]}]}, "
        "expect: {effects: [{step: pay, args: {amount: 80}}]}",
        "people: {pay: {amend: {amount: 80}}}, expect: {tasks: [pay]}",
    ],
)
async def test_a_scenario_passes(report, scenario):
    assert (await report(scenario)).scenarios[0].problems == []


@pytest.mark.parametrize(
    ("scenario", "words"),
    [
        ("expect: {labels: {matched: 91}}", "label matched: expected 91, got 90"),
        ("expect: {now: 2026-03-01}", 'now: expected "2026-03-01T00:00:00.000Z", got "2026-03-05'),
        ("interrupts: {due: timeout}", "the time limit should come at due, but it did not wait that long"),
        ("interrupts: {match.check: timeout}", "at match.check, which the run did not reach"),
        ("now: 2026-01-01, interrupts: {due: never}", "due should never be interrupted, but it was"),
        ("now: 2026-04-01, signals: {cancel: [null]}", "the signal cancel was never sent"),
        ("people: {pay: {amend: {amount: 91}}}", "the new amount is out of bounds"),
    ],
)
async def test_a_scenario_fails_with_the_reason(report, scenario, words):
    assert words in " ".join((await report(scenario)).scenarios[0].problems)


@pytest.mark.parametrize(
    ("scenario", "words"),
    [
        ("tools: {order: {returns: 1}}", "did you mean 'match.order'?"),
        ("interrupts: {match: timeout}", "choose from: match.order, match.check"),
        ("interrupts: {news: {signal: cancel}}", "it is interrupted after"),
        ("interrupts: {end-1: timeout}", "not inside a try that has an interrupt"),
        ("interrupts: {due: {signal: cancel, late: true}}", "not an effect"),
        ("interrupts: {pay: cancel}", "write {signal: NAME}"),
        ("interrupts: {pay: {signal: cancel, comes: timeout}}", "one cause"),
        ("people: {pay: {amend: null}}", "one thing"),
        ("now: '2026-03-01T09:00'", "a time with a zone"),
    ],
)
async def test_a_mistake_is_located(report, scenario, words):
    with pytest.raises(InterlockError) as refused:
        await report(scenario)
    [found] = refused.value.diagnostics
    assert words in f"{found.message} {found.hint}" and found.line == 8


async def test_coverage_counts_called_workflows_and_only_the_interrupts_that_stop_something(report):
    missing = (await report("interrupts: {pay: {signal: cancel, late: true}, news: timeout}")).coverage.missing
    assert missing[:4] == [
        "steps[0]: the signal cancel interrupts the block",
        "steps[0]: the time limit interrupts the block",
        "steps[0]: interrupted is caught",
        "match (flows/match.json) steps[1]: order.total < invoice.total holds",
    ]
    assert not any(each.startswith("steps[1]") for each in missing)


BRANCHES = """
- try:
    - id: both
      parallel:
        legal: [{id: terms, ask: {role: finance, question: Agreed}}]
        lines:
          - id: each
            for_each: [a, b]
            do: [{id: match, workflow: match, with: {invoice: {order: "${item}", total: 1}}}]
  interrupt: {signal: cancel}
  catch: [{then: [{end: "${error.step}"}]}]
- end: ${terms}
"""


@pytest.mark.parametrize(
    "scenario",
    [
        "expect: {path: [terms, match.order, match, 'each[1].match.order', 'each[1].match', each, both]}",
        "interrupts: {'each[1].match.order': {signal: cancel}}, "
        "expect: {path: [terms, match.order, match], output: 'each[1].match.order'}",
        "interrupts: {match.order: [never, {signal: cancel}]}, expect: {output: 'each[1].match.order'}",
    ],
)
async def test_branches_are_listed_in_the_spec_s_order_and_go_on_until_the_interrupt(report, scenario):
    defaults = "{inputs: {invoice: 1}, tools: {match.order: {returns: {total: 1}}}, people: {terms: {answer: yes}}}"
    assert (await report(scenario, BRANCHES, defaults)).scenarios[0].problems == []


ITEMS = """
- id: each
  for_each: ["1.5", "2", "3"]
  do:
    - try: [{id: news, wait: {signal: [settled, bounced], about: "${item}"}}]
      interrupt: {signal: cancel, about: "${item}"}
      catch: [{then: [{id: stopped, writes: news, set: {name: cancelled}}]}]
  collect: ${news.name}
- end: ${each}
"""


@pytest.mark.parametrize(
    ("scenario", "problem"),
    [
        ("signals: {settled: [1, 2], bounced/1.5: [1]}, expect: {output: [bounced, settled, settled]}", None),
        (
            "signals: {settled/1.5: [1], settled/3: [1], cancel/2: [1]}, "
            "expect: {output: [settled, cancelled, settled]}",
            None,
        ),
        (
            "signals: {settled: [1, 2]}, interrupts: {'each[1].news': {signal: cancel}}, "
            "expect: {output: [settled, cancelled, settled]}",
            None,
        ),
        ("signals: {settled: [1, 2, 3], bounced/9: [1]}", "the signal bounced/9 was never sent"),
    ],
)
async def test_a_signal_reaches_the_item_that_it_is_about(report, scenario, problem):
    problems = (await report(scenario, ITEMS, "{inputs: {invoice: 1}}")).scenarios[0].problems
    assert [each.partition(",")[0] for each in problems] == ([problem] if problem else [])


REASONS = """
- {if: "timestamp(invoice.due) < now()", then: [{end: overdue}]}
- try:
    - {wait: {for: "${invoice.grace}"}}
    - {id: sure, ask: {role: finance, question: Sure, expires: 1d}}
  interrupt: {signal: [cancel, hold]}
  catch:
    - then:
        - {if: "error.reason == 'expired'", then: [{end: expired}]}
        - {if: "error.signal == 'hold' && error.value.days > 3", then: [{end: held}]}
- end: done
"""


@pytest.mark.parametrize("steps", [PAYABLES, REASONS, ITEMS], ids=["payables", "reasons", "items"])
async def test_generated_scenarios_cover_every_branch_and_pass(runs, steps):
    dry = runs(steps)
    await dry.generate([], 200, lambda: None)
    report = await dry.run(dry.files(), lambda verdict: None)
    assert ([each.problems for each in report.scenarios if not each.ok], report.coverage.missing) == ([], [])


PROPOSES = """
- try:
    - id: fix
      agent:
        model: llm
        prompt: Settle it
        effects: [{id: pay, effect: bank.pay, rollback: none, approval: {role: finance, when: args.amount > 9}}]
  interrupt: {signal: cancel}
  catch: [{then: [{end: stopped}]}]
- end: done
"""


@pytest.mark.parametrize(
    "scenario",
    [
        "people: {fix.pay: approve}, expect: {effects: [fix.pay], output: done}",
        "interrupts: {fix.pay: {signal: cancel}}, expect: {effects: [], output: stopped}",
    ],
)
async def test_an_agent_s_effect_is_scripted_and_covered(engine, model, runs, scenario):
    (engine.folder / "w.yaml").write_text(json.dumps(spec(PROPOSES)))
    (engine.folder / "w.scenarios.yaml").write_text(
        "defaults: {tools: {fix: [{calls: [{name: bank_pay, args: {amount: 10}}]}, {text: Paid}]}}\n"
        f"scenarios: [{{name: one, {scenario}}}]"
    )
    dry = DryRuns(engine.project(), engine.folder / "w.yaml", "bot")
    report = await dry.run(dry.files(), lambda verdict: None)
    assert report.scenarios[0].problems == []
    assert "steps[0].try[0].agent.effects[0]: fix.pay needs no approval" in report.coverage.missing
