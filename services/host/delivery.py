"""Passes a delivered record to its stage, stores the stage's events, and decides whether to acknowledge it."""

import asyncio
import logging
import traceback
from collections.abc import Sequence
from pathlib import Path

from interlock.contracts.cel import limits
from interlock.contracts.envelopes import Malformed, NewerFormat
from interlock.contracts.errors import InterlockError, Unavailable
from interlock.contracts.events import Apply, CallModel, Event, Prepare, Query, Replied, Report, SetAside, Submitted
from interlock.journal import routing, subjects
from interlock.journal.encryption import KeyGone
from interlock.journal.stage import Stage
from interlock.journal.storage import Conflict, Delivery, Record
from interlock.journal.store import Journal, OpenedRecord, Origin
from interlock.journal.subjects import Queue
from interlock.journal.watchers import Ending, Handled, Watcher
from interlock.services.adapters.worker import Stopping
from interlock.services.commit.crash_points import Faults
from interlock.services.host.intake import Intake
from interlock.services.host.quarantine import KillsWorkers

log = logging.getLogger("interlock")


def trace_id(traceparent: str | None) -> str | None:
    """Returns the trace id in a W3C `traceparent` header."""
    return traceparent[3:35] if traceparent else None


class DeliveryHandler:
    """The handler of one queue's deliveries."""

    def __init__(
        self, journal: Journal, queue: Queue, stage: Stage, faults: Faults, watchers: Sequence[Watcher], intake: Intake
    ) -> None:
        self._intake = intake
        self._journal = journal
        self._queue = queue
        self._stage = stage
        self._faults = faults
        self._watchers = watchers

    async def __call__(self, delivery: Delivery) -> bool:
        """Handles a delivery, and returns whether to acknowledge it.

        A delivery is acknowledged only after the stage's events are stored and its timer is set (rule 10 in
        docs/learn/promises.md).
        """
        record, message, ir, started_at = delivery.record, None, None, self._journal.now()
        events: Sequence[Event] = ()
        ending: Ending = "done"
        try:
            try:
                message = await self._open(record, delivery.timer)
                if self._watchers and self._queue.stage == "verify":
                    ir = await self._journal.ir(message.envelope.ir)
                events = await self._intake.handle(self._queue, delivery, message, self._run)
            except (Unavailable, NewerFormat):
                raise
            except KeyGone:
                pass  # The run has been erased, and this delivery is a timer that it left behind.
            except Exception as error:
                await self._set_aside(record, message, error)
                ending = "set_aside"
        except Stopping:
            ending = "postponed"
        except (Unavailable, NewerFormat) as error:
            log.warning("a message must wait", extra=self._log_fields(record, message) | {"reason": error.message})
            ending = "postponed"
        for watcher in self._watchers:
            seconds = self._journal.now() - started_at
            watcher.handled(
                Handled(
                    self._queue,
                    message,
                    message.event if message else None,
                    ir,
                    events,
                    ending,
                    delivery.redelivered,
                    started_at,
                    seconds,
                )
            )
        return ending != "postponed"

    async def _open(self, record: Record, timer: bool) -> OpenedRecord:
        message = await self._journal.open(record)
        # When the parse stage runs the plan stage in its own process, the plan stage sets its timers on the `Submitted`
        # record, although that record is addressed to the parse stage.
        is_plan_timer = timer and self._queue == routing.PLAN and isinstance(message.event, Submitted)
        if routing.reader(message.event) != self._queue and not is_plan_timer:
            raise Malformed(f"it is not a message for {self._queue.stage}")
        return message

    async def _run(self, message: OpenedRecord, timer: bool) -> Sequence[Event]:
        outcome = await self._stage(message, timer)
        # A run's next step waits for these events, so a run with costly expressions leaves the others half of the time.
        if rest_s := limits.take_rest_s():
            await asyncio.sleep(rest_s)
        if outcome.events and not await self._store_next(message, outcome.events):
            await self._journal.hand_off(self._queue.stage, Origin.of(message), outcome.events)
        if outcome.again_at is not None:
            await self._journal.queues.schedule(self._queue, message.record, outcome.again_at)
        elif isinstance(message.event, Apply | CallModel):
            await self._faults("before_ack", self._queue.pool)
        return outcome.events

    async def _store_next(self, message: OpenedRecord, events: Sequence[Event]) -> bool:
        """Tries to store a report directly after the message, so that it can tell the planner that it `follows`.

        Returns False, having stored nothing, if the run has other work in flight or has gained a record since.
        """
        sequence, report = message.record.sequence, events[0]
        follows = sequence if message.envelope.alone else message.envelope.follows
        # A planner must read a model's reply and its cost, so those cannot be skipped.
        if not follows or len(events) > 1 or not isinstance(report, Report) or isinstance(report, Replied):
            return False
        origin = Origin.of(message)._replace(follows=follows)
        try:
            await self._journal.append(self._queue.stage, routing.reader(report), origin, events, sequence, True)
        except Conflict:
            return False
        return True

    async def _set_aside(self, record: Record, message: OpenedRecord | None, error: Exception) -> None:
        """Logs a record that the stage could not handle, and stores a `SetAside` event for it."""
        reason = _without_values(error)
        log.error("a message was set aside", extra=self._log_fields(record, message) | {"reason": reason})
        # `SetAside` events are delivered to the gateway. If the gateway wrote one for its own failure, it could fail on
        # that event too, and loop forever.
        if self._queue == routing.GATEWAY and (message or subjects.sender_of(record.subject) == "gateway"):
            return
        origin = Origin.of(message) if message else Origin(subjects.run_of(record.subject), causes=(record.hash,))
        blocks = message is not None or not isinstance(error, Malformed)
        event = message.event if message else None
        capability = None if self._queue == subjects.ATTEST or self._queue.pool == subjects.NOBODY else self._queue.pool
        command = (event.step, event.turn) if isinstance(event, Query | Prepare | Apply) else None
        aside = SetAside(record.sequence, reason, blocks, capability, command)
        await self._journal.hand_off(self._queue.stage, origin, [aside])
        if isinstance(error, KillsWorkers):
            await self._intake.quarantine.forget(self._queue, record)

    def _log_fields(self, record: Record, message: OpenedRecord | None) -> dict[str, object]:
        about = {"stage": self._queue.stage, "run": subjects.run_of(record.subject), "record": record.sequence}
        if message:
            about |= {"step": getattr(message.event, "step", None), "trace_id": trace_id(message.envelope.trace)}
        return about


def _without_values(error: Exception) -> str:
    """Describes an error for the log.

    An unexpected exception's text may quote a run's data, so only its type, file and line are given.
    """
    if isinstance(error, InterlockError):
        return error.message
    frame = traceback.extract_tb(error.__traceback__)[-1]
    return f"{type(error).__name__} in {Path(frame.filename).name}, line {frame.lineno}"
