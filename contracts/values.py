"""Defines the values that a run may hold: JSON that storage, hashing and CEL all leave unchanged."""

import hashlib
import math
import re
from typing import Any, TypeAlias

import msgspec
import rfc8785

from interlock.contracts.errors import ErrorCode, FieldPath, InterlockError, path_text

Json: TypeAlias = Any

MAX_DEPTH = 64
MAX_VALUE_BYTES = 16 * 1024 * 1024
# RFC 8785 hashes numbers as doubles, which hold integers exactly only below this.
INTEGER_LIMIT = 2**53
# CEL cuts a string at NUL, and UTF-8 has no form for a lone surrogate.
_UNSTORABLE = re.compile("[\x00\ud800-\udfff]")
_DIGITS_TO_ZERO, _LONG_NUMBER = bytes.maketrans(b"123456789", b"0" * 9), b"0" * len(str(INTEGER_LIMIT))
_SORTED = msgspec.json.Encoder(order="sorted")
_TEXT, _EXACT = frozenset({str}), frozenset({str, bool, type(None)})
INTEGER_TOO_LARGE = "is an integer of 2^53 or more"


def why_unstorable(value: object) -> str | None:
    """Why a scalar cannot be stored, or None."""
    if isinstance(value, str):
        unstorable = "\x00" in value if value.isascii() else _UNSTORABLE.search(value)
        return "holds a NUL character or a lone surrogate" if unstorable else None
    if isinstance(value, int):
        return f"{INTEGER_TOO_LARGE}; pass it as text" if abs(value) >= INTEGER_LIMIT else None
    if isinstance(value, float):
        return None if math.isfinite(value) else "is not a finite number"
    return None if value is None else f"is a {type(value).__name__}, which is not JSON"


def require_storable(value: object, code: ErrorCode, name: str) -> None:
    """Raises `code`, naming the path under `name`, unless the value can be stored exactly."""
    if _is_plainly_storable(value):
        return
    found = _first_unstorable(value, 0)
    if found is None and len(msgspec.json.encode(value)) > MAX_VALUE_BYTES:
        found = (), f"is larger than {MAX_VALUE_BYTES // 2**20} MB"
    if found:
        path, reason = found
        where = path_text((name, *(path[:3] if len(path) > MAX_DEPTH else path)))
        raise InterlockError(code, f"{where} {reason}", path=where)


def require_room(value: Json, code: ErrorCode, name: str) -> None:
    """Does `require_storable` for a value that is made of storable parts, and so can only be too large or too deep."""
    text = msgspec.json.encode(value)
    if len(text) > MAX_VALUE_BYTES or text.count(b"{") + text.count(b"[") > MAX_DEPTH:
        require_storable(value, code, name)


def _is_plainly_storable(value: object) -> bool:
    """A fast test that spares most values the full walk. False means only that the walk is needed.

    A value that is unchanged by encoding and decoding holds only JSON types. Its size, depth, NULs and long numbers can
    then be read from the encoded bytes.
    """
    try:
        text = msgspec.json.encode(value)
    except (TypeError, ValueError, OverflowError, RecursionError, msgspec.EncodeError):
        return False
    if len(text) > MAX_VALUE_BYTES or text.count(b"{") + text.count(b"[") > MAX_DEPTH or b"\\u0000" in text:
        return False
    return _LONG_NUMBER not in text.translate(_DIGITS_TO_ZERO) and msgspec.json.decode(text) == value


def _first_unstorable(value: object, depth: int) -> tuple[FieldPath, str] | None:
    if depth > MAX_DEPTH:
        return (), f"is nested more than {MAX_DEPTH} deep"
    if isinstance(value, dict):
        for key, child in value.items():
            if not isinstance(key, str) or why_unstorable(key):
                return (), "has a key that is not plain text"
            if found := _first_unstorable(child, depth + 1):
                return (key, *found[0]), found[1]
    elif isinstance(value, list):
        for index, child in enumerate(value):
            if found := _first_unstorable(child, depth + 1):
                return (index, *found[0]), found[1]
    elif reason := why_unstorable(value):
        return (), reason
    return None


def storable_text(text: str, limit: int = 2000) -> str:
    """Shortens a message from outside, and replaces the characters that the journal cannot store."""
    return _UNSTORABLE.sub("\ufffd", text if len(text) <= limit else text[:limit] + "...")


def coerce_storable(value: object, depth: int = 0) -> Json:
    """Makes a value storable by turning each unstorable part into text.

    Use it for a receipt, which cannot be refused because its effect has already been applied.
    """
    if isinstance(value, dict | list) and depth >= MAX_DEPTH:
        return "..."
    if isinstance(value, dict):
        return {coerce_storable(str(key)): coerce_storable(child, depth + 1) for key, child in value.items()}
    if isinstance(value, list):
        return [coerce_storable(child, depth + 1) for child in value]
    return storable_text(str(value), MAX_VALUE_BYTES) if why_unstorable(value) else value


def digest(data: bytes) -> str:
    return "sha256:" + hashlib.sha256(data).hexdigest()


def text_digest(text: str) -> str:
    """Hashes the text, ignoring the style of line ending and any leading or trailing white space."""
    return digest("\n".join(text.splitlines()).strip().encode())


def canonical_digest(value: Json) -> str:
    """A hash that anyone can recompute: SHA-256 of the RFC 8785 form."""
    # With no float and only ASCII, that form is compact JSON with sorted keys, which msgspec writes many times faster.
    if _has_only_exact_scalars(value) and (text := _SORTED.encode(value)).isascii():
        return digest(text)
    return digest(rfc8785.dumps(value))


def _has_only_exact_scalars(value: Json) -> bool:
    """Whether the value holds only text, booleans, nulls and storable integers, in lists and mappings."""
    if (kind := type(value)) is int:
        return bool(abs(value) < INTEGER_LIMIT)
    if kind is dict:
        return _TEXT.issuperset(map(type, value)) and all(map(_has_only_exact_scalars, value.values()))
    return all(map(_has_only_exact_scalars, value)) if kind is list else kind in _EXACT
