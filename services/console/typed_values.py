"""Reads what a person typed into one input. Each function raises `Unreadable`, with words to show beside the input."""

import json
import re
from decimal import Decimal

from interlock.contracts import documents
from interlock.contracts.errors import InterlockError
from interlock.contracts.values import INTEGER_LIMIT, Json
from interlock.services.authoring.rows import cells

_AMBIGUOUS = re.compile(r"([-+]?[1-9]\d{0,2})[,.](\d{3})", re.ASCII)


class Unreadable(Exception):
    """Raised when text is not a value of its input's kind, or could be either of two values."""


def lines(text: str) -> str:
    """Returns text with the line ends that were typed. A browser posts each as CR LF."""
    return text.replace("\r\n", "\n")


def _exact(text: str) -> Decimal:
    if found := _AMBIGUOUS.fullmatch(text):
        small = (
            f"{found[1]}.{found[2]}".rstrip("0").rstrip(".") if found[2].endswith("0") else f"{found[1]}.{found[2]}0"
        )
        raise Unreadable(f"{text} could mean {found[1]}{found[2]} or {small}; write one of those")
    try:
        return Decimal(cells.number_text(text, True, "it"))
    except InterlockError:
        raise Unreadable("write a number, such as 1250, with no unit or sign of currency") from None


def _storable(value: Decimal) -> Decimal:
    if abs(value) >= INTEGER_LIMIT:
        raise Unreadable("this number is too large")
    return value


def integer(text: str) -> int:
    """Reads a whole number. `1,250` can only be 1250, but `12.000` could be 12 or 12000."""
    if (found := _AMBIGUOUS.fullmatch(text)) and int(found[2]):
        text = found[1] + found[2]
    if (value := _storable(_exact(text))) != int(value):
        raise Unreadable("write a whole number")
    return int(value)


def number(text: str) -> int | float:
    value = _storable(_exact(text))
    if Decimal(repr(float(value))) != value:
        raise Unreadable("this number has too many digits to be kept exactly")
    return int(value) if value == int(value) else float(value)


def decimal(text: str) -> str:
    """Reads a decimal, and keeps the places that were typed."""
    return f"{_exact(text):f}"


def json_value(text: str) -> Json:
    try:
        json.loads(text)
        # The text is parsed again by the command line's reader, which refuses a repeated key.
        return documents.load_value(text, "invalid_input")
    except (ValueError, RecursionError) as error:
        raise Unreadable(f"this is not JSON, in which text needs double quotes: {error}") from None
    except InterlockError as error:
        raise Unreadable(error.message) from None
