"""What each provider documents that it can enforce of a JSON Schema, and how a schema is fitted to that. Pure.

The gate checks every answer and every tool call against the whole schema. So a schema that is sent may leave out a
constraint, and one whose structure a provider cannot express need not be enforced at all.
"""

import copy
import json
import math
import re
from dataclasses import dataclass, replace

from interlock.contracts.json_schema.subschemas import Schema, follow, walk
from interlock.contracts.values import Json

_RANGES = frozenset({"minimum", "maximum", "minItems", "maxItems"})
_BOUNDS = _RANGES | {"exclusiveMinimum", "exclusiveMaximum", "multipleOf", "minLength", "maxLength", "pattern"}
# These say nothing about a value's structure. Where a provider does not take one, it moves to the description.
_DESCRIBABLE = _BOUNDS | {"format", "default", "uniqueItems", "maxProperties", "contentEncoding", "contentMediaType"}
_ANNOTATIONS = frozenset({"title", "examples", "$schema", "$comment", "deprecated", "readOnly", "writeOnly"})
_STRUCTURE = frozenset({"type", "properties", "required", "additionalProperties", "items", "enum", "anyOf", "$ref"})
_FORMATS = frozenset({"date-time", "time", "date", "duration", "email", "hostname", "ipv4", "ipv6", "uuid"})
# OpenAI and Anthropic refuse these at the top of a schema even when they are not asked to enforce it.
_NOT_AT_THE_TOP = ("anyOf", "oneOf", "allOf", "enum", "const", "not")
_TYPES: dict[type, str] = {str: "string", bool: "boolean", int: "integer", float: "number", type(None): "null"}
_BEYOND_A_GRAMMAR = re.compile(r"\(\?|\\[1-9bBkpP]")
_LONG_ENUM = 250


@dataclass(frozen=True)
class Rules:
    """The part of JSON Schema that one provider can enforce."""

    bounds: frozenset[str] = frozenset()
    formats: frozenset[str] = frozenset()
    enum_types: frozenset[str] = frozenset(_TYPES.values())
    allows_recursion: bool = False
    allows_open_objects: bool = False
    max_optional: float = math.inf
    max_unions: float = math.inf
    max_properties: float = math.inf
    max_depth: float = math.inf
    max_enum_values: float = math.inf
    max_characters: float = math.inf
    """The most characters in all the names and enum values together."""
    max_long_enum_characters: float = math.inf


OPENAI = Rules(
    bounds=_BOUNDS,
    formats=_FORMATS,
    allows_recursion=True,
    max_optional=0,
    max_properties=5000,
    max_depth=10,
    max_enum_values=1000,
    max_characters=120_000,
    max_long_enum_characters=15_000,
)
OPENAI_FINE_TUNED = replace(OPENAI, bounds=frozenset(), formats=frozenset())
AZURE = replace(
    OPENAI_FINE_TUNED,
    max_properties=100,
    max_depth=5,
    max_enum_values=500,
    max_characters=15_000,
    max_long_enum_characters=7500,
)
ANTHROPIC = Rules(formats=_FORMATS | {"uri"}, max_optional=24, max_unions=16)
GEMINI = Rules(bounds=_RANGES, enum_types=frozenset({"string", "integer", "number"}), allows_open_objects=True)


class _Inexpressible(Exception):
    """Raised for a schema whose structure the provider cannot enforce."""


def enforceable(schema: Json, rules: Rules) -> Schema | None:
    """Returns the schema in the form in which the provider can enforce it, or None if there is no such form."""
    if not isinstance(schema, dict) or schema.get("type") != "object" or any(key in schema for key in _NOT_AT_THE_TOP):
        return None
    try:
        fitted = _fit({key: value for key, value in schema.items() if key != "$defs"}, rules)
        if "$defs" in schema:
            fitted["$defs"] = {name: _fit(each, rules) for name, each in schema["$defs"].items()}
    except _Inexpressible:
        return None
    return fitted if _references_fit(fitted, rules) and _is_within_limits(fitted, rules) else None


def _fit(schema: Json, rules: Rules) -> Schema:
    if not isinstance(schema, dict):
        raise _Inexpressible
    fitted = {key: value for key, value in schema.items() if key not in _ANNOTATIONS and not key.startswith("x-")}
    fitted = _described(fitted, [key for key in fitted if key in _DESCRIBABLE and not _takes(rules, key, fitted[key])])
    if "const" in fitted:
        fitted["enum"] = [fitted.pop("const")]
    if "oneOf" in fitted and "anyOf" not in fitted:
        fitted["anyOf"] = fitted.pop("oneOf")
    if fitted.keys() - _STRUCTURE - _DESCRIBABLE - {"description"}:
        raise _Inexpressible
    if "$ref" in fitted or "anyOf" in fitted:
        if len(fitted.keys() - {"description"}) > 1:
            raise _Inexpressible
        if "$ref" in fitted:
            return {"$ref": fitted["$ref"]}
        return fitted | {"anyOf": [_fit(each, rules) for each in fitted["anyOf"]]}
    if "enum" in fitted:
        fitted.setdefault("type", _enum_type(fitted["enum"], rules))
    types = _types(fitted)
    if not types or ("object" not in types and fitted.keys() & {"properties", "required", "additionalProperties"}):
        raise _Inexpressible
    if "array" in types or "items" in fitted:
        fitted["items"] = _fit(fitted.get("items"), rules)
    return fitted | _fit_object(fitted, rules) if "object" in types else fitted


