"""The decisions about a schedule's ticks."""

from interlock.contracts.errors import Failure
from interlock.contracts.schedules import Schedule
from interlock.services.gateway import ticks
from interlock.services.gateway.ticks import Pause, ScheduleState

HOUR = 3600


def hourly(**options):
    return Schedule.model_validate({"workflow": "w", "cron": "0 * * * *"} | options)


def fire(schedule, state, now, is_busy=False):
    while ticks.is_due(schedule, state, now):
        state = ticks.advance("s", schedule, state, now, is_busy)
        if state.claim:
            state = ticks.settle(state, state.claim, ticks.started(state.claim))
    assert ticks.advance("s", schedule, state, now, is_busy) == state
    return state


def seen(schedule):
    return fire(schedule, ScheduleState(), 1)


def story(state):
    return [(tick.at[11:16], tick.outcome) for tick in reversed(state.recent)]


def test_a_schedule_counts_from_when_it_is_first_seen():
    state = fire(hourly(), ScheduleState(), HOUR + 1)
    assert story(fire(hourly(), state, 2 * HOUR - 0.01)) == []
    assert fire(hourly(), state, 2 * HOUR).last_run == "s--19700101T020000Z"


def test_after_an_outage_each_tick_within_catch_up_starts():
    schedule = hourly(overlap="allow", catch_up="2h")
    state = fire(schedule, seen(schedule), 5 * HOUR)
    assert story(state) == [("01:00", "missed"), ("03:00", "started"), ("04:00", "started"), ("05:00", "started")]
    assert state.recent[-1].reason == "no gateway fired it in time (2 ticks in a row)"


def test_without_overlap_only_the_latest_of_several_due_ticks_starts():
    schedule = hourly(catch_up="1d")
    assert story(fire(schedule, seen(schedule), 3 * HOUR + 9)) == [("01:00", "missed"), ("03:00", "started")]


def test_a_tick_is_on_time_for_a_moment_even_with_no_catch_up():
    schedule = hourly(catch_up="0s")
    assert story(fire(schedule, seen(schedule), HOUR + 1)) == [("01:00", "started")]
    assert story(fire(schedule, seen(schedule), HOUR + 6)) == [("01:00", "missed")]


def test_years_of_missed_ticks_are_not_counted_one_by_one():
    schedule = hourly(cron="* * * * * *", catch_up="0s")
    state = fire(schedule, seen(schedule), 1e9)
    assert "over 1,000 ticks" in state.recent[-1].reason
    assert state.last_run == "s--20010909T014640Z"


def test_a_skipped_tick_does_not_start_later():
    state = fire(hourly(), fire(hourly(), seen(hourly()), HOUR), 2 * HOUR, is_busy=True)
    assert state.recent[0].reason == "the run s--19700101T010000Z had not ended"
    assert story(fire(hourly(), state, 2 * HOUR + 60)) == [("01:00", "started"), ("02:00", "skipped")]


def test_the_ticks_of_a_pause_start_nothing():
    paused = ScheduleState(("0 * * * *", "UTC"), 1, Pause("admin", True))
    state = ticks.resume(fire(hourly(), paused, 2 * HOUR), 2 * HOUR + 1)
    assert story(fire(hourly(), state, 3 * HOUR)) == [("03:00", "started")]


def test_a_new_cron_or_zone_has_no_ticks_in_the_past():
    state = fire(hourly(), seen(hourly()), HOUR)
    for changed in (hourly(cron="30 * * * *"), hourly(zone="Asia/Kolkata")):
        taken_up = fire(changed, state, 1.75 * HOUR)
        assert story(fire(changed, taken_up, 2.5 * HOUR)) == [("01:00", "started"), ("02:30", "started")]


def test_a_clock_that_is_set_back_repeats_no_tick():
    state = fire(hourly(), fire(hourly(), seen(hourly()), HOUR), HOUR - 30)
    assert story(fire(hourly(), state, HOUR + 1)) == [("01:00", "started")]


def test_a_run_that_one_gateway_started_outweighs_the_refusal_of_another():
    claimed = ticks.advance("s", hourly(), seen(hourly()), HOUR, False)
    claim = claimed.claim
    started, refused = ticks.started(claim), ticks.refused(claim, Failure("not_found", "no such workflow"))
    for first, second in ((started, refused), (refused, started)):
        state = ticks.settle(ticks.settle(claimed, claim, first), claim, second)
        assert (state.recent, state.last_run, state.claim) == ((started,), claim.run, None)
