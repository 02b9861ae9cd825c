"""`compile --verify` with no model: the obligations, the verdict and the table of decisions."""

import json
import re

import pytest

from interlock.contracts import documents
from interlock.services.authoring.prose import clauses
from interlock.services.authoring.prose.guide import GUIDE
from interlock.services.authoring.prose.review import Reviewer
from ops.bench.prose.skills import Skill, project_with
from tests.support.engine import spec

RETURNS = """1. Look up the order.
2. If the order is over 30 days old, answer "late".
3. Otherwise answer "accepted".
"""
STEPS = """
    - {clause: "1", id: order, call: orders.get, with: {code: c}}
    - {clause: "2", if: order.days > 30, then: [{end: {answer: late}}]}
    - {clause: "3", end: {answer: accepted}}
"""
UPGRADE = """
    - {clause: Before you start, id: tree, call: git.status}
    - {clause: Before you start, if: "!tree.clean", then: [end: {status: dirty}]}
    - {clause: Before you start, id: release, call: index.release, with: {package: "${name}", version: "${version}"}}
    - {clause: Before you start, if: release.yanked, then: [end: {status: yanked}]}
    - {clause: Before you start, if: release.age_days < 14 && !release.fixes_advisory, then: [end: {status: too new}]}
    - {clause: "1, You are given a package", id: branch, effect: git.branch, with: {name: "deps/${name}-${version}"},
       key: "b:${run.id}", rollback: tool}
    - {clause: "2", id: pin, effect: uv.add, with: {package: "${name}", version: "${version}", python: "3.11"},
       key: "p:${run.id}", rollback: tool}
    - {clause: "3", id: passed, set: false}
    - {clause: "3, 4", while: "!passed", max: 3, on_max: continue,
       do: [{id: tests, call: tests.run}, {id: again, set: "${tests.passed}", writes: passed}]}
    - {clause: "4", if: "!passed", then: [{undo: [branch, pin]}, end: {status: broken}]}
    - {clause: "5", id: pull, effect: github.open_pull_request, key: "r:${run.id}", rollback: none,
       with: {branch: "${branch.name}", title: Upgrade, draft: "${release.change == 'major'}"},
       checks: {not_main: args.branch != 'main'}}
    - {clause: "6, Finish with a status, Never push to main", end: {status: opened}}
"""


def alarms(project, prose, steps, **sections):
    """Returns the kinds of the errors, and of the obligations' warnings."""
    reviewer = Reviewer(project, project.settings.default_principal, clauses.split(prose), None)
    review = reviewer.check(json.dumps(spec(steps, **sections)))
    warnings = [each for each in review.found if (each.layer, each.severity) == ("obligations", "warning")]
    return [each.kind for each in review.errors], [each.kind for each in warnings]


@pytest.mark.parametrize(
    ("old", "new", "errors", "warnings"),
    [
        ("", "", [], []),
        ("> 30", ">= 31", [], []),
        ("> 30", "> 31", ["number_missing", "number_invented"], []),
        ("> 30", ">= 30", ["comparison_differs"], []),
        ("order.days > 30", "30 > order.days", ["comparison_differs"], []),
        ('- {clause: "2"', '# - {clause: "2"', ["not_implemented"], []),
        ("[{end: {answer: late}}]", "[]", ["no_use"], ["outcome_missing"]),
        ('- {clause: "3"', '- {clause: "1", id: spare, set: 1}\n    - {clause: "3"', ["no_use"], []),
        ('clause: "3", ', "", ["not_implemented", "no_clause"], []),
        ("answer: accepted", "answer: welcome", ["outcome_missing"], ["outcome_invented"]),
    ],
)
def test_each_obligation(scripted, old, new, errors, warnings):
    assert alarms(scripted.engine.project(), RETURNS, STEPS.replace(old, new)) == (errors, warnings)


@pytest.mark.parametrize(
    ("changes", "errors"),
    [
        ({}, []),
        ({"{undo: [branch, pin]}, ": "", "max: 3": "max: 30"}, ["bound_differs", "undo_missing"]),
        ({"age_days < 14": "age_days < 15"}, ["number_missing", "number_invented"]),
    ],
)
def test_a_skill_raises_no_alarm_until_its_undo_or_its_bound_is_wrong(changes, errors):
    skill, steps = Skill("upgrade-dependency"), UPGRADE
    for old, new in changes.items():
        steps = steps.replace(old, new)
    inputs = {name: {"schema": {"type": "string"}} for name in ("name", "version")}
    assert alarms(skill.project, skill.text, steps, inputs=inputs) == (errors, [])


@pytest.mark.parametrize(
    ("prose", "value", "sections"),
    [
        ("1. Rate it: >50%, 30-50%, <30%.", "${x * 100.0 > 50.0 ? 1 : x >= 0.3 ? 0 : -1}", {}),
        ("1. Run `tox -e lint --python 3.11`.", "${x}", {}),
        ('1. Give "Grade A" over 9, or else "Grade B".', "Grade ${x > 9.0 ? 'A' : 'B'}", {}),
        ("1. The score must be between 4 and 20.", "${x}", {"acceptance": {"ok": "output >= 4.0 && output <= 20.0"}}),
        ("1. Give it twice as long.", "${x}", {}),
        ("1. Flag it after more than two weeks.", "${x > 14.0}", {}),
    ],
)
def test_what_raises_no_alarm(engine, prose, value, sections):
    steps = json.dumps([{"clause": "1", "end": value}])
    assert alarms(engine.project(), prose, steps, inputs={"x": {"schema": {"type": "number"}}}, **sections) == ([], [])


