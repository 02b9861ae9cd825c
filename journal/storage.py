"""What a journal needs of its storage: a log, queues, blobs, tables and secrets.

Any method may raise `Unavailable`. A write that raised it may or may not be stored.
"""

from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from typing import NamedTuple, Protocol

from interlock.contracts.errors import Unavailable
from interlock.contracts.values import digest
from interlock.journal.subjects import Address, Queue


class Record(NamedTuple):
    """One stored append: its place in the log, its subject and its bytes."""

    sequence: int
    """The record's sequence number. The numbers rise within a history, but need not be consecutive."""
    subject: str
    data: bytes

    @property
    def hash(self) -> str:
        return digest(self.subject.encode() + b"\n" + self.data)


class Delivery(NamedTuple):
    """A record as it is handed to a queue's consumer."""

    record: Record
    timer: bool = False
    """Whether this delivery comes from a timer that `Queues.schedule` set."""
    redelivered: bool = False
    """Whether this is a repeat of a delivery that a consumer did not acknowledge."""


class Conflict(Exception):
    """An append stored nothing, because its compare-and-set failed.

    The last record that matches the address's subject pattern (its `lane`) was not the expected one.
    """


class BlobGone(Unavailable):
    """An append stored nothing, because its record names a blob that `archive` has deleted since it was stored."""

    def __init__(self) -> None:
        super().__init__("a stored value was archived just as it was used again")


class JournalClosed(Unavailable):
    """A write was refused because `migrate` has closed the journal. Its code tells a client not to try again."""

    def __init__(self, reason: str) -> None:
        super().__init__(reason)
        self.code = "invalid_settings"


# A handler returns True to acknowledge the delivery, or False to have it delivered again a little later.
Handler = Callable[[Delivery], Awaitable[bool]]
Clock = Callable[[], float]


class Log(Protocol):
    """Append-only histories of records: one for each run, and one for each effect's key."""

    @property
    def shards(self) -> int: ...

    @property
    def lanes_exclude(self) -> bool:
        """Whether a compare-and-set sees every append before it, whichever lane that append named.

        If not, it may miss an append that is made at the same moment and names another lane or none. Two appends that
        name the very same lane always conflict.
        """

    async def append(self, address: Address, data: bytes, expect: int | None = None) -> int:
        """Stores a record durably and returns its sequence.

        With `expect`, raises `Conflict` unless that is the sequence of the lane's last record, or 0 for none.
        """

    async def read(self, history: str, after: int = 0, limit: int | None = None) -> list[Record]:
        """Returns the records after the sequence `after`, in order, up to `limit` of them.

        Only the newest may be missing from the result.
        """

    async def head(self, history: str) -> int:
        """Returns the sequence of the last record, or 0. No reader can have seen a later record before this call."""


class Queues(Protocol):
    """Delivers the log's records to the stages that they are addressed to."""

    async def consume(self, queue: Queue, handler: Handler, concurrency: int) -> None:
        """Starts delivering the queue's records, each at least once, to one of its consumers in any process."""

    async def schedule(self, queue: Queue, record: Record, at: float) -> None:
        """Delivers the record again at about the time `at`, in epoch seconds. The timer survives a restart."""

    async def backlog(self, queue: Queue) -> tuple[int, float | None]:
        """Returns how many records are waiting or being handled, and the oldest one's age in seconds.

        A timer counts only after it falls due.
        """

    async def drain(self, timeout_s: float) -> None:
        """Stops delivering and waits for the running handlers. Any that outlast the timeout are cancelled."""


class Blobs(Protocol):
    """Large values, stored under their digests."""

    async def put_blob(self, data: bytes) -> str:
        """Stores the bytes and returns their digest."""

    async def get_blob(self, blob: str) -> bytes | None: ...


class Tables(Protocol):
    """Key-value tables. A key must be valid as one token (one dot-separated part) of a NATS subject.

    A table's name is one token, or two for a family of tables that share their permissions, as in `labels.<term>`.
    """

    async def put(self, table: str, key: str, value: bytes, ttl_s: float | None = None) -> None: ...

    async def put_rows(self, key: str, values: Mapping[str, bytes | None]) -> None:
        """Sets one key in several tables, given each table's value. None deletes. It need not be atomic."""

    async def put_if_absent(self, table: str, key: str, value: bytes) -> bytes:
        """Stores the value unless the key has one, and returns what the key then holds.

        Writers that race, in any process, all get the same value back. It is safe to repeat.
        """

    async def put_if_unchanged(
        self, table: str, key: str, expected: bytes | None, value: bytes, ttl_s: float | None = None
    ) -> bool:
        """Stores the value if the key holds `expected`, where None means no value. Returns whether it did.

        Of writers that race, in any process, at most one gets True. A write whose answer was lost may give False.
        """

    async def get(self, table: str, key: str) -> bytes | None:
        """The key's value. It reflects every write that was confirmed before the call."""

    async def delete(self, table: str, key: str) -> None: ...

    async def scan(self, table: str) -> dict[str, bytes]:
        """Returns the whole table, oldest write first, including every write that was confirmed before the call."""

    async def page(self, table: str, limit: int, before: str | None = None) -> list[tuple[str, bytes]]:
        """Returns up to `limit` of the newest entries, newest first.

        If `before` names a key, only entries older than that key's entry are returned, or none if the key has no entry.
        """


class Secrets(Protocol):
    """The runs' data keys. This is the only part of the storage from which data is destroyed."""

    async def put_secret(self, name: str, value: bytes) -> None: ...

    async def get_secret(self, name: str) -> bytes | None:
        """The secret as it is stored now, never from a replica that is behind."""

    async def destroy_secret(self, name: str) -> None:
        """Overwrites the secret in storage."""

    async def count_secrets(self) -> int: ...

    def secret_names(self) -> AsyncIterator[str]:
        """Yields the name of every secret that was stored before the call. A name may come more than once."""

    async def replace_secret(self, name: str, expected: bytes, value: bytes) -> bool:
        """Stores the value if the secret is `expected`, and returns whether it did. A destroyed secret stays so.

        If it returns True, every earlier value is overwritten by the time that `scrub_secrets` next returns.
        """

    async def scrub_secrets(self) -> None:
        """Overwrites what the storage still holds of replaced secrets."""


class Storage(Log, Queues, Blobs, Tables, Secrets, Protocol):
    """A whole backend. Only the code that opens and closes a backend needs more than one of these interfaces."""

    @property
    def connected(self) -> bool:
        """Whether the storage can be reached now."""

    @property
    def disk_fault(self) -> str | None:
        """The reason why the disk or the server recently had no room for a write, if it had none."""

    async def close(self) -> None: ...
