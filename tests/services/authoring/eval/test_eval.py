"""`interlock eval`, and case files as people save them."""

import json

import pytest

from interlock.contracts.errors import InterlockError
from interlock.services.authoring.eval.evaluation import Evaluation
from interlock.services.cli.examples import copy_example
from interlock.services.project import Project
from tests.support.bank import Bank
from tests.support.engine import spec

CLEAN = "id,trip.city,trip.budget,expect.status\nfirst,Málaga,90000,booked\nsecond,Oslo,5,over_budget\n"


@pytest.fixture
def read(tmp_path):
    copy_example("travel", tmp_path)
    evaluation = Evaluation(Project.load(tmp_path), tmp_path / "travel.yaml", None, "skip")

    def cases(content):
        (tmp_path / "cases").write_bytes(content if isinstance(content, bytes) else content.encode())
        return [(case.name, case.inputs, case.labels) for case in evaluation.read(tmp_path / "cases").cases]

    return cases


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        CLEAN.encode("utf-8-sig"),
        '# Trips\n{"id": "first", "trip": {"city": "Málaga", "budget": 90000}, "status": "booked"}\n// more\n'
        '{"id": "second", "trip": {"city": "Oslo", "budget": 5}, "status": "over_budget"}',
        CLEAN.replace("90000", '"90,000.00"'),
        f"```csv\n{CLEAN}```\n",
        CLEAN.replace("90000", "90\xa0000"),
        CLEAN.replace(",", "\t").encode("utf-16"),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace(",", ";").replace("expect.status", "expect.status;notes, if any"),
        "Trip\n" + CLEAN,
        "sep=;\n" + CLEAN.replace(",", ";"),
        "Trips, as labelled in March\n\n" + CLEAN.replace("\n", "\n,,,\n\n"),
        CLEAN.replace("id,trip.city,trip.budget,expect.status", "ID, Trip.City ,TRIP.BUDGET,Expected Status"),
        CLEAN.replace("expect.status", "status,notes"),
        '{"id": "first", "inputs": {"trip": {"city": "Málaga", "budget": 90000}}, "expect": {"status": "booked"}}\n\n'
        '{"id": "second", "trip": {"city": "Oslo", "budget": 5}, "status": "over_budget"}',
    ],
)
def test_each_way_of_saving_gives_the_same_cases(read, content):
    assert read(content) == [
        ("first", {"trip": {"city": "Málaga", "budget": 90000}}, {("status",): "booked"}),
        ("second", {"trip": {"city": "Oslo", "budget": 5}}, {("status",): "over_budget"}),
    ]


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (CLEAN.encode("latin-1"), "not UTF-8"),
        (CLEAN.replace("90000", '"90,000"'), "line 2: trip.budget is 90,000, which may be thousands or decimals"),
        (CLEAN.replace("90000", "90,000"), "line 2 has more cells than the header"),
        (CLEAN.replace(",5,", ",five,"), "line 3: trip.budget must be a plain number"),
        (CLEAN.replace(",5,", ",,"), 'line 3: trip: "budget" is a required property'),
        (CLEAN.replace("booked", ""), "line 2: the case has no label"),
        (CLEAN.replace("expect.status", "expect.staus"), "did you mean 'status'"),
        (CLEAN.replace("id,", "Trip.City,"), "two columns are both inputs.trip.city"),
        (CLEAN.replace("Oslo", '"Oslo'), "not valid CSV"),
        (CLEAN.split("\n")[0], "no cases"),
        ('Trips\n{"trip": {"city": "a", "budget": 1}, "status": "x"}', "the JSON starts on line 2"),
        ('trip.city,trip.budget,cost\nOslo,5,"1,500"', "line 2: the label cost is 1,500, which may be thousands"),
        ("trip.city;trip.budget;cost\nOslo;5;1.500", "line 2: the label cost is 1.500, which may be thousands"),
        ("trip.city,trip.budget,cost\nOslo,5,$37500", "line 2: the label cost must be a plain number"),
        ('{"trip": {"city": "a", "budget": 1}, "cost": "15"}', "the label cost is text"),
        (CLEAN + "Total,,90005,booked\n", "line 4 holds the totals"),
        ("id,trip.city,notes;trip.budget;status\n", "line 1 could be split at ',' or ';'"),
        ("a,b\n1,2\n", "no row is a header"),
        ('{"trip": {"city": "a", "budget": 1}, "status": "x"}\n{"trip": ', "line 2"),
    ],
)
def test_a_file_that_is_wrong_or_ambiguous_is_refused_with_the_cause(read, content, words):
    with pytest.raises(InterlockError) as refusal:
        read(content)
    assert words in refusal.value.message


