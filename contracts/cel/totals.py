"""Bounds on what a node of an expression gives over all the times that it runs, which `cost` adds up."""

import math
from collections.abc import Mapping
from typing import NamedTuple

from interlock.contracts.cel.sizes import SLOT, Size


class Value(NamedTuple):
    """What a node may give: at most `size` each time, and the weight `total` over all of its `runs`.

    The total keeps one large item from counting as if every item were as large.
    """

    size: Size
    total: float
    runs: float
    repeats: float = math.inf
    """How often, over all runs, it may give or hold any one of the actual values that `size` knows."""

    @property
    def chars(self) -> float:
        return min(self.runs * self.size.chars, self.total)

    @property
    def entries(self) -> float:
        return min(self.runs * self.size.length, self.total / SLOT)


class Scope(NamedTuple):
    """How often a node runs, and the macros' variables that it can read."""

    runs: float
    variables: Mapping[str, Value]

    def value(self, size: Size, total: float = math.inf, repeats: float = math.inf) -> Value:
        # A look-up that fails still gives something: an error, or an empty optional.
        known = max(repeats, 1) * (size.combined_weight + 1) + self.runs * SLOT
        return Value(size, min(total, self.runs * size.weight, known), self.runs, repeats)

    def at_most(self, runs: float) -> "Scope":
        """Returns the scope of a node that runs in this one, but no more often than `runs`."""
        fewer = Scope(min(self.runs, runs), {})
        variables = {name: fewer.value(each.size, each.total, each.repeats) for name, each in self.variables.items()}
        return Scope(fewer.runs, variables)
