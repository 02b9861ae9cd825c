"""Copies one journal's contents into another, and then checks the copy by reading it back.

Every write is safe to repeat, so a copy that was interrupted is finished by making it again.
"""

import asyncio
import logging
import time
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterable
from contextlib import AbstractContextManager
from itertools import chain
from typing import TypeVar

from msgspec import Struct

from interlock.contracts.errors import InterlockError, Unavailable
from interlock.contracts.values import digest
from interlock.journal import subjects
from interlock.journal.concurrency import each_at_once
from interlock.journal.migration import leftovers, marks, numbering
from interlock.journal.migration.contents import Contents, Entry, Named, Row, Timer, queue_named
from interlock.journal.migration.leftovers import Leftovers
from interlock.journal.migration.marks import Arrival
from interlock.journal.migration.scratch import Scratch
from interlock.journal.storage import Conflict, Record, Storage
from interlock.journal.subjects import Address

T = TypeVar("T")

log = logging.getLogger("interlock")

# Given a label and a total, this opens a progress bar, which yields the function to call for each finished item.
Progress = Callable[[str, int], AbstractContextManager[Callable[[], None]]]

_WRITES_AT_ONCE = 100
# This outlasts a cluster's election.
_OUTAGE_S = 20.0
_UNCOPIED_TABLES = ("workers", marks.TABLE, leftovers.TABLE)


class Counts(Struct):
    """What a copy holds."""

    runs: int = 0
    keys: int = 0
    """The effects' keys in the ledger."""
    records: int = 0
    pending: int = 0
    """The records that a stage has yet to handle."""
    timers: int = 0
    rows: int = 0
    blobs: int = 0
    data_keys: int = 0
    archived_records: int = 0
    """The records of archived runs, which are left out."""


