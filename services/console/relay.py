"""Lets the console act on NATS for people who sign in through the provider, and so have no NATS login."""

from typing import Any, TypeVar

from interlock.contracts import console_verbs
from interlock.contracts.names import CONSOLE, is_address
from interlock.services.client.transport import Transport

T = TypeVar("T")


class Relay:
    """A `Transport` that sends the requests of e-mail addresses under the console's own login."""

    def __init__(self, transport: Transport) -> None:
        self._transport, self.changes = transport, transport.changes
        self.default_principal = transport.default_principal

    async def request(self, principal: str | None, verb: str, body: dict[str, Any], answer: type[T]) -> T:
        if principal and is_address(principal):
            relayed = {"principal": principal, "verb": verb, "body": body}
            return await self._transport.request(CONSOLE, console_verbs.ACT.name, relayed, answer)
        return await self._transport.request(principal, verb, body, answer)

    async def host(self) -> None:
        await self._transport.host()

    def host_soon(self) -> None:
        self._transport.host_soon()

    async def close(self) -> None:
        await self._transport.close()
