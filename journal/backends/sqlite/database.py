"""One SQLite connection with group commit: writes that arrive together share a transaction and a disk sync.

Statements run on the event loop, because a thread would have to regain the GIL after each statement. Only the slow
operations go to a thread: waiting for another process's lock, and syncing.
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
# A transaction of few jobs commits on the event loop if the disk syncs this quickly. That saves two thread switches.
_QUICK_SYNC_S, _FEW_JOBS = 0.001, 8
_SHARING_WAIT_S = 0.002
_DISK_ERRORS = (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR)
_TABLES = (
    "CREATE TABLE records (sequence INTEGER PRIMARY KEY, history TEXT NOT NULL, subject TEXT NOT NULL, data BLOB)",
    "CREATE INDEX records_by_history ON records (history, sequence)",
    # AUTOINCREMENT never reuses an id, so a late acknowledgement cannot delete a newer delivery.
    "CREATE TABLE deliveries (id INTEGER PRIMARY KEY AUTOINCREMENT, queue TEXT NOT NULL, sequence INTEGER NOT NULL,"
    " due_at REAL NOT NULL, timer INTEGER NOT NULL DEFAULT 0, name TEXT, owner TEXT)",
    "CREATE INDEX deliveries_by_queue ON deliveries (queue, due_at)",
    "CREATE UNIQUE INDEX deliveries_by_name ON deliveries (name) WHERE name IS NOT NULL",
    "CREATE INDEX deliveries_by_owner ON deliveries (owner) WHERE owner IS NOT NULL",
    "CREATE TABLE blobs (digest TEXT PRIMARY KEY, data BLOB NOT NULL)",
    "CREATE TABLE secrets (name TEXT PRIMARY KEY, value BLOB NOT NULL)",
    "CREATE TABLE pairs (name TEXT, key TEXT, value BLOB NOT NULL, expires_at REAL, PRIMARY KEY (name, key))",
)
# Opening a file adds any of these indexes that it lacks. Adding an index does not change the file's version.
_LATER_INDEXES = ("CREATE INDEX IF NOT EXISTS pairs_by_name ON pairs (name)",)


class _Job(NamedTuple):
    """One read or write that is waiting for the next transaction."""

    work: Callable[[sqlite3.Connection], Any]
    writes: bool
    last: bool
    done: "asyncio.Future[Any]"


class DiskFault(NamedTuple):
    """A write that failed because the disk was full or gave an I/O error, or the journal has been closed."""

    message: str
    at: float
    """When the write failed, by `time.monotonic()`."""


def _primary_code(error: Exception) -> int:
    return getattr(error, "sqlite_errorcode", 0) & 0xFF


def _disk_message(path: str, error: Exception) -> str | None:
    """Returns a message for the user if the error is a disk fault, and otherwise None."""
    if _primary_code(error) in _DISK_ERRORS or getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT):
        return f"the journal {path} cannot be written ({error}); check that its disk has room"
    return None


class Database:
    """Runs reads and writes on one connection, in batches."""

    def __init__(self, path: str, thread: ThreadPoolExecutor, connection: sqlite3.Connection) -> None:
        self._path = path
        self._thread = thread
        self._connection = connection
        self._checkpoints = checkpoints.Checkpoints(connection)
        self._jobs: list[_Job] = []
        self._runner: asyncio.Task[None] | None = None
        self._in_use = asyncio.Lock()
        self._sync_s = 0.0
        self.disk_fault: DiskFault | None = None
        """The most recent disk fault, if there has been one."""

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
        """Queues a write, and returns a future that resolves once the write is on disk.

        With `last`, the write runs after the other jobs in its transaction.
        """
        return self._submit(work, True, last)

    def write_soon(self, work: Callable[[sqlite3.Connection], T]) -> "asyncio.Future[T]":
        """Does `write` for a change that nobody is waiting for. It waits a moment to share another write's sync."""
        if self._runner or self._path == MEMORY:
            return self.write(work)
        loop = asyncio.get_running_loop()
        self._jobs.append(job := _Job(work, True, False, loop.create_future()))
        loop.call_later(_SHARING_WAIT_S, self._start)
        return job.done

    async def rows(self, query: str, *values: object) -> list[Any]:
        return await self.read(lambda db: db.execute(query, values).fetchall())

    async def scalar(self, query: str, *values: object) -> Any | None:
        """Returns the first column of the query's first row, or None if there is no row."""
        return next((row[0] for row in await self.rows(query, *values)), None)

    async def change(self, statement: str, *values: object) -> None:
        await self.write(lambda db: db.execute(statement, values).rowcount)

    async def empty_log(self) -> None:
        """Empties the write-ahead log, whose old pages still hold deleted data. This waits for the write lock."""
        try:
            async with self._in_use:
                busy = await self._on_thread(lambda db: db.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0])
        except sqlite3.Error:
            busy = True
        if busy:
            raise Unavailable(f"the log of {self._path} cannot be emptied just now")

    async def shrink(self, *, always: bool) -> None:
        """Rewrites the file without its free space, always or if a tenth of it is free. Other writers wait for it."""
        is_sparse = "SELECT 10 * freelist_count > page_count FROM pragma_freelist_count, pragma_page_count"
        try:
            if always or await self.scalar(is_sparse):
                async with self._in_use:
                    await self._on_thread(lambda db: db.execute("VACUUM").rowcount)
        except sqlite3.Error as error:
            raise Unavailable(f"{self._path} cannot be made smaller just now: {error}") from None
        await self.empty_log()

    def _submit(self, work: Callable[[sqlite3.Connection], T], writes: bool, last: bool) -> "asyncio.Future[T]":
        job = _Job(work, writes, last, asyncio.get_running_loop().create_future())
        self._jobs.append(job)
        self._start()
        return job.done

    def _start(self) -> None:
        if self._jobs and not self._runner:
            self._runner = asyncio.create_task(self._run_jobs())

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
            self._runner = None

    async def _transact(self, jobs: list[_Job]) -> list[Any]:
        """Runs the jobs in one transaction, and returns each job's result or exception."""
        db = self._connection
        try:
            try:
                results = _execute(jobs, db)
            except sqlite3.OperationalError as error:
                if _primary_code(error) != sqlite3.SQLITE_BUSY:
                    raise
                return await self._on_thread(partial(self._execute_and_commit, jobs))
            if db.in_transaction and len(jobs) <= _FEW_JOBS and self._sync_s < _QUICK_SYNC_S:
                self._commit()
            elif db.in_transaction:
                await asyncio.get_running_loop().run_in_executor(self._thread, self._commit)
            return results
        except sqlite3.Error as error:
            is_closed = getattr(error, "sqlite_errorcode", 0) == sqlite3.SQLITE_CONSTRAINT_TRIGGER
            # A journal that is being closed still takes receipts, so a refused job must not fail the others.
            if is_closed and len(jobs) > 1:
                return [(await self._transact([job]))[0] for job in jobs]
            if message := str(error) if is_closed else _disk_message(self._path, error):
                self.disk_fault = DiskFault(message, time.monotonic())
            return [Unavailable(message or f"the journal {self._path} cannot be used: {error}") for _ in jobs]
        except Exception as error:
            # Run each job again alone, so that one job's exception does not fail the others in its transaction.
            return [error] if len(jobs) == 1 else [(await self._transact([job]))[0] for job in jobs]

    def _execute_and_commit(self, jobs: list[_Job], db: sqlite3.Connection) -> list[Any]:
        """Executes and commits in one call on the thread, so a busy event loop cannot keep the file locked."""
        results = _execute(jobs, db)
        self._commit()
        return results

    def _commit(self) -> None:
        started_at = time.monotonic()
        with self._connection:  # Leaving this block commits, and rolls back if the commit fails.
            pass
        self._sync_s = time.monotonic() - started_at

    async def _on_thread(self, work: Callable[[sqlite3.Connection], T]) -> T:
        """Runs `work` on the connection's thread, the only place where a statement may wait for a lock."""

        def with_busy_timeout(db: sqlite3.Connection) -> T:
            db.execute(f"PRAGMA busy_timeout = {_BUSY_TIMEOUT_S * 1000}")
            try:
                return work(db)
            finally:
                db.execute("PRAGMA busy_timeout = 0")

        return await asyncio.get_running_loop().run_in_executor(self._thread, with_busy_timeout, self._connection)

    async def close(self) -> None:
        self._start()
        while self._runner:
            await self._runner
        await asyncio.wrap_future(self._thread.submit(self._connection.close))
        self._thread.shutdown()


def _execute(jobs: list[_Job], db: sqlite3.Connection) -> list[Any]:
    """Runs the jobs. If any job writes, this leaves a transaction open for the caller to commit."""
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
        # Only the file's owner gets access, because anyone who can write the file can act as any principal.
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
    """Configures a connection, creates the tables in a new file, and checks that an existing file is a journal."""
    db.execute("PRAGMA synchronous = FULL")
    # On macOS, a plain fsync leaves the data in the drive's cache. Other systems ignore these two pragmas.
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
    # Switching to WAL mode ignores the busy timeout, so it is retried here.
    give_up_at = time.monotonic() + _BUSY_TIMEOUT_S
    while True:
        try:
            db.execute("PRAGMA journal_mode = WAL")
            return
        except sqlite3.OperationalError:
            if time.monotonic() > give_up_at:
                raise
            time.sleep(0.01)