class Copy:
    """One copy of a journal. With no `target` it only reads and counts."""

    def __init__(self, scratch: Scratch, target: Storage | None, progress: Progress) -> None:
        self.counts = Counts()
        self.offset = 0
        self.last_copied: dict[str, int] = {}
        self._target = target
        self._shards = target.shards if target else 1
        self._progress = progress
        self._scratch = scratch
        self._left = Leftovers(scratch)
        # What the target must hold. The check drops each item as it finds it.
        self._records = scratch.map(tuple[str, bool])
        self._others = scratch.map(str)
        self._timers = scratch.map(tuple[str, list[tuple[str, float]]])
        # For each history, the sequence and the position of the last record that the target is known to have.
        self._heads = scratch.map(tuple[int, int])
        self._named_by_rows = scratch.map(bool)

    async def make(self, source: Contents) -> None:
        await source.begin(marks.arrival_in(await source.mark(marks.ARRIVAL)))
        async for rows in source.rows():
            await self._write(self._put_row, [row for row in rows if self._note_row(row)])
        self.counts.rows = len(self._others)
        for blob, _ in self._named_by_rows.items():
            self._left.blobs.drop(blob)
        async for timers in source.timers():
            for timer in timers:
                self._note_timer(timer)
        with self._progress("copying records", await source.count_records()) as advance:
            async for entries in source.records():
                histories: defaultdict[str, list[Entry]] = defaultdict(list)
                for entry in entries:
                    if history := self._note_record(entry):
                        histories[history].append(entry)
                    advance()
                await self._write(self._append, list(histories.items()))
        async for blobs in source.blobs():
            await self._write(self._put_blob, [blob for blob in blobs if self._note_blob(blob)])
        async for secrets in source.secrets():
            for name, value in secrets:
                self.counts.data_keys += self._others.get(f"data key {name}") is None
                self._others.put(f"data key {name}", digest(value))
            await self._write(self._put_secret, secrets)

    async def drop_erased_keys(self, copy: Contents, arrival: Arrival) -> None:
        """Destroys the data keys that an earlier attempt copied, and that the source has erased since."""
        assert self._target is not None
        erased = [name async for name in self._target.secret_names() if self._others.get(f"data key {name}") is None]
        # If another command has finished the copy, these may be the keys of new runs.
        if marks.arrival_in(await copy.mark(marks.ARRIVAL)) != arrival:
            raise InterlockError("conflict", marks.RIVAL)
        await self._write(lambda target, name: target.destroy_secret(name), erased)
        await _through_outage(self._target.scrub_secrets)

    def _note_row(self, row: Row) -> bool:
        """Notes a row for the check, and returns whether to write it. The other `_note` methods do likewise."""
        if row.table == leftovers.TABLE and row.value:
            self._left.add(row.key, row.value)
        if row.table in _UNCOPIED_TABLES:
            return False
        name = f"row {row.table}.{row.key}"
        was_copied = self._others.get(name) is not None
        if row.value and row.expires_at is None:
            self._others.put(name, digest(row.value))
        else:
            self._others.drop(name)
        for blob in leftovers.digests_in(row.value):
            self._named_by_rows.put(blob, True)
        return was_copied or _is_live(row)

    def _note_timer(self, timer: Timer) -> None:
        """A timer is set later, once its record has a position in the target."""
        name = self._name_of(timer.record)
        _, due = self._timers.get(name) or ("", [])
        self._timers.put(name, (timer.record.hash, [*due, (timer.queue.token, timer.at)]))

    def _note_record(self, entry: Entry) -> str | None:
        """Returns the record's history in the target, or None if the record is left out."""
        record, counts = entry.record, self.counts
        self.offset = max(self.offset, record.sequence)
        if self._left.holds(record):
            counts.archived_records += 1
            return None
        self._left.spare(record.data)
        history, name = numbering.history_of(record.subject, self._shards), self._name_of(record)
        self._records.put(name, (record.hash, entry.is_pending))
        if self._heads.get(history) is None:
            self._heads.put(history, (0, 0))
            is_ledger = numbering.part_of(history) == numbering.LEDGER
            counts.keys, counts.runs = counts.keys + is_ledger, counts.runs + (not is_ledger)
        counts.records += 1
        counts.pending += entry.is_pending
        for token, _ in self._timers_of(record):
            counts.timers += 1
            self._others.put(f"timer for {token} on {name}", record.hash)
        return history

    def _note_blob(self, blob: Named) -> bool:
        if self._left.blobs.get(blob.name):
            return False
        if digest(blob.value) != blob.name:
            log.warning("a stored value has been changed, and is not copied", extra={"blob": blob.name})
            return False
        self._others.put(f"blob {blob.name}", blob.name)
        self.counts.blobs += 1
        return True

    def _name_of(self, record: Record) -> str:
        return f"record {record.sequence} of {numbering.history_of(record.subject, 1).rpartition('.')[2]}"

    def _timers_of(self, record: Record) -> list[tuple[str, float]]:
        record_hash, due = self._timers.get(self._name_of(record)) or ("", [])
        return due if due and record_hash == record.hash else []

    async def _write(self, write: Callable[[Storage, T], Awaitable[None]], items: list[T]) -> None:
        if target := self._target:
            await each_at_once(lambda item: _through_outage(lambda: write(target, item)), items, _WRITES_AT_ONCE)

    async def _put_row(self, target: Storage, row: Row) -> None:
        if not _is_live(row):
            await target.delete(row.table, row.key)
        else:
            await target.put(row.table, row.key, row.value, row.expires_at and max(1.0, row.expires_at - time.time()))

    async def _put_blob(self, target: Storage, blob: Named) -> None:
        await target.put_blob(blob.value)

    async def _put_secret(self, target: Storage, secret: Named) -> None:
        """An earlier attempt may have copied the key before a rotation. Only replacing it overwrites that copy."""
        if (found := await target.get_secret(secret.name)) is None:
            await target.put_secret(secret.name, secret.value)
        else:
            await target.replace_secret(secret.name, found, secret.value)

    async def _append(self, target: Storage, work: tuple[str, list[Entry]]) -> None:
        """Appends one history's entries. Compare-and-set keeps out a repeat, even a killed process's late write."""
        history, entries = work
        for entry in entries:
            record, address = entry.record, _address(history, entry)
            sequence, position = self._heads.get(history) or (0, 0)
            while sequence < record.sequence:
                try:
                    sequence, position = (
                        record.sequence,
                        await target.append(address, numbering.wrapped(record), position),
                    )
                except Conflict:
                    sequence, position = await _last_in(target, history)
                self._heads.put(history, (sequence, position))
            part = numbering.part_of(history)
            self.last_copied[part] = max(position, self.last_copied.get(part, 0))
            for token, at in self._timers_of(record):
                queue = queue_named(token)
                assert queue is not None
                if sequence != record.sequence:
                    sequence, position = record.sequence, await _position_of(target, history, record.sequence)
                await target.schedule(queue, Record(position, address.subject, record.data), at)

    async def check(self, copy: Contents, arrival: Arrival) -> None:
        """Raises unless the copy has each record in its place, no other record, and every other item."""
        await copy.begin(arrival)
        async for rows in copy.rows():
            self._tick((f"row {row.table}.{row.key}", digest(row.value)) for row in rows)
        async for timers in copy.timers():
            self._tick(
                (f"timer for {one.queue.token} on {self._name_of(one.record)}", one.record.hash) for one in timers
            )
        last = self._scratch.map(int)
        with self._progress("checking the copy", self.counts.records) as advance:
            async for entries in copy.records():
                for record, is_pending in entries:
                    name, history = self._name_of(record), numbering.history_of(record.subject, 1)
                    record_hash, was_pending = self._records.get(name) or (None, False)
                    if record.hash != record_hash or was_pending > is_pending:
                        raise _differs(f"{name} is not as the source has it")
                    if record.sequence <= (last.get(history) or 0):
                        raise _differs(f"{name} is out of order")
                    last.put(history, record.sequence)
                    self._records.drop(name)
                    advance()
        async for blobs in copy.blobs():
            self._tick((f"blob {name}", digest(value)) for name, value in blobs)
        async for secrets in copy.secrets():
            self._tick((f"data key {name}", digest(value)) for name, value in secrets)
        for name, _ in chain(self._records.items(), self._others.items()):
            raise _differs(f"{name} is missing or changed")

    def _tick(self, found: Iterable[tuple[str, str]]) -> None:
        for name, value in found:
            if self._others.get(name) == value:
                self._others.drop(name)


