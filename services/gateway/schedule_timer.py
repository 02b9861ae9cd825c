"""The background task that fires schedules, in each gateway that keeps running."""

import asyncio
import logging
import secrets
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

import msgspec

from interlock.contracts.errors import InterlockError, Unavailable
from interlock.contracts.values import canonical_digest
from interlock.services.gateway.schedules import PRESENCE_PREFIX, TABLE, Presence, Schedules, presences, state_in

log = logging.getLogger("interlock")

PRESENCE_TTL_S = 30.0
_RENEW_S = PRESENCE_TTL_S / 3
_RETRY_S = 1.0
_LOG_AGAIN_S = 60.0


class ScheduleTimer:
    """Fires each schedule when it is due.

    While live gateways define a schedule differently, as during a rollout, only those that agree with the one that
    started last fire it. So the old times and the new are never both in force.
    """

    def __init__(self, schedules: Schedules) -> None:
        self._schedules = schedules
        self._journal = schedules.journal
        self._key = PRESENCE_PREFIX + secrets.token_hex(8)
        digests = {name: canonical_digest(each.model_dump()) for name, each in schedules.defined.items()}
        self._presence = Presence(self._journal.now(), digests)
        self._announced_at: float | None = None
        # For each schedule, and for None, the last fault that was logged and when.
        self._logged: dict[str | None, tuple[str, float]] = {}

    async def fire_due(self) -> float:
        """Does the next thing that is due for each schedule. Returns the seconds to wait before the next call."""
        now = self._journal.now()
        if self._announced_at is None or not 0 <= now - self._announced_at < _RENEW_S:
            await self._journal.tables.put(TABLE, self._key, msgspec.json.encode(self._presence), PRESENCE_TTL_S)
            self._announced_at = now
        rows = await self._journal.tables.scan(TABLE)
        live, wake_at = presences(rows), self._announced_at + _RENEW_S
        for name, schedule in self._schedules.defined.items():
            own = self._presence.schedules[name]
            if next((each.schedules[name] for each in live if name in each.schedules), own) == own:
                again_at = await self._fire(name, rows.get(name))
                wake_at = min(filter(None, (wake_at, again_at, schedule.tick_after(now))))
        return max(0.0, wake_at - self._journal.now())

    async def _fire(self, name: str, row: bytes | None) -> float | None:
        """Returns when to look at the schedule again, if that is before its next tick. A fault stops no other one."""
        try:
            return await self._schedules.fire(name, state_in(row))
        except Exception as error:
            self._log_fault(error, name)
            return self._journal.now() + _RETRY_S

    async def _try_firing(self) -> float:
        try:
            return await self.fire_due()
        except Exception as error:
            self._log_fault(error)
            return _RETRY_S

    def _log_fault(self, error: Exception, schedule: str | None = None) -> None:
        """A fault that lasts, such as a closed journal, is met every second and logged once a minute."""
        reason = error.message if isinstance(error, InterlockError) else type(error).__name__
        last, at = self._logged.get(schedule, (None, 0.0))
        if reason != last or not 0 <= self._journal.now() - at < _LOG_AGAIN_S:
            self._logged[schedule] = reason, self._journal.now()
            facts = {"schedule": schedule} if schedule else {}
            log.warning("schedules must wait", extra=facts | {"reason": reason})

    async def _keep_firing(self, pause_s: float) -> None:
        while True:
            await asyncio.sleep(pause_s)
            pause_s = await self._try_firing()

    async def withdraw(self) -> None:
        """Tells the other gateways that this one has stopped firing."""
        with suppress(Unavailable):
            await self._journal.tables.delete(TABLE, self._key)

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """Fires schedules in the background. It does nothing if the settings have none."""
        if not self._schedules.defined:
            yield
            return
        with suppress(Unavailable):
            for name in self._schedules.defined:
                if problem := await self._schedules.problem(name):
                    log.warning("a schedule cannot start runs", extra={"schedule": name, "reason": problem})
        task = asyncio.create_task(self._keep_firing(await self._try_firing()))
        try:
            yield
        finally:
            task.cancel()
            await asyncio.wait([task])
            await self.withdraw()
