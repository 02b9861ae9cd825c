"""JSON Schema 2020-12: validation that never leaves the process and never quotes a value."""

from functools import lru_cache

import jsonschema_rs
import msgspec

from interlock.contracts.errors import FieldPath, InterlockError, path_text
from interlock.contracts.values import INTEGER_LIMIT, Json


@lru_cache(maxsize=4096)
def _validator(schema: bytes) -> jsonschema_rs.Validator:
    # Without `offline`, a reference in a spec would make a worker read files and fetch URLs.
    return jsonschema_rs.validator_for(msgspec.json.decode(schema), offline=True, mask="the value")


def schema_problem(schema: Json) -> tuple[FieldPath, str] | None:
    """Where and why this is not a usable schema."""
    if not isinstance(schema, dict | bool):
        return (), "a schema is a mapping"
    try:
        _validator(msgspec.json.encode(schema))
    except (ValueError, jsonschema_rs.ReferencingError) as error:
        return tuple(getattr(error, "instance_path", ())), str(error).partition("\n")[0]
    return None


def violations(schema: Json, value: Json, conditional: bool = True) -> list[tuple[FieldPath, str]]:
    """Without `conditional`, leaves out those that hang on an `if`, for a value that is only partly known."""
    validator = _validator(msgspec.json.encode(schema))
    if validator.is_valid(value):
        return []
    return [
        (tuple(error.instance_path), error.message)
        for error in validator.iter_errors(value)
        if conditional or not {"then", "else"} & set(error.evaluation_path)
    ]


def conform(schema: Json, value: Json, code: str, name: str) -> Json:
    """The value with its numbers typed as the schema says. Raises `code`, naming the path, if it does not fit."""
    if schema is None:
        return value
    text = msgspec.json.encode(schema)
    if not _validator(text).is_valid(value) and (problems := violations(schema, value)):
        message = "; ".join(f"{path_text((name, *path))}: {reason}" for path, reason in problems[:5])
        raise InterlockError(code, message, path=path_text((name, *problems[0][0])))
    return _type_numbers(value, [schema], schema) if b'"number"' in text or _has_float(value) else value


def _has_float(value: Json) -> bool:
    if isinstance(value, (dict, list)):
        return any(map(_has_float, value.values() if isinstance(value, dict) else value))
    return isinstance(value, float)


def with_defaults(schema: Json, value: Json, root: Json = None) -> Json:
    """Fills the keys that an object lacks from its schema's defaults, at every level."""
    if not isinstance(value, dict) or not isinstance(schema, dict):
        return value
    filled, root = dict(value), root or schema
    for part in _reached([schema], root, ("allOf",)):
        for name, field in part.get("properties", {}).items():
            if name in filled:
                filled[name] = with_defaults(field, filled[name], root)
            elif defaults := [each["default"] for each in _reached([field], root, ("allOf",)) if "default" in each]:
                filled[name] = defaults[0]
    return filled


def follow(reference: str, root: Json) -> Json:
    """What a local `$ref` points at, or the schema that allows anything."""
    if reference != "#" and not reference.startswith("#/"):
        return True
    target = root
    for part in reference.split("/")[1:]:
        key = part.replace("~1", "/").replace("~0", "~")
        target = target.get(key, True) if isinstance(target, dict) else True
    return target


def _reached(schemas: list[Json], root: Json, through: tuple[str, ...]) -> list[dict[str, Json]]:
    """These schemas, and those that apply to the same value by `$ref` or by those keywords."""
    found: dict[int, dict[str, Json]] = {}
    pending = list(schemas)
    while pending:
        schema = pending.pop()
        if isinstance(schema, dict) and id(schema) not in found:
            found[id(schema)] = schema
            pending += [each for keyword in through for each in schema.get(keyword, ())]
            if "$ref" in schema:
                pending.append(follow(schema["$ref"], root))
    return list(found.values())


def _type_numbers(value: Json, schemas: list[Json], root: Json) -> Json:
    """JSON has one kind of number and CEL has two that do not mix, so `100` under `type: number` becomes `100.0`."""
    if isinstance(value, str | bool | None) or not (options := _reached(schemas, root, ("anyOf", "oneOf", "allOf"))):
        return value
    if isinstance(value, dict):
        return {
            key: _type_numbers(
                child, [each.get("properties", {}).get(key, each.get("additionalProperties")) for each in options], root
            )
            for key, child in value.items()
        }
    if isinstance(value, list):
        items = [each.get("items") for each in options]
        return [_type_numbers(child, items, root) for child in value]
    kinds = {kind for each in options for kind in declared_types(each)}
    if "integer" in kinds:
        return int(value) if value == int(value) and abs(value) < INTEGER_LIMIT else value
    return float(value) if "number" in kinds else value


def declared_types(schema: dict[str, Json]) -> list[str]:
    declared = schema.get("type", [])
    return [declared] if isinstance(declared, str) else list(declared)
