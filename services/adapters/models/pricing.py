"""Finds the price of a model's tokens: the one in the settings, or else the one that genai-prices lists."""

from collections.abc import Callable
from contextlib import suppress
from importlib.util import find_spec

from interlock.contracts.settings import ModelSource

MILLION = 1_000_000

# A function from the numbers of input and output tokens to their cost in dollars.
Price = Callable[[int, int], float]


def price_of(source: ModelSource) -> Price | None:
    """Returns the model's price, or None if neither the settings nor genai-prices has one."""
    if given := source.price:
        return lambda input_tokens, output_tokens: (input_tokens * given.input + output_tokens * given.output) / MILLION
    if find_spec("genai_prices") is None:
        return None
    from genai_prices import Usage, calc_price

    def listed(input_tokens: int, output_tokens: int) -> float:
        usage = Usage(input_tokens=input_tokens, output_tokens=output_tokens)
        return float(calc_price(usage, source.model, provider_id=source.provider).total_price)

    with suppress(LookupError):
        listed(1, 1)
        return listed
    return None


def highest_rates(price: Price) -> tuple[float, float]:
    """Returns the highest cost in dollars of one input token and of one output token.

    Some models charge more when the prompt is long, so the rates are those of a million-token prompt.
    """
    prompt_alone = price(MILLION, 0)
    return prompt_alone / MILLION, (price(MILLION, MILLION) - prompt_alone) / MILLION
