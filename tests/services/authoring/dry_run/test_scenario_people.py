"""Scenarios that say who decides, publish the spec, and name steps inside loops."""

import json

import pytest

from interlock.contracts.errors import InterlockError
from interlock.services.authoring.dry_run.scenario_files import DryRuns
from interlock.services.authoring.replay.decisions import Replay
from interlock.services.authoring.replay.revision import divergences
from tests.support.bank import Bank
from tests.support.engine import ALLOW_ALL, PRINCIPALS, spec

LEGAL = {"name": "legal", "require_approval": "bank.pay", "approvers": "legal"}


def paying(approval=""):
    step = f'id: pay, effect: bank.pay, key: "pay:${{id}}", rollback: none, approval: {{role: finance, {approval}}}'
    return f"[{{{step}}}, {{end: paid}}]"


@pytest.fixture
def runs(engine):
    @engine.tools.effect("bank.pay")
    def pay() -> str:
        raise AssertionError("a dry run calls no tool")

    engine.settings["principals"] = PRINCIPALS | {
        "lawyer": {"roles": ["legal"]},
        "both": {"roles": ["legal", "finance"]},
    }

    def make(steps, *rules):
        engine.settings["policy"] = [ALLOW_ALL, *rules]
        file = engine.folder / "w.yaml"
        file.write_text(json.dumps(spec(steps, inputs={"id": {"schema": {"type": "string", "default": "i-1"}}})))
        return DryRuns(engine.project(), file, "bot")

    return make


@pytest.fixture
def problems(engine, runs):
    async def run(steps, scenario, *rules):
        file = engine.folder / "w.scenarios.yaml"
        file.write_text(f"scenarios: [{{name: one, {scenario}}}]")
        return " | ".join((await runs(steps, *rules).run([file], lambda verdict: None)).scenarios[0].problems)

    return run


@pytest.mark.parametrize(
    ("approval", "rules", "people", "expect"),
    [
        ("", [], "{approve: boss}", "effects: [pay]"),
        ("", [], "{reject: boss}", "effects: [], error: approval_denied"),
        ("count: 3", [], "approve", "effects: [pay]"),
        ("count: 2, separate: true", [LEGAL], "approve", "effects: [pay]"),
        ("count: 2", [], "{approve: [boss, deputy]}", "effects: [pay]"),
        ("count: 2", [], "[{approve: boss}, {approve: deputy}]", "effects: [pay]"),
        ("count: 2", [], "{approve: boss}", "effects: [], tasks: [pay]"),
        ("count: 2", [], "{approve: [boss, boss]}", "effects: [], tasks: [pay]"),
        ("count: 2", [], "[{approve: boss}, {reject: deputy}]", "effects: [], error: approval_denied"),
        ("", [LEGAL], "{approve: [boss, lawyer]}", "effects: [pay]"),
        ("", [LEGAL], "{approve: [lawyer, boss]}", "effects: [pay]"),
        ("", [LEGAL], "{approve: both}", "effects: [pay]"),
    ],
)
async def test_who_decides(problems, approval, rules, people, expect):
    assert await problems(paying(approval), f"people: {{pay: {people}}}, expect: {{{expect}}}", *rules) == ""


@pytest.mark.parametrize(
    ("approval", "rules", "people", "words"),
    [
        ("", [], "{approve: stranger}", "stranger may not approve pay: stranger has no role"),
        ("", [], "{approve: [stranger, boss]}", "stranger may not approve pay"),
        ("", [], "{reject: lawyer}", "lawyer may not reject pay"),
        ("", [], "{approve: bot}", "bot submitted this run"),
        ("", [], "{approve: [boss, deputy]}", "deputy is named to approve pay, which needed no more approvals"),
        ("separate: true", [LEGAL], "{approve: both}", "both may not approve pay"),
    ],
)
async def test_someone_who_may_not_decide_fails_the_scenario(problems, approval, rules, people, words):
    assert words in await problems(paying(approval), f"people: {{pay: {people}}}", *rules)


@pytest.mark.parametrize(
    ("people", "words"),
    [
        ("{approve: bos}", "no principal 'bos'"),
        ("{approve: []}", "takes the names"),
        ("{approve: boss, reject: deputy}", "one thing"),
        ("{reject: [boss, deputy]}", "only an approval"),
        ("{expire: boss}", "nobody acts"),
    ],
)
async def test_a_mistake_about_people_is_named(problems, people, words):
    with pytest.raises(InterlockError, match=words):
        await problems(paying(), f"people: {{pay: {people}}}")


