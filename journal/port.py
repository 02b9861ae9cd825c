"""The storage port. Any method may raise `Unavailable`, after which a write may or may not be stored."""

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


class Port(Protocol):
    @property
    def shards(self) -> int: ...

    @property
    def connected(self) -> bool:
        """Whether the storage can be reached just now."""

    async def append(self, address: Address, data: bytes, expect: int | None = None) -> int:
        """Stores a record durably and returns its sequence. `expect` is that of the lane's last record, 0 for none."""

    async def read(self, history: str, after: int = 0) -> list[Record]:
        """In order and without gaps, but the newest records may be missing."""

    async def head(self, history: str) -> int:
        """The sequence of the last record, or 0. Never behind a record that anyone has appended, read or been given."""

    async def consume(self, queue: Queue, handler: Handler, concurrency: int) -> None:
        """Starts delivering the queue's records, each at least once, to one of its consumers in any process."""

    async def schedule(self, queue: Queue, record: Record, at: float) -> None:
        """Delivers the record again at about that time. Survives a restart."""

    async def backlog(self, queue: Queue) -> tuple[int, float | None]:
        """How many records wait or are in hand, and the oldest one's age in seconds. A timer counts once it is due."""

    async def put_blob(self, data: bytes) -> str:
        """Returns its digest."""

    async def get_blob(self, blob: str) -> bytes | None: ...

    async def put(self, table: str, key: str, value: bytes, ttl_s: float | None = None) -> None:
        """A key is one subject token."""

    async def put_if_absent(self, table: str, key: str, value: bytes) -> bytes:
        """Stores the value unless the key has one, and returns what the key then holds. Safe to repeat.

        Of writers that race, in any process, all get the same value back.
        """

    async def get(self, table: str, key: str) -> bytes | None:
        """Never behind a write that was confirmed before the call."""

    async def delete(self, table: str, key: str) -> None: ...

    async def scan(self, table: str) -> dict[str, bytes]:
        """Oldest write first. Holds every write that was confirmed before the call."""

    async def page(self, table: str, limit: int, before: str | None = None) -> list[tuple[str, bytes]]:
        """The newest writes, newest first. With `before`, those before that key's, and none if it has no entry."""

    async def put_secret(self, name: str, value: bytes) -> None: ...

    async def get_secret(self, name: str) -> bytes | None:
        """Never stale."""

    async def destroy_secret(self, name: str) -> None:
        """Overwrites it in storage."""

    async def drain(self, timeout_s: float) -> None:
        """Stops delivering, and waits for the handlers that are running. Those still running then are cancelled."""

    async def close(self) -> None: ...
