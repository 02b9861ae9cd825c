"""A mapping in a temporary file, so that a copy's memory does not grow with the journal."""

import sqlite3
from collections.abc import Iterator
from typing import Generic, TypeVar

import msgspec

T = TypeVar("T")


class Scratch:
    """A temporary database. SQLite removes its file, even if the process is killed."""

    def __init__(self) -> None:
        self._db = sqlite3.connect("")
        self._db.execute("PRAGMA journal_mode = OFF")
        self._maps = 0

    def map(self, kind: type[T]) -> "DiskMap[T]":
        self._maps += 1
        return DiskMap(self._db, f"map{self._maps}", kind)

    def close(self) -> None:
        self._db.close()


class DiskMap(Generic[T]):
    """A mapping from text to values of one type."""

    def __init__(self, db: sqlite3.Connection, table: str, kind: type[T]) -> None:
        self._db, self._table, self._decode = db, table, msgspec.msgpack.Decoder(kind).decode
        db.execute(f"CREATE TABLE {table} (key TEXT PRIMARY KEY, value BLOB) WITHOUT ROWID")

    def put(self, key: str, value: T) -> None:
        self._db.execute(f"REPLACE INTO {self._table} VALUES (?, ?)", (key, msgspec.msgpack.encode(value)))

    def get(self, key: str) -> T | None:
        row = self._db.execute(f"SELECT value FROM {self._table} WHERE key = ?", (key,)).fetchone()
        return self._decode(row[0]) if row else None

    def drop(self, key: str) -> None:
        self._db.execute(f"DELETE FROM {self._table} WHERE key = ?", (key,))

    def items(self) -> Iterator[tuple[str, T]]:
        return ((key, self._decode(value)) for key, value in self._db.execute(f"SELECT * FROM {self._table}"))

    def __len__(self) -> int:
        return int(self._db.execute(f"SELECT count(*) FROM {self._table}").fetchone()[0])

    def __bool__(self) -> bool:
        return self._db.execute(f"SELECT 1 FROM {self._table} LIMIT 1").fetchone() is not None
