"""Lets the plan stage call the other stages in its process directly, instead of through the journal."""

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

log = logging.getLogger("interlock")

PARSE, CHECK, VERIFY = Queue("parse"), Queue("check"), Queue("verify")
# How long a fused read waits for one of its capability's slots before it is handed to that capability's queue.
_SLOT_WAIT_S = 0.25


class LimitedStage:
    """A capability's stage, with one limit on its concurrent calls, whether they are delivered or fused."""

    def __init__(self, stage: Stage, concurrency: int) -> None:
        self.stage = stage
        self.slots = asyncio.Semaphore(concurrency)
        self.queued = 0
        """How many delivered calls are running or waiting for a slot."""

    async def __call__(self, message: OpenedRecord, timer: bool) -> Outcome:
        self.queued += 1
        try:
            async with self.slots:
                return await self.stage(message, timer)
        finally:
            self.queued -= 1

    async def call_soon(self, message: OpenedRecord) -> Outcome:
        """Makes a fused call. The outcome has no events if no slot comes free in time."""
        try:
            await (
                asyncio.wait_for(self.slots.acquire(), _SLOT_WAIT_S) if self.slots.locked() else self.slots.acquire()
            )
        except TimeoutError:
            return Outcome()
        try:
            return await self.stage(message, False)
        finally:
            self.slots.release()


class LocalStages:
    """The other stages in the planner's process. Once `stopping` is set, no further read is fused."""

    def __init__(self, journal: Journal, stages: Mapping[Queue, Stage], watchers: Sequence[Watcher]) -> None:
        self._journal = journal
        self._stages = stages
        self._watchers = watchers
        self.stopping = False

    def can_read(self, command: e.Invoke) -> bool:
        """Whether the capability is served here, and no delivered read is waiting for one of its slots."""
        pool = self._stages.get(Queue("execute", command.capability))
        return isinstance(pool, LimitedStage) and not self.stopping and not (pool.queued and pool.slots.locked())

    async def answer(self, cause: OpenedRecord, ir: str | None, event: e.Event) -> Sequence[e.Event]:
        """Passes an event from stage to stage until the plan stage is next, and returns the events that the stages
        made.

        Returns no events if a stage is busy or fails. The caller must then hand the event off through the journal.
        """
        chain = [event]
        while (queue := routing.reader(chain[-1])) != routing.PLAN:
            assert queue is not None
            message = OpenedRecord(cause.record, replace(cause.envelope, ir=ir, events=tuple(chain)))
            if not (events := await self._call(queue, message)):
                return ()
            chain += events
        return _without_repeats(chain[1:])

    async def _call(self, queue: Queue, message: OpenedRecord) -> Sequence[e.Event]:
        stage, started_at = self._stages[queue], self._journal.now()
        try:
            outcome = await (stage.call_soon(message) if isinstance(stage, LimitedStage) else stage(message, False))
        except Exception as error:
            # The caller hands the event off through the journal instead. The stage that receives it then meets the same
            # fault, and waits or sets the record aside.
            log.debug("a fused stage failed", extra={"stage": queue.stage, "reason": type(error).__name__})
            return ()
        # The host already reports the submission's delivery to the watchers, as the parse stage's work.
        if self._watchers and outcome.events and queue != PARSE:
            ir = await self._journal.ir(message.envelope.ir) if queue == VERIFY else None
            handled = Handled(
                queue, message, ir, outcome.events, "done", False, started_at, self._journal.now() - started_at
            )
            for watcher in self._watchers:
                watcher.handled(handled)
        return outcome.events


def _without_repeats(events: list[e.Event]) -> list[e.Event]:
    """Drops a `Produced` event whose value the gate passed on unchanged, so that the value is stored once."""
    match events:
        case [e.Produced(value=raw), e.Verified(value=passed)]:
            # Compare the encoded values, since 1 == 1.0 in Python.
            unchanged = raw is passed or msgspec.json.encode(raw) == msgspec.json.encode(passed)
            return events[1:] if unchanged else events
    return events
