"""Worker processes: each a real host, with its own caches, its own clock, and the policy that it started under."""

import asyncio
from pathlib import Path

from interlock.contracts.views import Run
from interlock.journal.store import Journal
from interlock.services.host.host import EVERY_PART, Host
from interlock.services.project import Project
from tests.simulation.clock import Process
from tests.simulation.policies import settings_for
from tests.simulation.provider import MOST_SKEW_S
from tests.simulation.storage import SimulatedStorage

# What a worker may host instead of every stage. The last two fuse some of their work, and hand over the rest.
SOME_PARTS = (("parse",), ("plan",), ("execute",), ("plan", "verify"), ("plan", "execute", "verify"))


class Fleet:
    def __init__(self, broker, provider, policy, encrypted):
        self.broker, self.loop, self.chance = broker, broker.loop, broker.chance
        self.provider, self.encrypted = provider, encrypted
        # Oldest first. A worker starts under the last.
        self.policies = [policy]
        self.fused_share = self.chance.choice((0, 0.5, 1, 1))
        self.workers = []
        self.skewed = self.chance.random() < 0.25
        self.listener = None
        self.announced = set()

    def add(self, parts=EVERY_PART):
        self.workers.append(Worker(self, parts))

    def change_policy(self, change):
        """Most workers are restarted soon. The others keep the old policy until they happen to stop."""
        self.policies.append(self.policies[-1]._replace(**change))
        self.chance.counts["(policy changed)"] += 1
        for worker in self.workers:
            if self.chance.random() < 0.7:
                self.loop.outside(self.chance.span(20), worker.restart)

    async def publish(self, subject, view):
        if isinstance(view, Run):
            self.announced.add((view.run, view.status))
        self.listener(view)


def _project(settings, provider):
    project = Project(settings, Path("interlock.yaml"))
    project.tools, project.models = provider.tools, {}
    project.catalog = {name: tool.capability for name, tool in provider.tools.items()}
    return project


class Worker(Process):
    def __init__(self, fleet, parts):
        self.parts, self.policy = parts, fleet.policies[-1]
        self._fleet, self._loop, self._chance = fleet, fleet.loop, fleet.chance
        self.started = self._stopping = False
        skew_s = self._chance.uniform(-MOST_SKEW_S, MOST_SKEW_S) if fleet.skewed else 0
        self._chance.counts["skewed clock"] += fleet.skewed
        self.storage = SimulatedStorage(fleet.broker, self)
        fuse = self._chance.random() < fleet.fused_share
        project = _project(settings_for(self.policy, fleet.encrypted, fuse), fleet.provider)
        self.host = Host(
            project, Journal(self.storage, lambda: self._loop.now + skew_s), fleet.publish, self._at, parts=parts
        )
        self.spawn(self._start())

    def spawn(self, coroutine):
        return self._loop.create_task(coroutine, context=self.context())

    async def _start(self):
        await self.host.start()
        self.started = True
        self._fleet.broker.ports.append(self.storage)

    async def _at(self, point, capability):
        await self._crash_or_pause(point)
        # Only this handler is held up, so the lease is still renewed.
        if self._chance.strikes(f"stall at {point}"):
            await asyncio.sleep(self._chance.span(45))

    async def at_read(self):
        await self._crash_or_pause("a read")

    async def at_call(self):
        """Only the throttles' theme has this fault."""
        await self._crash_or_pause("a call")

    async def at_write(self):
        await self._crash_or_pause("a write")
        if not self._stopping and self._chance.strikes("graceful stop"):
            self.restart()

    def restart(self):
        if self.started and not (self._stopping or self.dead):
            self._stopping = True
            self.spawn(self._stop())

    async def _crash_or_pause(self, point):
        if self._chance.strikes(f"crash at {point}"):
            self._exit()
        elif self._chance.strikes(f"pause at {point}"):
            self.frozen_until = self._loop.now + self._chance.span(45)
            self.storage.stop_renewing()
        else:
            return
        await asyncio.sleep(0)

    async def _stop(self):
        await self.host.stop(self._chance.span(5))
        self._exit()

    def _exit(self):
        self.dead = True
        self.storage.stop_renewing()
        self._fleet.workers.remove(self)
        self._loop.outside(self._chance.span(10), self._fleet.add, self.parts)
