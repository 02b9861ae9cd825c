"""`Journal`, which writes events to storage as envelopes and reads them back.

It encrypts events, moves large events and shared values to blobs, finds out whether an unanswered write was stored, and
waits for stale replicas.
"""

import asyncio
import secrets
import time
from collections.abc import Sequence
from contextlib import suppress
from itertools import count
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from interlock.contracts import envelopes
from interlock.contracts.envelopes import FORMAT_VERSION, SHARING_FORMAT_VERSION, Envelope, Malformed, NewerFormat
from interlock.contracts.errors import InterlockError, Unavailable
from interlock.contracts.events import Command, Event, Report, Submitted
from interlock.contracts.ir import IR, IR_VERSION
from interlock.contracts.program import Program
from interlock.contracts.values import digest
from interlock.journal import encryption, routing, subjects
from interlock.journal.data_keys import DataKeys
from interlock.journal.lru import LruCache
from interlock.journal.shared_values import SharedValues
from interlock.journal.sharing import SHARED_BYTES
from interlock.journal.storage import BlobGone, Blobs, Clock, Conflict, Queues, Record, Storage, Tables
from interlock.journal.subjects import Address, Queue

# An envelope larger than this has its events moved to a blob. The limit is well below NATS's default maximum of 1 MB,
# because the server closes the connection if a message and its headers together exceed that maximum.
INLINE_BYTES = 256 * 1024
_APPEND_TRIES = 3
_STALE_READ_TRIES = 50


class OpenedRecord(NamedTuple):
    """A record and its decoded envelope, with the events decrypted and fetched from their blob if necessary."""

    record: Record
    envelope: Envelope

    @property
    def event(self) -> Event:
        """The envelope's last event, which is the one that the receiving stage acts on."""
        return self.envelope.events[-1]


class Origin(NamedTuple):
    """The fields of a new envelope that come from the record that caused it, or from its place in the run."""

    run: str
    ir: str | None = None
    trace: str | None = None
    causes: tuple[str, ...] = ()
    key: str | None = None
    alone: bool = False
    follows: int = 0
    success: envelopes.Success | None = None

    @staticmethod
    def of(message: OpenedRecord) -> "Origin":
        envelope = message.envelope
        return Origin(envelope.run, envelope.ir, envelope.trace, (message.record.hash,), envelope.key)


def require_genuine(record: Record, envelope: Envelope) -> None:
    """Raises `Malformed` unless the sender may write these events, and subject and envelope name the same run."""
    sender = subjects.sender_of(record.subject)
    if not envelope.events or not all(routing.may_write(sender, event) for event in envelope.events):
        raise Malformed(f"it holds no event, or one that {sender} may not write")
    if record.subject.startswith("interlock.journal.") and envelope.run != subjects.run_of(record.subject):
        raise Malformed("its envelope names another run than its subject does")


