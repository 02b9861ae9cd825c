"""Values with `${...}` in them. Only a spec's own text is a template: what an expression returns is never expanded."""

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
    source: str
    offset: int


@lru_cache(maxsize=65_536)
def split(text: str) -> tuple[str | Hole, ...]:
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
    if isinstance(template, str):
        yield path, template
    elif isinstance(template, dict | list):
        for key, child in template.items() if isinstance(template, dict) else enumerate(template):
            yield from strings_in(child, (*path, key))


def render(template: Json, scope: Scope, whole_numbers: bool = False) -> Json:
    """The template's value. `whole_numbers` is as for `render_text`."""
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
    """The template as text. With `whole_numbers`, 100.0 is written `100`.

    Without it, the spelling must never change: it is that of effects' keys, and a key spelt anew is applied anew.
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
    """The same value, with an integer for each number that is whole."""
    if isinstance(value, dict):
        return {key: with_whole_numbers(child) for key, child in value.items()}
    if isinstance(value, list):
        return [with_whole_numbers(item) for item in value]
    return int(value) if isinstance(value, float) and value.is_integer() and abs(value) < INTEGER_LIMIT else value
