"""Generates the JSON Schemas of Python tools: pydantic's, adjusted to what `Writer` stores and `Reader` reads."""

from collections.abc import Sequence
from enum import Flag
from types import MappingProxyType
from typing import Any, cast

from pydantic import PydanticInvalidForJsonSchema
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaMode, JsonSchemaValue, JsonSchemaWarningKind
from pydantic_core import core_schema

from interlock.contracts.values import Json
from interlock.services.adapters.python import scalars, types
from interlock.services.adapters.python.types import Config, Node

_FORMATS = {"datetime": "date-time", "date": "date", "time": "time", "timedelta": "duration"}
_BOUNDS = ("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf")
# For each type, the other JSON type that a serializer with no return annotation is likely to produce.
_OTHER_TYPE = dict.fromkeys(("int", "float", "bool"), "string") | dict.fromkeys(("decimal", *types.TEMPORALS), "number")


def json_schema(schema: Node, mode: JsonSchemaMode) -> Json:
    """Returns the schema of arguments (`validation` mode) or of a result (`serialization` mode).

    Raises TypeError for a type that has no JSON form.
    """
    try:
        return _ToolSchema().generate(cast(Any, schema), mode)
    except PydanticInvalidForJsonSchema as error:
        kind = error.message.removeprefix("Cannot generate a JsonSchema for ").removeprefix("core_schema.")
        raise TypeError(f"a type in its signature has no JSON form: {kind}") from None


