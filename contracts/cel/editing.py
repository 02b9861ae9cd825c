"""Builds and edits serialized syntax trees, for the rewrites that no source text can spell.

A node is an `Expr` message. The field numbers are those in `syntax`.
"""

from collections.abc import Callable, Iterable, Mapping

from interlock.contracts.cel.syntax import NO_VARIABLE, Node, wire_fields

Edit = Callable[[bytes], bytes]

CONSTANT, IDENT, SELECT, CALL, LIST, STRUCT, LOOP = range(3, 10)
FUNCTION, ARGUMENT = 2, 3
VARIABLE, RANGE, ACCUMULATOR, INITIAL, CONDITION, STEP, RESULT = range(1, 8)


def _varint(number: int) -> bytes:
    return bytes([number]) if number < 0x80 else bytes([number & 0x7F | 0x80]) + _varint(number >> 7)


def _message(*fields: tuple[int, bytes | int]) -> bytes:
    return b"".join(
        _varint(8 * number) + _varint(value)
        if isinstance(value, int)
        else _varint(8 * number + 2) + _varint(len(value)) + value
        for number, value in fields
    )


def edited(data: bytes, edits: Mapping[int, Edit]) -> bytes:
    """Applies to each of a message's fields the edit that has its number."""
    return _message(
        *((number, edits[number](value) if number in edits else value) for number, value in wire_fields(data))
    )


def _each(edit: Edit, *numbers: int) -> Edit:
    return lambda data: edited(data, dict.fromkeys(numbers, edit))


def with_root(serialized: bytes, edit: Edit) -> bytes:
    """Edits the root of a `ParsedExpr` that is wrapped in a `google.protobuf.Any`."""
    return _each(_each(edit, 2), 2)(serialized)


def with_children(node: bytes, edit: Edit) -> bytes:
    """Edits each of the node's children."""
    children = {
        SELECT: _each(edit, 1),
        CALL: _each(edit, 1, ARGUMENT),
        LIST: _each(edit, 1),
        STRUCT: _each(_each(edit, 3, 4), 2),
        LOOP: _each(edit, RANGE, INITIAL, CONDITION, STEP, RESULT),
    }
    return edited(node, children)


def with_edits(serialized: bytes, edits: Iterable[tuple[Node, Edit]]) -> bytes:
    """Applies each edit to its node of a `ParsedExpr`, innermost first. The ids in a node's bytes make them unique."""
    by_node: dict[bytes, list[Edit]] = {}
    for node, edit in edits:
        by_node.setdefault(node.serialized, []).append(edit)

    def visit(node: bytes) -> bytes:
        result = with_children(node, visit)
        for edit in by_node.get(node, ()):
            result = edit(result)
        return result

    return with_root(serialized, visit)


def call(function: str, *arguments: bytes) -> bytes:
    return _message((CALL, _message((FUNCTION, function.encode()), *((ARGUMENT, each) for each in arguments))))


def list_of(*items: bytes) -> bytes:
    return _message((LIST, _message(*((1, each) for each in items))))


def whole(number: int) -> bytes:
    return _message((CONSTANT, _message((3, number))))


def variable(name: str) -> bytes:
    return _message((IDENT, _message((1, name.encode()))))


EMPTY_MAPPING, _FALSE = _message((STRUCT, b"")), _message((CONSTANT, _message((2, 0))))


def bind(name: str, value: bytes, result: bytes) -> bytes:
    """Builds what `cel.bind` expands to. The value is evaluated when it is first read, and may be an error."""
    names = (VARIABLE, NO_VARIABLE.encode()), (ACCUMULATOR, name.encode())
    parts = (RANGE, list_of()), (INITIAL, value), (CONDITION, _FALSE), (STEP, variable(name)), (RESULT, result)
    return _message((LOOP, _message(*names, *parts)))
