"""`interlock serve`, which runs stages in this process, and with the gateway its schedules, until a signal stops it."""

import asyncio
import gc
import logging
import os
import signal
from collections.abc import Awaitable, Callable, Sequence
from contextlib import AsyncExitStack, closing, suppress
from typing import TYPE_CHECKING

from interlock.contracts.errors import InterlockError, Unavailable, did_you_mean
from interlock.contracts.views import Run, Task
from interlock.journal.backends.jetstream import accounts
from interlock.journal.storage import Storage
from interlock.journal.store import Journal
from interlock.journal.watchers import Watcher
from interlock.services.adapters import watchdog
from interlock.services.gateway.schedule_timer import ScheduleTimer
from interlock.services.host.host import DRAIN_S, EVERY_PART, Host
from interlock.services.host.local import crash_switch
from interlock.services.host.observability.logs import Milestones
from interlock.services.host.observability.metrics import Metrics
from interlock.services.host.observability.notice_metrics import NoticeMetrics
from interlock.services.host.observability.probes import Probes
from interlock.services.project import Project

if TYPE_CHECKING:
    from interlock.services.host.nats.bus import Bus

Survey = Callable[[Journal], Awaitable[int | None]]

_SURVEY_S, _PAUSE_PER_RUN_S = 3.0, 0.02
_PARTS_OF_STAGE = {"all": EVERY_PART, "parse": ("gateway", "parse"), "commit": ("commit", "attest")}


def parts_of(stages: Sequence[str], attest: bool) -> list[str]:
    """Expands the stage names on the command line into the parts of the host that they need."""
    known = (*EVERY_PART, "all")
    for stage in stages:
        if stage not in known:
            hint = did_you_mean(stage, known) or f"choose from: {', '.join(known)}"
            raise InterlockError("invalid_request", f"there is no stage {stage!r}; {hint}")
    wanted = {part for stage in stages for part in _PARTS_OF_STAGE.get(stage, (stage,))}
    return [part for part in EVERY_PART if part in wanted and (attest or part != "attest")]


def stop_signal() -> asyncio.Event:
    """Returns an event that is set on SIGINT, SIGTERM or SIGHUP."""
    stop = asyncio.Event()
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    return stop


async def _publish_nothing(subject: str, view: Run | Task) -> None:
    """Stands in for the bus on an embedded journal, whose clients read the file instead."""


async def serve(
    project: Project,
    parts: Sequence[str],
    capabilities: Sequence[str],
    on_ready: Callable[[str | None], None],
    http: str | None = None,
) -> None:
    """Runs these parts of the host until a signal arrives.

    `on_ready` is called when the parts have started taking messages. Its argument is the URL of the metrics and probes,
    or None if `http` is not set.
    """
    faults, login = crash_switch.from_environment(), accounts.login_for(parts)
    async with AsyncExitStack() as stack:
        watchers: list[Watcher] = [Milestones()]
        metrics = Metrics()
        probes = Probes(metrics.registry)
        url = stack.enter_context(probes.listening(http)) if http else None
        stack.callback(asyncio.create_task(probes.beat()).cancel)
        stack.callback(asyncio.create_task(watchdog.watch()).cancel)
        if url:
            watchers.append(metrics)
            logging.getLogger("interlock").addFilter(metrics)
        if any(map(os.environ.get, ("OTEL_EXPORTER_OTLP_ENDPOINT", "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT"))):
            from interlock.services.host.observability.tracing import Tracing

            watchers.append(stack.enter_context(closing(Tracing(f"interlock-{login.removeprefix('service.')}"))))
        journal = await project.open_journal(login)
        stop = stop_signal()  # Until now a signal just ends the process, which may be waiting for a gateway.
        journal.watchers = watchers
        stack.push_async_callback(journal.storage.close)
        bus = _bus(journal.backend) if project.settings.on_nats else None
        host = Host(project, journal, bus.publish if bus else _publish_nothing, faults, watchers, parts)
        stack.push_async_callback(host.stop, DRAIN_S)
        if bus and "gateway" in parts:
            await bus.provide()
        await host.start(capabilities)
        if bus and "gateway" in parts:
            stack.push_async_callback(bus.stop, DRAIN_S)
            await bus.listen(host.gateway)
        if "gateway" in parts:
            await stack.enter_async_context(ScheduleTimer(host.gateway.schedules).running())
        metrics.serves(host.queues, project.settings.models, host.throttles)
        if host.outbox:
            metrics.registry.register(NoticeMetrics(host.outbox))
        if url:
            for survey in _surveys(project, metrics, journal.backend, "gateway" in parts):
                stack.callback(asyncio.create_task(_repeat(survey, journal)).cancel)
        probes.why_not_ready = lambda: "it is stopping" if stop.is_set() else _storage_fault(journal.storage)
        _tune_garbage_collector()
        on_ready(url)
        while not stop.is_set():
            if bus and bus.is_closed:
                raise Unavailable(f"{bus.why_down}; start this service again")
            with suppress(TimeoutError):
                await asyncio.wait_for(stop.wait(), 1)


def _storage_fault(storage: Storage) -> str | None:
    return storage.disk_fault or (None if storage.connected else "the connection to NATS is down")


def _surveys(project: Project, metrics: Metrics, storage: Storage, is_gateway: bool) -> list[Survey]:
    """Registers the remaining metrics, and returns the surveys of the whole deployment, which only gateways make."""
    from interlock.services.host.observability.schedule_metrics import ScheduleMetrics
    from interlock.services.host.observability.storage_metrics import StorageMetrics

    space = StorageMetrics(metrics.registry, project, storage)
    if not is_gateway:
        return []
    schedules = ScheduleMetrics(metrics.registry, project.settings.schedules)
    return [metrics.survey_queues, metrics.survey_tasks, space.survey, schedules.survey]


def _tune_garbage_collector() -> None:
    """Makes collections rarer and cheaper: imported objects never become garbage, and steps seldom create cycles."""
    gc.collect()
    gc.freeze()
    gc.set_threshold(50_000)


def _bus(storage: Storage) -> "Bus":
    from interlock.journal.backends.jetstream.storage import JetStreamStorage
    from interlock.services.host.nats.bus import Bus

    assert isinstance(storage, JetStreamStorage)
    return Bus(storage)


async def _repeat(survey: Survey, journal: Journal) -> None:
    """Runs a survey forever. The pause between surveys grows with the number of runs that the last one read."""
    while True:
        runs = 0
        try:
            runs = await survey(journal) or 0
        except Exception as error:
            logging.getLogger("interlock").warning("the gauges are stale", extra={"reason": type(error).__name__})
        await asyncio.sleep(max(_SURVEY_S, runs * _PAUSE_PER_RUN_S))
