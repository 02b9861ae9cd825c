"""Taint analysis: what the compiler tracks about where a value came from, such as whether it is untrusted.

Every `Shape` carries a `Taint`, and the result of an operation has the union of its operands' taints.
`taint_sources.py` taints the fields that an input or a tool declares untrusted. `services/check/step_types.py` says how
taint passes through each kind of step, and `services/check/passes/effect.py` reports untrusted data that reaches an
effect.
"""

from typing import NamedTuple, get_args

from interlock.contracts.errors import FieldPath
from interlock.contracts.spec import Classification

LEVELS: tuple[str, ...] = get_args(Classification)
_LONGEST_TRAIL = 5


class Taint(NamedTuple):
    """Facts about a value's origin. They spread to whatever is computed from the value, and apply to all its parts."""

    untrusted: tuple[str, ...] = ()
    """Empty for trusted data. Otherwise the data's source, and then the first few steps that it went through."""
    level: int = 0
    """The highest classification among the value's sources, as an index into `LEVELS`."""
    varies: frozenset[FieldPath] = frozenset()
    """The spec paths of the loops across whose iterations the value may differ. Effects' keys are checked by these."""
    texts: frozenset[FieldPath] = frozenset()
    """The spec paths of the templates that may have written a float into this value as text.

    The float may have been written alone, or as part of a list or a mapping.
    """
    retyped: bool = False
    """Whether a keyword that IR version 1 ignored, such as `prefixItems`, makes the value's numbers ints or floats."""
    clock: bool = False
    """Whether the value is computed from `now()`."""

    def passed_on(self) -> "Taint":
        """The taint that carries over to the result when a tool, a model or a person is given the value."""
        return self._replace(texts=frozenset(), retyped=False, clock=False)

    def trusted(self) -> "Taint":
        return self._replace(untrusted=())

    def through(self, step: str) -> "Taint":
        """This taint, with `step` added to the trail that diagnostics show for untrusted data."""
        grows = self.untrusted and step not in self.untrusted and len(self.untrusted) < _LONGEST_TRAIL
        return self._replace(untrusted=(*self.untrusted, step)) if grows else self

    def __or__(self, other: "Taint") -> "Taint":
        if other == UNTAINTED:
            return self
        return Taint(
            self.untrusted or other.untrusted,
            max(self.level, other.level),
            self.varies | other.varies,
            self.texts | other.texts,
            self.retyped or other.retyped,
            self.clock or other.clock,
        )


UNTAINTED = Taint()
