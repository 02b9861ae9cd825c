"""Conditions outside a spec, such as a policy rule's, that compare decimals and times by value."""

from collections.abc import Mapping
from functools import lru_cache

import msgspec

from interlock.contracts import declared, expressions, notes
from interlock.contracts.inference import Inference
from interlock.contracts.shapes import ANY, Shape
from interlock.contracts.values import Json


def by_value(condition: str, schemas: Mapping[str, Json]) -> str:
    """The condition for `expressions.holds`, given the schemas of the names that it reads.

    It is the condition itself if no typed text can reach it. Raises `ExpressionError` only if it does not parse.
    """
    read = expressions.names_in(condition)
    return _noted(condition, msgspec.json.encode({name: each for name, each in schemas.items() if name in read}))


@lru_cache(maxsize=4096)
def _noted(condition: str, schemas: bytes) -> str:
    shapes: dict[str, Shape] = {name: declared.shape_of(each) for name, each in msgspec.json.decode(schemas).items()}
    inference = Inference(lambda name, _: shapes.get(name, ANY), set())
    inference.shape(expressions.parse(condition))
    return notes.attach(condition, notes.Note(inference.by_value))