class Journal:
    """Appends and reads the records of runs and ledgers, on any storage backend."""

    def __init__(self, storage: Storage, clock: Clock = time.time, master_key: str | None = None) -> None:
        self.storage = storage
        self.backend: Storage = getattr(storage, "backend", storage)
        """The backend itself. In a migrated journal, `storage` wraps it."""
        self.queues: Queues = storage
        self.blobs: Blobs = storage
        self.tables: Tables = storage
        self.data_keys = DataKeys(storage, master_key)
        self.now = clock
        self._writer, self._appends = secrets.token_urlsafe(9), count()
        self._stored_blobs: LruCache[str, bool] = LruCache(4096)
        self._programs: LruCache[str, Program] = LruCache(256)
        self._shared = SharedValues(self.put_blob, self.get_blob)

    def history(self, run: str) -> str:
        """Returns the subject prefix that all of a run's records share."""
        return subjects.run_history(run, self.storage.shards)

    def shares_values(self, run: str) -> bool:
        """Whether any record of the run that this journal has lately written or read has a shared value."""
        return run in self._shared.runs

    async def append(
        self,
        sender: str,
        queue: Queue | None,
        origin: Origin,
        events: Sequence[Event],
        expect: int | None = None,
        whole_run: bool = False,
    ) -> Record:
        """Stores events as one record of a run, addressed to `queue`.

        With `expect`, raises `Conflict` unless `expect` is the sequence of the sender's last record in the run. With
        `whole_run` too, it must be the sequence of the run's last record from any sender.
        """
        address = subjects.run_address(origin.run, self.storage.shards, sender, queue, whole_run)
        return await self.append_at(address, origin, events, expect)

    async def hand_off(self, sender: str, origin: Origin, events: Sequence[Event]) -> None:
        """Stores events as one or more records, each addressed to the stage that must act on it."""
        for queue, batch in routing.hand_offs(events):
            await self.append(sender, queue, origin, batch)

    async def append_at(self, address: Address, origin: Origin, events: Sequence[Event], expect: int | None) -> Record:
        """Stores events as one record at an address.

        It returns only if the record was certainly stored, and raises `Conflict` only if it certainly was not.
        """
        data = await self._encode(origin, events, address.queue is not None)
        unanswered = 0
        while True:
            try:
                return Record(await self.storage.append(address, data, expect), address.subject, data)
            except BlobGone:
                self._stored_blobs, self._shared = LruCache(4096), SharedValues(self.put_blob, self.get_blob)
                data = await self._encode(origin, events, address.queue is not None)
            except Unavailable:
                unanswered += 1
                if unanswered == _APPEND_TRIES:
                    raise
                await asyncio.sleep(0.05 * unanswered)
            except Conflict:
                # An earlier try that got no answer may have stored this record. The `writer` token makes the record's
                # bytes unique, so they can be searched for.
                later = await self.read_fresh(address.history, expect or 0) if unanswered else []
                if own := next((record for record in later if record.data == data), None):
                    return own
                raise

    async def _encode(self, origin: Origin, events: Sequence[Event], is_queued: bool) -> bytes:
        """Returns a new envelope as bytes. Events are encrypted if the run has a key, and offloaded if large."""
        envelope = Envelope(
            v=FORMAT_VERSION,
            run=origin.run,
            at=round(self.now(), 3),
            writer=f"{self._writer}{next(self._appends):x}",
            # Only a stage that handles the record needs the IR and the trace.
            ir=origin.ir if is_queued else None,
            trace=origin.trace if is_queued else None,
            causes=origin.causes,
            alone=origin.alone,
            follows=origin.follows,
            success=origin.success,
            events=tuple(events),
            key=origin.key,
        )
        key = None
        if origin.key and not encryption.is_public(events) and (key := await self.data_keys.get(origin.key)) is None:
            # A receipt that arrives after its run was erased must still reach the ledger, without its values.
            if not (kept := encryption.erasure_safe_copy(events)):
                raise encryption.KeyGone
            return msgspec.json.encode(replace(envelope, events=kept))
        data = None
        if origin.run not in self._shared.runs:
            data = _as_bytes(envelope, key)
            if len(data) <= SHARED_BYTES:
                return data
        remaining, shared = await self._shared.take_out(events, (origin.run, origin.key), key)
        if shared:
            envelope = replace(envelope, v=SHARING_FORMAT_VERSION, events=remaining, shared=shared)
        if shared or data is None:
            data = _as_bytes(envelope, key)
        if len(data) <= INLINE_BYTES:
            return data
        blob = await self.put_blob(_payload(envelope, key))
        kept = encryption.erasure_safe_copy(events) if key else ()
        return msgspec.json.encode(replace(envelope, events=kept, blob=blob))

    async def open(self, record: Record, reader: str | None = None) -> OpenedRecord:
        """Decodes a record. Raises `Malformed` if it is not a genuine envelope, and `NewerFormat` if it is too new.

        `reader` is the run on whose behalf the record is read. If another run wrote the record, the key cache is
        bypassed, so that a run which has just been erased cannot be read with a cached key.
        """
        envelope = envelopes.decode(record.data)
        if envelope.blob or envelope.sealed or envelope.shared:
            cached = reader in (None, envelope.run)
            key = await self.data_keys.get(envelope.key, cached=cached) if envelope.key else None
            envelope = encryption.unpacked(envelope, await self.get_blob(envelope.blob) if envelope.blob else None, key)
            if envelope.shared:
                envelope = await self._shared.put_back(envelope, key)
        require_genuine(record, envelope)
        return OpenedRecord(record, envelope)

    async def read(self, history: str, after: int = 0, through: int = 0) -> list[Record]:
        """Returns the records after the sequence `after`, waiting until they reach at least the sequence `through`.

        The caller must know that a record with the sequence `through` exists.
        """
        for attempt in range(_STALE_READ_TRIES):
            records = await self.storage.read(history, after)
            if (records[-1].sequence if records else after) >= through:
                return records
            await asyncio.sleep(0.002 * attempt)
        raise Unavailable("the journal's replica is behind")

    async def read_fresh(self, history: str, after: int = 0) -> list[Record]:
        """Returns the records after the sequence `after`, including every one that was stored before this call."""
        head = await self.storage.head(history)
        return await self.read(history, after, head) if head > after else []

    async def events_after(self, message: OpenedRecord) -> list[Event]:
        """Returns the events that were stored in the message's run after the message."""
        events: list[Event] = []
        for later in await self.read_fresh(self.history(message.envelope.run), message.record.sequence):
            with suppress(Malformed):
                events += (await self.open(later)).envelope.events
        return events

    async def answered(self, message: OpenedRecord) -> bool:
        """Whether a report on the message's command is already stored."""
        command = message.event
        assert isinstance(command, Command)
        reports = (event for event in await self.events_after(message) if isinstance(event, Report))
        return any((report.step, report.turn) == (command.step, command.turn) for report in reports)

    async def submission(self, run: str) -> Submitted:
        """Returns a run's `Submitted` event. The caller must know that the run exists."""
        first, *_ = await self.read(self.history(run), 0, 1)
        event = (await self.open(first)).event
        assert isinstance(event, Submitted)
        return event

    async def put_blob(self, data: bytes) -> str:
        blob = digest(data)
        if not self._stored_blobs.get(blob):
            await self.storage.put_blob(data)
            self._stored_blobs.put(blob, True)
        return blob

    async def get_blob(self, blob: str) -> bytes:
        data = await self.storage.get_blob(blob)
        if data is None or digest(data) != blob:
            raise InterlockError("damaged_journal", f"the stored value {blob} is missing or has been changed")
        return data

    async def ir(self, blob: str | None) -> IR:
        """Returns the compiled workflow that is stored under this digest."""
        return (await self.program(blob)).ir

    async def program(self, blob: str | None) -> Program:
        """Returns the workflow that is stored under this digest, prepared for running."""
        if blob is None:
            raise Malformed("it names no IR")
        return self._programs.get(blob) or self._programs.put(blob, Program(decode_ir(await self.get_blob(blob))))


def _payload(envelope: Envelope, key: bytes | None) -> bytes:
    """Returns the envelope's events as bytes, encrypted if there is a key."""
    data = msgspec.json.encode(envelope.events)
    if key is None:
        return data
    return encryption.encrypt(key, data, encryption.record_context(envelope.run, envelope.writer, envelope.shared))


def _as_bytes(envelope: Envelope, key: bytes | None) -> bytes:
    """Returns the envelope with its events inside it, as bytes."""
    if key:
        kept = encryption.erasure_safe_copy(envelope.events)
        envelope = replace(envelope, events=kept, sealed=_payload(envelope, key).decode())
    return msgspec.json.encode(envelope)


class _Versioned(msgspec.Struct):
    version: int


def decode_ir(data: bytes) -> IR:
    try:
        if (version := msgspec.json.decode(data, type=_Versioned).version) > IR_VERSION:
            raise NewerFormat("the run's IR", version)
        return msgspec.json.decode(data, type=IR)
    except msgspec.MsgspecError as error:
        raise InterlockError("damaged_journal", f"the run's IR cannot be read: {error}") from None
