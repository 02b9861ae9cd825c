"""Checkpoints of SQLite's write-ahead log, made while no connection can commit.

SQLite before 3.51.3 can lose transactions if one connection commits, and so resets the log, just as another starts a
checkpoint (https://sqlite.org/wal.html#walresetbug). SQLite's automatic checkpoints take no write lock, so this module
turns them off.
"""

import sqlite3
from contextlib import closing, suppress
from pathlib import Path

# This is about 1,000 pages, the size at which SQLite would checkpoint by default.
LOG_LIMIT_BYTES = 4 * 1024 * 1024


def configure(db: sqlite3.Connection) -> None:
    """Turns automatic checkpoints off, and makes SQLite truncate the log to the limit whenever it resets the log.

    A log file that is larger than the limit therefore means that a checkpoint is due.
    """
    db.execute("PRAGMA wal_autocheckpoint = 0")
    db.execute(f"PRAGMA journal_size_limit = {LOG_LIMIT_BYTES}")


class Checkpoints:
    """Tells when one connection's write-ahead log needs a checkpoint, and makes the checkpoint."""

    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db
        # Ask SQLite for the path, as the log lies beside a symlink's target. An in-memory database has the path "".
        self._file: str = db.execute("PRAGMA database_list").fetchone()[2]
        self._log = Path(f"{self._file}-wal")

    @property
    def due(self) -> bool:
        try:
            return bool(self._file) and self._log.stat().st_size > LOG_LIMIT_BYTES
        except OSError:
            return False

    def attempt(self) -> None:
        """Makes a checkpoint, unless another writer has the lock or the disk fails. The next commit then tries again.

        A second connection holds the write lock during the checkpoint. A FULL checkpoint is no substitute, because it
        goes ahead without the lock if it cannot get it.
        """
        address = f"{Path(self._file).as_uri()}?mode=rw"
        with (
            suppress(sqlite3.Error),
            closing(sqlite3.connect(address, timeout=0, isolation_level=None, uri=True)) as lock,
        ):
            lock.execute("BEGIN IMMEDIATE")
            self._db.execute("PRAGMA wal_checkpoint(PASSIVE)").fetchall()
