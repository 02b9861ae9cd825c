"""Creates streams and consumers, either directly or by asking the gateway when this process lacks permission."""

import asyncio
import logging
from contextlib import suppress
from typing import NamedTuple, Protocol

import msgspec
from nats.aio.msg import Msg

from interlock.contracts import bus_replies
from interlock.contracts.errors import InterlockError, Unavailable
from interlock.contracts.names import is_capability
from interlock.journal.backends.jetstream import names, streams
from interlock.journal.backends.jetstream.api import TIMEOUT_S, Api, may_pass, transport_faults
from interlock.journal.backends.jetstream.connection import NATS_FAULTS, why_down
from interlock.journal.subjects import ATTEST, NOBODY, Queue, escape

log = logging.getLogger("interlock")

_STARTUP_TIMEOUT_S = 120
# Batches are used where they are known to be synced before they are answered: on a single server, from this version.
_BATCHES_FROM = (2, 15)


class Source(NamedTuple):
    """A stream, and the subject filter that selects one queue's records from it."""

    stream: str
    pattern: str


def sources(queue: Queue, shards: int) -> list[Source]:
    """Returns the sources of a queue's records: one for each journal shard, and lastly one for its timers."""
    journals = [Source(names.journal_stream(n), f"interlock.journal.{n}.*.*.{queue.token}") for n in range(shards)]
    return [*journals, Source(names.TIMERS, f"interlock.timer.due.{queue.token}")]


def durable_name(queue: Queue) -> str:
    """Returns the name of the queue's durable consumers."""
    return escape(queue.token)


class Provisioner(Protocol):
    """Something that can make sure that the streams and a queue's consumers exist."""

    async def provide(self, queue: Queue | None) -> int:
        """Creates the streams and the queue's consumers if they are missing. Returns the number of shards."""


class Direct:
    """A provisioner that calls the JetStream API itself."""

    def __init__(self, api: Api, lease_s: float, shards: int, replicas: int, max_bytes: int | None = None) -> None:
        self._api, self._lease_s, self._wanted, self._shards = api, lease_s, (shards, replicas, max_bytes), 0

    async def provide(self, queue: Queue | None) -> int:
        """Creates the missing streams and consumers. It retries while a cluster is still forming, because services and
        servers may start in any order.
        """
        give_up_at = asyncio.get_running_loop().time() + _STARTUP_TIMEOUT_S
        while True:
            try:
                return await self._provide(queue)
            except Unavailable as error:
                if not (self._api.clustered and may_pass(error)) or asyncio.get_running_loop().time() > give_up_at:
                    raise
                log.warning("waiting for the JetStream cluster", extra={"reason": error.message})
            await asyncio.sleep(1)

    async def _provide(self, queue: Queue | None) -> int:
        if not self._shards:
            shards, batched = await streams.prepare(self._api, *self._wanted)
            info = await self._api.call(f"STREAM.INFO.{names.LEDGER}")
            self._api.clustered = bool(info.get("cluster", {}).get("name"))
            version = self._api.client.connected_server_version
            if not self._api.clustered and (version.major, version.minor) >= _BATCHES_FROM:
                self._api.batched = batched
            self._shards = shards
        if queue:
            for stream, pattern in sources(queue, self._shards):
                await streams.ensure_consumer(self._api, stream, durable_name(queue), pattern, self._lease_s)
        return self._shards

    async def answer(self, request: Msg) -> None:
        """Handles, in the gateway, a request from a stage's `ThroughGateway`.

        The stage's name is taken from the subject, because the server lets a stage publish only under its own name.
        """
        if not request.subject.startswith(f"{names.PROVISION}.") or not request.reply.startswith("_R_."):
            return
        _, _, stage, token = request.subject.split(".")
        queue = Queue(stage, token.replace("~", "."))
        try:
            pooled = stage in ("execute", "commit")
            if not (queue == ATTEST or queue.pool == NOBODY or (pooled and is_capability(queue.pool))):
                raise InterlockError("invalid_request", f"{stage} has no such queue")
            shards = await self.provide(None if pooled and queue.pool == NOBODY else queue)
            provided = _Provided(shards, self._api.clustered, self._api.batched, self._api.timers_have_size)
            reply = {"ok": True, **msgspec.structs.asdict(provided)}
        except InterlockError as error:
            reply = bus_replies.refusal(error)
        with suppress(*NATS_FAULTS):
            await self._api.client.publish(request.reply, msgspec.json.encode(reply))


class _Provided(msgspec.Struct):
    shards: int
    clustered: bool = True
    """Whether the server is in a cluster. An older gateway omits this field, and assuming a cluster is safe."""
    batched: frozenset[str] = frozenset()
    timers_have_size: bool = False


class ThroughGateway:
    """A provisioner for a stage that may not create consumers. It asks the gateway, and waits if no gateway is running
    yet.
    """

    def __init__(self, api: Api, stage: str) -> None:
        self._api, self._stage = api, stage

    async def provide(self, queue: Queue | None) -> int:
        subject = f"{names.PROVISION}.{(queue or Queue(self._stage)).token}"
        give_up_at = asyncio.get_running_loop().time() + _STARTUP_TIMEOUT_S
        while True:
            try:
                with transport_faults():
                    reply = await self._api.client.request(subject, b"", TIMEOUT_S)
                provided = bus_replies.read(reply.data, _Provided)
                self._api.clustered |= provided.clustered
                self._api.batched, self._api.timers_have_size = provided.batched, provided.timers_have_size
                return provided.shards
            except Unavailable:
                if self._api.client.is_closed:
                    raise Unavailable(why_down(self._api.client)) from None
                if asyncio.get_running_loop().time() > give_up_at:
                    message = "no gateway answers, and only it may create consumers; start `serve parse`"
                    raise Unavailable(message) from None
                await asyncio.sleep(0.25)
