"""Updates the index and sends notices on the bus, when a run gains a task or a label, starts to wait, or ends."""

from collections.abc import Awaitable, Callable
from typing import NamedTuple

from msgspec.structs import replace

from interlock.contracts.envelopes import Malformed, Success
from interlock.contracts.events import Attested, Finished, LabelsAnnounced, Parked, TasksAnnounced
from interlock.contracts.ir import IR
from interlock.contracts.names import principal_token
from interlock.contracts.schedules import schedule_of
from interlock.contracts.settings import Settings
from interlock.contracts.views import Run, Task
from interlock.journal import people, subjects
from interlock.journal.lru import LruCache
from interlock.journal.run import views
from interlock.journal.run.cache import RunCache
from interlock.journal.run.cached_run import CachedRun
from interlock.journal.run.state import RunState
from interlock.journal.stage import Outcome
from interlock.journal.storage import Conflict
from interlock.journal.store import Journal, OpenedRecord
from interlock.services.gateway import access, erasure, index, labels
from interlock.services.gateway.disclosure import Disclosure
from interlock.services.gateway.index_backfill import Backfill
from interlock.services.gateway.label_index import LabelIndex
from interlock.services.gateway.notices.outbox import Outbox
from interlock.services.gateway.redaction.redactor import Redaction

# A function that sends a notice to a subject on the bus.
Publish = Callable[[str, Run | Task], Awaitable[None]]
# An ended run with at most this many records is quick to read again, so it is dropped from the cache.
_MAX_RECORDS_TO_EVICT = 50
_MANY_VALUES, _REST_PER_VALUE_S = 50, 0.002


def _status_subject(view: Run) -> str:
    return f"interlock.status.{principal_token(view.principal)}.{view.run}"


class _Rest(NamedTuple):
    """A pause in the indexing of one run's labels."""

    until: float
    timer: int = 0
    """The sequence of the record whose timer ends the pause, or 0 if no label has been announced during it."""


