"""Who creates streams and consumers: this process, or the gateway on behalf of one that may not."""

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
from interlock.journal.backends.jetstream.connection import NATS_FAULTS
from interlock.journal.subjects import ATTEST, NOBODY, Queue

log = logging.getLogger("interlock")

_GATEWAY_PATIENCE_S = 120
_CLUSTER_PATIENCE_S = 120


class Source(NamedTuple):
    stream: str
    pattern: str


def sources(queue: Queue, shards: int) -> list[Source]:
    """Where a queue's records come from. The last is its timers."""
    journals = [Source(names.journal_stream(n), f"interlock.journal.{n}.*.*.{queue.token}") for n in range(shards)]
    return [*journals, Source(names.TIMERS, f"interlock.timer.due.{queue.token}")]


def durable_name(queue: Queue) -> str:
    return queue.token.replace(".", "~")


class Provisioner(Protocol):
    async def provide(self, queue: Queue | None) -> int:
        """Makes sure of the streams, and of the queue's consumers. Returns the number of shards."""


class Direct:
    def __init__(self, api: Api, lease_s: float, shards: int, replicas: int) -> None:
        self._api, self._lease_s, self._wanted, self._shards = api, lease_s, (shards, replicas), 0

    async def provide(self, queue: Queue | None) -> int:
        """Services and servers start in any order, so this waits for a cluster to form."""
        give_up_at = asyncio.get_running_loop().time() + _CLUSTER_PATIENCE_S
        while True:
            try:
                return await self._provide(queue)
            except Unavailable as error:
                if not (self._api.clustered and may_pass(error)) or asyncio.get_running_loop().time() > give_up_at:
                    raise
                log.warning("waiting for the JetStream cluster", extra={"reason": error.message})
            await asyncio.sleep(1)

    async def _provide(self, queue: Queue | None) -> int:
        self._shards = self._shards or await streams.prepare(self._api, *self._wanted)
        for stream, pattern in sources(queue, self._shards) if queue else ():
            assert queue is not None
            await streams.ensure_consumer(self._api, stream, durable_name(queue), pattern, self._lease_s)
        return self._shards

    async def answer(self, request: Msg) -> None:
        """For the gateway. The stage is the subject's, as the server vouches for that."""
        if not request.subject.startswith(f"{names.PROVISION}.") or not request.reply.startswith("_R_."):
            return
        _, _, stage, token = request.subject.split(".")
        queue = Queue(stage, token.replace("~", "."))
        try:
            pooled = stage in ("execute", "commit")
            if not (queue == ATTEST or queue.pool == NOBODY or (pooled and is_capability(queue.pool))):
                raise InterlockError("invalid_request", f"{stage} has no such queue")
            reply = {"ok": True, "shards": await self.provide(None if pooled and queue.pool == NOBODY else queue)}
        except InterlockError as error:
            reply = bus_replies.refusal(error)
        with suppress(*NATS_FAULTS):
            await self._api.client.publish(request.reply, msgspec.json.encode(reply))


class _Provided(msgspec.Struct):
    shards: int


class ThroughGateway:
    def __init__(self, api: Api, stage: str) -> None:
        self._api, self._stage = api, stage

    async def provide(self, queue: Queue | None) -> int:
        subject = f"{names.PROVISION}.{(queue or Queue(self._stage)).token}"
        give_up_at = asyncio.get_running_loop().time() + _GATEWAY_PATIENCE_S
        while True:
            try:
                with transport_faults():
                    reply = await self._api.client.request(subject, b"", TIMEOUT_S)
                return bus_replies.read(reply.data, _Provided).shards
            except Unavailable:
                if asyncio.get_running_loop().time() > give_up_at:
                    raise Unavailable(
                        "no gateway answers, and only it may create consumers; start `serve parse`"
                    ) from None
                await asyncio.sleep(0.25)
