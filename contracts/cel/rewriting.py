"""Rewrites an expression so that its operations on decimals and times become calls to one Python function.

CEL cannot overload an operator for strings, or print a syntax tree, so this module edits the source text. The source
has already been parsed, so its brackets are balanced.
"""

import json
import re
from collections.abc import Mapping, Sequence
from functools import lru_cache
from itertools import pairwise

import msgspec

from interlock.contracts.cel import notes
from interlock.contracts.cel.notes import Operation
from interlock.contracts.cel.syntax import STRING_LITERAL, Node

FUNCTION = "_by_value_"

_TOKEN = re.compile(
    rf"{STRING_LITERAL}|//[^\n]*|`[^`]*`|0[xX]\w+|\d*\.?\d+(?:[eE][+-]?\d+)?[uU]?|\w+|\.\s*\?|[<>=!]=|&&|\|\||\S",
    re.DOTALL,
)
_OPENING, _CLOSING = ("(", "[", "{"), (")", "]", "}")
_UNARY, _MEMBER = 4, 5
_PRECEDENCE = {
    **dict.fromkeys((",", ":", "?", "&&", "||"), 0),
    **dict.fromkeys(("<", "<=", ">", ">=", "==", "!=", "in"), 1),
    **dict.fromkeys(("+", "-"), 2),
    **dict.fromkeys(("*", "/", "%"), 3),
    "!": _UNARY,
}


decoded = lru_cache(maxsize=4096)(msgspec.json.Decoder(Operation).decode)


def operation_of(node: Node) -> Operation | None:
    """Returns the operation that the node performs, if it is a call of `FUNCTION`."""
    try:
        return decoded(node.children[0].value) if node.kind == "call" and node.name == FUNCTION else None
    except (msgspec.MsgspecError, TypeError, IndexError):
        return None


def _opening(operation: Operation) -> str:
    return f"{FUNCTION}({json.dumps(notes.as_json(operation))}, ["


def call(operation: Operation, operands: Sequence[str]) -> str:
    """Returns CEL source that applies the operation to `operands`, which are CEL source too."""
    return f"{_opening(operation)}{', '.join(f'[?{each}]' if operation.optional else each for each in operands)}])"


def rewritten(source: str, operations: Mapping[int, Operation]) -> str:
    """Returns the source with each operation turned into a call: `a < b` becomes `FUNCTION(operation, [a, b])`.

    `operations` is keyed by offset in the source. Raises LookupError if an operation is not found at its offset.
    """
    editor = _Editor(source)
    positions = {match.start(): index for index, match in enumerate(editor.matches)}
    for offset, operation in operations.items():
        editor.rewrite(positions[offset], operation)
    return editor.text()


class _Editor:
    """Holds an expression's tokens, and the edits that have been made to them."""

    def __init__(self, source: str) -> None:
        self.matches = [match for match in _TOKEN.finditer(source) if not match[0].startswith("//")]
        self._tokens = [match[0] for match in self.matches]
        self._texts = list(self._tokens)
        self._wrappers: list[tuple[int, int, str, str]] = []
        """For each range of tokens to wrap: its first and last index, and the text to put before and after it."""

    def rewrite(self, at: int, operation: Operation) -> None:
        """Rewrites one operation. `at` is the token index of the operator, or of the `(` of a function call."""
        if self._tokens[at] == "(":
            self._function(at, operation)
        elif len(operation.operands) == 1:
            # In a run of minus signs, CEL cancels pairs, and may give the remaining negation the offset of any sign.
            self._texts[at] = ""
            self._wrappers.append((at, self._edge(at, +1, _UNARY), _opening(operation), "])"))
        else:
            precedence = _PRECEDENCE[operation.name]
            first, last = self._edge(at, -1, precedence), self._edge(at, +1, precedence + 1)
            # Python cannot be passed an optional, so each becomes a list that holds its value or is empty.
            before, self._texts[at], after = ("[?", "], [?", "]") if operation.optional else ("", ",", "")
            self._wrappers.append((first, last, _opening(operation) + before, after + "])"))

    def _function(self, bracket: int, operation: Operation) -> None:
        close, name = self._edge(bracket, +1, 0) + 1, bracket - 1
        if operation.name == "sortBy":
            # For `items.sortBy(each, key)`, the operand becomes `items.map(each, [key, each])`.
            first, variable = self._edge(name, -1, _MEMBER), self._edge(bracket, +1, 1)
            each = "".join(self._texts[bracket + 1 : variable + 1])
            self._texts[name], self._texts[variable + 1], self._texts[close] = "map", ", [", f", {each}])"
        elif operation.name in ("sort", "distinct"):
            first = self._edge(name, -1, _MEMBER)
            self._texts[name - 1 : close + 1] = [""] * (close - name + 2)
        else:
            first = self._edge(name, -1, _MEMBER)
            self._texts[first : bracket + 1] = [""] * (bracket - first + 1)
            self._texts[close] = ""
        self._wrappers.append((first, close, _opening(operation), "])"))

    def _edge(self, start: int, direction: int, precedence: int) -> int:
        """Finds where an operand ends, scanning from `start` in `direction`, and returns its last token's index.

        The scan stops before an unmatched bracket, or an operator that binds less tightly than `precedence`.
        """
        entering, leaving = (_OPENING, _CLOSING) if direction > 0 else (_CLOSING, _OPENING)
        depth, at = 0, start + direction
        while 0 <= at < len(self._tokens):
            text = self._tokens[at]
            depth += (text in entering) - (text in leaving)
            if depth < 0 or (depth == 0 and self._precedence(at) < precedence):
                break
            at += direction
        return at - direction

    def _precedence(self, at: int) -> int:
        text = self._tokens[at]
        if text == "-" and (at == 0 or self._tokens[at - 1] in (*_OPENING, *_PRECEDENCE)):
            return _UNARY
        return _PRECEDENCE.get(text, _MEMBER)

    def text(self) -> str:
        texts = list(self._texts)
        for first, last, before, after in sorted(self._wrappers, key=lambda each: each[1] - each[0]):
            texts[first] = before + texts[first]
            texts[last] += after
        # Add a space only where the source had one, since `b'x'` is two tokens here and one token to CEL.
        gaps = [False, *(second.start() > first.end() for first, second in pairwise(self.matches))]
        return "".join(" " * gap + text for gap, text in zip(gaps, texts, strict=False))
