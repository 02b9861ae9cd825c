"""JSON Schemas as shapes, and whether a value's shape can fit one."""

from collections.abc import Iterator
from dataclasses import replace

from interlock.contracts import schemas, shapes
from interlock.contracts.errors import FieldPath, did_you_mean, path_text
from interlock.contracts.shapes import ANY, EVERY_KIND, NUMBERS, Shape
from interlock.contracts.values import Json

_KINDS = {"boolean": "bool", "integer": "int", "number": "double", "array": "list", "object": "map"}


def shape_of(schema: Json, strict: bool = False) -> Shape:
    """A schema that lists `properties` is read as listing them all, or no misspelt field could be caught.

    `strict` reads it as the validator does, for a value that goes in: only `additionalProperties: false` closes it.
    """
    if not isinstance(schema, dict) or schemas.schema_problem(schema):
        return ANY
    return _Reader(schema, strict).read(schema)


class _Reader:
    def __init__(self, root: Json, strict: bool) -> None:
        self.root = root
        self.strict = strict
        self.seen: dict[int, Shape] = {}
        self.depth = 0

    def read(self, schema: Json) -> Shape:
        if not isinstance(schema, dict) or self.depth > 40:
            return ANY
        if id(schema) not in self.seen:
            self.seen[id(schema)] = ANY  # What a schema that refers to itself finds.
            self.depth += 1
            self.seen[id(schema)] = self._combined(schema)
            self.depth -= 1
        return self.seen[id(schema)]

    def _combined(self, schema: dict[str, Json]) -> Shape:
        parts = [self.read(each) for each in schema.get("allOf", ())]
        if isinstance(schema.get("$ref"), str):
            parts.append(self.read(schemas.follow(schema["$ref"], self.root)))
        parts += [shapes.join(map(self.read, schema[key])) for key in ("anyOf", "oneOf") if key in schema]
        parts += [shapes.join([ANY, self.read(schema[key])]) for key in ("then", "else") if key in schema]
        shape = self._own(schema)
        for part in parts:
            shape = shapes.narrowed(shape, part)
        return replace(shape, patchy=frozenset())

    def _own(self, schema: dict[str, Json]) -> Shape:
        kinds = frozenset(_KINDS.get(each, each) for each in schemas.declared_types(schema))
        options = [schema["const"]] if "const" in schema else schema.get("enum", ())
        kinds = kinds or shapes.join(map(shapes.of_constant, options)).kinds or EVERY_KIND
        properties = schema.get("properties", {})
        required = [name for name in schema.get("required", ()) if isinstance(name, str)]
        if properties and kinds == EVERY_KIND and not self.strict:
            kinds = frozenset({"map"})
        extra = schema.get("additionalProperties")
        listed = extra is False or (extra is None and bool(properties) and not self.strict)
        patterned = "patternProperties" in schema or "prefixItems" in schema
        rests = [self.read(schema.get("items"))] if "list" in kinds else []
        rests += [self.read(extra)] if "map" in kinds and not listed else []
        rest = ANY if patterned else shapes.join(rests or [ANY])
        fields = dict.fromkeys(required, ANY) | {name: self.read(each) for name, each in properties.items()}
        needed = frozenset(name for name in required if not _has_default(properties.get(name)))
        return Shape(kinds, fields, listed and not patterned, None if rest == ANY else rest, needed).bounded()


def _has_default(schema: Json) -> bool:
    return isinstance(schema, dict) and "default" in schema


def misfits(value: Shape, wanted: Shape, name: FieldPath) -> Iterator[tuple[FieldPath, str, str | None]]:
    """The ways in which no value of that shape could pass: where within it, why, and a hint. `name` is for messages."""

    def visit(value: Shape, wanted: Shape, path: FieldPath) -> Iterator[tuple[FieldPath, str, str | None]]:
        where = path_text((*name, *path))
        accepted = wanted.kinds | NUMBERS if wanted.kinds & NUMBERS else wanted.kinds
        if value.cannot_be(*accepted):
            convert = "convert it with string(...)" if "string" in accepted and value.kinds <= NUMBERS else None
            convert = convert or ("convert it with int(...)" if "int" in accepted and value.is_only("string") else None)
            yield path, f"{where} must be {wanted.words}, but is {value.words}", convert
        elif value.is_only("list") and value.rest and wanted.rest:
            yield from visit(value.rest, wanted.rest, (*path, 0))
        elif value.is_only("map"):
            absent = sorted(wanted.required - value.fields.keys()) if value.closed else []
            for key, inner in value.fields.items():
                if (expected := wanted.get(key)) is not None:
                    yield from visit(inner, expected, (*path, key))
                elif key in value.required:
                    hint = did_you_mean(key, wanted.fields.keys() - value.fields.keys())
                    absent = [each for each in absent if not hint or repr(each) not in hint]
                    takes = f"it takes: {', '.join(wanted.fields) or 'nothing'}"
                    yield (*path, key), f"{where} takes no {key!r}", hint or takes
            for key in absent:
                yield path, f"{where} needs {key!r}", f"add '{key}'"

    return visit(value, wanted, ())
