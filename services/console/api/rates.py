"""`RateLimit`, which counts requests in one process."""

import math
import time
from collections.abc import Callable

from interlock.journal.lru import LruCache

_MAX_CALLERS = 10_000


class RateLimit:
    """Allows each caller so many requests in a period, which starts with the caller's first request."""

    def __init__(self, requests: int, period_s: float, now: Callable[[], float] = time.monotonic) -> None:
        self._requests, self._period_s, self._now = requests, period_s, now
        self._periods: LruCache[str, tuple[float, int]] = LruCache(_MAX_CALLERS)

    def take(self, caller: str) -> int:
        """Counts a request. Returns 0 if it is allowed, and otherwise the whole seconds until the next period."""
        now, period = self._now(), self._periods.get(caller)
        ends_at, used = period if period and now < period[0] else (now + self._period_s, 0)
        self._periods.put(caller, (ends_at, used + 1))
        return math.ceil(ends_at - now) if used >= self._requests else 0
