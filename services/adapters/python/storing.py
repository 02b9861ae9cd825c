"""Converts Python values to the JSON that the journal stores.

The JSON is what pydantic would write, except where that would lose something or vary between processes: secrets are
written in full, sets are sorted, any bytes become text, and an excluded field is kept unless it holds its default.
"""

import dataclasses
import math
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Set, ValuesView
from contextlib import suppress
from enum import Enum
from functools import cache, lru_cache, partial
from typing import Any, Literal, cast

import msgspec
from pydantic import BaseModel, RootModel, Secret, SecretBytes, SecretStr, TypeAdapter
from pydantic.dataclasses import is_pydantic_dataclass
from pydantic_core import (
    PydanticSerializationUnexpectedValue,
    SchemaSerializer,
    core_schema,
    to_json,
    to_jsonable_python,
)

from interlock.contracts.errors import FieldPath
from interlock.contracts.values import MAX_DEPTH, Json
from interlock.services.adapters.python import scalars, types
from interlock.services.adapters.python.types import ANY, Config, Node

SECRETS = (Secret, SecretStr, SecretBytes)
_SCALARS = frozenset({str, int, float, bool, type(None)})
_FIELD_HOLDERS = ("model-fields", "dataclass-args")
_FORM_OPTIONS = ("ser_json_timedelta", "ser_json_temporal")
_MAY_BE_NONE = ("nullable", "none", "any", "union", "tagged-union", "literal", "enum", "json", "function-plain")
# Without this option pydantic would write NaN as null, and the later check that refuses NaN would miss it.
_KEEP_NAN: Config = {"ser_json_inf_nan": "constants"}


class ValueProblem(ValueError):
    """Raised when a value cannot be stored or read. `reason` is worded to follow `path` in an error message."""

    def __init__(self, path: FieldPath, reason: str) -> None:
        super().__init__(reason)
        self.path = path
        self.reason = reason


def store_untyped(value: Any, config: Config | None = None) -> Json:
    """Returns a value's JSON, going by its runtime type and not by an annotation. Raises `ValueProblem`."""
    if type(value) in _SCALARS:
        return value
    return _UntypedWriter(config or {}, None).store(value, ())


def store_nearest(value: Any) -> tuple[Json, list[ValueProblem]]:
    """Returns a value's JSON with null for each part that cannot be stored, and the problem with each such part."""
    problems: list[ValueProblem] = []
    return _UntypedWriter({}, problems).store(value, ()), problems


def attributes(value: Any) -> dict[str, Any] | None:
    """Returns the fields of a model or dataclass by name, or None for any other value."""
    if isinstance(value, BaseModel):
        declared = {name: each for name, each in vars(value).items() if name in type(value).model_fields}
        return declared | (value.model_extra or {})
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {each.name: getattr(value, each.name) for each in dataclasses.fields(value) if hasattr(value, each.name)}
    return None


