"""Binds stages to their queues, and announces what this process offers."""

import asyncio
import secrets
from collections.abc import Collection, Sequence
from contextlib import suppress

from interlock.contracts import policy
from interlock.contracts.capabilities import Catalog
from interlock.contracts.errors import InterlockError, Unavailable
from interlock.journal import catalog, routing
from interlock.journal.backends.sqlite.database import MEMORY
from interlock.journal.run.cache import RunCache
from interlock.journal.stage import Stage
from interlock.journal.store import Journal
from interlock.journal.subjects import ATTEST, Queue
from interlock.journal.watchers import Watcher
from interlock.services.check.stage import Check
from interlock.services.commit.attest import Attest
from interlock.services.commit.crash_points import Faults, no_faults
from interlock.services.commit.stage import Commit
from interlock.services.execute.stage import Execute
from interlock.services.gateway.api import Gateway
from interlock.services.gateway.notify import Notify, Publish
from interlock.services.host.delivery import Handling
from interlock.services.parse.stage import Parse
from interlock.services.plan.fusion.local_stages import CHECK, PARSE, VERIFY, Fusion, Limited
from interlock.services.plan.stage import Plan
from interlock.services.project import Project
from interlock.services.verify.stage import Verify

EVERY_PART = ("gateway", *routing.STAGES, "attest")
DRAIN_S = 45.0
# Services started together come up in any order, so check waits this long for a capability before it rejects a spec.
_START_GRACE_S = 5.0
_MOST_KEPT = 10_000


class Host:
    def __init__(
        self,
        project: Project,
        journal: Journal,
        publish: Publish,
        faults: Faults = no_faults,
        watchers: Sequence[Watcher] = (),
    ) -> None:
        self.project = project
        self.journal = journal
        self.runs = RunCache(journal)
        self.gateway = Gateway(journal, project.settings, self.runs, self._offered)
        self.queues: list[Queue] = []
        self._publish = publish
        self._faults = faults
        self._watchers = watchers
        self._name = secrets.token_hex(8)
        self._commit: Commit | None = None
        self._fusion: Fusion | None = None
        self._heartbeat: asyncio.Task[None] | None = None

    async def _offered(self) -> Catalog:
        return await catalog.capabilities(self.journal) if self.project.settings.on_nats else self.project.catalog

    async def start(self, parts: Collection[str] = EVERY_PART, capabilities: Sequence[str] = ()) -> None:
        """`capabilities` are globs. Each match gets its own consumer: overlapping filters would run work twice."""
        journal, settings = self.journal, self.project.settings
        patient_until = journal.now() + _START_GRACE_S if settings.on_nats else 0
        simple: dict[str, Stage] = {
            "gateway": Notify(journal, settings, self.runs, self._publish),
            "parse": Parse(journal),
            "check": Check(journal, settings, self._offered, patient_until),
            "plan": Plan(journal, self.runs),
            "verify": Verify(journal),
        }
        stages = {Queue(part): stage for part, stage in simple.items() if part in parts}
        stages |= await self._pools(parts, capabilities)
        if "attest" in parts:
            stages[ATTEST] = await self.attester()
        slots = dict.fromkeys(stages, settings.workers.concurrency)
        if settings.workers.fuse and stages.keys() >= {routing.PLAN, VERIFY}:
            self._fuse(stages, slots)
        for queue, stage in stages.items():
            await journal.queues.consume(
                queue, Handling(journal, queue, stage, self._faults, self._watchers), slots[queue]
            )
        self.queues = list(stages)
        await catalog.announce_presence(journal, self._name, self.queues)
        self._heartbeat = asyncio.create_task(self._stay_present())

    def _fuse(self, stages: dict[Queue, Stage], slots: dict[Queue, int]) -> None:
        # A model's call is paid for, so its reply is stored before anything else is done with it.
        reads = [queue for queue in stages if queue.stage == "execute" and queue.pool not in self.project.models]
        stages |= {queue: Limited(stages[queue], slots[queue]) for queue in reads}
        self._fusion = Fusion(self.journal, dict(stages), self._watchers)
        # A delivery is kept during fused reads. Those get slots of their own, so that they hold no other run up.
        room = min(slots[routing.PLAN] * len(reads), _MOST_KEPT)
        stages[routing.PLAN] = plan = Plan(self.journal, self.runs, self._fusion, room)
        slots[routing.PLAN] += room
        if stages.keys() >= {PARSE, CHECK}:
            stages[PARSE], slots[PARSE] = self._fusion.starting(plan), slots[routing.PLAN]

    async def _pools(self, parts: Collection[str], patterns: Sequence[str]) -> dict[Queue, Stage]:
        if "execute" not in parts and "commit" not in parts:
            return {}
        journal, settings, tools = self.journal, self.project.settings, self.project.tools
        self._commit = Commit(journal, settings, tools, self._faults)
        stages: dict[str, Stage] = {
            "execute": Execute(journal, settings, tools, self.project.models),
            "commit": self._commit,
        }
        queues = [queue for queue in map(routing.pool_of, self.project.catalog.values()) if queue.stage in parts]
        for pattern in patterns:
            if not any(policy.matches(queue.pool, [pattern]) for queue in queues):
                offered = ", ".join(queue.pool for queue in queues) or "none"
                raise InterlockError(
                    "invalid_settings", f"no capability matches {pattern!r}; these stages have: {offered}"
                )
        queues = [queue for queue in queues if policy.matches(queue.pool, patterns or ["*"])]
        await asyncio.gather(*(catalog.announce(journal, self.project.catalog[queue.pool]) for queue in queues))
        return {queue: stages[queue.stage] for queue in queues}

    async def attester(self) -> Attest:
        settings = self.project.settings
        # What is kept nowhere is no run of the project's, and is not signed as one.
        attest = Attest(
            self.journal,
            self.runs,
            None if settings.journal == MEMORY else self.project.folder / settings.signing_key,
        )
        await attest.key()
        return attest

    async def _stay_present(self) -> None:
        while True:
            await asyncio.sleep(catalog.PRESENCE_TTL_S / 3)
            with suppress(Unavailable):
                await catalog.announce_presence(self.journal, self._name, self.queues)

    async def stop(self, timeout_s: float) -> None:
        """Takes no more messages, and gives those in hand that long to finish."""
        if self._fusion:
            self._fusion.stopping = True
        await self.journal.queues.drain(timeout_s)
        if self._commit:
            await self._commit.sender.abandon_late_calls()
        if self._heartbeat:
            self._heartbeat.cancel()
            self._heartbeat = None
            with suppress(Unavailable):
                await catalog.withdraw_presence(self.journal, self._name)
