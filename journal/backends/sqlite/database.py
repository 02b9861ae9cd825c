"""One SQLite connection. Writes that arrive together share a transaction, and so one sync.

Statements run on the event loop, as a thread would have to win the interpreter's lock back after each of them. What
may take long goes to a thread: waiting for another process's lock, and syncing.
"""

import asyncio
import errno
import sqlite3
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from interlock.contracts.envelopes import NewerFormat
from interlock.contracts.errors import InterlockError, Unavailable
from interlock.journal.backends.sqlite import checkpoints

T = TypeVar("T")

MEMORY = ":memory:"
FILE_VERSION = 1
_APPLICATION_ID = int.from_bytes(b"ILCK")
_BUSY_TIMEOUT_S = 10
# A small commit on a disk that syncs faster than this is not worth two switches of thread.
_QUICK_SYNC_S, _FEW_JOBS = 0.001, 8
_DISK_ERRORS = (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR)
_TABLES = (
    "CREATE TABLE records (sequence INTEGER PRIMARY KEY, history TEXT NOT NULL, subject TEXT NOT NULL, data BLOB)",
    "CREATE INDEX records_by_history ON records (history, sequence)",
    # AUTOINCREMENT, so that a late acknowledgement cannot delete a newer delivery that took over its id.
    "CREATE TABLE deliveries (id INTEGER PRIMARY KEY AUTOINCREMENT, queue TEXT NOT NULL, sequence INTEGER NOT NULL,"
    " due_at REAL NOT NULL, timer INTEGER NOT NULL DEFAULT 0, name TEXT, owner TEXT)",
    "CREATE INDEX deliveries_by_queue ON deliveries (queue, due_at)",
    "CREATE UNIQUE INDEX deliveries_by_name ON deliveries (name) WHERE name IS NOT NULL",
    "CREATE INDEX deliveries_by_owner ON deliveries (owner) WHERE owner IS NOT NULL",
    "CREATE TABLE blobs (digest TEXT PRIMARY KEY, data BLOB NOT NULL)",
    "CREATE TABLE secrets (name TEXT PRIMARY KEY, value BLOB NOT NULL)",
    "CREATE TABLE pairs (name TEXT, key TEXT, value BLOB NOT NULL, expires_at REAL, PRIMARY KEY (name, key))",
)
# An index changes no format, so a file gets one that it lacks when it is opened.
_LATER_INDEXES = ("CREATE INDEX IF NOT EXISTS pairs_by_name ON pairs (name)",)


class _Job(NamedTuple):
    work: Callable[[sqlite3.Connection], Any]
    writes: bool
    last: bool
    done: "asyncio.Future[Any]"


class DiskFault(NamedTuple):
    message: str
    at: float
    """On the monotonic clock."""


def _code(error: Exception) -> int:
    return getattr(error, "sqlite_errorcode", 0) & 0xFF


def _disk_message(path: str, error: Exception) -> str | None:
    if _code(error) in _DISK_ERRORS or getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT):
        return f"the journal {path} cannot be written ({error}); check that its disk has room"
    return None


