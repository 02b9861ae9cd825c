"""Lets the plan stage call the other stages in its process directly, instead of through the journal."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

import msgspec
from msgspec.structs import astuple, replace

from interlock.contracts import events as e
from interlock.contracts.ir import IR
from interlock.contracts.program import Program
from interlock.journal.routing import GATEWAY
from interlock.journal.stage import Outcome, Stage
from interlock.journal.storage import Conflict, Record
from interlock.journal.store import Journal, OpenedRecord, Origin
from interlock.journal.subjects import ATTEST, Queue
from interlock.journal.watchers import Handled, Watcher
from interlock.services.plan.fusion.leases import Leasable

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

    async def take_slot(self) -> bool:
        """Takes a slot for a fused call, which must then release it. Returns False if none comes free in time."""
        try:
            return await (
                asyncio.wait_for(self.slots.acquire(), _SLOT_WAIT_S) if self.slots.locked() else self.slots.acquire()
            )
        except TimeoutError:
            return False


class Direct(NamedTuple):
    """What the planner may call in the other stages of its process, apart from their handlers."""

    judge: Callable[[Program, e.Event], e.Result]
    """The verify stage's gate."""
    read: Callable[[str, Program, e.Invoke], Awaitable[Sequence[e.Event]]] | None
    """The execute stage's answer to one run's read."""
    preview_unread: Callable[[OpenedRecord], Awaitable[e.Previewed | None]] | None
    """The commit stage's answer to a `Prepare`, where that needs no tool and no read."""
    after_apply: Callable[[str], Awaitable[None]]
    """A hook that is given the capability's name once the answer to a fused `Apply` is stored."""
    sign: Callable[[OpenedRecord], Awaitable[OpenedRecord | None]] | None
    """The attester's answer to a `Finished`: its record, stored for no queue, or None if another attester was first."""


class Call(NamedTuple):
    """A fused command, the record that holds it, and the digest of its run's IR."""

    command: Leasable
    record: Record
    ir: str | None


class Answer(NamedTuple):
    """What became of a fused command. If nothing is set, the command must be handed to its stage's queue."""

    events: Sequence[e.Event] = ()
    """Events for the planner to store with its next decision."""
    stored: OpenedRecord | None = None
    """The verify stage's record of a receipt. It directly follows the command, and is addressed to no queue."""
    is_last: bool = False
    """Whether the delivery has nothing left to do: the run has ended, or the answer has gone to its stage's queue."""


