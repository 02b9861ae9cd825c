"""Reads the filters of `runs`: labels, a time and an error code."""

import json
import unicodedata
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from datetime import UTC, datetime
from typing import get_args

from interlock.contracts import durations, errors
from interlock.contracts.errors import InterlockError, did_you_mean
from interlock.contracts.values import Json

_ERROR_CODES = [
    code
    for codes in (errors.StepErrorCode, errors.RunErrorCode, errors.DiagnosticCode, errors.RequestErrorCode)
    for code in get_args(codes)
] + list(get_args(errors.JournalErrorCode))


def parse_labels(written: Iterable[str]) -> dict[str, list[str]]:
    """Reads labels that are written as `NAME=VALUE`. A name may come more than once."""
    labels: dict[str, list[str]] = {}
    for each in written:
        name, equals, value = each.partition("=")
        if not (name.strip() and equals):
            raise InterlockError(
                "invalid_request", f"{each!r:.80} is not a label; write NAME=VALUE, as in invoice=4711"
            )
        labels.setdefault(name.strip(), []).append(value)
    return labels


def label_pairs(labels: Mapping[str, Json]) -> Iterator[tuple[str, str]]:
    """Yields (name, text) for each value that a search can match, with single values before the items of lists.

    A run's labels and a search both pass through here, so the number 4711 matches the text "4711". Space around a text
    does not count. Nulls and mappings match nothing.
    """
    for name, value in sorted(labels.items(), key=lambda label: isinstance(label[1], list)):
        for item in _scalars(value):
            if isinstance(item, str):
                yield name, unicodedata.normalize("NFC", item.strip())
            else:
                yield name, json.dumps(int(item) if isinstance(item, float) and item.is_integer() else item)


def _scalars(value: Json) -> Iterator[str | float]:
    if isinstance(value, list):
        for item in value:
            yield from _scalars(item)
    elif isinstance(value, str | int | float):
        yield value


def parse_since(written: str, now: float) -> float:
    """Reads a duration before `now`, a date or a time, and returns epoch seconds. Without an offset, a time is UTC."""
    with suppress(ValueError):
        return now - durations.seconds(written.strip())
    with suppress(ValueError, OverflowError):
        moment = datetime.fromisoformat(written.strip().upper().removesuffix(" UTC"))
        return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()
    forms = "a duration such as 2h or 3d, a date such as 2026-03-01, or a time such as 2026-03-01T14:00+01:00"
    raise InterlockError("invalid_request", f"since cannot be {written!r:.80}; write {forms}", path="since")


def require_error_code(code: str) -> None:
    """Refuses a code that no run can have, since a misspelt one would look like a list with no failures."""
    if code not in _ERROR_CODES:
        hint = did_you_mean(code, _ERROR_CODES) or "`runs --status failed` shows the codes of failed runs"
        raise InterlockError("invalid_request", f"there is no error code {code!r:.80}; {hint}", path="error")
