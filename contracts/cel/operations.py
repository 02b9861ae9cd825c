"""Comparisons and arithmetic on decimals, times and durations that are held as strings.

If no operand turns out to be such a string, each operation gives the same result as CEL's. Errors never quote a value,
since it may be secret.
"""

import decimal
import operator
import re
import threading
from collections.abc import Iterable
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from functools import reduce
from typing import Any, NamedTuple

from interlock.contracts.cel.notes import Operation, TextType
from interlock.contracts.cel.sizes import weight_of
from interlock.contracts.json_schema import formats
from interlock.contracts.json_schema.formats import DECIMAL, DURATION, INSTANTS, TimeOfDay
from interlock.contracts.sized_cache import SizedCache
from interlock.contracts.values import INTEGER_LIMIT

MAX_PLACES = 38
PARSED_WEIGHT = 8_000_000
"""The weight of the searched lists that are kept in parsed form."""
# Turning a decimal into a fraction takes time that grows with the square of its digits.
_MAX_MINOR_DIGITS = 1000
_EXACT = decimal.Context(prec=100_000, traps=[decimal.Inexact, decimal.InvalidOperation, decimal.Overflow])
_ORDERINGS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
_ON_DECIMALS = {"+": _EXACT.add, "-": _EXACT.subtract, "*": _EXACT.multiply}
_ON_TIMES = {
    ("+", datetime, timedelta): operator.add,
    ("+", timedelta, datetime): operator.add,
    ("+", timedelta, timedelta): operator.add,
    ("-", datetime, timedelta): operator.sub,
    ("-", datetime, datetime): operator.sub,
    ("-", timedelta, timedelta): operator.sub,
}
_WORDS = {
    Decimal: "a decimal",
    datetime: "a time",
    TimeOfDay: "a time of day",
    timedelta: "a duration",
    str: "plain text",
    bool: "true or false",
    list: "a list",
    dict: "a mapping",
    type(None): "null",
}
_DATES = frozenset({formats.DATE})
_HALF_UP = decimal.Context(prec=100_000, rounding=decimal.ROUND_HALF_UP)
_YEAR_OR_MONTH = re.compile(r"\d{4}(-\d\d)?", re.ASCII)


class Operand(NamedTuple):
    """A value, with the description of which of its strings are decimals or times."""

    value: Any
    type: TextType

    def parts(self) -> list["Operand"]:
        """A list's items, or a mapping's keys."""
        if not isinstance(self.value, list | dict):
            raise TypeError("a list is needed here")
        inner = self.type.part() if isinstance(self.value, list) else TextType()
        return [Operand(each, inner) for each in self.value]


class _Parsed(threading.local):
    def __init__(self) -> None:
        self.lists: SizedCache[object, tuple[dict[Any, str], list[str]]] = SizedCache(PARSED_WEIGHT)


_PARSED = _Parsed()


def apply(operation: Operation, values: list[Any]) -> Any:
    """Performs the operation on `values`, and returns a storable result."""
    operands = [Operand(*pair) for pair in zip(values, operation.operands, strict=True)]
    try:
        return _storable(_result(operation.name, operands))
    except decimal.DecimalException:
        raise ValueError("the exact result has too many digits, or is not a number") from None
    except TypeError:
        if not operation.or_as_text:
            raise
        return _storable(_result(operation.name, [Operand(each, TextType()) for each in values]))


