"""The schemas that each provider is sent, held to the rules that it documents."""

import json
from functools import cache
from pathlib import Path

import pytest

from interlock.contracts import documents, prompts
from interlock.contracts import ir as i
from interlock.contracts.json_schema import schemas
from interlock.contracts.prompts import Message, OfferedTool, Prompt
from interlock.services.authoring.prose import differential, drafting, judging
from interlock.services.check.compiler import compile_spec
from interlock.services.project import Project
from tests.support.provider_rules import answer_format, refusals
from tests.support.providers import hosted

pytestmark = pytest.mark.filterwarnings("error::UserWarning", "ignore:Model .* is deprecated")

FORMS = ["chat", "responses", "azure", "azure-responses", "anthropic", "gemini"]
EXAMPLES = Path(__file__).parents[4] / "examples"
TEXT = {"type": "string"}


def having(value, **more):
    return {"type": "object", "properties": {"a": value}, "required": ["a"], **more}


def nested(depth):
    return having(nested(depth - 1)) if depth else TEXT


def asking(schema, *tools):
    return Prompt("Answer.", (Message("user", "Go"),), 100, schema, tools)


# A schema, a value that it allows, and who can enforce it: OpenAI, Azure (z), Anthropic (c) and Gemini.
SCHEMAS = {
    "plain": (having(TEXT), {"a": "x"}, "ozcg"),
    "bounds": (
        having({"type": "array", "items": TEXT | {"pattern": "^(?!y)"}, "minItems": 2, "uniqueItems": True}),
        {"a": ["x", "z"]},
        "ozcg",
    ),
    "untyped enum": (having({"enum": ["x", "y"]}), {"a": "x"}, "ozcg"),
    "enum with null": (having({"enum": ["x", None]}), {"a": None}, "ozc"),
    "enum of objects": (having({"enum": [{"b": 1}]}), {"a": {"b": 1}}, ""),
    "constant": (having({"const": 3, "default": 3}), {"a": 3}, "ozcg"),
    "union": (having({"oneOf": [TEXT | {"format": "iri"}, {"type": "null"}]}), {"a": None}, "ozcg"),
    "reference": (having({"$ref": "#/$defs/b", "description": "B"}, **{"$defs": {"b": TEXT}}), {"a": "x"}, "ozcg"),
    "inner reference": (
        {"type": "object", "properties": {"a": TEXT, "b": {"$ref": "#/properties/a"}}, "required": ["a", "b"]},
        {"a": "x", "b": "y"},
        "",
    ),
    "untyped property": (having({"description": "Anything"}), {"a": [1]}, ""),
    "true": (having(True), {"a": 1}, ""),
    "bare array": (having({"type": "array"}), {"a": [1, "x"]}, ""),
    "tuple": (having({"type": "array", "prefixItems": [TEXT]}), {"a": ["x"]}, ""),
    "mapping": (having({"type": "object", "additionalProperties": TEXT}), {"a": {"k": "x"}}, "g"),
    "allOf": (having({"allOf": [TEXT, {"minLength": 1}]}), {"a": "x"}, ""),
    "if": (having(TEXT, **{"if": {"required": ["a"]}, "then": {"required": ["b"]}}), {"a": "x", "b": 1}, ""),
    "root anyOf": (having(TEXT, anyOf=[{"required": ["a"]}, {"required": ["b"]}]), {"a": "x", "b": 1}, ""),
    "required but not listed": (having(TEXT) | {"required": ["a", "b"]}, {"a": "x", "b": 1}, ""),
    "recursion": (having({"type": "array", "items": {"$ref": "#"}}), {"a": [{"a": []}]}, "oz"),
    "24 optional": ({"type": "object", "properties": {f"p{n}": TEXT for n in range(24)}}, {}, "cg"),
    "25 optional": ({"type": "object", "properties": {f"p{n}": TEXT for n in range(25)}}, {}, "g"),
    "17 unions": (
        {"type": "object", "properties": {f"p{n}": {"type": ["string", "null"]} for n in range(17)}},
        {},
        "g",
    ),
    "600 choices": (having({"enum": list(range(600))}), {"a": 599}, "ocg"),
    "6 deep": (nested(6), json.loads('{"a":' * 6 + '"x"' + "}" * 6), "ocg"),
}