class _UntypedWriter:
    """Stores a value by its runtime type. Each problem is appended to `problems`, or raised if `problems` is None."""

    def __init__(self, config: Config, problems: list[ValueProblem] | None) -> None:
        self._config = config
        self._problems = problems
        self._ancestors: set[int] = set()

    def store(self, value: Any, path: FieldPath) -> Json:
        if type(value) in _SCALARS:
            return value
        if id(value) in self._ancestors:
            return self._unstorable(path, "holds itself")
        if len(self._ancestors) > MAX_DEPTH:
            return self._unstorable(path[:3], f"is nested more than {MAX_DEPTH} deep")
        self._ancestors.add(id(value))
        try:
            return self._convert(value, path)
        except ValueProblem:
            raise
        except Exception:
            return self._unstorable(path, f"is a {type(value).__name__}, which is not JSON")
        finally:
            self._ancestors.remove(id(value))

    def _unstorable(self, path: FieldPath, reason: str) -> Json:
        if self._problems is None:
            raise ValueProblem(path, reason) from None
        self._problems.append(ValueProblem(path, reason))
        return None

    def _convert(self, value: Any, path: FieldPath) -> Json:
        if isinstance(value, Enum):
            # The enclosing model's options are ignored, because an enum's schema lists its members in only one form.
            return _UntypedWriter({}, self._problems).store(value.value, path)
        if isinstance(value, SECRETS):
            return self.store(value.get_secret_value(), path)
        if isinstance(value, bytes | bytearray | memoryview):
            return scalars.bytes_text(bytes(value), self._config)
        if isinstance(value, BaseModel) or is_pydantic_dataclass(type(value)):
            return self._model(value, path)
        if (fields := attributes(value)) is not None or isinstance(value, Mapping):
            return self._mapping(value if fields is None else fields, path)
        if isinstance(value, list | tuple | deque | Set | ValuesView | Iterator):
            items = [self.store(each, (*path, index)) for index, each in enumerate(value)]
            return sorted(items, key=scalars.set_order) if isinstance(value, set | frozenset) else items
        options = tuple((name, self._config[name]) for name in _FORM_OPTIONS if name in self._config)
        return _inferring_serializer(options).to_python(value, mode="json")

    def _mapping(self, value: Mapping[Any, Any], path: FieldPath) -> Json:
        stored: dict[str, Json] = {}
        for key, child in value.items():
            text = key if type(key) is str else scalars.key_text(self.store(key, path))
            while text in stored:
                self._unstorable(path, "has two keys that are the same as text")
                text += "'"
            stored[text] = self.store(child, (*path, text))
        return stored

    def _model(self, value: Any, path: FieldPath) -> Json:
        with suppress(Exception):
            return _class_writer(cast(Any, type(value))).store(value)
        # The model's serializer failed. Store it field by field, to name the field at fault and keep the others.
        declared = type(value).__pydantic_fields__
        keys = {name: field.serialization_alias or name for name, field in declared.items()}
        fields = {keys.get(name, name): each for name, each in (attributes(value) or {}).items()}
        known = len(self._problems or ())
        stored = self.store(value.root, path) if isinstance(value, RootModel) else self._mapping(fields, path)
        if len(self._problems or ()) == known:
            self._unstorable(path, f"is a {type(value).__name__} whose serializer or computed field fails")
        return stored


@lru_cache
def _inferring_serializer(options: tuple[tuple[str, str], ...]) -> SchemaSerializer:
    return SchemaSerializer(core_schema.any_schema(), cast(Any, {**dict(options), **_KEEP_NAN}))


@lru_cache(maxsize=1024)
def _class_writer(cls: Any) -> "Writer":
    return Writer(TypeAdapter(cls).core_schema, checked=False)