def _result(name: str, operands: list[Operand]) -> Any:
    match name, operands:
        case (("==" | "!="), [first, second]):
            return equal(first, second) == (name == "==")
        case (("<" | "<=" | ">" | ">="), _):
            return _ORDERINGS[name](*_sort_keys(operands))
        case "in", [item, container]:
            return _contains(_candidates(container, item), item)
        case (("+" | "-" | "*"), [first, second]):
            return _arithmetic(name, first, second)
        case (("-" | "abs"), [only]):
            return _signed(name, only)
        case "sum", [items]:
            return _sum(items.parts()) if items.value != [] else _zero(items.type.part())
        case (("least" | "greatest"), _):
            options = operands[0].parts() if len(operands) == 1 and isinstance(operands[0].value, list) else operands
            if not options:
                raise ValueError(f"math.{name}() was given an empty list")
            keys = _sort_keys(options)
            return options[keys.index(min(keys) if name == "least" else max(keys))].value
        case "sort", [items]:
            return _sorted_by([each.value for each in items.parts()], items.parts())
        case "sorted_keys", [mapping]:
            return _sorted_by(sorted(mapping.value), [Operand(key, mapping.type) for key in sorted(mapping.value)])
        case "sortBy", [pairs]:
            return _sorted_by([item for _, item in pairs.value], [Operand(key, pairs.type) for key, _ in pairs.value])
        case "distinct", [items]:
            return _distinct(items.parts())
    raise ValueError(f"{name} is not an operation on decimals or times")


def is_number(value: object) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)


def _formats(operands: Iterable[Operand]) -> frozenset[str]:
    return formats.comparable(frozenset(name for each in operands for name in each.type.formats))


def _read(operand: Operand, names: frozenset[str]) -> Any:
    """Parses a number into a Decimal, and a string that fits one of the formats into its value.

    Any other value is returned unchanged.
    """
    value = operand.value
    if is_number(value):
        # `repr` gives the shortest spelling, which is what the JSON held: 0.1 becomes exactly one tenth.
        return Decimal(repr(value))
    found = formats.read(value, names) if isinstance(value, str) else None
    return value if found is None else found


def read_for(operand: Operand, other: TextType) -> Any:
    """Parses a value as `equal` does when it compares the value with one of the type `other`."""
    return _read(operand, formats.comparable(frozenset(operand.type.formats + other.formats)))


def _require_valid(operand: Operand, read: Any) -> None:
    if isinstance(read, str) and operand.type.is_certain:
        raise ValueError(f"text that should be a {' or a '.join(operand.type.formats)} is not one")


def _kinds(values: Iterable[Any]) -> str:
    return " and ".join(dict.fromkeys(_WORDS.get(type(each), "another kind of value") for each in values))


def _sort_keys(operands: list[Operand]) -> list[Any]:
    names = _formats(operands)
    keys = [_read(each, names) for each in operands]
    if any(isinstance(key, datetime) for key in keys):
        keys = [key if each.type.is_certain else _start_of(key) for each, key in zip(operands, keys, strict=True)]
    for operand, key in zip(operands, keys, strict=True):
        _require_valid(operand, key)
    if len(set(map(type, keys))) > 1 or any(isinstance(key, list | dict | None) for key in keys):
        raise TypeError(f"{_kinds(keys)} cannot be compared")
    return keys


def _start_of(value: Any) -> Any:
    """Converts a year or a month, such as '2026-02', to its first instant. Any other value is returned unchanged."""
    if isinstance(value, str) and _YEAR_OR_MONTH.fullmatch(value):
        return formats.read(f"{value}-01-01"[:10], INSTANTS) or value
    return value


def _sorted_by(items: list[Any], by: list[Operand]) -> list[Any]:
    return [item for _, item in sorted(zip(_sort_keys(by), items, strict=True), key=operator.itemgetter(0))]


def equal(first: Operand, second: Operand) -> bool:
    """Whether two values are equal. Raises at the first pair of parts that cannot be compared."""
    left, right = first.value, second.value
    if isinstance(left, list) and isinstance(right, list):
        return len(left) == len(right) and all(map(equal, first.parts(), second.parts()))
    if isinstance(left, dict) and isinstance(right, dict):
        return left.keys() == right.keys() and all(
            equal(Operand(left[key], first.type.part(key)), Operand(right[key], second.type.part(key)))
            for key in sorted(left, key=str)
        )
    if type(left) is type(right) and left == right:
        return True
    # Null and the empty string mean a missing value, which equals no other value.
    if left in (None, "") or right in (None, ""):
        return False
    names = _formats((first, second))
    left, right = _read(first, names), _read(second, names)
    _require_valid(first, left)
    _require_valid(second, right)
    if type(left) is type(right):
        return bool(left == right)
    if any(each.type.is_certain and isinstance(each.value, str) for each in (first, second)):
        raise TypeError(f"{_kinds((left, right))} cannot be compared")
    return False


