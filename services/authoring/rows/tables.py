"""Splits JSON Lines, or CSV as spreadsheets save it, into rows. This module does no I/O."""

import csv
import io
import json
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial
from itertools import accumulate, chain, count, islice, pairwise, repeat
from typing import NamedTuple

from interlock.contracts import documents
from interlock.contracts.errors import ErrorCode, FieldPath, InterlockError, path_text
from interlock.contracts.values import MAX_VALUE_BYTES, Json
from interlock.services.authoring.rows import cells

_CODE: ErrorCode = "invalid_input"
_COMMENT = re.compile(r"^[ \t]*(#|//).*", re.MULTILINE)
_HEADER_SEARCH_ROWS = 20
_DELIMITERS = ",;\t|"
# Joining files that a spreadsheet saved leaves a byte-order mark, and so an unread quote, in each later header.
_PADDING = ' \t\xa0\ufeff"'
_OTHER_HEADER = "is a second header, with other columns or another order; give each table a file of its own"
_reader = partial(csv.reader, skipinitialspace=True)

Role = Callable[[str], FieldPath | None]
"""Given a column's name, returns what the column holds, or None if the name is unknown."""


class Row(NamedTuple):
    """One row of a file, and the line on which it starts."""

    line: int
    values: dict[str, Json]
    problem: str | None = None
    """Why the row could not be read, worded to follow "the row" or "line 3"."""
    written: Json = None
    """For a row of JSON, the same values with each number as its text, since a float would round a decimal."""


@dataclass
class Table:
    """A file's rows. The values of a CSV row are its cells' text, with one for every column."""

    lines: list[str]
    rows: list[Row] = field(default_factory=list)
    delimiter: str | None = None
    """None for JSON."""
    header: list[str] = field(default_factory=list)
    header_line: int = 1

    @property
    def decimal_comma(self) -> bool:
        """Whether the file may come from a country where a point separates thousands."""
        return self.delimiter not in (",", None)

    def span(self, line: int, column: str | None) -> tuple[int, int]:
        """Returns the offset and length of a cell or a JSON key in its line, or else those of the whole line."""
        text, found = self.lines[line - 1], None
        if column is not None and self.delimiter is None:
            found = re.search(rf"({re.escape(json.dumps(column, ensure_ascii=False))})\s*:", text)
        elif column is not None and self.delimiter:
            cell = rf' *(?:"(?:[^"]|"")*+"|(?!")[^{self.delimiter}]*)'
            found = re.match(rf"(?:{cell}[{self.delimiter}]){{{self.header.index(column)}}}({cell})", text)
        return (found.start(1), len(found[1])) if found else (0, len(text))


def refuse_workbook(name: str) -> None:
    """Raises `invalid_input` for the name of a spreadsheet's own file, of which "not UTF-8" would be little help."""
    if name.lower().endswith((".xlsx", ".xlsm", ".xlsb", ".ods", ".numbers")):
        raise InterlockError(_CODE, f"{name} is a workbook; save its sheet as CSV, in UTF-8")


def read_table(text: str, role: Role, expected: str, *, limit: int | None = None, strict: bool = False) -> Table:
    """Reads a file's text. Raises `invalid_input` for a fault that is not within one row.

    `expected` says what the columns should be named after. Reading stops after `limit` rows. Without `strict`, a line
    of JSON may also use YAML's syntax.
    """
    text = text.replace("\r\n", "\n").replace("\r", "\n")
    text = re.sub(r"\A(\s*)```\w*(\n.*\n)```\s*\Z", r"\1\2", text, flags=re.DOTALL)
    table, uncommented = Table(text.split("\n")), _COMMENT.sub("", text)
    if re.match(r'\s*\[\s*\{\s*"', uncommented):
        table.rows = list(islice(_json_array(uncommented, strict), limit))
    elif re.match(r'\s*\{\s*"', uncommented):
        table.rows = list(islice(_json_lines(uncommented, strict), limit))
    elif text.strip():
        index, table.delimiter = _find_header(table.lines, role, expected)
        table.header_line = index + 1
        table.rows = list(islice(_csv_rows(table, table.delimiter, role), limit))
        if cells.ends_in_totals([list(row.values.values()) for row in table.rows], table.decimal_comma):
            table.rows[-1] = table.rows[-1]._replace(problem="holds the totals of the rows above; remove it")
    return table


def _json_rows(lines: Iterable[int], value: Json, written: Json) -> Iterator[Row]:
    """Yields the row that a value is, or the rows that it lists."""
    values, texts = (value, written or repeat(None)) if isinstance(value, list) else ([value], [written])
    for line, each, text in zip(lines, values, texts, strict=False):
        yield Row(line, each, None, text) if isinstance(each, dict) else Row(line, {}, "must be one JSON object")


def as_written(text: str, strict: bool) -> Json:
    """Parses JSON, and leaves each number as its text. For anything else it returns None, or raises if `strict`.

    What only YAML allows is a risk: it reads `{"amount": 99,50}` as an amount of 99, and a key "50".
    """
    try:
        return json.loads(text, parse_int=str, parse_float=str)
    except json.JSONDecodeError as error:
        where = f"line {error.lineno}, " * ("\n" in text)
        problem = f"{error.msg.removesuffix(' at')} at {where}column {error.colno}"
    except RecursionError:
        problem = "it is nested too deeply"
    if strict:
        raise InterlockError(_CODE, problem)
    return None


