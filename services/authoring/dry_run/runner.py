"""Executes one dry run.

The real stages run on an in-memory journal. Tools and people are scripted, and the clock jumps to the next timer.
"""

import asyncio
from dataclasses import dataclass, replace
from datetime import datetime

from interlock.contracts import events as e
from interlock.contracts.errors import InterlockError
from interlock.contracts.ir import IR
from interlock.contracts.values import Json
from interlock.contracts.views import Run, Task
from interlock.journal.backends.sqlite.database import MEMORY
from interlock.journal.backends.sqlite.storage import SqliteStorage
from interlock.journal.run import views
from interlock.journal.run.state import RunState
from interlock.journal.store import Journal
from interlock.services.authoring.dry_run.people import People
from interlock.services.authoring.dry_run.samples import START
from interlock.services.authoring.dry_run.scripted import Script, ScriptedModel, ScriptedTool
from interlock.services.host.host import Host
from interlock.services.project import Project

# The most decisions and clock jumps in one dry run. The limit stops a scenario that keeps approving a step that keeps
# failing.
_MAX_MOVES = 5000


@dataclass
class DryRun:
    """The result of a dry run."""

    run: Run
    script: Script
    events: list[e.Event]
    problems: list[str]
    """Mistakes in the scenario itself, such as a missing reply."""


async def execute_dry_run(
    project: Project,
    spec: str,
    ir: IR,
    script: Script,
    principal: str,
    max_moves: int = _MAX_MOVES,
    run: str = "dry-run",
) -> DryRun:
    return await _Runner(project, ir, script, script.world.as_ or principal, run).execute(spec, max_moves)


async def _ignore_notification(subject: str, view: Run | Task) -> None:
    """Drops the host's notifications, since the runner reads the journal directly."""


class _Runner:
    def __init__(self, project: Project, ir: IR, script: Script, principal: str, run: str) -> None:
        self.world, self.principal, self.script, self.run = script.world, principal, script, run
        self.principals = dict(project.settings.principals)
        settings = project.settings.model_copy(
            update={"journal": MEMORY, "principals": self.principals, "throttle": []}
        )
        self.project = replace(project, settings=settings)
        self.project.tools = {name: ScriptedTool(each.capability, self.script) for name, each in project.tools.items()}
        self.project.models = {
            name: ScriptedModel(each.capability, self.script, ir) for name, each in project.models.items()
        }
        self.now = _instant(self.world.now or START)
        self.ir, self.people = ir, People(script, self.principals)
        self.signalled: dict[str, int] = {}

    async def execute(self, spec: str, max_moves: int) -> DryRun:
        self.storage = await SqliteStorage.open(MEMORY, clock=lambda: self.now)
        journal = Journal(self.storage, lambda: self.now)
        self.host = Host(self.project, journal, _ignore_notification)
        problems: list[str] = []
        try:
            await self.host.start()
            what = {"spec": spec}
            if published := self.world.published:
                await self._call_gateway(self.principal if published is True else published, "publish", spec=spec)
                what = {"workflow": self.ir.workflow}
            await self._call_gateway(self.principal, "submit", id=self.run, inputs=self.world.inputs, **what)
            try:
                for _ in range(max_moves):
                    if not await self._advance():
                        break
                else:
                    problems.append(f"it was still going after {max_moves:,} decisions and pauses")
                problems += self.people.unused()
            except InterlockError as error:
                problems.append(f"a person or signal in the scenario was refused: {error.message}")
            run: Run = await self._call_gateway(self.principal, "show", run=self.run)
            records = await journal.read_fresh(journal.history(self.run))
            events = [event for record in records for event in (await journal.open(record)).envelope.events]
        finally:
            await self.host.stop(0)
            await self.storage.close()
        problems += [f"it gives no reply for {each}" for each in self.script.unscripted]
        return DryRun(run, self.script, events, problems)

    async def _call_gateway(self, principal: str, verb: str, **body: Json) -> Json:
        return await self.host.gateway.handle(self.host.gateway.caller(principal), verb, body)

    async def _advance(self) -> bool:
        """Waits until the stages are idle, then decides a task, sends a signal or moves the clock to the next timer.

        Returns False if the run has ended, or if there is nothing left to do.
        """
        while (due_at := await self.storage.next_due()) is not None and due_at <= self.now:
            self.storage.claim()
            await asyncio.sleep(0.001)
        async with self.host.runs.hold(self.run) as folded:
            state = folded.state
        if state.ended:
            return False
        if await self._decide(state) or await self._signal(state):
            return True
        timed = any(state.steps[name].until for name in state.paused)
        if due_at is None or not (state.in_flight or timed or self.people.expiring & state.open_tasks.keys()):
            return False
        self.now = due_at
        return True

    async def _decide(self, state: RunState) -> bool:
        for task in views.open_tasks(state):
            requests = self.people.requests(views.task_view(state, self.ir, task))
            for principal, verb, body in requests:
                try:
                    await self._call_gateway(principal, verb, task=task.id, **body)
                except InterlockError as error:
                    if error.code != "forbidden":
                        raise
                    message = f"{principal} may not {verb} {task.step}: {error.message}"
                    raise InterlockError(error.code, message) from None
            if requests:
                return True
        return False

    async def _signal(self, state: RunState) -> bool:
        for name in (name for step in state.paused for name in state.steps[step].signals):
            payloads, sent = self.world.signals.get(name, ()), self.signalled.get(name, 0)
            if sent < len(payloads):
                self.signalled[name] = sent + 1
                self.script.used.add(("signals", name))
                await self._call_gateway(self.principal, "signal", run=self.run, name=name, value=payloads[sent])
                return True
        return False


def _instant(text: str) -> float:
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        moment = None
    if moment is None or moment.tzinfo is None:
        raise InterlockError("invalid_input", f"a scenario's now must be a time with a zone, such as {START}")
    return moment.timestamp()
