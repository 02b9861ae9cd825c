"""The JetStream API requests that the storage needs. Every transport fault is raised as `Unavailable`."""

import asyncio
import base64
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from datetime import datetime
from functools import partial
from itertools import count
from typing import Any, TypeVar

import msgspec
from nats.aio.client import Client
from nats.aio.msg import Msg

from interlock.contracts.errors import Unavailable
from interlock.journal.backends.jetstream import limits
from interlock.journal.backends.jetstream.connection import NATS_FAULTS, why_down
from interlock.journal.backends.jetstream.failover import Failover
from interlock.journal.storage import Record

T = TypeVar("T")

TIMEOUT_S = 5.0
# A cluster takes up to about ten seconds to replace a leader, and drops or refuses requests meanwhile.
ELECTION_S = 15.0
# How long requests may fail, with none answered, before the connection moves to another server.
FAILOVER_S = 6.0
STREAM_NOT_FOUND = 10059
# The server's two error codes for a compare-and-set that it refused.
WRONG_LAST_SEQUENCE, RIVAL_IN_FLIGHT = 10071, 10164
IN_FLIGHT_TRIES = 12
_NO_MESSAGE = 10037
# Temporary errors: no leader yet, no peers for a stream yet, an offline stream or consumer, and too many requests.
_TEMPORARY = (10005, 10008, 10009, 10118, 10119, 10167)
# This is longer than the time between a worker's heartbeats, which are writes.
_FULL_LASTS_S = 15.0
# A server that cannot write to its disk logs that, and sends no answer.
SILENT_STORE = "NATS does not answer writes, as when its disk is full or its cluster has no quorum"
_BATCH = 1000
_BATCH_BYTES = 8 * 1024 * 1024


class Refused(Unavailable):
    """The server answered with an error."""

    def __init__(self, error: dict[str, Any]) -> None:
        self.description = str(error.get("description"))
        self.full = limits.full_store(error)
        """The limit that has been reached, if the store is full."""
        reason = f"its store is full: {self.full}" if self.full else self.description
        super().__init__(f"NATS refused a request: {reason}")
        self.number = error.get("err_code")


class NoResponders(Unavailable):
    """Nothing on the server listens for the request."""


def may_pass(error: Unavailable) -> bool:
    """Whether the error is temporary, so that the same request may succeed later."""
    return not isinstance(error, Refused) or error.number in _TEMPORARY


@contextmanager
def transport_faults() -> Iterator[None]:
    try:
        yield
    except NATS_FAULTS as error:
        raise _unanswered(error) from None


def _unanswered(error: Exception) -> Unavailable:
    return Unavailable(f"NATS did not answer ({str(error) or 'timeout'})")


