"""Evaluates an expression that may be costly, in the first of these ways that the limits allow.

1. As it is written, or with its searched lists indexed (`hoisting`) if that is cheaper.
2. The same, after a closer estimate (`measuring`).
3. While its guarded parts are counted (`metering`), so that it is charged only for what runs.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property

from cel_expr_python import cel

from interlock.contracts.cel import chunking, cost, editing, guards, hoisting, limits, measuring, metering, syntax
from interlock.contracts.cel.cost import Estimate
from interlock.contracts.cel.editing import Edit
from interlock.contracts.cel.sizes import Size
from interlock.contracts.cel.syntax import Node
from interlock.contracts.values import Json

SIGNATURES = hoisting.SIGNATURES | metering.SIGNATURES
"""The functions that the rewritten forms call."""
# Below this estimate no rewrite is worth its own cost.
_QUICK_NS = 1e8


class Form:
    """An expression, as it is written or rewritten. `environment` declares the functions in `SIGNATURES`."""

    def __init__(self, serialized: bytes, environment: Callable[[], cel.Env]) -> None:
        self._serialized, self._environment = serialized, environment
        self._tree = syntax.decode(serialized, keeps_serialized=True)

    def run(
        self, scope: Mapping[str, Json], size_of: Callable[[str], Size], as_written: Callable[[Estimate], cel.Value]
    ) -> cel.Value:
        """Returns the result, or raises `OverLimit`. `as_written` evaluates the expression with no rewrite."""
        form, worst = self, cost.estimate(self._tree, size_of)
        if not (worst.is_within_limits and worst.time_ns <= _QUICK_NS) and self._hoisted:
            indexed = cost.estimate(self._hoisted._tree, size_of)
            if not worst.is_within_limits or (indexed.is_within_limits and indexed.time_ns < worst.time_ns):
                form, worst = self._hoisted, indexed
        measured = measuring.Measured(cost.Learned(), 0)
        if limits.why_refused(worst):
            measured = measuring.measure(form._tree, self._environment(), scope, size_of)
            worst = measured.estimate(form._tree, size_of)
        refusal = limits.why_refused(worst)
        is_worth_counting = refusal or (worst.time_ns > _QUICK_NS and limits.would_use_half(worst))
        if is_worth_counting and (result := form._metered(scope, size_of, measured, not refusal)) is not None:
            return result
        if refusal:
            raise limits.OverLimit(refusal)
        limits.charge(worst)
        return as_written(worst) if form is self else form._expression.eval(None, scope, hoisting.functions())

    def _metered(
        self, scope: Mapping[str, Json], size_of: Callable[[str], Size], measured: measuring.Measured, fits: bool
    ) -> cel.Value | None:
        """Returns the result, or None if the limits have no room. `fits` says that they have for the worst case."""
        if not self._asking:
            return None

        def estimate(runs: Sequence[float]) -> Estimate:
            return measured.estimate(self._tree, size_of, dict(zip(map(id, self._guarded), runs, strict=True)))

        meter = metering.Meter(len(self._guarded), estimate)
        if not meter.allow([math.inf if fits else 0] * len(self._guarded)):
            return None
        try:
            result = self._asking._expression.eval(None, scope, hoisting.functions() + meter.functions())
        except RuntimeError:
            if not meter.is_stopped:
                raise
        finally:
            limits.charge(meter.spent())
        return None if meter.is_stopped else result

    @cached_property
    def _expression(self) -> cel.Expression:
        return self._environment().deserialize(chunking.chunked(self._serialized))

    @cached_property
    def _guarded(self) -> list[Node]:
        return guards.parts(self._tree)

    @cached_property
    def _hoisted(self) -> "Form | None":
        return self._edited(edits) if (edits := hoisting.edits(self._tree)) else None

    @cached_property
    def _asking(self) -> "Form | None":
        return self._edited(guards.edits(self._tree, self._guarded)) if self._guarded else None

    def _edited(self, edits: Sequence[tuple[Node, Edit]]) -> "Form | None":
        """Returns the rewritten form, or None if it is nested too deeply for the library."""
        try:
            form = Form(editing.with_edits(self._serialized, edits), self._environment)
            return form if form._expression else None
        except RuntimeError:
            return None
