"""Reads labelled cases from JSON Lines, or from CSV as spreadsheets save it. This module does no I/O."""

import json
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from functools import partial

from interlock.contracts.errors import ErrorCode, FieldPath, InterlockError, did_you_mean, path_text
from interlock.contracts.inputs import accept_inputs
from interlock.contracts.ir import IR
from interlock.contracts.json_schema import schemas
from interlock.contracts.values import Json, require_storable
from interlock.services.authoring.eval.labels import Labels, Output
from interlock.services.authoring.rows.columns import (
    input_path,
    input_schema,
    is_required,
    plain,
    spelling,
    value_of,
    with_value,
)
from interlock.services.authoring.rows.tables import Row, Table, read_table

_CODE: ErrorCode = "invalid_input"
_LABEL_PREFIXES = ("expect", "expected", "output", "label")
_NAMES = ("id", "name", "case")


@dataclass
class Case:
    """One set of inputs, with the labels that say what the output should be."""

    name: str
    inputs: dict[str, Json] = field(default_factory=dict)
    labels: dict[FieldPath, Json] = field(default_factory=dict)
    """The value that the output should hold at each path. The empty path means the whole output."""
    reading: Labels = field(default_factory=Labels)


@dataclass
class CaseFile:
    """The cases that were read from one file."""

    cases: list[Case]
    ignored: list[str]
    """Columns that are neither an input nor a label."""


def read_cases(text: str, ir: IR, outputs: Collection[str], output: Output) -> CaseFile:
    """Parses a file's text and validates every case, so that no case runs if any is invalid.

    `outputs` names the fields that the spec's `end` steps return.
    """
    columns = _Columns(ir, outputs)
    table = read_table(text, columns.role, f"the inputs ({', '.join(ir.inputs)}) and expect.FIELD")
    reading, cases = Labels(output, table.delimiter is not None, table.decimal_comma), []
    for row in table.rows:
        if row.problem:
            raise InterlockError(_CODE, f"line {row.line} {row.problem}")
        try:
            cases.append(columns.case(table, row, reading))
        except InterlockError as error:
            raise InterlockError(_CODE, f"line {row.line}: {error.message}", path=error.path) from None
    if not cases:
        raise InterlockError(_CODE, "there are no cases in the file")
    return CaseFile(cases, sorted(columns.ignored))


class _Columns:
    """Maps a file's columns, or JSON keys, onto the spec's inputs and outputs."""

    def __init__(self, ir: IR, outputs: Collection[str]) -> None:
        self.ir, self.outputs = ir, outputs
        self.ignored: set[str] = set()

    def role(self, column: str) -> FieldPath | None:
        """Returns what a column holds: `("inputs", ...)`, `("expect", ...)`, `("name",)`, or None if it is unknown."""
        if (path := input_path(self.ir, column)) is not None:
            return "inputs", *path
        first, *rest = (part.strip() for part in column.split("."))
        prefix, _, after = plain(first).partition("_")
        if output := spelling(first, self.outputs) or (prefix in _LABEL_PREFIXES and spelling(after, self.outputs)):
            return "expect", output, *rest
        if plain(first) in _LABEL_PREFIXES:
            return "expect", *(spelling(part, self.outputs) or part for part in rest[:1]), *rest[1:]
        return ("name",) if plain(column) in _NAMES else None

    def case(self, table: Table, row: Row, reading: Labels) -> Case:
        case = Case(name := f"line {row.line}", reading=reading)
        for column, value in row.values.items():
            role, *path = self.role(column) or ("",)
            blank = reading.from_cells and not value.strip()
            if role == "name":
                case.name = name if blank else str(value).strip()
            elif role == "expect" and not blank:
                parts = value.items() if isinstance(value, dict) and not path else [(None, value)]
                case.labels.update({(*path, *filter(None, [key])): each for key, each in parts})
            elif role == "inputs" and (not blank or self._takes_empty_text(tuple(path))):
                given = value_of(table, row, column, tuple(path), partial(input_schema, self.ir))
                case.inputs = with_value(case.inputs, tuple(path), given)
            elif not role and column:
                self.ignored.add(column)
        if not case.labels:
            raise InterlockError(_CODE, "the case has no label; give it a column or key such as expect.FIELD")
        for first in (str(path[0]) for path in case.labels if path and self.outputs and path[0] not in self.outputs):
            hint = did_you_mean(first, self.outputs) or f"its fields are: {', '.join(self.outputs)}"
            raise InterlockError(_CODE, f"the spec's output has no field {first!r}; {hint}")
        for labelled in case.labels.items():
            reading.require_readable(*labelled)
        require_storable(case.inputs, _CODE, "inputs")
        accept_inputs(self.ir, case.inputs)
        return case

    def _takes_empty_text(self, path: FieldPath) -> bool:
        return is_required(self.ir, path) and "string" in schemas.declared_types(input_schema(self.ir, path))


def mismatches(case: Case, output: Json) -> Iterator[str]:
    """Yields a message for each label that the output does not match.

    Raises `invalid_input` if the output turns out to be a number, and its label could be read in two ways.
    """
    for path, label in case.labels.items():
        actual = output
        for key in path:
            actual = actual.get(key) if isinstance(actual, dict) else None
        if not case.reading.agrees(path, label, actual):
            wanted, got = (json.dumps(each, ensure_ascii=False) for each in (label, actual))
            yield f"{path_text(path) or 'output'}: expected {wanted}, got {got}"
