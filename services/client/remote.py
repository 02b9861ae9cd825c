"""The gateway over NATS, through its public subjects alone."""

import asyncio
from contextlib import suppress
from itertools import count
from typing import Any, TypeVar

import msgspec
import nats
from nats.aio.client import Client
from nats.aio.msg import Msg

from interlock.contracts import replies
from interlock.contracts.errors import InterlockError, Unavailable
from interlock.contracts.names import require_token
from interlock.journal.backends.jetstream import connection
from interlock.services.client.transport import Changes

T = TypeVar("T")

_REPLY_TIMEOUT_S = 20.0
_TRIES = 6


class Remote:
    def __init__(self, client: Client, url: str, default_principal: str) -> None:
        self.changes = Changes()
        self._client = client
        self._url = connection.without_credentials(url)
        self._default_principal = default_principal
        self._token = client.new_inbox().rpartition(".")[2]
        self._numbers = count()
        self._listening: set[str] = set()
        self._subscribing = asyncio.Lock()
        self._replies: dict[str, asyncio.Queue[Msg]] = {}

    @staticmethod
    async def open(url: str, default_principal: str) -> "Remote":
        return Remote(await connection.connect(url, nats.connect, name="interlock client"), url, default_principal)

    async def request(self, principal: str | None, verb: str, body: dict[str, Any], answer: type[T]) -> T:
        """Every request is safe to send again, so one that meets an outage is."""
        principal = require_token(principal or self._default_principal, "a principal's name")
        subject = f"interlock.submit.{principal}" if verb == "submit" else f"interlock.api.{principal}.{verb}"
        data = msgspec.json.encode(body | {"parts": True})
        if len(data) > self._client.max_payload:
            raise InterlockError(
                "too_large",
                f"the request is {len(data):,} bytes, and the server's max_payload is {self._client.max_payload:,}",
            )
        attempt = 0
        while True:
            try:
                return replies.read(await self._exchange(principal, subject, data), answer)
            except InterlockError as error:
                attempt += 1
                if error.code not in ("unavailable", "overloaded") or attempt == _TRIES:
                    raise
            await asyncio.sleep(0.05 * 2**attempt)

    async def _exchange(self, principal: str, subject: str, data: bytes) -> bytes:
        if not self._client.is_connected:
            raise Unavailable(f"the connection to NATS at {self._url} is down")
        inbox = f"_INBOX.{principal}.{self._token}.{next(self._numbers)}"
        parts = self._replies[inbox] = asyncio.Queue()
        try:
            async with asyncio.timeout(_REPLY_TIMEOUT_S):
                await self._listen(principal)
                await self._client.publish(subject, data, inbox)
                first = await parts.get()
                if (headers := first.headers or {}).get("Status") == "503":
                    raise Unavailable(
                        f"no gateway answers at {self._url}; start the services with `interlock up` or `serve`"
                    )
                whole = bytearray(first.data)
                while len(whole) < int(headers.get(replies.SIZE_HEADER, 0)):
                    whole += (await parts.get()).data
                return bytes(whole)
        except connection.NATS_FAULTS:
            raise Unavailable(f"the gateway at {self._url} did not answer") from None
        finally:
            del self._replies[inbox]

    async def _listen(self, principal: str) -> None:
        async with self._subscribing:
            if principal not in self._listening:
                await self._client.subscribe(f"_INBOX.{principal}.{self._token}.*", cb=self._on_reply)
                await self._client.subscribe(f"interlock.status.{principal}.*", cb=self._on_status)
                self._listening.add(principal)

    async def _on_reply(self, message: Msg) -> None:
        if parts := self._replies.get(message.subject):
            parts.put_nowait(message)

    async def _on_status(self, message: Msg) -> None:
        self.changes.heard(message.subject)

    async def host(self) -> None:
        """The services do."""

    async def close(self) -> None:
        with suppress(*connection.NATS_FAULTS):
            await self._client.close()
