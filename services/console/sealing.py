"""Random tokens, and the digests and encryption that the console derives from them."""

import base64
import hashlib
import hmac
import secrets

from cryptography.fernet import Fernet, InvalidToken


def new_token() -> str:
    return secrets.token_urlsafe(32)


def _digest(text: str) -> bytes:
    return hashlib.sha256(text.encode(errors="replace")).digest()


def secrets_match(given: str, expected: str) -> bool:
    """Compares two secrets in constant time, whatever their lengths. Nothing matches an empty secret."""
    return hmac.compare_digest(_digest(given), _digest(expected)) and bool(expected)


def derive(secret: str, purpose: str) -> str:
    """Returns 64 hex digits that reveal neither the secret nor what it gives for any other purpose."""
    return hmac.new(_digest(secret), _digest(purpose), "sha256").hexdigest()


def _cipher(secret: str, purpose: str) -> Fernet:
    return Fernet(base64.urlsafe_b64encode(bytes.fromhex(derive(secret, f"seal {purpose}"))))


def seal(secret: str, purpose: str, data: bytes) -> str:
    """Encrypts and signs data. The result needs no quotes in a cookie."""
    return _cipher(secret, purpose).encrypt(data).decode().rstrip("=")


def unseal(secret: str, purpose: str, sealed: str, ttl_s: int | None = None) -> bytes | None:
    """Returns what was sealed, or None if it was changed, is older than `ttl_s`, or had another secret or purpose."""
    try:
        return _cipher(secret, purpose).decrypt((sealed + "=" * (-len(sealed) % 4)).encode(errors="replace"), ttl_s)
    except InvalidToken:
        return None
