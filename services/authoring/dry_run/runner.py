"""Executes one dry run.

The real stages run on an in-memory journal. Tools and people are scripted, and the clock jumps to the next timer.
"""

import asyncio
from dataclasses import dataclass, replace

from interlock.contracts import events as e
from interlock.contracts.cel import expressions
from interlock.contracts.durations import LONGEST_S
from interlock.contracts.errors import InterlockError
from interlock.contracts.ir import IR
from interlock.contracts.program import Program
from interlock.contracts.scenarios import instant
from interlock.contracts.settings import Workers
from interlock.contracts.signals import about_of, name_of
from interlock.contracts.values import Json
from interlock.contracts.views import Run, Task
from interlock.journal.backends.sqlite.database import MEMORY
from interlock.journal.backends.sqlite.storage import SqliteStorage
from interlock.journal.ledger import Ledger
from interlock.journal.run import views
from interlock.journal.run.state import RunState
from interlock.journal.store import Journal, Origin
from interlock.services.authoring.dry_run import clock
from interlock.services.authoring.dry_run.interruptions import Interruptions
from interlock.services.authoring.dry_run.people import People
from interlock.services.authoring.dry_run.samples import START
from interlock.services.authoring.dry_run.scripted import Script, ScriptedModel, ScriptedTool
from interlock.services.authoring.dry_run.signals import Signals
from interlock.services.host.host import Host
from interlock.services.plan import lifecycle
from interlock.services.plan.decide import decide
from interlock.services.project import Project

# The most decisions and clock jumps in one dry run. The limit stops a scenario that keeps approving a step that keeps
# failing.
_MAX_MOVES = 5000
_MAX_SCOPES = 200
# A held call must not keep the plan stage or any other call waiting, nor be delivered again when the clock jumps.
_HOLDING = Workers.model_construct(concurrency=10_000, lease=10.0 * LONGEST_S, fuse=False)


@dataclass
class DryRun:
    """The result of a dry run."""

    run: Run
    script: Script
    events: list[e.Event]
    problems: list[str]
    """Mistakes in the scenario itself, such as a missing reply."""
    now: float
    """The time at which the dry run stopped."""
    evaluated: dict[str, list[expressions.Scope]]
    """The scopes in which each expression was first evaluated, by its source."""


async def execute_dry_run(
    project: Project,
    spec: str,
    ir: IR,
    script: Script,
    principal: str,
    max_moves: int = _MAX_MOVES,
    run: str = "dry-run",
) -> DryRun:
    runner = _Runner(project, ir, script, script.world.as_ or principal, run)
    with expressions.watched(runner.note_evaluation):
        return await runner.execute(spec, max_moves)


async def _ignore_notification(subject: str, view: Run | Task) -> None:
    """Drops the host's notifications, since the runner reads the journal directly."""


