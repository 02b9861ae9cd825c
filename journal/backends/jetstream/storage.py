"""Storage on NATS JetStream. Each queue is a durable consumer that filters the journal, so an append is a hand-off."""

import asyncio
import logging
import math
import re
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Awaitable, Mapping
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar

import msgspec
from faststream.nats import NatsBroker
from nats.aio.client import Client
from nats.aio.msg import Msg

from interlock.contracts.durations import instant_text
from interlock.contracts.errors import InterlockError, Unavailable
from interlock.contracts.values import digest
from interlock.journal.backends.jetstream import connection, limits, names, provisioning, secrets, streams, tables
from interlock.journal.backends.jetstream.api import (
    IN_FLIGHT_TRIES,
    RIVAL_IN_FLIGHT,
    WRONG_LAST_SEQUENCE,
    Api,
    NoResponders,
    Refused,
    may_pass,
)
from interlock.journal.backends.jetstream.batching import GroupCommit, Write
from interlock.journal.backends.jetstream.broker import broker_with
from interlock.journal.backends.jetstream.consumer import PullConsumer
from interlock.journal.backends.jetstream.timer_room import TimerRoom
from interlock.journal.migration import marks
from interlock.journal.storage import Conflict, Delivery, Handler, JournalClosed, Record
from interlock.journal.subjects import Address, Queue

T = TypeVar("T")

log = logging.getLogger("interlock")

_CHUNK_BYTES = 256 * 1024
_TOMBSTONE_TTL_S = 60
_LEADER_BEHIND_TRIES = 50
_ORPHAN_TIMER_TRIES = 600


def _stream_of(subject: str) -> str:
    _, kind, shard, *_ = subject.split(".")
    return names.LEDGER if kind == "ledger" else names.journal_stream(shard)


