"""JSON Schemas of Interlock's documents, generated from the types that read them."""

from collections.abc import Callable
from typing import Any

import msgspec
from pydantic import BaseModel

from interlock.contracts.envelopes import Envelope
from interlock.contracts.errors import ACTIONS, InterlockError, did_you_mean
from interlock.contracts.ir import IR
from interlock.contracts.scenarios import ScenarioFile
from interlock.contracts.settings import Settings
from interlock.contracts.spec import Spec

DIALECT = "https://json-schema.org/draft/2020-12/schema"
Schema = dict[str, Any]

_SPEC_KEYS = {
    "version": "The version of the language.",
    "workflow": "The workflow's name: letters, digits, '_' and '-'.",
    "intent": "Who answers for the workflow and what it is for. Fixed for the whole run.",
    "owner": "The team or person who answers for the workflow.",
    "objective": "What a run sets out to do.",
    "success": "What a good outcome looks like, in words.",
    "constraints": "Rules in words, put before every model call.",
    "task": "This run's task. It may interpolate inputs with ${...}.",
    "inputs": "The values that a run is given, by name.",
    "schema": "A JSON Schema (2020-12) that the value must satisfy.",
    "source": "Where it comes from.",
    "classification": "How sensitive the input is. Policy can read it.",
    "untrusted": "true, or the paths of the fields that an outsider controls.",
    "fresh": "How old the value may be, and the expression that dates it.",
    "capabilities": "Every capability that the steps use: a name, or {name, scope}.",
    "scope": "A condition over `args` that every use of the capability must meet.",
    "steps": "What to do, top to bottom. Every path must reach `end` or `fail`.",
    "output": "A JSON Schema of what `end` returns. Its defaults fill missing keys.",
    "acceptance": "Named conditions that must hold for a run to succeed. They may read `output`.",
    "on_error": "What to do about each error code.",
    "escalation": "Who gets escalated tasks, and for how long.",
    "limits": "Ceilings on the burden metrics that `check` prints.",
    "telemetry": "The run's budget, what to redact, how long to keep it, and labels for traces.",
    "id": "The step's name, and by default that of the artifact that it writes.",
    "clause": "The passage of a written procedure that this implements.",
    "writes": "The artifact to write, instead of the one named by `id`.",
    "after": "Steps that must be verified first, although their values are not read.",
    "call": "The read-only capability to run.",
    "effect": "The capability that changes something. It is previewed, cleared, and applied once per key.",
    "agent": "Has a model supply the value.",
    "prompt": "What the model is to do. Untrusted values in it are set apart as data.",
    "repairs": "How often a refused result is sent back with the reasons.",
    "min_confidence": "Below this stated confidence, the result goes to a person.",
    "with": "The arguments. A string that is exactly ${...} keeps the expression's type.",
    "key": "The idempotency key, such as refund:${order.id}. Effects with the same key are applied once.",
    "rollback": "`tool` if the tool can undo the effect, `none` if it is irreversible.",
    "approval": "Has a person approve the effect, besides whatever policy asks for.",
    "confirm": "Named conditions on the receipt, tested after the effect is applied.",
    "allow_untrusted": "The arguments that may hold untrusted data.",
    "checks": "Named tests of the candidate, `self`. On an effect they run first, on `args` and `preview`.",
    "timeout": "How long to wait for a result.",
    "retry": "How often to try after a transient error, and the pause between tries.",
    "fallback": "The value to write when `on_error` says `degrade`.",
    "set": "A value to compute.",
    "ask": "A question for a person who has the role.",
    "wait": "A durable pause, for a time or for a signal.",
    "for": "A duration, such as 1h30m, or a template that gives one.",
    "until": "A date or a time, or a template that gives one.",
    "signal": "A signal's name, or a list of which the first to come counts.",
    "about": "What the signal must be about, such as ${invoice.number}.",
    "parallel": "Branches by name. They run together, and the next step waits for them all.",
    "interrupt": "Stops the block on a signal or after a time, and raises `interrupted`.",
    "labels": "Labels to give the run, by name. They may read `self`.",
    "title": "The task's name in the inbox.",
    "remind": "How often to announce the task again while it is open.",
    "escalate": "Opens the task to one more role after a time.",
    "amend": "The arguments that an approver may change, each with a condition on its new value, `self`.",
    "if": "A condition, without ${...}. Quote one that starts with '!'.",
    "switch": "Cases to test in order. The first that holds is taken, else `default`.",
    "while": "Repeats `do` while this condition holds, up to `max` times.",
    "for_each": "A list, such as ${orders}. `do` runs for each of its items.",
    "as": "The name under which `do` reads the item.",
    "concurrency": "How many items may be worked on at once.",
    "collect": "Each item's result. The artifact is the list of them, in input order.",
    "try": "Steps whose errors go to `catch`.",
    "catch": "Handlers, by error code. They can read `error`.",
    "undo": "The effect steps to roll back, if this run applied them.",
    "end": "Finishes the run with this output.",
    "fail": "Fails the run for this reason.",
}
_KEYS_IN = {
    ("WorkflowStep", "workflow"): "The name of the workflow to run.",
    ("WorkflowStep", "with"): "The called workflow's inputs.",
    ("Interrupt", "after"): "How long the block may take, from its start.",
    ("Escalate", "after"): "How long the task is open before the role is added.",
}
"""The descriptions of keys that mean something else in one definition."""
_SETTINGS_KEYS = {
    "journal": "A SQLite file, or nats://host:4222.",
    "tools": "Where the tools come from.",
    "principals": "Who may act, and their roles. The first is the default.",
    "policy": "Nothing is allowed without a rule. `deny` beats `require_approval`, which beats `allow`.",
}