class Database:
    def __init__(self, path: str, thread: ThreadPoolExecutor, connection: sqlite3.Connection) -> None:
        self._path = path
        self._thread = thread
        self._connection = connection
        self._checkpoints = checkpoints.Checkpoints(connection)
        self._jobs: list[_Job] = []
        self._pump: asyncio.Task[None] | None = None
        self._in_use = asyncio.Lock()
        self._sync_s = 0.0
        self.disk_fault: DiskFault | None = None
        """The latest."""

    @staticmethod
    async def open(path: str) -> "Database":
        thread = ThreadPoolExecutor(1, "sqlite")
        try:
            return Database(path, thread, await asyncio.wrap_future(thread.submit(_connect, path)))
        except (sqlite3.Error, OSError) as error:
            if message := _disk_message(path, error):
                raise Unavailable(message) from None
            raise InterlockError("invalid_settings", f"cannot open the journal {path}: {error}") from None

    def read(self, work: Callable[[sqlite3.Connection], T]) -> "asyncio.Future[T]":
        return self._submit(work, False, False)

    def write(self, work: Callable[[sqlite3.Connection], T], *, last: bool = False) -> "asyncio.Future[T]":
        """Resolves once it is on disk. With `last`, it runs after the rest of its transaction."""
        return self._submit(work, True, last)

    async def rows(self, query: str, *values: object) -> list[Any]:
        return await self.read(lambda db: db.execute(query, values).fetchall())

    async def change(self, statement: str, *values: object) -> None:
        await self.write(lambda db: db.execute(statement, values).rowcount)

    async def empty_log(self) -> None:
        """The write-ahead log keeps old pages, and so what was deleted from them. This waits for the write lock."""
        try:
            async with self._in_use:
                busy = await self._on_thread(lambda db: db.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0])
        except sqlite3.Error:
            busy = True
        if busy:
            raise Unavailable(f"the log of {self._path} cannot be emptied just now")

    def _submit(self, work: Callable[[sqlite3.Connection], T], writes: bool, last: bool) -> "asyncio.Future[T]":
        job = _Job(work, writes, last, asyncio.get_running_loop().create_future())
        self._jobs.append(job)
        self._pump = self._pump or asyncio.create_task(self._run_jobs())
        return job.done

    async def _run_jobs(self) -> None:
        try:
            while self._jobs:
                async with self._in_use:
                    jobs, self._jobs = sorted(self._jobs, key=lambda job: job.last), []
                    results = await self._transact(jobs)
                for job, result in zip(jobs, results, strict=True):
                    if job.done.cancelled():
                        continue
                    if isinstance(result, Exception):
                        job.done.set_exception(result)
                    else:
                        job.done.set_result(result)
                if any(job.writes for job in jobs) and self._checkpoints.due:
                    async with self._in_use:
                        await asyncio.get_running_loop().run_in_executor(self._thread, self._checkpoints.attempt)
        finally:
            self._pump = None

    async def _transact(self, jobs: list[_Job]) -> list[Any]:
        db = self._connection
        try:
            try:
                results = _execute(jobs, db)
            except sqlite3.OperationalError as error:
                if _code(error) != sqlite3.SQLITE_BUSY:
                    raise
                return await self._on_thread(partial(self._whole, jobs))
            if db.in_transaction and len(jobs) <= _FEW_JOBS and self._sync_s < _QUICK_SYNC_S:
                self._commit()
            elif db.in_transaction:
                await asyncio.get_running_loop().run_in_executor(self._thread, self._commit)
            return results
        except sqlite3.Error as error:
            if message := _disk_message(self._path, error):
                self.disk_fault = DiskFault(message, time.monotonic())
            return [Unavailable(message or f"the journal {self._path} cannot be used: {error}") for _ in jobs]
        except Exception as error:
            # One job's own fault must not fail those that happened to share its transaction.
            return [error] if len(jobs) == 1 else [(await self._transact([job]))[0] for job in jobs]

    def _whole(self, jobs: list[_Job], db: sqlite3.Connection) -> list[Any]:
        """In one go, so that the file is not kept locked while the event loop is busy."""
        results = _execute(jobs, db)
        self._commit()
        return results

    def _commit(self) -> None:
        started_at = time.monotonic()
        with self._connection:  # It commits, or else rolls back.
            pass
        self._sync_s = time.monotonic() - started_at

    async def _on_thread(self, work: Callable[[sqlite3.Connection], T]) -> T:
        """Only there does a statement wait for a lock."""

        def with_retry(db: sqlite3.Connection) -> T:
            db.execute(f"PRAGMA busy_timeout = {_BUSY_TIMEOUT_S * 1000}")
            try:
                return work(db)
            finally:
                db.execute("PRAGMA busy_timeout = 0")

        return await asyncio.get_running_loop().run_in_executor(self._thread, with_retry, self._connection)

    async def close(self) -> None:
        while self._pump:
            await self._pump
        await asyncio.wrap_future(self._thread.submit(self._connection.close))
        self._thread.shutdown()


def _execute(jobs: list[_Job], db: sqlite3.Connection) -> list[Any]:
    """Leaves a transaction to commit, if any of them writes."""
    try:
        if any(job.writes for job in jobs):
            db.execute("BEGIN IMMEDIATE")
        return [job.work(db) for job in jobs]
    except BaseException:
        db.rollback()
        raise


def _connect(path: str) -> sqlite3.Connection:
    if path != MEMORY:
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        # The file's permissions are the boundary: whoever can write it can act as any principal.
        if not Path(path).exists():
            Path(path).touch(0o600)
    db = sqlite3.connect(path, timeout=_BUSY_TIMEOUT_S, isolation_level=None, check_same_thread=False)
    try:
        _prepare(db, path)
        db.execute("PRAGMA busy_timeout = 0")
    except BaseException:
        db.close()
        raise
    return db


def _prepare(db: sqlite3.Connection, path: str) -> None:
    db.execute("PRAGMA synchronous = FULL")
    # On macOS, a plain fsync leaves the data in the drive's cache. Other systems ignore these two.
    db.execute("PRAGMA fullfsync = ON")
    db.execute("PRAGMA checkpoint_fullfsync = ON")
    db.execute("PRAGMA secure_delete = ON")
    checkpoints.configure(db)
    with db:
        db.execute("BEGIN IMMEDIATE")
        if not db.execute("SELECT 1 FROM sqlite_master").fetchone():
            for statement in _TABLES:
                db.execute(statement)
            db.execute(f"PRAGMA application_id = {_APPLICATION_ID}")
            db.execute(f"PRAGMA user_version = {FILE_VERSION}")
    if db.execute("PRAGMA application_id").fetchone()[0] != _APPLICATION_ID:
        raise sqlite3.DatabaseError("it is another program's database")
    if (version := db.execute("PRAGMA user_version").fetchone()[0]) > FILE_VERSION:
        raise NewerFormat(path, version)
    for statement in _LATER_INDEXES:
        db.execute(statement)
    # Switching to WAL does not wait for a lock as other statements do.
    give_up_at = time.monotonic() + _BUSY_TIMEOUT_S
    while True:
        try:
            db.execute("PRAGMA journal_mode = WAL")
            return
        except sqlite3.OperationalError:
            if time.monotonic() > give_up_at:
                raise
            time.sleep(0.01)
