"""Functions that inspect pydantic's core schemas: a type's wrappers, its fields, and the fields' keys."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeAlias

from interlock.contracts.errors import FieldPath

Node: TypeAlias = Mapping[str, Any]
"""One node of a core schema, as `pydantic_core.core_schema` defines it."""
Config: TypeAlias = Mapping[str, Any]
"""The pydantic options that apply to a node, as in `pydantic_core.core_schema.CoreConfig`."""

ANY: Node = {"type": "any"}
VALIDATORS = ("function-before", "function-after", "function-wrap")
SETS = ("set", "frozenset")
SEQUENCES = ("list", "deque", "generator", *SETS)
MAPPINGS = ("dict", "frozendict", "ordered-dict", "counter")
TEMPORALS = ("datetime", "date", "time", "timedelta")

_PLAIN_TYPES = ("any", "none", "bool", "int", "float", "str", "list", "dict", "nullable", "default")
_PLAIN_OPTIONS = {"type", "schema", "items_schema", "keys_schema", "values_schema", "default", "metadata"}
_WRAPPED_KEY = {
    "json-or-python": "json_schema",
    "lax-or-strict": "strict_schema",
    **dict.fromkeys(("default", "nullable", "custom-error", "definitions", *VALIDATORS), "schema"),
}
CHILD_KEYS = (
    *("schema", "items_schema", "keys_schema", "values_schema", "extras_schema", "return_schema", "arguments_schema"),
    *("json_schema", "python_schema", "lax_schema", "strict_schema", "steps", "choices", "definitions"),
    *("fields", "computed_fields", "serialization"),
)


def children(node: Node, key: str) -> list[Node]:
    """Returns the nodes under one key of a node, whether the key holds one node, a list or a mapping."""
    held = node.get(key)
    if isinstance(held, dict):
        return list(held.values()) if key in ("fields", "choices") else [held]
    return [each[0] if isinstance(each, tuple) else each for each in held or () if not isinstance(each, str)]


def descendants(node: Node) -> Iterator[Node]:
    """Yields a node and every node nested in it. References are not followed."""
    yield node
    for key in CHILD_KEYS:
        for child in children(node, key):
            yield from descendants(child)


def inner(node: Node, definitions: Mapping[str, Node]) -> Node | None:
    """Returns the node inside a wrapper, such as a validator or a default. Returns None for any other node."""
    if node["type"] == "definition-ref":
        return definitions.get(node["schema_ref"])
    if node["type"] == "chain":
        return children(node, "steps")[0]
    return node[_WRAPPED_KEY[node["type"]]] if node["type"] in _WRAPPED_KEY else None


def layers(node: Node, definitions: Mapping[str, Node]) -> list[Node]:
    """Returns the node and each node that it wraps, outermost first."""
    found = [node]
    while (wrapped := inner(found[-1], definitions)) is not None:
        found.append(wrapped)
    return found


def is_plain(node: Node) -> bool:
    """Whether the type is made only of JSON's own types, with no option that could change or refuse a value."""
    return all(
        each["type"] in _PLAIN_TYPES
        and each.keys() <= _PLAIN_OPTIONS
        and each.get("keys_schema", ANY)["type"] in ("str", "any")
        for each in descendants(node)
    )


def is_from_pydantic(function: object) -> bool:
    """Whether a validator or serializer is part of one of pydantic's own types."""
    module = getattr(getattr(function, "func", function), "__module__", None) or ""
    return module.partition(".")[0] == "pydantic"


def has_user_validator(node: Node) -> bool:
    return isinstance(node.get("function"), dict) and not is_from_pydantic(node["function"]["function"])


def has_user_serializer(node: Node) -> bool:
    return "function" in node.get("serialization", ()) and not is_from_pydantic(node["serialization"]["function"])


def is_secret(node: Node) -> bool:
    """Whether pydantic would write this node's value as asterisks."""
    serializer = node.get("serialization", {}).get("function")
    return is_from_pydantic(serializer) and "secret" in getattr(serializer, "__name__", "")


def temporal_unit(kind: str, config: Config) -> str | None:
    """Returns `seconds` or `milliseconds` if a model's options store this kind of time as a number, or else None."""
    as_float = kind == "timedelta" and config.get("ser_json_timedelta") == "float"
    unit: str = config.get("ser_json_temporal", "seconds" if as_float else "iso8601")
    return None if unit == "iso8601" else unit


@dataclass(frozen=True)
class Field:
    """A field of a model, dataclass or TypedDict."""

    name: str
    node: Node
    config: Config

    @cached_property
    def paths(self) -> list[FieldPath]:
        """The paths at which pydantic looks for the field in its input, in order."""
        alias = self.node.get("validation_alias")
        if alias is None or not self.config.get("validate_by_alias", True):
            return [(self.name,)]
        choices = [[alias]] if isinstance(alias, str) else alias if isinstance(alias[0], list) else [alias]
        return [*map(tuple, choices), *([(self.name,)] if self.config.get("validate_by_name") else [])]

    @property
    def stored_key(self) -> str:
        """The key under which the field is written in stored JSON."""
        return str(self.node.get("serialization_alias", self.name))

    @property
    def default(self) -> Node | None:
        """The node that holds the field's default or default factory, if it has one."""
        schema: Node = self.node["schema"]
        return schema if schema["type"] == "default" and {"default", "default_factory"} & schema.keys() else None


def fields_of(node: Node, config: Config) -> list[Field]:
    """Returns the fields that can be given as input, which leaves out those with `init=False`."""
    fields = node["fields"]
    named = fields.items() if isinstance(fields, dict) else ((each["name"], each) for each in fields)
    return [Field(name, each, config) for name, each in named if each.get("init", True)]


def accepts_stored_key(field: Field, fields: list[Field]) -> bool:
    """Whether a field can be read from its stored key. It can, unless another field is read from that key."""
    return all(path[0] != field.stored_key for each in fields if each is not field for path in each.paths)


def derived_fields(node: Node) -> dict[str, tuple[str, Node]]:
    """Returns the name and type of each computed or `init=False` field, by stored key. These are never input."""
    computed = {
        each.get("alias", each["property_name"]): (each["property_name"], each["return_schema"])
        for each in children(node, "computed_fields")
    }
    return computed | {
        each.get("serialization_alias", each["name"]): (each["name"], each["schema"])
        for each in children(node, "fields")
        if not each.get("init", True)
    }


def allows_extras(node: Node, config: Config) -> bool:
    return bool(node.get("extra_behavior", config.get("extra_fields_behavior")) == "allow")
