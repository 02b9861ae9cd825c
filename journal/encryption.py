"""Encrypts and decrypts an envelope's events with its run's data key. This module does no I/O.

A record's hash covers the encrypted bytes, so a run can still be audited after its key is destroyed.
"""

import base64
import os
from collections.abc import Sequence

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from msgspec.structs import replace

from interlock.contracts import envelopes, ledger_entries
from interlock.contracts import events as e
from interlock.contracts.envelopes import Envelope, Malformed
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
    nonce = os.urandom(_NONCE_BYTES)
    return base64.b64encode(nonce + AESGCM(key).encrypt(nonce, data, context.encode()))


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

    If the key is gone, a ledger envelope keeps its erasure-safe events, and any other encrypted envelope raises
    `KeyGone`.
    """
    payload = envelope.sealed.encode() if envelope.sealed else offloaded
    if payload is None:
        return envelope
    if envelope.key:
        if key is None and envelope.events:
            return envelope
        if key is None:
            raise KeyGone
        payload = decrypt(key, payload, f"{envelope.run}/{envelope.writer}")
        if payload is None:
            raise Malformed("it cannot be decrypted with its run's key")
    return replace(envelope, events=envelopes.decode_events(payload))
