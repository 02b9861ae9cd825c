"""Checks cron expressions and time zones, and finds an expression's next tick."""

from collections.abc import Iterator
from datetime import UTC, datetime
from zoneinfo import ZoneInfo, available_timezones

from cronsim import CronSim, CronSimError

from interlock.contracts.errors import InvalidValue, did_you_mean

_SHORTHANDS = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}
_HINT = (
    "write minute (0-59), hour (0-23), day of the month (1-31), month (1-12) and day of the week (0-7 or MON-SUN), "
    'as in "30 2 * * MON-FRI"'
)


def require_expression(written: str) -> str:
    """Returns a cron expression with single spaces and no shorthand. Raises `InvalidValue` if it is wrong."""
    expression = _SHORTHANDS.get(written.strip().lower(), " ".join(written.split()))
    try:
        first = next(CronSim(expression, datetime.fromtimestamp(0, UTC)), None)
    except (CronSimError, ValueError) as error:
        hint = "write * instead of ?" if "?" in expression else _HINT
        raise InvalidValue(f"{written!r:.80} is not a cron expression: {str(error).lower():.80}", hint) from None
    if first is None:
        raise InvalidValue(f"{written!r:.80} matches no day", _HINT)
    return expression


def require_zone(name: str) -> str:
    """Returns the name of a time zone, or raises `InvalidValue`."""
    if name == "localtime":
        raise InvalidValue("'localtime' may be another zone on each machine", "write a name such as Europe/Berlin")
    try:
        ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        zones = available_timezones()
        wanted = name.lower().replace(" ", "_")
        same = sorted(zone for zone in zones if wanted in (zone.lower(), zone.lower().rpartition("/")[2]))
        hint = f"did you mean {same[0]!r}?" if same else did_you_mean(name, zones)
        raise InvalidValue(
            f"there is no time zone {name!r:.80}", hint or "write a name such as Europe/Berlin"
        ) from None
    return name


def tick_after(expression: str, zone: str, at: float) -> float | None:
    """Returns the first tick after the time `at`, or None if there is none in 50 years. Times are in epoch seconds.

    Ticks up to `at` are passed over here because cronsim, started in an hour that the clocks repeat, returns times from
    the first pass through that hour.
    """
    return next((tick for tick in _ticks(expression, zone, int(at)) if tick > at), None)


def _ticks(expression: str, zone: str, start: int) -> Iterator[float]:
    """Yields the ticks from the minute that holds `start`.

    cronsim allows for clock changes only in an expression of five fields, so the seconds are matched separately.
    """
    *second, minute, hour, day, month, weekday = expression.split()
    before = datetime.fromtimestamp(start - start % 60 - 1, ZoneInfo(zone))
    for matched in CronSim(f"{minute} {hour} {day} {month} {weekday}", before):
        begins = matched.timestamp()
        seconds = CronSim(f"{second[0] if second else 0} * * * * *", datetime.fromtimestamp(begins - 1, UTC))
        while (tick := next(seconds).timestamp()) < begins + 60:
            yield tick