def test_effects_are_applied_only_when_told_to(shell):
    copy_example("travel", shell.folder)
    command = ("eval", "travel.yaml", "cases.csv")
    assert "--apply-effects" in shell(*command, status=2).err
    assert shell.json(*command, "--skip-effects")["right"] == 3
    assert not (shell.folder / ".interlock").exists()
    assert shell.json(*command, "--apply-effects")["right"] == 3
    assert len(list((shell.folder / ".interlock/bookings").iterdir())) == 6


def test_grades_and_pass_k(shell):
    copy_example("starter", shell.folder)
    tools = shell.folder / "tools.py"
    flaky = "    if item == 'flaky':\n        return Stock(count=0, target=TURNS.pop())\n    if item not in"
    tools.write_text(tools.read_text().replace("    if item not in", flaky) + "\nTURNS = [1, 1, 2]\n")
    rows = [("bolts", 30), ("flaky", 1), ("washers", 9), ("nuts", 490), ("nails", 0)]
    (shell.folder / "cases.jsonl").write_text("\n".join(json.dumps({"item": item, "ordered": n}) for item, n in rows))
    report = shell.json("eval", "workflow.yaml", "cases.jsonl", "--skip-effects", "--repeat", "3", status=1)
    assert [report[key] for key in ("right", "wrong", "escalated", "failed", "pass_k")] == [5, 4, 3, 3, 0.2]
    assert report["results"][6]["detail"] == "ordered: expected 9, got 0"


@pytest.mark.parametrize(
    ("schema", "value", "label", "grade"),
    [
        ({"type": "number"}, "1500", "1 500", "right"),
        ({"type": "number"}, "1500.5", "1,500.50", "right"),
        ({"type": "number"}, "1.5", "1,5", "right"),
        ({"type": "number"}, "1.5", "1500", "wrong"),
        ({"type": "string"}, "1,500", "1,500", "right"),
        ({"type": "string"}, "1.10", "1.1", "wrong"),
        ({"type": "string", "format": "decimal"}, "1500.00", "1500", "right"),
        ({"type": "string", "format": "decimal"}, "1.500", "1,500", "thousands or decimals"),
        ({"type": "boolean"}, "true", "maybe", "true or false"),
        ({}, "1.5", "1,500", "thousands or decimals"),
        ({}, "37500", "$37500", "plain number"),
        ({}, "3", "unknown", "wrong"),
    ],
)
async def test_a_label_is_read_as_an_input_is(engine, schema, value, label, grade):
    document = spec('[end: {total: "${given}"}]', inputs={"given": {"schema": schema}})
    (engine.folder / "w.yaml").write_text(json.dumps(document))
    (engine.folder / "cases.csv").write_text(f'given,total\n"{value}","{label}"\n')
    evaluation = Evaluation(engine.project(), engine.folder / "w.yaml", None, "refuse")
    try:
        report = await evaluation.run(evaluation.read(engine.folder / "cases.csv"), 1, 1, lambda result: None)
    except InterlockError as error:
        assert grade in error.message
    else:
        assert report.results[0].grade == grade


async def test_a_called_workflow_s_effect_is_refused_or_skipped(engine):
    bank = Bank(engine.tools)
    paying = '[{id: p, effect: pay, with: {to: a, amount: "${n}"}, key: k, rollback: tool}, end: "${n * 2}"]'
    engine.define("payer", paying, inputs={"n": {}})
    steps = '[{parallel: {a: [{id: sub, workflow: payer, with: {n: "${given}"}}]}}, end: {total: "${sub}"}]'
    document = spec(steps, inputs={"given": {"schema": {"type": "integer"}}}, capabilities=["pay"])
    (engine.folder / "w.yaml").write_text(json.dumps(document))
    (engine.folder / "cases.csv").write_text("given,total\n2,4\n2,5\n")
    with pytest.raises(InterlockError, match="real effects"):
        Evaluation(engine.project(), engine.folder / "w.yaml", None, "refuse")
    evaluation = Evaluation(engine.project(), engine.folder / "w.yaml", None, "skip")
    report = await evaluation.run(evaluation.read(engine.folder / "cases.csv"), 1, 1, lambda result: None)
    assert ([each.grade for each in report.results], bank.calls) == (["right", "wrong"], 0)


def test_an_empty_settings_file_is_named(tmp_path, caplog):
    (tmp_path / "interlock.yaml").write_text("# nothing yet\n")
    assert Project.load(tmp_path).tools == {}
    assert "interlock.yaml is empty" in caplog.text
