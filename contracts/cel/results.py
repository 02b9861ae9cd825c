"""Takes a result from the CEL library without crashing on an optional."""

from typing import Any


def unwrapped(result: Any) -> object:
    """Converts a CEL result to Python.

    This is slower than `plain_value`, but it raises on an optional, where `plain_value` could crash the process.
    """
    value = result.value()
    if isinstance(value, dict):
        return {key: unwrapped(child) for key, child in value.items()}
    return [unwrapped(item) for item in value] if isinstance(value, list) else value