class Notify:
    """The handler of the gateway's queue. It also erases a run whose retention has ended."""

    def __init__(
        self, journal: Journal, settings: Settings, runs: RunCache, publish: Publish, outbox: Outbox | None = None
    ) -> None:
        self._outbox = outbox
        self._journal = journal
        self._settings = settings
        self._runs = runs
        self._publish = publish
        self._disclosure = Disclosure(journal, settings)
        self._labels = LabelIndex(journal, runs, self._disclosure)
        self._resting: LruCache[str, _Rest] = LruCache(1024)
        self._backfill = Backfill(journal)

    async def __call__(self, message: OpenedRecord, timer: bool) -> Outcome:
        # A timer on a record that went to no queue stands in for its first delivery (see `fused_ends`).
        timer = timer and subjects.is_queued(message.record.subject)
        await self._backfill.ensure()
        async with self._runs.lock(message.envelope.run):
            if isinstance(message.event, LabelsAnnounced):
                return await self._index_labels(message, timer)
            must_read = timer or (self._outbox and self._outbox.wants_successes)
            if not must_read and (success := await self._success(message)):
                await self._publish(_status_subject(success.view), success.view)
                await index.add_success(self._journal, success.summary)
                self._runs.forget(success.view.run)
                return Outcome()
            cached = await self._load(message, timer)
            state, event = cached.state, message.event
            if not state.exists:
                return Outcome()
            if timer and isinstance(event, Parked):
                await index.wake_if_due(self._journal, state)
                return Outcome()
            ir = await self._journal.ir(state.ir) if state.ir else None
            retention_s = ir.telemetry.retention_s if ir and state.ended else None
            erase_at = None if retention_s is None else state.inbox.attested_at + retention_s
            if state.inbox.erased or (timer and erase_at and self._journal.now() >= erase_at):
                try:
                    await erasure.erase(self._journal, cached, erasure.RETENTION)
                except Conflict:
                    return Outcome(again_at=self._journal.now())
                await index.update(self._journal, state)
                return Outcome()
            try:
                # Labels come first, so that whoever gets the notice can find the run by them.
                await self._labels.update(state)
            finally:
                if isinstance(event, TasksAnnounced) and ir:
                    await self._announce_tasks(state, ir, event)
                elif views.status(state) != "running" and not timer:
                    await self._announce_status(state, ir)
                await index.update(self._journal, state)
                if self._outbox and not timer:
                    await self._outbox.add(cached, message)
            if state.ended and len(cached.links) <= _MAX_RECORDS_TO_EVICT:
                self._runs.forget(state.run)
            wakes_at = index.wakes_at(state) if isinstance(event, Parked) and not state.ended else None
        return Outcome(again_at=erase_at or wakes_at or None)

    async def _announce_tasks(self, state: RunState, ir: IR, event: TasksAnnounced) -> None:
        """Sends each task to those who may decide it. A reminder or escalation leaves out those who approved."""
        redaction, settings = await self._redaction(state), await people.everyone(self._journal, self._settings)
        for task in (views.task_view(state, ir, task) for task in views.open_tasks(state) if task.id in event.tasks):
            done = task.approved_by if task.reminders or task.escalated_to else ()
            for name in {*settings.principals, state.principal}.difference(done):
                if not access.why_not_decide(access.Caller.named(name, settings), task):
                    subject = f"interlock.tasks.{principal_token(name)}"
                    await self._publish(subject, redaction.task(task) if redaction else task)

    async def _announce_status(self, state: RunState, ir: IR | None) -> None:
        view = views.run_view(state, ir)
        if redaction := await self._redaction(state):
            view = replace(redaction.run(view), truncated=True)
        await self._publish(_status_subject(view), labels.with_schedule(view))

    async def _index_labels(self, message: OpenedRecord, timer: bool) -> Outcome:
        """Indexes the labels of a run that is still moving, and sends no notice.

        Indexing takes longer the more values a run has, and a fan-out announces each item's. So a run with many values
        rests between indexings, and one announcement's timer stands in for all that come meanwhile.
        """
        run, sequence = message.envelope.run, message.record.sequence
        if not timer and (rest := self._resting.get(run)) and self._journal.now() < rest.until:
            rest = self._resting.put(run, _Rest(rest.until, rest.timer or sequence))
            return Outcome(again_at=rest.until if rest.timer == sequence else None)
        self._resting.drop(run)
        if (state := (await self._load(message, timer)).state).exists:
            await self._labels.update(state)
            if (count := labels.count_values(state)) > _MANY_VALUES:
                self._resting.put(run, _Rest(self._journal.now() + count * _REST_PER_VALUE_S))
        return Outcome()

    async def _success(self, message: OpenedRecord) -> Success | None:
        """Returns the planner's account of a run that has just been attested, so that the run need not be read.

        The attester says only where to look. The account counts if it is the plan stage's own record, since only plan
        may write `Finished`, and nothing but the attestation has come after it.
        """
        run, follows, attested = message.envelope.run, message.envelope.follows, message.event
        if not (follows and isinstance(attested, Attested)) or self._disclosure.always_redacts or schedule_of(run):
            return None
        records = await self._journal.read(self._journal.history(run), follows - 1, message.record.sequence)
        if records[1:] != [message.record]:
            return None
        try:
            opened = await self._journal.open(records[0])
        except Malformed:
            return None
        is_attested = isinstance(opened.event, Finished) and opened.event.round == attested.round
        return opened.envelope.success if is_attested else None

    async def _load(self, message: OpenedRecord, timer: bool) -> CachedRun:
        """Returns the run as it is now. Nothing can change a run's success, so a cache that shows one is enough."""
        run, sequence = message.envelope.run, message.record.sequence
        cached = None if timer else self._runs.peek(run)
        if cached and cached.position == sequence and views.status(cached.state) == "succeeded":
            return cached
        return await self._runs.load(run, 0 if timer else sequence)

    async def _redaction(self, state: RunState) -> Redaction | None:
        """Returns the redaction to apply to a run's notices, or None if they need none.

        Notices are redacted only when the project sets `redact: always`, and then for every recipient.
        """
        redaction = await self._disclosure.redaction(state) if self._disclosure.always_redacts else None
        return redaction if redaction and redaction.has_secrets else None
