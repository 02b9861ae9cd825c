"""What a model's tokens cost: the operator's price, else the one that genai-prices ships with."""

from collections.abc import Callable
from contextlib import suppress
from importlib.util import find_spec

from interlock.contracts.settings import ModelSource

MILLION = 1_000_000

# Dollars for so many input and output tokens.
Price = Callable[[int, int], float]


def price_of(source: ModelSource) -> Price | None:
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
    """Per input and output token. Some models cost more with a long prompt, so this asks about a very long one."""
    prompt_alone = price(MILLION, 0)
    return prompt_alone / MILLION, (price(MILLION, MILLION) - prompt_alone) / MILLION