class LocalStages:
    """The other stages in the planner's process. Once `stopping` is set, no further command is fused."""

    def __init__(
        self, journal: Journal, stages: Mapping[Queue, Stage], direct: Direct, watchers: Sequence[Watcher]
    ) -> None:
        self._journal = journal
        self._stages = stages
        self._pools = {queue.pool: (queue, each) for queue, each in stages.items() if isinstance(each, LimitedStage)}
        self._direct = direct
        self._watchers = watchers
        self.can_finish = direct.sign is not None and GATEWAY in stages and journal.storage.lanes_exclude
        self.stopping = False
        self.finishing = 0
        """How many runs are being attested and announced here. No queue's backlog counts them."""
        self.is_paused: Callable[[], bool] = bool

    def has_room(self, capability: str) -> bool:
        """Whether the capability is served here, and no delivered command is waiting for one of its slots."""
        if self.stopping or capability not in self._pools or self.is_paused():
            return False
        _, pool = self._pools[capability]
        return not (pool.queued and pool.slots.locked())

    async def compile(self, submission: OpenedRecord) -> Sequence[e.Event]:
        """Returns what the parse and check stages make of a submission, or no events if either cannot say yet."""
        parsed = await self._call(PARSE, submission)
        if not parsed or not isinstance(parsed[-1], e.Parsed):
            return parsed
        checked = await self._call(CHECK, _message(submission, None, submission.event, *parsed))
        return [*parsed, *checked] if checked else ()

    async def answer_now(self, cause: OpenedRecord, ir: str | None, command: e.Propose | e.Prepare) -> e.Result | None:
        """Answers a command that is not stored yet, if that needs no tool."""
        program = await self._journal.program(ir)
        if isinstance(command, e.Propose):
            return self._judge(cause, program, command)
        if self._direct.preview_unread is None or command.mutation.capability not in self._pools:
            return None
        queue, started_at = self._pools[command.mutation.capability][0], self._journal.now()
        try:
            previewed = await self._direct.preview_unread(_message(cause, ir, command))
        except Exception as error:
            _log_fault(queue, error)
            return None
        if previewed is None:
            return None
        self._report(queue, cause, command, [previewed], started_at)
        verdict = self._judge(cause, program, previewed)
        return verdict if isinstance(verdict, e.PreviewVerified) else None

    async def read(self, cause: OpenedRecord, program: Program, command: e.Invoke) -> Sequence[e.Event]:
        """Makes a stored read, and runs the gate on its value. Returns no events if a stage is busy or fails."""
        queue, pool = self._pools[command.capability]
        started_at = self._journal.now()
        if self._direct.read is None or not await pool.take_slot():
            return ()
        try:
            reports = await self._direct.read(cause.envelope.run, program, command)
        except Exception as error:
            _log_fault(queue, error)
            return ()
        finally:
            pool.slots.release()
        self._report(queue, cause, command, reports, started_at)
        if type(produced := reports[0]) is not e.Produced:
            return reports
        verdict = self._judge(cause, program, produced)
        return () if verdict is None else [verdict] if _repeats(verdict, produced) else [produced, verdict]

    async def call(self, cause: OpenedRecord, call: Call) -> Answer:
        """Passes a stored command to the commit stage, and that stage's report to the gate."""
        command, program = call.command, await self._journal.program(call.ir)
        assert not isinstance(command, e.Invoke | e.Finished)
        message = _message(OpenedRecord(call.record, cause.envelope), call.ir, command)
        queue, pool = self._pools[command.mutation.capability]
        if not await pool.take_slot():
            return Answer()
        try:
            reports = await self._call(queue, message, pool.stage)
        finally:
            pool.slots.release()
        if not reports:
            return Answer()
        is_gated = isinstance(reports[0], (e.ReceiptReceived, e.Previewed))
        verdict = self._judge(message, program, reports[0]) if is_gated else None
        if isinstance(verdict, e.ReceiptVerified):
            answer = await self._store_receipt(message, verdict)
        elif verdict:
            return Answer([verdict])
        else:
            await self._journal.hand_off("commit", Origin.of(message), reports)
            answer = Answer(is_last=True)
        if isinstance(command, e.Apply):
            await self._direct.after_apply(command.mutation.capability)
        return answer

    async def _store_receipt(self, message: OpenedRecord, receipt: e.ReceiptVerified) -> Answer:
        """Stores a receipt as the verify stage's own record, since the plan stage may never say what an effect did."""
        origin = Origin.of(message)
        if self._journal.storage.lanes_exclude:
            # A conflict means that the run has moved on, perhaps under another planner, so the lease may be gone.
            with suppress(Conflict):
                record = await self._journal.append("verify", None, origin, [receipt], message.record.sequence, True)
                return Answer(stored=OpenedRecord(record, replace(message.envelope, events=(receipt,))))
        await self._journal.hand_off("verify", origin, [receipt])
        return Answer(is_last=True)

    async def finish(self, cause: OpenedRecord, call: Call) -> Answer:
        """Has a finished run attested and announced. If a stage fails, its queue gets the record."""
        assert self._direct.sign is not None
        queue, message = ATTEST, _message(OpenedRecord(call.record, cause.envelope), call.ir, call.command)
        self.finishing += 1
        try:
            started_at = self._journal.now()
            attested = await self._direct.sign(message)
            self._report(queue, cause, call.command, (), started_at)
            if attested:
                queue, message, started_at = GATEWAY, attested, self._journal.now()
                await self._stages[queue](message, False)
                self._report(queue, cause, message.event, (), started_at)
        except Exception as error:
            _log_fault(queue, error)
            await self._journal.queues.schedule(queue, message.record, self._journal.now())
        finally:
            self.finishing -= 1
        return Answer(is_last=True)

    def _judge(self, cause: OpenedRecord, program: Program, event: e.Event) -> e.Result | None:
        """Runs the gate. Returns None if the verify stage fails."""
        started_at = self._journal.now()
        try:
            verdict = self._direct.judge(program, event)
        except Exception as error:
            _log_fault(VERIFY, error)
            return None
        self._report(VERIFY, cause, event, [verdict], started_at, program.ir)
        return e.FusedPreviewVerified(*astuple(verdict)) if type(verdict) is e.PreviewVerified else verdict

    async def _call(self, queue: Queue, message: OpenedRecord, stage: Stage | None = None) -> Sequence[e.Event]:
        """Calls the queue's handler, or `stage`. Returns no events if it fails or wants a timer."""
        started_at = self._journal.now()
        try:
            outcome = await (stage or self._stages[queue])(message, False)
        except Exception as error:
            _log_fault(queue, error)
            return ()
        if outcome.again_at is not None:
            return ()
        # The host already reports the submission's delivery to the watchers, as the parse stage's work.
        if outcome.events and queue != PARSE:
            self._report(queue, message, message.event, outcome.events, started_at)
        return outcome.events

    def _report(
        self,
        queue: Queue,
        cause: OpenedRecord,
        event: e.Event,
        events: Sequence[e.Event],
        started_at: float,
        ir: IR | None = None,
    ) -> None:
        """Tells the watchers of a fused call, as if it had been a delivery."""
        handled = Handled(queue, cause, event, ir, events, "done", False, started_at, self._journal.now() - started_at)
        for watcher in self._watchers:
            watcher.handled(handled)


def _log_fault(queue: Queue, error: Exception) -> None:
    # The event then goes through the stage's queue. The stage meets the same fault there, and waits or sets it aside.
    log.debug("a fused stage failed", extra={"stage": queue.stage, "reason": type(error).__name__})


def _message(cause: OpenedRecord, ir: str | None, *events: e.Event) -> OpenedRecord:
    """Returns the message that a stage would have been delivered, had the events gone through its queue."""
    return OpenedRecord(cause.record, replace(cause.envelope, ir=ir, events=events))


def _repeats(verdict: e.Result, produced: e.Produced) -> bool:
    """Whether the gate passed the value on unchanged, so that the verdict alone need be stored."""
    if not isinstance(verdict, e.Verified):
        return False
    # Compare the encoded values, since 1 == 1.0 in Python.
    return verdict.value is produced.value or msgspec.json.encode(verdict.value) == msgspec.json.encode(produced.value)
