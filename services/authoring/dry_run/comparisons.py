"""Takes a comparison out of a CEL expression, so that it can be evaluated separately. This module does no I/O."""

import json
import re
from collections.abc import Collection, Mapping
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from typing import NamedTuple

from interlock.contracts.cel import expressions, notes, rewriting
from interlock.contracts.cel.syntax import Node, as_written
from interlock.contracts.json_schema import formats
from interlock.contracts.values import Json

Operations = Mapping[int, notes.Operation]

# For each ordering operator: the sign of `left - right` when the comparison only just holds, and when it only just
# fails.
_EDGES = {"<": (-1, 0), "<=": (0, 1), ">": (1, 0), ">=": (0, -1)}
_TEXT_TESTS = ("startsWith", "endsWith", "contains", "matches")
_MATCHES = ("==", "!=", "in", *_TEXT_TESTS)
_INFIX = ("-_", "@in", *(f"_{each}_" for each in ("+", "-", "*", "/", "%", "&&", "||", "==", "!=", *_EDGES)))
TIMES = formats.INSTANTS | {formats.DURATION}
DAY_SECONDS = 86_400
_TIMED = re.compile(r"\b(timestamp|duration|now)\(")
_METHODS = (*_TEXT_TESTS, "lowerAscii", "upperAscii", "trim", "split", "orValue", "replace", "substring", "charAt")


class Comparison(NamedTuple):
    """One comparison inside an expression, such as `order.total > 500`, with each side as CEL source."""

    source: str
    """The whole expression that contains the comparison."""
    left: str
    operator: str
    right: str
    by_value: tuple[str, ...] = ()
    """CEL for the left side, the right side and the whole comparison, rewritten to compare values rather than text.

    It is set only if the operands may be decimals or times, which are held as text.
    """
    formats: tuple[str, ...] = ()
    is_flag: bool = False
    """Whether the expression only names `left`, where a boolean is expected."""

    @property
    def text(self) -> str:
        if self.operator in _METHODS:
            return f"{self.left}.{self.operator}({self.right})"
        return f"{self.left} {self.operator} {self.right}"


class ComparisonResult(NamedTuple):
    """The values that a comparison's two sides had in a run, and whether the comparison held."""

    comparison: Comparison
    left: Json
    right: Json
    holds: bool

    @property
    def seconds(self) -> tuple[Decimal, Decimal] | None:
        """Both sides in seconds, if the comparison puts two times or two durations in order."""
        asked = self.comparison
        if asked.operator not in _EDGES or not (TIMES.intersection(asked.formats) or _TIMED.search(asked.text)):
            return None
        left, right = seconds_of(self.left), seconds_of(self.right)
        return None if left is None or right is None else (left, right)

    @property
    def has_gap(self) -> bool:
        return (is_number(self.left) and is_number(self.right)) or self.seconds is not None

    @property
    def is_threshold(self) -> bool:
        return self.comparison.operator in _EDGES and self.has_gap

    @property
    def gap(self) -> Decimal:
        left, right = self.seconds or (Decimal(str(self.left)), Decimal(str(self.right)))
        return left - right

    def gap_at_edge(self, holds: bool, *, by_days: bool = True) -> Decimal:
        """Returns the value of `left - right` at which the comparison only just holds, or only just fails.

        The smallest difference is 1 for integers, and 0.01 for other numbers. For times it is a second or, with
        `by_days`, a day if both sides are whole days.
        """
        unit = Decimal(1) if isinstance(self.left, int) and isinstance(self.right, int) else Decimal("0.01")
        if sides := self.seconds:
            unit = Decimal(DAY_SECONDS if by_days and not any(each % DAY_SECONDS for each in sides) else 1)
        return unit * _EDGES[self.comparison.operator][not holds]

    @property
    def at_edge(self) -> bool:
        return self.is_threshold and abs(self.gap) <= abs(self.gap_at_edge(self.holds))


def is_number(value: object) -> bool:
    return isinstance(value, int | float | Decimal) and not isinstance(value, bool)


def seconds_of(value: Json) -> Decimal | None:
    """Returns the length of a duration's text, or the seconds from 1970 to a time's."""
    found = formats.read(value, TIMES) if isinstance(value, str) else None
    found = found - datetime.fromtimestamp(0, UTC) if isinstance(found, datetime) else found
    return Decimal(str(found.total_seconds())) if isinstance(found, timedelta) else None


