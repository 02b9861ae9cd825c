"""One dry run: the real stages on a journal in memory, with scripted tools and people, and a clock that skips."""

import asyncio
from dataclasses import dataclass, replace
from datetime import datetime

from interlock.contracts import events as e
from interlock.contracts.errors import InterlockError
from interlock.contracts.ir import IR
from interlock.contracts.scenarios import Response
from interlock.contracts.settings import Principal
from interlock.contracts.values import Json
from interlock.contracts.views import Run, Task
from interlock.journal import views
from interlock.journal.backends.database import MEMORY
from interlock.journal.backends.sqlite import SqlitePort
from interlock.journal.state import RunState
from interlock.journal.store import Journal
from interlock.services.authoring.samples import START
from interlock.services.authoring.scripted import Script, ScriptedModel, ScriptedTool, names_of
from interlock.services.host.host import Host
from interlock.services.host.project import Project

_PERSON = "dry-run-person"
# Decisions and skips, after which a scenario that approves the same failure for ever is given up.
_MAX_MOVES = 5000


@dataclass
class Rehearsal:
    run: Run
    script: Script
    events: list[e.Event]
    trouble: list[str]
    """What the scenario itself got wrong."""


async def rehearse(
    project: Project,
    spec: str,
    ir: IR,
    script: Script,
    principal: str,
    max_moves: int = _MAX_MOVES,
    run: str = "dry-run",
) -> Rehearsal:
    return await _Stagehand(project, ir, script, script.world.as_ or principal, run).perform(spec, max_moves)


async def _tell_nobody(subject: str, view: Run | Task) -> None:
    """A dry run is watched through its journal."""


class _Stagehand:
    def __init__(self, project: Project, ir: IR, script: Script, principal: str, run: str) -> None:
        self.world, self.principal, self.script, self.run = script.world, principal, script, run
        self.principals = dict(project.settings.principals)
        settings = project.settings.model_copy(update={"journal": MEMORY, "principals": self.principals})
        self.project = replace(project, settings=settings)
        self.project.tools = {name: ScriptedTool(each.capability, self.script) for name, each in project.tools.items()}
        self.project.models = {
            name: ScriptedModel(each.capability, self.script, ir) for name, each in project.models.items()
        }
        self.now = _instant(self.world.now or START)
        self.expiring: set[str] = set()
        self.signalled: dict[str, int] = {}

    async def perform(self, spec: str, max_moves: int) -> Rehearsal:
        self.port = await SqlitePort.open(MEMORY, clock=lambda: self.now)
        journal = Journal(self.port, lambda: self.now)
        self.host = Host(self.project, journal, _tell_nobody)
        trouble: list[str] = []
        try:
            await self.host.start()
            await self._ask(self.principal, "submit", id=self.run, spec=spec, inputs=self.world.inputs)
            try:
                for _ in range(max_moves):
                    if not await self._move():
                        break
                else:
                    trouble.append(f"it was still going after {max_moves:,} decisions and pauses")
            except InterlockError as error:
                trouble.append(f"a person or signal in the scenario was refused: {error.message}")
            run: Run = await self._ask(self.principal, "show", run=self.run)
            records = await journal.read_fresh(journal.history(self.run))
            events = [event for record in records for event in (await journal.open(record)).envelope.events]
        finally:
            await self.host.stop(0)
            await self.port.close()
        trouble += [f"it gives no reply for {each}" for each in self.script.unscripted]
        return Rehearsal(run, self.script, events, trouble)

    async def _ask(self, principal: str, verb: str, **body: Json) -> Json:
        return await self.host.gateway.handle(self.host.gateway.caller(principal), verb, body)

    async def _move(self) -> bool:
        """Lets the stages do all that they can, then does the next thing. False if there is none."""
        while (due_at := await self.port.next_due()) is not None and due_at <= self.now:
            self.port.claim()
            await asyncio.sleep(0.001)
        async with self.host.gateway.runs.hold(self.run) as folded:
            state = folded.state
        if state.ended:
            return False
        if await self._decide(state) or await self._signal(state):
            return True
        timed = any(state.steps[name].until for name in state.paused)
        if due_at is None or not (state.in_flight or timed or self.expiring & state.open_tasks.keys()):
            return False
        self.now = due_at
        return True

    async def _decide(self, state: RunState) -> bool:
        for task in views.open_tasks(state):
            response = (
                None if task.id in self.expiring else self.script.turn("people", self.world.people, names_of(task.step))
            )
            if response and response.does == "expire":
                if task.expires_at is None:
                    raise InterlockError("invalid_input", f"the task of {task.step} never expires")
                self.expiring.add(task.id)
            elif response:
                roles = {*task.roles, *self.principals.get(_PERSON, Principal()).roles, "operator"}
                self.principals[_PERSON] = Principal(roles=sorted(roles))
                verb, body = _request(response, task)
                await self._ask(_PERSON, verb, task=task.id, **body)
                return True
        return False

    async def _signal(self, state: RunState) -> bool:
        for name in filter(None, (state.steps[step].signal for step in state.paused)):
            payloads, sent = self.world.signals.get(name, ()), self.signalled.get(name, 0)
            if sent < len(payloads):
                self.signalled[name] = sent + 1
                self.script.used.add(("signals", name))
                await self._ask(self.principal, "signal", run=self.run, name=name, value=payloads[sent])
                return True
        return False


def _request(response: Response, task: e.TaskOpened) -> tuple[str, dict[str, Json]]:
    if "answer" in response.model_fields_set:
        return "answer", {"value": response.answer}
    if "receipt" in response.model_fields_set:
        return "resolve", {"receipt": response.receipt}
    return (
        ("resolve", {"not_applied": True})
        if response.does == "not_applied"
        else (str(response.does), {"hash": task.hash})
    )


def _instant(text: str) -> float:
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        moment = None
    if moment is None or moment.tzinfo is None:
        raise InterlockError("invalid_input", f"a scenario's now must be a time with a zone, such as {START}")
    return moment.timestamp()
