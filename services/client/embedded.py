"""The gateway, and when need be every stage, in the client's own process."""

import asyncio
from collections.abc import Sequence
from typing import Any, TypeVar

import msgspec

from interlock.contracts.errors import InterlockError
from interlock.contracts.views import Run, RunSummary, Task
from interlock.journal.backends.sqlite import SqlitePort
from interlock.journal.store import Journal
from interlock.services.client.transport import Changes
from interlock.services.host import crashes
from interlock.services.host.host import DRAIN_S, Host
from interlock.services.host.project import Project
from interlock.services.host.watching import Watcher

T = TypeVar("T")

_DRAIN_WITHOUT_DISK_S = 3.0


class Embedded:
    def __init__(self, project: Project, journal: Journal, watchers: Sequence[Watcher] = ()) -> None:
        self.changes = Changes()
        self._host = Host(project, journal, self._publish, crashes.from_environment(), watchers)
        self._starting = asyncio.Lock()

    async def _publish(self, subject: str, view: Run | Task) -> None:
        if isinstance(view, Run):
            self.changes.heard(subject, msgspec.json.encode(view))

    async def request(self, principal: str | None, verb: str, body: dict[str, Any], answer: type[T]) -> T:
        gateway = self._host.gateway
        if verb == "key" and not self._host.queues:
            await self._host.attester()
        caller = gateway.caller(principal or self._host.project.settings.default_principal, sees_all=principal is None)
        result = await gateway.handle(caller, verb, body)
        following = verb in ("status", "show") and isinstance(result, Run | RunSummary) and result.status == "running"
        if following and self._host.queues and (fault := self._disk_fault):
            # Not `Unavailable`, which a follower waits out: reads still work, so it would wait for ever.
            message = f"{fault}. The run {result.run} is stored: `interlock resume {result.run}` goes on with it"
            raise InterlockError("unavailable", message)
        # Through bytes, so that the caller gets copies: the views share values with the cached state.
        return msgspec.json.decode(msgspec.json.encode(result), type=answer)

    @property
    def _disk_fault(self) -> str | None:
        port = self._host.journal.port
        return port.disk_fault if isinstance(port, SqlitePort) else None

    async def host(self) -> None:
        async with self._starting:
            if not self._host.queues:
                await self._host.start()

    async def close(self) -> None:
        await self._host.stop(_DRAIN_WITHOUT_DISK_S if self._disk_fault else DRAIN_S)
        await self._host.journal.port.close()
