"""Finds the subschemas of a JSON Schema, and works out which of them apply to a value."""

from collections.abc import Iterator
from functools import cached_property, lru_cache
from urllib.parse import unquote

import jsonschema_rs
import msgspec

from interlock.contracts.values import Json

Schema = dict[str, Json]

_HOLD_SCHEMAS = frozenset(
    {"allOf", "anyOf", "oneOf", "not", "if", "then", "else", "items", "prefixItems", "additionalItems", "contains"}
    | {"additionalProperties", "propertyNames", "unevaluatedItems", "unevaluatedProperties"}
)
_HOLD_NAMED_SCHEMAS = frozenset({"properties", "patternProperties", "dependentSchemas", "$defs", "definitions"})
_BRING_OTHERS = frozenset({"$ref", "$dynamicRef", "allOf", "anyOf", "oneOf", "if", "dependentSchemas"})
_BASE = "json-schema:///"


def walk(schema: Json, pointer: str = "#") -> Iterator[tuple[str, Schema]]:
    """The schema and every schema written inside it, each with its JSON pointer."""
    if isinstance(schema, list):
        for index, each in enumerate(schema):
            yield from walk(each, f"{pointer}/{index}")
    elif isinstance(schema, dict):
        yield pointer, schema
        for keyword, inner in schema.items():
            if keyword in _HOLD_SCHEMAS:
                yield from walk(inner, f"{pointer}/{keyword}")
            elif keyword in _HOLD_NAMED_SCHEMAS and isinstance(inner, dict):
                for name, each in inner.items():
                    yield from walk(each, f"{pointer}/{keyword}/{name.replace('~', '~0').replace('/', '~1')}")


def follow(reference: str, root: Json) -> Json:
    """Resolves a local reference within `root`.

    An unresolved reference gives `True`, the schema that allows anything.
    """
    if reference != "#" and not reference.startswith("#/"):
        return follow(pointer, root) if (pointer := _pointer_to(reference, msgspec.json.encode(root))) else True
    target = root
    for part in reference.split("/")[1:]:
        key = unquote(part).replace("~1", "/").replace("~0", "~")
        if isinstance(target, list) and key.isdecimal() and int(key) < len(target):
            target = target[int(key)]
        else:
            target = target.get(key, True) if isinstance(target, dict) else True
    return target


@lru_cache(maxsize=4096)
def _pointer_to(reference: str, schema: bytes) -> str | None:
    """The JSON pointer of the subschema that an `$anchor` or an `$id` names."""

    def refuse(uri: str) -> Json:
        raise LookupError(uri)

    root = msgspec.json.decode(schema)
    try:
        registry = jsonschema_rs.Registry([(_BASE, root)], retriever=refuse)
        target = registry.resolver(root.get("$id", _BASE)).lookup(reference).contents
    except (ValueError, jsonschema_rs.ReferencingError):
        return None
    return next((pointer.replace("%", "%25") for pointer, each in walk(root) if each == target), None)


def referred(schema: Schema, root: Json) -> list[Json]:
    """The schemas to which this schema's `$ref` and `$dynamicRef` point."""
    return [follow(schema[key], root) for key in ("$ref", "$dynamicRef") if isinstance(schema.get(key), str)]


def defaults(schema: Json, root: Json) -> list[Json]:
    """Lists a schema's own default, and then the defaults of the schemas that it includes by reference or `allOf`."""
    found, pending = dict[int, Schema](), [schema]
    while pending:
        if isinstance(each := pending.pop(0), dict) and id(each) not in found:
            found[id(each)] = each
            pending += [*referred(each, root), *each.get("allOf", ())]
    return [each["default"] for each in found.values() if "default" in each]


class Navigator:
    """Finds the subschemas of `root` that apply to each part of a value. It tells subschemas apart by `id()`."""

    def __init__(self, root: Json) -> None:
        self.root = root

    @cached_property
    def _pointers(self) -> dict[int, str]:
        return {id(each): pointer for pointer, each in walk(self.root)}

    @cached_property
    def _validators(self) -> jsonschema_rs.ValidatorMap:
        return jsonschema_rs.validator_map_for(self.root, offline=True, validate_formats=False)

    def fits(self, schema: Json, value: Json) -> bool:
        if not isinstance(schema, dict):
            return schema is not False
        validator = self._validators.get(self._pointers.get(id(schema), ""))
        return validator is None or validator.is_valid(value)

    def applying(self, schemas: list[Json], value: Json) -> list[Schema]:
        """Returns `schemas`, and every schema that they include for this value, directly or not."""
        found: dict[int, Schema] = {}
        pending = list(schemas)
        while pending:
            schema = pending.pop(0)
            if not isinstance(schema, dict) or id(schema) in found:
                continue
            found[id(schema)] = schema
            if not _BRING_OTHERS.isdisjoint(schema):
                pending += self.brought(schema, value)
        return list(found.values())

    def brought(self, schema: Schema, value: Json) -> Iterator[Json]:
        """Yields the schemas that `schema` directly includes for this value, by `$ref`, `anyOf`, `if` and so on."""
        yield from referred(schema, self.root)
        yield from schema.get("allOf", ())
        for keyword in ("anyOf", "oneOf"):
            options = [each for each in schema.get(keyword, ()) if each != {"type": "null"}]
            yield from options if len(options) == 1 else (each for each in options if self.fits(each, value))
        if "if" in schema:
            yield from (schema["if"], schema.get("then")) if self.fits(schema["if"], value) else [schema.get("else")]
        if isinstance(value, dict):
            yield from (each for name, each in schema.get("dependentSchemas", {}).items() if name in value)

    def of_field(self, schemas: list[Schema], name: str) -> list[Json]:
        """The schemas of one field of a mapping to which `schemas` apply."""
        found = []
        for schema in schemas:
            own = [each for pattern, each in schema.get("patternProperties", {}).items() if _matches(pattern, name)]
            own += [schema["properties"][name]] if name in schema.get("properties", ()) else []
            found += own or ([schema["additionalProperties"]] if "additionalProperties" in schema else [])
        return found or [schema.get("unevaluatedProperties") for schema in schemas]

    def of_item(self, schemas: list[Schema], index: int, item: Json) -> list[Json]:
        """The schemas of one item of a list to which `schemas` apply."""
        found = []
        for schema in schemas:
            prefix, rest = schema.get("prefixItems", ()), schema.get("items")
            if isinstance(rest, list):  # As drafts before 2020-12 write it.
                prefix, rest = rest, schema.get("additionalItems")
            found += [prefix[index]] if index < len(prefix) else [] if rest is None else [rest]
            found += [schema["contains"]] if "contains" in schema and self.fits(schema["contains"], item) else []
        return found or [schema.get("unevaluatedItems") for schema in schemas]


@lru_cache(maxsize=4096)
def _pattern(pattern: str) -> jsonschema_rs.Validator:
    """Returns a validator that matches `pattern`. JSON Schema's regular expressions differ from those of `re`."""
    return jsonschema_rs.validator_for({"pattern": pattern})


def _matches(pattern: str, name: str) -> bool:
    return _pattern(pattern).is_valid(name)
