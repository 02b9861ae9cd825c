"""What a journal needs of its storage: a log, queues, blobs, tables and secrets.

Any method may raise `Unavailable`. A write that raised it may or may not be stored.
"""

from collections.abc import Awaitable, Callable
from typing import NamedTuple, Protocol

from interlock.contracts.values import digest
from interlock.journal.subjects import Address, Queue


class Record(NamedTuple):
    sequence: int
    """Rises within a history, with gaps."""
    subject: str
    data: bytes

    @property
    def hash(self) -> str:
        return digest(self.subject.encode() + b"\n" + self.data)


class Delivery(NamedTuple):
    record: Record
    timer: bool = False
    """Whether `schedule` caused it."""
    redelivered: bool = False
    """Whether a consumer has had it before, and did not acknowledge it."""


class Conflict(Exception):
    """The lane is not where the writer expected. This append stored nothing."""


# Returns True to acknowledge the delivery, or False to have it again a little later.
Handler = Callable[[Delivery], Awaitable[bool]]
Clock = Callable[[], float]


class Log(Protocol):
    """Append-only histories of records: one for each run, and one for each effect's key."""

    @property
    def shards(self) -> int: ...

    async def append(self, address: Address, data: bytes, expect: int | None = None) -> int:
        """Stores a record durably and returns its sequence.

        With `expect`, raises `Conflict` unless that is the sequence of the lane's last record, or 0 for none.
        """

    async def read(self, history: str, after: int = 0) -> list[Record]:
        """The records after a sequence, in order and without gaps. The newest may be missing."""

    async def head(self, history: str) -> int:
        """The sequence of the last record, or 0. It is never behind a record that anyone has seen."""


class Queues(Protocol):
    """Delivers the log's records to the stages that they are addressed to."""

    async def consume(self, queue: Queue, handler: Handler, concurrency: int) -> None:
        """Starts delivering the queue's records, each at least once, to one of its consumers in any process."""

    async def schedule(self, queue: Queue, record: Record, at: float) -> None:
        """Delivers the record again at about that time. The timer survives a restart."""

    async def backlog(self, queue: Queue) -> tuple[int, float | None]:
        """How many records wait or are being handled, and the oldest one's age in seconds. Timers count once due."""

    async def drain(self, timeout_s: float) -> None:
        """Stops delivering and waits for the running handlers. Any that outlast the timeout are cancelled."""


class Blobs(Protocol):
    """Large values, stored under their digests."""

    async def put_blob(self, data: bytes) -> str:
        """Stores the bytes and returns their digest."""

    async def get_blob(self, blob: str) -> bytes | None: ...


class Tables(Protocol):
    """Key-value tables. A key must be valid as one token of a subject."""

    async def put(self, table: str, key: str, value: bytes, ttl_s: float | None = None) -> None: ...

    async def put_if_absent(self, table: str, key: str, value: bytes) -> bytes:
        """Stores the value unless the key has one, and returns what the key then holds.

        Writers that race, in any process, all get the same value back. It is safe to repeat.
        """

    async def get(self, table: str, key: str) -> bytes | None:
        """The key's value. It reflects every write that was confirmed before the call."""

    async def delete(self, table: str, key: str) -> None: ...

    async def scan(self, table: str) -> dict[str, bytes]:
        """The whole table, oldest write first. It holds every write that was confirmed before the call."""

    async def page(self, table: str, limit: int, before: str | None = None) -> list[tuple[str, bytes]]:
        """The newest entries, newest first. With `before`, those older than that key's, or none if it has no entry."""


class Secrets(Protocol):
    """The runs' data keys. This is the only part of the storage from which data is destroyed."""

    async def put_secret(self, name: str, value: bytes) -> None: ...

    async def get_secret(self, name: str) -> bytes | None:
        """The secret as it is stored now, never from a replica that is behind."""

    async def destroy_secret(self, name: str) -> None:
        """Overwrites the secret in storage."""


class Storage(Log, Queues, Blobs, Tables, Secrets, Protocol):
    """A whole backend. Only the code that opens and closes one needs more than a single part."""

    @property
    def connected(self) -> bool:
        """Whether the storage can be reached just now."""

    @property
    def disk_fault(self) -> str | None:
        """Why this process's own disk has just refused a write. None for storage on a server."""

    async def close(self) -> None: ...
