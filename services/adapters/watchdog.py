"""Ends a worker whose event loop a tool blocks for good, since no timeout can fire on a blocked loop.

The worker's death then counts against the tool's command, as a crash does. The timer is `faulthandler`'s, which needs
no GIL and prints every thread's stack. A process has only one such timer, so this module's state is global.
"""

import asyncio
import faulthandler

GRACE_S = 60.0
_BEAT_S = 1.0
_LONGEST_TIMER_S = 1e9

_timeouts: "dict[ToolCode, float]" = {}
_allowed_s = float("inf")
"""The timeout for which the timer is set. It is infinite unless `watch` is running, so that no call sets the timer."""


class ToolCode:
    """A `with` block during which a tool's code may run, and may block the event loop for as long as its timeout."""

    def __init__(self, timeout_s: float) -> None:
        self._timeout_s = timeout_s

    def __enter__(self) -> None:
        _timeouts[self] = self._timeout_s
        if self._timeout_s > _allowed_s:
            _allow(self._timeout_s)

    def __exit__(self, *exception: object) -> None:
        del _timeouts[self]


def _allow(timeout_s: float) -> None:
    global _allowed_s
    _allowed_s = timeout_s
    if 0 < timeout_s < _LONGEST_TIMER_S:
        faulthandler.dump_traceback_later(timeout_s + GRACE_S, file=2, exit=True)
    else:
        faulthandler.cancel_dump_traceback_later()


async def watch() -> None:
    """Keeps putting the timer off, by the longest timeout of the calls in flight. With no call, no timer is set."""
    try:
        while True:
            _allow(max(_timeouts.values(), default=0))
            await asyncio.sleep(_BEAT_S)
    finally:
        _allow(float("inf"))