class _Unwritable(Exception):
    """Raised for a part of an expression that cannot be written back as CEL source."""


def _source_of(node: Node, bound: dict[str, str], by_value: Operations, inner: bool = False) -> str:
    """Turns a syntax node back into CEL source. Operations in `by_value` are rewritten to work on typed text."""
    if node.kind == "constant" and not isinstance(node.value, bytes):
        return json.dumps(node.value, ensure_ascii=False)
    if node.kind == "ident":
        return bound.get(node.name, as_written(node.name))
    if node.kind not in ("select", "list", "call"):
        raise _Unwritable
    parts = [_source_of(child, bound, by_value, node.kind != "list") for child in node.children]
    if node.kind != "call":
        return f"{parts[0]}.{node.name}" if node.kind == "select" else f"[{', '.join(parts)}]"
    if (operation := by_value.get(node.offset)) and (node.name[0] in "_-@" or node.name == operation.name):
        return rewriting.call(operation, parts[-len(operation.operands) :])
    if node.name == "_[_]":
        return f"{parts[0]}[{parts[1]}]"
    if node.name == "_?_:_":
        return f"({parts[0]} ? {parts[1]} : {parts[2]})"
    if node.name == "!_":
        return f"!{parts[0]}"
    if node.name in _INFIX:
        text = f" {node.name.strip('_@')} ".join(parts) if len(parts) == 2 else f"-{parts[0]}"
        return f"({text})" if inner else text
    if not node.name.isidentifier() or node.name.startswith("_"):
        raise _Unwritable
    if node.name in _METHODS or parts[:1] == ["math"]:
        return f"{parts[0]}.{node.name}({', '.join(parts[1:])})"
    return f"{node.name}({', '.join(parts)})"


def comparison_at(source: str, node: Node, bound: dict[str, str]) -> Comparison | None:
    """Returns the comparison that a node is, if it is one. A field or a name is a flag, and compares with `true`."""
    operator, by_value = node.name.strip("_@"), notes.detach(source)[1].by_value
    with suppress(_Unwritable):
        if node.kind in ("select", "ident"):
            return Comparison(source, _source_of(node, bound, {}), "==", "true", is_flag=True)
        if node.kind == "call" and (operator in _EDGES or operator in _MATCHES) and len(node.children) == 2:
            left, right = (_source_of(child, bound, {}) for child in node.children)
            found = Comparison(source, left, operator, right)
            if operation := by_value.get(node.offset):
                sources = tuple(_source_of(each, bound, by_value) for each in (*node.children, node))
                names = {name for each in operation.operands for name in each.formats}
                return found._replace(by_value=sources, formats=tuple(sorted(names)))
            if by_value:
                left, right = (_source_of(child, bound, by_value) for child in node.children)
                return found._replace(by_value=(left, right, found._replace(left=left, right=right).text))
            return found
    return None


def bound_inside(loop: Node, bound: dict[str, str]) -> dict[str, str]:
    """Binds the variable of a macro, such as `all` or `map`, to the list's first item. No other item is examined."""
    with suppress(_Unwritable):
        return bound | {loop.name: f"{_source_of(loop.children[0], bound, {}, True)}[0]"}
    return bound


def result_of(comparison: Comparison, scope: expressions.Scope) -> ComparisonResult | None:
    """Evaluates a comparison. Returns None if it raises, or if it is a flag whose value is not a boolean."""
    *sides, whole = comparison.by_value or (comparison.left, comparison.right, comparison.text)
    with suppress(expressions.ExpressionError):
        left, right = (as_decimal(expressions.evaluate(side, scope), comparison.formats) for side in sides)
        if not comparison.is_flag or isinstance(left, bool):
            return ComparisonResult(comparison, left, right, expressions.holds(whole, scope))
    return None


def as_decimal(value: Json, names: Collection[str]) -> Json:
    """Converts decimal text to a Decimal if the format names in `names` include decimal. Leaves other values alone."""
    is_typed = isinstance(value, str) and formats.DECIMAL in names
    found = formats.read(value, frozenset({formats.DECIMAL})) if is_typed else None
    return value if found is None else found
