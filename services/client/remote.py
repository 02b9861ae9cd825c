"""The transport for a journal on NATS."""

import asyncio
from contextlib import suppress
from itertools import count
from typing import Any, TypeVar

import msgspec
import nats
from nats.aio.msg import Msg

from interlock.contracts import bus_replies
from interlock.contracts.errors import InterlockError, Unavailable
from interlock.contracts.names import CONSOLE, principal_token, require_principal
from interlock.journal.backends.jetstream import connection, logins
from interlock.journal.backends.jetstream.failover import Failover
from interlock.services.client.transport import Changes
from interlock.services.project import Project

T = TypeVar("T")

_REPLY_TIMEOUT_S = 20.0
_TRIES = 6
# A gateway refuses requests past 2,048, so a principal's further ones wait here, however slow the gateway is.
_REQUESTS_AT_ONCE = 256
# This leaves a request enough tries for two moves.
_FAILOVER_S = 0.25
# A submitter is sent a notice whichever process moves the run, so it seldom needs to poll.
_POLL_S = 2.0


async def _next(parts: "asyncio.Queue[Msg | InterlockError]") -> Msg:
    if isinstance(part := await parts.get(), InterlockError):
        raise part
    return part


class _Connection:
    """One principal's connection to NATS."""

    def __init__(self, principal: str, changes: Changes) -> None:
        self.principal, self._changes = principal, changes
        self.token = principal_token(principal)
        self.slots = asyncio.Semaphore(_REQUESTS_AT_ONCE)
        self._numbers = count()
        self._replies: dict[str, asyncio.Queue[Msg | InterlockError]] = {}

    async def open(self, project: Project) -> None:
        self.url = connection.without_credentials(project.settings.journal)
        options = logins.connection_options(project.settings, project.folder, self.principal)
        prefix = f"_INBOX.{self.token}"
        options |= {"inbox_prefix": prefix, "disconnected_cb": self._on_disconnect}
        self.client = await connection.connect(project.settings.journal, nats.connect, self._on_fault, **options)
        self._failover = Failover(self.client, _FAILOVER_S)
        self._inbox = self.client.new_inbox()
        await self.client.subscribe(f"{self._inbox}.*", cb=self._on_reply)
        await self.client.subscribe(f"interlock.status.{self.token}.*", cb=self._on_status)

    async def exchange(self, subject: str, data: bytes) -> bytes:
        """Sends one request, and returns the reply with its parts joined."""
        if len(data) > self.client.max_payload:
            message = f"the request is {len(data):,} bytes, and the server's max_payload is {self.client.max_payload:,}"
            raise InterlockError("too_large", message)
        if not self.client.is_connected:
            raise Unavailable(f"the connection to NATS at {self.url} is down")
        inbox = f"{self._inbox}.{next(self._numbers)}"
        parts = self._replies[inbox] = asyncio.Queue()
        try:
            async with asyncio.timeout(_REPLY_TIMEOUT_S):
                await self.client.publish(subject, data, inbox)
                first = await _next(parts)
                if (headers := first.headers or {}).get("Status") == "503":
                    await self._failover.unanswered()
                    raise Unavailable(
                        f"no gateway answers at {self.url}; start the services with `interlock up` or `serve`"
                    )
                self._failover.answered()
                whole = bytearray(first.data)
                while len(whole) < int(headers.get(bus_replies.SIZE_HEADER, 0)):
                    whole += (await _next(parts)).data
                return bytes(whole)
        except connection.NATS_FAULTS:
            await self._failover.unanswered()
            raise Unavailable(f"the gateway at {self.url} did not answer") from None
        finally:
            del self._replies[inbox]

    def _on_fault(self, error: Exception) -> None:
        """Fails the pending requests if the server refused to publish one.

        NATS reports such a refusal only as text, with no error code.
        """
        for parts in self._replies.values() if "permissions violation for publish" in str(error).lower() else ():
            parts.put_nowait(InterlockError("forbidden", f"this NATS login may not act as {self.principal}"))

    async def _on_disconnect(self) -> None:
        """Fails the pending requests before they time out, since their replies are lost with the connection."""
        for parts in self._replies.values():
            parts.put_nowait(Unavailable(f"the connection to NATS at {self.url} was lost"))

    async def _on_reply(self, message: Msg) -> None:
        if parts := self._replies.get(message.subject):
            parts.put_nowait(message)

    async def _on_status(self, message: Msg) -> None:
        self._changes.heard(message.subject, message.data)


class Remote:
    """A `Transport` that reaches the gateway through its public NATS subjects, with one connection per principal."""

    def __init__(self, project: Project) -> None:
        self.changes = Changes(_POLL_S)
        self._project = project
        self.default_principal = logins.user_in_address(project.settings) or project.settings.default_principal
        self._connections: dict[str, _Connection] = {}
        self._connecting = asyncio.Lock()

    async def _connection_of(self, principal: str) -> _Connection:
        async with self._connecting:
            # After some server errors, nats-py closes the connection and does not reconnect.
            if principal not in self._connections or self._connections[principal].client.is_closed:
                link = _Connection(principal, self.changes)
                await link.open(self._project)
                self._connections[principal] = link
        return self._connections[principal]

    async def request(self, principal: str | None, verb: str, body: dict[str, Any], answer: type[T]) -> T:
        """Sends a request, and retries it after an outage or overload. Every request is safe to send again."""
        link = await self._connection_of(
            CONSOLE if principal == CONSOLE else require_principal(principal or self.default_principal)
        )
        subject = f"interlock.submit.{link.token}" if verb == "submit" else f"interlock.api.{link.token}.{verb}"
        data = msgspec.json.encode(body | {"parts": True})
        attempt = 0
        while True:
            try:
                async with link.slots:
                    return bus_replies.read(await link.exchange(subject, data), answer)
            except InterlockError as error:
                attempt += 1
                if error.code not in ("unavailable", "overloaded") or attempt == _TRIES:
                    raise
            await asyncio.sleep(0.05 * 2**attempt)

    async def host(self) -> None:
        """Does nothing, because on NATS the services run the stages."""

    def host_soon(self) -> None:
        """Does nothing, because on NATS the services run the stages."""

    async def close(self) -> None:
        for link in self._connections.values():
            with suppress(*connection.NATS_FAULTS):
                await link.client.close()
