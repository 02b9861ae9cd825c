"""Reads each label as the type of the output that it describes, and compares the label with that output.

This module does no I/O.
"""

import json
from decimal import Decimal, InvalidOperation
from typing import Literal, NamedTuple

from interlock.contracts.errors import FieldPath, InterlockError, path_text
from interlock.contracts.json_schema.formats import DECIMAL
from interlock.contracts.types.shapes import ANY, Shape
from interlock.contracts.values import Json, canonical_digest
from interlock.services.authoring.dry_run.samples import schema_at
from interlock.services.authoring.rows import cells

Kind = Literal["number", "decimal", "boolean", "other"]


class Output(NamedTuple):
    """What the compiler and the `output` schema say about the type of a spec's output."""

    shape: Shape = ANY
    schema: Json = None

    def kind_at(self, path: FieldPath) -> Kind:
        shape, schema = self.shape, schema_at(self.schema, path)
        for part in path:
            shape = shape.get(str(part)) or ANY
        if schema.get("format") == DECIMAL or (shape.formats == {DECIMAL} and shape.is_only("string")):
            return "decimal"
        if schema.get("type") in ("integer", "number") or shape.is_only("int", "double"):
            return "number"
        return "boolean" if schema.get("type") == "boolean" or shape.is_only("bool") else "other"


class Labels(NamedTuple):
    """The rules by which one file's labels are read and compared."""

    output: Output = Output()
    from_cells: bool = False
    """Whether the labels are CSV cells. A cell has no type, so it is read as the type of the output."""
    decimal_comma: bool = False

    def require_readable(self, path: FieldPath, label: Json) -> None:
        """Raises `invalid_input` for a label that is ambiguous, or that no output could match."""
        self._read(path, label, self.output.kind_at(path))

    def agrees(self, path: FieldPath, label: Json, actual: Json) -> bool:
        """Whether the output matches the label. Raises `invalid_input` if the label could be read as two numbers."""
        kind = self.output.kind_at(path)
        if kind == "decimal" and label is not None:
            try:
                return bool(self._read(path, label, kind) == Decimal(str(actual)))
            except InvalidOperation:
                return False
        if not self.from_cells:
            return canonical_digest(label) == canonical_digest(actual)
        if isinstance(actual, str):
            return bool(label.strip().casefold() == actual.strip().casefold())
        if isinstance(actual, bool):
            return cells.TRUTHS.get(label.strip().casefold()) is actual
        if isinstance(actual, int | float):
            # A label with no digit, such as "unknown", expects text at this path. A number is a mismatch, not an error.
            return any(map(str.isdigit, label)) and self._read(path, label, "number") == actual
        try:
            return canonical_digest(json.loads(label)) == canonical_digest(actual)
        except (ValueError, RecursionError):
            return False

    def _read(self, path: FieldPath, label: Json, kind: Kind) -> object:
        where = f"the label {path_text(path) or 'output'}"
        if label is None or (self.from_cells and label.strip() == "null"):
            return None
        if kind == "decimal":
            text = cells.number_text(str(label), self.decimal_comma and isinstance(label, str), where)
            return Decimal(text)
        if kind == "number" and isinstance(label, str):
            number = cells.number(label, self.decimal_comma, where)
            if not self.from_cells:
                raise InterlockError("invalid_input", f"{where} is text, and the output a number; remove its quotes")
            return number
        if kind == "boolean" and self.from_cells and label.strip().casefold() not in cells.TRUTHS:
            raise InterlockError("invalid_input", f"{where} must be true or false, not {label.strip()!r:.60}")
        return label
