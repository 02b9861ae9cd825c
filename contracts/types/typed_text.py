"""Type rules for typed text, the strings that hold decimals and times.

The rules say which operations must go by value, what those return, and which are mistakes.
"""

from collections.abc import Iterator
from dataclasses import replace

from interlock.contracts.cel import syntax
from interlock.contracts.cel.notes import Operation, TextType
from interlock.contracts.cel.syntax import Node
from interlock.contracts.json_schema import formats
from interlock.contracts.json_schema.formats import DATE_TIME, DECIMAL, DURATION, FORMATS, INSTANTS, NATIVE, PLAIN
from interlock.contracts.types import shapes
from interlock.contracts.types.shapes import ANY, NUMBERS, Shape

USE_MINOR_UNITS = "work in whole minor units, as in to_minor(amount, 2), and go back with from_minor(units, 2)"
ROUND_DECIMAL = "round it with round_decimal(amount, 2); to_minor(amount, 2) then gives whole minor units"
QUOTE_THE_DATE = "put the date in quotes, as in '2027-01-31'; without them it is a subtraction"
ORDERINGS = ("<", "<=", ">", ">=")
_NAMES = {
    **{f"_{symbol}_": symbol for symbol in (*ORDERINGS, "==", "!=", "+", "-", "*")},
    **{name: name for name in ("sum", "sort", "distinct", "abs", "sorted_keys")},
    "-_": "-",
    "@in": "in",
    "math.@min": "least",
    "math.@max": "greatest",
    "@sortByAssociatedKeys": "sortBy",
}
_INEXACT = {
    "_/_": "'/'",
    "_%_": "'%'",
    **{name: f"math.{name}()" for name in ("round", "floor", "ceil", "trunc", "sqrt")},
}
_SCALARS = NUMBERS | {"string"}


def text_type(shape: Shape) -> TextType:
    """Reduces a shape to the `TextType` that the IR stores: which of its strings have which formats."""
    if not shape.all_formats:
        return TextType()
    rest = text_type(shape.rest) if shape.rest else None
    fields = {name: text_type(each) for name, each in shape.fields.items()}
    if not shape.formats and not shape.other.all_formats:
        fields, rest = {name: each for name, each in fields.items() if each != TextType()}, None
    return TextType(tuple(sorted(shape.formats - {NATIVE})), fields, rest)


def is_typed(shape: Shape) -> bool:
    """Whether the value may hold a decimal or a time as a string."""
    return bool(shape.all_formats) and NATIVE not in shape.all_formats


def operation(node: Node, operands: list[Shape]) -> Operation | None:
    """Returns the `Operation` for a call that must go by value, or None if CEL's own operation is right."""
    name = _NAMES.get(node.name)
    match name, operands:
        case "abs", [_, value]:
            operands = [value]
        case "sortBy", [_, keys]:
            operands = [keys.element()]
        case "sorted_keys", [mapping]:
            operands = [mapping.keys or ANY]
        case (("least" | "greatest"), [items]) if (first := node.children[0]).kind == "list":
            # If the list has the call's own offset, CEL's macro built the list from three or more arguments.
            operands = [items.element()] * len(first.children) if first.offset == node.offset else operands
        case (("==" | "!="), _) if any(map(_is_absence, node.children)):
            return None
        case "+", _ if any(each.is_only("list") for each in operands) or _is_sentence(node, operands):
            return None
        case _ if name in (*ORDERINGS, "-") and any(map(_is_clock, operands)) and any(map(_is_text, operands)):
            # CEL has no such operation on a timestamp and text, as in `now() > '2027-01-31'`.
            operands = [each.stored() for each in operands]
    if name is None or not any(map(is_typed, operands)):
        return None
    if name in ("==", "!=") and any(map(syntax.is_optional, node.children)):
        lists = tuple(TextType(rest=text_type(each)) for each in operands)
        return Operation(name, lists, optional=True) if all(map(syntax.is_optional, node.children)) else None
    if name == "in" and node.children[1].kind == "list" and any(map(_is_word, node.children[1].children)):
        operands = [replace(operands[0], formats=shapes.uncertain(operands[0].formats)), operands[1]]
    if name == "in" and operands[1].is_only("map"):
        # The item is compared with the keys, so a format on either side is enough.
        keys = operands[1].keys or ANY
        operands = [operands[0] if operands[0].formats else replace(ANY, formats=shapes.uncertain(keys.formats)), ANY]
    return Operation(name, tuple(map(text_type, operands))) if any(map(is_typed, operands)) else None


def _is_clock(shape: Shape) -> bool:
    return shape.taint.clock and NATIVE in shape.formats


def _is_text(shape: Shape) -> bool:
    return shape.is_only("string")


def _is_word(node: Node) -> bool:
    """Whether the node is a string constant with no digit, such as '' or 'n/a'.

    Compared with a decimal or a time, such a string can only mean a missing value.
    """
    return node.kind == "constant" and isinstance(node.value, str) and not any(map(str.isdigit, node.value))


def _is_absence(node: Node) -> bool:
    return _is_word(node) or (node.kind == "constant" and node.value is None)


def _is_sentence(node: Node, operands: list[Shape]) -> bool:
    """Whether this `+` is concatenation, because one side is a constant that is not a decimal or a time."""
    names = _readable(operands) | {DURATION}
    return any(_has_words(child, names) for child in node.children)


def _has_words(node: Node, names: frozenset[str]) -> bool:
    if node.kind == "call" and node.name == "_+_":
        return any(_has_words(child, FORMATS) for child in node.children)
    return node.kind == "constant" and isinstance(node.value, str) and formats.read(node.value, names) is None


