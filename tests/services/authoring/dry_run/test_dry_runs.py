"""`interlock test`, on the examples as they ship."""

import pytest

from interlock.contracts import documents
from interlock.services.authoring.dry_run.scenario_files import DryRuns
from interlock.services.cli.examples import copy_example
from interlock.services.project import Project
from tests.support.servers import ROOT

EXAMPLES = sorted((ROOT / "examples").glob("*/*.scenarios.yaml"))


def spec_of(scenarios):
    return scenarios.name.replace(".scenarios", "")


def edit(file, old, new):
    assert old in file.read_text()
    file.write_text(file.read_text().replace(old, new, 1))


@pytest.mark.parametrize("scenarios", EXAMPLES, ids=spec_of)
def test_each_example_passes_with_every_branch_covered_and_leaves_nothing_behind(shell, scenarios):
    files = copy_example(scenarios.parent.name, shell.folder)
    report = shell.json("test", spec_of(scenarios))
    assert (report["failed"], report["coverage"]["missing"]) == (0, [])
    assert report["coverage"]["total"] > 1
    assert sorted(shell.folder.iterdir()) == files


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("total > trip.budget", "total >= trip.budget", 'output: expected {"status": "booked", "cost": 900}, got'),
        ("undo: [flight, hotel, car]", "undo: [flight]", 'got ["flight", "hotel", "flight~undo"]'),
        ("  - id: total", "  - {id: extra, set: 1}\n  - id: total", "path: expected"),
    ],
)
def test_a_changed_spec_fails_and_says_how(shell, old, new, words):
    copy_example("travel", shell.folder)
    edit(shell.folder / "travel.yaml", old, new)
    assert words in shell("test", "travel.yaml", status=1).out


def test_mistakes_in_a_scenario_are_named(shell):
    copy_example("starter", shell.folder)
    file = shell.folder / "workflow.scenarios.yaml"
    file.write_text("scenarios:\n  - name: one\n    inputs: {item: bolts}\n    tools: {stock.gte: {returns: 1}}\n")
    [found] = shell.json("test", "workflow.yaml", status=1)["diagnostics"]
    assert (found["line"], found["hint"]) == (4, "did you mean 'stock.get'?")
    file.write_text("scenarios:\n  - {name: one, inputs: {item: bolts}, expect: {error: tool_error}}\n")
    report = shell.json("test", "workflow.yaml", status=1)
    assert report["scenarios"][0]["problems"] == ["it gives no reply for stock.get (step stock)"]
    assert len(report["coverage"]["missing"]) == 2


async def generated(folder, spec, *unreachable):
    runs = DryRuns(Project.load(folder), folder / spec, None)
    made = await runs.generate(runs.files(), 600, lambda: None)
    report = await runs.run(runs.files(), lambda verdict: None)
    assert (report.failed, report.coverage.missing, made.thresholds_not_reached) == (0, [], list(unreachable))
    return made.file and documents.load((folder / made.file).read_text(), "invalid_input").value["scenarios"]


@pytest.mark.parametrize("name", ["refund", "payout", "travel"])
async def test_generating_from_nothing_covers_every_branch_and_then_adds_no_more(tmp_path, name):
    copy_example(name, tmp_path)
    (tmp_path / f"{name}.scenarios.yaml").unlink()
    scenarios = await generated(tmp_path, f"{name}.yaml")
    if name == "refund":
        orders = [each["tools"]["order"]["returns"] for each in scenarios]
        rules = [each["tools"]["rules"]["returns"] for each in scenarios]
        assert {order["fraud_score"] for order in orders} >= {0.7, 0.71}
        assert {order["total"] for order in orders} >= {10_000, 10_001, 100_000, 100_001}
        assert {order["age_days"] - rule["window_days"] for order, rule in zip(orders, rules, strict=True)} >= {0, 1}
    assert await generated(tmp_path, f"{name}.yaml") is None


async def test_generating_through_text_flags_lists_loops_people_and_values_with_no_schema(tmp_path):
    (tmp_path / "interlock.yaml").write_text("principals: {me: {}}")
    (tmp_path / "w.yaml").write_text("""
        version: 1
        workflow: w
        intent: {owner: o, objective: o}
        inputs:
          loose: {}
          tier: {schema: {enum: [gold, silver, "1e3"]}}
          tags: {schema: {type: array, items: {type: string}}}
        steps:
          - {id: doubled, set: "${loose.n * 2 + 1}"}
          - switch:
              - {when: "loose.vip && loose.country == 'NO' && doubled > 500", then: [{end: a}]}
              - {when: "size(tags) >= 3", then: [{end: b}]}
              - {when: "'urgent' in tags", then: [{end: c}]}
              - {when: "tier == '1e3'", then: [{end: d}]}
            default: []
          - {id: said, ask: {role: r, question: q}, schema: {type: integer}}
          - {while: loop.index < said - 5, max: 50, do: [{wait: {for: 1d}}]}
          - end: e
        acceptance: {ends: output != ''}
    """)
    # An odd number is never 500.
    scenarios = await generated(tmp_path, "w.yaml", "doubled > 500 just fails")
    assert {each["expect"].get("output") for each in scenarios} >= set("abcde")
