"""What a worker does around a stage's work, so that one run cannot harm the others."""

from collections.abc import Awaitable, Callable, Mapping, Sequence

from interlock.contracts.errors import Unavailable
from interlock.contracts.events import CallModel, Event, Query
from interlock.journal import routing
from interlock.journal.run.cache import RunCache
from interlock.journal.storage import Delivery
from interlock.journal.store import Journal, OpenedRecord
from interlock.journal.subjects import Queue
from interlock.services.adapters import worker
from interlock.services.adapters.adapter import Adapter
from interlock.services.adapters.python.adapter import PythonAdapter
from interlock.services.adapters.worker import Worker
from interlock.services.host.quarantine import Quarantine
from interlock.services.host.relevance import Relevance

_RECHECK_S = 1.0

Work = Callable[[OpenedRecord, bool], Awaitable[Sequence[Event]]]


class Intake:
    """Drops the deliveries that no run needs, and quarantines those that may have killed a worker."""

    def __init__(self, journal: Journal, runs: RunCache, tools: Mapping[str, Adapter], concurrency: int) -> None:
        self._journal = journal
        self._relevance = Relevance(journal, runs)
        self.quarantine = Quarantine(journal)
        self._tool_calls, self._model_calls = Worker(concurrency), Worker(concurrency)
        self._in_process = {name for name, tool in tools.items() if isinstance(tool, PythonAdapter)}
        self._reading: set[tuple[str, int]] = set()

    def stop(self, finish_model_calls: bool) -> None:
        """Gives up on reads, previews and look-ups. A model call costs money, so it may be left to finish."""
        self._tool_calls.stop()
        if not finish_model_calls:
            self._model_calls.stop()

    async def handle(self, queue: Queue, delivery: Delivery, message: OpenedRecord, work: Work) -> Sequence[Event]:
        """Does the work unless the run no longer needs it, and returns the events that it stored."""
        worker.CURRENT.set(self._model_calls if type(message.event) is CallModel else self._tool_calls)
        # This task may have been started by another delivery's, and have a copy of its context.
        worker.CURRENT_TRY.set(None)
        if queue == routing.PLAN:
            return await work(message, delivery.timer)
        if not isinstance(message.event, Query):
            return await self._handle(queue, delivery, message, work)
        if (name := (message.envelope.run, message.record.sequence)) in self._reading:
            raise Unavailable("this worker is still making the call")
        self._reading.add(name)
        try:
            return await self._handle(queue, delivery, message, work)
        finally:
            self._reading.discard(name)

    async def _handle(self, queue: Queue, delivery: Delivery, message: OpenedRecord, work: Work) -> Sequence[Event]:
        if queue.pool in self._in_process:
            if delivery.redelivered:
                return await self._try_again(queue, delivery, message, work)
            if self.quarantine.is_closed():
                await self.quarantine.opened()
        if self._relevance.is_in_doubt(delivery, message) and not await self._is_wanted(queue, delivery, message):
            return ()
        return await work(message, delivery.timer)

    async def _try_again(self, queue: Queue, delivery: Delivery, message: OpenedRecord, work: Work) -> Sequence[Event]:
        if not await self._is_wanted(queue, delivery, message):
            await self.quarantine.forget(queue, message.record)
            return ()
        asked_at = self._journal.now()
        async with self.quarantine.trying(queue, message.record):
            # The run may have been cancelled during a wait for its turn.
            if self._journal.now() - asked_at > _RECHECK_S and not await self._is_wanted(queue, delivery, message):
                return ()
            return await work(message, delivery.timer)

    async def _is_wanted(self, queue: Queue, delivery: Delivery, message: OpenedRecord) -> bool:
        verdict = await self._relevance.check(delivery, message)
        if verdict == "stopping":
            await self._journal.queues.schedule(queue, message.record, self._journal.now() + _RECHECK_S)
        return verdict == "wanted"
