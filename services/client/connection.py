"""`Connection`, the part of a client that sends requests to a gateway and follows runs."""

import asyncio
import copy
import math
import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Self, TypeVar

import msgspec

from interlock.contracts import verbs
from interlock.contracts.errors import Unavailable
from interlock.contracts.names import as_principal
from interlock.contracts.values import require_storable
from interlock.contracts.verbs import ReplyT, RequestT, Verb
from interlock.contracts.views import Run, RunSummary
from interlock.services.client.transport import POLL_S, Transport
from interlock.services.project import Project

_RunView = TypeVar("_RunView", Run, RunSummary, verbs.Called)

_OUTAGE_PATIENCE_S = 60.0


async def open_transport(project: Project) -> Transport:
    """Returns the transport for the project's journal. Only the one that is needed is imported."""
    if project.settings.on_nats:
        from interlock.services.client.remote import Remote

        return Remote(project)
    from interlock.services.client.embedded import Embedded

    return Embedded(project, await project.open_journal())


async def _wait_for_change(changed: asyncio.Event, seconds: float) -> None:
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await changed.wait()


class Connection:
    """A principal's connection to a project's gateway. `Client` adds a method for each verb."""

    def __init__(
        self,
        config: str | Path | Project | None = None,
        *,
        principal: str | None = None,
        journal: str | None = None,
        on_progress: Callable[[Run], None] | None = None,
        transport: Transport | None = None,
        host_detached: bool = True,
        redact: bool = False,
    ) -> None:
        """Loads the project's settings. The journal is not opened until the first request.

        `config` is the settings file, its folder, or a loaded `Project`; the default is `./interlock.yaml`. `journal`
        overrides the journal that those settings name. `principal` is who the client acts as; the default is
        `INTERLOCK_PRINCIPAL`, or else the project's default principal.

        `on_progress` is called with the run after each poll that finds the run still running. `transport` replaces the
        connection to the gateway. With `redact`, the gateway hides a run's secrets unless the principal is its
        submitter, an operator or an auditor.

        On an embedded journal, a detached request starts the stages in this process a moment later.
        `host_detached=False` turns that off.
        """
        self.project = config if isinstance(config, Project) else Project.load(config, journal)
        named = principal or os.environ.get("INTERLOCK_PRINCIPAL") or None
        self.principal = as_principal(named) or named
        self.on_progress = on_progress
        self.redact = redact
        self._host_detached = host_detached
        # This is a list so that the copies made by `acting_as` share a transport that is opened later.
        self._opened: list[Transport] = [transport] if transport else []
        self._opening = asyncio.Lock()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()

    async def close(self) -> None:
        """Closes the connection and stops any stages running in this process. Unfinished runs stay in the journal."""
        if self._opened:
            await self._opened.pop().close()

    def acting_as(self, principal: str) -> Self:
        """Returns a client that shares this one's connection, and acts as another principal."""
        other = copy.copy(self)
        other.principal = as_principal(principal) or principal
        return other

    async def _transport(self) -> Transport:
        async with self._opening:
            if not self._opened:
                self._opened.append(await open_transport(self.project))
        return self._opened[0]

    async def _ask(self, verb: Verb[RequestT, ReplyT], request: RequestT) -> ReplyT:
        body = verbs.body_of(request)
        for name, value in body.items():
            if name != "spec":
                require_storable(value, "invalid_input", name)
        if self.redact:
            body["redact"] = True
        return await (await self._transport()).request(self.principal, verb.name, body, verb.reply)

    async def _advance(self, verb: Verb[RequestT, _RunView], request: RequestT, detach: bool) -> Run:
        """Sends a request that moves a run on, and then follows the run unless `detach` is set."""
        if not detach and not self.project.settings.on_nats:
            self.project.catalog  # noqa: B018 - loading the tools refuses a broken file before anything is stored.
        if isinstance(request, verbs.Submit) and not (detach or self.on_progress):
            return await self._submit_and_wait(request)
        run = (await self._ask(verb, request)).run
        return await (self._detached(run) if detach else self._follow(run))

    async def _detached(self, run: str) -> Run:
        """Returns a run as it is, and leaves it to move in the background."""
        try:
            return await self._ask(verbs.SHOW, verbs.AboutRun(run))
        finally:
            if self._host_detached and self._opened:
                self._opened[0].host_soon()

    async def _submit_and_wait(self, request: verbs.Submit) -> Run:
        """Submits a run, and waits for the notice that its submitter gets. It polls only in case that is lost."""
        transport = await self._transport()
        with transport.changes.of(str(request.id)) as changed:
            submitted = await self._ask(verbs.SUBMIT, request)
            await transport.host()
            is_running = submitted.status == "running"
            with suppress(Unavailable):
                while is_running:
                    await _wait_for_change(changed, transport.changes.pause_s())
                    is_running = not changed.is_set() and await self._is_running(submitted.run)
        # The notice's copy of the run is used only if the run succeeded. Any other status may have changed since.
        view = changed.data and msgspec.json.decode(changed.data, type=Run)
        if view and view.status == "succeeded" and not view.truncated:
            return view
        return await self._follow(submitted.run, POLL_S, transport.changes.pause_s())

    async def _is_running(self, run: str) -> bool:
        return (await self._ask(verbs.STATUS, verbs.AboutRun(run))).status == "running"

    async def _follow(
        self, run: str, pause_s: float = 0.02, longest_pause_s: float = POLL_S, patience_s: float = math.inf
    ) -> Run:
        """Returns a run once it ends or waits, or as it is after `patience_s` seconds."""
        transport, clock = await self._transport(), asyncio.get_running_loop().time
        await transport.host()
        heard_at, until = clock(), clock() + patience_s
        with transport.changes.of(run) as changed:
            while True:
                changed.clear()
                if clock() >= until:
                    return await self._ask(verbs.SHOW, verbs.AboutRun(run))
                try:
                    if self.on_progress or not await self._is_running(run):
                        if (view := await self._ask(verbs.SHOW, verbs.AboutRun(run))).status != "running":
                            return view
                        if self.on_progress:
                            self.on_progress(view)
                    heard_at = clock()
                except Unavailable as error:
                    if clock() - heard_at > _OUTAGE_PATIENCE_S:
                        raise Unavailable(
                            f"{error.message}. The run {run} is stored, and goes on when that is fixed"
                        ) from None
                await _wait_for_change(changed, pause_s)
                pause_s = min(pause_s * 2, longest_pause_s)