async def test_who_answers(problems):
    steps = '[{id: n, ask: {role: finance, question: How many}}, {end: "${n}"}]'
    assert await problems(steps, "people: {n: {answer: 3, by: boss}}, expect: {output: 3}") == ""
    assert "lawyer may not answer n" in await problems(steps, "people: {n: {answer: 3, by: lawyer}}")


async def test_a_published_spec_is_treated_as_one(problems):
    rule = {"name": "drafts", "deny": "bank.pay", "when": "!published"}
    assert await problems(paying(), "published: true, people: {pay: approve}, expect: {effects: [pay]}", rule) == ""
    assert await problems(paying(), "expect: {error: policy_denied}", rule) == ""
    rule["when"] = "workflow_owner != 'admin'"
    assert await problems(paying(), "published: admin, people: {pay: approve}, expect: {effects: [pay]}", rule) == ""


@pytest.mark.parametrize("published", [True, False])
async def test_a_revision_is_approved_and_published_as_the_run_was(engine, published):
    Bank(engine.tools)
    rule = {"name": "two", "require_approval": "pay", "approvers": "finance", "count": 2, "separate": True}
    other = {"name": "other", "deny": "pay", "when": f"published != {json.dumps(published)}"}
    engine.settings["policy"] = [ALLOW_ALL, rule, other]
    step = "id: paid, effect: pay, with: {to: a, amount: 1}, key: k, rollback: tool, approval: {role: operator}"
    text, client = json.dumps(spec(f"[{{{step}}}, end: 1]")), await engine.client()
    if published:
        await client.publish(json.loads(text))
    run = await (client.run(workflow="trial") if published else client.run(json.loads(text)))
    waiting = {"finance": ["boss", "deputy"], "operator": ["admin"]}
    while run.tasks:
        [task] = run.tasks
        run = await client.acting_as(waiting[task.roles[0]].pop()).approve(task.id, task.hash)
    assert run.status == "succeeded"
    assert await divergences(Replay(await client.journal(run.run)), engine.project(), text) == []


async def test_generated_scenarios_meet_a_quorum_and_build_on_named_people(engine, runs):
    dry = runs(f"[{{if: \"id == 'a'\", then: {paying('count: 2')}}}, {{if: \"id == 'b'\", then: [end: b]}}, end: c]")
    (engine.folder / "w.scenarios.yaml").write_text(
        "{defaults: {people: {pay: {approve: [boss, deputy]}}}, "
        "scenarios: [{name: one, published: true, inputs: {id: c}}]}"
    )
    await dry.generate(dry.files(), 100, lambda: None)
    report = await dry.run(dry.files(), lambda verdict: None)
    assert (report.failed, report.coverage.missing) == (0, [])


LOOP = """
- while: loop.index < 2
  max: 2
  do: [{id: pay, effect: bank.pay, key: "pay:${loop.index}", rollback: none, approval: {role: finance}}]
- end: paid
"""


@pytest.mark.parametrize(
    ("scenario", "passes"),
    [
        ("people: {pay: approve}, expect: {effects: [pay, {step: pay, key: 'pay:1'}]}", True),
        ("people: {pay: approve}, expect: {effects: ['while-1[0].pay', pay]}", True),
        ("people: {pay: approve}, expect: {path: [pay, pay]}", True),
        ("expect: {tasks: [pay]}", True),
        ("expect: {tasks: ['while-1[0].pay']}", True),
        ("expect: {tasks: ['while-1[1].pay']}", False),
        ("people: {pay: approve}, expect: {effects: [pay]}", False),
        ("people: {pay: approve}, expect: {effects: [pay, {step: pay, key: 'pay:0'}]}", False),
    ],
)
async def test_a_step_inside_a_loop_is_named_by_its_id(problems, scenario, passes):
    found = await problems(LOOP, scenario)
    assert (not found) == passes, found


@pytest.mark.parametrize("verdict", ["approve", "reject"])
async def test_a_scenario_fails_if_the_person_whom_it_names_is_never_asked(problems, verdict):
    found = await problems(paying("when: id == 'other'"), f"people: {{pay: {{{verdict}: boss}}}}")
    assert found == "boss should decide pay, which opened no task"
