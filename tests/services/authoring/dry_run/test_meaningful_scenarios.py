"""Generated scenarios have valid values, reach every outcome, and make effects and undos fail."""

import json
import re

import pytest

from interlock.services.authoring.dry_run import conditions
from interlock.services.authoring.dry_run.patterns import matching
from interlock.services.authoring.dry_run.scenario_files import NOTHING_SUCCEEDS, DryRuns
from interlock.services.project import Project
from tests.support.engine import spec
from tests.support.servers import ROOT


async def generate(engine, steps, **schemas):
    inputs = {name: {"schema": each} for name, each in schemas.items()}
    (file := engine.folder / "w.json").write_text(json.dumps(spec(steps, inputs=inputs)))
    runs = DryRuns(engine.project(), file, "bot")
    await runs.generate([], 200, lambda: None)
    return await runs.run(runs.files(), lambda verdict: None), runs.read(runs.files()[0])


async def of_example(name, trials):
    runs = DryRuns(Project.load((ROOT / "examples" / name).parent), ROOT / "examples" / name, None)
    return [scenario for scenario, _ in (await runs.search([], trials, lambda: None))[0]]


async def test_the_arms_of_a_choice_are_branches_and_swapping_them_fails(engine):
    steps = """- end: "${price > '9.50' ? (rush ? 'air' : 'rail') : 'post'}" """
    report, scenarios = await generate(
        engine, steps, price={"type": "string", "format": "decimal"}, rush={"type": "boolean"}
    )
    assert (report.coverage.covered, report.coverage.total) == (4, 4)
    assert {each.expect.output for each in scenarios} == {"air", "rail", "post"}
    file = engine.folder / "w.json"
    file.write_text(file.read_text().replace("'air' : 'rail'", "'rail' : 'air'"))
    runs = DryRuns(engine.project(), file, "bot")
    assert (await runs.run(runs.files(), lambda verdict: None)).failed >= 2


def test_the_parts_of_a_choice_are_found_among_maps_optionals_and_texts():
    source = "{'k': a.?b.orValue('?:') == 'é' ? f(c ? 1 : 2, 3) : d[?0].hasValue() ? {'x': 4} : l.map(i, i ? 5 : 6)}"
    assert [(each.condition, *each.arms) for each in conditions.choices_in(source)] == [
        ("a.?b.orValue('?:') == 'é'", "f(c ? 1 : 2, 3)", "d[?0].hasValue() ? {'x': 4} : l.map(i, i ? 5 : 6)"),
        ("c", "1", "2"),
        ("d[?0].hasValue()", "{'x': 4}", "l.map(i, i ? 5 : 6)"),
    ]


async def test_values_fit_their_schemas_patterns_and_conversions_and_each_outcome_of_a_table_is_reached(engine):
    steps = """
        - {if: "!mail.matches('^[a-z]+@[a-z]+$') || int(size) < 1", then: [end: invalid]}
        - end: "${{'slow': 'post', 'fast': 'van', 'now': 'bike'}[speed]}"
    """
    text = {"type": "string"}
    schemas = {"speed": {"enum": ["slow", "fast", "now"]}, "code": text | {"pattern": r"^P_\d{5}$"}}
    _, scenarios = await generate(engine, steps, mail=text, size=text, **schemas)
    assert {each.expect.output for each in scenarios} == {"invalid", "post", "van", "bike"}
    assert all(re.fullmatch(r"P_\d{5}", each.inputs["code"]) for each in scenarios)


@pytest.mark.parametrize("pattern", [r"\p{Greek}", "((((a{99}){99}){99}){99})", "("])
def test_a_pattern_that_is_foreign_or_huge_gives_no_text(pattern):
    assert matching(pattern) == []


async def test_each_part_of_a_long_condition_decides_in_some_scenario(engine):
    names = "abcdefgh"
    steps = f"[{{if: {' && '.join(f'{each} > 100' for each in names)}, then: [end: pass]}}, end: stop]"
    _, scenarios = await generate(engine, steps, **{each: {"type": "integer"} for each in names})
    low = {"".join(name for name, value in each.inputs.items() if value <= 100) for each in scenarios}
    assert low >= {"", *names}


async def test_a_set_in_which_nothing_succeeds_says_so(engine):
    report, _ = await generate(engine, "- fail: Always.")
    assert (report.passed, report.warning) == (1, NOTHING_SUCCEEDS)


async def test_effects_and_undos_fail():
    scenarios = await of_example("travel/travel.yaml", 80)
    failing = {name for each in scenarios for name, reply in each["tools"].items() if "error" in reply}
    assert failing >= {"flight", "hotel", "car", "flight~undo"}


async def test_a_threshold_behind_checks_that_tie_values_together_is_found():
    scenarios = await of_example("payables/invoice.yaml", 80)
    paid = [float(each["expect"]["output"].get("amount", 0)) for each in scenarios if "output" in each["expect"]]
    assert any(9999.99 <= each <= 10_000 for each in paid) and any(10_000 < each <= 10_000.01 for each in paid)


async def test_a_models_calls_are_made_up():
    scenarios = await of_example("ops/assistant.yaml", 50)
    applied = {effect["step"].rpartition(".")[2] for each in scenarios for effect in each["expect"]["effects"]}
    assert applied == {"ops_restart", "ops_scale"}
