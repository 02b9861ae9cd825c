"""Holds expressions to the limits in `cost`, one at a time and together, at almost no cost to the cheap ones."""

import asyncio
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar, Token
from weakref import WeakKeyDictionary

from interlock.contracts.cel import cost, sizes, tally
from interlock.contracts.cel.cost import Estimate
from interlock.contracts.cel.syntax import Node

# An expression is cheap if it takes no longer than this, or than converting its largest variable does.
_CHEAP_NS, _CHEAP_NS_PER_BYTE = 2e6, 4
MAX_SHARED_TIME_NS = 2 * tally.MAX_TIME_NS

_BUDGET: ContextVar["Budget | None"] = ContextVar("budget", default=None)
# A context variable would not do: every task that a busy one starts would inherit its figure, and rest for it.
_BUSY_S: WeakKeyDictionary[object, float] = WeakKeyDictionary()
_REST_AFTER_S = 0.1


class OverLimit(Exception):
    """An expression could take more time or memory than it may."""


class Budget:
    """A `with` block whose expressions share one limit on time. A block inside another uses the outer one's."""

    __slots__ = ("_token", "spent_ns")

    def __enter__(self) -> None:
        self.spent_ns = 0.0
        self._token: Token[Budget | None] | None = None if _BUDGET.get() else _BUDGET.set(self)

    def __exit__(self, *exception: object) -> None:
        if self._token:
            _BUDGET.reset(self._token)


class Limit:
    """The check that spares a cheap expression an estimate for each evaluation."""

    def __init__(self, tree: Node) -> None:
        self._tree = tree
        self._if_cheap: dict[int, Estimate | None] = {}
        """For each n, the estimate for any variables under 2**n bytes of JSON, or None if that is not cheap."""

    def if_cheap(self, largest_bytes: int) -> Estimate | None:
        """Returns the estimate if the expression is cheap whatever its variables of up to this size hold."""
        if (bits := largest_bytes.bit_length()) not in self._if_cheap:
            size = sizes.within_json(2**bits)
            found = cost.estimate(self._tree, lambda _: size)
            is_cheap = found.is_within_limits and found.time_ns <= max(_CHEAP_NS, _CHEAP_NS_PER_BYTE * 2**bits)
            self._if_cheap[bits] = found if is_cheap else None
        return self._if_cheap[bits]


def why_refused(estimate: Estimate) -> str | None:
    """Returns the limit that an evaluation with this estimate could pass, if there is one."""
    if estimate.memory_bytes > tally.MAX_MEMORY_BYTES:
        return f"with values of this size it could take over {tally.MAX_MEMORY_BYTES / 1e6:g} MB of memory"
    if not estimate.is_within_limits:
        return f"with values of this size it could take over {tally.MAX_TIME_NS / 1e9:g} seconds"
    if (budget := _BUDGET.get()) and budget.spent_ns + estimate.time_ns > MAX_SHARED_TIME_NS:
        return f"with the step's other expressions it could take over {MAX_SHARED_TIME_NS / 1e9:g} seconds"
    return None


def would_use_half(estimate: Estimate) -> bool:
    """Whether charging the estimate would leave the step's other expressions less than half of their shared time."""
    return bool((budget := _BUDGET.get()) and budget.spent_ns + estimate.time_ns > MAX_SHARED_TIME_NS / 2)


def charge(estimate: Estimate) -> None:
    if budget := _BUDGET.get():
        budget.spent_ns += estimate.time_ns


@contextmanager
def timed() -> Iterator[None]:
    """Counts the block's processor time against the current asyncio task. It affects pace only, never a result."""
    began_at = time.thread_time()
    try:
        yield
    finally:
        if task := _current_task():
            _BUSY_S[task] = _BUSY_S.get(task, 0) + time.thread_time() - began_at


def _current_task() -> object | None:
    with suppress(RuntimeError):
        return asyncio.current_task()
    return None


def needs_rest() -> bool:
    """Whether this task's costly expressions have held up the event loop for long enough to give others a turn."""
    return bool(_BUSY_S and (task := _current_task()) and _BUSY_S.get(task, 0) > _REST_AFTER_S)


def take_rest_s() -> float:
    """Returns how long the task should now sleep, which is as long as those expressions took, and forgets that time."""
    return _BUSY_S.pop(_current_task()) if needs_rest() else 0
