"""Reads JSON as a Python type, in two passes.

`Reader.match` pairs each part of the JSON with its part of the type, refuses unknown keys, and converts stored forms to
the input that pydantic expects. `Reader.validate` then has pydantic build the Python value.
"""

import copy
import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, cast

from pydantic_core import SchemaValidator, ValidationError, core_schema, to_json, to_jsonable_python

from interlock.contracts.errors import FieldPath, did_you_mean
from interlock.contracts.values import Json
from interlock.services.adapters.python import scalars, types
from interlock.services.adapters.python.equality import is_same
from interlock.services.adapters.python.json_paths import ABSENT, find, put
from interlock.services.adapters.python.storing import ValueProblem, store_untyped
from interlock.services.adapters.python.types import ANY, Config, Field, Node

_LISTS = (*types.SEQUENCES, "tuple", "named-tuple", "call")
_CLASSES = ("model", "dataclass")
_NO_CONFIG: Config = {}
_REFUSED: Any = object()


class UnknownKey(ValueProblem):
    """The JSON has a key for which the type has no field."""


class Child(NamedTuple):
    """A `Part` inside another, with its position."""

    place: FieldPath
    """The child's path within its parent's JSON."""
    name: Any
    """The child's field name, index or key in the Python value."""
    part: "Part"


@dataclass(slots=True)
class Part:
    """A piece of JSON, paired with the type that it matched. Parts form a tree."""

    written: Json
    """The JSON, as the spec wrote it or the journal stored it."""
    given: Any
    """The same value, converted to the input that is given to pydantic."""
    node: Node
    """The matched type, without wrappers such as validators and defaults."""
    config: Config
    children: Sequence[Child] = ()
    missing: Sequence[Field] = ()
    """The fields that the JSON omits and that have defaults."""
    is_json: bool = True
    """False if `given` holds something that JSON cannot: binary data, or a key that is not text."""
    declared: Node = field(default_factory=lambda: ANY)
    """The type as it was declared, with its wrappers."""


class _Layout(NamedTuple):
    """The fields of one model, dataclass or TypedDict. `derived` fields are stored but cannot be given as input."""

    fields: list[Field]
    derived: dict[str, tuple[str, Node]]
    read_keys: set[str | int]
    """The top-level JSON keys from which pydantic reads these fields."""


class Reader:
    """Reads JSON as values of one type, whether a spec wrote the JSON or `Writer` stored it."""

    def __init__(self, schema: Node) -> None:
        self.schema = schema
        self.definitions = {each["ref"]: each for each in types.children(schema, "definitions")}
        validators = {each["type"] for each in types.descendants(schema) if types.has_user_validator(each)}
        self.has_validators = bool(validators)
        # A strict type can refuse valid JSON that has been through a `before` validator or a user's serializer. For
        # such a type, `validate` may retry in lax mode.
        has_serializers = any(map(types.has_user_serializer, types.descendants(schema)))
        self._may_retry_lax = has_serializers or bool(validators & {"function-before", "function-wrap"})
        self._layouts: dict[tuple[int, int], _Layout] = {}
        self._validators: dict[tuple[int, int], tuple[SchemaValidator, Node, Config]] = {}

    def match(self, written: Json, lenient: bool = False) -> Part:
        """Pairs JSON with the type. Raises `ValueProblem`.

        `lenient` accepts unknown keys, and floats that may have lost digits. It is for values that have already been
        sent or stored.
        """
        return self.match_part(self.schema, _NO_CONFIG, written, lenient)

    def match_part(self, node: Node, config: Config, written: Json, lenient: bool = False) -> Part:
        return _Matcher(self, lenient).match(node, config, written)

    def read(self, written: Json, lenient: bool = False) -> Any:
        """Returns the Python value. Raises `ValueProblem`, `ValidationError`, or whatever a validator raises."""
        return self.validate_whole(self.match(written, lenient))

    def validate_whole(self, part: Part) -> Any:
        return self.validate(self.schema, _NO_CONFIG, part)

    def validate(self, node: Node, config: Config, part: Part) -> Any:
        """Has pydantic build the Python value of one part, as the type `node`.

        A type error is retried in lax mode if the type has a `before` or `wrap` validator, or a user's serializer.
        After such a validator, pydantic no longer treats the input as JSON. Such a serializer may have stored a
        different JSON type than the declared one.
        """
        if (key := (id(node), id(config))) not in self._validators:
            self._validators[key] = self.validator(node, config), node, config
        validator = self._validators[key][0]
        if part.is_json:
            try:
                return validator.validate_json(to_json(part.given))
            except ValidationError as error:
                wrong_type = any(each["type"].endswith(("_type", "is_instance_of")) for each in error.errors())
                if not (wrong_type and self._may_retry_lax):
                    raise
                return validator.validate_json(to_json(part.given), strict=False)
        return validator.validate_python(copy.deepcopy(part.given), strict=False)

    def validator(self, node: Node, config: Config) -> SchemaValidator:
        return SchemaValidator(cast(Any, self.standalone(node)), cast(Any, config))

    def layout(self, node: Node, config: Config) -> "_Layout":
        if (key := (id(node), id(config))) not in self._layouts:
            fields = types.fields_of(node, config)
            read_keys = {path[0] for each in fields for path in each.paths}
            self._layouts[key] = _Layout(fields, types.derived_fields(node), read_keys)
        return self._layouts[key]

    def standalone(self, node: Node) -> Node:
        """Returns one node as a complete core schema, by adding the definitions that the node may refer to."""
        if node["type"] == "definitions" or not self.definitions:
            return node
        unnamed = {key: value for key, value in node.items() if key != "ref"}
        return {"type": "definitions", "schema": unnamed, "definitions": list(self.definitions.values())}


