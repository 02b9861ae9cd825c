"""Finds the comparisons inside a CEL expression, and evaluates each one separately. This module does no I/O."""

import json
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from decimal import Decimal
from functools import lru_cache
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
_METHODS = (*_TEXT_TESTS, "lowerAscii", "upperAscii", "trim", "split", "orValue", "replace")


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
    def is_threshold(self) -> bool:
        return self.comparison.operator in _EDGES and is_number(self.left) and is_number(self.right)

    @property
    def gap(self) -> Decimal:
        return Decimal(str(self.left)) - Decimal(str(self.right))

    def gap_at_edge(self, holds: bool) -> Decimal:
        """Returns the value of `left - right` at which the comparison only just holds, or only just fails.

        The smallest difference is 1 for integers, and 0.01 for other numbers.
        """
        unit = Decimal(1) if isinstance(self.left, int) and isinstance(self.right, int) else Decimal("0.01")
        return unit * _EDGES[self.comparison.operator][not holds]

    @property
    def at_edge(self) -> bool:
        return self.is_threshold and abs(self.gap) <= abs(self.gap_at_edge(self.holds))


def is_number(value: object) -> bool:
    return isinstance(value, int | float | Decimal) and not isinstance(value, bool)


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
    if node.name in ("_+_", "_-_", "_*_", "_/_", "_%_", "-_"):
        text = f" {node.name.strip('_')} ".join(parts) if len(parts) == 2 else f"-{parts[0]}"
        return f"({text})" if inner else text
    if not node.name.isidentifier() or node.name.startswith("_"):
        raise _Unwritable
    if node.name in _METHODS or parts[:1] == ["math"]:
        return f"{parts[0]}.{node.name}({', '.join(parts[1:])})"
    return f"{node.name}({', '.join(parts)})"


def _comparisons_under(source: str, node: Node, bound: dict[str, str], by_value: Operations) -> Iterator[Comparison]:
    operator = node.name.strip("_@")
    with suppress(_Unwritable):
        if node.kind == "call" and (operator in _EDGES or operator in _MATCHES) and len(node.children) == 2:
            left, right = (_source_of(child, bound, {}) for child in node.children)
            found = Comparison(source, left, operator, right)
            if operation := by_value.get(node.offset):
                sources = tuple(_source_of(each, bound, by_value) for each in (*node.children, node))
                names = {name for each in operation.operands for name in each.formats}
                found = found._replace(by_value=sources, formats=tuple(sorted(names)))
            elif by_value:
                left, right = (_source_of(child, bound, by_value) for child in node.children)
                found = found._replace(by_value=(left, right, found._replace(left=left, right=right).text))
            yield found
        elif node.kind == "loop":
            # Inside a macro such as `all` or `map`, only the list's first item is examined.
            bound = bound | {node.name: f"{_source_of(node.children[0], bound, {}, True)}[0]"}
    for child in node.children:
        yield from _comparisons_under(source, child, bound, by_value)


@lru_cache(maxsize=4096)
def comparisons_in(source: str) -> tuple[Comparison, ...]:
    return tuple(
        dict.fromkeys(_comparisons_under(source, expressions.parse(source), {}, notes.detach(source)[1].by_value))
    )


def results(source: str, scope: expressions.Scope) -> list[ComparisonResult]:
    """Evaluates each comparison in an expression, even one that short-circuiting skips. Omits any that raises."""
    seen = []
    for each in comparisons_in(source):
        *sides, whole = each.by_value or (each.left, each.right, each.text)
        with suppress(expressions.ExpressionError):
            left, right = (as_decimal(expressions.evaluate(side, scope), each.formats) for side in sides)
            seen.append(ComparisonResult(each, left, right, expressions.holds(whole, scope)))
    return seen


def as_decimal(value: Json, names: Collection[str]) -> Json:
    """Converts decimal text to a Decimal if the format names in `names` include decimal. Leaves other values alone."""
    is_typed = isinstance(value, str) and formats.DECIMAL in names
    found = formats.read(value, frozenset({formats.DECIMAL})) if is_typed else None
    return value if found is None else found