def _contains(options: list[Operand], item: Operand) -> bool:
    """Whether `item` is among `options`. As with CEL's `||`, one match outweighs an option that cannot be compared."""
    failure = None
    for option in options:
        try:
            if equal(item, option):
                return True
        except (TypeError, ValueError) as error:
            failure = error
    if failure:
        raise failure
    return False


def _candidates(container: Operand, item: Operand) -> list[Operand]:
    """Returns enough of the container's parts for `_contains` to give the answer that it would give for them all.

    A macro may search one list of texts thousands of times, so its texts are parsed once. What can matter is a text
    that equals the item, and one text of each kind, since whether two values can be compared depends on their kinds.
    """
    texts = container.value
    if not isinstance(texts, list) or set(map(type, texts)) != {str}:
        return container.parts()
    inner = container.type.part()
    names = _formats((item, Operand(None, inner)))
    if (parsed := _PARSED.lists.get(key := (names, *texts))) is None:
        parsed = _PARSED.lists.put(key, _parsed(texts, names), weight_of(texts))
    by_value, of_each_kind = parsed
    same = None if isinstance(item.value, list | dict) else by_value.get(_read(item, names))
    return [Operand(text, inner) for text in (same, *of_each_kind) if text is not None]


def _parsed(texts: list[str], names: frozenset[str]) -> tuple[dict[Any, str], list[str]]:
    """Returns a text for each value, and the last text of each kind, in the list's order."""
    values = [(_read(Operand(text, TextType()), names), text) for text in texts]
    last = {type(value): at for at, (value, text) in enumerate(values) if text}
    return dict(values), [texts[at] for at in sorted(last.values())]


def _identity(operand: Operand) -> Any:
    """A hashable key for `distinct`. Equal values of one type have the same key."""
    value = operand.value
    if isinstance(value, list):
        return list, tuple(map(_identity, operand.parts()))
    if isinstance(value, dict):
        return dict, frozenset((key, _identity(Operand(value[key], operand.type.part(key)))) for key in value)
    read = _read(operand, _formats([operand]))
    if value != "":
        _require_valid(operand, read)
    return type(read), read


def _distinct(items: list[Operand]) -> list[Any]:
    first: dict[Any, Any] = {}
    for item in items:
        first.setdefault(_identity(item), item.value)
    return list(first.values())


def _arithmetic(symbol: str, first: Operand, second: Operand) -> Any:
    names = _formats((first, second))
    names |= {DURATION} if names & INSTANTS else set()
    left, right = _read(first, names), _read(second, names)
    if isinstance(left, Decimal) and isinstance(right, Decimal):
        return _like([first, second], _ON_DECIMALS[symbol](left, right))
    if on_times := _ON_TIMES.get((symbol, type(left), type(right))):
        result = on_times(left, right)
        is_date = any(isinstance(each.value, str) and formats.read(each.value, _DATES) for each in (first, second))
        is_days = any(isinstance(each, timedelta) and not each % timedelta(days=1) for each in (left, right))
        return result.date().isoformat() if is_date and is_days else result
    if symbol == "+" and isinstance(left, list) and isinstance(right, list):
        return left + right
    if not (isinstance(left, str) and isinstance(right, str)):
        _require_valid(first, left)
        _require_valid(second, right)
    # `+` concatenates two strings. If both strings are known to be decimals or times, `+` raises instead.
    are_texts = isinstance(first.value, str) and isinstance(second.value, str)
    if symbol == "+" and are_texts and not (first.type.is_certain and second.type.is_certain):
        return first.value + second.value
    raise TypeError(f"'{symbol}' cannot join {_kinds((left, right))}")


def _like(operands: list[Operand], result: Decimal) -> Decimal | int | float:
    """Converts `result` back to an int or a float if every operand was a number. Otherwise it stays a Decimal."""
    if not all(is_number(each.value) for each in operands):
        return result
    if any(isinstance(each.value, float) for each in operands):
        return float(result)
    if result.copy_abs() >= 2**63:
        raise OverflowError("integer overflow")
    return int(result)