class _Runner:
    def __init__(self, project: Project, ir: IR, script: Script, principal: str, run: str) -> None:
        self.world, self.principal, self.script, self.run = script.world, principal, script, run
        self.principals = dict(project.settings.principals)
        workers = _HOLDING if self.world.interrupts else project.settings.workers
        settings = project.settings.model_copy(
            update={"journal": MEMORY, "principals": self.principals, "throttle": [], "workers": workers}
        )
        self.project = replace(project, settings=settings)
        self.project.workflows = project.workflows
        self.project.tools = {name: ScriptedTool(each.capability, self.script) for name, each in project.tools.items()}
        self.project.models = {
            name: ScriptedModel(each.capability, self.script, ir) for name, each in project.models.items()
        }
        self.now = instant(self.world.now or START)
        self.ir, self.people = ir, People(script, self.principals)
        self.program, self.signals, self.interruptions = Program(ir), Signals(script, ir), Interruptions(script)
        script.hold = self.interruptions.hold
        self.evaluated: dict[str, list[expressions.Scope]] = {}

    def note_evaluation(self, source: str, scope: expressions.Scope) -> None:
        if len(scopes := self.evaluated.setdefault(source, [])) < _MAX_SCOPES:
            scopes.append(scope)

    async def execute(self, spec: str, max_moves: int) -> DryRun:
        self.storage = await SqliteStorage.open(MEMORY, self.project.settings.workers.lease, lambda: self.now)
        self.journal = Journal(self.storage, lambda: self.now)
        self.host = Host(self.project, self.journal, _ignore_notification)
        problems: list[str] = []
        try:
            for address, entry in self.script.ledger:
                await (ledger := Ledger(self.journal, address, Origin(self.run))).refresh()
                await ledger.append(entry)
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
                problems += [*self.people.unused(), *self.signals.unused()]
            except InterlockError as error:
                problems.append(f"a person or signal in the scenario was refused: {error.message}")
            run: Run = await self._call_gateway(self.principal, "show", run=self.run)
            events = await self._events()
        finally:
            await self.host.stop(0)
            await self.storage.close()
        problems += self.interruptions.problems(_stopped(events))
        problems += [f"it gives no reply for {each}" for each in self.script.unscripted]
        return DryRun(run, self.script, events, problems, self.now, self.evaluated)

    async def _events(self) -> list[e.Event]:
        records = await self.journal.read_fresh(self.journal.history(self.run))
        return [event for record in records for event in (await self.journal.open(record)).envelope.events]

    async def _call_gateway(self, principal: str, verb: str, **body: Json) -> Json:
        return await self.host.gateway.handle(self.host.gateway.caller(principal), verb, body)

    async def _advance(self) -> bool:
        """Waits until the stages are idle, then decides a task, sends a signal or moves the clock.

        Returns False if the run has ended, or if there is nothing left to do.
        """
        state, due_at = await self._idle()
        if state.ended:
            return False
        if self.interruptions.settle(state):
            return True
        return await self._decide(state) or await self._signal(state) or self._move_clock(state, due_at)

    async def _idle(self) -> tuple[RunState, float | None]:
        """Waits until nothing more happens at this instant. Returns the run's state, and when a delivery is due."""
        while True:
            due_at = await self.storage.next_due()
            is_idle = due_at is None or due_at > self.now
            if is_idle or self.interruptions.held:
                async with self.host.runs.hold(self.run) as folded:
                    if is_idle or self._only_holds(folded.state):
                        return folded.state, due_at if is_idle else None
            self.storage.claim()
            await asyncio.sleep(0.001)

    def _only_holds(self, state: RunState) -> bool:
        """Whether the held calls are the only work in hand. To the storage, a held call is a busy stage."""
        running = {name for name in state.in_flight if state.steps[name].status == "running"}
        if not running <= self.interruptions.held or lifecycle.steer(self.program, state, self.now).events:
            return False
        return not any(decide(self.program, state, thread, self.now).events for thread in state.threads.values())

    async def _decide(self, state: RunState) -> bool:
        for task in (task for task in views.open_tasks(state) if not self.interruptions.reserves(task.step)):
            requests = self.people.requests(views.task_view(state, self.ir, task), task, self.now)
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
        deciding = {state.tasks[task].step for task in self.people.wakes.keys() & state.open_tasks.keys()}
        signal = (
            self.signals.for_wait(state, self.now, self.interruptions.reserves)
            or self.interruptions.next_signal(state, self.now, deciding)
            or self.signals.for_interrupt(state, self.now)
        )
        if signal:
            name, about = name_of(signal.name), about_of(signal.name)
            await self._call_gateway(self.principal, "signal", run=self.run, name=name, about=about, value=signal.value)
        return signal is not None

    def _move_clock(self, state: RunState, due_at: float | None) -> bool:
        """Moves the clock to the next thing that happens, if the run or the scenario is waiting for a time."""
        wakes = [self.people.wakes[task] for task in self.people.wakes.keys() & state.open_tasks.keys()]
        wakes = [at for at in (*wakes, *self.signals.wakes, *self.interruptions.wakes(state)) if at > self.now]
        timed = any(state.steps[name].until for name in state.paused)
        if not (wakes or state.in_flight or timed or self.people.expiring & state.open_tasks.keys()):
            return False
        is_busy = any(state.steps[name].status == "running" for name in state.in_flight)
        if self.interruptions.held or (clock.has_reminders(state) and not is_busy):
            due_at = clock.next_deadline(state, self.ir, self.now)
        times = [*wakes, *([] if due_at is None else [due_at])]
        if not times or (min(times) > self.script.horizon and not state.in_flight):
            return False
        self.now = min(times)
        return True


def _stopped(events: list[e.Event]) -> set[str]:
    """Returns the names of the steps that an interrupt has stopped."""
    failures = (event.failure for event in events if isinstance(event, e.ErrorRaised))
    return {failure.step for failure in failures if failure.code == "interrupted" and failure.step}
