"""Reads labelled cases from JSON Lines, or from CSV as spreadsheets save it. This module does no I/O."""

import csv
import io
import json
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from functools import partial

from interlock.contracts import documents
from interlock.contracts.errors import ErrorCode, FieldPath, InterlockError, did_you_mean, path_text
from interlock.contracts.ir import IR
from interlock.contracts.json_schema import schemas
from interlock.contracts.values import MAX_VALUE_BYTES, Json, require_storable
from interlock.services.authoring.dry_run.samples import schema_at
from interlock.services.authoring.eval import cells
from interlock.services.authoring.eval.labels import Labels, Output
from interlock.services.check.inputs import accept_inputs

_CODE: ErrorCode = "invalid_input"
_INPUT_PREFIXES = ("inputs", "input")
_LABEL_PREFIXES = ("expect", "expected", "output", "label")
_NAMES = ("id", "name", "case")
_COMMENT = re.compile(r"^[ \t]*(#|//).*", re.MULTILINE)
_HEADER_SEARCH_ROWS = 20
_DELIMITERS = ",;\t|"
_reader = partial(csv.reader, skipinitialspace=True)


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
    columns, text = _Columns(ir, outputs), text.replace("\r\n", "\n").replace("\r", "\n")
    text = re.sub(r"\A(\s*)```\w*(\n.*\n)```\s*\Z", r"\1\2", text, flags=re.DOTALL)
    uncommented = _COMMENT.sub("", text)
    is_json = re.match(r'\s*\[?\s*\{\s*"', uncommented)
    rows = list(_json_rows(uncommented) if is_json else _csv_rows(text, columns))
    if not is_json and cells.ends_in_totals([list(row.values()) for _, row in rows], columns.decimal_comma):
        raise InterlockError(_CODE, f"line {rows[-1][0]} holds the totals of the rows above, and is no case; remove it")
    cases = []
    for line, row in rows:
        try:
            cases.append(columns.case(row, f"line {line}", Labels(output, not is_json, columns.decimal_comma)))
        except InterlockError as error:
            raise InterlockError(_CODE, f"line {line}: {error.message}", path=error.path) from None
    if not cases:
        raise InterlockError(_CODE, "there are no cases in the file")
    return CaseFile(cases, sorted(columns.ignored))


def _json_rows(text: str) -> Iterator[tuple[int, dict[str, Json]]]:
    whole = text.lstrip().startswith("[")
    for line, source in [(1, text)] if whole else enumerate(text.split("\n"), 1):
        try:
            value = documents.load_value(source, _CODE) if source.strip() else []
        except InterlockError as error:
            raise InterlockError(_CODE, f"line {line}: {error.message}") from None
        for index, row in enumerate(value if isinstance(value, list) else [value]):
            if not isinstance(row, dict):
                raise InterlockError(_CODE, f"line {line}: each case must be one JSON object")
            yield line + index, row


def _find_header(lines: list[str], columns: "_Columns") -> tuple[int, str]:
    """Returns the header row's index and delimiter. The header is the row with the most recognized column names.

    `csv.Sniffer` is not used: it takes `id;city;notes, if any` for comma-separated, and cannot skip a title row.
    """
    known = {
        (index, delimiter): sum(map(bool, map(columns.role, next(_reader([line], delimiter=delimiter)))))
        for index, line in enumerate(lines[:_HEADER_SEARCH_ROWS])
        for delimiter in _DELIMITERS
        if "\0" not in line and (delimiter in line or delimiter == ",")
    }
    most = max(known.values(), default=0)
    best = [place for place, count in known.items() if count == most > 0]
    for index, line in enumerate(lines[: best[0][0] + 1] if best else lines):
        if re.match(r'\s*\[?\{\s*"', line):
            message = f"the JSON starts on line {index + 1}, under other text; remove that, or start its lines with #"
            raise InterlockError(_CODE, message)
    if not best:
        message = f"no row is a header: name columns after the inputs ({', '.join(columns.ir.inputs)}) and expect.FIELD"
        raise InterlockError(_CODE, message)
    index, delimiter = best[0]
    if len(tied := [repr(each) for row, each in best if row == index and each in lines[index]]) > 1:
        raise InterlockError(_CODE, f"line {index + 1} could be split at {' or '.join(tied)}; use one delimiter")
    return index, delimiter


