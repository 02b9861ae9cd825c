"""Parses the `Retry-After` header."""

import re
from datetime import UTC
from email.utils import parsedate_to_datetime

# The wait is capped at a year, so that even a huge number in the header gives a timer that can be stored.
_LONGEST_S = 365 * 86400.0


def retry_after_s(header: str | None, now: float) -> float | None:
    """Returns the seconds to wait from `now`, or None if the header is neither a number nor a date."""
    text = (header or "").strip()
    if re.fullmatch(r"[0-9]+(\.[0-9]+)?", text):
        return min(float(text), _LONGEST_S)
    try:
        date = parsedate_to_datetime(text)
        # A date in HTTP's asctime format has no time zone, and means GMT.
        wait_s = date.replace(tzinfo=date.tzinfo or UTC).timestamp() - now
    except (ValueError, OverflowError):
        return None
    return min(max(0.0, wait_s), _LONGEST_S)