def _readable(operands: list[Shape]) -> frozenset[str]:
    return formats.comparable(frozenset(name for each in operands for name in each.formats))


def computed(symbol: str, operands: list[Shape]) -> Shape:
    """The shape of the result of arithmetic on typed text, or on CEL's timestamps and durations."""
    names = _readable(operands)
    found = names & {DECIMAL}
    instants = [each for each in operands if each.formats & INSTANTS]
    if symbol == "-" and instants:
        found |= {DURATION} if len(instants) == 2 and all(map(_is_certain, instants)) else {DURATION, DATE_TIME}
    elif symbol != "*" and names - {DECIMAL}:
        # If one operand is a duration, the other may be a timestamp.
        found |= {DATE_TIME} if instants else {DURATION}
        found |= {DATE_TIME} if any(each.kinds == ANY.kinds and not each.formats for each in operands) else set()
    if not any(map(is_typed, operands)):
        return replace(ANY, formats=found and found | {NATIVE})
    are_texts = all("string" in each.kinds for each in operands)
    may_join = symbol == "+" and are_texts and not all(map(_is_certain, operands))
    kinds = frozenset({"string"}) if any(each.is_only("string") for each in operands) else ANY.kinds
    inside = shapes.any_format(each.all_formats for each in operands if "list" in each.kinds & kinds)
    return Shape(kinds, formats=shapes.uncertain(found | inside - {NATIVE}) if may_join else found)


def _is_certain(shape: Shape) -> bool:
    return bool(shape.formats) and PLAIN not in shape.formats


def is_computable(operands: list[Shape]) -> bool:
    """Whether every operand could be a number or a string, as arithmetic by value needs."""
    return not any(each.cannot_be(*_SCALARS) for each in operands)


def is_bare_date(node: Node) -> bool:
    """Whether the node is a date without its quotes, such as 2027-01-31, which CEL reads as a subtraction."""
    if node.name != "_-_" or node.children[0].name != "_-_":
        return False
    parts = [each.value for each in (*node.children[0].children, node.children[1]) if each.kind == "constant"]
    return [type(each) for each in parts] == [int] * 3 and parts[0] >= 1000 and parts[1] <= 12 and parts[2] <= 31


def ambiguous_plus(node: Node, operands: list[Shape]) -> tuple[str, str] | None:
    """Returns a warning and a hint if a `+` would add or concatenate depending on what a plain string holds."""
    if node.name != "_+_" or not any(DECIMAL in each.formats and _is_certain(each) for each in operands):
        return None
    pairs = zip(node.children, operands, strict=True)
    if not any(each.is_only("string") and not each.formats and child.kind != "constant" for child, each in pairs):
        return None
    message = "one side of '+' is plain text, so it is added if it looks like a decimal, and joined if it does not"
    return message, 'to join, write "${a}${b}"; to add, give both sides format: decimal'


def mistakes(node: Node, operands: list[Shape], goes_by_value: bool) -> Iterator[tuple[Node, str, str]]:
    """Yields the node, a message and a hint if the call is sure to be given typed text that it cannot work on."""
    texts = [each for each in operands if is_typed(each) and _is_certain(each) and each.is_only("string", "null")]
    if not texts:
        return
    names, symbol = _readable(operands), _NAMES.get(node.name, "")
    kind = min(texts[0].formats)
    if node.name in _INEXACT and kind == DECIMAL:
        hint = ROUND_DECIMAL if node.name in ("round", "floor", "ceil", "trunc") else USE_MINOR_UNITS
        yield node, f"{_INEXACT[node.name]} is not exact, so it takes no decimal", hint
    if not goes_by_value or symbol not in (*ORDERINGS, "==", "!=", "+", "-", "*") or len(operands) != 2:
        return
    verb = "joined by " + repr(symbol) if symbol in "+-*" else "compared"
    if DECIMAL not in names and (symbol == "*" or any(each.is_only(*NUMBERS) for each in operands)):
        other = "anything" if symbol == "*" else "a number"
        hint = "use timestamp() or duration(), as in duration('72h')"
        hint = QUOTE_THE_DATE if any(map(is_bare_date, node.children)) else hint
        yield node, f"a {kind} and {other} cannot be {verb}", hint
    elif len(texts) == 2 and not _go_together(symbol, texts[0].formats, texts[1].formats):
        hint = 'to make text of them, write "${a}${b}"' if symbol == "+" else "check that these are the fields you mean"
        yield node, f"a {kind} and a {min(texts[1].formats)} cannot be {verb}", hint
    elif symbol != "+":
        for child in (each for each in node.children if each.kind == "constant" and isinstance(each.value, str)):
            spellings = [child.value, *([f"{child.value}-01", f"{child.value}-01-01"] if symbol in ORDERINGS else [])]
            wanted = names | {DURATION} if symbol == "-" and names & INSTANTS else names
            if all(formats.read(each, wanted) is None for each in spellings):
                yield child, f"{child.value!r} is not a {kind}", f"write it like '{formats.EXAMPLES[kind]}'"


def _go_together(symbol: str, first: frozenset[str], second: frozenset[str]) -> bool:
    is_time_and_duration = (first & INSTANTS and DURATION in second) or (DURATION in first and second & INSTANTS)
    if symbol in ("+", "-") and is_time_and_duration:
        return True
    shared = formats.comparable(first) & formats.comparable(second)
    return bool(shared & {DECIMAL, DURATION} if symbol == "+" else shared)
