"""Retry timing: whether a step is tried again after a transient error, and how long it waits first."""

import zlib

from interlock.contracts import events as e
from interlock.contracts.errors import Failure
from interlock.journal.run.state import StepState
from interlock.services.plan.context import DecisionContext

LONGEST_BACKOFF_S = 300.0


def back_off(
    context: DecisionContext, step: StepState, failure: Failure, at_least_s: float | None
) -> e.BackedOff | None:
    """Returns the wait before the step's next attempt, or None if it has no attempts left.

    The delay starts at the step's `backoff_s` and doubles with each retry, up to `LONGEST_BACKOFF_S` or `backoff_s` if
    that is longer. Up to a quarter is added as jitter, which comes from a hash so that replay finds the same time. A
    provider's `Retry-After`, given as `at_least_s`, can only lengthen the wait.
    """
    definition = context.ir.step(step.name)
    if step.retries + 1 >= definition.attempts:
        return None
    delay_s = min(definition.backoff_s * 2 ** min(step.retries, 30), max(LONGEST_BACKOFF_S, definition.backoff_s))
    jitter = zlib.crc32(f"{context.state.run}/{step.name}/{step.turn}".encode()) / 2**32 / 4
    return e.BackedOff(step.name, context.now + max(delay_s * (1 + jitter), at_least_s or 0), failure)
