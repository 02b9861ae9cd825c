"""The few JetStream requests that the port needs, with every transport fault raised as `Unavailable`."""

import asyncio
import base64
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from typing import Any

import msgspec
from nats.aio.client import Client
from nats.aio.msg import Msg

from interlock.contracts.errors import Unavailable
from interlock.journal.backends.jetstream.connection import NATS_FAULTS
from interlock.journal.port import Record

TIMEOUT_S = 5.0
STREAM_NOT_FOUND = 10059
_NO_MESSAGE = 10037
_BATCH = 1000
_BATCH_BYTES = 8 * 1024 * 1024


class Refused(Unavailable):
    """The server answered with an error."""

    def __init__(self, error: dict[str, Any]) -> None:
        super().__init__(f"NATS refused a request: {error.get('description')}")
        self.number = error.get("err_code")


@contextmanager
def transport_faults() -> Iterator[None]:
    try:
        yield
    except NATS_FAULTS as error:
        raise Unavailable(f"NATS did not answer ({str(error) or 'timeout'})") from None


class Api:
    def __init__(self, client: Client, prefix: str = "$JS.API") -> None:
        self.client = client
        self.prefix = prefix
        self._inbox = client.new_inbox()
        self._numbers = count()
        self._batches: dict[str, tuple[list[Msg], asyncio.Future[None]]] = {}

    async def start(self) -> None:
        with transport_faults():
            await self.client.subscribe(f"{self._inbox}.*", cb=self._collect)

    async def publish(self, subject: str, data: bytes, headers: dict[str, str] | None = None) -> dict[str, Any]:
        # While it reconnects, nats-py buffers what it is given and sends it at any time later.
        if not self.client.is_connected:
            raise Unavailable("the connection to NATS is down")
        with transport_faults():
            reply = await self.client.request(subject, data, TIMEOUT_S, headers=headers)
        answer: dict[str, Any] = msgspec.json.decode(reply.data)
        if "error" in answer:
            raise Refused(answer["error"])
        return answer

    async def call(self, operation: str, body: dict[str, Any] | None = None) -> dict[str, Any]:
        return await self.publish(f"{self.prefix}.{operation}", msgspec.json.encode(body) if body else b"")

    async def one(self, stream: str, **selector: object) -> Record | None:
        """Asks the stream's leader, so the answer is never stale."""
        try:
            message = (await self.call(f"STREAM.MSG.GET.{stream}", selector))["message"]
        except Refused as refusal:
            if refusal.number == _NO_MESSAGE:
                return None
            raise
        return Record(message["seq"], message["subject"], base64.b64decode(message.get("data", "")))

    async def many(self, stream: str, pattern: str, after: int) -> list[Record]:
        """Batched direct gets, which any replica may answer."""
        records: list[Record] = []
        while True:
            request = {"seq": after + 1, "next_by_subj": pattern, "batch": _BATCH, "max_bytes": _BATCH_BYTES}
            *messages, last = await self._batch(stream, request)
            previous = 0
            for message in messages:
                headers = message.headers or {}
                if int(headers["Nats-Last-Sequence"]) != previous:
                    raise Unavailable("part of a read from NATS was lost")
                previous = after = int(headers["Nats-Sequence"])
                records.append(Record(after, headers["Nats-Subject"], message.data))
            status = last.headers or {}
            if status["Status"] not in ("204", "404"):
                raise Unavailable(f"NATS refused a read (status {status['Status']})")
            if status["Status"] == "404" or status.get("Nats-Num-Pending") == "0":
                return records

    async def _batch(self, stream: str, request: dict[str, Any]) -> list[Msg]:
        reply = f"{self._inbox}.{next(self._numbers)}"
        messages, done = self._batches[reply] = ([], asyncio.get_running_loop().create_future())
        try:
            with transport_faults():
                await self.client.publish(f"{self.prefix}.DIRECT.GET.{stream}", msgspec.json.encode(request), reply)
                await asyncio.wait_for(done, TIMEOUT_S)
        finally:
            del self._batches[reply]
        return messages

    async def _collect(self, message: Msg) -> None:
        if (batch := self._batches.get(message.subject)) and not batch[1].done():
            batch[0].append(message)
            if "Nats-Sequence" not in (message.headers or {}):
                batch[1].set_result(None)
