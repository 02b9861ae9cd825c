"""The form with which a task is answered, amended or given a receipt."""

from collections.abc import Mapping

from msgspec import UNSET

from interlock.contracts.console_views import TaskDetails
from interlock.contracts.values import Json, canonical_digest
from interlock.services.console import forms
from interlock.services.console.form_schemas import flatten


def verb_of(details: TaskDetails) -> str | None:
    """Returns the task's one verb that takes a value, if it has one."""
    return next((verb for verb in details.task.takes if verb in ("answer", "amend", "resolve")), None)


def build(details: TaskDetails, typed: Mapping[str, str] | None, as_json: bool) -> forms.Form:
    task = details.task
    if task.amendable:
        args = task.args if isinstance(task.args, dict) else {}
        present = {name: args[name] for name in task.amendable if name in args}
        return forms.build(_amendment_schema(details, present), "Arguments", present, typed, as_json=as_json)
    noun = "Receipt" if task.kind == "reconcile" else "Answer"
    start = UNSET if task.candidate is None else task.candidate
    # Only a question's schema is sure to be the spec's own, in which a format is a requirement.
    return forms.build(task.schema, noun, start, typed, as_json=as_json, assert_formats=task.kind == "question")


def _amendment_schema(details: TaskDetails, start: dict[str, Json]) -> Json:
    """Returns the part of the tool's schema that may be amended. An argument can be changed, but not taken away."""
    whole = details.arguments if isinstance(details.arguments, dict) else {}
    declared, properties = flatten(whole, whole).schema.get("properties", {}), {}
    for name, bound in details.task.amendable.items():
        own = declared[name] if isinstance(declared.get(name), dict) else {}
        allowed = "" if bound == "true" else f"Allowed if {bound}"
        hint = ". ".join(filter(None, (str(own.get("description", "")).rstrip("."), allowed)))
        properties[name] = own | {"title": name, "description": hint}
    definitions = {keyword: whole[keyword] for keyword in ("$defs", "definitions") if keyword in whole}
    return {"type": "object", "properties": properties, "required": list(start), **definitions}


def changes(details: TaskDetails, value: Json) -> Json:
    """Returns the arguments that an amendment changes. One that stays as it is need not meet its bound."""
    args = details.task.args if isinstance(details.task.args, dict) else {}
    if not isinstance(value, dict):
        return value
    return {
        name: new
        for name, new in value.items()
        if name not in args or canonical_digest(new) != canonical_digest(args[name])
    }


def argument_notes(details: TaskDetails) -> dict[str, str]:
    """Returns what the tool says of each argument, such as its unit."""
    whole = details.arguments
    described = {
        name: flatten(each, whole).schema for name, each in flatten(whole, whole).schema.get("properties", {}).items()
    }
    return {name: str(each["description"]) for name, each in described.items() if each.get("description")}
