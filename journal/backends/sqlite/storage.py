"""The embedded backend: `Storage` on one SQLite file, which several processes may share."""

import asyncio
import secrets
import sqlite3
import time
from collections.abc import AsyncIterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial

from interlock.contracts.envelopes import blobs_of
from interlock.contracts.errors import Unavailable
from interlock.contracts.values import digest
from interlock.journal.backends.sqlite.database import Database
from interlock.journal.storage import BlobGone, Clock, Conflict, Delivery, Handler, Record
from interlock.journal.subjects import Address, Queue

# How often to look for due timers and other processes' records. A process claims its own records without polling.
_POLL_S = 0.05
_RETRY_S = 1.0
_DISK_FAULT_LASTS_S = 5.0
_SWEEP_EVERY_S = 30.0
_UNEXPIRED = "(expires_at IS NULL OR expires_at > ?)"
_ACKNOWLEDGE = "DELETE FROM deliveries WHERE id = ?"
_HAS_BLOB = "SELECT 1 FROM blobs WHERE digest = ?"
_HEAD = "SELECT max(sequence) FROM records WHERE history = ?"
_PUT, _DELETE = "REPLACE INTO pairs VALUES (?, ?, ?, ?)", "DELETE FROM pairs WHERE name = ? AND key = ?"
_SWEEP = "DELETE FROM pairs WHERE name = ? AND expires_at <= ?"
_GET = f"SELECT value FROM pairs WHERE name = ? AND key = ? AND {_UNEXPIRED}"


@dataclass
class _Consumer:
    """A queue's handler in this process, and the ids of the deliveries that it is handling."""

    handler: Handler
    concurrency: int
    running: set[int] = field(default_factory=set)


