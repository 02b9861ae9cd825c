"""A schedule's stored state, and the decisions that change it. This module does no I/O.

A tick is first *claimed*, which fixes its run's id, then submitted, and then *settled*. Any gateway that finds a claim
finishes it, and submitting the same id twice gives one run. So a gateway may be killed at any point.
"""

import math
from collections.abc import Iterator
from itertools import islice, takewhile

from msgspec import Struct
from msgspec.structs import replace

from interlock.contracts.durations import instant_text
from interlock.contracts.errors import Failure
from interlock.contracts.schedules import Schedule, tick_run_id
from interlock.contracts.views import Tick

# A tick is always handled a moment after its time, so it may be this late whatever `catch_up` says.
_ON_TIME_S = 5.0
# How long a claim is left to the gateway that made it.
CLAIM_LEASE_S = 2.0
_RECENT_TICKS = 10
_MAX_COUNTED = 1000


class Claim(Struct, frozen=True):
    """A decision to start a run, which may not have been submitted yet."""

    run: str
    at: float
    """The time of the tick."""
    claimed_at: float
    by: str | None = None
    """The principal who asked for the run, if it is not a tick's."""


class Pause(Struct, frozen=True):
    """Who paused a schedule, and whether they did so as an operator."""

    by: str
    as_operator: bool


class ScheduleState(Struct, frozen=True, omit_defaults=True):
    """What the journal holds of one schedule."""

    timing: tuple[str, str] | None = None
    """The cron expression and the zone that `through` counts in, or None if nothing has fired the schedule yet."""
    through: float = 0.0
    """The time up to which every tick has been dealt with."""
    pause: Pause | None = None
    claim: Claim | None = None
    last_run: str | None = None
    recent: tuple[Tick, ...] = ()
    """What became of the latest ticks, newest first."""


def is_abandoned(claim: Claim, now: float) -> bool:
    return abs(now - claim.claimed_at) >= CLAIM_LEASE_S


def has_expired(schedule: Schedule, claim: Claim, now: float) -> bool:
    """Returns whether a claim was left for so long that its run should no longer be started."""
    return is_abandoned(claim, now) and claim.at < _earliest(schedule, now)


def _earliest(schedule: Schedule, now: float) -> float:
    """Returns the time of the earliest tick that may still start a run."""
    return now - max(schedule.catch_up, _ON_TIME_S)


def is_due(schedule: Schedule, state: ScheduleState, now: float) -> bool:
    """Returns whether `advance` would change the state."""
    if state.timing != (schedule.cron, schedule.zone):
        return True
    return not (state.pause or state.claim) and any(_between(schedule, state.through, now))


def advance(name: str, schedule: Schedule, state: ScheduleState, now: float, is_busy: bool) -> ScheduleState:
    """Returns the state after the next thing that is due: taking up a new timing, or missing, skipping or claiming.

    `is_busy` says whether the schedule's last run has yet to end.
    """
    if state.timing != (timing := (schedule.cron, schedule.zone)):
        return replace(state, timing=timing, through=max(state.through, now))
    if state.pause or state.claim or (tick := next(_between(schedule, state.through, now), None)) is None:
        return state
    if tick < (earliest := _earliest(schedule, now)):
        return _miss(schedule, state, math.ceil(earliest) - 1, "no gateway fired it in time")
    if schedule.overlap == "skip":
        due = list(islice(_between(schedule, state.through, now), _MAX_COUNTED))
        if len(due) > 1:
            return _miss(schedule, state, due[-2], "a later tick was due too")
        if is_busy:
            skipped = Tick(at=instant_text(tick), outcome="skipped", reason=f"the run {state.last_run} had not ended")
            return _noted(replace(state, through=tick), skipped)
    return replace(state, through=tick, claim=Claim(tick_run_id(name, tick), tick, now))


def _between(schedule: Schedule, after: float, through: float) -> Iterator[float]:
    return takewhile(lambda tick: tick <= through, _after(schedule, after))


def _after(schedule: Schedule, at: float) -> Iterator[float]:
    while (tick := schedule.tick_after(at)) is not None:
        yield (at := tick)


def _miss(schedule: Schedule, state: ScheduleState, through: float, reason: str) -> ScheduleState:
    first, *later = islice(_between(schedule, state.through, through), _MAX_COUNTED + 1)
    if later:
        reason += f" ({'over ' * (len(later) == _MAX_COUNTED)}{min(len(later) + 1, _MAX_COUNTED):,} ticks in a row)"
    return _noted(replace(state, through=through), Tick(at=instant_text(first), outcome="missed", reason=reason))


def _noted(state: ScheduleState, tick: Tick) -> ScheduleState:
    return replace(state, recent=(tick, *state.recent)[:_RECENT_TICKS])


def started(claim: Claim) -> Tick:
    return Tick(at=instant_text(claim.at), outcome="started", run=claim.run, by=claim.by)


def refused(claim: Claim, failure: Failure) -> Tick:
    return replace(started(claim), outcome="refused", run=None, error=failure.code, reason=failure.message)


def missed(claim: Claim) -> Tick:
    return replace(started(claim), outcome="missed", run=None, reason="its gateway stopped before it started the run")


def settle(state: ScheduleState, claim: Claim, outcome: Tick) -> ScheduleState:
    """Returns the state once a claim's outcome is known.

    Two gateways may finish one claim and disagree, as when only one has the workflow's file. A run that was started
    then replaces the other outcome.
    """
    if state.claim == claim:
        return _noted(replace(state, claim=None, last_run=outcome.run or state.last_run), outcome)
    for place, other in enumerate(state.recent):
        if outcome.run and other.run is None and (other.at, other.by) == (outcome.at, outcome.by):
            is_last = not any(later.run for later in state.recent[:place])
            recent = (*state.recent[:place], outcome, *state.recent[place + 1 :])
            return replace(state, recent=recent, last_run=outcome.run if is_last else state.last_run)
    return state


def resume(state: ScheduleState, now: float) -> ScheduleState:
    """Returns the state after a resume. The ticks that passed during the pause start no runs."""
    return replace(state, pause=None, through=max(state.through, now)) if state.pause else state
