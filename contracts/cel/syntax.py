"""The syntax tree of a CEL expression.

The CEL library gives its tree only as a serialized `cel.expr.ParsedExpr`, and ships no Python classes for that
message. Importing a protobuf runtime would slow every command's start, so the wire format is read here.
"""

import struct
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any, Literal

# Identifiers that CEL itself defines: type names, and the namespaces of the extensions.
BUILT_IN_NAMES = frozenset(
    {"int", "uint", "double", "bool", "string", "bytes", "list", "map", "type", "null_type", "dyn"}
    | {"math", "strings", "lists", "optional"}
)
# CEL reserves the word `loop`, so the source is compiled with this alias. The alias has the same length, so no offset
# moves.
LOOP_ALIAS = "_lp_"
# `now()` reads this variable, which has the same length. Whoever evaluates the expression supplies the time, as it
# supplies an artifact, and so the time is journaled.
NOW = "_now_"
# A string literal: raw or not, triple-quoted or not. An unclosed literal matches to the end of the source, so that no
# text is scanned twice.
STRING_LITERAL = r"""(?<!\w)[bB]?[rR]('''|\"\"\"|'|").*?(?:\1|\Z)|('''|\"\"\"|'|")(?:\\.|[^\\])*?(?:\2|\\?\Z)"""
# CEL's `substring` refuses a range that reaches the end of the text, so Interlock has its own version. Calls are
# renamed to this alias, which has the same length so that no offset moves.
SUBSTRING_ALIAS = "subs7ring"
# The name of a map node that stands for a protobuf message, such as `google.protobuf.BoolValue{value: true}`. Its
# keys are the names of the message's fields.
MESSAGE = "(message)"
# The variable of a loop that never runs. `sortBy` and `optMap` use such a loop to give a value a name.
NO_VARIABLE = "#unused"
_MAKE_OPTIONALS = ("_?._", "_[?_]", "of", "ofNonZeroValue", "none", "first", "last", "optional.of", "optional.none")


# The fields that are read from each protobuf message, by number. The names are those of CEL's `syntax.proto`.
_ANY = {2: "value"}
_PARSED_EXPR = {2: "expr", 3: "source_info"}
_SOURCE_INFO = {4: "positions"}
_POSITION = {1: "id", 2: "offset"}
_EXPR = {2: "id", 3: "const", 4: "ident", 5: "select", 6: "call", 7: "list", 8: "struct", 9: "comprehension"}
_EXPR_KINDS = {
    "const": {1: "null", 2: "bool", 3: "int64", 4: "uint64", 5: "double", 6: "string", 7: "bytes"},
    "ident": {1: "name"},
    "select": {1: "operand", 2: "field", 3: "test_only"},
    "call": {1: "target", 2: "function", 3: "args"},
    "list": {1: "elements", 2: "optional_indices"},
    "struct": {2: "entries"},
    "comprehension": {1: "iter_var", 2: "range", 3: "accu_var", 4: "init", 5: "condition", 6: "step", 7: "result"},
}
_ENTRY = {2: "field_key", 3: "map_key", 4: "value", 5: "optional_entry"}
_VARINT, _FIXED_64, _LENGTH_PREFIXED = 0, 1, 2
_CONSTANTS: dict[str, Callable[[Any], Any]] = {
    "null": lambda _: None,
    "bool": bool,
    "int64": lambda raw: raw - 2**64 if raw >= 2**63 else raw,
    "double": lambda raw: struct.unpack("<d", raw)[0],
    "string": bytes.decode,
}


@dataclass(frozen=True, slots=True)
class Node:
    """One node of an expression's syntax tree. What `name` and `children` hold depends on `kind`.

    - ident: `name` is the identifier.
    - select, has: `name` is the field, and the one child is the operand.
    - call: `name` is the function. The children are the receiver, if any, and then the arguments.
    - list, map: the children are the items, or keys and values alternately. `value` lists the positions marked `?`.
    - loop, to which macros such as `all` expand: `name` is the variable, and `value` is the accumulator's name. The
    children are the range, initial value, condition, step and result.
    """

    kind: Literal["constant", "ident", "select", "has", "call", "list", "map", "loop"]
    offset: int
    name: str = ""
    children: tuple["Node", ...] = ()
    value: Any = None
    serialized: bytes = field(default=b"", compare=False, repr=False)
    """The node as an `Expr` message, if `decode` was asked to keep it."""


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