class JetStreamStorage:
    """The `Storage` interfaces on JetStream's streams."""

    def __init__(
        self, broker: NatsBroker, api: Api, provisioner: provisioning.Provisioner, shards: int, lease_s: float
    ) -> None:
        self.broker = broker
        self.client = api.client
        self.shards = shards
        self.provisioner = provisioner
        self.api = self._api = api
        self._lease_s = lease_s
        self._timer_room = TimerRoom(api)
        self._consumers: list[PullConsumer] = []
        self._groups: defaultdict[str, GroupCommit] = defaultdict(partial(GroupCommit, api))
        self._at_leader: dict[str, int] = {}
        self._recreating: dict[Queue, asyncio.Task[None]] = {}

    @property
    def connected(self) -> bool:
        return self.client.is_connected

    @property
    def disk_fault(self) -> str | None:
        return self._api.store_fault

    @property
    def lanes_exclude(self) -> bool:
        # A cluster's leader checks a lane against the stored records, and against the writes that are still being
        # replicated only if they name the same lane.
        return not self._api.clustered

    @staticmethod
    async def open(
        url: str,
        lease_s: float = 10.0,
        shards: int = 1,
        replicas: int = 1,
        login: dict[str, Any] | None = None,
        confined: str | None = None,
        max_bytes: int | None = None,
    ) -> "JetStreamStorage":
        """Connects, and creates or checks the streams.

        `login` holds nats-py's options for signing in. `confined` is the name of this process's stage, if that stage
        has a NATS account of its own.
        """
        brokers: list[NatsBroker] = []

        async def open_broker(**options: Any) -> Client:
            brokers.append(broker_with(options))
            return await brokers[0].connect()

        client = await connection.connect(url, open_broker, name="interlock", **(login or {}))
        try:
            connection.require_version(client.connected_server_version.major, client.connected_server_version.minor)
            _require_room(client)
            api = Api(client, names.IMPORTED_API) if confined else Api(client)
            await api.start()
            provisioner: provisioning.Provisioner
            if confined:
                provisioner = provisioning.ThroughGateway(api, confined)
            else:
                await _require_jetstream(api, url)
                provisioner = provisioning.Direct(api, lease_s, shards, replicas, max_bytes)
            await brokers[0].start()
            return JetStreamStorage(brokers[0], api, provisioner, await _provide(provisioner, api), lease_s)
        except BaseException:
            await client.close()
            raise

    async def append(self, address: Address, data: bytes, expect: int | None = None) -> int:
        headers = {}
        if expect is not None:
            headers["Nats-Expected-Last-Subject-Sequence"] = str(expect)
            headers["Nats-Expected-Last-Subject-Sequence-Subject"] = address.lane
        stream = _stream_of(address.subject)
        for attempt in range(IN_FLIGHT_TRIES):
            try:
                if stream in self._api.batched:
                    write = Write(address.subject, data, headers, address.history, expect is not None)
                    return await self._written(self._groups[stream].store(write))
                stored = await self._written(self._api.publish(address.subject, data, headers or None))
                return self._note_at_leader(address.subject, stored["seq"])
            except Refused as refusal:
                if refusal.number == WRONG_LAST_SEQUENCE:
                    raise Conflict from None
                if refusal.number != RIVAL_IN_FLIGHT:
                    raise
            # Another write to this lane is still being replicated. It may be lost, so do not report a conflict yet.
            await asyncio.sleep(min(0.002 * 2**attempt, 0.5))
        raise Unavailable("another write to this lane is still being replicated")

    async def read(self, history: str, after: int = 0, limit: int | None = None) -> list[Record]:
        records = await self._api.many(_stream_of(history), f"{history}.>", after, limit)
        if records:
            await self._await_leader(records[-1])
        return records

    async def head(self, history: str) -> int:
        record = await self._api.one(_stream_of(history), last_by_subj=f"{history}.>")
        return self._note_at_leader(history, record.sequence) if record else 0

    def _note_at_leader(self, subject: str, sequence: int) -> int:
        """Remembers that the stream's leader has reached this sequence, and returns the sequence."""
        stream = _stream_of(subject)
        self._at_leader[stream] = max(sequence, self._at_leader.get(stream, 0))
        return sequence

    async def _await_leader(self, record: Record) -> None:
        """Waits until the stream's leader has the record.

        A follower can serve a record before the leader does. If this process acted on the record that early, another
        process could call `head` and get an older sequence.
        """
        stream = _stream_of(record.subject)
        for attempt in range(_LEADER_BEHIND_TRIES):
            if not self._api.clustered or record.sequence <= self._at_leader.get(stream, 0):
                return
            if await self._api.one(stream, seq=record.sequence):
                self._note_at_leader(record.subject, record.sequence)
                return
            await asyncio.sleep(0.002 * attempt)
        raise Unavailable("the journal's leader is behind")

    async def consume(self, queue: Queue, handler: Handler, concurrency: int) -> None:
        await self.provisioner.provide(queue)
        for stream, _ in provisioning.sources(queue, self.shards):
            deliver = partial(self._deliver_timer if stream == names.TIMERS else self._deliver, handler)
            consumer = PullConsumer(
                self.client, deliver, concurrency, self._lease_s, partial(self._recreate_consumer, queue)
            )
            await consumer.start(self._api.prefix, stream, provisioning.durable_name(queue))
            self._consumers.append(consumer)

    def _recreate_consumer(self, queue: Queue) -> None:
        """Creates the queue's consumer again, in the background so that pulls go on. It never creates a stream."""

        async def provide() -> None:
            try:
                await self.provisioner.provide(queue)
            except InterlockError as error:
                log.warning("a queue cannot be read", extra={"queue": queue.token, "reason": error.message})

        if queue not in self._recreating or self._recreating[queue].done():
            self._recreating[queue] = asyncio.create_task(provide())

    async def schedule(self, queue: Queue, record: Record, at: float) -> None:
        """Sets a timer with a JetStream message schedule.

        A delayed nak would hold a place in `max_ack_pending`, and fire early after a restart.
        """
        stream, at_ms = _stream_of(record.subject), math.ceil(at * 1000)
        headers = {
            "Nats-Schedule": f"@at {instant_text((at_ms + 1) / 1000)}",
            "Nats-Schedule-Target": f"interlock.timer.due.{queue.token}",
        }
        # A timer replaces any other on its subject, and several queues may want one record at the same time.
        subject = f"interlock.timer.at.{stream}.{record.sequence}.{at_ms}~{provisioning.durable_name(queue)}"
        async with self._timer_room.reserved():
            await self._api.store(subject, msgspec.json.encode((stream, record.sequence)), headers)

    async def _deliver(self, handler: Handler, message: Msg) -> bool:
        record = Record(message.metadata.sequence.stream, message.subject, message.data)
        try:
            await self._await_leader(record)
        except Unavailable:
            return False
        return await handler(Delivery(record, redelivered=message.metadata.num_delivered > 1))

    async def _deliver_timer(self, handler: Handler, message: Msg) -> bool:
        try:
            stream, sequence = msgspec.json.decode(message.data, type=tuple[str, int])
            record = await self._api.one(stream, seq=sequence)
        except msgspec.MsgspecError:
            return True
        except Unavailable:
            return False
        if record is None:
            # Records are never deleted, so the leader must be behind, and the timer is tried again. The tries are
            # limited, because a timer may have been restored from a backup without the record that it refers to.
            return message.metadata.num_delivered >= _ORPHAN_TIMER_TRIES
        return await handler(Delivery(record, True, message.metadata.num_delivered > 1))

    async def backlog(self, queue: Queue) -> tuple[int, float | None]:
        count, times = 0, []
        for stream, pattern in provisioning.sources(queue, self.shards):
            info = await streams.consumer(self._api, stream, provisioning.durable_name(queue))
            if info and (held := info["num_pending"] + info["num_ack_pending"]):
                count += held
                first = info["ack_floor"]["stream_seq"] + 1
                times.append(await self._api.stored_at(stream, seq=first, next_by_subj=pattern) or time.time())
        return count, max(0.0, time.time() - min(times)) if times else None

    async def put_blob(self, data: bytes) -> str:
        """Stores a blob in chunks. Chunk 0 holds the count and is written last, so a partial blob is never read."""
        blob = digest(data)
        prefix = f"interlock.blob.{blob.removeprefix('sha256:')}"
        if await self._api.one(names.BLOBS, last_by_subj=f"{prefix}.0") is None:
            chunks = [data[at : at + _CHUNK_BYTES] for at in range(0, len(data) or 1, _CHUNK_BYTES)]
            chunks[0] = b"%d\n%b" % (len(chunks), chunks[0])
            for index in reversed(range(len(chunks))):
                try:
                    await self._api.store(f"{prefix}.{index}", chunks[index])
                except Refused:
                    # A chunk can be written only once, so the refusal may just mean that another writer stored it.
                    if await self._api.one(names.BLOBS, last_by_subj=f"{prefix}.{index}") is None:
                        raise
        return blob

    async def get_blob(self, blob: str) -> bytes | None:
        if not re.fullmatch("sha256:[0-9a-f]{64}", blob):
            return None
        prefix = f"interlock.blob.{blob.removeprefix('sha256:')}"
        if (first := await self._api.one(names.BLOBS, last_by_subj=f"{prefix}.0")) is None:
            return None
        count, _, data = first.data.partition(b"\n")
        rest = [await self._api.one(names.BLOBS, last_by_subj=f"{prefix}.{n}") for n in range(1, int(count))]
        return b"".join([data, *(chunk.data for chunk in rest if chunk)])

    async def put(self, table: str, key: str, value: bytes, ttl_s: float | None = None) -> None:
        await self._put(table, key, value, ttl_s)

    async def put_rows(self, key: str, values: Mapping[str, bytes | None]) -> None:
        await asyncio.gather(
            *(
                self._put(table, key, value or b"", None if value else _TOMBSTONE_TTL_S)
                for table, value in values.items()
            )
        )

    def _put(self, table: str, key: str, value: bytes, ttl_s: float | None) -> Awaitable[object]:
        subject, headers = tables.subject(table, key), tables.expiry(ttl_s)
        if names.TABLES in self._api.batched:
            return self._written(self._groups[names.TABLES].store(Write(subject, value, headers, subject, False)))
        return self._written(self._api.store(subject, value, headers or None))

    async def _written(self, write: Awaitable[T]) -> T:
        try:
            return await write
        except NoResponders as error:
            raise (JournalClosed(reason) if (reason := await _why_closed(self._api)) else error) from None

    async def put_if_absent(self, table: str, key: str, value: bytes) -> bytes:
        return await self._written(self._api.with_retry(partial(tables.put_if_absent, self._api, table, key, value)))

    async def put_if_unchanged(
        self, table: str, key: str, expected: bytes | None, value: bytes, ttl_s: float | None = None
    ) -> bool:
        put = partial(tables.put_if_unchanged, self._api, table, key, expected, value, ttl_s)
        return await self._written(self._api.with_retry(put))

    async def get(self, table: str, key: str) -> bytes | None:
        record = await self._api.one(names.TABLES, last_by_subj=tables.subject(table, key))
        return record.data if record and record.data else None

    async def delete(self, table: str, key: str) -> None:
        """Writes an empty value that expires, so that no service needs the right to purge."""
        await self.put(table, key, b"", _TOMBSTONE_TTL_S)

    async def scan(self, table: str) -> dict[str, bytes]:
        return await tables.scan(self._api, table)

    async def page(self, table: str, limit: int, before: str | None = None) -> list[tuple[str, bytes]]:
        return await tables.page(self._api, table, limit, before)

    async def put_secret(self, name: str, value: bytes) -> None:
        await self._api.store(f"interlock.secret.{name}", value)

    async def get_secret(self, name: str) -> bytes | None:
        return await secrets.get(self._api, name)

    async def destroy_secret(self, name: str) -> None:
        await secrets.destroy(self._api, name)

    async def count_secrets(self) -> int:
        return await secrets.count(self._api)

    def secret_names(self) -> AsyncIterator[str]:
        return secrets.names(self._api)

    async def replace_secret(self, name: str, expected: bytes, value: bytes) -> bool:
        return await secrets.replace(self._api, name, expected, value)

    async def scrub_secrets(self) -> None:
        """Does nothing, because the server overwrites each message as it is deleted."""

    async def drain(self, timeout_s: float) -> None:
        consumers, self._consumers = self._consumers, []
        await asyncio.gather(*(consumer.stop(timeout_s) for consumer in consumers))
        for task in self._recreating.values():
            task.cancel()

    async def close(self) -> None:
        await self.drain(0)
        with suppress(*connection.NATS_FAULTS):
            if self.client.is_connected:
                await self.client.flush(2)
        with suppress(*connection.NATS_FAULTS):
            await self.client.close()


