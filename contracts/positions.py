"""A document with its text, so that a finding about a field can be given a line and a column."""

from bisect import bisect_right
from dataclasses import dataclass
from functools import cached_property, reduce
from itertools import accumulate
from operator import getitem

import msgspec

from interlock.contracts.errors import Diagnostic, ErrorCode, FieldPath, Severity, path_text
from interlock.contracts.values import Json

# Offsets into the text: where the key starts, where the value starts, where the value ends.
Span = tuple[int, int, int]

_MAX_EXCERPT = 2000


def value_at(value: Json, path: FieldPath) -> Json:
    return reduce(getitem, path, value)


@dataclass(frozen=True)
class Finding:
    """A diagnostic that has a field path but no line and column yet.

    `part` is a range to underline within the string at `path`. With `on_key`, the field's key is underlined.
    """

    code: ErrorCode
    message: str
    path: FieldPath
    hint: str | None = None
    severity: Severity = "error"
    part: tuple[int, int] | None = None
    on_key: bool = False
    label: str | None = None
    meant: str | None = None
    """For an unknown key, the known key that its author probably meant."""


@dataclass(frozen=True)
class Document:
    """A parsed YAML or JSON file: its text, its value, and where in the text each field is written."""

    text: str
    value: Json
    spans: dict[FieldPath, Span]

    def encode(self) -> bytes:
        return msgspec.json.encode((self.text, self.value, list(self.spans.items())))

    @staticmethod
    def decode(data: bytes) -> "Document":
        text, value, spans = msgspec.json.decode(data, type=tuple[str, Json, list[tuple[FieldPath, Span]]])
        return Document(text, value, dict(spans))

    @cached_property
    def _lines(self) -> tuple[list[str], list[int]]:
        lines = self.text.split("\n")
        return lines, list(accumulate((len(line) + 1 for line in lines[:-1]), initial=0))

    def line_at(self, offset: int) -> str:
        lines, starts = self._lines
        return lines[bisect_right(starts, offset) - 1][:_MAX_EXCERPT]

    def place(self, diagnostic: Diagnostic, start: int, length: int) -> Diagnostic:
        """Returns the diagnostic with the line, column and excerpt for the offset `start` in the text."""
        lines, starts = self._lines
        index = bisect_right(starts, start) - 1
        column = start - starts[index]
        return msgspec.structs.replace(
            diagnostic,
            line=index + 1,
            column=column + 1,
            length=max(1, min(length, len(lines[index].rstrip()) - column)),
            excerpt=lines[index][:_MAX_EXCERPT].encode(errors="replace").decode(),
        )

    def locate(self, finding: Finding) -> Diagnostic:
        """Turns a finding into a diagnostic that points at its field."""
        # A missing field, or one that came through an alias, is shown at its nearest written parent.
        path = finding.path
        while path and path not in self.spans:
            path = path[:-1]
        key_start, start, end = self.spans.get(path, (0, 0, 0))
        # One name may be written where a list of names is allowed, and is then item 0 of that list.
        exact = finding.path in (path, (*path, 0))
        if finding.on_key or not exact or ("\n" in self.text[key_start:start]):
            end = key_start + len(path[-1]) if path and isinstance(path[-1], str) else end
            start = key_start
        elif finding.part:
            start, end = self._narrow(path, finding.part, start, end)
        diagnostic = Diagnostic(
            severity=finding.severity,
            code=finding.code,
            message=finding.message,
            hint=finding.hint,
            path=path_text(finding.path) or None,
            label=finding.label,
        )
        return self.place(diagnostic, start, end - start)

    def _narrow(self, path: FieldPath, part: tuple[int, int], start: int, end: int) -> tuple[int, int]:
        """Finds the offsets of part of a string value.

        The text must be searched, since quotes, escapes and line folding shift the offsets.
        """
        value = value_at(self.value, path)
        wanted = value[part[0] : part[1]] if isinstance(value, str) else ""
        if not wanted:
            return start, end
        at = start + (self.text[start] in "\"'|>") - len(wanted)
        for _ in range(value.count(wanted, 0, part[0]) + 1):
            at = self.text.find(wanted, at + len(wanted), end)
            if at < 0:
                return start, end
        return at, at + len(wanted)
