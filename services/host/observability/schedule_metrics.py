"""The Prometheus metrics of schedules. They are read from the journal, so every gateway reports the same."""

from collections.abc import Mapping
from datetime import datetime

from prometheus_client import CollectorRegistry, Gauge

from interlock.contracts.schedules import Schedule
from interlock.journal.store import Journal
from interlock.services.gateway import index, schedules
from interlock.services.gateway.ticks import ScheduleState

_OUTCOMES = ("started", "failed", "skipped", "missed", "refused")


class ScheduleMetrics:
    """Reports each schedule's pause, delay and latest ticks."""

    def __init__(self, registry: CollectorRegistry, defined: Mapping[str, Schedule]) -> None:
        self._defined = defined

        def gauge(name: str, meaning: str, *labels: str) -> Gauge:
            return Gauge(f"interlock_schedule_{name}", meaning, ("schedule", *labels), registry=registry)

        self._paused = gauge("paused", "1 while it is paused.")
        self._overdue = gauge("overdue_seconds", "Time since the oldest tick that nothing has dealt with.")
        self._ticks = gauge("last_tick_timestamp_seconds", "The latest of the last ten ticks, or 0.", "outcome")

    async def survey(self, journal: Journal) -> None:
        rows = await journal.tables.scan(schedules.TABLE) if self._defined else {}
        for name, schedule in self._defined.items():
            state, latest = schedules.state_in(rows.get(name)), dict.fromkeys(_OUTCOMES, 0.0)
            for tick in state.recent:
                entry = await index.entry_of(journal, tick.run) if tick.run else None
                outcome: str = "failed" if entry and entry.summary.status == "failed" else tick.outcome
                latest[outcome] = max(latest[outcome], datetime.fromisoformat(tick.at).timestamp())
            self._paused.labels(name).set(state.pause is not None)
            self._overdue.labels(name).set(_overdue_s(schedule, state, journal.now()))
            for outcome, at in latest.items():
                self._ticks.labels(name, outcome).set(at)


def _overdue_s(schedule: Schedule, state: ScheduleState, now: float) -> float:
    if state.claim:
        return max(0.0, now - state.claim.at)
    if state.pause or state.timing != (schedule.cron, schedule.zone):
        return 0.0
    return max(0.0, now - (schedule.tick_after(state.through) or now))
