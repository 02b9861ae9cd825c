"""Evaluates the simplest expressions in Python, which saves copying their variables into the CEL library.

Those are a path such as `order.total`, a comparison of two plain values of one type, and `&&`, `||` and `!` of these.
A shortcut never reports a fault or mixes types. It raises `Unsure` instead, and the library then has the last word.
"""

import operator
from collections.abc import Callable, Mapping

from interlock.contracts.cel.syntax import BUILT_IN_NAMES, Node
from interlock.contracts.values import INTEGER_LIMIT, Json

Scope = Mapping[str, Json]
Shortcut = Callable[[Scope], Json]

_NUMBERS, _PLAIN = frozenset({int, float}), frozenset({int, float, str, bool})
_COMPARISONS = {
    "_==_": (operator.eq, _PLAIN),
    "_!=_": (operator.ne, _PLAIN),
    "_<_": (operator.lt, _NUMBERS),
    "_<=_": (operator.le, _NUMBERS),
    "_>_": (operator.gt, _NUMBERS),
    "_>=_": (operator.ge, _NUMBERS),
}


class Unsure(Exception):
    """The shortcut does not cover these values."""


def shortcut(node: Node) -> Shortcut | None:
    """Returns a function that evaluates the expression, or None if the expression is not simple enough."""
    # A variable that is named like one of CEL's types still stands for itself when it is the whole expression.
    return _follow((node.name,)) if node.kind == "ident" else _condition(node)


def _condition(node: Node) -> Shortcut | None:
    if node.kind != "call":
        return _path(node)
    if node.name in _COMPARISONS:
        left, right = (_constant(each) or _path(each) for each in node.children)
        return left and right and _comparison(node.name, left, right)
    operands = [each for each in map(_condition, node.children) if each]
    is_logical = node.name in ("_&&_", "_||_", "!_") and len(operands) == len(node.children)
    return _logical(node.name, operands) if is_logical else None


def _constant(node: Node) -> Shortcut | None:
    value = node.value
    is_plain = node.kind == "constant" and type(value) in _PLAIN
    return (lambda _: value) if is_plain and not (type(value) is int and abs(value) >= INTEGER_LIMIT) else None


def _path(node: Node) -> Shortcut | None:
    fields: list[str] = []
    while node.kind == "select":
        fields.insert(0, node.name)
        [node] = node.children
    return _follow((node.name, *fields)) if node.kind == "ident" and node.name not in BUILT_IN_NAMES else None


def _follow(names: tuple[str, ...]) -> Shortcut:
    def follow(value: Json) -> Json:
        for name in names:
            if type(value) is not dict or name not in value:
                raise Unsure
            value = value[name]
        return value

    return follow


def _comparison(name: str, left: Shortcut, right: Shortcut) -> Shortcut:
    compare, kinds = _COMPARISONS[name]

    def compared(scope: Scope) -> Json:
        first, second = left(scope), right(scope)
        if type(first) is not type(second) or type(first) not in kinds:
            raise Unsure
        return compare(first, second)

    return compared


def _logical(name: str, operands: list[Shortcut]) -> Shortcut:
    # The operand that settles the result, and the result that it gives.
    deciding, result = {"_&&_": (False, False), "_||_": (True, True), "!_": (True, False)}[name]

    def combined(scope: Scope) -> bool:
        for operand in operands:
            if (value := operand(scope)) is deciding:
                return result
            if type(value) is not bool:
                raise Unsure
        return not result

    return combined
