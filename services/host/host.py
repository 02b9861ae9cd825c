"""The host, which binds stages to their queues and announces what this process offers."""

import asyncio
import secrets
from collections.abc import Collection, Sequence
from contextlib import suppress
from functools import partial

from interlock.contracts import policy
from interlock.contracts.capabilities import Catalog
from interlock.contracts.errors import InterlockError, Unavailable
from interlock.journal import catalog, routing
from interlock.journal.backends.sqlite.database import MEMORY
from interlock.journal.run.cache import RunCache
from interlock.journal.run.unserved import EVERY_TOOL
from interlock.journal.stage import Stage
from interlock.journal.store import Journal
from interlock.journal.subjects import ATTEST, Queue
from interlock.journal.watchers import Watcher
from interlock.services.adapters.lifespans import Lifespans
from interlock.services.adapters.throttling.claims import ThrottledStage
from interlock.services.adapters.throttling.throttles import MAX_WAITING, Throttles
from interlock.services.check.stage import Check
from interlock.services.commit.attest import Attest
from interlock.services.commit.crash_points import Faults, no_faults
from interlock.services.commit.stage import Commit
from interlock.services.execute.stage import Execute
from interlock.services.gateway.api import Gateway
from interlock.services.gateway.notices.outbox import Outbox
from interlock.services.gateway.notify import Notify, Publish
from interlock.services.host.delivery import DeliveryHandler
from interlock.services.host.intake import Intake
from interlock.services.parse.stage import Parse
from interlock.services.plan.fusion.local_stages import Direct, LocalStages
from interlock.services.plan.fusion.wiring import fuse
from interlock.services.plan.stage import Plan
from interlock.services.project import Project
from interlock.services.verify.gate import judge
from interlock.services.verify.stage import Verify

EVERY_PART = ("gateway", *routing.STAGES, "attest")
DRAIN_S = 45.0
# Services that are started together come up in any order. So the check stage waits this many seconds for a missing
# capability to be announced before it rejects a spec.
_START_GRACE_S = 5.0


def _planner_has_cache_alone(parts: Collection[str]) -> bool:
    """Whether the planner may skip records. The gateway and the attester share its cache, and must read every one."""
    return "plan" in parts and "gateway" not in parts and "attest" not in parts


def _snapshot_table(parts: Collection[str]) -> str | None:
    """Returns the table of the snapshots that these parts may believe. No login with fewer rights can write it."""
    if _planner_has_cache_alone(parts):
        return "snapshots-plan"
    if "gateway" not in parts and "plan" not in parts:
        return None
    return "snapshots-gateway" if set(parts) <= {"gateway", "parse"} else "snapshots-all"