@pytest.mark.parametrize("form", FORMS)
async def test_a_schema_is_enforced_where_the_rules_allow_and_still_lets_its_values_through(
    form, server, connect, monkeypatch
):
    consult = await connect(**hosted(form, server, monkeypatch))
    letter = {"chat": "o", "responses": "o", "anthropic": "c", "gemini": "g"}.get(form, "z")
    for name, (schema, value, enforcers) in SCHEMAS.items():
        await consult(asking(schema, OfferedTool("look", "Looks.", schema)))
        sent, is_enforced = answer_format(server.requests[-1]) or (None, False)
        assert (name, refusals(form, server.requests[-1]), is_enforced) == (name, [], letter in enforcers)
        if sent is None:
            assert json.dumps(prompts.schema_instruction(schema))[1:-1] in server.sent(-1)
        else:
            assert (name, list(schemas.violations(sent, value))) == (name, [])


def test_the_rules_refuse_each_schema_that_is_not_enforced():
    for name, (schema, _, enforcers) in SCHEMAS.items():
        closed = json.loads(
            json.dumps(schema),
            object_hook=lambda each: {"additionalProperties": False} | each if "properties" in each else each,
        )
        request = {"model": "gpt-4o", "response_format": {"json_schema": {"schema": closed, "strict": True}}}
        assert "o" in enforcers or refusals("chat", request), name


@cache
def example_prompts():
    """Every agent's and judge's schema in the examples, every tool's arguments, and what `compile` asks for."""
    found = [asking(schema) for schema in (prompts.JUDGE_SCHEMA, drafting.SCHEMA, judging.SCHEMA, differential.SCHEMA)]
    for settings in sorted(EXAMPLES.glob("*/interlock.yaml")):
        if not (project := Project.load(settings)).settings.models:
            continue
        for file in sorted(set(settings.parent.glob("*.yaml")) - {settings, *settings.parent.glob("*.scenarios.yaml")}):
            document = documents.load(file.read_text(), "invalid_spec")
            ir = compile_spec(document, project.catalog, project.settings, None, project.workflows.library()).ir
            for step in (each for each in ir.steps.values() if isinstance(each, i.Agent)):
                schema = prompts.reply_schema(step.schema, step.asks_confidence)
                found.append(asking(schema, *(each.offered for each in (*step.tools, *step.effects))))
        tools = [each for each in project.catalog.values() if each.kind != "model"]
        found.append(
            asking(None, *(OfferedTool(each.name.replace(".", "_"), "A tool.", each.arguments) for each in tools))
        )
    return found


@pytest.mark.parametrize("form", FORMS)
async def test_the_examples_and_compile_ask_for_nothing_that_a_provider_refuses(form, server, connect, monkeypatch):
    consult = await connect(**hosted(form, server, monkeypatch), temperature=0)
    for prompt in example_prompts():
        await consult(prompt)
        assert refusals(form, server.requests[-1]) == [], prompt
    enforced = [request for request in server.requests if (answer_format(request) or (None, False))[1]]
    assert len(enforced) >= 7 and len(server.requests) >= 16


@pytest.mark.parametrize("form", FORMS)
async def test_nothing_is_strict_without_enforce_schema(form, server, connect, monkeypatch):
    consult = await connect(**hosted(form, server, monkeypatch), enforce_schema=False)
    await consult(asking(having(TEXT), OfferedTool("look", "Looks.", having(TEXT))))
    assert answer_format(server.requests[0]) is None
    assert '"strict": true' not in server.sent(0) and "VALIDATED" not in server.sent(0)


@pytest.mark.parametrize("name", ["google:gemini-2.5-flash", "ollama:qwen3", "openai:local"])
async def test_a_schema_does_not_go_with_tools_where_it_would_block_them(name, server, connect):
    consult = await connect(name=name, base_url=server.url)
    await consult(asking(having(TEXT), OfferedTool("look", "Looks.", having(TEXT))))
    await consult(asking(having(TEXT)))
    assert [answer_format(request) is not None for request in server.requests] == [False, True]
