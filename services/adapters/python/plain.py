"""Reads the arguments of a tool whose parameters have only JSON's own types, such as `str` or `list[int]`.

Such arguments have no stored form to convert and no nested default to fill in, so pydantic can read them directly.
"""

from typing import Any, cast

import msgspec
from pydantic_core import SchemaValidator, core_schema

from interlock.services.adapters.adapter import Arguments
from interlock.services.adapters.python import types
from interlock.services.adapters.python.types import Node


class PlainArguments:
    """A shortcut past `Reader.match`, for calls that give every parameter."""

    def __init__(self, parameters: dict[str, Node]) -> None:
        fields = {
            name: core_schema.typed_dict_field(cast(Any, node), required=False) for name, node in parameters.items()
        }
        self._validate = SchemaValidator(core_schema.typed_dict_schema(fields)).validate_python
        self._names = parameters.keys()

    def covers(self, args: Arguments) -> bool:
        return args.keys() == self._names

    def check(self, args: Arguments) -> None:
        """Raises `ValidationError` if `read` would."""
        self._validate(args)

    def read(self, args: Arguments) -> dict[str, Any]:
        """Returns the function's keyword arguments, as a copy that it may change. Raises `ValidationError`."""
        values: dict[str, Any] = self._validate(msgspec.to_builtins(args))
        return values


def plain_arguments(model: Node) -> PlainArguments | None:
    """Returns the shortcut for a model that has one aliased field for each parameter, if every field is plain."""
    if model["type"] != "model":
        return None
    parameters = {each["validation_alias"]: each["schema"] for each in types.children(model["schema"], "fields")}
    return PlainArguments(parameters) if all(map(types.is_plain, parameters.values())) else None