async def test_the_benchmarks_cases_tell_a_right_spec_of_a_skill_from_a_wrong_one(tmp_path):
    skill, file = Skill("upgrade-dependency"), tmp_path / "spec.json"
    wrong = []
    for steps in (UPGRADE, UPGRADE.replace("max: 3", "max: 4")):
        file.write_text(json.dumps(spec(steps, inputs={"name": {}, "version": {}})))
        wrong.append([outcome for outcome, _ in await skill.grade(file) if outcome != "right"])
    assert wrong == [[], ["wrong"]]


def test_a_field_or_an_argument_that_is_not_the_named_one():
    project = project_with(
        {"a.get": {"takes": {"case_id": "integer"}, "gives": {"open_days": "integer", "size": "integer"}}}
    )
    prose, inputs = "1. Look it up.\n2. Say whether open_days > 5.", {"case_id": {"schema": {"type": "integer"}}}
    steps = """
        - {clause: "1", id: a, call: a.get, with: {case_id: "${case_id}"}}
        - {clause: "1", id: b, call: a.get, with: {case_id: "${a.size}"}}
        - {clause: "2", end: "${b.size > 5}"}
    """
    assert alarms(project, prose, steps, inputs=inputs) == (["field_missing", "argument_differs"], [])


async def test_the_verdict_counts_what_is_not_implemented_and_the_report_has_every_line(scripted):
    prose = f"# Returns\n{RETURNS}4. Phone the customer\n5. Orders are in the shop's database.\n6. You must smile.\n"
    source = {"set_aside": {"4": "CANNOT BE EXPRESSED"}, "by_tool": {"5": "orders.get"}, "background": {"6": "Advice."}}
    report = await scripted.verify(prose, STEPS.replace('"3"', '"3 to 6"'), source=source)
    statuses = ["background", *["implemented"] * 3, "not_implemented", "by_tool", "background"]
    assert [(each.line, each.status) for each in report.clauses] == list(enumerate(statuses, 1))
    assert (report.ok, [each.kind for each in report.warnings], scripted.model.requests) == (True, ["obliges"], [])
    written = (scripted.engine.folder / "report.md").read_text()
    assert written.splitlines()[0].endswith("it passed: compiler, obligations; 1 of 7 clauses is NOT implemented")
    assert "| Phone the customer | **not implemented** | CANNOT BE EXPRESSED |" in written

    source["by_tool"]["5"] = "orders.find"
    assert alarms(scripted.engine.project(), prose, STEPS, source=source)[0] == ["no_tool"]


@pytest.mark.parametrize(
    ("steps", "rows"),
    [
        (STEPS, {"order.days is 31": 'answer: "late"', "order.days is 30": 'answer: "accepted"'}),
        (
            STEPS.replace("order.days > 30", '"!(order.days > 30)"'),
            {"order.days is 30": 'answer: "late"', "order.days is 31": 'answer: "accepted"'},
        ),
        (
            STEPS.partition('    - {clause: "2"')[0]
            + """    - {clause: "2, 3", end: "${order.days > 30 ? 'accepted' : 'late'}"}""",
            {"order.days is 31": "gives 'accepted'; \"accepted\"", "order.days is 30": "gives 'late'; \"late\""},
        ),
    ],
)
async def test_the_table_shows_what_real_runs_decide_beside_the_clause(scripted, steps, rows):
    report = await scripted.verify(RETURNS, steps)
    assert {", ".join(each.given): each.outcome for each in report.decisions} == rows
    row = rf"\| \(2\) If the order is over 30 days old.* \| {next(iter(rows))} \|"
    assert re.search(row, (scripted.engine.folder / "report.md").read_text())


def test_the_guides_examples_compile_and_the_first_follows_its_text():
    booking = {"days_away": "integer", "price_cents": "integer", "room": "string"}
    project = project_with(
        {
            "bookings.get": {"takes": {"code": "string"}, "gives": booking},
            "rooms.hold": {"effect": "undoable", "takes": {"room": "string"}, "gives": "string"},
            "cards.charge": {"effect": "final", "takes": {"cents": "integer"}, "gives": "string"},
            "printer.status": {"gives": {"ready": "boolean", "ink": "number"}},
            "printer.print": {"effect": "final", "takes": {"name": "string"}, "gives": "string"},
        }
    )
    [prose], specs = (re.findall(f"```{kind}\n(.*?)```", GUIDE, re.DOTALL) for kind in ("text", "yaml"))
    reviewer = Reviewer(project, project.settings.default_principal, clauses.split(prose), None)
    first, second = map(reviewer.check, specs)
    assert (first.errors, {each.layer for each in second.errors}) == ([], {"obligations"})
    assert [each for each in first.found if "nobody has the role" not in each.message] == []
    assert documents.load(specs[0], "invalid_spec").value["source"].keys() == {"by_tool", "set_aside"}


def test_init_writes_the_guide_and_keeps_one_that_exists(shell):
    shell("init", "new")
    (shell.folder / "AGENTS.md").write_text("Ours.")
    shell("init")
    written = [(shell.folder / name).read_text() for name in ("new/AGENTS.md", "AGENTS.md", "INTERLOCK.md")]
    assert written == [GUIDE, "Ours.", GUIDE]