async def _provide(provisioner: provisioning.Provisioner, api: Api) -> int:
    """Provides the streams. Those of a journal that `migrate` has closed have other settings, on purpose."""
    try:
        return await provisioner.provide(None)
    except InterlockError as error:
        if error.code == "invalid_settings" and (reason := await _why_closed(api)):
            raise InterlockError("invalid_settings", reason) from None
        raise


async def _why_closed(api: Api) -> str | None:
    """Says where the journal went, if `migrate` has closed it. It does not wait for a server that is down."""
    with suppress(Unavailable, TimeoutError):
        async with asyncio.timeout(0.5):
            row = await api.one(names.TABLES, last_by_subj=tables.subject(marks.TABLE, marks.DEPARTURE))
        if departure := marks.departure_in(row.data if row else None):
            return departure.reason
    return None


def _require_room(client: Client) -> None:
    """Refuses a server with a small `max_payload`, on which a large record would be retried for ever."""
    if client.max_payload < (smallest := limits.SMALLEST_MAX_PAYLOAD):
        message = f"the server's or account's max_payload is {client.max_payload:,} and must be {smallest:,} or more"
        raise InterlockError("invalid_settings", message)


async def _require_jetstream(api: Api, url: str) -> None:
    # A cluster that has no leader yet does not answer. Provisioning waits for the leader, so skip this check.
    if api.clustered:
        return
    try:
        await api.call("INFO")
    except Unavailable as error:
        # A server without JetStream says so without delay. Silence or a temporary refusal means that a cluster is still
        # forming.
        if may_pass(error) and not isinstance(error, NoResponders):
            api.clustered = True
            return
        address = connection.without_credentials(url)
        message = f"JetStream is not available at {address} ({error.message}); start nats-server with -js"
        raise InterlockError("unavailable", message) from None