def _fit_object(schema: Schema, rules: Rules) -> Schema:
    properties = {name: _fit(each, rules) for name, each in schema.get("properties", {}).items()}
    required, others = schema.get("required", []), schema.get("additionalProperties", not properties)
    if set(required) - properties.keys() or (others is not False and not rules.allows_open_objects):
        raise _Inexpressible
    others = others if isinstance(others, bool) else _fit(others, rules)
    return {"properties": properties, "required": required, "additionalProperties": others}


def _takes(rules: Rules, keyword: str, value: Json) -> bool:
    if keyword == "format":
        return value in rules.formats
    return keyword in rules.bounds and not (keyword == "pattern" and _BEYOND_A_GRAMMAR.search(value))


def _enum_type(values: list[Json], rules: Rules) -> str | list[str]:
    types = {_TYPES.get(type(value), "") for value in values}
    if not types or not types <= rules.enum_types:
        raise _Inexpressible
    names = sorted(types - {"integer"} if "number" in types else types)
    return names[0] if len(names) == 1 else names


def _types(schema: Schema) -> list[str]:
    named = schema.get("type", [])
    return [named] if isinstance(named, str) else named


def _described(schema: Schema, keywords: list[str]) -> Schema:
    """Returns the schema with these keywords moved into its description."""
    if not keywords:
        return schema
    note = json.dumps({key: schema[key] for key in keywords}, ensure_ascii=False)
    kept = {key: value for key, value in schema.items() if key not in keywords}
    return kept | {"description": f"{schema.get('description', '')} {note}".strip()}


def _references_fit(root: Schema, rules: Rules) -> bool:
    """Whether each `$ref` names the root or one of its `$defs`, and none is part of a cycle that the rules forbid."""
    parts = {"#": {key: value for key, value in root.items() if key != "$defs"}}
    parts |= {f"#/$defs/{name}": each for name, each in root.get("$defs", {}).items()}
    uses = {name: {each["$ref"] for _, each in walk(part) if "$ref" in each} for name, part in parts.items()}
    if any(used - parts.keys() for used in uses.values()):
        return False
    while leaves := [name for name, used in uses.items() if used.isdisjoint(uses)]:
        uses = {name: used for name, used in uses.items() if name not in leaves}
    return rules.allows_recursion or not uses


def _is_within_limits(root: Schema, rules: Rules) -> bool:
    schemas = [each for _, each in walk(root)]
    names = [name for each in schemas for name in each.get("properties", ())]
    enums = [[str(value) for value in each["enum"]] for each in schemas if "enum" in each]
    values = [value for enum in enums for value in enum]
    return (
        len(names) - sum(len(each.get("required", ())) for each in schemas) <= rules.max_optional
        and sum("anyOf" in each or isinstance(each.get("type"), list) for each in schemas) <= rules.max_unions
        and len(names) <= rules.max_properties
        and max(map(_depth, [root, *root.get("$defs", {}).values()])) <= rules.max_depth
        and len(values) <= rules.max_enum_values
        and sum(map(len, [*names, *root.get("$defs", ()), *values])) <= rules.max_characters
        and all(len(enum) <= _LONG_ENUM or sum(map(len, enum)) <= rules.max_long_enum_characters for enum in enums)
    )


def _depth(schema: Schema) -> int:
    """How deeply objects are nested, without following references."""
    inner = [*schema.get("properties", {}).values(), *schema.get("anyOf", ())]
    inner += [schema["items"]] if "items" in schema else []
    return ("properties" in schema) + max(map(_depth, inner), default=0)


def advisory(schema: Json) -> Schema:
    """Returns an object's schema in a form that providers accept when they are not asked to enforce it."""
    root: Schema = copy.deepcopy(schema) if isinstance(schema, dict) else {}
    if isinstance(reference := root.get("$ref"), str) and isinstance(target := follow(reference, root), dict):
        root = copy.deepcopy(target) | {key: value for key, value in root.items() if key != "$ref"}
    moved = [key for key in _NOT_AT_THE_TOP if key in root]
    root = _described(root, moved) | {"type": "object"} | ({"additionalProperties": True} if moved else {})
    for _, each in list(walk(root)):
        if "array" in _types(each):
            # OpenAI refuses an array that has no `items`.
            each.setdefault("items", {})
        if "object" in _types(each) and not (each.get("properties") and _names_required_keys(each)):
            # A server that makes a grammar of a schema takes its objects to be closed, unless they say otherwise.
            each.setdefault("additionalProperties", True)
    return root


def _names_required_keys(schema: Schema) -> bool:
    return all(name in schema["properties"] for name in schema.get("required", ()))
