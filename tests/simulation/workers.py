"""Worker processes: each a real host, with its own caches and its own clock."""

import asyncio
from pathlib import Path

from interlock.journal.store import Journal
from interlock.services.host.host import EVERY_PART, Host
from interlock.services.host.project import Project
from tests.simulation.clock import Process
from tests.simulation.provider import MOST_SKEW_S
from tests.simulation.storage import SimulatedPort

# What a worker may host instead of every stage. The last two fuse some of their work, and hand over the rest.
SOME_PARTS = (("parse",), ("plan",), ("execute",), ("plan", "verify"), ("plan", "execute", "verify"))


class Fleet:
    def __init__(self, broker, provider, settings):
        self.broker, self.loop, self.chance = broker, broker.loop, broker.chance
        self.projects = {fuse: _project(settings, provider, fuse) for fuse in (True, False)}
        self.fused_share = self.chance.choice((0, 0.5, 1, 1))
        self.workers = []
        self.skewed = self.chance.random() < 0.25
        self.listener = None

    def add(self, parts=EVERY_PART):
        self.workers.append(Worker(self, parts))

    async def publish(self, subject, view):
        self.listener(view)


def _project(settings, provider, fuse):
    workers = settings.workers.model_copy(update={"fuse": fuse})
    project = Project(settings.model_copy(update={"workers": workers}), Path("interlock.yaml"))
    project.tools, project.models = provider.tools, {}
    project.catalog = {name: tool.capability for name, tool in provider.tools.items()}
    return project


class Worker(Process):
    def __init__(self, fleet, parts):
        self.parts = parts
        self._fleet, self._loop, self._chance = fleet, fleet.loop, fleet.chance
        self.started = self._stopping = False
        skew_s = self._chance.uniform(-MOST_SKEW_S, MOST_SKEW_S) if fleet.skewed else 0
        self._chance.counts["skewed clock"] += fleet.skewed
        self.port = SimulatedPort(fleet.broker, self)
        project = fleet.projects[self._chance.random() < fleet.fused_share]
        self.host = Host(project, Journal(self.port, lambda: self._loop.now + skew_s), fleet.publish, self._at)
        self.spawn(self._start())

    def spawn(self, coroutine):
        return self._loop.create_task(coroutine, context=self.context())

    async def _start(self):
        await self.host.start(self.parts)
        self.started = True
        self._fleet.broker.ports.append(self.port)

    async def _at(self, point, capability):
        await self._crash_or_pause(point)
        # Only this handler is held up, so the lease is still renewed.
        if self._chance.strikes(f"stall at {point}"):
            await asyncio.sleep(self._chance.span(45))

    async def at_read(self):
        await self._crash_or_pause("a read")

    async def at_write(self):
        await self._crash_or_pause("a write")
        if not self._stopping and self._chance.strikes("graceful stop"):
            self._stopping = True
            self.spawn(self._stop())

    async def _crash_or_pause(self, point):
        if self._chance.strikes(f"crash at {point}"):
            self._exit()
        elif self._chance.strikes(f"pause at {point}"):
            self.frozen_until = self._loop.now + self._chance.span(45)
            self.port.stop_renewing()
        else:
            return
        await asyncio.sleep(0)

    async def _stop(self):
        await self.host.stop(self._chance.span(5))
        self._exit()

    def _exit(self):
        self.dead = True
        self.port.stop_renewing()
        self._fleet.workers.remove(self)
        self._loop.outside(self._chance.span(10), self._fleet.add, self.parts)
