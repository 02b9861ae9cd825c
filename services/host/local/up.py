"""`interlock up`, which runs a private nats-server and the six services as child processes."""

import asyncio
import fcntl
import json
import logging
import subprocess
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager, closing, suppress
from urllib.parse import urlsplit

from prometheus_client import CollectorRegistry

from interlock.contracts.errors import InterlockError
from interlock.journal.routing import STAGES
from interlock.services.host.host import DRAIN_S
from interlock.services.host.local import children, crash_switch
from interlock.services.host.local.children import Child
from interlock.services.host.local.scraping import ServiceMetrics
from interlock.services.host.nats import server
from interlock.services.host.nats.live_logins import LiveLogins
from interlock.services.host.observability.probes import Probes
from interlock.services.project import Project

log = logging.getLogger("interlock")

DEFAULT_PORT = 4222


class Stack:
    """The nats-server and the service processes of one `interlock up`."""

    def __init__(self, project: Project, quiet: bool, flags: Sequence[str] = ()) -> None:
        self.project = project
        self.folder = project.folder / ".interlock" / "nats"
        self.url = ""
        self.server: Child | None = None
        self.services: dict[str, Child] = {}
        self.http: dict[str, str | None] = {}
        """Where each service serves its metrics, if it does."""
        self._flags, self._logins = flags, LiveLogins(project, self.folder)
        self._stderr = subprocess.DEVNULL if quiet else None

    async def start_server(self, port: int) -> None:
        self.server, self.url = await server.start(server.find(), self.folder, port, server.access(self.project))

    async def start_service(self, stage: str, env: Mapping[str, str] | None = None) -> None:
        """Starts or restarts a stage's process, and returns once the process is taking messages."""
        self.http[stage] = None
        await children.stop(filter(None, [self.services.get(stage)]), DRAIN_S)
        command = [*children.INTERLOCK, "serve", stage, "--json", "--config", str(self.project.file), *self._flags]
        child = children.spawn(command, {"INTERLOCK_JOURNAL": self.url, **(env or {})}, subprocess.PIPE, self._stderr)
        self.services[stage] = child
        status = json.loads(await children.first_line(child) or "{}")
        if not status.get("ok"):
            reason = status.get("error", {}).get("message", "it exited")
            raise InterlockError("invalid_settings", f"{stage} did not start: {reason}")
        self.http[stage] = status["http"]

    async def start_services(self, stages: Sequence[str]) -> None:
        """Raises as soon as one fails: with logins, the others would go on waiting for a failed gateway."""
        try:
            async with asyncio.TaskGroup() as starting:
                for stage in stages:
                    starting.create_task(self.start_service(stage))
        except ExceptionGroup as errors:
            raise errors.exceptions[0] from None

    @asynccontextmanager
    async def serving_metrics(self, address: str) -> AsyncIterator[str]:
        """Serves the metrics and probes of all the services at one address, and yields its URL."""
        with closing(ServiceMetrics(self.http)) as services:
            registry = CollectorRegistry()
            registry.register(services)
            probes = Probes(registry)
            probes.why_not_ready = services.why_not_ready
            with probes.listening(address) as url:
                beating = asyncio.create_task(probes.beat())
                try:
                    yield url
                finally:
                    beating.cancel()

    async def supervise(self, stop: asyncio.Event) -> None:
        """Restarts the server or any service that dies, until `stop` is set."""
        while not stop.is_set():
            try:
                if self.server and self.server.poll() is not None:
                    log.warning("nats-server died, and is being started again")
                    await self.start_server(urlsplit(self.url).port or 0)
                elif self.server:
                    self._logins.follow(self.server)
                for stage in [stage for stage, child in self.services.items() if child.poll() is not None]:
                    log.warning("a service died, and is being started again", extra={"stage": stage})
                    await self.start_service(stage, {crash_switch.VARIABLE: ""})
            except InterlockError as error:
                log.error("a process could not be restarted", extra={"reason": error.message})
            with suppress(TimeoutError):
                await asyncio.wait_for(stop.wait(), 0.5)


def port_for(project: Project, asked: int | None) -> int:
    """Returns the port for the server: the one asked for, else the one in the journal's URL, else the default."""
    if asked is not None or not project.settings.on_nats:
        return DEFAULT_PORT if asked is None else asked
    with suppress(ValueError):
        address = urlsplit(project.settings.journal)
        if address.hostname in ("127.0.0.1", "localhost"):
            return address.port or DEFAULT_PORT
    raise InterlockError("invalid_settings", "the journal is on another machine; use `interlock serve`, or pass --port")


@asynccontextmanager
async def running(
    project: Project, port: int, quiet: bool = False, stages: Sequence[str] = STAGES, flags: Sequence[str] = ()
) -> AsyncIterator[Stack]:
    """Runs the server and one `interlock serve` process for each of `stages`. Each process is given `flags`."""
    stack = Stack(project, quiet, flags)
    stack.folder.mkdir(0o700, parents=True, exist_ok=True)
    with (stack.folder / "lock").open("w") as lock:
        try:
            # The lock keeps a second server out of this folder, as two servers would corrupt the stored data.
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise InterlockError("invalid_settings", "`interlock up` is already running for this project") from None
        try:
            await stack.start_server(port)
            await stack.start_services(stages)
            yield stack
        finally:
            await children.stop(stack.services.values(), DRAIN_S + 5)
            await children.stop(filter(None, [stack.server]), 15)
