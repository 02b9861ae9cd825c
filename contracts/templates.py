"""Values with `${...}` in them. Only a spec's own text is a template: what an expression returns is never expanded."""

import re
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

import msgspec

from interlock.contracts.errors import FieldPath
from interlock.contracts.expressions import ExpressionError, Scope, evaluate
from interlock.contracts.syntax import STRING_LITERAL
from interlock.contracts.values import Json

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
            raise ExpressionError(f"this '${{' is never closed; {advice}", opening)
        parts += [text[at:opening], Hole(text[opening + 2 : token.start()], opening + 2)]
        at = token.end()
    return tuple(part for part in [*parts, text[at:]] if part)


def strings_in(template: Json, path: FieldPath = ()) -> Iterator[tuple[FieldPath, str]]:
    if isinstance(template, str):
        yield path, template
    elif isinstance(template, dict | list):
        for key, child in template.items() if isinstance(template, dict) else enumerate(template):
            yield from strings_in(child, (*path, key))


def render(template: Json, scope: Scope) -> Json:
    if isinstance(template, dict):
        return {key: render(child, scope) for key, child in template.items()}
    if isinstance(template, list):
        return [render(child, scope) for child in template]
    if not isinstance(template, str):
        return template
    parts = split(template)
    if len(parts) == 1 and isinstance(parts[0], Hole):
        return evaluate(parts[0].source, scope)
    return render_text(template, scope)


def render_text(template: str, scope: Scope) -> str:
    return "".join(_as_text(evaluate(p.source, scope)) if isinstance(p, Hole) else p for p in split(template))


def _as_text(value: Json) -> str:
    return value if isinstance(value, str) else msgspec.json.encode(value).decode()
