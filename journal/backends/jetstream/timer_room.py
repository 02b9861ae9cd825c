"""Keeps a timer stream that has a size from filling.

The server does not let a stream with message schedules refuse new messages. A full one would drop its oldest timers,
and their runs would wait for ever. So writers refuse by themselves, early enough to leave room for those who race.
"""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from interlock.journal.backends.jetstream.api import Api
from interlock.journal.backends.jetstream.names import TIMERS

USABLE_SHARE = 0.5
_TIMER_BYTES = 512


class TimerRoom:
    """One process's check of the room for timers."""

    def __init__(self, api: Api) -> None:
        self._api = api
        self._begun = self._ended = 0

    @asynccontextmanager
    async def reserved(self) -> AsyncIterator[None]:
        """Holds room for one timer, or raises `Unavailable`. It costs nothing if the stream has no size."""
        ended_before = self._ended
        self._begun += 1
        try:
            if self._api.timers_have_size:
                unseen = self._begun - ended_before
                info = await self._api.call(f"STREAM.INFO.{TIMERS}")
                if 0 < info["config"]["max_bytes"] * USABLE_SHARE < info["state"]["bytes"] + unseen * _TIMER_BYTES:
                    raise self._api.note_full(f"{TIMERS} has reached half of its max_bytes, and must not drop timers")
            yield
        finally:
            self._ended += 1
