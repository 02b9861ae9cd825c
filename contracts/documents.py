"""Reads YAML or JSON into a `Document`, which keeps the position of every value.

Only the JSON-compatible subset of YAML is accepted, and scalars follow YAML 1.2.
"""

import json
import re
import unicodedata
from collections.abc import Iterator
from typing import Any

import yaml

from interlock.contracts import values
from interlock.contracts.errors import Diagnostic, ErrorCode, FieldPath, InterlockError, path_text
from interlock.contracts.positions import Document, Span
from interlock.contracts.values import INTEGER_LIMIT, MAX_DEPTH, MAX_VALUE_BYTES, Json, why_unstorable

MAX_ALIASED_VALUES = 100_000
# A long string counts as several values. Otherwise a few YAML aliases of one string could expand to gigabytes.
_CHARACTERS_PER_VALUE = 100

_TOO_DEEP = f"the document is nested more than {MAX_DEPTH} deep"
_WORDS: dict[str, Json] = {
    **dict.fromkeys(("", "~", "null", "Null", "NULL")),
    **dict.fromkeys(("true", "True", "TRUE"), True),
    **dict.fromkeys(("false", "False", "FALSE"), False),
}
_INTEGER = re.compile(r"[-+]?[0-9]+|0o[0-7]+|0x[0-9a-fA-F]+")
_FLOAT = re.compile(r"[-+]?(\.[0-9]+|[0-9]+(\.[0-9]*)?)([eE][-+]?[0-9]+)?")
_NOT_FINITE = re.compile(r"[-+]?\.(inf|Inf|INF)|\.(nan|NaN|NAN)")
_JSON_STRING = re.compile(r'"(?:[^"\\]++|\\.)*+"')
_FENCED = re.compile(r"\s*(?P<opening>(?P<mark>`{3,}|~{3,})[\w -]*)\n.*\n(?P<closing>(?P=mark))\s*", re.DOTALL)
_FENCE = re.compile(r"^```", re.MULTILINE)
_SLASH_COMMENT = re.compile(r"^[ \t]*(//|/\*)", re.MULTILINE)
# These characters look like a space or are invisible, but YAML reads them as letters. Pasted web text often has them.
_ODD_SPACES = "\xa0\u2002\u2003\u2007\u2009\u200a\u200b\u202f\u2060\u3000\ufeff"
_ODD = f"([{_ODD_SPACES}])"
_ODD_IN_LAYOUT = re.compile(rf"^[ -]*(?:[\w.\"'-]+:?)?{_ODD}|[\]}}\"',] *{_ODD}", re.MULTILINE)
_ODD_IN_KEY = re.compile(f"(?:^|:){_ODD}|{_ODD}$")
_ODD_AFTER_KEY = re.compile(rf"(?:[a-z_][\w.-]*:|-){_ODD}")


def decode(data: bytes, name: str, code: ErrorCode) -> str:
    """Decodes a file that an editor saved as UTF-8, UTF-16 or UTF-32, with or without a byte-order mark."""
    try:
        # UTF-16 and UTF-32 have an even number of bytes.
        return data.decode("utf-8-sig" if len(data) % 2 else json.detect_encoding(data))
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise InterlockError(code, f"{name} is not UTF-8 text (see line {line}); save it as UTF-8") from None


def load(text: str, code: ErrorCode) -> Document:
    """Parses YAML or JSON text. Raises an error with `code`, and a diagnostic for each problem in the text."""
    text = text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
    reader = _Reader(text, code)
    value = reader.read()
    if reader.problems:
        raise InterlockError.from_diagnostics(reader.problems)
    return Document(text, value, reader.spans)


def load_value(text: str, code: ErrorCode) -> Json:
    """Reads only the value. Valid JSON, which may be large, takes a fast path that records no positions."""
    try:
        value = json.loads(text, object_pairs_hook=_without_repeats)
        values.require_storable(value, code, "value")
    except (ValueError, RecursionError, InterlockError):
        if len(text) > MAX_VALUE_BYTES:
            raise InterlockError(code, f"it is larger than {MAX_VALUE_BYTES // 2**20} MB") from None
        return load(text, code).value
    return value


def _without_repeats(pairs: list[tuple[str, Json]]) -> dict[str, Json]:
    if len(mapping := dict(pairs)) < len(pairs):
        raise ValueError("a key is repeated")
    return mapping


def _is_json(text: str) -> bool:
    try:
        json.loads(text, parse_int=str)
    except (ValueError, RecursionError):
        return False
    return True


def _without_fence(text: str) -> str:
    """Blanks out a Markdown code fence around the whole text. Spaces replace the fence, so no position moves."""
    if fenced := _FENCED.fullmatch(text):
        for start, end in map(fenced.span, ("opening", "closing")):
            text = text[:start] + " " * (end - start) + text[end:]
    return text


