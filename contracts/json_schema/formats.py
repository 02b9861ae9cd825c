"""Reads and writes typed text: the decimals, times and durations that JSON holds as strings."""

import re
from collections.abc import Callable
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from typing import NamedTuple

from pydantic import TypeAdapter

from interlock.contracts import durations
from interlock.contracts.values import Json

DECIMAL, DATE_TIME, DATE, TIME, DURATION = "decimal", "date-time", "date", "time", "duration"
# In a set of formats, this means that the string may also be ordinary text. Only its value at run time shows which it
# is.
PLAIN = "plain"
# In a set of formats, this means that the value is still a CEL timestamp or duration. Storing the value makes it a
# string.
NATIVE = "native"


class TimeOfDay(NamedTuple):
    """The value of a string with the format `time`."""

    since_midnight_utc: timedelta


Value = Decimal | datetime | TimeOfDay | timedelta

# The exponent has at most four digits, so that a short string cannot make an exact sum use a lot of memory.
_DECIMAL = re.compile(r"[+-]?(\d+(\.\d*)?|\.\d+)([eE][+-]?\d{1,4})?", re.ASCII)
_DAY, _CLOCK = r"\d{4}-\d\d-\d\d", r"\d\d:\d\d(:\d\d(\.\d+)?)?([Zz]|[+-]\d\d(:?\d\d(:\d\d)?)?)?"
_DATE, _TIME = re.compile(_DAY, re.ASCII), re.compile(_CLOCK, re.ASCII)
_DATE_TIME = re.compile(f"{_DAY}[Tt ]{_CLOCK}", re.ASCII)
_LEAP_SECOND = re.compile(r"(?<=\d\d:59:)60")
_ISO_DURATION = re.compile(r"[+-]?P[\d.,YMWDTHS]+", re.ASCII)
# Pydantic serializes the timedeltas that tools return, so pydantic is also used to parse them. It counts a year as 365
# days, a month as 30.
_TIMEDELTA = TypeAdapter(timedelta)
# Fragments of the `pattern` in pydantic's schema for a Decimal. The first is from pydantic 2.12. The others are from
# later versions, for validation and for serialization.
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


# No string fits more than one of these formats, so the order in which they are tried does not matter.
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
    """Parses `text` in one of the formats in `names`. Returns None if it fits none of them."""
    for name in names & FORMATS:
        try:
            return _READERS[name](text)
        except (ValueError, OverflowError):
            continue
    return None


def fits(name: str, text: str) -> bool:
    return read(text, frozenset({name})) is not None


def comparable(names: frozenset[str]) -> frozenset[str]:
    """The formats that can be compared with those in `names`. A date compares with a time as its midnight in UTC."""
    return names & FORMATS | (INSTANTS if names & INSTANTS else frozenset())


def write(value: Value) -> str:
    """The string that stores a decimal, a time or a duration."""
    if isinstance(value, Decimal):
        return f"{value if value else value.copy_abs():f}"
    if isinstance(value, datetime):
        return value.astimezone(UTC).isoformat().replace("+00:00", "Z")
    if isinstance(value, TimeOfDay):
        return (datetime(2000, 1, 1) + value.since_midnight_utc).time().isoformat()
    return f"{Decimal(value // timedelta.resolution).scaleb(-6):f}".rstrip("0").rstrip(".") + "s"


def iso_duration(value: timedelta) -> str:
    """Writes a duration in ISO 8601, the form in which a tool's timedelta is stored."""
    return str(_TIMEDELTA.dump_python(value, mode="json"))


def declared_by(schema: dict[str, Json]) -> frozenset[str]:
    """The formats that this schema declares for a string, ignoring its subschemas."""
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
