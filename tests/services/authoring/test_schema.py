import json
import shutil
from contextlib import nullcontext
from pathlib import Path

import jsonschema_rs
import pytest
from pydantic import ValidationError

from interlock.contracts import documents
from interlock.contracts.scenarios import ScenarioFile
from interlock.services.authoring.json_schemas import SCHEMAS, json_schema
from interlock.services.client.specs import compile_in
from tests.support.engine import spec
from tests.support.servers import ROOT


def load(path):
    return documents.load(path.read_text(), "invalid_spec").value


def problems(name, value):
    return [error.message for error in jsonschema_rs.Draft202012Validator(json_schema(name)).iter_errors(value)]


SETTINGS = sorted(ROOT.glob("examples/*/interlock.yaml"))
SPECS = [path for path in sorted(ROOT.glob("examples/*/*.yaml")) if "\nintent:" in path.read_text()]


@pytest.mark.parametrize("name", SCHEMAS)
def test_each_is_a_sound_schema(name):
    jsonschema_rs.meta.validate(json_schema(name))
    assert problems(name, 7)


def test_the_examples_validate():
    assert {path.parent for path in SPECS} >= {path.parent for path in SETTINGS} != set()
    for path in (*SPECS, *SETTINGS, Path(__file__).with_name("test_graph_every_step.yaml")):
        assert problems("settings" if path in SETTINGS else "spec", load(path)) == [], path


@pytest.mark.parametrize(
    ("name", "file", "right", "wrong"),
    [
        ("spec", "refund.yaml", "acceptance:", "acceptence:"),
        ("spec", "refund.yaml", "classification:", "clasification:"),
        ("spec", "refund.yaml", "rollback:", "rolback:"),
        ("spec", "refund.yaml", "then:", "than:"),
        ("spec", "refund.yaml", "transient_tool_error:", "transient_error:"),
        ("spec", "refund.yaml", "transient_tool_error: escalate", "transient_tool_error: ignore"),
        ("settings", "interlock.yaml", "approvers:", "aprovers:"),
    ],
)
def test_a_misspelling_does_not_validate(name, file, right, wrong):
    text = (ROOT / "examples/refund" / file).read_text()
    assert problems(name, documents.load(text.replace(right, wrong), "invalid_spec").value)


PAY = "id: p, effect: pay, key: k, rollback: none, approval"
BLOCK = "try: [{wait: {for: 1h}}]"


@pytest.mark.parametrize(
    ("step", "is_valid"),
    [
        ("id: s, workflow: inner, with: {}, labels: {n: '${self}'}", True),
        ("workflow: inner", False),
        ("id: s, workflow: inner, timeout: 1h", False),
        ("id: s, workflow: inner, retry: {attempts: 2}", False),
        ("parallel: {a: [{id: s, set: 1}], b: []}", True),
        ("parallel: {}", False),
        ("parallel: [[{id: s, set: 1}]]", False),
        ("parallel: {a: [{id: s, set: 1}]}, labels: {n: 1}", False),
        (f"{BLOCK}, interrupt: {{signal: [a, b], about: x, after: 1d}}", True),
        (f"{BLOCK}, interrupt: {{}}", False),
        (f"{BLOCK}, interrupt: {{after: 1d, about: x}}", False),
        (f"{BLOCK}, interrupt: {{after: 5}}", False),
        (f"{BLOCK}, catch: []", False),
        ("id: s, wait: {signal: [a, b], about: x, for: null}", True),
        ("wait: {until: '${run.started_at}'}", True),
        ("wait: {}", False),
        ("wait: {signal: []}", False),
        ("wait: {for: 1h, signal: a}", False),
        ("wait: {for: 1h, about: x}", False),
        (f"{PAY}: {{role: a, remind: 1d, escalate: {{after: 2d, role: b}}, title: t}}", True),
        (f"{PAY}: {{amend: {{amount: self > 0}}}}", True),
        (f"{PAY}: {{title: t, remind: 1d}}", False),
        (f"{PAY}: {{show: 1}}", False),
        (f"{PAY}: {{role: a, escalate: {{after: 2d}}}}", False),
        ("id: s, ask: {role: a, question: q, title: t, remind: 1d}", True),
        ("id: s, ask: {role: a, question: q, amend: {}}", False),
    ],
)
async def test_the_schema_and_the_compiler_agree(engine, step, is_valid):
    @engine.tools.effect("pay")
    def pay(amount: int = 1) -> int:
        return amount

    engine.settings["policy"] = [*engine.settings["policy"], {"name": "r", "require_approval": "pay", "approvers": "a"}]
    engine.define("inner", "- end: 1")
    source = spec(f"[{{{step}}}, end: 1]")
    compiles = compile_in(engine.project(), json.dumps(source), "bot").ir is not None
    assert (compiles, problems("spec", source) == []) == (is_valid, is_valid)


@pytest.mark.parametrize(
    ("scenario", "is_valid"),
    [
        ("tools: {a: {returns: 1}, b: [{error: tool_error}]}, expect: {effects: [a, {step: b}], labels: {n: 1}}", True),
        ("people: {a: approve, b: [{amend: {n: 1}, by: ann}, {approve: [ann, bob], after: 1d}]}", True),
        ("interrupts: {a: timeout, b: [never, {signal: cancel, late: true}]}, now: 2026-03-01", True),
        ("people: {a: aprove}", False),
        ("interrupts: {a: cancel}", False),
        ("interrupts: {a: {value: 1}}", False),
    ],
)
def test_the_schema_of_scenarios_knows_their_short_forms(scenario, is_valid):
    value = documents.load_value(f"scenarios: [{{name: one, {scenario}}}]", "invalid_input")
    assert (problems("scenarios", value) == []) == is_valid
    with nullcontext() if is_valid else pytest.raises(ValidationError):
        ScenarioFile.model_validate(value)


@pytest.mark.parametrize("name", ["spec", "settings"])
def test_the_defaults_that_an_editor_inserts_are_valid(name):
    schema = json_schema(name)
    for definition in (schema, *schema["$defs"].values()):
        for key, field in definition.get("properties", {}).items():
            if "default" in field:
                assert jsonschema_rs.is_valid(field | {"$defs": schema["$defs"]}, field["default"]), key


def test_the_main_keys_are_described():
    schema = json_schema("spec")
    for definition in (schema, schema["$defs"]["Intent"], schema["$defs"]["EffectStep"]):
        assert [key for key in definition["required"] if "description" not in definition["properties"][key]] == []


def test_a_real_ir_and_real_envelopes_validate(shell):
    shutil.copytree(ROOT / "examples/starter", shell.folder, dirs_exist_ok=True)
    ir = shell.json("lower", "workflow.yaml")
    assert problems("ir", ir) == []
    assert problems("ir", ir | {"nodes": [{"kind": "group"}]})
    shell("run", "workflow.yaml", "--input", "input.json", "--id", "one")
    lines = [json.loads(line) for line in shell("journal", "one").out.splitlines()]
    assert {"record", "ledger"} <= {line["kind"] for line in lines}
    envelopes = [line["envelope"] for line in lines if "envelope" in line]
    assert [problem for envelope in envelopes for problem in problems("envelope", envelope)] == []
    assert problems("envelope", envelopes[0] | {"events": [{"type": "unheard_of"}]})


def test_the_command_needs_no_project(shell):
    assert json.loads(shell("schema", "spec").out) == json_schema("spec")
    error = shell.json("schema", "setings", status=2)["error"]
    assert error["code"] == "invalid_request" and "did you mean 'settings'?" in error["message"]
