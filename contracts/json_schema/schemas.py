"""Validates values against JSON Schema 2020-12. It fetches no reference, and its messages never quote a value."""

from collections.abc import Callable, Iterator
from copy import deepcopy
from functools import lru_cache, partial

import jsonschema_rs
import msgspec

from interlock.contracts.cel import ir_version
from interlock.contracts.errors import ErrorCode, FieldPath, InterlockError, path_text
from interlock.contracts.json_schema import bounds, formats
from interlock.contracts.json_schema.formats import FORMATS
from interlock.contracts.json_schema.subschemas import Navigator, Schema, defaults, follow, walk
from interlock.contracts.values import INTEGER_LIMIT, Json

# These replace the validator's format checks, which refuse a time with no zone and most of Python's timedeltas.
_FORMAT_CHECKS: dict[str, Callable[[str], bool]] = {name: partial(formats.fits, name) for name in FORMATS}
_NEVER_FLOAT = frozenset({str, int, bool, type(None)})


@lru_cache(maxsize=4096)
def _validator(schema: bytes, assert_formats: bool = False, bounded: bool = False) -> jsonschema_rs.Validator:
    root, checks = msgspec.json.decode(schema), _FORMAT_CHECKS
    if bounded and (added := bounds.add_as_formats(root)):
        if not assert_formats:
            # Checking bounds turns format checks on, so drop the schema's own formats, except where a bound needs one.
            for _, each in walk(root):
                parts = [each, *each.get("allOf", ())]
                if not any(isinstance(part, dict) and part.get("format") in added for part in parts):
                    each.pop("format", None)
        checks, assert_formats = checks | added, True
    return jsonschema_rs.validator_for(
        root,
        formats=checks,
        validate_formats=assert_formats,
        # Without `offline`, a reference in a spec would make a worker read files and fetch URLs.
        offline=True,
        mask="the value",
    )


@lru_cache(maxsize=4096)
def _navigator(schema: bytes) -> Navigator:
    return Navigator(msgspec.json.decode(schema))


def schema_problem(schema: Json) -> tuple[FieldPath, str] | None:
    """Returns the path and the reason if `schema` is not a valid schema, and otherwise None."""
    if not isinstance(schema, dict | bool):
        return (), "a schema is a mapping"
    try:
        _validator(msgspec.json.encode(schema))
    except (ValueError, jsonschema_rs.ReferencingError) as error:
        return tuple(getattr(error, "instance_path", ())), str(error).partition("\n")[0]
    return None


def violations(
    schema: Json, value: Json, conditional: bool = True, *, assert_formats: bool = False, assert_bounds: bool = False
) -> list[tuple[FieldPath, str]]:
    """Lists the path and the reason of each way in which the value breaks the schema.

    For a value that is only partly known, `conditional=False` leaves out the violations under `then` and `else`. With
    `assert_formats` or `assert_bounds`, decimal strings are checked against `minimum` and the other bounds.
    """
    bounded = (assert_formats or assert_bounds) and not ir_version.is_first()
    validator = _validator(msgspec.json.encode(schema), assert_formats, bounded)
    if validator.is_valid(value):
        return []
    return [
        (tuple(error.instance_path), error.message + _advice(schema, error))
        for error in validator.iter_errors(value)
        if conditional or not {"then", "else"} & set(error.evaluation_path)
    ]


def _advice(root: Json, error: jsonschema_rs.ValidationError) -> str:
    if type(error.instance) not in (int, float) or error.schema_path[-1:] not in (["type"], ["anyOf"], ["oneOf"]):
        return ""
    parts = (str(part).replace("~", "~0").replace("/", "~1") for part in error.schema_path[:-1])
    options = [each for _, each in walk(follow("/".join(["#", *parts]), root))]
    options += [follow(each["$ref"], root) for each in options if "$ref" in each]
    kinds = {kind for each in options if isinstance(each, dict) for kind in declared_types(each)}
    is_text = bounds.declares_decimal(options) and kinds <= {"string", "null"}
    return '; a decimal is text, so put it in quotes, as in "250.00"' if is_text else ""


class PreparedSchema:
    """A schema, with its validator and what can be known without a value.

    Pass `assert_formats` for a schema that is written in a spec. In a tool's own schema, `format` is only a
    description. A prepared schema follows the rules of the IR version under which it was made.
    """

    def __init__(self, schema: Json, assert_formats: bool = False) -> None:
        self._schema, self._assert_formats = schema, assert_formats
        text = msgspec.json.encode(schema)
        self.has_defaults = b'"default"' in text
        self.is_valid = _validator(text, assert_formats, assert_formats and not ir_version.is_first()).is_valid
        self._types_numbers = b'"number"' in text or b'"enum"' in text or b'"const"' in text
        self._navigator = _FirstVersionNavigator(schema) if ir_version.is_first() else _navigator(text)

    def conform(self, value: Json, code: ErrorCode, name: str) -> Json:
        """Validates a value, and returns it with each number made an int or a float as the schema says.

        Raises `code`, naming the path, if the value does not fit.
        """
        if not self.is_valid(value):
            problems = violations(self._schema, value, assert_formats=self._assert_formats)
            message = "; ".join(f"{path_text((name, *path))}: {reason}" for path, reason in problems[:5])
            raise InterlockError(code, message, path=path_text((name, *problems[0][0])))
        if not (self._types_numbers or _has_float(value)):
            return value
        return _type_numbers(value, [self._navigator.root], self._navigator)


