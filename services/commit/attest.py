"""Signs the attestation of each run that ends. Signing has its own queue, so it can run in a process with no tools."""

import os
import tempfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from interlock.contracts.errors import InterlockError
from interlock.contracts.events import AbandonRequested, Attested, Finished
from interlock.journal import attestation, catalog, export, fused_ends, routing
from interlock.journal.run.cache import RunCache
from interlock.journal.run.cached_run import CachedRun
from interlock.journal.stage import Outcome
from interlock.journal.storage import Conflict
from interlock.journal.store import Journal, OpenedRecord, Origin
from interlock.journal.subjects import Queue
from interlock.services.commit.abandoning import abandon
from interlock.services.commit.settled import SettledKeys


class Attest:
    """The part of the commit stage that signs attestations."""

    def __init__(
        self, journal: Journal, runs: RunCache, key_file: Path | None, settled: SettledKeys | None = None
    ) -> None:
        """With no `key_file`, it signs with a throwaway key, as in-memory journals do."""
        self._journal = journal
        self._runs = runs
        self._key_file = key_file
        self._settled = settled or SettledKeys()
        self._loaded: tuple[int | None, Ed25519PrivateKey] | None = None

    async def key(self) -> Ed25519PrivateKey:
        """The signing key. It is loaded again when its file is replaced, and announced before it signs anything."""
        file = self._key_file
        changed_at = None
        with suppress(OSError):
            changed_at = file.stat().st_mtime_ns if file else None
        if self._loaded is None or changed_at not in (None, self._loaded[0]):
            key = load_signing_key(file) if file else Ed25519PrivateKey.generate()
            await catalog.announce_key(
                self._journal, attestation.key_id(key.public_key()), attestation.public_pem(key.public_key())
            )
            self._loaded = changed_at, key
        return self._loaded[1]

    async def __call__(self, message: OpenedRecord, timer: bool) -> Outcome:
        finished = message.event
        if isinstance(finished, AbandonRequested):  # It comes to this queue because it needs no tool either.
            return await abandon(self._journal, self._runs, message)
        assert isinstance(finished, Finished)
        if not await self.sign(message, routing.GATEWAY) and finished.lease:
            await fused_ends.hand_over(self._journal, message.envelope.run, Attested, message.record.sequence)
        return Outcome()

    async def sign(self, message: OpenedRecord, queue: Queue | None = None) -> OpenedRecord | None:
        """Stores and returns the attestation that a `Finished` asks for, addressed to `queue`, unless there is one.

        It signs the run as far as it is cached. The append's compare-and-set proves that the cache was up to date.
        """
        finished, run, through = message.event, message.envelope.run, message.record.sequence
        assert isinstance(finished, Finished)
        while True:
            async with self._runs.hold(run, through, or_later=True) as cached:
                if finished.round in cached.state.inbox.attestations:
                    return None
                attested = Attested(
                    finished.round, attestation.sign(await self._claim(cached, finished), await self.key())
                )
                origin = Origin.of(message)
                if message.envelope.success and cached.position == message.record.sequence:
                    origin = origin._replace(follows=cached.position)
                with suppress(Conflict):
                    record = await self._journal.append("commit", queue, origin, [attested], cached.position, True)
                    stored = await self._journal.open(record)
                    if self._journal.storage.lanes_exclude:
                        cached.read(record, stored)
                    return stored
            through = 0

    async def _claim(self, cached: CachedRun, finished: Finished) -> attestation.Claim:
        state = cached.state
        assert state.halted is not None and state.inbox.checked is not None
        ledgers = await export.read_ledgers(self._journal, cached.references, self._settled.take(state))
        return attestation.Claim(
            run=state.run,
            workflow=state.inbox.checked.workflow,
            principal=state.principal,
            status=state.halted.status,
            error=finished.failure.code if finished.failure else None,
            ir=state.ir,
            earlier_irs=tuple(state.irs[:-1]),
            records=tuple(cached.links),
            ledgers={history: attestation.links(records) for history, records in ledgers.items()},
            blobs=tuple(cached.references.blobs),
        )


def load_signing_key(path: Path) -> Ed25519PrivateKey:
    """Loads the key, creating it if it is missing. Two processes that race to create it get the same key."""
    try:
        if not path.exists():
            _create(path, os.link)
        key = serialization.load_pem_private_key(path.read_bytes(), None)
    except (OSError, ValueError, TypeError, UnsupportedAlgorithm) as error:
        raise InterlockError("invalid_settings", f"cannot use the signing key {path}: {error}") from None
    if not isinstance(key, Ed25519PrivateKey):
        raise InterlockError("invalid_settings", f"the signing key {path} is not an Ed25519 key")
    return key


def rotate_signing_key(path: Path) -> Ed25519PrivateKey:
    """Replaces the private key. The old public key stays in the journal, so old attestations still verify."""
    load_signing_key(path)
    try:
        _create(path, os.replace)
    except OSError as error:
        raise InterlockError("invalid_settings", f"cannot replace the signing key {path}: {error}") from None
    return load_signing_key(path)


def _create(path: Path, place: Callable[[Path, Path], None]) -> None:
    pem = Ed25519PrivateKey.generate().private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent) as folder, suppress(FileExistsError):
        draft = Path(folder, "key")
        draft.touch(0o600)
        with draft.open("wb") as file:
            file.write(pem)
            file.flush()
            os.fsync(file.fileno())
        place(draft, path)