def _signed(name: str, operand: Operand) -> Any:
    value = _read(operand, _formats([operand]))
    _require_valid(operand, value)
    if isinstance(value, Decimal):
        return _like([operand], value.copy_abs() if name == "abs" else value.copy_negate())
    if isinstance(value, timedelta):
        return abs(value) if name == "abs" else -value
    raise TypeError(f"{_kinds([value])} has no sign")


def _zero(item: TextType) -> Any:
    """The sum of an empty list whose items would have this type."""
    if item.is_certain and DECIMAL in item.formats:
        return Decimal(0)
    return timedelta() if item.is_certain and DURATION in item.formats else 0


def _sum(items: list[Operand]) -> Any:
    names = _formats(items)
    values = [_read(each, names) for each in items]
    if all(isinstance(value, Decimal) for value in values):
        return _like(items, reduce(_EXACT.add, values, Decimal(0)))
    if all(isinstance(value, timedelta) for value in values):
        return sum(values, timedelta())
    raise TypeError(f"sum() takes numbers and decimals, or durations, and was given {_kinds(values)}")


def _storable(value: Any) -> Any:
    """Writes the decimals and times in a result as strings, because CEL cannot take them back from Python."""
    if isinstance(value, dict):
        return {key: _storable(child) for key, child in value.items()}
    if isinstance(value, list):
        return [_storable(item) for item in value]
    return formats.write(value) if isinstance(value, Decimal | datetime | timedelta) else value


def _require_places(places: int) -> None:
    if not 0 <= places <= MAX_PLACES:
        raise ValueError(f"the number of places must be from 0 to {MAX_PLACES}")


def _amount(function: str, amount: str | float, places: int) -> Decimal:
    _require_places(places)
    value = _read(Operand(amount, TextType()), frozenset({DECIMAL}))
    if not isinstance(value, Decimal) or not value.is_finite():
        raise ValueError(f"{function}() takes a decimal, such as '19.99'")
    return value


def to_minor(amount: str | float, places: int) -> int:
    """Converts an amount to a whole number of minor units, such as cents. Raises if the amount would need rounding."""
    value = _amount("to_minor", amount, places)
    if isinstance(amount, str) and len(amount) > _MAX_MINOR_DIGITS:
        raise ValueError(f"to_minor() takes an amount of at most {_MAX_MINOR_DIGITS:,} characters")
    numerator, denominator = value.as_integer_ratio()
    units, remainder = divmod(numerator * 10**places, denominator)
    if remainder:
        raise ValueError(f"to_minor() was given an amount with more than {places} decimal places")
    if abs(units) >= INTEGER_LIMIT:
        raise OverflowError("to_minor() would give an integer of 2^53 or more")
    return int(units)


def from_minor(units: int, places: int) -> str:
    """Converts a whole number of minor units to a decimal with `places` places."""
    _require_places(places)
    return formats.write(_EXACT.scaleb(Decimal(units), -places))


def round_decimal(amount: str | float, places: int) -> str:
    """Rounds an amount to a decimal with `places` places. A half is rounded away from zero."""
    value = _amount("round_decimal", amount, places)
    try:
        return formats.write(_HALF_UP.quantize(value, Decimal(1).scaleb(-places)))
    except decimal.DecimalException:
        raise ValueError("round_decimal() would give too many digits") from None


def _converted(function: str, names: frozenset[str], value: Any) -> Any:
    if isinstance(value, str) and (value := formats.read(value, names)) is None:
        raise ValueError(f"{function}() cannot read this text; it takes, for example, {formats.EXAMPLES[max(names)]}")
    return value


def to_timestamp(value: str | int | datetime) -> Any:
    """A version of CEL's `timestamp()` that accepts more spellings of a time."""
    return datetime.fromtimestamp(value, UTC) if isinstance(value, int) else _converted("timestamp", INSTANTS, value)


def to_duration(value: str | timedelta) -> Any:
    """A version of CEL's `duration()` that accepts more spellings of a duration."""
    return _converted("duration", frozenset({DURATION}), value)
