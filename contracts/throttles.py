"""The pydantic model of an entry of `throttle` in the settings, and the limits that the entries set."""

import re
from collections.abc import Iterable, Iterator
from typing import Annotated, NamedTuple, Self

from pydantic import AfterValidator, BeforeValidator, Field, WithJsonSchema, model_validator

from interlock.contracts import durations
from interlock.contracts.cel import expressions
from interlock.contracts.cel.syntax import BUILT_IN_NAMES
from interlock.contracts.errors import InvalidValue, did_you_mean
from interlock.contracts.validation import Model

PER_VARIABLES = frozenset({"args", "principal", "workflow"})
_MAX_CALLS = 1_000_000_000
_UNITS = {
    **dict.fromkeys(("s", "sec", "second"), "1s"),
    **dict.fromkeys(("m", "min", "minute"), "1m"),
    **dict.fromkeys(("h", "hr", "hour"), "1h"),
    **dict.fromkeys(("d", "day"), "1d"),
    **dict.fromkeys(("w", "week"), "1w"),
}


def parse_rate(text: object) -> tuple[int, float]:
    """Returns the number of calls and the period in seconds of a rate such as `5/s` or `100/15m`."""
    hint = "write a whole number of calls and a period, such as 5/s, 600/m or 1/2s"
    if not (isinstance(text, str) and (match := re.fullmatch(r"([0-9]{1,20})\s*/\s*(\S.*)", text.strip()))):
        raise InvalidValue(f"{text!r} is not a rate", hint)
    try:
        calls, period_s = int(match[1]), durations.seconds(_UNITS.get(match[2], match[2]))
    except ValueError:
        raise InvalidValue(f"{match[2]!r} is not a period", hint) from None
    if not calls or not period_s:
        raise InvalidValue(f"the rate {text} has a zero in it", "to stop all calls, deny the capability in the policy")
    if calls > _MAX_CALLS:
        raise InvalidValue(f"the rate {text} is too large", f"write at most {_MAX_CALLS} calls")
    return calls, period_s


def _rate(text: object) -> str:
    parse_rate(text)
    return "".join(str(text).split())


def _pattern(pattern: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9_.*?\[\]!-]+", pattern):
        raise InvalidValue(f"{pattern!a} can match no capability", "write one name such as bank.pay, or bank.*")
    return pattern


def _per(source: str) -> str:
    if source.lstrip().startswith("${"):
        raise InvalidValue("per is an expression, not a template", "write it without ${...}, as in args.vendor")
    try:
        names = expressions.names_in(source) - BUILT_IN_NAMES
        if unknown := sorted(names - PER_VARIABLES):
            hint = did_you_mean(unknown[0], PER_VARIABLES) or f"for an argument, write args.{unknown[0]}"
            raise InvalidValue(f"per cannot read {unknown[0]!r}", hint)
        if not names:
            raise InvalidValue("per is the same for every call", "write an expression such as args.vendor")
        expressions.type_check(expressions.environment(PER_VARIABLES), source)
    except expressions.ExpressionError as error:
        raise InvalidValue(error.problem, error.hint) from None
    return source.strip()


class Throttle(Model):
    """A limit on calls to the capabilities that match a pattern, across all workers."""

    capability: Annotated[str, AfterValidator(_pattern)]
    """A capability's name, or a pattern such as `bank.*`. All that match share the limit."""
    rate: Annotated[str, BeforeValidator(_rate), WithJsonSchema({"type": "string", "examples": ["5/s"]})] | None = None
    """The most requests in any period of that length."""
    concurrency: int | None = Field(default=None, ge=1, le=10_000)
    """The most calls that may be running at once."""
    per: Annotated[str, AfterValidator(_per)] | None = None
    """An expression over `args`, `principal` and `workflow`. Each of its values has the limit to itself."""
    previews: bool = True
    """Whether a call of an effect's preview function counts against the rate."""

    @model_validator(mode="after")
    def _limits_something(self) -> Self:
        if self.rate is None and self.concurrency is None:
            raise InvalidValue(f"the throttle on {self.capability} limits nothing", "give it a rate or a concurrency")
        return self


class Limit(NamedTuple):
    """One throttle's rate, or its concurrency."""

    pattern: str
    per: str | None
    period_s: float
    """The rate's period. It is 0 for a limit on concurrency."""
    calls: int
    counts_previews: bool
    words: str
    """The limit as `show` and the metrics name it. It holds only text from the settings."""

    @property
    def identity(self) -> tuple[str, str, float]:
        """What is counted. The number of calls is left out, so that changing it keeps the count."""
        return self.pattern, self.per or "", self.period_s


def limits_of(throttles: Iterable[Throttle]) -> list[Limit]:
    """Returns the throttles' limits in the one order in which every call takes them, which rules out a deadlock.

    A call keeps what it has taken while it waits for the rest. So the narrowest limits come first, and a call that
    waits for its own vendor holds nothing that another vendor needs.
    """
    strictest: dict[tuple[str, str, float], Limit] = {}
    for limit in (limit for throttle in throttles for limit in _limits(throttle)):
        same = strictest.get(limit.identity, limit)
        counts_previews = same.counts_previews or limit.counts_previews
        strictest[limit.identity] = (limit if limit.calls < same.calls else same)._replace(
            counts_previews=counts_previews
        )
    return sorted(strictest.values(), key=_breadth)


def _limits(throttle: Throttle) -> Iterator[Limit]:
    pattern, per = throttle.capability, throttle.per
    each = f" per {' '.join(per.split())}" if per else ""
    if throttle.concurrency:
        yield Limit(pattern, per, 0.0, throttle.concurrency, False, f"{pattern} {throttle.concurrency} at a time{each}")
    if throttle.rate:
        calls, period_s = parse_rate(throttle.rate)
        yield Limit(pattern, per, period_s, calls, throttle.previews, f"{pattern} {throttle.rate}{each}")


def _breadth(limit: Limit) -> tuple[object, ...]:
    is_pattern = bool(re.search(r"[*?\[]", limit.pattern))
    return limit.per is None, is_pattern, -len(limit.pattern), bool(limit.period_s), -limit.period_s, limit.identity
