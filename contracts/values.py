"""The values a run may hold: JSON that survives storage, hashing and CEL unchanged."""

import hashlib
import math
import re
from typing import Any, TypeAlias

import msgspec
import rfc8785

from interlock.contracts.errors import FieldPath, InterlockError, path_text

Json: TypeAlias = Any

MAX_DEPTH = 64
MAX_VALUE_BYTES = 16 * 1024 * 1024
# RFC 8785 hashes numbers as doubles, which hold integers exactly only below this.
INTEGER_LIMIT = 2**53
# CEL cuts a string at NUL, and UTF-8 has no form for a lone surrogate.
_UNSTORABLE = re.compile("[\x00\ud800-\udfff]")


def flaw(value: object) -> str | None:
    """Why a scalar cannot be stored, or None."""
    if isinstance(value, str):
        return "holds a NUL character or a lone surrogate" if _UNSTORABLE.search(value) else None
    if isinstance(value, int):
        return "is an integer of 2^53 or more; pass it as text" if abs(value) >= INTEGER_LIMIT else None
    if isinstance(value, float):
        return None if math.isfinite(value) else "is not a finite number"
    return None if value is None else f"is a {type(value).__name__}, which is not JSON"


def admit(value: object, code: str, name: str) -> None:
    """Raises `code`, naming the path under `name`, unless the value can be stored exactly."""

    def refuse(path: FieldPath, reason: str) -> InterlockError:
        return InterlockError(code, f"{path_text(path)} {reason}", path=path_text(path))

    def visit(item: object, path: FieldPath) -> None:
        if len(path) > MAX_DEPTH + 1:
            raise refuse(path[:4], f"is nested more than {MAX_DEPTH} deep")
        if isinstance(item, dict):
            for key, child in item.items():
                if not isinstance(key, str) or flaw(key):
                    raise refuse(path, "has a key that is not plain text")
                visit(child, (*path, key))
        elif isinstance(item, list):
            for index, child in enumerate(item):
                visit(child, (*path, index))
        elif reason := flaw(item):
            raise refuse(path, reason)

    visit(value, (name,))
    if len(msgspec.json.encode(value)) > MAX_VALUE_BYTES:
        raise refuse((name,), f"is larger than {MAX_VALUE_BYTES // 2**20} MB")


def storable_text(text: str, limit: int = 2000) -> str:
    """A message from outside, made safe to journal."""
    return _UNSTORABLE.sub("\ufffd", text if len(text) <= limit else text[:limit] + "...")


def salvage(value: object, depth: int = 0) -> Json:
    """The nearest storable value: whatever `admit` would refuse becomes text. For receipts, which cannot be refused."""
    if isinstance(value, dict | list) and depth >= MAX_DEPTH:
        return "..."
    if isinstance(value, dict):
        return {salvage(str(key)): salvage(child, depth + 1) for key, child in value.items()}
    if isinstance(value, list):
        return [salvage(child, depth + 1) for child in value]
    return storable_text(str(value), MAX_VALUE_BYTES) if flaw(value) else value


def digest(data: bytes) -> str:
    return "sha256:" + hashlib.sha256(data).hexdigest()


def text_digest(text: str) -> str:
    """The same however its lines end."""
    return digest("\n".join(text.splitlines()).strip().encode())


def canonical_digest(value: Json) -> str:
    """A hash that anyone can recompute: SHA-256 of the RFC 8785 form."""
    return digest(rfc8785.dumps(value))
