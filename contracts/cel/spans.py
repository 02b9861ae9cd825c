"""Bounds how much `slice` or `substring` takes, by cancelling what its start and its end have in common.

From `i * 100` to `(i + 1) * 100` is 100 items, whatever `i` is.
"""

import math
from collections.abc import Callable, Hashable

from interlock.contracts.cel.syntax import Node

_MAX_TERMS = 8

_Terms = list[tuple[float, tuple[Node, ...]]]
"""A sum of products. Each has a coefficient, and the factors that are not constant."""


def longest(start: Node, end: Node, magnitude_of: Callable[[Node], float]) -> float:
    """Returns the most by which `end` may exceed `start`."""
    if end.kind == "call" and end.name == "math.@min" and len(end.children) == 2:
        return min(longest(start, each, magnitude_of) for each in end.children)
    if end.kind == "call" and end.name == "_?_:_":
        return _longest_of_choice(start, end, magnitude_of)
    like: dict[Hashable, tuple[float, tuple[Node, ...]]] = {}
    for coefficient, factors in _terms(end) + _negated(_terms(start)):
        key = tuple(sorted(map(_spelling, factors)))
        like[key] = like.get(key, (0, ()))[0] + coefficient, factors
    return sum(abs(times) * math.prod(map(magnitude_of, factors)) for times, factors in like.values() if times)


def _longest_of_choice(start: Node, end: Node, magnitude_of: Callable[[Node], float]) -> float:
    """Takes `a < b ? a : b`, in any of its spellings, as the lesser of the two."""
    test, *arms = end.children
    lengths = [longest(start, arm, magnitude_of) for arm in arms]
    order = {"_<_": 1, "_<=_": 1, "_>_": -1, "_>=_": -1}.get(test.name)
    is_least = order and list(map(_spelling, test.children[::order])) == list(map(_spelling, arms))
    return min(lengths) if is_least else max(lengths)


def _terms(node: Node) -> _Terms:
    if node.kind == "constant" and type(node.value) is int:
        return [(node.value, ())]
    if node.kind == "call" and node.name in ("_+_", "_-_", "_*_"):
        left, right = map(_terms, node.children)
        if node.name == "_*_":
            terms = [(a * b, these + those) for a, these in left for b, those in right]
        else:
            terms = left + (right if node.name == "_+_" else _negated(right))
        if len(terms) <= _MAX_TERMS and all(abs(times) < 2**63 and len(factors) < 4 for times, factors in terms):
            return terms
    return [(1, (node,))]


def _negated(terms: _Terms) -> _Terms:
    return [(-coefficient, factors) for coefficient, factors in terms]


def _spelling(node: Node) -> str:
    """Returns a text that two nodes share only if their values are equal. A loop over a mapping has no fixed order."""
    if node.kind == "loop":
        return str(id(node))
    return f"{node.kind} {node.name!r} {node.value!r}({','.join(map(_spelling, node.children))})"
