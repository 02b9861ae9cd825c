"""Tells the index and the bus when a run opens a task, starts to wait, or ends. That is stored by then."""

from collections.abc import Awaitable, Callable

from msgspec.structs import replace

from interlock.contracts.events import TasksAnnounced
from interlock.contracts.settings import Settings
from interlock.contracts.views import Run, Task
from interlock.journal.run import views
from interlock.journal.run.cache import RunCache
from interlock.journal.run.state import RunState
from interlock.journal.stage import Outcome
from interlock.journal.storage import Conflict
from interlock.journal.store import Journal, OpenedRecord
from interlock.services.gateway import access, erasure, index
from interlock.services.gateway.disclosure import Disclosure
from interlock.services.gateway.redaction.redactor import Redaction

# Called with a subject, and what to send there.
Publish = Callable[[str, Run | Task], Awaitable[None]]
# An ended run of no more records than this is not worth its place in the cache.
_QUICK_TO_READ = 50


class Notify:
    def __init__(self, journal: Journal, settings: Settings, runs: RunCache, publish: Publish) -> None:
        self._journal = journal
        self._settings = settings
        self._runs = runs
        self._publish = publish
        self._disclosure = Disclosure(journal, settings)

    async def __call__(self, message: OpenedRecord, timer: bool) -> Outcome:
        async with self._runs.hold(message.envelope.run, 0 if timer else message.record.sequence) as folded:
            state, event = folded.state, message.event
            if not state.exists:
                return Outcome()
            ir = await self._journal.ir(state.ir) if state.ir else None
            retention_s = ir.telemetry.retention_s if ir and state.ended else None
            erase_at = None if retention_s is None else state.inbox.attested_at + retention_s
            if state.inbox.erased or (timer and erase_at and self._journal.now() >= erase_at):
                try:
                    await erasure.erase(self._journal, folded, erasure.RETENTION)
                except Conflict:
                    return Outcome(again_at=self._journal.now())
                await index.update(self._journal, state)
                return Outcome()
            if isinstance(event, TasksAnnounced) and ir:
                hide = await self._redaction(state)
                for task in (
                    views.task_view(state, ir, task) for task in views.open_tasks(state) if task.id in event.tasks
                ):
                    for name in {*self._settings.principals, state.principal}:
                        if not access.why_not_decide(access.Caller.named(name, self._settings), task):
                            await self._publish(f"interlock.tasks.{name}", hide.task(task) if hide else task)
            elif views.status(state) != "running" and not timer:
                view = views.run_view(state, ir)
                if hide := await self._redaction(state):
                    view = replace(hide.run(view), truncated=True)
                await self._publish(f"interlock.status.{state.principal}.{state.run}", view)
            await index.update(self._journal, state)
            if state.ended and len(folded.links) <= _QUICK_TO_READ:
                self._runs.forget(state.run)
        return Outcome(again_at=erase_at)

    async def _redaction(self, state: RunState) -> Redaction | None:
        """Nobody asked for a notice, so with `redact: always` it carries no secret, whoever it is for."""
        hide = await self._disclosure.redaction(state) if self._disclosure.always_redacts else None
        return hide if hide and hide.has_secrets else None
