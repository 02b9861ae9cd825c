"""A template is a JSON value whose strings may hold `${...}` expressions.

Only a spec's own text is a template: a string that an expression returns is never expanded again.
"""

import re
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

import msgspec

from interlock.contracts.cel import limits, notes
from interlock.contracts.cel.expressions import ExpressionError, Scope, evaluate
from interlock.contracts.cel.syntax import STRING_LITERAL
from interlock.contracts.errors import FieldPath
from interlock.contracts.values import INTEGER_LIMIT, MAX_VALUE_BYTES, Json

# A brace within a string literal closes nothing.
_TOKEN = re.compile(STRING_LITERAL + "|[{}]", re.DOTALL)


class Hole(NamedTuple):
    """One `${...}` in a template: the expression inside it, and that expression's offset in the string."""

    source: str
    offset: int


@lru_cache(maxsize=65_536)
def split(text: str) -> tuple[str | Hole, ...]:
    """Splits a template string into its literal text and its holes."""
    parts: list[str | Hole] = []
    at = 0
    while (opening := text.find("${", at)) >= 0:
        depth = 1
        for token in _TOKEN.finditer(text, opening + 2):
            depth += {"{": 1, "}": -1}.get(token[0], 0)
            if depth == 0:
                break
        if depth:
            advice = "close its quotes and add '}', or write ${'${'} for the text itself"
            raise ExpressionError("this '${' is never closed", opening, advice)
        parts += [text[at:opening], Hole(text[opening + 2 : token.start()], opening + 2)]
        at = token.end()
    return tuple(part for part in [*parts, text[at:]] if part)


def strings_in(template: Json, path: FieldPath = ()) -> Iterator[tuple[FieldPath, str]]:
    """Yields every string in a JSON value, with its path."""
    if isinstance(template, str):
        yield path, template
    elif isinstance(template, dict | list):
        for key, child in template.items() if isinstance(template, dict) else enumerate(template):
            yield from strings_in(child, (*path, key))


def render(template: Json, scope: Scope, whole_numbers: bool = False) -> Json:
    """Evaluates a template. A string that is exactly one `${...}` keeps its value's type. See also `render_text`."""
    with limits.Budget():
        return _Rendering(scope, whole_numbers).value(template)


def render_text(template: str, scope: Scope, whole_numbers: bool = False) -> str:
    """Evaluates a template into a string. With `whole_numbers`, 100.0 is written `100`.

    The text that is produced without `whole_numbers` must stay the same in every release. Effects' keys are rendered
    that way, and an effect whose key was spelt differently would be applied a second time.
    """
    with limits.Budget():
        return _Rendering(scope, whole_numbers).text(template)


class _Rendering:
    """One template's evaluation. It stops once the holes' values together are far more than a run may hold."""

    __slots__ = ("_previous", "_scope", "_size_bytes", "_whole_numbers")

    def __init__(self, scope: Scope, whole_numbers: bool) -> None:
        self._scope, self._whole_numbers, self._size_bytes = scope, whole_numbers, 0
        self._previous: Json = None

    def value(self, template: Json) -> Json:
        if isinstance(template, dict):
            return {key: self.value(child) for key, child in template.items()}
        if isinstance(template, list):
            return [self.value(child) for child in template]
        if not isinstance(template, str):
            return template
        parts = split(template)
        return self._filled(parts[0]) if len(parts) == 1 and isinstance(parts[0], Hole) else self.text(template)

    def text(self, template: str) -> str:
        return "".join(self._as_text(part) if isinstance(part, Hole) else part for part in split(template))

    def _filled(self, hole: Hole) -> Json:
        # A value is measured only when another follows it, so a template with one hole pays nothing.
        if (kind := type(self._previous)) is str or kind is dict or kind is list:
            self._size_bytes += len(self._previous if kind is str else msgspec.json.encode(self._previous))
            if self._size_bytes > MAX_VALUE_BYTES:
                raise ExpressionError(f"the template's values come to more than {MAX_VALUE_BYTES // 2**20} MB")
        self._previous = evaluate(hole.source, self._scope)
        return self._previous

    def _as_text(self, hole: Hole) -> str:
        value = self._filled(hole)
        if isinstance(value, str):
            return value
        if self._whole_numbers and not notes.detach(hole.source)[1].in_key:
            value = with_whole_numbers(value)
        return msgspec.json.encode(value).decode()


def with_whole_numbers(value: Json) -> Json:
    """A copy of the value in which each whole float, such as 100.0, is an integer."""
    if isinstance(value, dict):
        return {key: with_whole_numbers(child) for key, child in value.items()}
    if isinstance(value, list):
        return [with_whole_numbers(item) for item in value]
    return int(value) if isinstance(value, float) and value.is_integer() and abs(value) < INTEGER_LIMIT else value
