"""One delivery to one stage: what is stored, and when it is acknowledged."""

import logging
import traceback
from pathlib import Path

from interlock.contracts.envelopes import Malformed, NewerFormat
from interlock.contracts.errors import InterlockError, Unavailable
from interlock.contracts.events import Apply, Consult, SetAside
from interlock.journal import routing, subjects
from interlock.journal.port import Delivery, Record
from interlock.journal.sealing import KeyGone
from interlock.journal.stage import Stage
from interlock.journal.store import Journal, Message, Origin
from interlock.journal.subjects import Queue
from interlock.services.commit.faults import Faults

log = logging.getLogger("interlock")


class Handling:
    def __init__(self, journal: Journal, queue: Queue, stage: Stage, faults: Faults) -> None:
        self._journal = journal
        self._queue = queue
        self._stage = stage
        self._faults = faults

    async def __call__(self, delivery: Delivery) -> bool:
        """Acknowledges only once the stage's events are stored and its timer is set (rule 10)."""
        record, message = delivery.record, None
        try:
            try:
                message = await self._open(record)
                await self._run(message, delivery.timer)
            except (Unavailable, NewerFormat):
                raise
            except KeyGone:
                return True  # A leftover timer of an erased run.
            except Exception as error:
                await self._set_aside(record, message, error)
        except (Unavailable, NewerFormat) as error:
            log.warning("a message must wait", extra=self._about(record) | {"reason": error.message})
            return False
        return True

    async def _open(self, record: Record) -> Message:
        message = await self._journal.open(record)
        if routing.reader(message.event) != self._queue:
            raise Malformed(f"it is not a message for {self._queue.stage}")
        return message

    async def _run(self, message: Message, timer: bool) -> None:
        outcome = await self._stage(message, timer)
        await self._journal.hand_off(self._queue.stage, Origin.of(message), outcome.events)
        if outcome.again_at is not None:
            await self._journal.port.schedule(self._queue, message.record, outcome.again_at)
        elif isinstance(message.event, Apply | Consult):
            await self._faults("before_ack", self._queue.pool)

    async def _set_aside(self, record: Record, message: Message | None, error: Exception) -> None:
        reason = _without_values(error)
        log.error("a message was set aside", extra=self._about(record) | {"reason": reason})
        # The gateway reads these, so its own failure on one must not make another.
        if self._queue == routing.GATEWAY and (message or subjects.sender_of(record.subject) == "gateway"):
            return
        origin = Origin.of(message) if message else Origin(subjects.run_of(record.subject), causes=(record.hash,))
        blocks = message is not None or not isinstance(error, Malformed)
        await self._journal.hand_off(self._queue.stage, origin, [SetAside(record.sequence, reason, blocks)])

    def _about(self, record: Record) -> dict[str, object]:
        return {"stage": self._queue.stage, "run": subjects.run_of(record.subject), "record": record.sequence}


def _without_values(error: Exception) -> str:
    """An unforeseen exception's text may quote a run's data, so only its type and place are kept."""
    if isinstance(error, InterlockError):
        return error.message
    frame = traceback.extract_tb(error.__traceback__)[-1]
    return f"{type(error).__name__} in {Path(frame.filename).name}, line {frame.lineno}"
