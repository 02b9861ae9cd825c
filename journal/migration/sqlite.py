"""The `Contents` of a SQLite file, and the freeing of archived runs' space in one."""

import sqlite3
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import closing, contextmanager
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

from interlock.contracts.errors import Unavailable
from interlock.journal import subjects
from interlock.journal.backends.sqlite.database import Database
from interlock.journal.migration import leftovers, marks, numbering
from interlock.journal.migration.contents import PAGE_BYTES, PAGE_ITEMS, Entry, Named, Row, Timer, queue_named
from interlock.journal.migration.leftovers import Leftovers
from interlock.journal.migration.marks import Arrival
from interlock.journal.migration.scratch import Scratch
from interlock.journal.storage import Record

_IN_LEDGER = "LIKE 'interlock.ledger.%'"
_MARK = f"SELECT value FROM pairs WHERE name = '{marks.TABLE}' AND key = ?"
_LAST = "SELECT coalesce(max(sequence), 0) FROM records"
# Triggers are part of the file, so they also stop a process that opened it earlier, whatever its version.
_RUN_TRIGGERS = {
    "closed_runs": f"INSERT ON records WHEN NEW.history NOT {_IN_LEDGER}",
    "closed_claims": "UPDATE ON deliveries",
}
_OTHER_TRIGGERS = {
    "closed_ledger": "INSERT ON records",
    "closed_timers": "INSERT ON deliveries",
    "closed_acknowledgements": "DELETE ON deliveries",
    "closed_puts": f"INSERT ON pairs WHEN NEW.name != '{marks.TABLE}'",
    "closed_deletes": f"DELETE ON pairs WHEN OLD.name != '{marks.TABLE}'",
    "closed_blobs": "INSERT ON blobs",
    "closed_secrets": "INSERT ON secrets",
    "closed_rotation": "UPDATE ON secrets",
}
_RUNS_AT_ONCE = 200


