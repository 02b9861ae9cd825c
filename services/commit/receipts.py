"""Turns what an effect or a look-up returned into a receipt that can be stored. No receipt is ever refused."""

from typing import NamedTuple

from interlock.contracts.errors import InterlockError
from interlock.contracts.values import MAX_DEPTH, Json, coerce_storable, require_storable, storable_text, why_unstorable
from interlock.services.adapters.adapter import UnstorableReceipt


class Receipt(NamedTuple):
    """What an effect returned, in a form that can be stored."""

    value: Json
    inexact: str | None = None
    """Why the receipt could not be stored exactly. If set, `value` is the nearest form, and a person must accept it."""


def receipt_of(result: Json | UnstorableReceipt) -> Receipt:
    if isinstance(result, UnstorableReceipt):
        return Receipt(coerce_storable(result.nearest), storable_text(str(result)))
    try:
        require_storable(result := _long_integers_as_text(result), "tool_error", "receipt")
    except InterlockError as error:
        return Receipt(coerce_storable(result), error.message)
    return Receipt(result)


def _long_integers_as_text(value: Json, depth: int = MAX_DEPTH) -> Json:
    """Turns integers that are too long to store into text.

    Providers often use 64-bit ids. As text they lose no digit, so no person has to review the receipt.
    """
    if isinstance(value, dict) and depth:
        return {key: _long_integers_as_text(child, depth - 1) for key, child in value.items()}
    if isinstance(value, list) and depth:
        return [_long_integers_as_text(child, depth - 1) for child in value]
    return str(value) if isinstance(value, int) and why_unstorable(value) else value
