"""Converts the Python values that a program passes to a client, such as a run's input, to JSON."""

from interlock.contracts.errors import InterlockError, path_text
from interlock.contracts.values import MAX_DEPTH, Json, require_storable

_SCALARS = frozenset({str, int, float, bool, type(None)})


def to_json(value: object, name: str) -> Json:
    """Returns the value as JSON, by the rules for a tool's result. Raises `invalid_input` with a path under `name`."""
    if not _is_json(value, MAX_DEPTH):
        # Imported late to save start-up time, because most programs pass plain JSON.
        from interlock.services.adapters.python.storing import ValueProblem, store_untyped

        try:
            value = store_untyped(value)
        except ValueProblem as problem:
            where = path_text((name, *problem.path))
            raise InterlockError("invalid_input", f"{where} {problem.reason}", path=where) from None
    require_storable(value, "invalid_input", name)
    return value


def _is_json(value: object, depth_left: int) -> bool:
    if type(value) is dict:
        return all(type(key) is str for key in value) and _is_json(list(value.values()), depth_left)
    if type(value) is list:
        return depth_left > 0 and all(type(each) in _SCALARS or _is_json(each, depth_left - 1) for each in value)
    return type(value) in _SCALARS