class SqliteStorage:
    """Implements `Storage` on SQLite.

    Each pending delivery is a row with a due time. Claiming a delivery postpones its due time by one lease, and
    acknowledging it deletes the row. The row's `owner` is null before the first claim, and empty after a consumer gives
    the delivery back.
    """

    shards = 1
    lanes_exclude = True

    def __init__(self, database: Database, lease_s: float, clock: Clock) -> None:
        self._database = database
        self._lease_s = lease_s
        self._now = clock
        self._owner = secrets.token_hex(8)
        self._consumers: dict[str, _Consumer] = {}
        self._handlers: set[asyncio.Task[None]] = set()
        self._claiming = False
        self._claim_wanted = False
        self._sweep_at: dict[str, float] = {}
        self._poller: asyncio.Task[None] | None = None

    @property
    def disk_fault(self) -> str | None:
        """The reason for a write that the disk refused in the last few seconds, if any.

        A later successful write does not clear the fault, because a small write may fit on a disk that is nearly full.
        """
        fault = self._database.disk_fault
        return fault.message if fault and time.monotonic() - fault.at < _DISK_FAULT_LASTS_S else None

    @property
    def connected(self) -> bool:
        return self.disk_fault is None

    @staticmethod
    async def open(path: str, lease_s: float = 10.0, clock: Clock = time.time) -> "SqliteStorage":
        return SqliteStorage(await Database.open(path), lease_s, clock)

    async def append(self, address: Address, data: bytes, expect: int | None = None) -> int:
        def store(db: sqlite3.Connection) -> int | None:
            if expect is not None and _last_in_lane(db, address) != expect:
                return None
            if not all(db.execute(_HAS_BLOB, (blob,)).fetchone() for blob in blobs_of(data)):
                raise BlobGone
            query = "INSERT INTO records (history, subject, data) VALUES (?, ?, ?)"
            sequence = db.execute(query, (address.history, address.subject, data)).lastrowid
            if address.queue:
                query = "INSERT INTO deliveries (queue, sequence, due_at) VALUES (?, ?, ?)"
                db.execute(query, (address.queue.token, sequence, self._now()))
            return sequence

        stored = self._database.write(store)
        if address.queue and address.queue.token in self._consumers:
            self.claim()
        if (sequence := await stored) is None:
            raise Conflict
        return sequence

    async def read(self, history: str, after: int = 0, limit: int | None = None) -> list[Record]:
        query = "SELECT sequence, subject, data FROM records WHERE history = ? AND sequence > ? ORDER BY 1 LIMIT ?"
        return [Record(*row) for row in await self._database.rows(query, history, after, limit or -1)]

    async def head(self, history: str) -> int:
        return await self._database.scalar(_HEAD, history) or 0

    async def schedule(self, queue: Queue, record: Record, at: float) -> None:
        query = "INSERT OR IGNORE INTO deliveries (queue, sequence, due_at, timer, name) VALUES (?, ?, ?, 1, ?)"
        await self._database.change(query, queue.token, record.sequence, at, f"{record.sequence}@{at}@{queue.token}")

    async def backlog(self, queue: Queue) -> tuple[int, float | None]:
        """Returns the queue's length and the age of its oldest delivery.

        Claiming a delivery overwrites its due time, so the age of a claimed record comes from its envelope's timestamp.
        """
        now = self._now()
        query = (
            "SELECT count(*), min(CASE WHEN owner IS NULL THEN due_at WHEN NOT timer THEN (SELECT"
            " json_extract(CAST(data AS TEXT), '$.at') FROM records WHERE records.sequence = deliveries.sequence"
            " AND json_valid(CAST(data AS TEXT))) END)"
            " FROM deliveries WHERE queue = ? AND (due_at <= ? OR owner IS NOT NULL)"
        )
        [(count, since)] = await self._database.rows(query, queue.token, now)
        return count, (max(0.0, now - since) if isinstance(since, int | float) else 0.0) if count else None

    async def put_blob(self, data: bytes) -> str:
        blob = digest(data)
        await self._database.change("INSERT OR IGNORE INTO blobs VALUES (?, ?)", blob, data)
        return blob

    async def get_blob(self, blob: str) -> bytes | None:
        return await self._database.scalar("SELECT data FROM blobs WHERE digest = ?", blob)

    async def put(self, table: str, key: str, value: bytes, ttl_s: float | None = None) -> None:
        now = self._now()

        def store(db: sqlite3.Connection) -> None:
            if ttl_s:
                db.execute(_SWEEP, (table, now))
            db.execute(_PUT, (table, key, value, ttl_s and now + ttl_s))

        await self._database.write(store)

    async def put_rows(self, key: str, values: Mapping[str, bytes | None]) -> None:
        def store(db: sqlite3.Connection) -> None:
            for table, value in values.items():
                if value is None:
                    db.execute(_DELETE, (table, key))
                else:
                    db.execute(_PUT, (table, key, value, None))

        await self._database.write(store)

    async def put_if_absent(self, table: str, key: str, value: bytes) -> bytes:
        def store(db: sqlite3.Connection) -> bytes:
            if row := db.execute(_GET, (table, key, self._now())).fetchone():
                return bytes(row[0])
            db.execute(_PUT, (table, key, value, None))
            return value

        return await self._database.write(store)

    async def put_if_unchanged(
        self, table: str, key: str, expected: bytes | None, value: bytes, ttl_s: float | None = None
    ) -> bool:
        def store(db: sqlite3.Connection) -> bool:
            now = self._now()
            if (db.execute(_GET, (table, key, now)).fetchone() or (None,))[0] != expected:
                return False
            # A sweep reads the whole table, which may have very many rows.
            if ttl_s and now >= self._sweep_at.get(table, 0):
                self._sweep_at[table] = now + _SWEEP_EVERY_S
                db.execute(_SWEEP, (table, now))
            db.execute(_PUT, (table, key, value, ttl_s and now + ttl_s))
            return True

        return await self._database.write(store)

    async def get(self, table: str, key: str) -> bytes | None:
        return await self._database.scalar(_GET, table, key, self._now())

    async def delete(self, table: str, key: str) -> None:
        await self._database.change(_DELETE, table, key)

    async def scan(self, table: str) -> dict[str, bytes]:
        query = f"SELECT key, value FROM pairs WHERE name = ? AND {_UNEXPIRED} ORDER BY rowid"
        return dict(await self._database.rows(query, table, self._now()))

    async def page(self, table: str, limit: int, before: str | None = None) -> list[tuple[str, bytes]]:
        earlier = "" if before is None else "AND rowid < (SELECT rowid FROM pairs WHERE name = ? AND key = ?)"
        query = f"SELECT key, value FROM pairs WHERE name = ? AND {_UNEXPIRED} {earlier} ORDER BY rowid DESC LIMIT ?"
        bound = () if before is None else (table, before)
        return await self._database.rows(query, table, self._now(), *bound, max(0, limit))

    async def put_secret(self, name: str, value: bytes) -> None:
        await self._database.change("REPLACE INTO secrets VALUES (?, ?)", name, value)

    async def get_secret(self, name: str) -> bytes | None:
        return await self._database.scalar("SELECT value FROM secrets WHERE name = ?", name)

    async def destroy_secret(self, name: str) -> None:
        await self._database.change("DELETE FROM secrets WHERE name = ?", name)
        await self._database.empty_log()

    async def count_secrets(self) -> int:
        return await self._database.scalar("SELECT count(*) FROM secrets") or 0

    async def secret_names(self) -> AsyncIterator[str]:
        last = ""
        while rows := await self._database.rows(
            "SELECT name FROM secrets WHERE name > ? ORDER BY name LIMIT 500", last
        ):
            for (last,) in rows:
                yield last

    async def replace_secret(self, name: str, expected: bytes, value: bytes) -> bool:
        statement = "UPDATE secrets SET value = ? WHERE name = ? AND value = ?"
        return await self._database.write(lambda db: db.execute(statement, (value, name, expected)).rowcount == 1)

    async def scrub_secrets(self) -> None:
        await self._database.empty_log()

    async def consume(self, queue: Queue, handler: Handler, concurrency: int) -> None:
        self._consumers[queue.token] = _Consumer(handler, concurrency)
        self._poller = self._poller or asyncio.create_task(self._poll())

    async def next_due(self) -> float | None:
        """Returns when this process's next delivery is due, or the current time if one is being claimed or handled."""
        due_at = await self._database.read(partial(_earliest, list(self._consumers)))
        return self._now() if self._handlers or self._claiming else due_at

    async def _poll(self) -> None:
        """Claims deliveries as they fall due, and renews the leases of those being handled."""
        renewed_at = self._now()
        while True:
            with suppress(Unavailable):
                due_at = await self._database.read(partial(_earliest, list(self._free_slots())))
                if due_at is not None and due_at <= self._now():
                    self.claim()
                if self._now() - renewed_at > self._lease_s / 3:
                    renewed_at = self._now()
                    await self._renew(renewed_at + self._lease_s)
            await asyncio.sleep(_POLL_S)

    async def _renew(self, until: float) -> None:
        held = [(until, row, self._owner) for consumer in self._consumers.values() for row in consumer.running]
        if held:
            query = "UPDATE deliveries SET due_at = ? WHERE id = ? AND owner = ?"
            await self._database.write(lambda db: db.executemany(query, held).rowcount)

    def _free_slots(self) -> dict[str, int]:
        free = {queue: each.concurrency - len(each.running) for queue, each in self._consumers.items()}
        return {queue: slots for queue, slots in free.items() if slots > 0}

    def claim(self) -> None:
        """Claims the deliveries that are due, and starts their handlers.

        The claim joins the pending transaction, so a hand-off between stages in one process costs only one disk sync.
        """
        self._claim_wanted = self._claiming
        if self._claiming or not (free := self._free_slots()):
            return
        self._claiming = True
        self._database.write(partial(self._lease_due, free), last=True).add_done_callback(self._dispatch)

    def _lease_due(self, free: dict[str, int], db: sqlite3.Connection) -> list[tuple[str, int, Delivery]]:
        query = (
            "SELECT id, timer, owner, sequence, subject, data FROM deliveries JOIN records USING (sequence) "
            "WHERE queue = ? AND due_at <= ? ORDER BY due_at LIMIT ?"
        )
        now = self._now()
        taken = [
            (queue, row, Delivery(Record(*record), bool(timer), owner is not None))
            for queue, slots in free.items()
            for row, timer, owner, *record in db.execute(query, (queue, now, slots)).fetchall()
        ]
        # A timer's unique name prevents duplicates. Clearing the name lets the handler set the same timer again.
        lease = "UPDATE deliveries SET due_at = ?, owner = ?, name = NULL WHERE id = ?"
        db.executemany(lease, [(now + self._lease_s, self._owner, row) for _, row, _ in taken])
        return taken

    def _dispatch(self, claimed: "asyncio.Future[list[tuple[str, int, Delivery]]]") -> None:
        self._claiming = False
        for queue, row, delivery in [] if claimed.cancelled() or claimed.exception() else claimed.result():
            consumer = self._consumers.get(queue)
            if consumer and row not in consumer.running:
                consumer.running.add(row)
                task = asyncio.create_task(self._deliver(consumer, row, delivery))
                self._handlers.add(task)
                task.add_done_callback(self._handlers.discard)
        if self._claim_wanted:
            self.claim()

    async def _deliver(self, consumer: _Consumer, row: int, delivery: Delivery) -> None:
        # If the acknowledgement or the release cannot be stored, the lease expires and the record is redelivered.
        try:
            with suppress(Unavailable):
                if await consumer.handler(delivery):
                    await self._database.write_soon(lambda db: db.execute(_ACKNOWLEDGE, (row,)).rowcount)
                else:
                    query = "UPDATE deliveries SET due_at = ?, owner = '' WHERE id = ? AND owner = ?"
                    await self._database.change(query, self._now() + _RETRY_S, row, self._owner)
        finally:
            was_full = len(consumer.running) >= consumer.concurrency
            consumer.running.discard(row)
            if was_full:
                self.claim()

    async def drain(self, timeout_s: float) -> None:
        if not self._consumers:
            return
        for consumer in self._consumers.values():
            consumer.concurrency = 0
        with suppress(Unavailable):
            await self._database.read(lambda db: None)  # Waits for any claim that is already queued.
        if self._handlers:
            await asyncio.wait(self._handlers, timeout=timeout_s)
        self._consumers.clear()
        tasks = [*self._handlers, *filter(None, [self._poller])]
        self._poller = None
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
        with suppress(Unavailable):
            query = "UPDATE deliveries SET due_at = ?, owner = '' WHERE owner = ?"
            await self._database.change(query, self._now(), self._owner)

    async def close(self) -> None:
        await self.drain(0)
        await self._database.close()


def _last_in_lane(db: sqlite3.Connection, address: Address) -> int:
    """Returns the sequence of the lane's last record, or 0."""
    # SQLite prepares a statement again for each new GLOB pattern, so the lane is matched by its prefix instead.
    prefix = address.lane.partition("*")[0]
    if len(prefix) == len(address.history) + 1:
        return db.execute(_HEAD, (address.history,)).fetchone()[0] or 0
    query = "SELECT sequence FROM records WHERE history = ? AND instr(subject, ?) = 1 ORDER BY 1 DESC LIMIT 1"
    return int((db.execute(query, (address.history, prefix)).fetchone() or (0,))[0])


def _earliest(queues: list[str], db: sqlite3.Connection) -> float | None:
    query = "SELECT min(due_at) FROM deliveries WHERE queue = ?"
    times = (db.execute(query, (queue,)).fetchone()[0] for queue in queues)
    return min((due_at for due_at in times if due_at is not None), default=None)
