"""Finds the price of a model's tokens: the one in the settings, or else the one that genai-prices lists."""

from collections.abc import Callable
from contextlib import suppress
from importlib.util import find_spec
from typing import NamedTuple

from interlock.contracts.model_settings import ModelSource

MILLION = 1_000_000


class Tokens(NamedTuple):
    """The tokens of one call. `input` includes those that were read from the provider's cache or written to it."""

    input: int
    output: int
    cache_read: int = 0
    cache_write: int = 0
    cache_write_1h: int = 0
    """The part of `cache_write` that is kept for an hour, which costs more."""


# A function from a call's tokens to their cost in dollars.
Price = Callable[[Tokens], float]


def price_of(source: ModelSource) -> Price | None:
    """Returns the model's price, or None if neither the settings nor genai-prices has one."""
    if given := source.price:
        read, write = (given.input if rate is None else rate for rate in (given.cache_read, given.cache_write))

        def stated(tokens: Tokens) -> float:
            uncached = (tokens.input - tokens.cache_read - tokens.cache_write) * given.input
            cached = tokens.cache_read * read + tokens.cache_write * write
            return (uncached + cached + tokens.output * given.output) / MILLION

        return stated
    if find_spec("genai_prices") is None:
        return None
    from genai_prices import Usage, calc_price

    def listed(tokens: Tokens) -> float:
        usage = Usage(**{f"{kind}_tokens": count for kind, count in tokens._asdict().items()})
        return float(
            calc_price(usage, source.model, provider_id=source.provider.removesuffix("-responses")).total_price
        )

    with suppress(LookupError):
        listed(Tokens(1, 1))
        return listed
    return None


def highest_rates(price: Price) -> tuple[float, float]:
    """Returns the highest cost in dollars of one input token and of one output token.

    Some models charge more when the prompt is long, so the rates are those of a million-token prompt. Some write a
    prompt to their cache without being asked, and charge more for that.
    """
    prompt_alone = price(Tokens(MILLION, 0))
    dearest_prompt = max(prompt_alone, price(Tokens(MILLION, 0, cache_write=MILLION)))
    return dearest_prompt / MILLION, (price(Tokens(MILLION, MILLION)) - prompt_alone) / MILLION
