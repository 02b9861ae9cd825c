"""A template is a JSON value whose strings may hold `${...}` expressions.

Only a spec's own text is a template: a string that an expression returns is never expanded again.
"""

import re
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

import msgspec

from interlock.contracts.cel import notes
from interlock.contracts.cel.expressions import ExpressionError, Scope, evaluate
from interlock.contracts.cel.syntax import STRING_LITERAL
from interlock.contracts.errors import FieldPath
from interlock.contracts.values import INTEGER_LIMIT, Json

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
    if isinstance(template, dict):
        return {key: render(child, scope, whole_numbers) for key, child in template.items()}
    if isinstance(template, list):
        return [render(child, scope, whole_numbers) for child in template]
    if not isinstance(template, str):
        return template
    parts = split(template)
    if len(parts) == 1 and isinstance(parts[0], Hole):
        return evaluate(parts[0].source, scope)
    return render_text(template, scope, whole_numbers)


def render_text(template: str, scope: Scope, whole_numbers: bool = False) -> str:
    """Evaluates a template into a string. With `whole_numbers`, 100.0 is written `100`.

    The text that is produced without `whole_numbers` must stay the same in every release. Effects' keys are rendered
    that way, and an effect whose key was spelt differently would be applied a second time.
    """
    return "".join(_as_text(p, scope, whole_numbers) if isinstance(p, Hole) else p for p in split(template))


def _as_text(hole: Hole, scope: Scope, whole_numbers: bool) -> str:
    value = evaluate(hole.source, scope)
    if isinstance(value, str):
        return value
    if whole_numbers and not notes.detach(hole.source)[1].in_key:
        value = with_whole_numbers(value)
    return msgspec.json.encode(value).decode()


def with_whole_numbers(value: Json) -> Json:
    """A copy of the value in which each whole float, such as 100.0, is an integer."""
    if isinstance(value, dict):
        return {key: with_whole_numbers(child) for key, child in value.items()}
    if isinstance(value, list):
        return [with_whole_numbers(item) for item in value]
    return int(value) if isinstance(value, float) and value.is_integer() and abs(value) < INTEGER_LIMIT else value
