"""Estimates the most time and memory that an expression can take, from its syntax and the sizes of its variables.

The CEL library cannot be interrupted, and its only limit is on iterations. So an expression is refused beforehand. The
estimate depends on nothing but the expression and its values, so every worker and every replay agree on it.

The prices are in nanoseconds and bytes, rounded up from measurements of the library. All that an evaluation allocates
is counted, because the library frees little before the end.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

from interlock.contracts.cel import chunking, hoisting, operations, patterns, rewriting, spans, text_cost
from interlock.contracts.cel.sizes import SCALAR, SLOT, Fields, Items, Known, Part, Scalar, Size, Sum, Text, either
from interlock.contracts.cel.syntax import MESSAGE, NO_VARIABLE, Node
from interlock.contracts.cel.tally import MAX_MEMORY_BYTES, MAX_TIME_NS, NODE_NS, Exceeded, Tally
from interlock.contracts.cel.text_cost import LONGEST_SCALAR_TEXT
from interlock.contracts.cel.totals import Scope, Value

# These two limits are the library's.
_MAX_ITERATIONS, _MAX_RANGE = 10_000, 1_000_000
_PYTHON_CALL_NS = 5000
# The nanoseconds for each unit of weight: to compare it, to hand it to Python, and to read it as decimals or times.
_COMPARE_NS, _CONVERT_NS, _BY_VALUE_NS = 0.4, 6, 90
# The same, to hand Python a list that it has parsed before.
_SEARCH_NS = 12
_ERROR_BYTES = 140
# What a `SearchIndex` takes for each item, for each unit of weight that it reads, and for each that searches reach.
_ITEM_NS, _INDEX_NS, _BRANCH_NS = 12_000, 200, 400
_ITEM_BYTES, _INDEX_BYTES, _BRANCH_BYTES = 1200, 8, 28
# The estimate's own work on one node.
_ESTIMATE_NS = 20_000

_COMPARISONS = frozenset({"_==_", "_!=_", "_<_", "_<=_", "_>_", "_>=_", "startsWith", "endsWith"})
_LOGICAL = frozenset({"_&&_", "_||_", "!_", "@not_strictly_false", "hasValue", "type", "optional.none", "none"})
_UNCHANGED = frozenset({"dyn", "value", "of", "optional.of", "ofNonZeroValue", "-_", "abs"})
_READS_TEXT = frozenset({"int", "uint", "double", "bool", "timestamp", "duration", "ceil", "floor", "round", "trunc"})
_IN_PYTHON = frozenset({"sum", "to_minor", "from_minor", "round_decimal", "_timestamp_", "_duration_"})


class Estimate(NamedTuple):
    """What an evaluation may take. Once either figure passes its limit, the rest of the expression is left out."""

    time_ns: float
    memory_bytes: float
    result_weight: float
    builds_long_list: bool
    """Whether the figures hold only for the expression's `chunking.chunked` form."""
    loops_over_mapping: bool
    """Whether the value may depend on the order of a mapping's keys, which is not fixed."""
    estimating_ns: float
    """What making this estimate took."""

    @property
    def is_within_limits(self) -> bool:
        return self.time_ns <= MAX_TIME_NS and self.memory_bytes <= MAX_MEMORY_BYTES


class Learned:
    """What the estimates for one evaluation share."""

    def __init__(self) -> None:
        self.sizes: dict[int, Size] = {}
        """The actual sizes of some of the tree's nodes, by their `id`."""
        self.patterns: patterns.Read = {}


def estimate(
    tree: Node,
    size_of: Callable[[str], Size],
    learned: Learned | None = None,
    most_runs: Mapping[int, float] | None = None,
) -> Estimate:
    """Returns the most that evaluating the tree can take, given the size of each variable that it reads.

    With `most_runs`, the estimate is for an evaluation in which `metering` lets the nodes with those `id`s run only so
    often.
    """
    found, weight = _Estimator(size_of, learned or Learned(), most_runs or {}), math.inf
    with suppress(Exceeded):
        weight = found.value(tree, Scope(1, {})).total
        found.spend(2 * _CONVERT_NS * weight, 3 * weight)
    return Estimate(
        found.time_ns, found.memory_bytes, weight, found.builds_long_list, found.loops_over_mapping, found.estimating_ns
    )


