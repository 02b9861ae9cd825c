"""An envelope's events, encrypted under its run's data key. Pure.

Hashes are over the stored bytes, so destroying the key leaves the audit intact.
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
# They hold no value of the run's, and must outlive its key.
_PUBLIC = (e.Attested, e.SetAside, e.Seen, e.Erased, ledger_entries.Reused, ledger_entries.Undone)


class KeyGone(Malformed):
    def __init__(self) -> None:
        super().__init__("its run's data key is not there: the run has been erased")


def encrypt(key: bytes, data: bytes, context: str) -> bytes:
    """AES-256-GCM, as base64. `context` must be given again to decrypt, so the bytes cannot be moved elsewhere."""
    nonce = os.urandom(_NONCE_BYTES)
    return base64.b64encode(nonce + AESGCM(key).encrypt(nonce, data, context.encode()))


def decrypt(key: bytes, text: bytes, context: str) -> bytes | None:
    try:
        data = base64.b64decode(text)
        return AESGCM(key).decrypt(data[:_NONCE_BYTES], data[_NONCE_BYTES:], context.encode())
    except (InvalidTag, ValueError):
        return None


def is_public(events: Sequence[e.Event]) -> bool:
    return all(isinstance(event, _PUBLIC) for event in events)


def erasure_safe_copy(events: Sequence[e.Event]) -> tuple[e.Event, ...]:
    """What stays readable of a ledger entry: enough that its effect can never repeat, and none of its values."""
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
    """With its events in place. `offloaded` is its blob, if it has one."""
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