async def _through_outage(write: Callable[[], Awaitable[None]]) -> None:
    give_up_at = time.monotonic() + _OUTAGE_S
    while True:
        try:
            return await write()
        except Unavailable:
            if time.monotonic() > give_up_at:
                raise
        await asyncio.sleep(0.2)


def _is_live(row: Row) -> bool:
    return bool(row.value) and (row.expires_at is None or row.expires_at > time.time())


def _address(history: str, entry: Entry) -> Address:
    """Returns where a copy is stored. Only a pending record is addressed to its queue, so no other is delivered."""
    sender = subjects.sender_of(entry.record.subject)
    if numbering.part_of(history) == numbering.LEDGER:
        return Address(history, f"{history}.{sender}", f"{history}.*")
    queue = queue_named(entry.record.subject) if entry.is_pending else None
    to = queue.token if queue else f"{subjects.NOBODY}.{subjects.NOBODY}"
    return Address(history, f"{history}.{sender or subjects.NOBODY}.{to}", f"{history}.*.*.*", queue)


async def _last_in(target: Storage, history: str) -> tuple[int, int]:
    position = await target.head(history)
    for stored in await target.read(history, position - 1, 1) if position else ():
        return numbering.unwrapped(stored).sequence, stored.sequence
    raise Unavailable("the journal's replica is behind")


async def _position_of(target: Storage, history: str, sequence: int) -> int:
    for stored in await target.read(history):
        if numbering.unwrapped(stored).sequence == sequence:
            return stored.sequence
    raise Unavailable("the journal's replica is behind")


def _differs(difference: str) -> InterlockError:
    return InterlockError("damaged_journal", f"the copy failed its check: {difference}")
