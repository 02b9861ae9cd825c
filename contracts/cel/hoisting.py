"""Moves the list that an `in` on decimals or times searches out of the macros that do not change it.

Each such `in` hands its whole list to Python. In the rewritten tree the list is handed over and indexed once, and each
search names the index by its number.
"""

from collections.abc import Iterator
from functools import partial
from typing import Any

from cel_expr_python import cel

from interlock.contracts.cel import editing, rewriting, syntax
from interlock.contracts.cel.editing import CALL, FUNCTION, Edit
from interlock.contracts.cel.search_index import SearchIndex
from interlock.contracts.cel.syntax import Node

# No source text can spell a name that starts with `@`.
INDEX, SEARCH = "@index", "@search"
SIGNATURES = {name: [cel.Type.STRING, cel.Type.LIST] for name in (INDEX, SEARCH)}


def edits(tree: Node) -> list[tuple[Node, Edit]]:
    """Returns the edits that hoist the tree's lists."""
    found: list[tuple[Node, Edit]] = []
    for number, (search, loop) in enumerate(_searches(tree, ())):
        name, operation, container = f"@list{number}", search.children[0], search.children[1].children[1]
        index = editing.call(INDEX, operation.serialized, editing.list_of(container.serialized))
        found += [(container, partial(_replaced, editing.variable(name))), (search, _renamed)]
        found += [(loop, partial(editing.bind, name, index))]
    return found


def _replaced(new: bytes, old: bytes) -> bytes:
    return new


def _renamed(search: bytes) -> bytes:
    return editing.edited(search, {CALL: lambda call: editing.edited(call, {FUNCTION: lambda _: SEARCH.encode()})})


def _searches(node: Node, loops: tuple[Node, ...]) -> Iterator[tuple[Node, Node]]:
    """Yields each search that can be hoisted, with the outermost loop throughout which its list stays the same."""
    children = node.children
    if _is_search(node):
        item, container = children[1].children
        read, outermost = set(syntax.free_names(container)), None
        for loop in reversed(loops):
            if not read.isdisjoint((loop.name, loop.value)):
                break
            outermost = loop
        # A list that a macro builds uses up iterations each time, and the limit on those keeps its searches short.
        if outermost and not any(each.kind == "loop" for each in syntax.walk(container)):
            yield node, outermost
            children = (item,)
    for index, child in enumerate(children):
        yield from _searches(child, (*loops, node) if node.kind == "loop" and index > 1 else loops)


def _is_search(node: Node) -> bool:
    operation = rewriting.operation_of(node)
    if not operation or operation.name != "in" or operation.or_as_text:
        return False
    operands = node.children[-1]
    is_pair = operands.kind == "list" and not operands.value and len(operands.children) == 2
    return is_pair and len(node.children) == len(operation.operands) == 2


def functions() -> list[cel.Function]:
    """Returns the functions that one evaluation of a rewritten tree calls."""
    indexes: list[SearchIndex] = []

    def index(operation: str, operands: list[Any]) -> int:
        indexes.append(SearchIndex(rewriting.decoded(operation), operands[0]))
        return len(indexes) - 1

    def search(_: str, operands: list[Any]) -> bool:
        number: int = operands[1]
        return indexes[number].contains(operands[0])

    return [
        cel.Function(name, SIGNATURES[name], False, each, cel.Type.DYN)
        for name, each in ((INDEX, index), (SEARCH, search))
    ]