def _json_lines(text: str, strict: bool) -> Iterator[Row]:
    for line, source in enumerate(text.split("\n"), 1):
        if not source.strip():
            continue
        try:
            written = as_written(source, strict)
            value = documents.load_value(source, _CODE)
        except InterlockError as error:
            yield Row(line, {}, f"is not one JSON object: {error.message}")
        else:
            yield from _json_rows(repeat(line), value, written)


def _json_array(text: str, strict: bool) -> Iterator[Row]:
    if len(text) > MAX_VALUE_BYTES:
        raise InterlockError(_CODE, f"a JSON array may be at most {MAX_VALUE_BYTES // 2**20} MB; use JSON Lines")
    try:
        written = as_written(text, strict)
        document = documents.load(text, _CODE)
    except InterlockError as error:
        where = f"line {error.diagnostics[0].line}" if error.diagnostics else "the JSON is not valid"
        raise InterlockError(_CODE, f"{where}: {error.message}") from None
    starts = (document.spans.get((index,), (0, 0, 0))[1] for index in count())
    lines = accumulate((text.count("\n", *between) for between in pairwise(chain([0], starts))), initial=1)
    yield from _json_rows(islice(lines, 1, None), document.value, written)


def _find_header(lines: list[str], role: Role, expected: str) -> tuple[int, str]:
    """Returns the header row's index and delimiter. The header is the row with the most recognized column names.

    `csv.Sniffer` is not used: it takes `id;city;notes, if any` for comma-separated, and cannot skip a title row.
    """
    csv.field_size_limit(MAX_VALUE_BYTES)
    known = {
        (index, delimiter): sum(map(bool, map(role, next(_reader([line], delimiter=delimiter)))))
        for index, line in enumerate(lines[:_HEADER_SEARCH_ROWS])
        for delimiter in _DELIMITERS
        if "\0" not in line and len(line) < MAX_VALUE_BYTES and (delimiter in line or delimiter == ",")
    }
    most = max(known.values(), default=0)
    best = [place for place, found in known.items() if found == most > 0]
    for index, line in enumerate(lines[: best[0][0] + 1] if best else lines):
        if re.match(r'\s*\[?\{\s*"', line):
            message = f"the JSON starts on line {index + 1}, under other text; remove that, or start its lines with #"
            raise InterlockError(_CODE, message)
    if not best:
        raise InterlockError(_CODE, f"no row is a header: name columns after {expected}")
    index, delimiter = best[0]
    if len(tied := [repr(each) for row, each in best if row == index and each in lines[index]]) > 1:
        raise InterlockError(_CODE, f"line {index + 1} could be split at {' or '.join(tied)}; use one delimiter")
    # A header with fewer known columns may stand higher up. Taking it for a title would drop the rows under it.
    above = (row for row in range(index - 1) if known.get((row, delimiter), 0) > 1)
    is_header = (row for row in above if _is_header(next(_reader([lines[row]], delimiter=delimiter)), role))
    return next(is_header, index), delimiter


def _is_header(row: list[str], role: Role) -> bool:
    """Whether at least two of a row's cells, and more than half of them, are the names of different columns."""
    names = [name for cell in row if (name := cell.strip(_PADDING))]
    found = len(set(filter(None, map(role, names))))
    return found > 1 and 2 * found > len(names)


def _csv_rows(table: Table, delimiter: str, role: Role) -> Iterator[Row]:
    """Sets the table's header, and yields the rows under it that are not blank."""
    line = table.header_line
    reader = _reader(io.StringIO("\n".join(table.lines[line - 1 :])), delimiter=delimiter, strict=True)
    try:
        table.header = header = [cell.strip() for cell in next(reader)]
        roles = [each for each in map(role, header) if each]
        if repeated := next((each for each in roles if roles.count(each) > 1), None):
            raise InterlockError(_CODE, f"two columns are both {path_text(repeated)}")
        header_names = _names(header)
        known = {name for name, column in zip(header_names, header, strict=False) if role(column)}
        line = table.header_line + reader.line_num
        for row in reader:
            trimmed = [cell.strip() for cell in row]
            if any(trimmed) and (names := _names(row)) != header_names:
                values = dict(zip(header, [*row, *[""] * len(header)], strict=False))
                is_header = len(known.intersection(names)) > 1 and _is_header(row, role)
                yield Row(line, values, _OTHER_HEADER if is_header else _surplus(trimmed, header, delimiter))
            line = table.header_line + reader.line_num
    except csv.Error as error:
        yield Row(line, dict.fromkeys(table.header, ""), f"is not valid CSV ({error}); check its quotes")


def _names(row: list[str]) -> list[str]:
    """Returns a row's cells in the form in which two headers are compared."""
    return [cell.strip(_PADDING).casefold() for cell in row]


def _surplus(row: list[str], header: list[str], delimiter: str) -> str | None:
    """Returns what is wrong with a row that is longer than the header.

    Blank cells at the end are harmless, unless an unquoted comma in a number may have pushed them there.
    """
    is_long = len(row) > len(header) or (len(row) == len(header) and row[-1] and not header[-1])
    for left, right in pairwise(row) if is_long and delimiter == "," else ():
        if re.fullmatch(r"[-+]?[\d.]+,\d{1,3}(\.\d+)?", number := f"{left},{right}"):
            return f"has more cells than the header; if {number} is one number, write it without a comma"
    if any(row[len(header) :]):
        return f"has more cells than the header; quote text that holds {delimiter!r}"
    return None
