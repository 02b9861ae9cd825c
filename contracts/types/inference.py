"""Type inference for CEL: works out an expression's `Shape`, and finds the mistakes that shapes reveal."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from interlock.contracts.cel import expressions, syntax
from interlock.contracts.cel.notes import Operation
from interlock.contracts.cel.syntax import Node
from interlock.contracts.errors import Severity, did_you_mean
from interlock.contracts.json_schema import formats
from interlock.contracts.types import shapes, typed_text
from interlock.contracts.types.shapes import ANY, NUMBERS, STRING, Shape

ARITHMETIC = frozenset({"_+_", "_-_", "_*_", "_/_", "_%_"})
ORDERINGS = frozenset({"_<_", "_<=_", "_>_", "_>=_"})
EQUALITIES = frozenset({"_==_", "_!=_"})
CHOICES = frozenset({"_&&_", "_||_", "_?_:_"})
_RETURNS = {
    "bool": "@in !_ _&&_ _||_ @not_strictly_false contains startsWith endsWith matches hasValue bool isNaN isInf",
    "int": "size int indexOf lastIndexOf to_minor",
    "double": "double",
    "string": "string lowerAscii upperAscii trim replace substring join format charAt",
}
_RESULT_KINDS = {function: kind for kind, functions in _RETURNS.items() for function in functions.split()}
FUNCTIONS = frozenset(
    {name for name in _RESULT_KINDS if name.isalpha()}
    | {"sum", "merge", "sorted_keys", "split", "sort", "sortBy", "distinct", "reverse", "slice", "flatten", "orValue"}
    | {"has", "all", "exists", "exists_one", "map", "filter", "timestamp", "duration", "to_minor", "from_minor"}
    | {"round_decimal", "now"}
)
# CEL checks these functions' arguments only at run time, so inference tests a constant argument by evaluating one of
# these small expressions.
_PROBES = {
    "matches": ("''.matches(text)", "use RE2 syntax"),
    "timestamp": ("timestamp(text)", "use 2026-01-31T09:00:00Z"),
    "duration": ("duration(text)", "use w, d, h, m and s, as in 72h or 30d"),
}


class Problem(NamedTuple):
    """A mistake in an expression. `start` and `length` give the part of its source to underline."""

    start: int
    length: int
    message: str
    hint: str | None = None
    severity: Severity = "error"


def spelled(node: Node) -> str:
    """Writes a path such as `order.lines` back as source, for a message."""
    if node.kind == "select":
        return f"{spelled(node.children[0])}.{node.name}"
    if node.kind == "call" and node.name == "_[_]":
        return f"{spelled(node.children[0])}[...]"
    return syntax.as_written(node.name) if node.kind == "ident" else "the value"


@dataclass
class Inference:
    """Infers the shape of one expression, and collects its `problems`.

    `resolve` gives the shape of a variable that is read at an offset. `tested` holds the field names that the spec has
    tested for, as with `has()`. Reading such a field is not reported as a mistake.
    """

    resolve: Callable[[str, int], Shape]
    tested: set[str]
    problems: list[Problem] = field(default_factory=list)
    joins_text: bool = False
    """Whether `+` always concatenates strings, even decimals, as it does in an effect's key."""
    by_value: dict[int, Operation] = field(default_factory=dict)
    """The operations whose operands may be decimals or times, keyed by offset."""
    _bound: dict[str, Shape] = field(default_factory=dict)
    _guards: int = 0
    _order_ignored: set[int] = field(default_factory=set)
    """The ids of the nodes whose order cannot matter, because their items are only counted, searched or sorted."""

    def shape(self, node: Node) -> Shape:
        match node.kind:
            case "constant":
                if isinstance(node.value, str) and "\0" in node.value:
                    self._report(node, "this text holds a NUL character, where CEL would cut it short", "remove it")
                return shapes.of_constant(node.value)
            case "ident" if node.name in self._bound:
                return self._bound[node.name]
            case "ident":
                return ANY if node.name in syntax.BUILT_IN_NAMES else self.resolve(node.name, node.offset)
            case "select":
                return self._field(node.children[0], self.shape(node.children[0]), node.name, node.offset + 1)
            case "has":
                self.tested.add(node.name)
                operand = self.shape(node.children[0])
                found = self._field(node.children[0], operand, node.name, node.offset + 1, "warning")
                return shapes.of("bool", taint=found.taint)
            case "list":
                return shapes.list_of(shapes.join(map(self.shape, node.children)))
            case "map":
                return self._mapping(node)
            case "loop":
                return self._comprehension(node)
        if node.name in ("size", "sort", "@in"):
            self._order_ignored.update(map(id, node.children[-1:]))
        if node.name == "@in" and isinstance(key := node.children[0].value, str):
            self.tested.add(key)
        self._guards += node.name in CHOICES
        operands = [self.shape(child) for child in node.children]
        self._guards -= node.name in CHOICES
        is_join = self.joins_text and node.name == "_+_" and all("string" in each.kinds for each in operands)
        operation = None if is_join else typed_text.operation(node, operands)
        if operation:
            self.by_value[node.offset] = operation
        if operation and (ambiguous_plus := typed_text.ambiguous_plus(node, operands)):
            self.problems.append(Problem(node.offset, 1, *ambiguous_plus, "warning"))
        for mistake in typed_text.mistakes(node, operands, operation is not None):
            self._report(*mistake)
            return ANY.tainted(shapes.taint_of(operands))
        return self._call(node, operands, operation is not None)

    def _field(self, node: Node, operand: Shape, name: str, at: int, severity: Severity = "error") -> Shape:
        if (found := operand.get(name)) is not None:
            if name in operand.maybe_missing and name not in self.tested and not self._guards:
                message = f"{spelled(node)} has the field {name!r} only on some of the paths that lead here"
                hint = f"write it on every path, or test has({spelled(node)}.{name}) first"
                self.problems.append(Problem(at, len(name), message, hint, "warning"))
            return found
        if operand.cannot_be("map"):
            message = f"{spelled(node)} is {operand.words}, so it has no field {name!r}"
            hint = "pick an item, as in [0], or use .map(each, ...)" if "list" in operand.kinds else "read it whole"
        else:
            message = f"{spelled(node)} has no field {name!r}"
            hint = did_you_mean(name, operand.fields) or f"its fields are: {', '.join(operand.fields) or 'none'}"
        if severity == "warning" or name not in self.tested:
            self.problems.append(Problem(at, len(name), message, hint, severity))
        return operand.other.only_formats().tainted(operand.taint)

    def _mapping(self, node: Node) -> Shape:
        keys, values = node.children[::2], [self.shape(child) for child in node.children[1::2]]
        if all(key.kind == "constant" and isinstance(key.value, str) for key in keys):
            return shapes.record({key.value: value for key, value in zip(keys, values, strict=True)})
        key = shapes.join(map(self.shape, keys))
        return Shape(frozenset({"map"}), rest=shapes.join(values), taint=key.all_taint, keys=key)

    def _comprehension(self, node: Node) -> Shape:
        over, start, _, step, result = node.children
        if any_order := id(node) in self._order_ignored or start.kind == "constant":
            self._order_ignored.add(id(over))
        source, gathered, outer = self.shape(over), self.shape(start), self._bound
        if source.cannot_be("list", "map"):
            self._report(over, f"{spelled(over)} is {source.words}, so it has no items", "give it a list")
        elif source.is_only("map") and gathered.is_only("list") and not any_order:
            hint = f"go through sorted_keys({spelled(over)})"
            self._report(over, "this list would depend on the order of a mapping's keys", hint)
        item = (source.keys or STRING).tainted(source.taint) if source.is_only("map") else source.element()
        if source.keys and not source.is_only("map"):
            item = shapes.join([item, source.keys])
        self._bound = outer | {node.name: item, node.value: gathered}
        self._bound[node.value] = shapes.join([gathered, self.shape(step)])
        found = self.shape(result).tainted(source.taint)
        self._bound = outer
        return found

    def _call(self, node: Node, operands: list[Shape], by_value: bool) -> Shape:
        name, taint = node.name, shapes.taint_of(operands)
        if name in ("_[_]", "_[?_]", "_?._"):
            return self._index(node, *operands)
        if name in ARITHMETIC and by_value and typed_text.is_computable(operands):
            return typed_text.computed(name.strip("_"), operands).tainted(taint)
        if name in ARITHMETIC:
            return self._arithmetic(node, *operands)
        if name in ORDERINGS or name in EQUALITIES:
            if not (by_value and typed_text.is_computable(operands)):
                self._comparison(node, *operands)
            return shapes.of("bool", taint=taint)
        if name in CHOICES or name == "!_":
            for child, operand in list(zip(node.children, operands, strict=True))[: 1 if name == "_?_:_" else 2]:
                if operand.cannot_be("bool"):
                    message = f"{spelled(child)} is {operand.words}, where true or false is needed"
                    self._report(child, message, "compare it with something")
        if name in _PROBES and node.children and isinstance(text := node.children[-1].value, str):
            self._probe(node, text)
        match name, operands:
            case "_?_:_", [condition, first, second]:
                return shapes.join([first, second]).tainted(condition.all_taint)
            case "orValue", [first, second]:
                return shapes.join([first, second])
            case "merge", [first, second] if first.closed and second.closed:
                return shapes.merged(first, second)
            case "merge", [first, second]:
                return shapes.join([first.only_formats(), second.only_formats()]).only_formats().tainted(taint)
            case "reverse", [first] if first.is_only("string"):
                return STRING.tainted(taint)
            case (("sort" | "distinct" | "reverse" | "slice" | "@sortByAssociatedKeys"), [first, *others]):
                return first.tainted(shapes.taint_of(others))
            case "sorted_keys", [mapping] if mapping.keys:
                return shapes.list_of(mapping.keys).tainted(taint)
            case (("sorted_keys" | "split"), _):
                return shapes.list_of(STRING).tainted(taint)
            case "-_", [first]:
                return first
            case "sum", [items] if by_value:
                # The items may all turn out to be plain numbers, and then so is the sum.
                return Shape(NUMBERS | {"string"}, taint=taint, formats=items.element().formats - {formats.PLAIN})
            case "sum", _:
                return shapes.of(*NUMBERS, taint=taint)
            case (("from_minor" | "round_decimal"), _):
                return replace(STRING, taint=taint, formats=frozenset({formats.DECIMAL}))
        if name in _RESULT_KINDS:
            return shapes.of(_RESULT_KINDS[name], taint=taint)
        return _formats_through(name, operands, by_value).tainted(taint)

    def _index(self, node: Node, operand: Shape, index: Shape) -> Shape:
        container, key = node.children
        optional = node.name != "_[_]"
        if key.kind == "constant" and isinstance(key.value, str):
            if optional:
                self.tested.add(key.value)
            found = self._field(container, operand, key.value, node.offset + 1, "warning" if optional else "error")
        elif operand.cannot_be("list", "map"):
            self._report(node, f"{spelled(container)} is {operand.words}, so it has no items", "read it whole")
            found = ANY.tainted(operand.taint)
        else:
            found = operand.element().tainted(index.all_taint)
        # An optional is not one of the JSON kinds, so it is given every kind, which rules nothing out.
        return replace(found, kinds=shapes.EVERY_KIND) if optional else found

    def _arithmetic(self, node: Node, first: Shape, second: Shape) -> Shape:
        symbol, taint = node.name.strip("_"), first.all_taint | second.all_taint
        usable = {"+": NUMBERS | {"string", "list"}, "%": frozenset({"int"})}.get(symbol, NUMBERS)
        kinds = first.kinds & second.kinds & usable
        if not kinds and first.kinds and second.kinds:
            hint = "convert one side with int(), double() or string()"
            if first.kinds <= NUMBERS and second.kinds <= NUMBERS:
                hint = "CEL does not mix the two: convert one side with double() or int()"
            self._report(node, f"'{symbol}' cannot join {_operand_words(first)} and {_operand_words(second)}", hint)
        if kinds == {"list"}:
            return shapes.join([replace(first, kinds=kinds), replace(second, kinds=kinds)])
        if kinds and kinds != usable:
            return shapes.of(*kinds, taint=taint)
        # The operands may be CEL timestamps or durations, for which `Shape` has no kind.
        are_native = formats.NATIVE in first.formats | second.formats
        return (typed_text.computed(symbol, [first, second]) if are_native else ANY).tainted(taint)

    def _comparison(self, node: Node, first: Shape, second: Shape) -> None:
        comparable = second.kinds | NUMBERS if second.kinds & NUMBERS else second.kinds
        if not second.kinds or not first.cannot_be(*comparable):
            return
        if any(map(typed_text.is_bare_date, node.children)):
            self._report(node, f"{first.words} cannot be compared with {second.words}", typed_text.QUOTE_THE_DATE)
        elif node.name in ORDERINGS:
            self._report(node, f"{first.words} cannot be compared with {second.words}", "convert one side")
        elif not (first.is_only("null") or second.is_only("null")):
            self._report(node, f"{first.words} is never equal to {second.words}", "convert one side, or fix its quotes")

    def _probe(self, node: Node, text: str) -> None:
        source, hint = _PROBES[node.name]
        try:
            expressions.evaluate(source, {"text": text})
        except expressions.ExpressionError:
            self._report(node.children[-1], f"{node.name}() cannot take {text!r}", hint)

    def _report(self, node: Node, message: str, hint: str) -> None:
        start = node.offset + (node.kind == "select")
        self.problems.append(Problem(start, len(node.name.strip("_")) or 1, message, hint))