class SqliteContents:
    """Implements `Contents`. A reading is one read transaction, which sees the file as it was when that began."""

    def __init__(self, path: Path, database: Database) -> None:
        self.identity = f"{path.stat().st_dev}:{path.stat().st_ino}"
        self._path = path
        self._database = database
        self._reader = sqlite3.connect(f"{path.absolute().as_uri()}?mode=ro", isolation_level=None, uri=True)
        self._arrival: Arrival | None = None
        self._last = 0

    @staticmethod
    async def open(path: Path) -> "SqliteContents":
        return SqliteContents(path, await Database.open(str(path)))

    async def mark(self, name: str) -> bytes | None:
        return await self._database.scalar(_MARK, name) or None

    async def swap_mark(self, name: str, expected: bytes | None, value: bytes) -> bool:
        def swap(db: sqlite3.Connection) -> bool:
            if ((db.execute(_MARK, (name,)).fetchone() or (None,))[0] or None) != expected:
                return False
            db.execute("REPLACE INTO pairs VALUES (?, ?, ?, NULL)", (marks.TABLE, name, value))
            return True

        return await self._database.write(swap)

    async def has_workers(self) -> bool:
        query = "SELECT 1 FROM pairs WHERE name = 'workers' AND expires_at > ?"
        return bool(await self._database.rows(query, time.time()))

    async def count_records(self) -> int:
        return await self._database.scalar("SELECT count(*) FROM records") or 0

    async def ledger_after(self, position: int) -> list[Record]:
        query = f"SELECT sequence, subject, data FROM records WHERE sequence > ? AND subject {_IN_LEDGER} ORDER BY 1"
        page = await self._database.read(lambda db: next(_pages(db.execute(query, (position,))), []))
        return [Record(*row) for row in page]

    async def close_runs(self, reason: str) -> None:
        await self._database.write(partial(_refuse, _RUN_TRIGGERS, reason))

    async def close_all(self, reason: str) -> None:
        await self._database.write(partial(_refuse, _RUN_TRIGGERS | _OTHER_TRIGGERS, reason))

    async def reopen(self) -> None:
        names = [*_RUN_TRIGGERS, *_OTHER_TRIGGERS]
        await self._database.write(lambda db: [db.execute(f"DROP TRIGGER IF EXISTS {name}").rowcount for name in names])

    async def begin(self, arrival: Arrival | None) -> None:
        self._arrival = arrival
        with self._reading():
            self._reader.rollback()
            self._reader.execute("BEGIN")
            [(self._last,)] = self._reader.execute(_LAST)

    async def rows(self) -> AsyncIterator[list[Row]]:
        for page in self._select("SELECT name, key, value, expires_at FROM pairs ORDER BY rowid"):
            yield [Row(*row) for row in page]

    async def timers(self) -> AsyncIterator[list[Timer]]:
        # Claiming a timer moves its due time to the end of the claim's lease.
        query = (
            "SELECT queue, CASE WHEN owner IS NULL THEN due_at ELSE min(due_at, ?) END, sequence, subject, data "
            "FROM deliveries JOIN records USING (sequence) WHERE timer"
        )
        for page in self._select(query, time.time()):
            yield [Timer(queue, self._seen(row), at) for token, at, *row in page if (queue := queue_named(token))]

    async def records(self) -> AsyncIterator[list[Entry]]:
        is_pending = "sequence IN (SELECT sequence FROM deliveries WHERE NOT timer)"
        for page in self._select(f"SELECT {is_pending}, sequence, subject, data FROM records ORDER BY sequence"):
            yield [Entry(self._seen(row), bool(pending)) for pending, *row in page]

    async def blobs(self) -> AsyncIterator[list[Named]]:
        for page in self._select("SELECT digest, data FROM blobs"):
            yield [Named(*row) for row in page]

    async def secrets(self) -> AsyncIterator[list[Named]]:
        for page in self._select("SELECT name, value FROM secrets"):
            yield [Named(*row) for row in page]

    async def has_grown(self) -> bool:
        return await self._database.scalar(_LAST) != self._last

    async def close(self) -> None:
        self._reader.close()
        await self._database.close()

    async def free_archived(self) -> None:
        """Deletes what archived runs have left, and shrinks the file. It is safe to repeat, and while workers run."""
        await self.begin(marks.arrival_in(await self.mark(marks.ARRIVAL)))
        with closing(Scratch()) as scratch:
            left = Leftovers(scratch)
            for page in self._select("SELECT key, value FROM pairs WHERE name = ?", leftovers.TABLE):
                for run, row in page:
                    left.add(run, row)
            if left.blobs:
                await self._spare_named(left)
            self._reader.rollback()
            # A run cannot be read while it has a record whose blob is gone. The rows make a repeat take up the work.
            runs = left.runs.items()
            while some := list(islice(runs, _RUNS_AT_ONCE)):
                await self._database.write(partial(self._delete_records, some))
            await self._database.write(partial(self._delete_rest, left))
            await self._database.shrink(always=bool(left.runs))

    async def _spare_named(self, left: Leftovers) -> None:
        async for entries in self.records():
            for entry in (each for each in entries if not left.holds(each.record)):
                left.spare(entry.record.data)
        async for rows in self.rows():
            for row in (each for each in rows if each.table != leftovers.TABLE):
                left.spare(row.value)

    def _delete_records(self, runs: list[tuple[str, int]], db: sqlite3.Connection) -> None:
        query = "SELECT sequence, subject, data FROM records WHERE history = ?"
        for run, through in runs:
            stored = db.execute(query, (subjects.run_history(run, 1),))
            positions = [(row[0],) for row in stored if self._seen(row).sequence <= through]
            db.executemany("DELETE FROM records WHERE sequence = ?", positions)

    def _delete_rest(self, left: Leftovers, db: sqlite3.Connection) -> None:
        """Deletes the timers, the rows, and the blobs that no record has come to name since the reading began."""
        for (data,) in db.execute("SELECT data FROM records WHERE sequence > ?", (self._last,)):
            left.spare(data)
        db.executemany("DELETE FROM blobs WHERE digest = ?", ((blob,) for blob, _ in left.blobs.items()))
        db.execute("DELETE FROM deliveries WHERE sequence NOT IN (SELECT sequence FROM records)")
        rows = ((leftovers.TABLE, run) for run, _ in left.runs.items())
        db.executemany("DELETE FROM pairs WHERE name = ? AND key = ?", rows)

    def _seen(self, row: list[Any]) -> Record:
        return numbering.as_seen(self._arrival, Record(*row))

    def _select(self, query: str, *values: object) -> Iterator[list[Any]]:
        with self._reading():
            yield from _pages(self._reader.execute(query, values))

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.Error as error:
            raise Unavailable(f"the journal {self._path} cannot be read: {error}") from None


def _refuse(triggers: dict[str, str], reason: str, db: sqlite3.Connection) -> None:
    [(quoted,)] = db.execute("SELECT quote(?)", (reason,))
    for name, event in triggers.items():
        db.execute(f"DROP TRIGGER IF EXISTS {name}")
        db.execute(f"CREATE TRIGGER {name} BEFORE {event} BEGIN SELECT RAISE(ABORT, {quoted}); END")


def _pages(rows: Iterator[Any]) -> Iterator[list[Any]]:
    page, size = [], 0
    for row in rows:
        page.append(row)
        size += sum(len(column) for column in row if isinstance(column, bytes))
        if len(page) == PAGE_ITEMS or size >= PAGE_BYTES:
            yield page
            page, size = [], 0
    if page:
        yield page
