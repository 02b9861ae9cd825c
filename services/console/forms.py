"""Builds a form from a JSON Schema, and reads the posted form back as a value. The gateway validates that value."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from msgspec import UNSET

from interlock.contracts import documents
from interlock.contracts.errors import InterlockError
from interlock.contracts.values import Json, canonical_digest
from interlock.services.console.markup import json_text, visible

_MAX_FIELDS = 60
_NUMBER = re.compile(r"-?(0|[1-9]\d{0,30})(\.\d+)?([eE][-+]?\d+)?", re.ASCII)
_TYPES = {str: "string", int: "number", float: "number", bool: "boolean"}


@dataclass(frozen=True)
class Field:
    """One input of a form."""

    name: str
    key: str | None
    """The property that the field fills, or None if the field is the whole value."""
    label: str
    kind: str
    """One of `text`, `integer`, `number`, `choice` and `json`."""
    required: bool
    hint: str
    initial: str
    choices: tuple[tuple[str, str], ...] = ()
    """For a `choice`, each option's JSON and its caption."""


def fields(schema: Json, candidate: Json, noun: str, *, as_json: bool = False) -> list[Field]:
    """Returns a field for each property of an object's schema, or else one field named `noun` for the whole value."""
    given = UNSET if candidate is None else candidate
    top = {} if as_json else _resolved(schema, schema)
    properties = top.get("properties")
    if top.get("type", "object") == "object" and isinstance(properties, dict) and 0 < len(properties) <= _MAX_FIELDS:
        required, known = top.get("required", []), given if isinstance(given, dict) else {}
        if set(required) <= properties.keys():
            return [
                _field(f"field-{n}", key, key, _resolved(part, schema), key in required, known.get(key, UNSET))
                for n, (key, part) in enumerate(properties.items())
            ]
    return [_field("value", None, noun, top, True, given)]


def amendment_fields(bounds: Mapping[str, str], args: Mapping[str, Json]) -> list[Field]:
    """Returns a field for each argument that may be amended. A field has the type of the argument's present value."""
    form = []
    for n, (name, bound) in enumerate(bounds.items()):
        given = args.get(name, UNSET)
        schema = {"type": _TYPES.get(type(given)), "description": f"Allowed if {bound}"}
        form.append(_field(f"field-{n}", name, name, schema, name in args, given))
    return form


def _resolved(part: Json, whole: Json) -> dict[str, Any]:
    if not isinstance(part, dict):
        return {}
    name = str(part.get("$ref", "")).removeprefix("#/$defs/")
    target = whole.get("$defs", {}).get(name)
    return target | part if isinstance(target, dict) else part


def _field(name: str, key: str | None, label: str, schema: dict[str, Any], required: bool, given: Json) -> Field:
    given = schema.get("default", UNSET) if given is UNSET else given
    declared, hint = schema.get("type"), str(schema.get("description", ""))
    options = schema.get("enum") or ([True, False] if declared == "boolean" else [])
    if options:
        choices = tuple((json.dumps(each), _caption(each)) for each in options)
        return Field(name, key, label, "choice", required, hint, "" if given is UNSET else json.dumps(given), choices)
    # A text box would hide invisible characters from the person who submits them. JSON shows their escapes.
    if declared == "string" and (given is UNSET or (isinstance(given, str) and visible(given) == given)):
        return Field(name, key, label, "text", required, hint, "" if given is UNSET else given)
    if declared in ("integer", "number"):
        return Field(name, key, label, declared, required, hint, str(given) if type(given) in (int, float) else "")
    return Field(name, key, label, "json", required, hint, "" if given is UNSET else json_text(given))


def _caption(option: Json) -> str:
    if isinstance(option, bool):
        return "Yes" if option else "No"
    return option if isinstance(option, str) else json.dumps(option)


def value_of(form: list[Field], typed: Mapping[str, str]) -> Json:
    """Returns the value that a posted form holds. An optional field that was left empty is left out."""
    values = {
        field.key: _read(field, text)
        for field in form
        if (text := typed.get(field.name, "").replace("\r\n", "\n")) or field.required
    }
    return values.get(None, values)


def changes_of(form: list[Field], typed: Mapping[str, str], args: Mapping[str, Json]) -> dict[str, Json]:
    """Returns the arguments that a posted form changes. One that stays as it is need not meet its bound."""
    return {
        name: value
        for name, value in value_of(form, typed).items()
        if name not in args or canonical_digest(value) != canonical_digest(args[name])
    }


def _read(field: Field, text: str) -> Json:
    if field.kind == "text":
        return text
    if not (text := text.strip()):
        raise InterlockError("invalid_input", f"{field.label} needs a value")
    if field.kind in ("integer", "number"):
        if not _NUMBER.fullmatch(text):
            raise InterlockError("invalid_input", f"{field.label} must be a number, such as 1250")
        return json.loads(text)
    try:
        json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InterlockError("invalid_input", f"{field.label} is not JSON: {error}") from None
    # The text is parsed again by the command line's reader, which refuses a repeated key.
    return documents.load_value(text, "invalid_input")
