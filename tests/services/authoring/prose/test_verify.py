"""`compile --verify` with no model: the obligations, the verdict and the table of decisions."""

import json
import re
import unicodedata

import pytest

from interlock.contracts import documents
from interlock.contracts.settings import Settings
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
    assert written.splitlines()[0].endswith(
        "it passed: compiler, obligations; 1 of 7 clauses is NOT implemented; 1 warning to read"
    )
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


CLAIMS = """1. Look up the claim. If it was lost more than thirty days ago, answer "périmé".
2. It is "small" where:
(a) it is under €1 500,00.
3. Book a van, and reserve the money.
4. Pay it. A supervisor must approve this. Never pay twice.
5. If that fails, release the reserve, cancel the van and answer "unpaid". Otherwise answer "paid".
"""
APPROVAL, UNDO = ", approval: {role: supervisor}", "{undo: [van, reserve]}, "
SETTLE = f"""
    - {{clause: "1", id: claim, call: claims.get}}
    - {{clause: "1", if: "now() > timestamp(claim.lost) + duration('30d')", then: [end: périmé]}}
    - {{clause: it is under, if: claim.euros < 1500, then: [end: small]}}
    - {{clause: "3", id: van, effect: vans.book, key: v, rollback: tool}}
    - {{clause: "3", id: reserve, effect: ledger.reserve, key: r, rollback: tool}}
    - clause: "5"
      try: [{{clause: "4", id: pay, effect: bank.pay, key: p, rollback: none{APPROVAL}}}]
      catch: [then: [{UNDO}end: unpaid]]
    - {{clause: "5", end: paid}}
"""


def claims_project(*rules):
    tools = {name: {"effect": "undoable", "gives": "string"} for name in ("vans.book", "ledger.reserve")}
    tools["bank.pay"] = {"effect": "final", "gives": "string"}
    project = project_with(tools | {"claims.get": {"gives": {"lost": "string", "euros": "integer"}}})
    people = {"bot": {"roles": ["desk"]}, "boss": {"roles": ["supervisor"]}}
    project.settings = Settings.model_validate({"principals": people, "policy": [{"name": "a", "allow": "*"}, *rules]})
    return project


@pytest.mark.parametrize(
    ("changes", "errors", "warnings"),
    [
        ({}, [], []),
        ({UNDO: ""}, ["undo_missing"], []),
        ({"[van, reserve]": "[reserve]"}, [], ["undo_missing"]),
        ({APPROVAL: ""}, ["approval_missing"], []),
        ({"role: supervisor": "role: desk"}, [], ["role_differs"]),
        ({"30d": "720h"}, [], []),
        ({"30d": "30h"}, ["number_missing"], ["number_invented"]),
        ({"30d": "31d", "now() >": "now() >="}, [], ["number_missing", "number_invented"]),
        ({"end: périmé": "end: X", "end: small": "end: périmé", "X": "small"}, ["outcome_swapped"] * 2, []),
    ],
)
def test_careless_edits_of_a_faithful_spec(changes, errors, warnings):
    steps = SETTLE
    for old, new in changes.items():
        steps = steps.replace(old, new)
    assert alarms(claims_project(), unicodedata.normalize("NFD", CLAIMS), steps) == (errors, warnings)


def test_policy_may_ask_for_the_approval_and_cancelling_may_be_a_change_of_its_own():
    rule = {"name": "b", "require_approval": "bank.*", "approvers": "supervisor"}
    assert alarms(claims_project(rule), CLAIMS, SETTLE.replace(APPROVAL, "")) == ([], [])
    by_effect = SETTLE.replace(UNDO, "{id: back, effect: vans.book, key: b, rollback: tool}, ")
    assert alarms(claims_project(), CLAIMS, by_effect) == ([], [])


async def test_the_table_shows_amounts_and_each_comparison_that_decides(scripted, engine):
    @engine.tools.effect("bank.pay")
    def pay(cents: int, note: str) -> None: ...

    steps = """
        - {clause: "1", if: x < 10 || x > 50, then: [end: no way]}
        - {clause: "1", id: pay, effect: bank.pay, with: {cents: "${x}", note: hi}, key: k, rollback: none}
        - {clause: "1", end: paid}
    """
    report = await scripted.verify("1. Pay 10 to 50.", steps, inputs={"x": {"schema": {"type": "integer"}}})
    assert {each.given[0]: each.outcome for each in report.decisions} == {
        "x is 9": '"no way"',
        "x is 51": '"no way"',
        "x is 10": 'bank.pay (cents 10); "paid"',
        "x is 50": 'bank.pay (cents 50); "paid"',
    }


@pytest.mark.parametrize(
    ("kind", "condition", "edges"),
    [
        ("date", "now() - timestamp(x.at) > duration('30d')", {"2025-12-01", "2025-12-02"}),
        ("date", "x.at >= '2025-06-01'", {"2025-06-01", "2025-05-31"}),
        ("date-time", "timestamp(x.at) + duration('48h') < now()", {"2025-12-29T23:59:59Z", "2025-12-30T00:00:00Z"}),
        ("duration", "x.at <= duration('90m')", {"PT1H30M", "PT1H30M1S"}),
    ],
)
async def test_a_limit_in_time_is_tried_at_its_edge_and_every_value_keeps_its_format(scripted, kind, condition, edges):
    formats = {"at": kind, "amount": "decimal"}
    fields = {name: {"type": "string", "format": each} for name, each in formats.items()}
    steps = [{"clause": "1", "if": each, "then": [{"end": each}]} for each in (condition, "x.amount > 5")]
    inputs = {"x": {"schema": {"type": "object", "properties": fields, "required": [*fields]}}}
    reviewer = Reviewer(scripted.engine.project(), "bot", clauses.split("1. Decide."), None)
    review = reviewer.check(json.dumps(spec(json.dumps([*steps, {"clause": "1", "end": "no"}]), inputs=inputs)))
    await reviewer.run(review, [], thorough=True)
    assert edges <= {scenario["inputs"]["x"]["at"] for scenario, _ in review.scenarios}
    assert [each for each in review.found if each.layer == "scenarios"] == []
