"""The gateway, and when need be every stage, in the client's own process."""

import asyncio
from typing import Any, TypeVar

import msgspec

from interlock.contracts.views import Run, Task
from interlock.journal.store import Journal
from interlock.services.client.transport import Changes
from interlock.services.host import crashes
from interlock.services.host.host import Host
from interlock.services.host.project import Project
from interlock.services.host.serving import DRAIN_S

T = TypeVar("T")


class Embedded:
    def __init__(self, project: Project, journal: Journal) -> None:
        self.changes = Changes()
        self._host = Host(project, journal, self._publish, crashes.from_environment())
        self._starting = asyncio.Lock()

    async def _publish(self, subject: str, view: Run | Task) -> None:
        if isinstance(view, Run):
            self.changes.heard(subject)

    async def request(self, principal: str | None, verb: str, body: dict[str, Any], answer: type[T]) -> T:
        gateway = self._host.gateway
        if verb == "key" and not self._host.queues:
            await self._host.attester()
        caller = gateway.caller(principal or self._host.project.settings.default_principal, sees_all=principal is None)
        result = await gateway.handle(caller, verb, body)
        # Through bytes, so that the caller gets copies: the views share values with the cached state.
        return msgspec.json.decode(msgspec.json.encode(result), type=answer)

    async def host(self) -> None:
        async with self._starting:
            if not self._host.queues:
                await self._host.start()

    async def close(self) -> None:
        await self._host.stop(DRAIN_S)
        await self._host.journal.port.close()
