"""Writes arguments as the fields of a form. Nested names go in brackets, as in `items[0][price]`."""

from collections.abc import Iterator
from decimal import Decimal

from interlock.contracts.errors import FieldPath
from interlock.contracts.tool_settings import ListStyle
from interlock.contracts.values import Json


def fields(name: str, value: Json, lists: ListStyle) -> Iterator[tuple[str, str]]:
    """Yields the name and text of each field of one argument. Null, and an empty list or mapping, have no field."""
    if isinstance(value, dict):
        for key, child in value.items():
            yield from fields(f"{name}[{key}]", child, lists)
    elif isinstance(value, list):
        for index, item in enumerate(value):
            yield from fields(name + {"indexed": f"[{index}]", "brackets": "[]", "repeated": ""}[lists], item, lists)
    elif value is not None:
        yield name, _text(value)


def problems(value: Json, lists: ListStyle, path: FieldPath = ()) -> Iterator[tuple[FieldPath, str]]:
    """Yields each part of a value that the provider would read back as something else, with the reason."""
    if isinstance(value, dict):
        for key, child in value.items():
            # Such a name could set a field that policy and the approver saw with another value, or did not see.
            if not key or "[" in key or "]" in key:
                yield (*path, key), "a name in a form cannot be empty or hold a bracket; nest a mapping instead"
            yield from problems(child, lists, (*path, key))
    elif isinstance(value, list):
        for index, item in enumerate(value):
            if lists != "indexed" and isinstance(item, dict | list):
                yield (*path, index), f"with `form_lists: {lists}`, a list can hold only scalars"
            elif not any(fields("", item, lists)):
                yield (*path, index), "a form has no way to write a null or empty item of a list"
            yield from problems(item, lists, (*path, index))


def _text(value: str | float) -> str:
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, float):
        # Providers refuse an exponent, and refuse "2500.0" where they want a whole number.
        return format(Decimal(repr(value)), "f").removesuffix(".0")
    return str(value)
