"""Keeps every digit of a provider's numbers from 2^53 up, such as 64-bit ids, by giving them as text.

A run cannot hold them as numbers, because it hashes numbers as doubles.
"""

import json
import re
from contextlib import suppress
from decimal import Decimal

from interlock.contracts.errors import FieldPath
from interlock.contracts.json_schema import schemas
from interlock.contracts.values import INTEGER_LIMIT, Json

_LIMIT_DIGITS = len(str(INTEGER_LIMIT))
_LONG_NUMBER = re.compile(rf"-?[0-9]{{{_LIMIT_DIGITS},}}(\.[0-9]+)?")
_MANY_DIGITS = re.compile(b"[0-9]{%d}" % _LIMIT_DIGITS)
_MOST_VIOLATIONS_TRIED = 5


def parse_json(text: bytes) -> Json:
    """Parses JSON. Raises `ValueError` or `RecursionError`."""
    if not _MANY_DIGITS.search(text):
        return json.loads(text)
    return json.loads(text, parse_int=_integer, parse_float=_fraction)


def with_long_integers_as_text(value: Json) -> Json:
    """Does what `parse_json` does, for a value that a library has already parsed."""
    return parse_json(json.dumps(value).encode())


def refused_long_number(schema: Json, result: Json) -> FieldPath | None:
    """Returns the path of a long number that the schema refuses only because it is text, if there is one."""
    if not schema or not _LONG_NUMBER.search(json.dumps(result)):
        return None
    for path, _ in schemas.violations(schema, result)[:_MOST_VIOLATIONS_TRIED]:
        with suppress(LookupError):
            if all(path != other for other, _ in schemas.violations(schema, _with_long_number_at(result, path))):
                return path
    return None


def _integer(digits: str) -> int | str:
    return digits if _is_long(digits) else int(digits)


def _fraction(digits: str) -> float | str:
    number = float(digits)
    return digits if _is_long(digits) and Decimal(repr(number)) != Decimal(digits) else number


def _is_long(value: Json) -> bool:
    """Whether the value is the text of a number of 2^53 or more, written with no exponent."""
    if not isinstance(value, str) or len(value) < _LIMIT_DIGITS or not _LONG_NUMBER.fullmatch(value):
        return False
    return Decimal(value).copy_abs() >= INTEGER_LIMIT


def _with_long_number_at(value: Json, path: FieldPath) -> Json:
    """Returns the value with the long number at `path` as a number again. Raises `LookupError` if there is none."""
    if path and isinstance(value, dict | list):
        changed: Json = value.copy()
        changed[path[0]] = _with_long_number_at(changed[path[0]], path[1:])
        return changed
    if path or not _is_long(value):
        raise LookupError(path)
    return float(value)