class _ToolSchema(GenerateJsonSchema):
    """A schema generator whose argument schemas accept a type's stored form as well as pydantic's input forms.

    This lets one tool's result be passed to another tool that takes the same type.
    """

    ignored_warning_kinds: set[JsonSchemaWarningKind] = {"skipped-choice", "non-serializable-default"}  # noqa: RUF012
    _options: Config = MappingProxyType({})

    def generate_inner(self, schema: Any) -> JsonSchemaValue:
        outer = self._options
        self._options = schema.get("config", outer)
        try:
            described = super().generate_inner(schema)
        finally:
            self._options = outer
        if "$ref" in (names := described.get("propertyNames", {})) and self._resolved(names).get("type") != "string":
            # A JSON key is always text, so keys cannot be checked against the schema of a key type that is not a
            # string.
            del described["propertyNames"]
        if types.is_secret(schema) or schema.get("serialization_exclude"):
            return described | {"writeOnly": True}
        if not types.has_user_serializer(schema):
            return described
        serializer = schema["serialization"]
        if "return_schema" in serializer:
            is_argument = self.mode == "validation"
            stored = self._try_generate(serializer["return_schema"]) if is_argument else None
        elif schema["type"] in ("model", "dataclass") and serializer["type"] == "function-plain":
            # The class's serializer has no return annotation, so its output could be anything.
            if self.mode == "serialization":
                return {}
            return {"anyOf": [described, {}]} if types.has_user_validator(schema["schema"]) else described
        else:
            other = _OTHER_TYPE.get(types.layers(schema, {})[-1]["type"])
            stored = {"type": other} if other and serializer["type"] == "function-plain" else None
        return _with_stored_form(described, stored) if stored else described

    def _try_generate(self, node: Node) -> JsonSchemaValue | None:
        try:
            return self.generate_inner(node)
        except PydanticInvalidForJsonSchema:
            return None

    def decimal_schema(self, schema: core_schema.DecimalSchema) -> JsonSchemaValue:
        described = super().decimal_schema(schema)
        *number, text = described.get("anyOf", [described])
        text["format"] = "decimal"
        if number:
            # With the type's limits here too, the gateway refuses an amendment that the tool could not take.
            text |= {keyword: number[0][keyword] for keyword in _BOUNDS if keyword in number[0]}
            if (places := schema.get("decimal_places")) is not None:
                text.setdefault("multipleOf", float(f"1e-{places}"))
        return described

    def float_schema(self, schema: core_schema.FloatSchema) -> JsonSchemaValue:
        described = super().float_schema(schema)
        if self._options.get("ser_json_inf_nan") != "strings":
            return described
        return {"anyOf": [described, {"type": "string", "enum": list(scalars.NON_FINITE)}]}

    def enum_schema(self, schema: core_schema.EnumSchema) -> JsonSchemaValue:
        described = super().enum_schema(schema)
        if issubclass(schema["cls"], Flag):
            # The members of an `enum.Flag` can be combined, so the schema cannot list every valid value.
            described.pop("enum", None)
        return described

    def bytes_schema(self, schema: core_schema.BytesSchema) -> JsonSchemaValue:
        # Length limits are dropped: they apply to the bytes and not to the encoded text, and pydantic checks them.
        return {key: each for key, each in super().bytes_schema(schema).items() if not key.endswith("Length")}

    def _temporal(self, schema: Node) -> JsonSchemaValue:
        text = {"type": "string", "format": _FORMATS[schema["type"]]}
        return {"anyOf": [{"type": "number"}, text]} if types.temporal_unit(schema["type"], self._options) else text

    datetime_schema = date_schema = time_schema = timedelta_schema = _temporal

    def json_schema(self, schema: core_schema.JsonSchema) -> JsonSchemaValue:
        described = super().json_schema(schema)
        return {"anyOf": [described, described["contentSchema"]]} if self.mode == "validation" else described

    def _resolved(self, described: JsonSchemaValue) -> JsonSchemaValue:
        """Follows a `$ref`. Returns an empty schema if the target has not been generated yet."""
        try:
            return self.resolve_ref_schema(described)
        except RuntimeError:
            return {}

    def field_is_present(self, field: Any) -> bool:
        if self.mode == "serialization" and field.get("serialization_exclude") and not field.get("init_only"):
            return self._try_generate(field["schema"]) is not None
        return super().field_is_present(field)

    def field_is_required(self, field: Any, total: bool) -> bool:
        left_out = self.mode == "serialization" and field.get("serialization_exclude")
        return not left_out and field.get("init", True) and super().field_is_required(field, total)

    def model_fields_schema(self, schema: core_schema.ModelFieldsSchema) -> JsonSchemaValue:
        return self._with_accepted_keys(super().model_fields_schema(schema), schema)

    def dataclass_args_schema(self, schema: core_schema.DataclassArgsSchema) -> JsonSchemaValue:
        return self._with_accepted_keys(super().dataclass_args_schema(schema), schema)

    def typed_dict_schema(self, schema: core_schema.TypedDictSchema) -> JsonSchemaValue:
        return self._with_accepted_keys(super().typed_dict_schema(schema), schema)

    def function_before_schema(self, schema: core_schema.BeforeValidatorFunctionSchema) -> JsonSchemaValue:
        return self._allow_unknown_keys(super().function_before_schema(schema), schema)

    def function_wrap_schema(self, schema: core_schema.WrapValidatorFunctionSchema) -> JsonSchemaValue:
        return self._allow_unknown_keys(super().function_wrap_schema(schema), schema)

    def _allow_unknown_keys(self, described: JsonSchemaValue, node: Node) -> JsonSchemaValue:
        """Lets an object have unknown keys if a user's `before` or `wrap` validator may accept them.

        `Reader.match` looks for unknown keys after that validator has run.
        """
        if self.mode != "validation" or not types.has_user_validator(node):
            return described
        target = self._resolved(described)
        if target.get("additionalProperties") is not False:
            return described
        opened = {key: each for key, each in target.items() if key != "additionalProperties"}
        return opened | {key: each for key, each in described.items() if key not in ("$ref", "additionalProperties")}

    def _with_accepted_keys(self, described: JsonSchemaValue, node: Node) -> JsonSchemaValue:
        """Adds every key under which a field can be given. Forbids other keys, unless the type allows extras."""
        if self.mode != "validation":
            return described
        properties, fields = described["properties"], types.fields_of(node, self._options)
        for field in fields:
            keys = [path[0] for path in field.paths if len(path) == 1]
            listed = next((key for key in (*keys, field.name) if key in properties), None)
            if listed is None:
                continue
            keys += [field.stored_key] if types.accepts_stored_key(field, fields) else []
            roots = [path[0] for path in field.paths if len(path) > 1]
            own = properties[listed] if listed in keys else properties.pop(listed)
            for key in keys:
                properties.setdefault(key, {name: each for name, each in own.items() if name != "default"})
            holds_secret = any(map(types.is_secret, types.descendants(field.node)))
            for root in roots:
                properties[root] = {"writeOnly": True} if holds_secret else properties.get(root, {})
                if root in keys:
                    properties[root] = {key: each for key, each in own.items() if key == "writeOnly"}
            if len(spellings := list(dict.fromkeys([*keys, *roots]))) > 1 or listed not in spellings:
                _require_any(described, listed, spellings)
        for key, (_, derived) in types.derived_fields(node).items():
            properties.setdefault(key, (self._try_generate(derived) or {}) | {"readOnly": True})
        if not types.allows_extras(node, self._options):
            described["additionalProperties"] = False
        return described


def _require_any(described: JsonSchemaValue, listed: str | int, spellings: Sequence[str | int]) -> None:
    """If the key `listed` is required, requires any one of its `spellings` instead."""
    if listed in described.get("required", ()):
        described["required"].remove(listed)
        described.setdefault("allOf", []).append({"anyOf": [{"required": [each]} for each in spellings]})


def _with_stored_form(described: JsonSchemaValue, stored: JsonSchemaValue) -> JsonSchemaValue:
    """Returns a schema that also accepts a serializer's output.

    A JSON type that the schema already accepts is not added again, so that its constraints and format still apply.
    """
    notes = {key: each for key, each in described.items() if key in ("title", "description", "default", "writeOnly")}
    rest = {key: each for key, each in described.items() if key not in notes}
    choices = rest["anyOf"] if rest.keys() == {"anyOf"} else [rest]
    known = {each.get("type") for each in choices} - {None, "object", "array"}
    added = [each for each in stored.get("anyOf", [stored]) if each.get("type") not in known and each not in choices]
    return notes | {"anyOf": [*choices, *added]} if added else described
