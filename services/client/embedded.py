"""The transport for an embedded journal."""

import asyncio
import logging
from collections.abc import Sequence
from typing import Any, TypeVar

import msgspec

from interlock.contracts.errors import InterlockError, Unavailable
from interlock.contracts.views import Run, RunSummary, Task
from interlock.journal import catalog, routing
from interlock.journal.store import Journal
from interlock.journal.watchers import Watcher
from interlock.services.client.transport import Changes
from interlock.services.host.host import DRAIN_S, Host
from interlock.services.host.local import crash_switch
from interlock.services.project import Project

T = TypeVar("T")

log = logging.getLogger("interlock")

_DRAIN_WITHOUT_DISK_S = 3.0
# After a detached request, the stages start once `_QUIET_S` passes with no further detached request, or after
# `_LONGEST_DELAY_S` at the latest. So a program that submits runs and then closes its client never starts the stages,
# and has no tool call to wait for when it closes.
_QUIET_S, _LONGEST_DELAY_S = 0.25, 2.0


class Embedded:
    """A `Transport` that runs the gateway in the client's own process, and the stages too once they are needed."""

    def __init__(self, project: Project, journal: Journal, watchers: Sequence[Watcher] = ()) -> None:
        self.changes = Changes()
        self._host = Host(project, journal, self._publish, crash_switch.from_environment(), watchers)
        self.gateway = self._host.gateway
        self._starting = asyncio.Lock()
        self._delayed_start: asyncio.Task[None] | None = None
        self.default_principal = project.settings.default_principal
        self._last_detached_at = 0.0

    async def _publish(self, subject: str, view: Run | Task) -> None:
        if isinstance(view, Run):
            self.changes.heard(subject, msgspec.json.encode(view))

    async def request(self, principal: str | None, verb: str, body: dict[str, Any], answer: type[T]) -> T:
        gateway = self._host.gateway
        if verb == "key" and not self._host.queues:
            await self._host.attester()
        caller = gateway.caller(principal or self.default_principal, sees_all=principal is None)
        result = await gateway.handle(caller, verb, body)
        is_polling = verb in ("status", "show") and self._host.queues
        fault = self._host.journal.storage.disk_fault
        if is_polling and fault and isinstance(result, Run | RunSummary) and result.status == "running":
            # The disk refuses writes but still serves reads, so a client would poll this run for ever. The error is not
            # an `Unavailable`, because a client retries after those.
            message = f"{fault}. The run {result.run} is stored: `interlock resume {result.run}` goes on with it"
            raise InterlockError("unavailable", message)
        # Encoding and decoding gives the caller a copy. The reply itself shares values with the cached state.
        return msgspec.json.decode(msgspec.json.encode(result), type=answer)

    async def host(self) -> None:
        async with self._starting:
            if not self._host.queues:
                await self._host.start()

    def host_soon(self) -> None:
        self._last_detached_at = asyncio.get_running_loop().time()
        if not self._host.queues and (self._delayed_start is None or self._delayed_start.done()):
            self._delayed_start = asyncio.create_task(self._host_after_delay())

    async def _host_after_delay(self) -> None:
        clock = asyncio.get_running_loop().time
        latest = clock() + _LONGEST_DELAY_S
        while (pause_s := min(self._last_detached_at + _QUIET_S, latest) - clock()) > 0:  # noqa: ASYNC110
            await asyncio.sleep(pause_s)
        while not self._host.queues:
            try:
                # If another process runs the plan stage on this journal, the work is left to that process until it
                # exits.
                if routing.PLAN not in await catalog.workers(self._host.journal):
                    return await self.host()
                await asyncio.sleep(_LONGEST_DELAY_S)
            except Unavailable:
                await asyncio.sleep(_LONGEST_DELAY_S)
            except InterlockError as error:
                log.warning("detached runs are stored, but cannot move in this process: %s", error.message)
                return None
        return None

    async def close(self) -> None:
        if self._delayed_start:
            # Taking the lock waits for any start of the stages to finish, so that `stop` below stops all of them.
            async with self._starting:
                self._delayed_start.cancel()
        timeout_s = _DRAIN_WITHOUT_DISK_S if self._host.journal.storage.disk_fault else DRAIN_S
        await self._host.stop(timeout_s, finish_model_calls=False)
        await self._host.journal.storage.close()