class Writer:
    """Stores the values of one declared type. `store(value)` returns the JSON.

    It uses a copy of the type's core schema in which pydantic's lossy serializers are replaced by exact ones. A
    `checked` writer raises if a part of the value is not of its declared type.
    """

    def __init__(self, schema: Node, checked: bool, config: Config | None = None) -> None:
        config = config or {}
        self._checked = checked
        self._definitions = {each["ref"]: each for each in types.children(schema, "definitions")}
        self._exact_definitions = [self._exact(each, {}) for each in self._definitions.values()]
        self.store = self._store_with(self._exact(schema["schema"] if self._definitions else schema, config), config)

    def _store_with(self, exact: Node, config: Config) -> Callable[[Any], Json]:
        """Returns a function that serializes by the schema `exact`.

        The serializer is built on first use, because a recursive type refers to definitions that are not ready yet.
        """

        @cache
        def serializer() -> SchemaSerializer:
            whole = core_schema.definitions_schema(cast(Any, exact), cast(Any, self._exact_definitions))
            return SchemaSerializer(whole, cast(Any, {**config, **_KEEP_NAN}))

        warnings: Literal["error", "none"] = "error" if self._checked else "none"
        return lambda value: serializer().to_python(value, mode="json", by_alias=True, warnings=warnings)

    def _exact(self, node: Node, config: Config) -> dict[str, Any]:
        """Returns a copy of a node in which the node and all its descendants serialize without loss."""
        kind, config = node["type"], node.get("config", config)
        copy = {**node, **{key: self._exact_children(node, key, config) for key in types.CHILD_KEYS if key in node}}
        if kind.endswith("-field") and "schema" in node:
            return _keeping_excluded(copy, self._is_unset_by_none(node["schema"]))
        if "config" in node:
            copy["config"] = {**config, **_KEEP_NAN, "polymorphic_serialization": False}
        if kind in types.MAPPINGS and (keys := node.get("keys_schema", ANY))["type"] not in ("str", "int"):
            store = self._store_with(self._exact(keys, config), config)
            copy["keys_schema"] = _by_function(lambda key: scalars.key_text(store(key)))
        reference = {"ref": copy.pop("ref")} if "ref" in copy else {}
        if kind in ("model", "dataclass"):
            # `cls` is replaced by `object`. Otherwise pydantic would ignore this copy of the schema, and use the
            # serializer that the class was built with.
            store = self._store_with(self._with_serializer(copy | {"cls": object}, config), config)
            return _by_function(partial(_instance, node["cls"], config, store)) | reference
        if types.is_secret(node):
            content = self._exact(types.layers(node, self._definitions)[-1], config)
            return _by_function(partial(_revealed, self._store_with(content, config))) | reference
        return self._with_serializer(copy, config) | reference

    def _exact_children(self, node: Node, key: str, config: Config) -> Any:
        held, found = node[key], types.children(node, key)
        if key == "serialization":
            names = [name for name in ("schema", "return_schema") if name in held]
            return held | {name: self._exact(held[name], config) for name in names}
        if key == "choices" and isinstance(held, list):
            found.sort(key=self._subclasses_first)
        exact = [self._exact(each, config) for each in found]
        if isinstance(held, dict):
            return dict(zip(held, exact, strict=True)) if key in ("fields", "choices") else exact[0]
        return exact or held

    def _subclasses_first(self, choice: Node) -> int:
        """A sort key for a union's choices, so that an instance is not stored as its base class."""
        node = types.layers(choice, self._definitions)[-1]
        return -len(node["cls"].__mro__) if node["type"] in ("model", "dataclass") else 0

    def _with_serializer(self, node: dict[str, Any], config: Config) -> dict[str, Any]:
        """Keeps a node's own serializer if it has one, and otherwise gives the node an exact serializer."""
        serializer = node.pop("serialization", None)
        if serializer is None:
            return self._with_exact_serializer(node, config)
        if serializer["type"] == "any":
            return self._exact(ANY, config)
        if serializer["type"] in ("function-plain", "function-wrap"):
            # A serializer's output is converted too, because it may hold sets, bytes or secrets.
            serializer.setdefault("return_schema", self._exact(ANY, config))
        if serializer["type"] == "function-wrap":
            serializer.setdefault("schema", self._with_exact_serializer(node, config))
        return node | {"serialization": serializer}

    def _with_exact_serializer(self, node: dict[str, Any], config: Config) -> dict[str, Any]:
        """Replaces pydantic's built-in serializer for the kinds of node where it is lossy."""
        kind = node["type"]
        if kind in ("any", "function-plain", "is-instance", "call"):
            return _by_function(partial(store_untyped, config=config))
        if kind == "enum" and any(type(each.value) not in _SCALARS for each in node["members"]):
            return _wrapped(node, partial(_member, node["cls"]))
        if kind == "bytes":
            return _by_function(partial(_bytes, config))
        if kind in types.SEQUENCES:
            node.setdefault("items_schema", self._exact(ANY, config))
        if kind in types.MAPPINGS:
            node.setdefault("values_schema", self._exact(ANY, config))
            return node if node["keys_schema"]["type"] in ("str", "int") else _wrapped(node, _refuse_key_collisions)
        if kind in ("model-fields", "typed-dict") and types.allows_extras(node, config):
            node.setdefault("extras_schema", self._exact(ANY, config))
        if kind in types.SETS or (kind in types.VALIDATORS and types.has_user_validator(node)):
            return node if node.get("schema", ANY)["type"] in _FIELD_HOLDERS else _wrapped(node, _sorted_if_set)
        if kind in types.TEMPORALS and types.temporal_unit(kind, config):
            return _wrapped(node, partial(_number_if_exact, node, config))
        if kind == "float" and config.get("ser_json_inf_nan") == "strings":
            return _wrapped(node, _text_unless_finite)
        if kind == "json":
            return _wrapped(node.get("schema") or self._exact(ANY, config), _quoted_if_text)
        return node

    def _is_unset_by_none(self, schema: Node) -> bool:
        """Whether this is a field such as `count: int = None`, where the default is None but the type refuses None."""
        return schema.get("default", ...) is None and not any(
            each["type"] in _MAY_BE_NONE or "serialization" in each for each in types.layers(schema, self._definitions)
        )


