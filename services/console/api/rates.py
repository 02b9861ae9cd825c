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

    def wait_s(self, caller: str) -> int:
        """Returns the whole seconds until the caller may make another request, or 0 if it may now."""
        ends_at, used = self._periods.get(caller) or (0, 0)
        return max(0, math.ceil(ends_at - self._now())) if used >= self._requests else 0

    def count(self, caller: str) -> None:
        now, (ends_at, used) = self._now(), self._periods.get(caller) or (-math.inf, 0)
        self._periods.put(caller, (ends_at, used + 1) if now < ends_at else (now + self._period_s, 1))
