"""Converts the Python values that a program passes to a client, such as a run's input, to JSON."""

from collections.abc import Collection

from interlock.contracts.errors import InterlockError, path_text
from interlock.contracts.values import MAX_DEPTH, Json, require_storable

_SCALARS = frozenset({str, int, float, bool, type(None)})
_TEXT = frozenset({str})


def to_json(value: object, name: str) -> Json:
    """Returns the value as JSON, by the rules for a tool's result. Raises `invalid_input` with a path under `name`."""
    if not is_json(value):
        # Imported late to save start-up time, because most programs pass plain JSON.
        from interlock.services.adapters.python.storing import ValueProblem, store_untyped

        try:
            value = store_untyped(value)
        except ValueProblem as problem:
            where = path_text((name, *problem.path))
            raise InterlockError("invalid_input", f"{where} {problem.reason}", path=where) from None
    require_storable(value, "invalid_input", name)
    return value


def is_json(value: object, depth_left: int = MAX_DEPTH) -> bool:
    """Whether the value is made only of JSON's own types, and not of their subclasses."""
    if type(value) is dict:
        return _TEXT.issuperset(map(type, value)) and _are_json(value.values(), depth_left)
    return _are_json(value, depth_left) if type(value) is list else type(value) in _SCALARS


def _are_json(values: Collection[object], depth_left: int) -> bool:
    return depth_left > 0 and (
        _SCALARS.issuperset(map(type, values)) or all(is_json(each, depth_left - 1) for each in values)
    )
