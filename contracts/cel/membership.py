"""Turns `a in x.ids`, which scans a list, into a look-up in a mapping that has the list's items as its keys."""

import re
from collections.abc import Mapping

from interlock.contracts.cel.syntax import STRING_LITERAL
from interlock.contracts.values import Json

# What may follow the path binds no more tightly than `in` does, so the path is the whole of the right operand.
_TEST = re.compile(
    rf"{STRING_LITERAL}|//[^\n]*|`[^`]*`|(?<![\w.])in\s+(?P<path>[A-Za-z_]\w*(?:\.\w+)*)(?=\s*(?:[)\]}},:?&|=!<>]|\Z))",
    re.DOTALL,
)


def paths_in(source: str) -> tuple[str, ...]:
    """Returns each path, such as `x.ids`, that is the right operand of an `in`."""
    return tuple(dict.fromkeys(match["path"] for match in _TEST.finditer(source) if match["path"]))


def index_of(path: str, variables: Mapping[str, Json]) -> dict[str | int, bool] | None:
    """Returns a mapping whose keys are the items of the list at `path`, or None if its items cannot be keys."""
    value: Json = variables
    for name in path.split("."):
        value = value.get(name) if isinstance(value, Mapping) else None
    if isinstance(value, list) and all(type(item) in (str, int) for item in value):
        return dict.fromkeys(value, True)
    return None


def rewritten(source: str, indexes: Mapping[str, str]) -> str:
    """Returns the source with each path in `indexes` replaced by the name of the variable that holds its index.

    The result is the same unless it is an error: a mapping refuses some left operands that a list merely lacks.
    """
    return _TEST.sub(lambda match: f"in {indexes[match['path']]}" if match["path"] in indexes else match[0], source)
