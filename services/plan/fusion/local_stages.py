"""Stages that share a process with plan, called at once instead of through the journal."""

import asyncio
import logging
from collections.abc import Mapping, Sequence

import msgspec
from msgspec.structs import replace

from interlock.contracts import events as e
from interlock.journal import routing
from interlock.journal.stage import Outcome, Stage
from interlock.journal.store import Journal, OpenedRecord
from interlock.journal.subjects import Queue
from interlock.journal.watchers import Handled, Watcher
from interlock.services.plan.stage import Plan

log = logging.getLogger("interlock")

PARSE, CHECK, VERIFY = Queue("parse"), Queue("check"), Queue("verify")
# How long a read waits for one of its capability's slots, before it joins that queue as any other would.
_PATIENCE_S = 0.25


class Limited:
    """One limit on a capability's calls, whether they were delivered or fused."""

    def __init__(self, stage: Stage, concurrency: int) -> None:
        self.stage = stage
        self.slots = asyncio.Semaphore(concurrency)
        self.queued = 0
        """Deliveries in hand."""

    async def __call__(self, message: OpenedRecord, timer: bool) -> Outcome:
        self.queued += 1
        try:
            async with self.slots:
                return await self.stage(message, timer)
        finally:
            self.queued -= 1

    async def call_soon(self, message: OpenedRecord) -> Outcome:
        """With no events, if no slot comes free in time."""
        try:
            await (asyncio.wait_for(self.slots.acquire(), _PATIENCE_S) if self.slots.locked() else self.slots.acquire())
        except TimeoutError:
            return Outcome()
        try:
            return await self.stage(message, False)
        finally:
            self.slots.release()


class Fusion:
    def __init__(self, journal: Journal, stages: Mapping[Queue, Stage], watchers: Sequence[Watcher]) -> None:
        self._journal = journal
        self._stages = stages
        self._watchers = watchers
        self.stopping = False

    def can_answer(self, command: e.Invoke | e.Propose) -> bool:
        if isinstance(command, e.Propose):
            return True
        pool = self._stages.get(Queue("execute", command.capability))
        return isinstance(pool, Limited) and not self.stopping and not (pool.queued and pool.slots.locked())

    async def answer(self, cause: OpenedRecord, ir: str | None, event: e.Event) -> Sequence[e.Event]:
        said = [event]
        while (queue := routing.reader(said[-1])) != routing.PLAN:
            assert queue is not None
            message = OpenedRecord(cause.record, replace(cause.envelope, ir=ir, events=tuple(said)))
            if not (events := await self._call(queue, message)):
                return ()
            said += events
        return _without_repeats(said[1:])

    async def _call(self, queue: Queue, message: OpenedRecord) -> Sequence[e.Event]:
        stage, started_at = self._stages[queue], self._journal.now()
        try:
            outcome = await (stage.call_soon(message) if isinstance(stage, Limited) else stage(message, False))
        except Exception as error:
            # It meets the same fault as a delivery, where it waits or is set aside under its own stage.
            log.debug("a fused stage failed", extra={"stage": queue.stage, "reason": type(error).__name__})
            return ()
        # The submission's own delivery is counted as parse's.
        if self._watchers and outcome.events and queue != PARSE:
            ir = await self._journal.ir(message.envelope.ir) if queue == VERIFY else None
            handled = Handled(
                queue, message, ir, outcome.events, "done", False, started_at, self._journal.now() - started_at
            )
            for watcher in self._watchers:
                watcher.handled(handled)
        return outcome.events

    def starting(self, plan: Plan) -> Stage:
        """Parse's stage, for a process that has check too."""

        async def start(message: OpenedRecord, timer: bool) -> Outcome:
            if compiled := await self.answer(message, None, message.event):
                await plan.start(message, timer, compiled)
                return Outcome()
            return await self._stages[PARSE](message, timer)

        return start


def _without_repeats(events: list[e.Event]) -> list[e.Event]:
    """What a tool returned is stored once, if the gate passed it on unchanged."""
    match events:
        case [e.Produced(value=raw), e.Verified(value=passed)]:
            # As text, since 1 == 1.0.
            unchanged = raw is passed or msgspec.json.encode(raw) == msgspec.json.encode(passed)
            return events[1:] if unchanged else events
    return events
