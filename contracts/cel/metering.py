"""Holds an evaluation to the limits by counting how often its guarded parts really run.

Each part may run a number of times, at first none, and the estimate for those numbers is always within the limits.
A part that needs more runs has the expression estimated again, and if that no longer fits, no guarded part runs again.
The counts depend only on the expression and its values, so every worker and every replay still agree.
"""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from cel_expr_python import cel

from interlock.contracts.cel import guards, limits
from interlock.contracts.cel.cost import Estimate

SIGNATURES = {guards.ENTER: [cel.Type.INT], guards.KEYS: [cel.Type.MAP]}


class Meter:
    """The counts of one evaluation. `estimate` gives its cost, if each part runs no more often than a list says."""

    def __init__(self, parts: int, estimate: Callable[[Sequence[float]], Estimate]) -> None:
        self._estimate = estimate
        self._runs = [0] * parts
        self._allowed: Sequence[float] = [0] * parts
        self._estimating_ns = 0.0
        self.is_stopped = False
        """Whether a part was denied a run, which makes the result meaningless."""

    def allow(self, runs: Sequence[float]) -> bool:
        """Lets each part run this often, if the limits have room for that."""
        if is_allowed := limits.why_refused(self._priced(runs)) is None:
            self._allowed = runs
        return is_allowed

    def spent(self) -> Estimate:
        """Returns the estimate for the runs so far."""
        return self._priced(self._runs)

    def functions(self) -> list[cel.Function]:
        return [
            cel.Function(name, SIGNATURES[name], False, each, cel.Type.DYN)
            for name, each in ((guards.ENTER, self._enter), (guards.KEYS, self._keys))
        ]

    def _priced(self, runs: Sequence[float]) -> Estimate:
        found = self._estimate(runs)
        self._estimating_ns += found.estimating_ns
        return found._replace(time_ns=found.time_ns + self._estimating_ns)

    def _enter(self, part: int) -> bool:
        if not self.is_stopped and self._runs[part] >= self._allowed[part]:
            self.is_stopped = True  # The library would turn an exception from the estimate into a mere value.
            self.is_stopped = not any(map(self.allow, self._raises(part)))
        self._runs[part] += not self.is_stopped
        return not self.is_stopped

    def _raises(self, part: int) -> Iterator[Sequence[float]]:
        """Yields allowances with room for the part's next run, most generous first, so that estimates are few."""
        needed = self._runs[part] + 1
        for runs in (math.inf, 2 * needed):
            yield [*self._allowed[:part], runs, *self._allowed[part + 1 :]]
        yield [runs + runs // 8 + (index == part) for index, runs in enumerate(self._runs)]

    def _keys(self, mapping: Mapping[Any, Any]) -> list[str]:
        # Python cannot tell a uint from an int, so only text would come back as it was.
        self.is_stopped |= not all(isinstance(key, str) for key in mapping)
        return [] if self.is_stopped else sorted(mapping)