def wire_fields(data: bytes) -> Iterator[tuple[int, Any]]:
    """The number and the value of each of a message's fields. A value is an integer or bytes."""
    at = 0
    while at < len(data):
        tag, at = _varint(data, at)
        number, wire_type = divmod(tag, 8)
        value: Any
        if wire_type == _VARINT:
            value, at = _varint(data, at)
        else:
            size, at = _varint(data, at) if wire_type == _LENGTH_PREFIXED else (8 if wire_type == _FIXED_64 else 4, at)
            value, at = data[at : at + size], at + size
        yield number, value


def _fields(data: bytes, names: dict[int, str]) -> dict[str, list[Any]]:
    """The values of a message's fields, by name. A field that is not in `names` is skipped."""
    fields: dict[str, list[Any]] = {}
    for number, value in wire_fields(data):
        if number in names:
            fields.setdefault(names[number], []).append(value)
    return fields


def _variable(raw: bytes) -> str:
    name = raw.decode()
    return "loop" if name == LOOP_ALIAS else name


def decode(serialized: bytes, keeps_serialized: bool = False) -> Node:
    """The tree of a `ParsedExpr` that is wrapped in a `google.protobuf.Any`."""
    parsed = _fields(_fields(serialized, _ANY)["value"][0], _PARSED_EXPR)
    positions = _fields(parsed["source_info"][0], _SOURCE_INFO).get("positions", ())
    offsets = {each["id"][0]: each.get("offset", [0])[0] for each in (_fields(raw, _POSITION) for raw in positions)}

    def node(data: bytes) -> Node:
        return replace(bare_node(data), serialized=data) if keeps_serialized else bare_node(data)

    def key(entry: dict[str, list[Any]], offset: int) -> Node:
        if "map_key" in entry:
            return node(entry["map_key"][0])
        return Node("constant", offset, value=entry["field_key"][0].decode())

    def bare_node(data: bytes) -> Node:
        expr = _fields(data, _EXPR)
        offset = offsets.get(expr.pop("id", [0])[0], 0)
        [(kind, [body])] = expr.items()
        fields = _fields(body, _EXPR_KINDS[kind])

        def children(*names: str) -> tuple[Node, ...]:
            return tuple(node(child) for name in names for child in fields.get(name, ()))

        match kind:
            case "const":
                [(name, [raw])] = fields.items()
                return Node("constant", offset, value=_CONSTANTS[name](raw) if name in _CONSTANTS else raw)
            case "ident":
                return Node("ident", offset, _variable(fields["name"][0]))
            case "select":
                name = fields["field"][0].decode()
                return Node("has" if "test_only" in fields else "select", offset, name, children("operand"))
            case "call":
                name = fields["function"][0].decode().replace(SUBSTRING_ALIAS, "substring")
                return Node("call", offset, name, children("target", "args"))
            case "list":
                optional = [index for packed in fields.get("optional_indices", ()) for index in _varints(packed)]
                return Node("list", offset, children=children("elements"), value=tuple(optional))
            case "struct":
                pairs = [_fields(entry, _ENTRY) for entry in fields.get("entries", ())]
                items = [each for pair in pairs for each in (key(pair, offset), node(pair["value"][0]))]
                optional = [2 * index + 1 for index, pair in enumerate(pairs) if "optional_entry" in pair]
                name = MESSAGE if any("field_key" in pair for pair in pairs) else ""
                return Node("map", offset, name, tuple(items), tuple(optional))
        parts = children("range", "init", "condition", "step", "result")
        return Node("loop", offset, _variable(fields["iter_var"][0]), parts, fields["accu_var"][0].decode())

    return node(parsed["expr"][0])


def free_names(node: Node, bound: frozenset[str] = frozenset()) -> Iterator[str]:
    """Each identifier that the expression does not bind itself, built-in names included."""
    if node.kind == "ident" and node.name not in bound:
        yield node.name
    for index, child in enumerate(node.children):
        yield from free_names(child, bound | {node.name, node.value} if node.kind == "loop" and index > 1 else bound)


def holds_optional(node: Node) -> bool:
    """Whether the node's value is an optional or contains one, judging by syntax alone."""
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
    """Whether the node's value is itself an optional, judging by syntax alone."""
    return holds_optional(node) and not any(map(stores_optional, walk(node)))


def stores_optional(node: Node) -> bool:
    """Whether the node puts an optional into a list, a mapping or another optional."""
    if node.kind == "call" and node.name in ("of", "ofNonZeroValue"):
        return any(map(holds_optional, node.children))
    return node.kind in ("list", "map") and holds_optional(node)


def walk(node: Node) -> Iterator[Node]:
    yield node
    for child in node.children:
        yield from walk(child)


def as_written(name: str) -> str:
    """A variable's name as a spec's author writes it."""
    return "now()" if name == NOW else name