class Api:
    """A client of the JetStream API on one connection."""

    def __init__(self, client: Client, prefix: str = "$JS.API") -> None:
        self.client = client
        self.clustered = len(client.servers) > 1
        """Whether the server is in a cluster. If a clustered server advertises no peers, provisioning sets this."""
        self.batched: frozenset[str] = frozenset()
        """The streams that may be sent atomic batches. Provisioning sets this."""
        self.timers_have_size = False
        """Whether the timers' stream has a `max_bytes`. Provisioning sets this."""
        self.prefix = prefix
        self._inbox = client.new_inbox()
        self._failover = Failover(client, FAILOVER_S)
        self._numbers = count()
        self._batches: dict[str, tuple[list[Msg], asyncio.Future[None]]] = {}
        self._full: tuple[str, float] | None = None
        self._unanswered: dict[str, float] = {}
        """For each kind of write whose last one got no answer, such as `journal`, when that was."""

    @property
    def store_fault(self) -> str | None:
        """Why the server has lately refused to store, if it has. A small write may still fit in a full store."""
        if self._full and time.monotonic() - self._full[1] < _FULL_LASTS_S:
            return self._full[0]
        is_silent = any(time.monotonic() - at < _FULL_LASTS_S for at in list(self._unanswered.values()))
        return SILENT_STORE if is_silent else None

    def note_full(self, limit: str) -> Unavailable:
        """Remembers that a write found no room, and returns the error for it."""
        self._full = f"the store on NATS is full: {limit}", time.monotonic()
        return Unavailable(self._full[0])

    async def start(self) -> None:
        with transport_faults():
            await self.client.subscribe(f"{self._inbox}.*", cb=self._collect)

    def _require_connection(self) -> None:
        # While it reconnects, nats-py buffers outgoing messages, and may send them at any later time.
        if not self.client.is_connected:
            raise Unavailable(why_down(self.client))

    async def publish(self, subject: str, data: bytes, headers: dict[str, str] | None = None) -> dict[str, Any]:
        kind = None if subject.startswith(self.prefix) else subject.split(".", 2)[1]
        try:
            [reply] = await self._exchange(subject, data, headers)
            if reply.headers and reply.headers.get("Status") == "503":
                raise NoResponders("NATS did not answer (nats: no responders available for request)")
        except Unavailable:
            if kind and self.client.is_connected:
                self._unanswered[kind] = time.monotonic()
            await self._failover.unanswered()
            raise
        if kind:
            self._unanswered.pop(kind, None)
        answer: dict[str, Any] = msgspec.json.decode(reply.data)
        # A server that is cut off gives temporary errors by itself.
        if answer.get("error", {}).get("err_code") not in _TEMPORARY:
            self._failover.answered()
        if "error" in answer:
            refusal = Refused(answer["error"])
            if refusal.full:
                self.note_full(refusal.full)
            raise refusal
        return answer

    async def send(self, subject: str, data: bytes, headers: dict[str, str]) -> None:
        """Publishes a message that gets no answer of its own."""
        self._require_connection()
        try:
            await self.client.publish(subject, data, headers=headers)
        except NATS_FAULTS as error:
            raise _unanswered(error) from None

    async def with_retry(self, request: Callable[[], Awaitable[T]]) -> T:
        """Repeats a request for as long as a cluster takes to elect a leader. The request must be safe to repeat."""
        clock = asyncio.get_running_loop().time
        give_up_at, pause_s = clock() + ELECTION_S, 0.05
        while True:
            try:
                return await request()
            except Unavailable as error:
                is_reachable = self.client.is_connected or self._failover.is_moving
                if not (self.clustered and is_reachable and may_pass(error)) or clock() > give_up_at:
                    raise
            await asyncio.sleep(pause_s)
            pause_s = min(2 * pause_s, 0.5)

    async def store(self, subject: str, data: bytes, headers: dict[str, str] | None = None) -> None:
        """Publishes with retries, so the write must be safe to repeat."""
        await self.with_retry(partial(self.publish, subject, data, headers))

    async def call(self, operation: str, body: dict[str, Any] | None = None) -> dict[str, Any]:
        data = msgspec.json.encode(body) if body else b""
        return await self.with_retry(partial(self.publish, f"{self.prefix}.{operation}", data))

    async def one(self, stream: str, **selector: object) -> Record | None:
        """Reads one message from the stream's leader, so the answer is never stale."""
        message = await self._message(stream, selector)
        return (
            Record(message["seq"], message["subject"], base64.b64decode(message.get("data", ""))) if message else None
        )

    async def stored_at(self, stream: str, **selector: object) -> float | None:
        message = await self._message(stream, selector)
        return datetime.fromisoformat(message["time"]).timestamp() if message else None

    async def _message(self, stream: str, selector: dict[str, object]) -> dict[str, Any] | None:
        try:
            return dict((await self.call(f"STREAM.MSG.GET.{stream}", selector))["message"])
        except Refused as refusal:
            if refusal.number == _NO_MESSAGE:
                return None
            raise

    async def many(self, stream: str, pattern: str, after: int, limit: int | None = None) -> list[Record]:
        """Reads the matching messages after a sequence, up to `limit`. A replica that answers may lack the newest."""
        records: list[Record] = []
        while True:
            wanted = limit - len(records) if limit else _BATCH
            batch, more = await self.some(stream, pattern, records[-1].sequence if records else after, wanted)
            records += batch
            if not more or len(records) == limit:
                return records

    async def some(self, stream: str, pattern: str, after: int, limit: int) -> tuple[list[Record], bool]:
        """Reads one batch of matching messages, and says whether more follow."""
        request = {"seq": after + 1, "next_by_subj": pattern, "batch": min(limit, _BATCH), "max_bytes": _BATCH_BYTES}
        return await self.with_retry(partial(self._read, stream, request))

    async def _read(self, stream: str, request: dict[str, Any]) -> tuple[list[Record], bool]:
        *messages, last = await self._exchange(f"{self.prefix}.DIRECT.GET.{stream}", msgspec.json.encode(request))
        records: list[Record] = []
        for message in messages:
            headers = message.headers or {}
            if int(headers["Nats-Last-Sequence"]) != (records[-1].sequence if records else 0):
                raise Unavailable("part of a read from NATS was lost")
            records.append(Record(int(headers["Nats-Sequence"]), headers["Nats-Subject"], message.data))
        status = last.headers or {}
        if status.get("Status") not in ("204", "404"):
            raise Unavailable(f"NATS refused a read (status {status.get('Status')})")
        return records, status["Status"] == "204" and status.get("Nats-Num-Pending") != "0"

    async def _exchange(self, subject: str, data: bytes, headers: dict[str, str] | None = None) -> list[Msg]:
        """Sends a request, and returns the replies: any stored messages, and then the reply that ends the answer."""
        self._require_connection()
        reply, loop = f"{self._inbox}.{next(self._numbers)}", asyncio.get_running_loop()
        messages, done = self._batches[reply] = ([], loop.create_future())
        timer = loop.call_later(TIMEOUT_S, lambda: None if done.done() else done.set_exception(TimeoutError()))
        try:
            await self.client.publish(subject, data, reply, headers)
            await done
        except NATS_FAULTS as error:
            self._require_connection()
            raise _unanswered(error) from None
        finally:
            timer.cancel()
            del self._batches[reply]
        return messages

    async def _collect(self, message: Msg) -> None:
        if (batch := self._batches.get(message.subject)) and not batch[1].done():
            batch[0].append(message)
            if "Nats-Sequence" not in (message.headers or {}):
                batch[1].set_result(None)