class _Estimator(Tally):
    def __init__(self, size_of: Callable[[str], Size], learned: Learned, most_runs: Mapping[int, float]) -> None:
        super().__init__()
        self._size_of, self._learned, self._most_runs = size_of, learned, most_runs
        self.estimating_ns += NODE_NS * len(most_runs)
        self._sizes: dict[int, Size] = {}
        self._parsed_weight = self._indexed_weight = 0.0
        self.builds_long_list = self.loops_over_mapping = False

    def value(self, node: Node, scope: Scope) -> Value:
        self.estimating_ns += _ESTIMATE_NS
        if (most_runs := self._most_runs.get(id(node))) is not None:
            self.spend(scope.runs * _PYTHON_CALL_NS, scope.runs * _ERROR_BYTES)
            scope = scope.at_most(most_runs)
            if not scope.runs:
                return scope.value(Known([]))
        found = self._value(node, scope)
        if size := self._learned.sizes.get(id(node)):
            found = scope.value(size, repeats=scope.runs)
        self._sizes[id(node)] = found.size
        return found

    def _value(self, node: Node, scope: Scope) -> Value:
        may_fail = node.kind in ("select", "call") and node.name not in _LOGICAL
        self.spend(scope.runs * (NODE_NS + len(node.name)), scope.runs * (len(node.name) + _ERROR_BYTES * may_fail))
        if node.kind == "loop":
            return self._loop(node, scope)
        if node.kind == "constant":
            return scope.value(Known([node.value]))
        if node.kind == "ident":
            name = node.name
            return scope.variables.get(name) or scope.value(self._size_of(name.lstrip(".")), repeats=scope.runs)
        values = [self.value(child, scope) for child in node.children]
        if node.kind == "call":
            return self._call(node, values, scope)
        if node.kind in ("select", "has"):
            return self._part(values[0], (node.name,), scope) if node.kind == "select" else scope.value(SCALAR)
        self.spend(0, scope.runs * 2 * SLOT * (1 + len(values)))
        total = scope.runs * SLOT + sum(each.total for each in values)
        if node.name == MESSAGE:
            # A message copies its fields. An `Any` is unpacked, and two of its bytes can become a whole value.
            growth = SLOT if any(key.value == "type_url" for key in node.children[::2]) else 2
            self.spend(scope.runs * _PYTHON_CALL_NS + _CONVERT_NS * growth * total, 3 * growth * total)
            return scope.value(Size(growth * sum(each.size.weight for each in values)), growth * total)
        if node.kind == "list":
            weight = SLOT + sum(each.size.weight for each in values)
            return scope.value(Items(len(values), either(each.size for each in values), weight), total)
        named: dict[str, list[Size]] = {}
        others: list[Size] = []
        for key, value in zip(node.children[::2], values[1::2], strict=True):
            (named.setdefault(key.value, []) if key.kind == "constant" else others).append(value.size)
        self.spend(sum(each.chars for each in values[::2]))
        return scope.value(Fields([each.size for each in values[::2]], named, others), total)

    def _part(self, whole: Value, which: Part, scope: Scope) -> Value:
        self.spend_estimating(NODE_NS * whole.size.breadth)
        return scope.value(whole.size.part(which), whole.total, whole.repeats)

    def _loop(self, node: Node, scope: Scope) -> Value:
        over, start, condition, step, result = node.children
        if node.name == NO_VARIABLE:
            return self.value(result, Scope(scope.runs, {**scope.variables, node.value: self.value(start, scope)}))
        items = self.value(over, scope)
        length = min(items.size.length, _MAX_ITERATIONS)
        inner = Scope(min(items.entries, _MAX_ITERATIONS), {})
        variables = {
            name: inner.value(each.size, each.total * length, each.repeats * max(length, 1))
            for name, each in scope.variables.items()
        }
        variables |= {node.name: self._part(items, "member", inner), node.value: inner.value(SCALAR)}
        inner = Scope(inner.runs, variables)
        if items.size.length > items.size.listed:
            self.loops_over_mapping = True
            self.spend(NODE_NS * items.entries)
        if self._most_runs and items.size.may_be_mapping:
            self.spend(scope.runs * _PYTHON_CALL_NS + 2 * _CONVERT_NS * items.total, 2 * items.total)
        self.value(condition, inner)
        if start.kind != "list":
            self.value(step, inner)
            return scope.value(SCALAR)
        if step.name == "_?_:_":
            self.value(step.children[0], inner)
            step = step.children[1]
        [added] = step.children[1].children
        item, kept = self.value(added, inner), self._most_runs.get(id(added), math.inf)
        length = min(length, kept)
        self.builds_long_list |= length > 2 * chunking.CHUNK
        copied = min(inner.runs, kept) * SLOT * (4 + min(length / 2, chunking.CHUNK))
        self.spend(copied, copied)
        return scope.value(Items(length, item.size, SLOT + item.total), scope.runs * SLOT + item.total, item.repeats)

    def _call(self, node: Node, values: list[Value], scope: Scope) -> Value:
        name, last = node.name, values[-1] if values else scope.value(SCALAR)
        first = values[0] if values else last
        if name in _LOGICAL:
            return scope.value(SCALAR)
        if name in _COMPARISONS:
            self.spend(2 * _COMPARE_NS * min(first.total, last.total))
            return scope.value(SCALAR)
        if name in _UNCHANGED:
            return scope.value(Scalar(last.size.number)) if name in ("-_", "abs") else last
        match name:
            case "_?_:_" | "orValue" | "or":
                return scope.value(either(each.size for each in values[-2:]), sum(each.total for each in values[-2:]))
            case "_[_]" | "_[?_]" | "_?._":
                self.spend(3 * last.chars, last.chars)  # A failed look-up keeps its message, which quotes the key.
                key = node.children[-1].value
                return self._part(first, (key,) if isinstance(key, str) else "item", scope)
            case "first" | "last":
                return self._part(first, "item", scope)
            case "size":
                self.spend(first.chars)
                return scope.value(Scalar(max(first.size.chars, first.size.length)))
            case "_+_":
                return self._joined(first, last, scope)
            case "_-_":
                return scope.value(Scalar(first.size.number + last.size.number))
            case "_*_":
                return scope.value(Scalar(first.size.number * last.size.number))
            case "_/_" | "_%_":
                by = node.children[-1].value if node.children[-1].kind == "constant" else None
                if type(by) is not int:
                    return scope.value(SCALAR)
                return scope.value(Scalar(first.size.number / max(abs(by), 1) if name == "_/_" else abs(by)))
            case "slice" | "substring" if len(values) == 3:
                span = spans.longest(node.children[1], node.children[2], lambda each: self._sizes[id(each)].number)
                return self._piece(name, first, span, scope)
            case "charAt":
                return self._piece(name, first, 1, scope)
            case "@in":
                compared = min(last.total, first.total * last.size.listed) if last.size.listed else 0
                self.spend(first.chars + _COMPARE_NS * compared)
                return scope.value(SCALAR)
            case rewriting.FUNCTION:
                return self._by_value(node, last, scope)
            case hoisting.INDEX | hoisting.SEARCH:
                return self._indexed(name, last, scope)
        return (
            self._of_lists(name, values, scope)
            or text_cost.price(self, name, values, scope, self._learned.patterns)
            or self._other(name, values, scope)
        )

    def _piece(self, name: str, whole: Value, span: float, scope: Scope) -> Value:
        """Prices taking up to `span` items of a list, or characters of a text."""
        size = whole.size
        if name == "slice":
            piece = scope.value(
                Items(min(span, size.listed), size.part("item"), size.weight), whole.total, whole.repeats
            )
            self.spend_estimating(NODE_NS * size.breadth)
            self.spend(SLOT * piece.entries, SLOT * piece.entries)
        else:
            piece = scope.value(Text(min(4 * span, size.chars), size.count), whole.total)
            self.spend(scope.runs * _PYTHON_CALL_NS * (name == "substring") + 3 * whole.total, 2 * piece.total)
        return piece

    def _joined(self, first: Value, second: Value, scope: Scope) -> Value:
        joined = scope.value(Sum(first.size, second.size), first.total + second.total)
        copied = 2 * joined.chars + SLOT * joined.entries
        self.spend(copied, copied)
        return joined

    def _by_value(self, node: Node, operands: Value, scope: Scope) -> Value:
        """Prices an operation on decimals or times, whose operands come as one list."""
        operand, operation = self._part(operands, "item", scope), rewriting.operation_of(node)
        name = operation.name if operation else None
        if name == "in" and (texts := self._parsed_once(node)):
            rest = max(operands.total - scope.runs * texts.weight, 0)
            self.spend(4 * scope.runs * _PYTHON_CALL_NS + _SEARCH_NS * operands.total)
            self.spend(_BY_VALUE_NS * (texts.weight + rest + 4 * scope.runs * texts.part("item").chars))
            return scope.value(SCALAR)
        self.spend(scope.runs * _PYTHON_CALL_NS + _BY_VALUE_NS * operands.total)
        if name == "in":
            self.spend(2 * operand.entries * operand.size.chars)
        if name in ("==", "!=", "<", "<=", ">", ">=", "in"):
            return scope.value(SCALAR)
        self.spend(0, 3 * operands.total)
        if name in ("sort", "distinct"):
            return operand
        if name == "sortBy":
            return scope.value(Items(operand.size.length, operand.size.part("item").part("item")), operand.total)
        if name in ("+", "-", "*", "sum", "abs", "least", "greatest"):
            longest = 2 * max(operand.size.chars, operand.size.part("item").chars) + LONGEST_SCALAR_TEXT
            size = either([Text(longest), Sum(operand.size, operand.size)]) if name == "+" else Text(longest)
            return scope.value(size, operands.total + scope.runs * LONGEST_SCALAR_TEXT)
        return scope.value(Size(operands.size.weight), operands.total)

    def _indexed(self, name: str, operands: Value, scope: Scope) -> Value:
        """Prices building a `SearchIndex`, or searching one."""
        self.spend(scope.runs * 4 * _PYTHON_CALL_NS + _INDEX_NS * operands.total)
        if name == hoisting.INDEX:
            items = self._part(operands, "item", scope).entries
            self._indexed_weight += operands.total
            self.spend(_ITEM_NS * items, _ITEM_BYTES * items + _INDEX_BYTES * operands.total)
        else:
            reached = min(operands.total, self._indexed_weight)
            self.spend(_BRANCH_NS * reached, _BRANCH_BYTES * reached)
        return scope.value(SCALAR)

    def _parsed_once(self, search: Node) -> Size | None:
        """Returns the size of the list that `in` searches, if it is always the same texts, which can be kept parsed."""
        if len(operands := search.children[-1].children) != 2 or search.children[-1].kind != "list":
            return None
        size = self._sizes[id(operands[1])]
        if not (isinstance(size, Known) and size.breadth == 1 and size.listed and size.part("item").is_text):
            return None
        self._parsed_weight += size.weight
        return size if self._parsed_weight <= operations.PARSED_WEIGHT / 4 else None

    def _of_lists(self, name: str, values: Sequence[Value], scope: Scope) -> Value | None:
        match name, values:
            case "range", [_, count]:
                length = min(count.size.number, _MAX_RANGE)
                result = scope.value(Items(length, Scalar(length)))
            case "reverse", [result]:
                self.spend(3 * result.chars, result.chars)
            case (("sort" | "@sortByAssociatedKeys"), [result, *_]):
                self.spend(_COMPARE_NS * 30 * values[-1].total, 2 * SLOT * result.entries)
            case "distinct", [result]:
                pairs = 0 if result.size.part("item").is_hashed else result.size.length
                self.spend(result.total * (3 + _COMPARE_NS * pairs), SLOT * result.entries)
            case "flatten", [nested, *depth]:
                outer = nested.size.part("item")
                items = [outer.part("item")] if isinstance(outer, Items) else [outer, outer.part("item")]
                item = Size(outer.weight) if depth else either(items)
                length = min(
                    nested.size.weight // SLOT, nested.size.length * (outer.weight if depth else max(outer.length, 1))
                )
                result = scope.value(Items(length, item, nested.size.weight), nested.total)
                self.spend(nested.total if depth else SLOT * nested.entries)
            case "merge", [first, second]:
                result = scope.value(Sum(first.size, second.size), first.total + second.total)
                self.spend(scope.runs * _PYTHON_CALL_NS + 2 * _CONVERT_NS * result.total, 3 * result.total)
            case "sorted_keys", [mapping]:
                result = scope.value(Items(mapping.size.length, mapping.size.part("member")), mapping.total)
                self.spend(scope.runs * _PYTHON_CALL_NS + 2 * _CONVERT_NS * mapping.total, result.total)
            case _:
                return None
        self.spend(SLOT * result.entries, SLOT * result.entries)
        return result

    def _other(self, name: str, values: Sequence[Value], scope: Scope) -> Value:
        """Prices a function that reads its arguments once."""
        total = sum(each.total for each in values)
        self.spend(scope.runs * _PYTHON_CALL_NS * (name in _IN_PYTHON or name.startswith("get")) + _CONVERT_NS * total)
        if name in _READS_TEXT:
            return scope.value(SCALAR if not values or values[-1].size.chars else Scalar(values[-1].size.number + 1))
        if name.startswith("math.@"):
            numbers = (each.size.part("item") if each.size.length else each.size for each in values)
            return scope.value(Scalar(max(each.number for each in numbers)))
        if name in ("from_minor", "round_decimal"):
            return scope.value(Text(max((each.size.chars for each in values), default=0) + 6 * LONGEST_SCALAR_TEXT))
        if name in ("unwrap", "unwrapOpt") and values:
            self.spend(0, SLOT * values[-1].entries)
            return values[-1]
        if name in _IN_PYTHON or name.startswith("get"):
            return scope.value(SCALAR)
        # A newer library may have functions that are not listed here.
        self.spend(0, total)
        return scope.value(Size(SLOT + sum(each.size.weight for each in values)))
