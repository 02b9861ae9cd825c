"""Reduces a JSON Schema to what a form needs: which kind of input a value takes, and whether it may be null."""

import json
from typing import Literal, NamedTuple

from interlock.contracts.json_schema import formats, subschemas
from interlock.contracts.json_schema.schemas import declared_types
from interlock.contracts.json_schema.subschemas import Schema
from interlock.contracts.values import Json

Kind = Literal["text", "integer", "number", "decimal", "choice", "object", "list", "json"]

_KINDS: dict[str, Kind] = {"string": "text", "integer": "integer", "number": "number", "boolean": "choice"}
_TYPE_NAMES = {str: "string", int: "number", float: "number", bool: "boolean"}
_MAX_REFERENCES = 20


class Flat(NamedTuple):
    """A schema with its references followed, its `allOf` merged, and its alternative of null taken out."""

    schema: Schema
    is_nullable: bool
    references: frozenset[str]

    @property
    def choices(self) -> list[tuple[Json, str]]:
        """The values that the schema lists, each with its caption. The list is empty if it allows others too."""
        options = self.schema.get("oneOf") or self.schema.get("anyOf") or [self.schema]
        listed = [_listed(each) for each in options]
        return [choice for each in listed for choice in each] if all(listed) else []

    def kind(self, start: Json) -> Kind:
        """Returns the kind of input. Where the schema names no type, the present value's type is used."""
        schema = self.schema
        if self.choices:
            return "choice"
        types = set(declared_types(schema)) - {"null"}
        if formats.DECIMAL in formats.declared_by(schema) or _is_number_or_text(schema):
            return "decimal" if types <= {"string"} else _KINDS.get(min(types), "json")
        if "oneOf" in schema or ("anyOf" in schema and "properties" not in schema):
            return "json"
        if schema.get("properties") and types <= {"object"}:
            return "object" if set(schema.get("required", ())) <= schema["properties"].keys() else "json"
        if types == {"array"}:
            return "list" if isinstance(schema.get("items"), dict) and "prefixItems" not in schema else "json"
        types = {"number"} if types == {"integer", "number"} else types or {_TYPE_NAMES.get(type(start), "")}
        return _KINDS.get(min(types), "json") if len(types) == 1 else "json"


def _is_number_or_text(schema: Schema) -> bool:
    """Whether this is pydantic's schema for a Decimal that may also be given as a number."""
    options = [each for each in schema.get("anyOf", ()) if isinstance(each, dict)]
    return len(options) == 2 and any(formats.DECIMAL in formats.declared_by(each) for each in options)


def _listed(schema: Json) -> list[tuple[Json, str]]:
    if not isinstance(schema, dict):
        return []
    if "const" in schema:
        return [(schema["const"], str(schema.get("title") or _caption(schema["const"])))]
    is_boolean = set(declared_types(schema)) - {"null"} == {"boolean"}
    return [(each, _caption(each)) for each in schema.get("enum") or ([True, False] if is_boolean else [])]


def _caption(option: Json) -> str:
    if isinstance(option, bool):
        return "Yes" if option else "No"
    return option if isinstance(option, str) else json.dumps(option, ensure_ascii=False)


def flatten(schema: Json, root: Json, followed: frozenset[str] = frozenset()) -> Flat:
    """Returns one schema that stands for `schema` and those that it includes. Its own keywords come first."""
    if not isinstance(schema, dict) or len(followed) > _MAX_REFERENCES:
        return Flat({}, False, followed)
    own, included = dict(schema), list(schema.get("allOf", ()))
    is_nullable = "null" in declared_types(schema) or None in schema.get("enum", ())
    if isinstance(reference := own.pop("$ref", None), str) and reference not in followed:
        followed |= {reference}
        included.append(subschemas.follow(reference, root))
    for keyword in own.keys() & {"anyOf", "oneOf"}:
        own[keyword] = [each for each in schema[keyword] if not (isinstance(each, dict) and each.get("type") == "null")]
        is_nullable |= len(own[keyword]) < len(schema[keyword])
        included += own.pop(keyword) if len(own[keyword]) <= 1 else []
    references = followed
    for part in (flatten(each, root, followed) for each in included):
        properties = part.schema.get("properties", {}) | own.get("properties", {})
        required = [*part.schema.get("required", ()), *own.get("required", ())]
        # The title of a definition names a type, and would be the same for each field of that type.
        inherited = {key: each for key, each in part.schema.items() if key != "title" or not part.references}
        own = inherited | own | {"properties": properties, "required": required}
        is_nullable, references = is_nullable or part.is_nullable, references | part.references
    return Flat(own, is_nullable, references)
