"""An attestation: an in-toto statement about a run's records, signed with Ed25519 in a DSSE envelope."""

import base64
import hashlib
import re
from collections.abc import Iterable, Sequence

import msgspec
from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey
from msgspec import Struct

from interlock.contracts.errors import InterlockError
from interlock.contracts.values import Json
from interlock.journal.storage import Record

PAYLOAD_TYPE = "application/vnd.in-toto+json"
STATEMENT_TYPE = "https://in-toto.io/Statement/v1"
PREDICATE_TYPE = "urn:interlock:run:v1"

# Identifies one record in an attestation, by the record's sequence number and hash.
Link = tuple[int, str]


class Claim(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """What an attestation says about a run: the predicate of the in-toto statement.

    A claim holds hashes and none of the run's values, so it can be shown to anyone.
    """

    run: str
    workflow: str | None
    principal: str
    status: str
    error: str | None
    ir: str | None
    earlier_irs: tuple[str, ...] = ()
    """The IRs that the run had before it was upgraded to `ir`, oldest first."""
    records: tuple[Link, ...]
    ledgers: dict[str, tuple[Link, ...]]
    blobs: tuple[str, ...]


class _Statement(Struct):
    predicateType: str
    predicate: Claim


def links(records: Iterable[Record]) -> tuple[Link, ...]:
    return tuple((record.sequence, record.hash) for record in records)


def key_id(key: Ed25519PublicKey) -> str:
    """Returns a short fingerprint of a public key."""
    return hashlib.sha256(key.public_bytes_raw()).hexdigest()[:16]


def public_pem(key: Ed25519PublicKey) -> str:
    return key.public_bytes(serialization.Encoding.PEM, serialization.PublicFormat.SubjectPublicKeyInfo).decode()


def read_public_keys(text: str) -> list[Ed25519PublicKey]:
    """Parses the Ed25519 public keys in a text that holds one or more PEM blocks."""
    return [_public_key(pem) for pem in re.findall(r"-----BEGIN .*?-----END [A-Z ]+-----", text, re.DOTALL) or [text]]


def _public_key(pem: str) -> Ed25519PublicKey:
    try:
        key = serialization.load_pem_public_key(pem.encode())
    except (ValueError, UnsupportedAlgorithm):
        key = None
    if not isinstance(key, Ed25519PublicKey):
        raise InterlockError("invalid_request", "the key is not an Ed25519 public key in PEM form")
    return key


def _signed_bytes(payload: bytes) -> bytes:
    """Returns the bytes that the signature covers, in DSSE's pre-authentication encoding."""
    return b"DSSEv1 %d %b %d %b" % (len(PAYLOAD_TYPE), PAYLOAD_TYPE.encode(), len(payload), payload)


def sign(claim: Claim, key: Ed25519PrivateKey) -> dict[str, Json]:
    """Returns a DSSE envelope that holds the claim and its signature."""
    listing = "".join(f"{record_hash}\n" for _, record_hash in claim.records).encode()
    subject = {"name": claim.run, "digest": {"sha256": hashlib.sha256(listing).hexdigest()}}
    payload = msgspec.json.encode(
        {"_type": STATEMENT_TYPE, "subject": [subject], "predicateType": PREDICATE_TYPE, "predicate": claim}
    )
    signature = base64.b64encode(key.sign(_signed_bytes(payload))).decode()
    return {
        "payloadType": PAYLOAD_TYPE,
        "payload": base64.b64encode(payload).decode(),
        "signatures": [{"keyid": key_id(key.public_key()), "sig": signature}],
    }


def claim_in(envelope: dict[str, Json]) -> Claim | None:
    """Returns a DSSE envelope's claim without checking the signature, or None if the claim cannot be read."""
    try:
        return msgspec.json.decode(base64.b64decode(envelope["payload"]), type=_Statement).predicate
    except (KeyError, TypeError, ValueError):
        return None


def verify(envelope: dict[str, Json], keys: Sequence[Ed25519PublicKey]) -> tuple[Claim, str] | None:
    """Returns the claim and the id of the key that signed it, or None if none of these keys did."""
    for key in keys:
        try:
            payload = base64.b64decode(envelope["payload"], validate=True)
            [signature] = envelope["signatures"]
            key.verify(base64.b64decode(signature["sig"], validate=True), _signed_bytes(payload))
            statement = msgspec.json.decode(payload, type=_Statement)
        except (InvalidSignature, KeyError, TypeError, ValueError):
            continue
        if (envelope.get("payloadType"), statement.predicateType) == (PAYLOAD_TYPE, PREDICATE_TYPE):
            return statement.predicate, key_id(key)
    return None
