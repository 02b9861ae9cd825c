import json
import shutil
from pathlib import Path

import jsonschema_rs
import pytest

from interlock.contracts import documents
from interlock.services.authoring.json_schemas import SCHEMAS, json_schema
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
