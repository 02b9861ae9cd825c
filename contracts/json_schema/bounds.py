"""Applies `minimum` and the other numeric bounds to decimal strings. JSON Schema applies them only to numbers."""

import operator
from collections.abc import Callable
from decimal import Decimal
from fractions import Fraction
from functools import partial

from interlock.contracts.json_schema import formats, subschemas
from interlock.contracts.values import Json

_Test = Callable[[Fraction, Fraction], bool]
_BOUNDS: dict[str, tuple[str, _Test]] = {
    "minimum": ("of at least", operator.ge),
    "maximum": ("of at most", operator.le),
    "exclusiveMinimum": ("above", operator.gt),
    "exclusiveMaximum": ("below", operator.lt),
    "multipleOf": ("in multiples of", lambda value, step: step > 0 and value % step == 0),
}


def declares_decimal(schema: Json) -> bool:
    """Whether the schema, or any schema inside it, declares a string to be a decimal."""
    return any(formats.DECIMAL in formats.declared_by(each) for _, each in subschemas.walk(schema))


def add_as_formats(root: Json) -> dict[str, Callable[[str], bool]]:
    """Adds a custom format to `root` for each bound that may apply to a decimal. Returns each format's check."""
    checks: dict[str, Callable[[str], bool]] = {}
    for _, schema in list(subschemas.walk(root)) if declares_decimal(root) else ():
        # A schema with no `type` is not skipped, because it may bound a decimal that is declared elsewhere.
        if "type" in schema and not declares_decimal(schema) and not {"$ref", "allOf"} & schema.keys():
            continue
        for keyword, (words, test) in _BOUNDS.items():
            if type(bound := schema.get(keyword)) in (int, float):
                name = f"decimal {words} {bound}"
                checks[name] = partial(_within, test, Fraction(repr(bound)))
                schema["allOf"] = [*schema.get("allOf", ()), {"format": name}]
    return checks


def _within(test: _Test, bound: Fraction, text: str) -> bool:
    value = formats.read(text, frozenset({formats.DECIMAL}))
    return not isinstance(value, Decimal) or test(Fraction(value), bound)
