"""`serve`: hosts stages until it is told to stop."""

import asyncio
import signal
from collections.abc import Callable, Sequence
from contextlib import AsyncExitStack

from interlock.contracts.errors import InterlockError, did_you_mean
from interlock.contracts.views import Run, Task
from interlock.services.host import accounts, crashes
from interlock.services.host.host import EVERY_PART, Host
from interlock.services.host.project import Project

DRAIN_S = 45.0
_BRINGS = {"all": EVERY_PART, "parse": ("gateway", "parse"), "commit": ("commit", "attest")}


def parts_of(stages: Sequence[str], attest: bool) -> list[str]:
    known = (*EVERY_PART, "all")
    for stage in stages:
        if stage not in known:
            hint = did_you_mean(stage, known) or f"choose from: {', '.join(known)}"
            raise InterlockError("invalid_request", f"there is no stage {stage!r}; {hint}")
    wanted = {part for stage in stages for part in _BRINGS.get(stage, (stage,))}
    return [part for part in EVERY_PART if part in wanted and (attest or part != "attest")]


def stop_signal() -> asyncio.Event:
    stop = asyncio.Event()
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    return stop


async def _tell_nobody(subject: str, view: Run | Task) -> None:
    """An embedded journal has no bus: its clients read the file."""


async def serve(
    project: Project, parts: Sequence[str], capabilities: Sequence[str], on_ready: Callable[[], None]
) -> None:
    stop, faults = stop_signal(), crashes.from_environment()
    async with AsyncExitStack() as stack:
        journal = await project.open_journal(accounts.login_for(parts))
        port = journal.port
        stack.push_async_callback(port.close)
        bus = None
        if project.settings.on_nats:
            from interlock.journal.backends.jetstream.port import JetStreamPort
            from interlock.services.host.bus import Bus

            assert isinstance(port, JetStreamPort)
            bus = Bus(port)
        host = Host(project, journal, bus.publish if bus else _tell_nobody, faults)
        stack.push_async_callback(host.stop, DRAIN_S)
        if bus and "gateway" in parts:
            await bus.provide()
        await host.start(parts, capabilities)
        if bus and "gateway" in parts:
            stack.push_async_callback(bus.stop, DRAIN_S)
            await bus.listen(host.gateway)
        on_ready()
        await stop.wait()
