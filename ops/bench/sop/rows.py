"""Reads a domain's rows, and turns their cells into typed values."""

import ast
import csv
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pydantic import BaseModel, create_model

from ops.bench.sop.domains import Domain, Shape

ROWS_FILE = "test_set_with_outputs.csv"
SCALARS: dict[str, type] = {"string": str, "integer": int, "number": float, "boolean": bool}

Row = Mapping[str, str]


class BadData(Exception):
    """The data folder is not what the mapping describes."""


def read_rows(folder: Path, domain: Domain) -> list[Row]:
    path = folder / domain.name / ROWS_FILE
    with path.open(encoding="utf-8-sig", newline="") as file:
        rows: list[Row] = list(csv.DictReader(file, restval=""))
    if not rows:
        raise BadData(f"{path} has no rows")
    if missing := sorted({*domain.visible, *domain.scored} - rows[0].keys()):
        raise BadData(f"{path} has no column {missing[0]!r}")
    if len({row[domain.key] for row in rows}) < len(rows):
        raise BadData(f"{path} repeats a value of {domain.key!r}")
    return rows


def record_type(shapes: Mapping[str, Shape]) -> type[BaseModel]:
    fields: dict[str, Any] = {name: (_annotation(shape), ...) for name, shape in shapes.items()}
    return create_model("Record", **fields)


def _annotation(shape: Shape) -> Any:
    if isinstance(shape, dict):
        return record_type(shape)
    if isinstance(shape, list):
        return list[_annotation(shape[0])]  # type: ignore[misc]
    return SCALARS[shape[:-1]] | None if shape.endswith("?") else SCALARS[shape]


def cells(row: Row, shapes: Mapping[str, Shape]) -> dict[str, Any]:
    return {name: _value(row[name], shape) for name, shape in shapes.items()}


def _value(cell: str, shape: Shape) -> Any:
    """Parses a cell. Unless its type is text, a cell holds JSON, a Python literal or nothing."""
    if shape == "string":
        return cell
    if not cell:
        return None
    try:
        return json.loads(cell)
    except ValueError:
        return ast.literal_eval(cell)