class _Matcher:
    """One pass of `Reader.match` over a JSON value."""

    def __init__(self, reader: Reader, lenient: bool) -> None:
        self._reader = reader
        self._lenient = lenient
        # Without this cache, matching a recursive union would take exponential time.
        self._union_cache: dict[tuple[int, int, int], tuple[Json, Part | ValueProblem]] = {}

    def match(self, node: Node, config: Config, written: Json) -> Part:
        part = self._unwrapped(node, config, written)
        part.declared = node
        return part

    def _child(self, place: FieldPath, name: Any, node: Node, config: Config, written: Json) -> Child:
        try:
            return Child(place, name, self.match(node, config, written))
        except ValueProblem as problem:
            raise type(problem)((*place, *problem.path), problem.reason) from None

    def _unwrapped(self, node: Node, config: Config, written: Json) -> Part:
        """Looks through a type's wrappers, and matches the JSON with the type inside."""
        kind = node["type"]
        if kind in ("function-before", "function-wrap") and types.has_user_validator(node):
            return self._before_validator(node, config, written)
        if written is None and kind == "nullable":
            return Part(None, None, ANY, config)
        if (wrapped := types.inner(node, self._reader.definitions)) is not None:
            return self._unwrapped(wrapped, config, written)
        if kind in _CLASSES:
            return self._instance(node, written)
        if kind in ("union", "tagged-union"):
            return self._cached_union(node, config, written)
        if kind == "json" and not isinstance(written, str):
            content = self.match(node.get("schema", ANY), config, written)
            return replace(content, given=to_json(content.given).decode(), is_json=True)
        if isinstance(written, dict) and kind in ("model-fields", "dataclass-args", "typed-dict"):
            return self._fields(node, node.get("config", config), written)
        if isinstance(written, dict) and kind in types.MAPPINGS:
            return self._mapping(node, config, written)
        if isinstance(written, list) and kind in _LISTS:
            return self._sequence(node, config, written)
        given = self._scalar(node, config, written)
        return Part(written, given, node, config, is_json=given is written or type(given) in (str, float))

    def _scalar(self, node: Node, config: Config, written: Json) -> Any:
        """Converts a scalar from its stored form to the input that pydantic expects."""
        kind = node["type"]
        if kind in types.TEMPORALS and (value := scalars.read_temporal(written, node, config)) is not None:
            return to_jsonable_python(value)
        if kind == "bytes" and isinstance(written, str) and (data := scalars.text_bytes(written, config)) is not None:
            return written if config.get("val_json_bytes", "utf8") == "utf8" and data == written.encode() else data
        if kind == "float" and written in scalars.NON_FINITE and config.get("ser_json_inf_nan") == "strings":
            return float(written)
        if kind in ("enum", "literal") and (member := _stored_member(node, written)) is not ABSENT:
            return member
        is_float = isinstance(written, float) and math.isfinite(written)
        if kind == "decimal" and is_float and not self._lenient and scalars.may_have_lost_digits(written):
            raise ValueProblem((), "a number of more than 15 digits may have been rounded; pass it as text, in quotes")
        return written

    def _instance(self, node: Node, written: Json) -> Part:
        content = self.match(node["schema"], node.get("config", _NO_CONFIG), written)
        if node.get("root_model"):
            return Part(written, content.given, node, content.config, [Child((), "root", content)], (), content.is_json)
        return content

    def _fields(self, node: Node, config: Config, written: dict[str, Json]) -> Part:
        """Matches a JSON object with a class's fields. A field may be given under an alias or under its stored key."""
        fields, derived, read_keys = self._reader.layout(node, config)
        given = {key: value for key, value in written.items() if key in read_keys or key not in derived}
        children, missing = [], []
        for each in fields:
            place = target = next((path for path in each.paths if find(written, path) is not ABSENT), None)
            if place is None and each.stored_key in written and types.accepts_stored_key(each, fields):
                place, target = (each.stored_key,), each.paths[0]
                if each.stored_key != target[0]:
                    del given[each.stored_key]
            if place and target:
                child = self._child(place, each.name, each.node["schema"], config, find(written, place))
                children.append(child)
                if place != target or child.part.given is not child.part.written:
                    given = put(given, target, child.part.given)
            elif each.default:
                missing.append(each)
        used = [child.place for child in children]
        if types.allows_extras(node, config):
            for key in [key for key in written if key not in derived and all(key != place[0] for place in used)]:
                children.append(child := self._child((key,), key, node.get("extras_schema", ANY), config, written[key]))
                given[key] = child.part.given
        elif not self._lenient and used != [(key,) for key in written]:
            possible = [path for each in fields for path in each.paths]
            for path in _unread_keys(written, [*used, *((key,) for key in derived)], possible):
                hint = did_you_mean(str(path[-1]), (str(each.paths[0][-1]) for each in fields))
                raise UnknownKey(path, "there is no such field" + (f"; {hint}" if hint else ""))
        return Part(written, given, node, config, children, missing, all(each.part.is_json for each in children))

    def _sequence(self, node: Node, config: Config, written: list[Json]) -> Part:
        kind, missing = node["type"], []
        if kind in ("named-tuple", "call"):
            declared = node["fields"] if kind == "named-tuple" else node["arguments_schema"].get("arguments_schema", ())
            items = [each["schema"] for each in declared]
            missing = [Field(each["name"], each, config) for each in declared[len(written) :]]
        elif kind == "tuple":
            items = list(node["items_schema"])
            if (index := node.get("variadic_item_index")) is not None:
                items[index : index + 1] = [items[index]] * (len(written) - len(items) + 1)
        else:
            items = [node.get("items_schema", ANY)] * len(written)
        items += [ANY] * (len(written) - len(items))
        children = [self._child((index,), index, items[index], config, each) for index, each in enumerate(written)]
        given, is_json = [each.part.given for each in children], all(each.part.is_json for each in children)
        return Part(written, given, node, config, children, [each for each in missing if each.default], is_json)

    def _mapping(self, node: Node, config: Config, written: dict[str, Json]) -> Part:
        keys, values = node.get("keys_schema", ANY), node.get("values_schema", ANY)
        children = [self._child((key,), self._key(keys, config, key), values, config, written[key]) for key in written]
        is_json = all(each.part.is_json and type(each.name) is str for each in children)
        return Part(written, {each.name: each.part.given for each in children}, node, config, children, (), is_json)

    def _key(self, node: Node, config: Config, text: str) -> Any:
        """Converts a dictionary's key from text, by trying each of `key_readings` until the key's type accepts one."""
        if node["type"] in ("str", "int", "any"):
            return text
        readings = list(scalars.key_readings(text))
        kind = types.layers(node, self._reader.definitions)[-1]["type"]
        if kind in types.TEMPORALS and types.temporal_unit(kind, config):
            # Numeric readings go first, because pydantic would guess the unit of a number that is given as text.
            readings.sort(key=lambda reading: not isinstance(reading, int | float))
        for reading in readings:
            with suppress(Exception):
                part = self.match(node, config, reading)
                # A tuple key's members were stored as text, so they are parsed in lax mode even if their type is
                # strict.
                part.is_json &= not isinstance(reading, list)
                key = self._reader.validate(node, config, part)
                if part.is_json and isinstance(part.given, str):
                    return part.given
                return key
        return text

    def _before_validator(self, node: Node, config: Config, written: Json) -> Part:
        """Matches a type that has a user's `before` or `wrap` validator.

        The validator sees the input first, and may accept forms and keys that the type does not. When the type does not
        accept the JSON, the validator is given the JSON as written.
        """
        as_written = Part(written, written, ANY, config)
        try:
            part = self._unwrapped(node["schema"], config, written)
        except UnknownKey:
            if (passed_on := self._probe_validator(node, config, written)) is ABSENT:
                raise
            self._unwrapped(node["schema"], config, passed_on)
            return as_written
        if part.given == written:
            return part
        is_duration = part.node["type"] == "timedelta" and isinstance(written, str)
        if is_duration and self._probe_validator(node, config, written) not in (written, ABSENT):
            return as_written
        return as_written if self._probe_validator(node, config, part.given) is ABSENT else part

    def _probe_validator(self, node: Node, config: Config, given: Any) -> Any:
        """Runs a `before` or `wrap` validator without the type that it wraps.

        Returns the value that the validator passes on to that type, or `ABSENT` if the validator refuses the input.
        """
        seen: list[Any] = []
        probe = {**node, "schema": core_schema.no_info_plain_validator_function(seen.append)}
        try:
            self._reader.validator(probe, config).validate_python(copy.deepcopy(given))
        except ValidationError:
            return seen[0] if seen else ABSENT
        except Exception:
            # The validator needs the rest of its model, which is available only when the whole value is validated.
            return seen[0] if seen else given
        return seen[0] if seen else None

    def _cached_union(self, node: Node, config: Config, written: Json) -> Part:
        if (key := (id(node), id(config), id(written))) not in self._union_cache:
            try:
                self._union_cache[key] = written, self._union(node, config, written)
            except ValueProblem as problem:
                self._union_cache[key] = written, problem
        if isinstance(found := self._union_cache[key][1], ValueProblem):
            raise found
        return replace(found)

    def _union(self, node: Node, config: Config, written: Json) -> Part:
        """Matches JSON with the choice of a union that pydantic will pick.

        Raises if pydantic would pick a choice that drops one of the JSON's keys.
        """
        key = node.get("discriminator")
        tag = written.get(key) if isinstance(written, dict) and isinstance(key, str) else None
        if isinstance(tag, str | int) and tag in node["choices"]:
            return self.match(node["choices"][tag], config, written)
        problems: list[ValueProblem] = []
        fitting: list[tuple[Part, Any]] = []
        for choice in types.children(node, "choices"):
            try:
                part = self.match(choice, config, written)
            except ValueProblem as problem:
                problems.append(problem)
                continue
            if (value := self._try_read(choice, config, part)) is not _REFUSED:
                fitting.append((part, value))
        if not fitting:
            if problems:
                raise max(problems, key=lambda each: len(each.path))
            return Part(written, written, ANY, config)
        # Prefer a choice whose input cannot be JSON, such as binary data. Next, prefer a choice whose input needed no
        # conversion, because pydantic then reads the JSON as it normally would.
        first = min(fitting, key=lambda each: (each[0].is_json, each[0].given != written))[0]
        is_sole_choice = len(fitting) == 1 and not problems
        if is_sole_choice or (chosen := self._try_read(node, config, first)) in (ABSENT, _REFUSED):
            return first
        alike = [(part, value) for part, value in fitting if type(value) is type(chosen) and part.given == first.given]
        if alike:
            return next((part for part, value in alike if value == chosen), alike[0][0])
        if problems:
            raise problems[0]
        return next((part for part, value in fitting if type(value) is type(chosen)), first)

    def _try_read(self, node: Node, config: Config, part: Part) -> Any:
        """Returns the Python value, `_REFUSED` if it is invalid, or `ABSENT` if a validator needs the whole model."""
        try:
            return self._reader.validate(node, config, part)
        except ValidationError:
            return _REFUSED
        except Exception:
            return ABSENT


def _stored_member(node: Node, written: Json) -> Any:
    """Returns the enum or `Literal` member whose stored JSON is `written`.

    Returns `ABSENT` if there is no such member, or if pydantic can find the member by itself.
    """
    members = node.get("members") or node.get("expected", ())
    if not any((each.value if node["type"] == "enum" else each) == written for each in members):
        for each in members:
            with suppress(ValueProblem):
                if is_same(store_untyped(each), written):
                    return each
    return ABSENT


def _unread_keys(written: Json, used: list[FieldPath], possible: list[FieldPath]) -> Iterator[FieldPath]:
    """Yields the paths of the keys that no field reads.

    Nested objects are searched too, because an `AliasPath` reads only a part of what is under its first key.
    """
    if () in used or not isinstance(written, dict):
        return
    for key, child in written.items():
        below = [path[1:] for path in possible if path[0] == key and path[1:]]
        used_below = [path[1:] for path in used if path[0] == key]
        if not used_below and not (below and isinstance(child, dict | list)):
            yield (key,)
        else:
            yield from ((key, *path) for path in _unread_keys(child, used_below, below))
