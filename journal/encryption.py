"""Encrypts and decrypts an envelope's events with its run's data key. This module does no I/O.

A record's hash covers the encrypted bytes, so a run can still be audited after its key is destroyed.
"""

import base64
import hmac
import os
from collections.abc import Sequence

import msgspec
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from msgspec.structs import replace

from interlock.contracts import envelopes, ledger_entries
from interlock.contracts import events as e
from interlock.contracts.envelopes import Envelope, Malformed, Shared
from interlock.contracts.errors import Failure

_NONCE_BYTES = 12
# These events are not encrypted. They hold none of the run's values, and must stay readable after the run is erased.
_PUBLIC = (e.Attested, e.SetAside, e.Seen, e.Erased, ledger_entries.Reused, ledger_entries.Undone)


class KeyGone(Malformed):
    """Raised when a record cannot be read or written because its run's data key has been destroyed."""

    def __init__(self) -> None:
        super().__init__("its run's data key is not there: the run has been erased")


def encrypt(key: bytes, data: bytes, context: str) -> bytes:
    """Encrypts with AES-256-GCM, and returns base64.

    Decrypting needs the same `context`, so the ciphertext cannot be copied into another record.
    """
    return _encrypt(key, os.urandom(_NONCE_BYTES), data, context)


def encrypt_repeatably(key: bytes, data: bytes, context: str) -> bytes:
    """Like `encrypt`, but equal inputs give equal results, so the ciphertext reveals which values of a run are equal.

    The nonce is a keyed hash of the data and the context, so different inputs get different nonces.
    """
    nonce_key = hmac.digest(key, b"interlock nonce\n" + context.encode(), "sha256")
    return _encrypt(key, hmac.digest(nonce_key, data, "sha256")[:_NONCE_BYTES], data, context)


def _encrypt(key: bytes, nonce: bytes, data: bytes, context: str) -> bytes:
    return base64.b64encode(nonce + AESGCM(key).encrypt(nonce, data, context.encode()))


def record_context(run: str, writer: str, shared: tuple[Shared, ...]) -> str:
    """Returns the context of a record's events. It covers `shared`, so that no value can be swapped or left out."""
    return f"{run}/{writer}/{msgspec.json.encode(shared).decode()}" if shared else f"{run}/{writer}"


def decrypt(key: bytes, text: bytes, context: str) -> bytes | None:
    """Reverses `encrypt`. Returns None if the key or the context is wrong, or the text was changed."""
    try:
        data = base64.b64decode(text)
        return AESGCM(key).decrypt(data[:_NONCE_BYTES], data[_NONCE_BYTES:], context.encode())
    except (InvalidTag, ValueError):
        return None


def is_public(events: Sequence[e.Event]) -> bool:
    """Whether all of the events are stored without encryption."""
    return all(isinstance(event, _PUBLIC) for event in events)


def erasure_safe_copy(events: Sequence[e.Event]) -> tuple[e.Event, ...]:
    """Returns copies of the ledger entries among `events`, without the run's values.

    The copies are stored unencrypted, so that an effect cannot repeat even after its run is erased.
    """
    kept: list[e.Event] = []
    for event in events:
        match event:
            case ledger_entries.Started():
                kept.append(replace(event, args={}, preview=None, grants=()))
            case ledger_entries.Applied():
                kept.append(replace(event, receipt=None, erased=True, inexact=None))
            case ledger_entries.FoundNotApplied() | ledger_entries.Closed():
                failure = event.failure and Failure(event.failure.code, "the reason has been erased", "commit")
                kept.append(replace(event, failure=failure))
    return tuple(kept)


def unpacked(envelope: Envelope, offloaded: bytes | None, key: bytes | None) -> Envelope:
    """Returns the envelope with its events decrypted and decoded. `offloaded` is the content of its blob, if any.

    If the key is gone, a ledger envelope keeps its erasure-safe events, which share no values, and any other encrypted
    envelope raises `KeyGone`.
    """
    payload = envelope.sealed.encode() if envelope.sealed else offloaded
    if payload is None:
        if envelope.key and envelope.shared:
            raise Malformed("it shares encrypted values, but its events are not encrypted")
        return envelope
    if envelope.key:
        # Public events are offloaded in the clear, as a long run's attestation is. Base64 never starts with `[`.
        if payload.startswith(b"[") and is_public(events := envelopes.decode_events(payload)):
            return replace(envelope, events=events, shared=())
        if key is None and envelope.events:
            return replace(envelope, shared=())
        if key is None:
            raise KeyGone
        payload = decrypt(key, payload, record_context(envelope.run, envelope.writer, envelope.shared))
        if payload is None:
            raise Malformed("it cannot be decrypted with its run's key")
    return replace(envelope, events=envelopes.decode_events(payload))
