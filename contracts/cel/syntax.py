"""The syntax tree of a CEL expression.

The CEL library gives its tree only as a serialized `cel.expr.ParsedExpr`, and ships no Python classes for that
message, so the few fields needed are read from the protobuf wire format. Field numbers are from `syntax.proto`.
"""

import struct
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal

# Identifiers that CEL itself defines: type names, and the namespaces of the extensions.
BUILT_IN_NAMES = frozenset(
    {"int", "uint", "double", "bool", "string", "bytes", "list", "map", "type", "null_type", "dyn"}
    | {"math", "strings", "lists", "optional"}
)
# CEL reserves the word `loop`, so it is shown this instead. The length is the same, which keeps the offsets.
LOOP_ALIAS = "_lp_"
# A string literal: raw or not, triple-quoted or not. An unclosed one runs to the end, so that no text is scanned twice.
STRING_LITERAL = r"""(?<!\w)[bB]?[rR]('''|\"\"\"|'|").*?(?:\1|\Z)|('''|\"\"\"|'|")(?:\\.|[^\\])*?(?:\2|\\?\Z)"""
# The library's own substring refuses a range that reaches the end of the text. Ours has a name of the same length.
SUBSTRING_ALIAS = "subs7ring"
_MAKE_OPTIONALS = ("_?._", "_[?_]", "of", "ofNonZeroValue", "none", "first", "last", "optional.of", "optional.none")


@dataclass(frozen=True, slots=True)
class Node:
    """By kind, `name` and `children` are:

    - ident: the identifier.
    - select, has: the field; the operand.
    - call: the function; the receiver, if any, then the arguments.
    - list: the items. map: keys and values in turn. `value` holds the positions marked with `?`.
    - loop (what macros such as `all` expand to): the variable; range, initial value, condition, step and result.
      `value` is the accumulator's name.
    """

    kind: Literal["constant", "ident", "select", "has", "call", "list", "map", "loop"]
    offset: int
    name: str = ""
    children: tuple["Node", ...] = ()
    value: Any = None


def _varint(data: bytes, at: int) -> tuple[int, int]:
    value = shift = 0
    while data[at] & 0x80:
        value |= (data[at] & 0x7F) << shift
        at, shift = at + 1, shift + 7
    return value | data[at] << shift, at + 1


def _varints(data: bytes) -> Iterator[int]:
    at = 0
    while at < len(data):
        value, at = _varint(data, at)
        yield value


def _fields(data: bytes) -> dict[int, list[Any]]:
    fields: dict[int, list[Any]] = {}
    at = 0
    while at < len(data):
        tag, at = _varint(data, at)
        value: Any
        if tag & 7 == 0:
            value, at = _varint(data, at)
        else:
            size, at = _varint(data, at) if tag & 7 == 2 else (8 if tag & 7 == 1 else 4, at)
            value, at = data[at : at + size], at + size
        fields.setdefault(tag >> 3, []).append(value)
    return fields


def _constant(fields: dict[int, list[Any]]) -> Any:
    [(number, [raw])] = fields.items()
    match number:
        case 1:
            return None
        case 2:
            return bool(raw)
        case 3:
            return raw - 2**64 if raw >= 2**63 else raw
        case 5:
            return struct.unpack("<d", raw)[0]
        case 6:
            return raw.decode()
    return raw


def _variable(raw: bytes) -> str:
    name = raw.decode()
    return "loop" if name == LOOP_ALIAS else name


def decode(serialized: bytes) -> Node:
    parsed = _fields(_fields(serialized)[2][0])
    entries = (_fields(entry) for entry in _fields(parsed[3][0]).get(4, ()))
    offsets = {entry[1][0]: entry.get(2, [0])[0] for entry in entries}

    def node(data: bytes) -> Node:
        outer = _fields(data)
        offset = offsets.get(outer.pop(2, [0])[0], 0)
        [(number, [body])] = outer.items()
        inner = _fields(body)

        def children(*numbers: int) -> tuple[Node, ...]:
            return tuple(node(child) for each in numbers for child in inner.get(each, ()))

        match number:
            case 3:
                return Node("constant", offset, value=_constant(inner))
            case 4:
                return Node("ident", offset, _variable(inner[1][0]))
            case 5:
                return Node("has" if 3 in inner else "select", offset, inner[2][0].decode(), children(1))
            case 6:
                return Node("call", offset, inner[2][0].decode().replace(SUBSTRING_ALIAS, "substring"), children(1, 3))
            case 7:
                marked = [index for packed in inner.get(2, ()) for index in _varints(packed)]
                return Node("list", offset, children=children(1), value=tuple(marked))
            case 8:
                pairs = [_fields(entry) for entry in inner.get(2, ())]
                items = tuple(node(pair[n][0]) for pair in pairs if 3 in pair for n in (3, 4))
                marked = [2 * index + 1 for index, pair in enumerate(pairs) if 5 in pair]
                return Node("map", offset, children=items, value=tuple(marked))
        return Node("loop", offset, _variable(inner[1][0]), children(2, 4, 5, 6, 7), inner[3][0].decode())

    return node(parsed[2][0])


def free_names(node: Node, bound: frozenset[str] = frozenset()) -> Iterator[str]:
    """Each identifier that the expression does not bind itself, built-in names included."""
    if node.kind == "ident" and node.name not in bound:
        yield node.name
    for index, child in enumerate(node.children):
        yield from free_names(child, bound | {node.name, node.value} if node.kind == "loop" and index > 1 else bound)


def holds_optional(node: Node) -> bool:
    """Whether, going by its form, its value is an optional or has one inside."""
    carriers = node.children
    if node.kind in ("list", "map"):
        carriers = tuple(child for index, child in enumerate(carriers) if index not in node.value)
    elif node.kind == "loop":
        carriers = carriers[3:]
    elif node.kind == "call" and node.name in _MAKE_OPTIONALS:
        return True
    elif node.kind == "call" and node.name in ("orValue", "_?_:_"):
        carriers = carriers[1:]
    elif node.kind != "select" and node.name not in ("_+_", "_[_]", "or", "dyn", "slice", "reverse", "flatten"):
        return False
    return any(map(holds_optional, carriers))


def is_optional(node: Node) -> bool:
    """Whether, going by its form, its value is itself an optional."""
    return holds_optional(node) and not any(map(stores_optional, walk(node)))


def stores_optional(node: Node) -> bool:
    """Whether it puts an optional into a list, a mapping or another optional."""
    if node.kind == "call" and node.name in ("of", "ofNonZeroValue"):
        return any(map(holds_optional, node.children))
    return node.kind in ("list", "map") and holds_optional(node)


def walk(node: Node) -> Iterator[Node]:
    yield node
    for child in node.children:
        yield from walk(child)
