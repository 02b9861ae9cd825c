"""Finds the parts of an expression that may be skipped, and rewrites it so that each asks before it runs.

Such a *guarded* part is the right side of `&&`, `||`, `or` or `orValue`, a side of `? :`, the body of `exists` or
`all`, or the item that a `filter` keeps.
"""

from collections.abc import Iterator, Sequence
from functools import partial

from interlock.contracts.cel import editing, syntax
from interlock.contracts.cel.editing import LOOP, RANGE, Edit, call
from interlock.contracts.cel.syntax import NO_VARIABLE, Node

ENTER, KEYS = "@enter", "@keys"

_LOGICAL = frozenset({"_&&_", "_||_"})
_CHOICES = frozenset({"_?_:_", "or", "orValue"})
_COMPARISONS = frozenset({"_==_", "_!=_", "_<_", "_<=_", "_>_", "_>=_"})
_ERROR = call("_/_", editing.whole(0), editing.whole(0))
_RANGE = editing.variable("@range")
_IS_MAPPING = call("_==_", call("type", _RANGE), call("type", editing.EMPTY_MAPPING))


def parts(tree: Node) -> list[Node]:
    """Returns the guarded parts that are worth counting."""
    nodes = list(syntax.walk(tree))
    # `KEYS` hands mappings to Python, and one that holds an optional would crash the process.
    if any(map(syntax.stores_optional, nodes)) and any(each.kind == "map" for each in nodes):
        return []
    return list(_parts(tree))


def _parts(node: Node) -> Iterator[Node]:
    children = node.children
    if _is_macro(node):
        over, start, _, step, _ = children
        children = over, *step.children
        # A body that ignores its item ends the loop at once or never, so counting would only put off a refusal.
        if step.name in _LOGICAL and node.name in syntax.free_names(body := step.children[1]) and not _is_trivial(body):
            yield body
        elif step.name == "_?_:_" and start.kind == "list":
            yield step.children[1].children[1].children[0]
    elif node.kind == "call" and node.name in _LOGICAL and not _is_trivial(children[1]):
        yield children[1]
    elif node.kind == "call" and node.name in _CHOICES:
        yield from (each for each in children[1:] if each.kind != "constant")
    elif node.kind == "call" and node.name in ("slice", "substring"):
        children = children[:1]  # `spans` needs the size of every part of the bounds.
    for child in children:
        yield from _parts(child)


def _is_macro(node: Node) -> bool:
    return node.kind == "loop" and node.name != NO_VARIABLE


def _is_trivial(test: Node) -> bool:
    """Whether a condition costs less than counting it would, whatever its values are."""
    if test.kind == "call":
        is_bounded = test.name in _COMPARISONS and any(each.kind == "constant" for each in test.children)
        if not (is_bounded or test.name in (*_LOGICAL, "!_")):
            return False
    return test.kind != "loop" and all(map(_is_trivial, test.children))


def edits(tree: Node, guarded: Sequence[Node]) -> list[tuple[Node, Edit]]:
    """Returns the edits after which the nth part gives an error unless `ENTER(n)` is true.

    They also make each macro take a mapping's keys from `KEYS`, since a count must not depend on the library's order.
    """
    ordered: list[tuple[Node, Edit]] = [(each, _in_order) for each in syntax.walk(tree) if _is_macro(each)]
    return ordered + [(part, partial(_asking, number)) for number, part in enumerate(guarded)]


def _asking(number: int, part: bytes) -> bytes:
    return call("_?_:_", call(ENTER, editing.whole(number)), part, _ERROR)


def _in_order(macro: bytes) -> bytes:
    def ordered(over: bytes) -> bytes:
        return editing.bind("@range", over, call("_?_:_", _IS_MAPPING, call(KEYS, _RANGE), _RANGE))

    return editing.edited(macro, {LOOP: lambda loop: editing.edited(loop, {RANGE: ordered})})
