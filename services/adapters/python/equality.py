"""Compares two Python values by type and content, and finds the paths at which they differ."""

from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import suppress
from decimal import Decimal
from typing import Any

from interlock.contracts.errors import FieldPath
from interlock.services.adapters.python.storing import attributes, store_untyped


def differences(one: Any, other: Any, as_stored: bool = False) -> Iterator[FieldPath]:
    """Yields the paths of the parts that are unequal or of different types. Private attributes are not compared.

    With `as_stored`, two parts are equal if they are stored as the same JSON. This is needed for a tuple in a field of
    type `Any`, because the tuple is read back as a list.
    """
    if one is other:
        return
    if type(one) is type(other) and (left := _parts(one)) is not None and (right := _parts(other)) is not None:
        if left.keys() == right.keys():
            for key in left:
                yield from ((key, *path) for path in differences(left[key], right[key], as_stored))
            return
    else:
        with suppress(Exception):
            if (type(one) is type(other) or {type(one), type(other)} <= {int, float, Decimal}) and one == other:
                return
    with suppress(ValueError):
        if as_stored and store_untyped(one) == store_untyped(other):
            return
    yield ()


def is_same(one: Any, other: Any) -> bool:
    return next(differences(one, other), None) is None


def _parts(value: Any) -> Mapping[Any, Any] | None:
    """Returns a container's items by index, key or field name. Returns None for any other value."""
    if isinstance(value, list | tuple | deque):
        return dict(enumerate(value))
    return value if isinstance(value, Mapping) else attributes(value)