def _plain_scalar(text: str, in_json: bool) -> Json:
    if in_json and text in ("NaN", "Infinity", "-Infinity"):
        return float(text)
    if text in _WORDS:
        return _WORDS[text]
    if _INTEGER.fullmatch(text):
        return INTEGER_LIMIT if len(text) > 40 else int(text, 0 if text[1:2] in ("o", "x") else 10)
    if _FLOAT.fullmatch(text):
        return float(text)
    return float("nan") if _NOT_FINITE.fullmatch(text) else text


def _end_of(event: Any) -> int:
    return int(event.end_mark.index)


class _StopReading(Exception):
    """Raised when a problem makes it pointless or unsafe to read further."""


class _Reader:
    """Builds a value from libyaml's events, and records the span of each part and every problem."""

    def __init__(self, text: str, code: ErrorCode) -> None:
        self.source = Document(text, None, {})
        self.code = code
        self.spans: dict[FieldPath, Span] = {}
        self.problems: list[Diagnostic] = []
        # For each YAML anchor: its value, the number of values inside, and their depth of nesting.
        self.anchors: dict[str, tuple[Json, int, int]] = {}
        self.odd_spaces: set[int] = set()
        """The offsets of the look-alike spaces that have been reported."""
        self.count = self.aliased = self.deepest = 0
        text = _without_fence(text)
        # libyaml refuses some strings that JSON allows, such as an escaped emoji, and tabs at the start of a line. So
        # in JSON text, tabs and the contents of strings are replaced by spaces, which moves no position. `scalar` then
        # reads each string from the original text.
        self.is_json = _is_json(text)
        if self.is_json:
            text = _JSON_STRING.sub(lambda match: '"' + " " * (len(match[0]) - 2) + '"', text).replace("\t", " ")
        self.text = text

    def read(self) -> Json:
        try:
            events: Iterator[Any] = yaml.parse(self.text, Loader=yaml.CSafeLoader)
            next(events)
            if isinstance(next(events), yaml.StreamEndEvent):
                return None
            value = self.node(events, next(events), (), 0)
            next(events)
            extra = next(events)
            if type(extra) is not yaml.StreamEndEvent:
                self.report("there is more than one document here", "remove the second '---'", extra.start_mark.index)
            return value
        except yaml.MarkedYAMLError as error:
            at = error.problem_mark.index if error.problem_mark else 0
            if "nesting depth" in str(error.problem):
                self.report(_TOO_DEEP, "flatten it", at)
            elif fence := _FENCE.search(self.text, 0, at + 3):
                hint = "keep only what is inside the fence"
                self.report("there is a Markdown fence here, with text outside it or no end", hint, fence.start(), 3)
            elif comment := _SLASH_COMMENT.search(self.text, 0, at + 2):
                hint = "remove it, or start it with #"
                self.report(f"a comment cannot start with {comment[1]}", hint, comment.start(1), 2)
            elif odd := self.odd_space_near(at):
                self.report_odd_space(odd.start(odd.lastindex or 0))
            elif not self.odd_spaces:
                self.report(f"this is not valid YAML or JSON: {error.problem}", self.syntax_hint(at), at)
        except (yaml.YAMLError, UnicodeEncodeError):
            found = re.search("[\x00-\x08\x0b-\x1f\x7f-\x84\x86-\x9f\ud800-\udfff\ufffe\uffff]", self.text)
            self.report("the text holds a control character", "remove it", found.start() if found else 0)
        except _StopReading:
            pass
        return None

    def odd_space_near(self, at: int) -> re.Match[str] | None:
        """Finds a character, such as a no-break space, that looks blank but that YAML reads as a letter.

        One may explain a syntax error, so this searches the error's line and the last non-blank line above it.
        """
        above = self.text[: self.text.rfind("\n", 0, at) + 1].rstrip()
        end = self.text.find("\n", at)
        return _ODD_IN_LAYOUT.search(self.text, above.rfind("\n") + 1, len(self.text) if end < 0 else end)

    def report_odd_space(self, start: int, path: FieldPath = ()) -> None:
        """Reports the first look-alike space at or after `start`."""
        found = re.compile(_ODD).search(self.text, start)
        if found and (at := found.start()) not in self.odd_spaces:
            self.odd_spaces.add(at)
            message = f"there is a {unicodedata.name(self.text[at]).lower()} (U+{ord(self.text[at]):04X}) here"
            hint = "replace it with an ordinary space, or put the text in quotes if it belongs there"
            self.report(f"{message}, which is not read as a space", hint, at, path=path)

    def require_ordinary_spaces(self, event: Any, path: FieldPath) -> None:
        """Reports a look-alike space that made YAML read a number, a list or a mapping as unquoted text."""
        start, text = event.start_mark.index, event.value
        trimmed = text.rstrip(_ODD_SPACES + " ")
        if (
            text[0] in _ODD_SPACES
            or (trimmed != text and not isinstance(_plain_scalar(trimmed, False), str))
            or (_ODD_AFTER_KEY.match(text) and not self.text[self.text.rfind("\n", 0, start) + 1 : start].strip(" -"))
        ):
            self.report_odd_space(start, path)

    def syntax_hint(self, at: int) -> str:
        line = self.source.line_at(at)
        if line.lstrip(" ").startswith("\t"):
            return "indent with spaces, not tabs"
        if re.search(r"""[\[{].*(?<!["'])\$\{""", line):
            return 'inside {...} or [...], put an expression in quotes: "${...}"'
        if re.search(r":\s+!", line):
            return "put a condition that starts with '!' in quotes"
        return "check the indentation and brackets, and quote text that holds ': ' or ' #'"

    def report(self, message: str, hint: str | None, start: int, length: int = 1, path: FieldPath = ()) -> None:
        found = Diagnostic(code=self.code, message=message, hint=hint, path=path_text(path) or None)
        self.problems.append(self.source.place(found, start, length))
        if len(self.problems) >= 100:
            raise _StopReading

    def node(self, events: Iterator[Any], event: Any, path: FieldPath, key_start: int) -> Json:
        start, count_before, deepest_before = event.start_mark.index, self.count, self.deepest
        self.count += 1
        self.deepest = len(path)
        self.require_depth(start)
        if getattr(event, "tag", None) is not None:
            hint = "put the value in quotes; unquoted, YAML reads a leading '!' as a tag and drops it"
            self.report("YAML tags are not allowed", hint, start, len(event.tag), path)
        end = event.end_mark.index
        if isinstance(event, yaml.AliasEvent):
            value = self.alias(event, path)
        elif isinstance(event, yaml.ScalarEvent):
            text = self.scalar(event)
            value = text if event.style else _plain_scalar(text, self.is_json)
            if not event.style and not text.isascii():
                self.require_ordinary_spaces(event, path)
            if reason := why_unstorable(value):
                hint = "remove it" if isinstance(value, str) else "put it in quotes if it is text"
                if isinstance(value, int):
                    reason, hint = values.INTEGER_TOO_LARGE, "pass it as text"
                self.report(f"{path_text(path) or 'the value'} {reason}", hint, start, end - start, path)
        elif isinstance(event, yaml.SequenceStartEvent):
            value = []
            while not isinstance(item := next(events), yaml.SequenceEndEvent):
                value.append(self.node(events, item, (*path, len(value)), item.start_mark.index))
            end = _end_of(item)
        else:
            value, end = self.mapping(events, path)
        if event.anchor and not isinstance(event, yaml.AliasEvent):
            self.anchors[event.anchor] = (value, self.count - count_before, self.deepest - len(path))
        self.deepest = max(self.deepest, deepest_before)
        self.spans[path] = (key_start if path else start, start, end)
        return value

    def require_depth(self, at: int) -> None:
        if self.deepest > MAX_DEPTH:
            self.report(_TOO_DEEP, "flatten it", at)
            raise _StopReading

    def scalar(self, event: Any) -> str:
        self.count += len(event.value) // _CHARACTERS_PER_VALUE
        if self.is_json and event.style:
            return str(json.loads(self.source.text[event.start_mark.index : event.end_mark.index]))
        return str(event.value)

    def alias(self, event: Any, path: FieldPath) -> Json:
        start = event.start_mark.index
        if event.anchor not in self.anchors:
            hint = "define the anchor above, or quote text that starts with '*'"
            self.report(f"no finished anchor is named {event.anchor!r}", hint, start, len(event.anchor) + 1, path)
            return None
        value, size, depth = self.anchors[event.anchor]
        self.count += size
        self.aliased += size
        self.deepest += depth
        self.require_depth(start)
        if self.aliased > MAX_ALIASED_VALUES:
            self.report(f"aliases expand to more than {MAX_ALIASED_VALUES:,} values", "use fewer aliases", start)
            raise _StopReading
        return value

    def mapping(self, events: Iterator[Any], path: FieldPath) -> tuple[dict[str, Json], int]:
        own: dict[str, Json] = {}
        merged: dict[str, Json] = {}
        while not isinstance(event := next(events), yaml.MappingEndEvent):
            start = event.start_mark.index
            if not isinstance(event, yaml.ScalarEvent) or event.tag is not None:
                self.report("a key must be plain text", self.syntax_hint(start), start, path=path)
                raise _StopReading
            key = self.scalar(event)
            if reason := why_unstorable(key):
                self.report(f"this key {reason}", "remove it", start, path=path)
                raise _StopReading
            if not event.style and not key.isascii() and _ODD_IN_KEY.search(key):
                self.report_odd_space(start, path)
            if key in own:
                self.report(f"the key {key!r} is repeated", "keep one of them", start, len(key), (*path, key))
            value = self.node(events, next(events), (*path, key), start)
            if key != "<<" or event.style:
                own[key] = value
                continue
            for source in value if isinstance(value, list) else [value]:
                if isinstance(source, dict):
                    merged = source | merged
                else:
                    self.report("'<<' merges mappings only", "give it an alias of a mapping", start, 2, path)
        return merged | own, _end_of(event)
