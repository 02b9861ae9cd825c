"""Checkpoints of SQLite's write-ahead log, made while no connection can commit.

SQLite before 3.51.3 can lose transactions if one connection commits, and so resets the log, just as another starts a
checkpoint (https://sqlite.org/wal.html#walresetbug). Its automatic checkpoints take no write lock, so they are off.
"""

import sqlite3
from contextlib import closing, suppress
from pathlib import Path

# About the thousand pages at which SQLite would checkpoint by itself.
LOG_LIMIT_BYTES = 4 * 1024 * 1024


def configure(db: sqlite3.Connection) -> None:
    """The log is cut back to the limit whenever it is reset, so its size says whether a checkpoint is due."""
    db.execute("PRAGMA wal_autocheckpoint = 0")
    db.execute(f"PRAGMA journal_size_limit = {LOG_LIMIT_BYTES}")


class Checkpoints:
    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db
        # SQLite's own name for the file, since the log lies beside the target of a link. It is empty in memory.
        self._file: str = db.execute("PRAGMA database_list").fetchone()[2]
        self._log = Path(f"{self._file}-wal")

    @property
    def due(self) -> bool:
        try:
            return bool(self._file) and self._log.stat().st_size > LOG_LIMIT_BYTES
        except OSError:
            return False

    def attempt(self) -> None:
        """Does nothing if another writer has the lock, or the disk refuses. The next commit tries again.

        A second connection holds the lock, because a FULL checkpoint that cannot get it goes ahead without it.
        """
        address = f"{Path(self._file).as_uri()}?mode=rw"
        with (
            suppress(sqlite3.Error),
            closing(sqlite3.connect(address, timeout=0, isolation_level=None, uri=True)) as lock,
        ):
            lock.execute("BEGIN IMMEDIATE")
            self._db.execute("PRAGMA wal_checkpoint(PASSIVE)").fetchall()