def _csv_rows(text: str, columns: "_Columns") -> Iterator[tuple[int, dict[str, Json]]]:
    csv.field_size_limit(MAX_VALUE_BYTES)
    lines = text.split("\n")
    above, delimiter = _find_header(lines, columns)
    columns.decimal_comma = delimiter != ","
    reader = _reader(io.StringIO("\n".join(lines[above:])), delimiter=delimiter, strict=True)
    try:
        header = [cell.strip() for cell in next(reader)]
        roles = [role for role in map(columns.role, header) if role]
        if repeated := next((role for role in roles if roles.count(role) > 1), None):
            raise InterlockError(_CODE, f"two columns are both {path_text(repeated)}")
        for row in reader:
            line = reader.line_num + above
            if any(cell.strip() for cell in row[len(header) :]):
                raise InterlockError(
                    _CODE, f"line {line} has more cells than the header; quote text that holds {delimiter!r}"
                )
            if any(cell.strip() for cell in row) and [cell.strip() for cell in row] != header:
                yield line, dict(zip(header, [*row, *[""] * len(header)], strict=False))
    except csv.Error as error:
        raise InterlockError(_CODE, f"line {reader.line_num + above} is not valid CSV: {error}") from None


def _plain(name: str) -> str:
    return re.sub(r"[\s_-]+", "_", name.strip().casefold())


def _spelling(name: str, known: Collection[str]) -> str | None:
    """Returns the known name that matches `name`, ignoring letter case and the kind of word separator."""
    return name if name in known else next((each for each in known if _plain(each) == _plain(name)), None)


class _Columns:
    """Maps a file's columns, or JSON keys, onto the spec's inputs and outputs."""

    def __init__(self, ir: IR, outputs: Collection[str]) -> None:
        self.ir, self.outputs = ir, outputs
        self.ignored: set[str] = set()
        self.decimal_comma = False

    def role(self, column: str) -> FieldPath | None:
        """Returns what a column holds: `("inputs", ...)`, `("expect", ...)`, `("name",)`, or None if it is unknown."""
        first, *rest = (part.strip() for part in column.split("."))
        if name := _spelling(first, self.ir.inputs):
            path: FieldPath = ()
            for part in rest:
                fields = schema_at(self.ir.inputs[name].schema, path).get("properties", ())
                path = (*path, _spelling(part, fields) or part)
            return "inputs", name, *path
        if _plain(first) in _INPUT_PREFIXES:
            return self.role(".".join(rest)) if rest and _spelling(rest[0], self.ir.inputs) else ("inputs", *rest)
        prefix, _, after = _plain(first).partition("_")
        if output := _spelling(first, self.outputs) or (prefix in _LABEL_PREFIXES and _spelling(after, self.outputs)):
            return "expect", output, *rest
        if _plain(first) in _LABEL_PREFIXES:
            return "expect", *(_spelling(part, self.outputs) or part for part in rest[:1]), *rest[1:]
        return ("name",) if _plain(column) in _NAMES else None

    def case(self, row: dict[str, Json], name: str, reading: Labels) -> Case:
        case = Case(name, reading=reading)
        for column, value in row.items():
            role, *path = self.role(column) or ("",)
            blank = reading.from_cells and not value.strip()
            if role == "name":
                case.name = name if blank else str(value).strip()
            elif role == "expect" and not blank:
                parts = value.items() if isinstance(value, dict) and not path else [(None, value)]
                case.labels.update({(*path, *filter(None, [key])): each for key, each in parts})
            elif role == "inputs":
                self._set_input(case, tuple(path), value)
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

    def _set_input(self, case: Case, path: FieldPath, value: Json) -> None:
        if case.reading.from_cells:
            root = self.ir.inputs[str(path[0])].schema if path and path[0] in self.ir.inputs else {"type": "object"}
            schema = schema_at(root, path[1:])
            is_required = len(path) == 1 or (path and path[-1] in schema_at(root, path[1:-1]).get("required", ()))
            may_be_empty = is_required and "string" in schemas.declared_types(schema) and "default" not in schema
            if not value.strip() and not may_be_empty:
                return
            value = self._typed(value, schema, path_text(path))
        holder: Json = {"": case.inputs}
        parent, key = holder, ""
        for part in path:
            parent, key = parent.setdefault(key, {}), str(part)
            if not isinstance(parent, dict):
                raise InterlockError(_CODE, f"{path_text(path)} is given both whole and in parts")
        parent[key] = parent[key] | value if isinstance(parent.get(key), dict) and isinstance(value, dict) else value
        if not isinstance(holder[""], dict):
            raise InterlockError(_CODE, "inputs must be a mapping of input names")
        case.inputs = holder[""]

    def _typed(self, cell: str, schema: dict[str, Json], where: str) -> Json:
        """Converts a cell's text to the type that its schema declares."""
        text, kinds = cell.strip(), schemas.declared_types(schema)
        if choice := _spelling(text, [each for each in schema.get("enum", ()) if isinstance(each, str)]):
            return choice
        if schema.get("format") == "decimal":
            return cells.number_text(text, self.decimal_comma, where)
        if "string" in kinds:
            return text
        if "boolean" in kinds and text.casefold() in cells.TRUTHS:
            return cells.TRUTHS[text.casefold()]
        if {"integer", "number"} & set(kinds):
            return cells.number(text, self.decimal_comma, where)
        try:
            return json.loads(text.lower() if text.lower() in ("true", "false") else text)
        except (ValueError, RecursionError):
            return text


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
