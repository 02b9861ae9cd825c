"""Reads and replaces the value at a path inside JSON, without changing the original."""

import copy
from collections.abc import Iterable
from typing import Any

from interlock.contracts.errors import FieldPath
from interlock.contracts.values import Json

ABSENT: Any = object()
"""A marker for "no value", which is distinct from None."""


def find(value: Json, path: FieldPath) -> Json:
    """Returns the value at a path, or `ABSENT`."""
    for key in path:
        in_list = isinstance(value, list) and isinstance(key, int) and -len(value) <= key < len(value)
        if not (in_list or (isinstance(value, dict) and key in value)):
            return ABSENT
        value = value[key]
    return value


def put_all(value: Json, changes: Iterable[tuple[FieldPath, Any]]) -> Json:
    """Returns a copy of a list or dictionary with each change made at its path, or the original if there are none."""
    changed = value
    for path, child in changes:
        changed = copy.copy(value) if changed is value else changed
        changed[path[0]] = put(find(changed, path[:1]), path[1:], child)
    return changed


def put(value: Json, path: FieldPath, child: Any) -> Json:
    """Returns a copy of the value with `child` at a path. Missing containers are created."""
    if not path:
        return child
    key, rest = path[0], path[1:]
    if isinstance(key, str):
        entries = value if isinstance(value, dict) else {}
        return entries | {key: put(entries.get(key), rest, child)}
    items = list(value) if isinstance(value, list) else []
    items += [None] * (max(key + 1, -key) - len(items))
    items[key] = put(items[key], rest, child)
    return items
