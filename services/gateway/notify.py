"""Tells the index and the bus when a run opens a task, starts to wait, or ends. That is stored by then."""

from collections.abc import Awaitable, Callable

from interlock.contracts.events import Announced
from interlock.contracts.settings import Settings
from interlock.contracts.views import Run, Task
from interlock.journal import views
from interlock.journal.runs import Runs
from interlock.journal.stage import Outcome
from interlock.journal.store import Journal, Message
from interlock.services.gateway import access, index

# Called with a subject, and what to send there.
Publish = Callable[[str, Run | Task], Awaitable[None]]


class Notify:
    def __init__(self, journal: Journal, settings: Settings, runs: Runs, publish: Publish) -> None:
        self._journal = journal
        self._settings = settings
        self._runs = runs
        self._publish = publish

    async def __call__(self, message: Message, timer: bool) -> Outcome:
        async with self._runs.hold(message.envelope.run, message.record.sequence) as folded:
            state, event = folded.state, message.event
            if state.inbox.submitted is None:
                return Outcome()
            ir = await self._journal.ir(state.ir) if state.ir else None
            if isinstance(event, Announced) and ir:
                for task in (task for task in views.open_tasks(state) if task.id in event.tasks):
                    for name in {*self._settings.principals, state.principal}:
                        caller = access.Caller(name, frozenset(self._settings.roles_of(name)))
                        if not access.why_not_decide(caller, state, task):
                            await self._publish(f"interlock.tasks.{name}", views.task_view(state, ir, task))
            elif views.status(state) != "running":
                await self._publish(f"interlock.status.{state.principal}.{state.run}", views.run_view(state, ir))
            await index.update(self._journal, state)
        return Outcome()