def _formats_through(function: str, operands: list[Shape], by_value: bool) -> Shape:
    """The shape of a call whose return kind is unknown. The shape keeps only the operands' formats."""
    if not any(each.all_formats for each in operands):
        return ANY
    match function, operands:
        case (("timestamp" | "duration"), _):
            name = formats.DURATION if function == "duration" else formats.DATE_TIME
            return Shape(formats=frozenset({name, formats.NATIVE}))
        case (("value" | "dyn" | "optional.of"), [only]) | (("of" | "ofNonZeroValue" | "abs"), [_, only]):
            found = only
        case "or", _:
            found = shapes.join(operands)
        case (("first" | "last"), [items]):
            found = items.element()
        case "flatten", [items, *_]:
            found = shapes.list_of(_flattened(items))
        case (("math.@min" | "math.@max"), _):
            found = shapes.join(each.element() if each.is_only("list") else each for each in operands)
        case _:
            found = shapes.join(operands).widened()
    return (found.stored() if by_value else found).only_formats()


def _flattened(items: Shape) -> Shape:
    """The shape of any item of a list, or of a list nested in it."""
    item = items.other
    return shapes.join([item, _flattened(item)]) if "list" in item.kinds and item.rest else item


def _operand_words(shape: Shape) -> str:
    return "anything" if shape.kinds == shapes.EVERY_KIND else shape.words


def decisions(node: Node) -> int:
    """Counts the branch points in an expression, for the cyclomatic metric."""
    if node.kind != "loop":
        return (node.name in CHOICES and node.kind == "call") + sum(map(decisions, node.children))
    over, _, _, step, _ = node.children
    # A macro such as `all` expands to a loop with `&&` in its step. The loop and the `&&` count as one branch point.
    return 1 + decisions(over) + decisions(step) - (step.name in CHOICES)
