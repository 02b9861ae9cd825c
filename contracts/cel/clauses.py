"""Splits a condition at its `||` and `&&`, and evaluates each part, so that a person can see why it holds.

A part is evaluated as the whole source with the rest blanked out, so the offsets in the compiler's note stay right.
"""

import re
from collections.abc import Callable
from contextlib import suppress
from itertools import pairwise
from typing import Literal

from interlock.contracts.cel import expressions, notes
from interlock.contracts.cel.expressions import ExpressionError, Scope
from interlock.contracts.cel.syntax import STRING_LITERAL
from interlock.contracts.console_views import Clause
from interlock.contracts.values import Json

Disclose = Callable[[str, Json], Json]
"""Given an expression and its value, returns the value as it may be shown."""

_Span = list[re.Match[str]]
_TOKEN = re.compile(rf"{STRING_LITERAL}|//[^\n]*|`[^`]*`|\w+|\.\s*\?|[<>=!]=|&&|\|\||\S", re.DOTALL)
_COMPARISONS = ("<", "<=", ">", ">=", "==", "!=", "in")
_JOINERS: tuple[Literal["||", "&&"], ...] = ("||", "&&")


def explain(condition: str, scope: Scope, disclose: Disclose) -> Clause:
    source, note = notes.detach(condition)
    tokens = [token for token in _TOKEN.finditer(source) if not token[0].startswith("//")]
    return _Explainer(source, note, scope, disclose).clause(tokens)


def _outermost(span: _Span) -> list[int]:
    """Returns the positions of the tokens that are inside no brackets. An outermost bracket itself counts."""
    found, depth = [], 0
    for position, token in enumerate(span):
        depth -= token[0] in (")", "]", "}")
        found += [] if depth else [position]
        depth += token[0] in ("(", "[", "{")
    return found


def _split(span: _Span, operators: tuple[str, ...]) -> list[_Span]:
    """Splits at each of these operators that is outermost. A `? :` binds less tightly than any, and is not split."""
    outermost = _outermost(span)
    if any(span[position][0] == "?" for position in outermost):
        return [span]
    cuts = [-1, *(position for position in outermost if span[position][0] in operators), len(span)]
    return [span[start + 1 : end] for start, end in pairwise(cuts)]


class _Explainer:
    def __init__(self, source: str, note: notes.Note, scope: Scope, disclose: Disclose) -> None:
        self._source, self._note, self._scope, self._disclose = source, note, scope, disclose

    def _text(self, span: _Span) -> str:
        return self._source[span[0].start() : span[-1].end()]

    def _evaluate(self, span: _Span) -> Json:
        start, end = span[0].start(), span[-1].end()
        own = notes.Note({offset: each for offset, each in self._note.by_value.items() if start <= offset < end})
        return expressions.evaluate(notes.attach(" " * start + self._text(span), own), self._scope)

    def clause(self, span: _Span) -> Clause:
        while span[0][0] == "(" and len(_outermost(span)) == 2:
            span = span[1:-1]
        holds = None
        with suppress(ExpressionError):
            holds = self._evaluate(span) is True
        for joiner in _JOINERS:
            if len(parts := _split(span, (joiner,))) > 1:
                return Clause(self._text(span), holds, joiner, tuple(map(self.clause, parts)))
        values = {}
        for operand in sides if len(sides := _split(span, _COMPARISONS)) > 1 else self._paths(span):
            with suppress(ExpressionError):
                if expressions.names_in(text := self._text(operand)):
                    values[text] = self._disclose(text, self._evaluate(operand))
        return Clause(self._text(span), holds, values=values)

    def _paths(self, span: _Span) -> list[_Span]:
        """Returns each path such as `order.country` that starts at a variable. A method's name is no part of one."""
        words, found = [token[0] for token in span], []
        for start, word in enumerate(words):
            if word in self._scope and words[start - 1 : start] != ["."]:
                end = start + 1
                while words[end : end + 1] == ["."] and words[end + 2 : end + 3] != ["("]:
                    end += 2
                # After `.?` or `[`, the condition reads less than the whole of the path's value.
                found += [] if "".join(words[end : end + 1]).endswith(("?", "[")) else [span[start:end]]
        return found
