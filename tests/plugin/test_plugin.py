"""The pytest plugin, in sessions of its own."""

import os
import tomllib

import pytest

from interlock.services.cli.examples import copy_example
from tests.support.servers import ROOT

pytest_plugins = "pytester"

LOW = "workflow.scenarios.yaml::a low shelf is topped up"


@pytest.fixture
def session(pytester, monkeypatch):
    """Runs pytest with only the plugins that are named, whether or not this one is installed."""
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    monkeypatch.setenv("PYTHONPATH", str(ROOT), prepend=os.pathsep)
    return lambda *arguments: pytester.runpytest_subprocess("-p", "pytest_interlock", "-W", "error", *arguments)


def edit(file, old, new):
    assert old in file.read_text()
    file.write_text(file.read_text().replace(old, new))


def test_each_scenario_is_a_test_and_each_fault_is_a_located_failure(pytester, session):
    for name in ("good", "wrong", "broken", "typo", "unparsed"):
        copy_example("starter", pytester.mkdir(name))
    edit(pytester.path / "wrong/workflow.scenarios.yaml", "count: 50", "count: 49")
    edit(pytester.path / "broken/workflow.yaml", "stock.count >=", "stock.cuont >=")
    edit(pytester.path / "typo/workflow.scenarios.yaml", "stock.get", "stock.gte")
    edit(pytester.path / "unparsed/workflow.scenarios.yaml", "{item: bolts}", "{item: bolts")
    (pytester.path / "good/renamed.scenarios.yaml").write_text("scenarios: [{name: a}]")
    (pytester.path / "good/workflow.scenarios.empty.yaml").write_text("scenarios: []")
    result = session()
    result.assert_outcomes(passed=3, failed=8)
    for lines in (
        ['effects: expected [[]], got [[]"order"]', "wrong/workflow.scenarios.yaml:10: a full shelf is left alone"],
        ["*--> broken/workflow.yaml:13:*", "*did you mean 'count'*", "broken/workflow.scenarios.yaml:10: a full*"],
        ["*the spec has nothing called 'stock.gte'", "*--> typo/workflow.scenarios.yaml:6:7*"],
        ["*this is not valid YAML*", "*--> unparsed/workflow.scenarios.yaml:*"],
        ["*there is no spec called renamed in good/*"],
        ["the file has no scenarios"],
    ):
        result.stdout.fnmatch_lines(lines)
    result.stdout.no_fnmatch_line("*.py:*")


def test_scenarios_apart_from_their_spec_are_selected_and_spread_over_workers(pytester, session):
    copy_example("starter", pytester.mkdir("app"))
    scenarios = (pytester.path / "app/workflow.scenarios.yaml").rename(
        pytester.mkdir("tests") / "workflow.scenarios.yml"
    )
    scenarios.write_text(scenarios.read_text() + scenarios.read_text().partition("scenarios:\n")[2], encoding="utf-16")
    pytester.makeini("[pytest]\ninterlock_config = app/interlock.yaml")
    result = session("-p", "xdist.plugin", "-n", "2", "-v", "-k", "topped", "-m", "interlock", "--strict-markers")
    result.assert_outcomes(passed=2)
    result.stdout.fnmatch_lines(["*PASSED tests/workflow.scenarios.yml::a low shelf is topped up (2)*"])


def test_once_installed_it_leaves_other_projects_and_files_alone(pytester, monkeypatch):
    [(name, module)] = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["entry-points"][
        "pytest11"
    ].items()
    installed = pytester.mkdir("site") / "trial-1.dist-info"
    installed.mkdir()
    (installed / "METADATA").write_text("Name: trial\nVersion: 1\n")
    (installed / "entry_points.txt").write_text(f"[pytest11]\n{name} = {module}\n")
    monkeypatch.setenv("PYTEST_ADDOPTS", "-p no:langsmith_plugin -p no:hypothesispytest")  # These are slow to load.
    monkeypatch.setenv("PYTHONPATH", f"{installed.parent}{os.pathsep}{ROOT}", prepend=os.pathsep)
    copy_example("starter", pytester.mkdir("app"))
    (pytester.path / "app/load.scenarios.yaml").write_text("config: {}\nscenarios: [{name: browse}]")
    (pytester.path / "other.scenarios.yaml").write_text("scenarios: [{name: browse}]")
    check = "import sys\ndef test_imports():\n    assert not [each for each in sys.modules if each.startswith({})]"
    pytester.makepyfile(
        test_deselected=check.format(("interlock.services", "interlock.journal")),
        **{"plain/test_unused": check.format(("interlock", "yaml"))},
    )
    pytester.runpytest_subprocess("-m", "not interlock", "--ignore=plain").assert_outcomes(passed=1, deselected=2)
    pytester.runpytest_subprocess("plain").assert_outcomes(passed=1)


