"""Converts a JSON Schema to a `Shape`, and checks whether a value of one shape could pass a schema."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

from interlock.contracts.errors import FieldPath, closest, did_you_mean
from interlock.contracts.json_schema import formats, schemas, subschemas
from interlock.contracts.types import shapes
from interlock.contracts.types.shapes import ANY, EVERY_KIND, NUMBERS, Shape
from interlock.contracts.types.taint import Taint
from interlock.contracts.values import Json

_KINDS = {"boolean": "bool", "integer": "int", "number": "double", "array": "list", "object": "map"}


def shape_of(schema: Json, strict: bool = False) -> Shape:
    """The shape of the values that a schema describes.

    By default, `properties` is taken to list every field, since otherwise no misspelt field could be caught. Use
    `strict` for a schema that a value is passed to: as in the validator, only `additionalProperties: false` then
    forbids other fields.
    """
    if not isinstance(schema, dict) or schemas.schema_problem(schema):
        return ANY
    return _Reader(schema, strict).read(schema)


class _Reader:
    def __init__(self, root: Json, strict: bool) -> None:
        self.root = root
        self.strict = strict
        self.seen: dict[int, Shape | None] = {}
        self.depth = 0

    @cached_property
    def unread(self) -> Shape:
        """The shape of a subschema that is too deep or recursive to read. It may hold any format that the root uses."""
        found = shapes.any_format(formats.declared_by(each) for _, each in subschemas.walk(self.root))
        return Shape(formats=shapes.uncertain(found))

    def read(self, schema: Json) -> Shape:
        if not isinstance(schema, dict):
            return ANY
        if self.depth > 40:
            return self.unread
        if id(schema) not in self.seen:
            self.seen[id(schema)] = None
            self.depth += 1
            self.seen[id(schema)] = self._combined(schema)
            self.depth -= 1
        return self.seen[id(schema)] or self.unread

    def _combined(self, schema: dict[str, Json]) -> Shape:
        parts = [self.read(each) for each in schema.get("allOf", ())]
        parts += map(self.read, subschemas.referred(schema, self.root))
        parts += [shapes.join(map(self.read, schema[key])) for key in ("anyOf", "oneOf") if key in schema]
        conditional = [schema[key] for key in ("then", "else") if key in schema]
        conditional += schema.get("dependentSchemas", {}).values()
        parts += [shapes.join([ANY, _with_retyped_numbers(self.read(each))]) for each in conditional]
        shape = self._own(schema)
        for part in parts:
            shape = shapes.narrowed(shape, part)
        return replace(shape, maybe_missing=frozenset())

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
        if others := self._others(schema):
            common = [] if schema.get("items") is False else rests
            options = shapes.join([*common, *map(_with_retyped_numbers, others)])
            taint = Taint(retyped=options.all_taint.retyped)
            rest = options.only_formats().tainted(taint) if patterned else shapes.join([rest, options])
        fields = dict.fromkeys(required, ANY) | {name: self.read(each) for name, each in properties.items()}
        defaulted = frozenset(name for name, each in properties.items() if subschemas.defaults(each, self.root))
        keys = self.read(schema.get("propertyNames")).formats
        return Shape(
            kinds,
            fields,
            closed=listed and not patterned,
            rest=None if rest == ANY else rest,
            required=frozenset(required) - defaulted,
            taint=Taint(retyped="type" not in schema and "double" in kinds and kinds != EVERY_KIND),
            formats=formats.declared_by(schema),
            keys=replace(shapes.STRING, formats=keys) if keys else None,
            defaulted=defaulted,
        ).bounded()

    def _others(self, schema: dict[str, Json]) -> list[Shape]:
        """The shapes that apply to only some of the schema's items or unlisted fields, such as by `prefixItems`."""
        found = [*schema.get("prefixItems", ()), *schema.get("patternProperties", {}).values()]
        found += [schema.get(key) for key in ("contains", "unevaluatedItems", "unevaluatedProperties")]
        found += schema["items"] if isinstance(schema.get("items"), list) else []
        return [self.read(each) for each in found if isinstance(each, dict)]


def _with_retyped_numbers(shape: Shape) -> Shape:
    """Sets `Taint.retyped` on each part of the shape that is declared to be a number."""
    fields = {name: _with_retyped_numbers(each) for name, each in shape.fields.items()}
    taint = Taint(retyped=bool(shape.kinds & NUMBERS) and shape.kinds != EVERY_KIND)
    return replace(shape, fields=fields, rest=shape.rest and _with_retyped_numbers(shape.rest)).tainted(taint)


class Mismatch(NamedTuple):
    """One reason why a value cannot pass a schema."""

    subject: FieldPath
    """The part of the value that `problem` is about."""
    problem: str
    hint: str | None
    extra_key: str | None = None
    """If the problem is that `subject` has a key that the schema does not allow, that key."""


def mismatches(value: Shape, wanted: Shape, path: FieldPath = ()) -> Iterator[Mismatch]:
    """Each reason why no value with the shape `value` could pass a schema with the shape `wanted`."""
    accepted = wanted.kinds | NUMBERS if wanted.kinds & NUMBERS else wanted.kinds
    if value.cannot_be(*accepted):
        convert = "convert it with string(...)" if "string" in accepted and value.kinds <= NUMBERS else None
        convert = convert or ("convert it with int(...)" if "int" in accepted and value.is_only("string") else None)
        if value.is_only("string") and formats.DECIMAL in value.formats and accepted & NUMBERS:
            convert = "for whole minor units, write to_minor(amount, 2)"
        elif formats.DECIMAL in wanted.formats and value.kinds <= NUMBERS:
            convert = "write the amount in quotes, or make it from minor units with from_minor(units, 2)"
        yield Mismatch(path, f"must be {wanted.words}, but is {value.words}", convert)
    elif value.is_only("list") and value.rest and wanted.rest:
        yield from mismatches(value.rest, wanted.rest, (*path, 0))
    elif value.is_only("map"):
        absent = set(wanted.required - value.fields.keys() if value.closed else ())
        for key, inner in value.fields.items():
            if (expected := wanted.get(key)) is not None:
                yield from mismatches(inner, expected, (*path, key))
            elif key in value.required:
                unused = wanted.fields.keys() - value.fields.keys()
                absent -= {closest(key, unused)}
                hint = did_you_mean(key, unused) or f"it takes: {', '.join(wanted.fields) or 'nothing'}"
                yield Mismatch(path, f"takes no {key!r}", hint, key)
        yield from (Mismatch(path, f"needs {key!r}", f"add '{key}'") for key in sorted(absent))
