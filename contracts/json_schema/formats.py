"""Typed text: the decimals, times and durations that JSON holds as text, and the schemas that declare them."""

import re
from collections.abc import Callable
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from typing import NamedTuple

from pydantic import TypeAdapter

from interlock.contracts import durations
from interlock.contracts.values import Json

DECIMAL, DATE_TIME, DATE, TIME, DURATION = "decimal", "date-time", "date", "time", "duration"
# Beside a format, this says that the text may also be of no format, so only its value can tell.
PLAIN = "plain"
# Beside a format, this says that the value is still CEL's own timestamp or duration. It is text once it is stored.
NATIVE = "native"


class TimeOfDay(NamedTuple):
    since_midnight_utc: timedelta


Value = Decimal | datetime | TimeOfDay | timedelta

# The exponent is short, so that an exact sum cannot need more memory than its operands suggest.
_DECIMAL = re.compile(r"[+-]?(\d+(\.\d*)?|\.\d+)([eE][+-]?\d{1,4})?", re.ASCII)
_DAY, _CLOCK = r"\d{4}-\d\d-\d\d", r"\d\d:\d\d(:\d\d(\.\d+)?)?([Zz]|[+-]\d\d(:?\d\d(:\d\d)?)?)?"
_DATE, _TIME = re.compile(_DAY, re.ASCII), re.compile(_CLOCK, re.ASCII)
_DATE_TIME = re.compile(f"{_DAY}[Tt ]{_CLOCK}", re.ASCII)
_LEAP_SECOND = re.compile(r"(?<=\d\d:59:)60")
_ISO_DURATION = re.compile(r"[+-]?P[\d.,YMWDTHS]+", re.ASCII)
# Pydantic stores a timedelta, so it also reads one: a year is 365 days to it, and a month 30.
_TIMEDELTA = TypeAdapter(timedelta)
# The patterns that pydantic writes for a Decimal: that of 2.12, then the later ones for validation and serialization.
_PYDANTIC_DECIMAL = ("^(?!^[-+.]*$)[+-]?0*", r"(?:[0-9]+\.?[0-9]*|\.[0-9]+)", "|0E[+-][1-9][0-9]*")


def _matched(pattern: re.Pattern[str], text: str) -> str:
    if not pattern.fullmatch(text):
        raise ValueError
    return text


def _date_time(text: str) -> datetime:
    moment = datetime.fromisoformat(_LEAP_SECOND.sub("59", _matched(_DATE_TIME, text).upper()))
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)


def _date(text: str) -> datetime:
    return datetime.combine(date.fromisoformat(_matched(_DATE, text)), time(), UTC)


def _time(text: str) -> TimeOfDay:
    return TimeOfDay(_date_time(f"2000-01-01T{_matched(_TIME, text)}") - datetime(2000, 1, 1, tzinfo=UTC))


def _duration(text: str) -> timedelta:
    return _TIMEDELTA.validate_python(text) if _ISO_DURATION.fullmatch(text) else durations.signed(text)


# No text fits two of these.
_READERS: dict[str, Callable[[str], Value]] = {
    DECIMAL: lambda text: Decimal(_matched(_DECIMAL, text)),
    DATE_TIME: _date_time,
    DATE: _date,
    TIME: _time,
    DURATION: _duration,
}
FORMATS = frozenset(_READERS)
INSTANTS = frozenset({DATE, DATE_TIME})
EXAMPLES = {
    DECIMAL: "250.00",
    DATE_TIME: "2026-01-31T09:00:00Z",
    DATE: "2026-01-31",
    TIME: "09:00:00",
    DURATION: "72h",
}


def read(text: str, names: frozenset[str]) -> Value | None:
    """The value of the text in one of those formats, or None if it fits none of them."""
    for name in names & FORMATS:
        try:
            return _READERS[name](text)
        except (ValueError, OverflowError):
            continue
    return None


def fits(name: str, text: str) -> bool:
    return read(text, frozenset({name})) is not None


def comparable(names: frozenset[str]) -> frozenset[str]:
    """The formats that these can be compared with. A date is its midnight in UTC."""
    return names & FORMATS | (INSTANTS if names & INSTANTS else frozenset())


def write(value: Value) -> str:
    if isinstance(value, Decimal):
        return f"{value if value else value.copy_abs():f}"
    if isinstance(value, datetime):
        return value.astimezone(UTC).isoformat().replace("+00:00", "Z")
    if isinstance(value, TimeOfDay):
        return (datetime(2000, 1, 1) + value.since_midnight_utc).time().isoformat()
    return f"{Decimal(value // timedelta.resolution).scaleb(-6):f}".rstrip("0").rstrip(".") + "s"


def iso_duration(value: timedelta) -> str:
    """As a Python timedelta is stored."""
    return str(_TIMEDELTA.dump_python(value, mode="json"))


def declared_by(schema: dict[str, Json]) -> frozenset[str]:
    """The format that this one schema gives its text, leaving its subschemas aside."""
    if isinstance(name := schema.get("format"), str) and name in FORMATS:
        return frozenset({name})
    if isinstance(pattern := schema.get("pattern"), str) and any(sign in pattern for sign in _PYDANTIC_DECIMAL):
        return frozenset({DECIMAL})
    # Pydantic may describe a Decimal argument as it describes `float | str`.
    options = schema.get("anyOf")
    takes_text = isinstance(options, list) and {"type": "string"} in options
    if takes_text and any(isinstance(each, dict) and each.get("type") == "number" for each in options or ()):
        return frozenset({DECIMAL, PLAIN})
    return frozenset()