def _by_function(function: Callable[[Any], Json]) -> dict[str, Any]:
    """Returns a node that is serialized by calling `function(value)`."""
    return {"type": "any", "serialization": core_schema.plain_serializer_function_ser_schema(function)}


def _wrapped(node: Node, function: Callable[[Any, Any], Json]) -> dict[str, Any]:
    """Returns a node that is serialized by `function(value, handler)`, where `handler` serializes as `node` does."""
    serializer = core_schema.wrap_serializer_function_ser_schema(function, schema=cast(Any, node))
    return {"type": "any", "serialization": serializer}


def _instance(cls: type, config: Config, store: Callable[[Any], Json], value: Any) -> Json:
    if value is None:
        return None
    if not isinstance(value, cls):
        raise PydanticSerializationUnexpectedValue(f"Expected {cls.__name__}")
    return store_untyped(value) if type(value) is not cls and config.get("polymorphic_serialization") else store(value)


def _member(cls: type, value: Any, handler: Callable[[Any], Json]) -> Json:
    return store_untyped(value) if isinstance(value, cls) else handler(value)


def _revealed(store: Callable[[Any], Json], value: Any) -> Json:
    if value is not None and not isinstance(value, SECRETS):
        raise PydanticSerializationUnexpectedValue("Expected a secret")
    return None if value is None else store(value.get_secret_value())


def _bytes(config: Config, value: Any) -> Json:
    if value is not None and not isinstance(value, bytes | bytearray):
        raise PydanticSerializationUnexpectedValue("Expected bytes")
    return store_untyped(value, config)


def _sorted_if_set(value: Any, handler: Callable[[Any], Json]) -> Json:
    stored = handler(value)
    return sorted(stored, key=scalars.set_order) if isinstance(value, set | frozenset) else stored


def _refuse_key_collisions(value: Any, handler: Callable[[Any], Json]) -> Json:
    stored = handler(value)
    if isinstance(value, Mapping) and len(stored) < len(value):
        raise ValueError("two keys are the same as text")
    return stored


def _number_if_exact(node: Node, config: Config, value: Any, handler: Callable[[Any], Json]) -> Json:
    """Stores a time as a number if that reads back the same, and otherwise as ISO 8601 text.

    A number cannot say that a time has no zone, or hold every microsecond of a distant date.
    """
    number = handler(value)
    return number if scalars.read_temporal(number, node, config) == value else to_jsonable_python(value)


def _text_unless_finite(value: Any, handler: Callable[[Any], Json]) -> Json:
    return to_json(value).decode() if isinstance(value, float) and not math.isfinite(value) else handler(value)


def _quoted_if_text(value: Any, handler: Callable[[Any], Json]) -> Json:
    """Stores the parsed value of a field of pydantic's `Json` type.

    A value that is a string is JSON-encoded again, because `Reader` parses any string in such a field as JSON.
    """
    stored = handler(value)
    return msgspec.json.encode(stored).decode() if isinstance(stored, str) else stored


def _keeping_excluded(field: dict[str, Any], unset_by_none: bool) -> dict[str, Any]:
    """Changes a field so that it is stored even if it is marked as excluded.

    The field is still left out if reading would restore its value from the default, or if it is excluded and has no
    JSON form.
    """
    schema = field["schema"]
    always, condition = field.pop("serialization_exclude", False), field.pop("serialization_exclude_if", None)
    factory = schema.get("default_factory")
    defaults = [schema["default"]] if "default" in schema else [factory()] if factory in (list, dict, set) else []

    def is_left_out(value: Any) -> bool:
        if not always and not (condition and condition(value)):
            return unset_by_none and value is None
        return bool(store_nearest(value)[1]) or any(type(each) is type(value) and each == value for each in defaults)

    if always or condition or unset_by_none:
        field["serialization_exclude_if"] = is_left_out
    return field
