"""Lets the plan stage call the other stages in its process directly, instead of through the journal."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import NamedTuple

import msgspec
from msgspec.structs import astuple, replace

from interlock.contracts import events as e
from interlock.journal import routing
from interlock.journal.stage import Outcome, Stage
from interlock.journal.storage import Conflict, Record
from interlock.journal.store import Journal, OpenedRecord, Origin
from interlock.journal.subjects import Queue
from interlock.journal.watchers import Handled, Watcher

log = logging.getLogger("interlock")

PARSE, CHECK, VERIFY = Queue("parse"), Queue("check"), Queue("verify")
# How long a fused command waits for one of its capability's slots before it is handed to that capability's queue.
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


class Call(NamedTuple):
    """A fused command, the record that holds it, and the digest of its run's IR."""

    command: e.Fusable
    record: Record
    ir: str | None


class Answer(NamedTuple):
    """What became of a fused command. If nothing is set, the command must be handed to its stage's queue."""

    events: Sequence[e.Event] = ()
    """Events for the planner to store with its next decision."""
    stored: OpenedRecord | None = None
    """The verify stage's record of a receipt. It directly follows the command, and is addressed to no queue."""
    is_queued: bool = False
    """Whether the answer has been stored in the usual way, addressed to the stage that must act on it."""


class LocalStages:
    """The other stages in the planner's process. Once `stopping` is set, no further command is fused."""

    def __init__(
        self,
        journal: Journal,
        stages: Mapping[Queue, Stage],
        watchers: Sequence[Watcher],
        preview_unread: Stage | None,
        after_apply: Callable[[str], Awaitable[None]],
    ) -> None:
        """`preview_unread` is the commit stage's, if it runs here.

        `after_apply` is called with the capability's name once the answer to a fused `Apply` is stored.
        """
        self._journal = journal
        self._stages = stages
        self._watchers = watchers
        self._preview_unread = preview_unread
        self._after_apply = after_apply
        self.stopping = False

    def has_room(self, queue: Queue) -> bool:
        """Whether the capability is served here, and no delivered command is waiting for one of its slots."""
        pool = self._stages.get(queue)
        return isinstance(pool, LimitedStage) and not self.stopping and not (pool.queued and pool.slots.locked())

    async def answer_now(
        self, cause: OpenedRecord, ir: str | None, command: e.Propose | e.Prepare
    ) -> Sequence[e.Event]:
        """Answers a command that is not stored yet, or returns no events."""
        if isinstance(command, e.Propose):
            return await self.answer(cause, ir, command)
        queue = Queue("commit", command.mutation.capability)
        if self._preview_unread is None or queue not in self._stages:
            return ()
        previewed = await self._call(queue, _message(cause, ir, command), self._preview_unread)
        verdict = await self._verdict(cause, ir, previewed[0]) if previewed else None
        return [verdict] if isinstance(verdict, e.PreviewVerified) else ()

    async def call(self, cause: OpenedRecord, call: Call) -> Answer:
        """Passes a stored command to its stage, and the stage's report to the gate."""
        command = call.command
        if isinstance(command, e.Invoke):
            return Answer(await self.answer(cause, call.ir, command))
        message = _message(OpenedRecord(call.record, cause.envelope), call.ir, command)
        if not (reports := await self._call(Queue("commit", command.mutation.capability), message)):
            return Answer()
        is_gated = isinstance(reports[0], (e.Previewed, e.ReceiptReceived))
        verdict = await self._verdict(message, call.ir, reports[0]) if is_gated else None
        if isinstance(verdict, e.ReceiptVerified):
            answer = await self._store_receipt(message, verdict)
        elif verdict:
            return Answer([verdict])
        else:
            await self._journal.hand_off("commit", Origin.of(message), reports)
            answer = Answer(is_queued=True)
        if isinstance(command, e.Apply):
            await self._after_apply(command.mutation.capability)
        return answer

    async def _store_receipt(self, message: OpenedRecord, receipt: e.ReceiptVerified) -> Answer:
        """Stores a receipt as the verify stage's own record, since the plan stage may never say what an effect did."""
        origin = Origin.of(message)
        try:
            record = await self._journal.append("verify", None, origin, [receipt], message.record.sequence, True)
        except Conflict:
            # The run has moved on, perhaps under another planner, so the lease no longer covers the receipt.
            await self._journal.hand_off("verify", origin, [receipt])
            return Answer(is_queued=True)
        return Answer(stored=OpenedRecord(record, replace(message.envelope, events=(receipt,))))

    async def _verdict(self, cause: OpenedRecord, ir: str | None, report: e.Event) -> e.Event | None:
        """Runs the gate on one of the commit stage's reports. Returns None if the verify stage fails."""
        verdict = next(iter(await self._call(VERIFY, _message(cause, ir, report))), None)
        return e.FusedPreviewVerified(*astuple(verdict)) if isinstance(verdict, e.PreviewVerified) else verdict

    async def answer(self, cause: OpenedRecord, ir: str | None, event: e.Event) -> Sequence[e.Event]:
        """Passes an event from stage to stage until the plan stage is next, and returns the events that they made.

        Returns no events if a stage is busy or fails. The caller must then hand the event off through the journal.
        """
        chain = [event]
        while (queue := routing.reader(chain[-1])) != routing.PLAN:
            assert queue is not None
            if not (events := await self._call(queue, _message(cause, ir, *chain))):
                return ()
            chain += events
        return _without_repeats(chain[1:])

    async def _call(self, queue: Queue, message: OpenedRecord, stage: Stage | None = None) -> Sequence[e.Event]:
        """Calls the queue's stage, or `stage`. Returns no events if the stage is busy, fails or wants a timer."""
        stage, started_at = stage or self._stages[queue], self._journal.now()
        try:
            outcome = await (stage.call_soon(message) if isinstance(stage, LimitedStage) else stage(message, False))
        except Exception as error:
            # The caller hands the event off through the journal instead. The stage that receives it then meets the same
            # fault, and waits or sets the record aside.
            log.debug("a fused stage failed", extra={"stage": queue.stage, "reason": type(error).__name__})
            return ()
        if outcome.again_at is not None:
            return ()
        # The host already reports the submission's delivery to the watchers, as the parse stage's work.
        if self._watchers and outcome.events and queue != PARSE:
            ir = (await self._journal.program(message.envelope.ir)).ir if queue == VERIFY else None
            handled = Handled(
                queue, message, ir, outcome.events, "done", False, started_at, self._journal.now() - started_at
            )
            for watcher in self._watchers:
                watcher.handled(handled)
        return outcome.events


def _message(cause: OpenedRecord, ir: str | None, *events: e.Event) -> OpenedRecord:
    """Returns the message that a stage would have been delivered, had the events gone through its queue."""
    return OpenedRecord(cause.record, replace(cause.envelope, ir=ir, events=events))


def _without_repeats(events: list[e.Event]) -> list[e.Event]:
    """Drops a `Produced` event whose value the gate passed on unchanged, so that the value is stored once."""
    match events:
        case [e.Produced(value=raw), e.Verified(value=passed)]:
            # Compare the encoded values, since 1 == 1.0 in Python.
            unchanged = raw is passed or msgspec.json.encode(raw) == msgspec.json.encode(passed)
            return events[1:] if unchanged else events
    return events