def conform(schema: Json, value: Json, code: ErrorCode, name: str, *, assert_formats: bool = False) -> Json:
    """Does `PreparedSchema.conform` for a schema that is used once. With no schema, any value fits."""
    return value if schema is None else PreparedSchema(schema, assert_formats).conform(value, code, name)


def _has_float(value: Json) -> bool:
    if not isinstance(value, (dict, list)):
        return isinstance(value, float)
    children = value.values() if isinstance(value, dict) else value
    return not _NEVER_FLOAT.issuperset(map(type, children)) and any(map(_has_float, children))


def with_defaults(schema: Json, value: Json) -> Json:
    """Fills the keys that an object lacks from its schema's defaults, at every level, in lists too.

    A default that breaks its own schema is left out. If filling would make a valid value invalid, nothing is filled.
    """
    if not isinstance(value, dict | list) or b'"default"' not in (text := msgspec.json.encode(schema)):
        return value
    navigator = _navigator(text)
    filled = _filled(value, [navigator.root], navigator, frozenset())
    spoilt = filled != value and not _validator(text).is_valid(filled) and _validator(text).is_valid(value)
    return value if spoilt else filled


def _filled(value: Json, schemas: list[Json], navigator: Navigator, within: frozenset[int]) -> Json:
    """Returns the value with its defaults filled in.

    `within` holds the ids of the schemas whose defaults are being expanded, so that a recursive default ends.
    """
    if not isinstance(value, dict | list) or not (applying := navigator.applying(schemas, value)):
        return value
    if isinstance(value, list):
        return [_filled(item, navigator.of_item(applying, n, item), navigator, within) for n, item in enumerate(value)]
    filled = {key: _filled(each, navigator.of_field(applying, key), navigator, within) for key, each in value.items()}
    for schema in applying:
        for name, field in schema.get("properties", {}).items():
            if name not in filled and id(field) not in within and (found := defaults(field, navigator.root)):
                default = _filled(deepcopy(found[0]), [field], navigator, within | {id(field)})
                if navigator.fits(field, default):
                    filled[name] = default
    return filled


def _type_numbers(value: Json, schemas: list[Json], navigator: Navigator) -> Json:
    """Makes each number an int or a float, as its schema says.

    JSON has one kind of number and CEL has two that do not mix, so `100` under `type: number` becomes `100.0`.
    """
    if isinstance(value, str | bool | None) or not (applying := navigator.applying(schemas, value)):
        return value
    kinds = {kind for each in applying for kind in declared_types(each)}
    choices = [] if ir_version.is_first() else [choice for each in applying for choice in _choices(each)]
    if isinstance(value, dict | list) and value in choices:
        value = deepcopy(choices[choices.index(value)])
    if isinstance(value, dict):
        return {key: _type_numbers(each, navigator.of_field(applying, key), navigator) for key, each in value.items()}
    if isinstance(value, list):
        return [_type_numbers(each, navigator.of_item(applying, n, each), navigator) for n, each in enumerate(value)]
    if choices and not kinds & {"integer", "number"}:
        kinds = {"number" if any(isinstance(each, float) for each in choices) else "integer"}
    if "integer" in kinds:
        return int(value) if value == int(value) and abs(value) < INTEGER_LIMIT else value
    return float(value) if "number" in kinds else value


def _choices(schema: Schema) -> list[Json]:
    return [schema["const"]] if "const" in schema else list(schema.get("enum", ()))


class _FirstVersionNavigator(Navigator):
    """Navigates as IR version 1 did: by fewer keywords, and into every alternative, whether or not the value fits."""

    def brought(self, schema: Schema, value: Json) -> Iterator[Json]:
        yield from (each for keyword in ("anyOf", "oneOf", "allOf") for each in schema.get(keyword, ()))
        if schema.get("$ref", "").partition("/")[0] == "#":
            yield follow(schema["$ref"], self.root)

    def of_field(self, schemas: list[Schema], name: str) -> list[Json]:
        return [each.get("properties", {}).get(name, each.get("additionalProperties")) for each in schemas]

    def of_item(self, schemas: list[Schema], index: int, item: Json) -> list[Json]:
        return [each.get("items") for each in schemas]


def declared_types(schema: dict[str, Json]) -> list[str]:
    declared = schema.get("type", [])
    return [declared] if isinstance(declared, str) else list(declared)
