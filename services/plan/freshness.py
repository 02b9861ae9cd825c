"""Evaluates a spec's `fresh`, which says until when a value may be acted on."""

from datetime import datetime

from interlock.contracts.cel import expressions
from interlock.contracts.errors import InterlockError
from interlock.contracts.events import Expiry
from interlock.contracts.ir import Fresh
from interlock.contracts.values import Json


def expiry(fresh: Fresh, scope: expressions.Scope, name: str, now: float) -> Expiry:
    """Returns when the value goes stale. Raises `invalid_input` if it is stale already."""
    until = _instant(expressions.evaluate(fresh.as_of, scope), name) + fresh.max_age_s
    if now > until:
        raise InterlockError("invalid_input", f"{name} is stale: it is older than {fresh.max_age_s:g}s", path=name)
    return until, name


def _instant(value: Json, name: str) -> float:
    # Epoch milliseconds would read as a time far in the future, and so be fresh for ever.
    if isinstance(value, int | float) and not isinstance(value, bool) and value < 1e11:
        return float(value)
    try:
        moment = datetime.fromisoformat(value)
    except (TypeError, ValueError):
        moment = None
    if moment is None or moment.tzinfo is None:
        message = f"the as_of of {name} must be a time with a zone (2026-01-31T09:00:00Z), or seconds since 1970"
        raise InterlockError("invalid_input", message, path=name)
    return moment.timestamp()
