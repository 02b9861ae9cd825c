"""Defines how bytes, times, decimals and dictionary keys are stored as JSON, and how each is read back."""

import base64
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from typing import Any

import msgspec
from pydantic_core import SchemaValidator, ValidationError, core_schema, to_jsonable_python

from interlock.contracts import durations
from interlock.contracts.media import BINARY_PREFIX
from interlock.contracts.values import Json
from interlock.services.adapters.python.types import Config, Node, temporal_unit

NON_FINITE = ("Infinity", "-Infinity", "NaN")
# A float represents every decimal of up to this many significant digits without loss.
_EXACT_DIGITS = 15
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_BYTES_READERS = {
    "base64": SchemaValidator(core_schema.bytes_schema(), {"val_json_bytes": "base64"}),
    "hex": SchemaValidator(core_schema.bytes_schema(), {"val_json_bytes": "hex"}),
}


def bytes_text(data: bytes, config: Config) -> str:
    """Returns bytes as text.

    If the model's `ser_json_bytes` option names an encoding other than UTF-8, that encoding is used. Otherwise the
    bytes are decoded as UTF-8. Bytes that would not read back the same from UTF-8 text are written in base64, after
    `BINARY_PREFIX`.
    """
    if (encoding := config.get("ser_json_bytes", "utf8")) != "utf8":
        return str(to_jsonable_python(data, bytes_mode=encoding))
    with suppress(UnicodeDecodeError):
        text = data.decode()
        if "\x00" not in text and text_bytes(text, config) == data:
            return text
    return BINARY_PREFIX + base64.b64encode(data).decode()


def text_bytes(text: str, config: Config) -> bytes | None:
    """Reverses `bytes_text`. Returns None for text that is in none of the model's encodings."""
    if text.startswith(BINARY_PREFIX):
        with suppress(ValueError):
            return base64.b64decode(text.removeprefix(BINARY_PREFIX), validate=True)
    stored_as, given_as = config.get("ser_json_bytes", "utf8"), config.get("val_json_bytes", "utf8")
    if stored_as != "utf8" and (data := _decoded(text, stored_as)) is not None and bytes_text(data, config) == text:
        return data
    if given_as != "utf8" and (data := _decoded(text, given_as)) is not None:
        return data
    return text.encode() if "utf8" in (stored_as, given_as) else None


def _decoded(text: str, encoding: str) -> bytes | None:
    try:
        return bytes(_BYTES_READERS[encoding].validate_python(text))
    except ValidationError:
        return None


def read_temporal(written: Json, node: Node, config: Config) -> Any:
    """Reads a duration such as `1h30m`, or a time that a model's options store as a number. Otherwise returns None."""
    kind = node["type"]
    with suppress(ValueError, OverflowError):
        if kind == "timedelta" and isinstance(written, str):
            span = timedelta(seconds=durations.seconds(written.removeprefix("-")))
            return -span if written.startswith("-") else span
        if type(written) in (int, float) and (unit := temporal_unit(kind, config)):
            span = timedelta(**{unit: written})
            if kind == "timedelta":
                return span
            at = _EPOCH + span
            at = at.replace(tzinfo=None) if node.get("tz_constraint") == "naive" else at
            return at.time() if kind == "time" else at.date() if kind == "date" and not span.seconds else at
    return None


def may_have_lost_digits(number: float) -> bool:
    return len("".join(map(str, Decimal(repr(number)).as_tuple().digits)).strip("0")) > _EXACT_DIGITS


def set_order(item: Json) -> tuple[int, Any]:
    """A sort key that gives the members of a set the same order in every process."""
    if type(item) in (int, float):
        return 0, item
    return (1, item) if isinstance(item, str) else (2, msgspec.json.encode(item, order="sorted"))


def key_text(key: Json) -> str:
    """Returns a dictionary's key as text. A flat tuple is joined by commas, as in pydantic, if that is reversible."""
    if isinstance(key, list) and key and not any(isinstance(each, list | dict) for each in key):
        joined = ",".join(map(key_text, key))
        if joined.count(",") == len(key) - 1 and not joined.startswith("["):
            return joined
    return msgspec.json.encode(key, order="sorted").decode() if isinstance(key, list | dict | bool) else str(key)


def key_readings(text: str) -> Iterator[Json]:
    """Yields the values from which `key_text` may have made this text, likeliest first."""
    yield text
    if (parsed := _parsed(text)) != text:
        yield parsed
    yield text.split(",")
    yield [None if each == "None" else each for each in text.split(",")]
    yield [_parsed(each) for each in text.split(",")]


def _parsed(text: str) -> Json:
    try:
        return None if text == "None" else msgspec.json.decode(text)
    except msgspec.DecodeError:
        return text
