"""Describes the tools and workflows that a principal could call. It does no I/O."""

import copy

from interlock.contracts import ir as i
from interlock.contracts import policy
from interlock.contracts.capabilities import Capability
from interlock.contracts.json_schema import subschemas
from interlock.contracts.settings import Settings
from interlock.contracts.values import Json
from interlock.contracts.views import Offer
from interlock.services.gateway.calls.specs import workflow_name


def denial(settings: Settings, principal: str, tool: Capability, args: dict[str, Json] | None = None) -> str | None:
    """Returns why policy refuses a call of the tool: with these arguments, or else whatever its arguments are."""
    facts = policy.facts(workflow_name(tool.name), i.Use(tool.name, untrusted=True)) | {"published": False}
    facts |= {} if args is None else {"args": args}
    return policy.rule_on(settings, principal, tool.name, facts, mutates=tool.kind == "effect", tool=tool).denial


def of_tool(tool: Capability) -> Offer:
    is_read = tool.kind == "read"
    return Offer(
        kind="read" if is_read else "effect",
        name=tool.name,
        description=tool.description,
        arguments=tool.arguments,
        only_reads=is_read,
    )


def of_workflow(ir: i.IR) -> Offer:
    return Offer(
        kind="workflow",
        name=ir.workflow,
        description=ir.intent.objective,
        arguments=_as_object({name: each.schema for name, each in ir.inputs.items()}),
        only_reads=only_reads(ir),
    )


def only_reads(ir: i.IR) -> bool:
    """Whether a workflow has no effect, model or wait, and can open no task."""
    return not any(
        isinstance(step, i.Effect | i.Agent | i.Ask | i.Wait)
        or any(not isinstance(each, i.Evaluator) for each in step.assessors)
        or any(action == "escalate" for code, action in step.on_error.items() if code != "low_confidence")
        for step in ir.steps.values()
    )


def _as_object(inputs: dict[str, Json]) -> Json:
    """Joins the inputs' schemas into one. Each was a root, so its references are made to start from the new root."""
    properties: dict[str, Json] = {}
    definitions: dict[str, Json] = {}
    for name, written in inputs.items():
        properties[name] = schema = {} if written is None else copy.deepcopy(written)
        if not isinstance(schema, dict) or "$id" in schema:
            continue
        for _, each in subschemas.walk(schema):
            if isinstance(reference := each.get("$ref"), str) and reference.startswith("#/$defs/"):
                each["$ref"] = f"#/$defs/{name}-{reference.removeprefix('#/$defs/')}"
            elif isinstance(reference, str) and (reference == "#" or reference.startswith("#/")):
                each["$ref"] = f"#/properties/{name}{reference[1:]}"
        definitions |= {f"{name}-{key}": each for key, each in schema.pop("$defs", {}).items()}
    required = [name for name, schema in inputs.items() if not subschemas.defaults(schema, schema)]
    whole = {"type": "object", "properties": properties, "required": required, "additionalProperties": False}
    return whole | ({"$defs": definitions} if definitions else {})
