"""Gives an expression that would be refused a closer estimate, by evaluating its cheap parts to learn their sizes.

Syntax cannot tell how many rows a `filter` keeps, or how long a text's lines are. A part that reads no macro's variable
has only one value, so it can be evaluated first, innermost first. The choice of parts depends only on their sizes,
so every worker and every replay still agree.
"""

from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import NamedTuple

from cel_expr_python import cel

from interlock.contracts.cel import chunking, cost, editing, hoisting, results
from interlock.contracts.cel.sizes import Known, Size
from interlock.contracts.cel.syntax import Node
from interlock.contracts.values import Json

_MAX_TIME_NS, _MAX_PART_WEIGHT, _MAX_KEPT_WEIGHT = 1e9, 10e6, 20e6
# The nanoseconds for an evaluation, for estimating and compiling each of its nodes, and for each unit of weight that
# it reads or that is measured afterwards.
_EVALUATION_NS, _NODE_NS, _WEIGHT_NS = 500_000, 50_000, 12


class Measured(NamedTuple):
    """What measuring has learned of a tree, and the time that it took."""

    learned: cost.Learned
    time_ns: float

    def estimate(
        self, tree: Node, size_of: Callable[[str], Size], most_runs: Mapping[int, float] | None = None
    ) -> cost.Estimate:
        """Returns the estimate for the tree, which includes the time that measuring took."""
        found = cost.estimate(tree, size_of, self.learned, most_runs)
        return found._replace(time_ns=found.time_ns + self.time_ns)


def measure(tree: Node, env: cel.Env, scope: Mapping[str, Json], size_of: Callable[[str], Size]) -> Measured:
    """Measures the cheap parts of a tree whose nodes have kept their serialized form."""
    blank = env.compile("0", disable_check=True).serialize()

    def evaluate(part: Node) -> object:
        expression = env.deserialize(chunking.chunked(editing.with_root(blank, lambda _: part.serialized)))
        result = expression.eval(None, scope, hoisting.functions())
        if result.type() == cel.Type.ERROR:
            raise ValueError("the part has no value")
        return results.unwrapped(result)

    parts = _Parts(size_of, evaluate)
    parts.visit_children(tree, frozenset())
    return Measured(parts.learned, parts.time_ns)


class _Parts:
    def __init__(self, size_of: Callable[[str], Size], evaluate: Callable[[Node], object]) -> None:
        self._size_of, self._evaluate = size_of, evaluate
        self.learned = cost.Learned()
        self.time_ns = self._kept_weight = 0.0

    def visit_children(self, node: Node, bound: frozenset[str]) -> tuple[set[str], int]:
        """Measures the parts inside a node. Returns the names that the node reads, and how many nodes it has."""
        names, nodes = {node.name} if node.kind == "ident" else set(), 1
        for index, child in enumerate(node.children):
            own = {node.name, node.value} if node.kind == "loop" and index > 1 else set()
            read, count = self.visit_children(child, bound | own)
            if child.kind in ("call", "loop") and child.name != hoisting.INDEX and read.isdisjoint(bound | own):
                self._measure(child, read, count)
            names, nodes = names | (read - own), nodes + count
        return names, nodes

    def _measure(self, node: Node, names: set[str], nodes: int) -> None:
        read = sum(self._size_of(name.lstrip(".")).weight for name in names)
        if self._kept_weight > _MAX_KEPT_WEIGHT or not self._afford(nodes * _NODE_NS):
            return
        found = cost.estimate(node, self._size_of, self.learned)
        is_safe = found.is_within_limits and found.result_weight <= _MAX_PART_WEIGHT and not found.loops_over_mapping
        if not (is_safe and self._afford(_EVALUATION_NS + found.time_ns + _WEIGHT_NS * read)):
            self.time_ns += min(found.time_ns, _MAX_TIME_NS / 4)  # Estimating it took some of that time.
            return
        # A part that fails, or that gives an optional, keeps its estimated size.
        with suppress(RuntimeError, SystemError, ValueError, OverflowError):
            size = self.learned.sizes[id(node)] = Known([self._evaluate(node)])
            self._kept_weight += size.weight
            self.time_ns += _WEIGHT_NS * size.weight

    def _afford(self, time_ns: float) -> bool:
        if can_afford := self.time_ns + time_ns <= _MAX_TIME_NS:
            self.time_ns += time_ns
        return can_afford
