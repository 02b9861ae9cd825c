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
    """Facts about a value's origin that spread to whatever is computed from it. A shape's taint covers its parts."""

    untrusted: tuple[str, ...] = ()
    """Empty for trusted data. Otherwise the data's source, and then the first few steps that it went through."""
    level: int = 0
    """The highest classification among the value's sources, as an index into `LEVELS`."""
    varies: frozenset[FieldPath] = frozenset()
    """The loops in whose iterations the value may differ. The effect pass checks keys against this."""
    texts: frozenset[FieldPath] = frozenset()
    """Where in the spec a template may have written a float, alone or in a list or map, into this value as text."""
    retyped: bool = False
    """Whether a keyword that IR version 1 ignored, such as `prefixItems`, makes its numbers ints or floats."""

    def passed_on(self) -> "Taint":
        """The taint that carries over to the result when a tool, a model or a person is given the value."""
        return self._replace(texts=frozenset(), retyped=False)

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
        )


UNTAINTED = Taint()
