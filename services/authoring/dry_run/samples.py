"""Makes up values that satisfy a JSON Schema."""

import math
from itertools import count

from interlock.contracts.errors import FieldPath
from interlock.contracts.json_schema import formats, schemas, subschemas
from interlock.contracts.values import Json
from interlock.services.authoring.dry_run.patterns import matching

START = "2026-01-01T00:00:00Z"
_FORMATS = {
    "date-time": START,
    "date": START[:10],
    "time": "09:00:00Z",
    "duration": "PT1H",
    "uuid": "00000000-0000-4000-8000-000000000000",
    "ipv4": "192.0.2.1",
    "ipv6": "2001:db8::1",
    "json-pointer": "/a",
    "relative-json-pointer": "0/a",
    **dict.fromkeys(("email", "idn-email"), "someone@example.com"),
    **dict.fromkeys(("hostname", "idn-hostname"), "example.com"),
    **dict.fromkeys(("uri", "iri", "uri-reference", "iri-reference", "uri-template"), "https://example.com/"),
}
_MAX_DEPTH = 6


def flattened(schema: Json, root: Json) -> dict[str, Json]:
    """Merges the schema with its `$ref`, its `allOf` parts, and the first non-null option of its `anyOf` or `oneOf`."""
    for _ in range(_MAX_DEPTH):
        if not isinstance(schema, dict):
            return {}
        options = [each for each in (*schema.get("anyOf", ()), *schema.get("oneOf", ())) if each != {"type": "null"}]
        referenced = [subschemas.follow(schema["$ref"], root)] if "$ref" in schema else []
        parts = [*schema.get("allOf", ()), *options[:1], *referenced]
        if not parts:
            break
        own = {key: value for key, value in schema.items() if key not in ("anyOf", "oneOf", "allOf", "$ref")}
        schema = {key: value for part in parts if isinstance(part, dict) for key, value in part.items()} | own
    return dict(schema)


def schema_at(root: Json, path: FieldPath) -> dict[str, Json]:
    """Returns the schema of the value at a path, or an empty schema if nothing is known about it."""
    schema = flattened(root, root)
    for part in path:
        if isinstance(part, int):
            inner = [*schema.get("prefixItems", ())[part:], schema.get("items")][0]
        else:
            inner = schema.get("properties", {}).get(part)
        schema = flattened(inner or schema.get("additionalProperties"), root)
    return schema


class Samples:
    """Makes up values. Numbers and texts are distinct where possible, so each can be traced to its origin."""

    def __init__(self) -> None:
        self._serial = count(11)

    def of(self, root: Json, name: str) -> Json:
        return self._value(root, root, name, 0)

    def _value(self, given: Json, root: Json, name: str, depth: int) -> Json:
        schema = flattened(given, root)
        if "const" in schema:
            return schema["const"]
        if options := schema.get("enum") or schema.get("examples"):
            return options[0]
        kinds = [kind for kind in schemas.declared_types(schema) if kind != "null"]
        kind = kinds[0] if kinds else "object" if "properties" in schema else "null" if "type" in schema else "string"
        if kind == "object":
            fields = dict.fromkeys(schema.get("required", ())) | schema.get("properties", {})
            wanted = [key for key in fields if depth < _MAX_DEPTH or (key in schema.get("required", ()) and depth < 30)]
            return {key: self._value(fields[key], root, key, depth + 1) for key in wanted}
        if kind == "array":
            length = min(max(schema.get("minItems", 0), int(depth < _MAX_DEPTH)), schema.get("maxItems", 100), 100)
            prefix = schema.get("prefixItems", [])
            items = [*prefix, *[schema.get("items")] * (length - len(prefix))]
            return [self._value(item, root, name, depth + 1) for item in items]
        if kind in ("integer", "number"):
            return self._number(schema, kind == "integer")
        if kind == "string" and formats.DECIMAL in formats.declared_by(schema):
            return f"{next(self._serial)}.00"
        if kind == "string":
            return self._text(schema, name)
        return False if kind == "boolean" else None

    def _text(self, schema: dict[str, Json], name: str) -> str:
        text = _FORMATS.get(schema.get("format", "")) or f"{name}-{next(self._serial)}"
        text = text.ljust(min(schema.get("minLength", 0), 1000), "x")[: schema.get("maxLength")]
        candidates = [text, *matching(schema["pattern"])] if "pattern" in schema else []
        rules = {key: schema[key] for key in schema.keys() & {"pattern", "minLength", "maxLength"}}
        return next((each for each in candidates if not any(schemas.violations(rules, each))), text)

    def _number(self, schema: dict[str, Json], whole: bool) -> int | float:
        margin = 1 if whole else 0.01
        low = max(schema.get("minimum", -math.inf), schema.get("exclusiveMinimum", -math.inf) + margin)
        high = min(schema.get("maximum", math.inf), schema.get("exclusiveMaximum", math.inf) - margin)
        value = min(max(next(self._serial), low), high)
        if step := schema.get("multipleOf"):
            value = math.ceil(value / step) * step
        return int(value) if whole else float(value)


def receipt_for(schema: Json, args: dict[str, Json], samples: Samples, name: str) -> Json:
    """Makes up an effect's receipt or preview."""
    return echoing(samples.of(schema, name), args)


def echoing(made_up: Json, args: dict[str, Json]) -> Json:
    """Returns the made-up value, with each field that shares an argument's name set to that argument."""
    return made_up | {key: args[key] for key in made_up if key in args} if isinstance(made_up, dict) else made_up
