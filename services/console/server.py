"""Runs the console's HTTP server."""

import asyncio
import socket
from collections.abc import Callable, Iterator
from contextlib import AsyncExitStack, contextmanager

import uvicorn

from interlock.contracts.errors import InterlockError
from interlock.services.client import Client
from interlock.services.client.connection import open_transport
from interlock.services.client.embedded import Embedded
from interlock.services.console import upkeep
from interlock.services.console.app import application
from interlock.services.console.auth import Auth
from interlock.services.console.relay import Relay
from interlock.services.gateway.schedule_timer import ScheduleTimer
from interlock.services.host.serve import stop_signal
from interlock.services.project import Project

_GRACE_S = 10


class _Server(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        """Installs no signal handlers.

        uvicorn's handlers would raise a signal again, and so end the process before the stages have finished their
        work.
        """
        yield


def _listen(host: str, port: int) -> socket.socket:
    try:
        return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except (OSError, TypeError) as error:
        message = f"cannot listen on {host}:{port}: {error}; choose another --host or --port"
        raise InterlockError("invalid_request", message) from None


async def serve(project: Project, auth: Auth, host: str, port: int, on_ready: Callable[[str], None]) -> None:
    """Serves the console until it is told to stop. On an embedded journal, it also runs the stages and schedules."""
    stop = stop_signal()
    with _listen(host, port) as listener:
        transport = await open_transport(project)
        if auth.provider and project.settings.on_nats:
            transport = Relay(transport)
        async with Client(project, transport=transport, redact=True) as client, AsyncExitStack() as stack:
            await transport.host()
            if isinstance(transport, Embedded):
                await stack.enter_async_context(ScheduleTimer(transport.gateway.schedules).running())
            stack.callback(asyncio.create_task(upkeep.keep_providing_passwords(auth)).cancel)
            if auth.provider:
                stack.callback(asyncio.create_task(upkeep.keep_rechecking(transport, auth.provider)).cancel)
            config = uvicorn.Config(
                application(client, transport, auth),
                lifespan="off",
                ws="none",
                log_config=None,
                access_log=False,
                server_header=False,
                # Wrong passwords are counted by client address, so a header must not be able to set the address.
                proxy_headers=False,
                timeout_graceful_shutdown=_GRACE_S,
            )
            server = _Server(config)
            stopping = asyncio.create_task(stop.wait())
            stopping.add_done_callback(lambda _: setattr(server, "should_exit", True))
            on_ready(f"http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}")
            await server.serve([listener])