class Host:
    """Runs any set of stages in one process, on one journal."""

    def __init__(
        self,
        project: Project,
        journal: Journal,
        publish: Publish,
        faults: Faults = no_faults,
        watchers: Sequence[Watcher] = (),
        parts: Collection[str] = EVERY_PART,
    ) -> None:
        self.project = project
        self.journal = journal
        self._parts = parts
        self.runs = RunCache(journal, snapshot_table=_snapshot_table(parts))
        self.gateway = Gateway(journal, project.settings, self.runs, self._offered, project.workflows)
        self.queues: list[Queue] = []
        self._markers: list[Queue] = []
        self.throttles: Throttles | None = None
        self.outbox: Outbox | None = None
        self._publish = publish
        self._faults = faults
        self._watchers = watchers
        self._name = secrets.token_hex(8)
        self._execute: Execute | None = None
        self._commit: Commit | None = None
        self._lifespans = Lifespans({})
        self._intake: Intake | None = None
        self._local_stages: LocalStages | None = None
        self._heartbeat: asyncio.Task[None] | None = None

    async def _offered(self) -> Catalog:
        return await catalog.capabilities(self.journal) if self.project.settings.on_nats else self.project.catalog

    async def start(self, capabilities: Sequence[str] = ()) -> None:
        """Starts the host's parts, for the capabilities that match the globs in `capabilities`.

        Each capability gets its own consumer, because consumers with overlapping filters would do work twice.
        """
        journal, settings, parts = self.journal, self.project.settings, self._parts
        wait_until = journal.now() + _START_GRACE_S if settings.on_nats else 0
        skips = _planner_has_cache_alone(parts)
        # A dry run has an in-memory journal, and must tell nobody of its tasks.
        if settings.notify and "gateway" in parts and settings.journal != MEMORY and not self.outbox:
            self.outbox = await Outbox.start(journal, settings, self.runs, self.project.folder)
        simple: dict[str, Stage] = {
            "gateway": Notify(journal, settings, self.runs, self._publish, self.outbox),
            "parse": Parse(journal),
            "check": Check(journal, settings, self._offered, wait_until),
            "plan": Plan(journal, self.runs, skips=skips),
            "verify": Verify(journal),
        }
        stages = {Queue(part): stage for part, stage in simple.items() if part in parts}
        stages |= await self._pools(parts, capabilities)
        if attest := await self.attester() if "attest" in parts else None:
            stages[ATTEST] = attest
        slots = dict.fromkeys(stages, settings.workers.concurrency)
        throttled = [queue for queue, stage in stages.items() if isinstance(stage, ThrottledStage)]
        # A waiting call keeps its delivery. The stage itself holds the working ones to `workers.concurrency`.
        slots |= dict.fromkeys(throttled, settings.workers.concurrency + MAX_WAITING)
        tools = self.project.tools if self._execute else {}
        self._intake = intake = Intake(journal, self.runs, tools, settings.workers.concurrency)
        if settings.workers.fuse:
            read = self._execute.answer if self._execute else None
            preview = self._commit.preview_unread if self._commit else None
            direct = Direct(judge, read, preview, partial(self._faults, "before_ack"), attest.sign if attest else None)
            unfused = {*self.project.models, *(queue.pool for queue in throttled)}
            self._local_stages = fuse(journal, self.runs, stages, slots, unfused, self._watchers, skips, direct)
        if self._local_stages:
            self._local_stages.is_paused = intake.quarantine.is_closed
        for queue, stage in stages.items():
            handler = DeliveryHandler(journal, queue, stage, self._faults, self._watchers, intake)
            await journal.queues.consume(queue, handler, slots[queue])
        self.queues = list(stages)
        if not capabilities and (settings.tools or not settings.on_nats):
            self._markers = [Queue(stage, EVERY_TOOL) for stage in ("execute", "commit") if stage in parts]
        await catalog.announce_presence(journal, self._name, [*self.queues, *self._markers])
        self._heartbeat = asyncio.create_task(self._stay_present())

    async def _pools(self, parts: Collection[str], patterns: Sequence[str]) -> dict[Queue, Stage]:
        if "execute" not in parts and "commit" not in parts:
            return {}
        journal, settings, tools = self.journal, self.project.settings, self.project.tools
        self._lifespans = Lifespans(tools)
        self.throttles = throttles = Throttles(journal, settings, tools)
        self._commit = commit = Commit(journal, settings, tools, self._faults, self._lifespans, throttles)
        self._execute = execute = Execute(journal, settings, tools, self.project.models, self._lifespans, throttles)

        def stage_of(queue: Queue) -> Stage:
            if throttles.limits_on(queue.pool):
                return ThrottledStage(throttles, queue.pool, commit.throttled if queue.stage == "commit" else execute)
            return commit if queue.stage == "commit" else execute

        queues = [queue for queue in map(routing.pool_of, self.project.catalog.values()) if queue.stage in parts]
        for pattern in patterns:
            if not any(policy.matches(queue.pool, [pattern]) for queue in queues):
                offered = ", ".join(queue.pool for queue in queues) or "none"
                message = f"no capability matches {pattern!r}; these stages have: {offered}"
                raise InterlockError("invalid_settings", message)
        queues = [queue for queue in queues if policy.matches(queue.pool, patterns or ["*"])]
        await asyncio.gather(*(catalog.announce(journal, self.project.catalog[queue.pool]) for queue in queues))
        return {queue: stage_of(queue) for queue in queues}

    async def attester(self) -> Attest:
        """Returns the stage that signs finished runs, with its key loaded."""
        settings = self.project.settings
        # In-memory journals sign with a throwaway key, so that a dry run cannot pass for one of the project's runs.
        key_path = None if settings.journal == MEMORY else self.project.folder / settings.signing_key
        attest = Attest(self.journal, self.runs, key_path, self._commit.settled if self._commit else None)
        await attest.key()
        return attest

    async def _stay_present(self) -> None:
        while True:
            await asyncio.sleep(catalog.PRESENCE_TTL_S / 3)
            faults = [catalog.NO_ROOM] if self.journal.storage.disk_fault else []
            with suppress(Unavailable):
                await catalog.announce_presence(self.journal, self._name, [*self.queues, *self._markers, *faults])

    async def stop(self, timeout_s: float, finish_model_calls: bool = True) -> None:
        """Stops taking messages, and gives those in progress `timeout_s` seconds to finish. Reads are given up."""
        if self._intake:
            self._intake.stop(finish_model_calls)
        if self._local_stages:
            self._local_stages.stopping = True
        if self.throttles:
            self.throttles.stop_waiting()
        if self.outbox:
            await self.outbox.stop(lambda: bool(self._local_stages and self._local_stages.finishing))
        await self.journal.queues.drain(timeout_s)
        if self._commit:
            await self._commit.sender.abandon_late_calls()
        if self.throttles:
            await self.throttles.close()
        await self._lifespans.leave()
        if self._heartbeat:
            self._heartbeat.cancel()
            self._heartbeat = None
            with suppress(Unavailable):
                await catalog.withdraw_presence(self.journal, self._name)
