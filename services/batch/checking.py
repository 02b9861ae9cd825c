"""Turns a file's rows into the ids and inputs of runs, or reports every row that is wrong. This module does no I/O."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from functools import cache, partial
from typing import NamedTuple

from msgspec.structs import replace

from interlock.contracts.errors import Diagnostic, ErrorCode, FieldPath, InterlockError, did_you_mean, path_text
from interlock.contracts.inputs import accept_inputs
from interlock.contracts.ir import IR
from interlock.contracts.json_schema import formats, schemas
from interlock.contracts.values import Json, require_storable
from interlock.services.authoring.rows import columns
from interlock.services.authoring.rows.tables import Row, Table, read_table
from interlock.services.batch.ids import IdTemplate

MAX_ROWS = 100_000
MAX_REPORTED = 20
_CODE: ErrorCode = "invalid_input"
_MAX_EXCERPT = 2000
# This is how a spreadsheet shows, and then saves, a number of twelve digits or more.
_SHORTENED = re.compile(r"\d([.,]\d{1,5})?E\+(1[1-9]|[2-9]\d)")


class Item(NamedTuple):
    """The run that one row asks for."""

    line: int
    run: str
    inputs: dict[str, Json]


class Problem(NamedTuple):
    """One thing that is wrong on a line of the file. Its `column` is named as the file names it."""

    line: int
    column: str | None
    message: str
    hint: str | None = None


class BadRows(InterlockError):
    """The refusal of a whole file. Its message sums up its diagnostics."""


@dataclass
class Batch:
    """A file whose rows are all valid."""

    name: str
    table: Table
    items: list[Item]
    ignored: list[str]
    """The columns that neither an input nor the id reads."""

    def refusal(self, code: ErrorCode, problems: Sequence[Problem]) -> BadRows:
        """Returns an error with a diagnostic for each of the first problems."""
        shown = []
        for line, column, message, hint in sorted(problems, key=lambda each: each.line)[:MAX_REPORTED]:
            start, length = self.table.span(line, column)
            found = Diagnostic(code=code, message=message, hint=hint, path=column, line=line)
            excerpt = self.table.lines[line - 1][:_MAX_EXCERPT]
            shown.append(replace(found, column=start + 1, length=max(1, length), excerpt=excerpt))
        lines, total = {each.line for each in problems}, len(self.table.rows)
        what = f"{len(lines):,} of the {total:,} rows in {self.name} cannot run"
        if total == 1 or (self.table.delimiter and lines == {self.table.header_line}):
            what = f"{self.name} cannot be run"
        more = f"; the first {MAX_REPORTED} of {len(problems):,} problems are listed" * (len(problems) > MAX_REPORTED)
        return BadRows(code, f"{what}, so nothing was started{more}", diagnostics=shown, source=self.name)


def read_batch(text: str, name: str, ir: IR, template: IdTemplate, defaults: dict[str, Json]) -> Batch:
    """Checks every row of the file called `name`. `defaults` holds the values for what a row leaves out."""
    reader = _Reader(ir, template, defaults)
    expected = f"the inputs ({', '.join(ir.inputs)})" if ir.inputs else f"what --id reads ({', '.join(template.names)})"
    try:
        table = read_table(text, reader.role, expected, limit=MAX_ROWS + 1, strict=True)
    except InterlockError as error:
        raise InterlockError(_CODE, f"{name}: {error.message}") from None
    if len(table.rows) > MAX_ROWS:
        raise InterlockError("too_large", f"{name} has more than {MAX_ROWS:,} rows; split it into several files")
    if not table.rows and not table.header:
        raise InterlockError(_CODE, f"{name} is empty")
    names = list(filter(None, table.header or dict.fromkeys(key for row in table.rows for key in row.values)))
    batch = Batch(name, table, [], [column for column in names if reader.role(column) is None])
    problems = list(reader.column_problems(table, names)) if names else []
    first_lines: dict[str, int] = {}
    for row in () if problems else table.rows:
        found = reader.item(table, row)
        if isinstance(found, list):
            problems += found
        elif found.run in first_lines:
            message = f"line {first_lines[found.run]} has the id {found.run} too"
            hint = "remove a repeated row, or add a column that tells the two apart to --id"
            problems.append(Problem(row.line, reader.id_column(row), message, hint))
        else:
            first_lines[found.run] = row.line
            batch.items.append(found)
    if problems:
        raise batch.refusal(_CODE, problems)
    return batch


def _holds(value: Json, path: FieldPath) -> bool:
    return not path or (isinstance(value, dict) and path[0] in value and _holds(value[path[0]], path[1:]))


def _overlap(first: FieldPath, second: FieldPath) -> bool:
    """Whether one of the paths is the start of the other."""
    return first[: len(second)] == second[: len(first)]


class _Reader:
    """Reads rows as the inputs of one spec."""

    def __init__(self, ir: IR, template: IdTemplate, defaults: dict[str, Json]) -> None:
        self._ir, self._template, self._defaults = ir, template, defaults
        self._path = cache(partial(columns.input_path, ir))
        self._schema = cache(partial(columns.input_schema, ir))
        self._is_required = cache(partial(columns.is_required, ir))
        self.role = cache(self._role)
        self._id_roles = {name: self.role(name) for name in template.names}

    def _role(self, column: str) -> FieldPath | None:
        if (path := self._path(column)) is not None:
            return "inputs", *path
        return (columns.plain(column),) if columns.spelling(column, self._template.names) else None

    def id_column(self, row: Row) -> str | None:
        """Returns the column that the id is made from, if there is only one."""
        roles = [role for role in self._id_roles.values() if role]
        read = [each for each in row.values if (role := self.role(each)) and any(_overlap(role, one) for one in roles)]
        return read[0] if len(read) == 1 else None

    def column_problems(self, table: Table, names: list[str]) -> Iterator[Problem]:
        """Yields what is wrong with the file as a whole. Raises if the fault is in `--id` or `--input`."""
        for name, role in self._id_roles.items():
            if self._path(name) is None and role not in map(self.role, names):
                known = list(dict.fromkeys([*self._ir.inputs, *(columns.plain(each) for each in names)]))
                hint = did_you_mean(name, known) or f"it can read: {', '.join(known)[:400]}"
                raise self._template.refusal(f"reads {name}, which is neither an input nor a column; {hint}")
        paths = [path for path in map(self._path, names) if path is not None]
        for name, value in self._defaults.items():
            if name not in self._ir.inputs or not any(_overlap((name,), path) for path in paths):
                for _, message in self._violations(name, value):
                    raise InterlockError(_CODE, f"--input: {message}", path=name)
        line = table.header_line if table.header else table.rows[0].line
        unread = {columns.plain(each): each for each in names if self.role(each) is None}
        for path in self._without_column(paths, ()):
            wanted = path_text(path)
            near = [unread[each] for each in get_close_matches(columns.plain(wanted), unread, 1, 0.8)]
            if self._is_required(path) and not _holds(self._defaults, path):
                near = near or [unread[each] for each in unread if each == columns.plain(str(path[-1]))]
                hint = f"rename {near[0]!r} to {wanted}" if near else "add one, or give every row a value with --input"
                yield Problem(line, near[0] if near else None, f"there is no column for the input {wanted}", hint)
            elif near:
                hint = f"rename it to {wanted}; if it holds something else, remove it or give it a different name"
                yield Problem(line, near[0], f"the column {near[0]!r} is not an input, but is spelt like one", hint)

    def _without_column(self, paths: list[FieldPath], parent: FieldPath) -> Iterator[FieldPath]:
        """Yields the inputs under `parent`, or their fields, that no column fills."""
        if parent in paths:
            return
        for name in self._schema(parent).get("properties", ()) if parent else self._ir.inputs:
            path = (*parent, name)
            is_filled = any(_overlap(path, each) for each in paths)
            if is_filled or (not parent and self._is_required(path) and self._schema(path).get("required")):
                yield from self._without_column(paths, path)
            else:
                yield path

    def item(self, table: Table, row: Row) -> Item | list[Problem]:
        """Returns the run that a row asks for, or all that is wrong with the row."""
        if row.problem:
            return [Problem(row.line, None, f"the row {row.problem}")]
        given: dict[str, Json] = {}
        problems, blank = [], []
        for column, value in row.values.items():
            path = self._path(column)
            try:
                if table.delimiter and self.role(column) and _SHORTENED.fullmatch(value.strip()):
                    hint = "a spreadsheet has probably dropped its last digits: format the column as text"
                    raise InterlockError(_CODE, f"{column} is {value.strip()}; {hint}")
                if path is None:
                    continue
                if table.delimiter and not value.strip():
                    blank.append(path)
                    continue
                value = columns.value_of(table, row, column, path, self._schema)
                require_storable(value, _CODE, path_text(path))
                if path and _holds(given, path) and not isinstance(value, dict):
                    raise InterlockError(_CODE, f"{path_text(path)} is given twice")
                given = columns.with_value(given, path, value)
            except InterlockError as error:
                problems.append(Problem(row.line, column, error.message))
        inputs = columns.merged(self._defaults, given)
        for path in blank:
            inputs = self._with_null(inputs, path)
        try:
            require_storable(inputs, _CODE, "inputs")
            accepted = accept_inputs(self._ir, inputs)
        except InterlockError as error:
            unread = [self._path(each.column) for each in problems if each.column]
            problems += self._misfits(row, inputs, blank, {path[0] for path in unread if path})
            return problems or [Problem(row.line, None, error.message)]
        try:
            return problems or Item(row.line, self._template.render(self._scope(row, accepted)), inputs)
        except InterlockError as error:
            return [Problem(row.line, self.id_column(row), error.message)]

    def _with_null(self, inputs: dict[str, Json], path: FieldPath) -> dict[str, Json]:
        """Makes an empty cell null, if its value is required and has no default. Its schema may then refuse that."""
        lacking = [path[:end] for end in range(1, len(path) + 1) if not _holds(inputs, path[:end])]
        if not lacking or not all(map(self._is_required, lacking)) or not self._schema(path):
            return inputs
        try:
            return columns.with_value(inputs, path, None)
        except InterlockError:
            return inputs

    def _violations(self, name: str, value: Json) -> Iterator[tuple[FieldPath, str]]:
        if name not in self._ir.inputs:
            hint = did_you_mean(name, self._ir.inputs) or f"its inputs are: {', '.join(self._ir.inputs) or 'none'}"
            yield (name,), f"{self._ir.workflow} has no input {name!r:.80}; {hint}"
        elif (schema := self._ir.inputs[name].schema) is not None:
            for path, reason in schemas.violations(schema, schemas.with_defaults(schema, value), assert_formats=True):
                yield (name, *path), f"{path_text((name, *path))}: {reason:.300}"

    def _misfits(
        self, row: Row, inputs: dict[str, Json], blank: list[FieldPath], reported: set[str | int]
    ) -> Iterator[Problem]:
        """Yields each way in which a row's inputs break their schemas, apart from the inputs in `reported`."""
        filled = {path: column for column in row.values if (path := self._path(column)) is not None}
        for name in (each for each in dict.fromkeys([*self._ir.inputs, *inputs]) if each not in reported):
            missing = [((name,), f"the input {name} is missing")] * self._is_required((name,))
            for path, message in self._violations(name, inputs[name]) if name in inputs else missing:
                column = next((filled[path[:end]] for end in range(len(path), -1, -1) if path[:end] in filled), None)
                if path in blank:
                    hint = "fill it in, or give a default with --input"
                    yield Problem(row.line, column, f"{path_text(path)} is empty", hint)
                else:
                    example = formats.EXAMPLES.get(self._schema(path).get("format", ""))
                    yield Problem(row.line, column, message, example and f"write it like {example}")

    def _scope(self, row: Row, accepted: dict[str, Json]) -> dict[str, Json]:
        """Returns the values that the id's template reads."""
        scope = {}
        for name, role in self._id_roles.items():
            if (path := self._path(name)) is not None:
                scope[name] = accepted[str(path[0])] if path else accepted
            else:
                value = next((value for column, value in row.values.items() if self.role(column) == role), None)
                require_storable(value, _CODE, name)
                scope[name] = value.strip() if isinstance(value, str) else value
        return scope
