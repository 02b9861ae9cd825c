"""Attestation: commit's own pool, apart from tool code."""

import os
import tempfile
from contextlib import suppress
from pathlib import Path

from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from interlock.contracts.errors import InterlockError
from interlock.contracts.events import Attested, Finished
from interlock.contracts.values import canonical_digest
from interlock.journal import attestation, export
from interlock.journal.fold import fold
from interlock.journal.stage import Outcome
from interlock.journal.state import RunState
from interlock.journal.store import Journal, Message


class Attest:
    def __init__(self, journal: Journal, key: Ed25519PrivateKey) -> None:
        self._journal = journal
        self._key = key

    async def __call__(self, message: Message, timer: bool) -> Outcome:
        finished, state = message.event, RunState(message.envelope.run)
        assert isinstance(finished, Finished)
        covered = await export.gather(self._journal, state.run)
        for each in covered.messages():
            fold(state, each)
        if finished.round in state.inbox.attestations:
            return Outcome()
        assert state.halted is not None and state.inbox.checked is not None
        claim = attestation.Claim(
            run=state.run,
            workflow=state.inbox.checked.workflow,
            principal=state.principal,
            status=state.halted.status,
            error=finished.failure.code if finished.failure else None,
            ir=state.ir,
            output=canonical_digest(state.halted.output),
            records=attestation.links(covered.records),
            ledgers={history: attestation.links(records) for history, records in covered.ledgers.items()},
            blobs=tuple(covered.blobs),
        )
        return Outcome([Attested(finished.round, attestation.sign(claim, self._key))])


def load_signing_key(path: Path) -> Ed25519PrivateKey:
    """Creates it if there is none. Of two processes that do so at once, both end up with the same key."""
    try:
        if not path.exists():
            _create(path)
        key = serialization.load_pem_private_key(path.read_bytes(), None)
    except (OSError, ValueError, TypeError, UnsupportedAlgorithm) as error:
        raise InterlockError("invalid_settings", f"cannot use the signing key {path}: {error}") from None
    if not isinstance(key, Ed25519PrivateKey):
        raise InterlockError("invalid_settings", f"the signing key {path} is not an Ed25519 key")
    return key


def _create(path: Path) -> None:
    pem = Ed25519PrivateKey.generate().private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.NamedTemporaryFile(dir=path.parent) as draft, suppress(FileExistsError):
        draft.write(pem)
        draft.flush()
        os.fsync(draft.fileno())
        os.link(draft.name, path)