def _given(*keys: str) -> list[Schema]:
    """Returns, for each key, a schema that requires it to be there and not `null`."""
    return [{"required": [key], "properties": {key: {"not": {"type": "null"}}}} for key in keys]


_ABOUT = {"if": _given("about")[0], "then": _given("signal")[0]}
_RULES: dict[str, Schema] = {
    "Wait": {"oneOf": _given("for", "until", "signal")} | _ABOUT,
    "Interrupt": {"anyOf": _given("signal", "after")} | _ABOUT,
    "TryStep": {"anyOf": [*_given("interrupt"), {"required": ["catch"], "properties": {"catch": {"minItems": 1}}}]},
    "Approval": {
        "anyOf": [
            *_given("role"),
            {
                "propertyNames": {"enum": ["show", "title", "amend"]},
                "anyOf": [*_given("title"), {"required": ["amend"], "properties": {"amend": {"minProperties": 1}}}],
            },
        ]
    },
}
"""Which keys go together, by definition. The models test this in code, from which no schema is generated."""


def _spec() -> Schema:
    schema = _of_model(Spec, _SPEC_KEYS)
    for name, rules in _RULES.items():
        schema["$defs"][name] |= rules
    for key in ("timeout", "retry"):
        del schema["$defs"]["WorkflowStep"]["properties"][key]
    return schema


def _scenarios() -> Schema:
    """Adds the short forms that a scenario file's models expand before they read it."""
    schema = _of_model(ScenarioFile, {})
    definitions = schema["$defs"]
    for world in (definitions["World"], definitions["Scenario"]):
        for section in (world["properties"][key] for key in ("tools", "people", "interrupts")):
            turns = section["additionalProperties"]
            section["additionalProperties"] = {"anyOf": [turns["items"], turns]}
    response, interruption = definitions["Response"], definitions["Interruption"]
    words, names = response["properties"]["does"]["anyOf"][0], response["properties"]["by"]["anyOf"][0]
    response["properties"] |= {word: names for word in words["enum"] if word != "expire"}
    definitions["Response"] = {"anyOf": [words, response]}
    interruption["oneOf"] = _given("comes", "signal")
    definitions["Interruption"] = {"anyOf": [interruption["properties"]["comes"]["anyOf"][0], interruption]}
    definitions["ExpectedEffect"] = {"anyOf": [{"type": "string"}, definitions["ExpectedEffect"]]}
    return schema


def _of_model(model: type[BaseModel], descriptions: dict[str, str]) -> Schema:
    schema = model.model_json_schema()
    for name, definition in {"": schema, **schema.get("$defs", {})}.items():
        for key, field in definition.get("properties", {}).items():
            field.pop("title", None)
            if description := _KEYS_IN.get((name, key)) or descriptions.get(key):
                field.setdefault("description", description)
            # Editors insert a field's default into the file. The Python types hold a duration as a number of seconds,
            # but a file must give a unit.
            if field.get("type") == "string" and isinstance(field.get("default"), int | float):
                field["default"] = f"{field['default']:g}s"
            if key == "on_error":
                field["properties"] = {code: {"enum": list(actions)} for code, actions in ACTIONS.items()}
                field["additionalProperties"] = False
    return schema


SCHEMAS: dict[str, Callable[[], Schema]] = {
    "spec": _spec,
    "settings": lambda: _of_model(Settings, _SETTINGS_KEYS),
    "scenarios": _scenarios,
    "ir": lambda: msgspec.json.schema(IR),
    "envelope": lambda: msgspec.json.schema(Envelope),
}


def json_schema(name: str) -> Schema:
    if name not in SCHEMAS:
        hint = did_you_mean(name.lower(), SCHEMAS) or f"choose from: {', '.join(SCHEMAS)}"
        raise InterlockError("invalid_request", f"there is no schema named {name!r}; {hint}")
    return {"$schema": DIALECT} | SCHEMAS[name]() | {"title": f"Interlock {name}"}
