"""Makes conditions that are not in a spec, such as policy rules, compare decimals and times by value."""

from collections.abc import Mapping
from dataclasses import replace
from functools import lru_cache

import msgspec

from interlock.contracts.cel import expressions, notes
from interlock.contracts.cel.notes import Operation, TextType
from interlock.contracts.json_schema.formats import FORMATS
from interlock.contracts.types import from_schema, shapes
from interlock.contracts.types.inference import Inference
from interlock.contracts.types.shapes import ANY, EVERY_KIND, Shape
from interlock.contracts.types.typed_text import ORDERINGS
from interlock.contracts.values import Json

_ORDERS = frozenset({*ORDERINGS, "sort", "sortBy", "least", "greatest"})
_EQUATES = frozenset({"==", "!=", "in", "distinct"})


def by_value(condition: str, schemas: Mapping[str, Json]) -> str:
    """Returns the condition with the note that `expressions.holds` needs.

    `schemas` maps each variable to its JSON Schema. A condition that reads no typed text comes back unchanged. Raises
    `ExpressionError` only if the condition does not parse.
    """
    return _with_note(condition, _read_by(condition, schemas))


def readings(condition: str, schemas: Mapping[str, Json], given: Mapping[str, Json]) -> tuple[str, ...]:
    """Returns the one or two interpretations of a policy rule's condition, each ready for `expressions.holds`.

    `given` maps a name to the `TextType` that the spec gave it, as JSON. A string with no type in its schema is ordered
    by value where possible. There are two interpretations when an equality goes by value only because of the spec's
    types: the first compares by value, and the second uses CEL's own equality.
    """
    return _readings(condition, _read_by(condition, schemas), _read_by(condition, given))


def _read_by(condition: str, values: Mapping[str, Json]) -> bytes:
    """The entries of `values` that the condition reads, encoded so that they can be a cache key."""
    read = expressions.names_in(condition)
    return msgspec.json.encode({name: each for name, each in values.items() if name in read})


def _operations(condition: str, known: Mapping[str, Shape]) -> dict[int, Operation]:
    inference = Inference(lambda name, _: known.get(name, ANY), set())
    inference.shape(expressions.parse(condition))
    return inference.by_value


def _shapes(schemas: bytes, strict: bool = False) -> dict[str, Shape]:
    return {name: from_schema.shape_of(each, strict) for name, each in msgspec.json.decode(schemas).items()}


@lru_cache(maxsize=4096)
def _with_note(condition: str, schemas: bytes) -> str:
    return notes.attach(condition, notes.Note(_operations(condition, _shapes(schemas))))


@lru_cache(maxsize=4096)
def _readings(condition: str, schemas: bytes, given: bytes) -> tuple[str, ...]:
    known = _shapes(schemas, strict=True)
    own = _operations(condition, known)
    loose = _operations(condition, {name: _loosened(each) for name, each in known.items()})
    for name, each in msgspec.json.decode(given, type=dict[str, TextType]).items():
        known[name] = shapes.with_formats_of(known.get(name, ANY), _shape_of(each))
    found = own | _operations(condition, known)
    for offset, operation in loose.items():
        if operation.name in _ORDERS and operation != own.get(offset):
            found[offset] = msgspec.structs.replace(operation, or_as_text=offset not in found)
    exact = {offset: each for offset, each in found.items() if each.name not in _EQUATES}
    exact |= {offset: each for offset, each in own.items() if each.name in _EQUATES}
    return tuple(dict.fromkeys(notes.attach(condition, notes.Note(each)) for each in (found, exact)))


def _shape_of(typed: TextType) -> Shape:
    fields = {name: _shape_of(each) for name, each in typed.fields.items()}
    rest = _shape_of(typed.rest) if typed.rest else None
    return Shape(fields=fields, rest=rest, formats=frozenset(typed.formats))


def _loosened(shape: Shape) -> Shape:
    """A copy of the shape in which every untyped part may hold text of any format."""
    anything = Shape(formats=shapes.uncertain(FORMATS))
    rest = _loosened(shape.rest) if shape.rest else anything if shape.kinds & {"list", "map"} else None
    is_untyped = shape.kinds == EVERY_KIND and not shape.formats
    fields = {name: _loosened(each) for name, each in shape.fields.items()}
    return replace(shape, fields=fields, rest=rest, formats=anything.formats if is_untyped else shape.formats)
