"""The SOP-Bench runner and its scoring, on a made-up domain. The real data is not needed."""

import json

import pytest
import yaml

from interlock.services.client import Client
from ops.bench.sop.domains import load_domains
from ops.bench.sop.rows import cells
from ops.bench.sop.run import main
from ops.bench.sop.scoring import Score, score
from ops.bench.sop.trials import build_project

MAPPING = """
parcels:
  key: parcel
  inputs: {parcel: string, depot: string}
  scored: [lane]
  tools:
    weigh: {returns: {grams: integer}}
"""
SPEC = """
version: 1
workflow: parcels
intent: {owner: tests, objective: Sort one parcel.}
inputs: {case: {}}
capabilities: [sop.weigh]
steps:
  - {id: scale, call: sop.weigh, with: {parcel: "${case.parcel}", depot: "${case.depot}"}}
  - if: scale.grams == 500
    then:
      - {id: ruling, ask: {role: supervisor, question: "Which lane?"}, schema: {type: string}}
      - end: {lane: "${ruling}"}
  - end: {lane: "${scale.grams > 500 ? 'heavy' : 'light'}"}
acceptance: {sorted: "output.lane != ''"}
"""
ROWS = """parcel,depot,grams,lane
light,north,10,light
heavy,north,900.0,Heavy
mislabelled,north,20,heavy
borderline,north,500,light
unweighed,north,,light
"""


def write_tools(folder, tools):
    folder.mkdir()
    declared = [
        {"toolSpec": {"name": name, "inputSchema": {"json": {"properties": arguments, "required": list(arguments)}}}}
        for name, arguments in tools.items()
    ]
    (folder / "toolspecs.json").write_text(json.dumps(declared))


@pytest.fixture
def bench(tmp_path):
    write_tools(
        tmp_path / "parcels",
        {"weigh": {"parcel": {"type": "string", "pattern": "^no row$"}, "depot": {"type": "string"}}},
    )
    (tmp_path / "specs").mkdir()
    (tmp_path / "domains.yaml").write_text(MAPPING)

    def run(spec=SPEC, rows=ROWS):
        (tmp_path / "specs/parcels.yaml").write_text(spec)
        (tmp_path / "parcels/test_set_with_outputs.csv").write_text(rows)
        return main([str(tmp_path), "--trials", "2"], tmp_path / "domains.yaml")

    return run


def test_counts_right_wrong_and_escalated(bench, capsys):
    assert bench() == 0
    printed = capsys.readouterr()
    assert "pass^2" in printed.out
    assert "| parcels | 5 | 2 | 2 | 1 | 40.0% | 0 |" in printed.out
    assert "unweighed failed at scale" in printed.err


def test_a_tool_refuses_an_argument_that_is_not_the_rows(bench, capsys):
    assert bench(spec=SPEC.replace("${case.depot}", "south")) == 0
    printed = capsys.readouterr()
    assert "| parcels | 5 | 0 | 5 | 0 |" in printed.out
    assert "depot does not match the row" in printed.err


def test_a_spec_that_reads_a_label_does_not_compile(bench, capsys):
    assert bench(spec=SPEC.replace("scale.grams == 500", "scale.lane == 'light'")) == 1
    assert "lane" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("parcel,depot,grams,lane\n", "has no rows"),
        (ROWS.replace("grams", "ounces"), "has no column 'grams'"),
        (ROWS + "light,north,10,light\n", "repeats a value of 'parcel'"),
    ],
)
def test_bad_rows_are_refused(bench, capsys, rows, message):
    assert bench(rows=rows) == 1
    assert message in capsys.readouterr().err


def test_a_row_passes_only_if_every_trial_is_right():
    trials = [["right", "right", "failed", "escalated"], ["right", "wrong", "right", "escalated"]]
    assert score(trials) == Score(rows=4, right=2, wrong=1, escalated=1, always_right=1, unstable=2)


def test_cells_hold_text_json_literals_and_blanks():
    row = {"text": "007", "json": '{"a": true}', "literal": "['x']", "flag": "False", "blank": ""}
    shapes = {"text": "string", "json": {"a": "boolean"}, "literal": ["string"], "flag": "boolean", "blank": "number?"}
    assert cells(row, shapes) == {"text": "007", "json": {"a": True}, "literal": ["x"], "flag": False, "blank": None}


def tool_steps(value):
    if isinstance(value, dict) and (tool := value.get("call") or value.get("effect")):
        yield tool.removeprefix("sop."), value["with"]
    elif isinstance(value, dict | list):
        for child in value.values() if isinstance(value, dict) else value:
            yield from tool_steps(child)


@pytest.mark.parametrize("name", load_domains())
async def test_each_spec_compiles_against_the_mapping(name, tmp_path):
    """Upstream's argument lists are not in the repository, so they are inferred from the spec."""
    domain = load_domains()[name]

    def argument(column):
        shape = domain.visible.get(column, "boolean")
        return {"type": "array" if isinstance(shape, list) else shape}

    steps = tool_steps(yaml.safe_load(domain.spec.read_text())["steps"])
    write_tools(tmp_path / name, {tool: {column: argument(column) for column in given} for tool, given in steps})
    async with Client(build_project(tmp_path, domain, [])) as client:
        assert (await client.check(domain.spec)).diagnostics == ()
