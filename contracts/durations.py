"""Parses durations such as `90s` and `1h30m`, and writes instants in RFC 3339."""

import re
from datetime import UTC, datetime, timedelta
from fractions import Fraction

from interlock.contracts.errors import InvalidValue

_UNITS_S = {"w": 604_800.0, "d": 86_400.0, "h": 3600.0, "m": 60.0, "s": 1.0, "ms": 0.001}
_PART = r"(\d+(?:\.\d+)?) ?(ms|[wdhms]) ?"
_UNITS_US = {unit: Fraction(round(length_s * 1e6)) for unit, length_s in _UNITS_S.items()} | {
    "us": Fraction(1),
    "ns": Fraction(1, 1000),
}
_MAX_CHARS = 200
_CEL_PART = r"(\d{1,20}(?:\.\d{0,20})?|\.\d{1,20}) ?([mun]s|[wdhms]) ?"
LONGEST_S = 100 * 365 * 86_400


def seconds(text: object) -> float:
    """Parses a duration in a spec or in settings, or raises ValueError. A bare number is refused: it has no unit."""
    if not isinstance(text, str) or not re.fullmatch(f"(?:{_PART})+", text, re.ASCII):
        raise InvalidValue(f"{text!r} is not a duration", "write it with a unit, such as 500ms, 90s, 1h30m or 3d")
    total = sum(float(amount) * _UNITS_S[unit] for amount, unit in re.findall(_PART, text))
    if total > LONGEST_S:
        raise ValueError(f"{text!r} is longer than 100 years")
    return total


def signed(text: str) -> timedelta:
    """Parses a duration in a run's data, or raises ValueError.

    The duration may have a sign, and may use either a spec's units or CEL's.
    """
    if len(text) > _MAX_CHARS or not re.fullmatch(f"[+-]?(?:{_CEL_PART})+", text, re.ASCII):
        raise ValueError("this is not a duration")
    total_us = int(sum(Fraction(amount) * _UNITS_US[unit] for amount, unit in re.findall(_CEL_PART, text)))
    return timedelta(microseconds=-total_us if text.startswith("-") else total_us)


def instant_text(at: float) -> str:
    return datetime.fromtimestamp(at, UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")
