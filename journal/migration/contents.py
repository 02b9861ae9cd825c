"""What a migration needs of a backend beyond `Storage`: to read all of it, and to close it."""

from collections.abc import AsyncIterator
from typing import NamedTuple, Protocol

from interlock.journal.migration.marks import Arrival
from interlock.journal.storage import Record
from interlock.journal.subjects import NOBODY, Queue

PAGE_ITEMS, PAGE_BYTES = 1000, 8 * 1024 * 1024


class Row(NamedTuple):
    """A table's entry. An empty value means that the key has been deleted."""

    table: str
    key: str
    value: bytes
    expires_at: float | None = None


class Timer(NamedTuple):
    """A later delivery of a record that has not yet been acknowledged."""

    queue: Queue
    record: Record
    at: float


class Entry(NamedTuple):
    """A record, and whether the queue that it is addressed to has yet to handle it."""

    record: Record
    is_pending: bool


class Named(NamedTuple):
    """A blob under its digest, or a secret under its name."""

    name: str
    value: bytes


def queue_named(token: str) -> Queue | None:
    """Returns the queue with this token, or the one whose token ends this subject."""
    stage, pool = token.split(".")[-2:]
    return None if stage == NOBODY else Queue(stage, pool.replace("~", "."))


class Contents(Protocol):
    """A whole journal, read a page at a time, with its records as readers see them.

    After `begin`, read `rows`, `timers`, `records`, `blobs` and `secrets`, in that order. Together they are a state
    that a crash could have left, even if the journal is in use.
    """

    identity: str
    """A value that differs between any two journals."""

    async def mark(self, name: str) -> bytes | None:
        """Returns a row of the table of marks."""

    async def swap_mark(self, name: str, expected: bytes | None, value: bytes) -> bool:
        """Sets a mark if it holds `expected`, and returns whether it did. It works on a closed journal too."""

    async def has_workers(self) -> bool: ...

    async def count_records(self) -> int: ...

    async def ledger_after(self, position: int) -> list[Record]:
        """Returns the next page of ledger records, as the backend stores them."""

    async def close_runs(self, reason: str) -> None:
        """Makes the backend refuse every new record of a run, from any process, and stop delivering."""

    async def close_all(self, reason: str) -> None:
        """Makes the backend refuse writes to the ledger and the tables too."""

    async def reopen(self) -> None: ...

    async def begin(self, arrival: Arrival | None) -> None:
        """Starts a reading. `arrival` says how the stored records are numbered."""

    def rows(self) -> AsyncIterator[list[Row]]:
        """Yields the rows of every table, oldest write first. If a key comes again, its last value counts."""

    def timers(self) -> AsyncIterator[list[Timer]]: ...

    def records(self) -> AsyncIterator[list[Entry]]:
        """Yields the records, with those of each history in order."""

    def blobs(self) -> AsyncIterator[list[Named]]: ...

    def secrets(self) -> AsyncIterator[list[Named]]: ...

    async def has_grown(self) -> bool:
        """Whether a record has been added since the ones that `records` yielded."""

    async def close(self) -> None:
        """Closes the connection."""