FIXTURE_TESTS = """
import dataclasses, datetime, decimal, json
import pytest
from interlock.contracts import NotApplied, TransientError

SHELF = {"stock.get": {"count": 1, "target": 3}}


@dataclasses.dataclass
class Stock:
    count: int
    target: int


@pytest.mark.asyncio
async def test_async(dry_run):
    assert dry_run("workflow", {"item": "a"}, returns={"stock": Stock(1, 3)}).output == {"ordered": 2}
    assert (await dry_run("workflow", {"item": "a"}, returns=SHELF)).path == ["stock", "order"]


def test_functions_and_errors(dry_run):
    replies, asked = [TransientError(), Stock(1, 3)], []
    run = dry_run("workflow", {"item": "a"}, returns={"stock": lambda item: asked.append(item) or replies.pop(0)})
    assert (asked, run.effects[0].key) == (["a", "a"], "restock:a:1")
    assert dry_run("workflow", {"item": "a"}, returns=SHELF | {"order": NotApplied}).error.code == "tool_error"
    assert dry_run("workflow", {"item": "a"}, returns=SHELF | {"order": TimeoutError()}).error.code == "effect_unknown"
    assert dry_run("workflow", {"item": "a"}, principal="manager").error.code == "policy_denied"


def test_python_values(dry_run, tmp_path):
    (tmp_path / "w.json").write_text(json.dumps({
        "version": 1, "workflow": "w", "intent": {"owner": "a", "objective": "Echo."},
        "inputs": {"sum": {"schema": {"type": "string", "format": "decimal"}}, "day": {"schema": {"type": "string"}}},
        "capabilities": ["orders.place"], "acceptance": {"ends": "output != null"},
        "steps": [
            {"id": "o", "effect": "orders.place", "with": {"item": "a", "quantity": 1}, "key": "k", "rollback": "none"},
            {"end": ["${sum}", "${day}", "${o.item}"]},
        ],
    }))
    run = dry_run(
        tmp_path / "w.json",
        {"sum": decimal.Decimal("9.50"), "day": datetime.date(2026, 1, 2)},
        returns={"o": {"key": "k", "item": "${1 + 1}", "quantity": 1}},
        now=datetime.datetime(2030, 1, 1, tzinfo=datetime.UTC),
    )
    assert (run.output, run.run.submitted_at[:4]) == (["9.50", "2026-01-02", "${1 + 1}"], "2030")


def test_mistakes(dry_run):
    for options, words in [
        ({}, "no reply for stock.get"),
        ({"returns": {"stock.gte": 1}}, "did you mean 'stock.get'"),
        ({"returns": SHELF, "tools": SHELF}, "in both"),
        ({"returns": {"stock": test_async}}, "is async"),
        ({"returns": SHELF, "interrupts": {"order": "timeout"}}, "interrupt"),
        ({"people": {"order": "aprove"}}, "a person cannot 'aprove'"),
    ]:
        with pytest.raises(pytest.fail.Exception, match=words):
            dry_run("workflow.yaml", {"item": "a"}, **options)
    with pytest.raises(ZeroDivisionError):
        dry_run("workflow.yaml", {"item": "a"}, returns={"stock": lambda item: 1 / 0})
"""


def test_the_fixture_and_the_manuals_example(pytester, session):
    copy_example("starter", pytester.path)
    example = (ROOT / "docs/how-to/testing.md").read_text().split("```python\n")[1].split("```")[0]
    pytester.makepyfile(**{"tests/test_manual": example, "tests/test_fixture": FIXTURE_TESTS})
    options = ("-p", "pytest_asyncio.plugin", "-o", "asyncio_default_fixture_loop_scope=function")
    session(*options, "tests", LOW).assert_outcomes(passed=7)
    assert not {"orders.jsonl", ".interlock"} & {each.name for each in pytester.path.iterdir()}
