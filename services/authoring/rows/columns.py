"""Matches a file's columns with a spec's inputs, and gives each cell its input's type. This module does no I/O."""

import json
import re
from collections.abc import Callable, Collection

from interlock.contracts.errors import FieldPath, InterlockError, path_text
from interlock.contracts.ir import IR
from interlock.contracts.json_schema import schemas
from interlock.contracts.values import Json, require_storable
from interlock.services.authoring.dry_run.samples import schema_at
from interlock.services.authoring.rows import cells
from interlock.services.authoring.rows.tables import Row, Table, as_written

_INPUT_PREFIXES = ("inputs", "input")

SchemaOf = Callable[[FieldPath], dict[str, Json]]


def plain(name: str) -> str:
    """Returns a name in lower case, with underscores between its words."""
    return re.sub(r"[\s_-]+", "_", name.strip().casefold())


def spelling(name: str, known: Collection[str]) -> str | None:
    """Returns the known name that matches `name`, ignoring letter case and the kind of word separator."""
    return name if name in known else next((each for each in known if plain(each) == plain(name)), None)


def input_path(ir: IR, column: str) -> FieldPath | None:
    """Returns the path in a run's inputs that a column fills, or None if it fills none.

    The empty path means all the inputs. A column that starts with `inputs.` always has a path, even a wrong one.
    """
    first, *rest = (part.strip() for part in column.split("."))
    if name := spelling(first, ir.inputs):
        path: FieldPath = (name,)
        for part in rest:
            path = (*path, spelling(part, input_schema(ir, path).get("properties", ())) or part)
        return path
    if plain(first) in _INPUT_PREFIXES:
        return input_path(ir, ".".join(rest)) if rest and spelling(rest[0], ir.inputs) else tuple(rest)
    return None


def input_schema(ir: IR, path: FieldPath) -> dict[str, Json]:
    """Returns the schema of the value at a path in a run's inputs."""
    root = ir.inputs[str(path[0])].schema if path and path[0] in ir.inputs else {"type": "object"}
    return schema_at(root, path[1:])


def is_required(ir: IR, path: FieldPath) -> bool:
    """Whether a value must be given at the path, provided that the object around it is given."""
    is_listed = len(path) == 1 or (bool(path) and path[-1] in input_schema(ir, path[:-1]).get("required", ()))
    return is_listed and "default" not in input_schema(ir, path)


def value_of(table: Table, row: Row, column: str, path: FieldPath, schema_of: SchemaOf) -> Json:
    """Returns a row's value for the input at `path`. `schema_of` gives the schema at a path."""
    value = row.values[column]
    if table.delimiter is None:
        return _with_decimals(value, row.written[column], path, schema_of) if row.written else value
    typed = _typed(value, schema_of(path), table.decimal_comma, path_text(path))
    if not isinstance(typed, dict | list):
        return typed
    require_storable(typed, "invalid_input", path_text(path))
    return _with_decimals(typed, as_written(value.strip(), strict=True), path, schema_of)


def _with_decimals(value: Json, written: Json, path: FieldPath, schema_of: SchemaOf) -> Json:
    """Replaces each JSON number that stands for a decimal with its digits, as the file has them."""
    if isinstance(value, dict):
        return {key: _with_decimals(each, written[key], (*path, key), schema_of) for key, each in value.items()}
    if isinstance(value, list):
        return [_with_decimals(each, written[at], (*path, at), schema_of) for at, each in enumerate(value)]
    return written if type(value) in (int, float) and schema_of(path).get("format") == "decimal" else value


def _typed(cell: str, schema: dict[str, Json], decimal_comma: bool, where: str) -> Json:
    """Converts a cell's text to the type that its schema declares."""
    text, kinds = cell.strip(), schemas.declared_types(schema)
    if choice := spelling(text, [each for each in schema.get("enum", ()) if isinstance(each, str)]):
        return choice
    if schema.get("format") == "decimal":
        return cells.number_text(text, decimal_comma, where)
    if "string" in kinds:
        return text
    if "boolean" in kinds and text.casefold() in cells.TRUTHS:
        return cells.TRUTHS[text.casefold()]
    if {"integer", "number"} & set(kinds):
        return cells.number(text, decimal_comma, where)
    try:
        return json.loads(text.lower() if text.lower() in ("true", "false") else text)
    except (ValueError, RecursionError):
        return text


def with_value(inputs: dict[str, Json], path: FieldPath, value: Json) -> dict[str, Json]:
    """Returns the inputs with a value set at a path. Where both have an object, their fields are merged."""
    if not path and not isinstance(value, dict):
        raise InterlockError("invalid_input", "inputs must be a mapping of input names")
    holder: Json = inputs
    for part in path[:-1]:
        if not isinstance(holder := holder.get(part, {}), dict):
            raise InterlockError("invalid_input", f"{path_text(path)} is given both whole and in parts")
    for part in reversed(path):
        value = {part: value}
    return merged(inputs, value)


def merged(base: dict[str, Json], over: dict[str, Json]) -> dict[str, Json]:
    """Merges two objects at every depth. The values of `over` win."""
    nested = (key for key, value in over.items() if isinstance(value, dict) and isinstance(base.get(key), dict))
    return base | over | {key: merged(base[key], over[key]) for key in nested}
