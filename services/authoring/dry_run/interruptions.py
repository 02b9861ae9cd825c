"""Makes interrupts come at the steps that a scenario's `interrupts` section names.

A step that waits for a person, a signal or a time is simply left waiting. A step that calls a tool or a model is
*held*: its scripted reply does not come until the plan stage has seen the interrupt.
"""

import asyncio
from dataclasses import dataclass

from interlock.contracts import ir as i
from interlock.contracts.scenarios import Interruption
from interlock.contracts.signals import name_of
from interlock.contracts.tools import ToolError
from interlock.journal.run import interrupts
from interlock.journal.run.state import RunState, Watch
from interlock.services.authoring.dry_run.scripted import PlannedSignal, Script, names_of


def blocks_around(ir: i.IR, step: i.Step) -> dict[int, i.Interrupt]:
    """Returns the interrupts of the blocks that a step is inside, in any workflow, by the index of their `try`."""
    return {
        index: handler.interrupt
        for index, handler in enumerate(ir.handlers)
        if handler.interrupt and step.path.startswith(f"{handler.path}.try[")
    }


def takes_time(step: i.Step) -> bool:
    """Whether a step itself waits or calls something, so that an interrupt can come meanwhile."""
    asks = any(not isinstance(each, i.Confidence) for each in step.assessors)
    return asks or isinstance(step, i.Call | i.Agent | i.Effect | i.Ask | i.Wait)


def can_come(ir: i.IR, step: i.Step, entry: Interruption) -> bool:
    """Whether a block around the step has the entry's signal, or a time limit if the entry is `timeout`."""
    around = blocks_around(ir, step).values()
    if entry.signal:
        return any(entry.signal in each.signals for each in around)
    return any(entry.comes == "never" or each.after_s is not None for each in around)


@dataclass
class _Plan:
    """The interrupt that is to come at one execution of a step."""

    entry: Interruption
    due_at: float | None = None
    is_sent: bool = False
    has_come: bool = False
    is_stopped: bool = False
    is_over: bool = False
    release: asyncio.Event | None = None
    """The event that the step's call waits for, while it is held."""


class Interruptions:
    """The interrupts that a scenario places at steps."""

    def __init__(self, script: Script) -> None:
        self._script = script
        self._plans: dict[str, _Plan | None] = {}

    def _plan(self, step: str) -> _Plan | None:
        """Returns the interrupt that has yet to come at a step, if there is one."""
        if step not in self._plans:
            entry = self._script.next_entry("interrupts", self._script.world.interrupts, names_of(step))
            self._plans[step] = _Plan(entry, is_over=entry.comes == "never") if entry else None
        plan = self._plans[step]
        return plan if plan and not plan.is_over else None

    def reserves(self, step: str) -> bool:
        """Whether the step gets no reply, signal or decision, so that it is still there when its interrupt comes.

        People whom the scenario itself names do act, as when one of two approvals is given before a cancellation.
        """
        plan, world = self._plan(step), self._script.world
        name = next((name for name in names_of(step) if name in world.people), None)
        has_own_people = name is not None and world.people[name][0].by and not world.inherits("people", name)
        return plan is not None and not plan.entry.late and not has_own_people

    async def hold(self, step: str, is_sending: bool) -> None:
        """Returns when a step's call may be answered. Raises `ToolError` if the step was stopped meanwhile."""
        if (plan := self._plan(step)) and (is_sending if plan.entry.late else self.reserves(step)):
            plan.release = plan.release or asyncio.Event()
            await plan.release.wait()
            if plan.is_stopped:
                raise ToolError("the step was interrupted")

    @property
    def held(self) -> set[str]:
        return {step for step, plan in self._plans.items() if plan and plan.release and not plan.is_over}

    def _ready(self, state: RunState) -> list[tuple[str, _Plan]]:
        """Returns the steps that are waiting for their interrupt."""
        waiting = [*state.paused, *(state.tasks[task].step for task in state.open_tasks)]
        plans = ((step, self._plan(step)) for step in [*sorted(self.held), *waiting])
        return [(step, plan) for step, plan in plans if plan and (plan.release or not plan.entry.late)]

    def settle(self, state: RunState) -> bool:
        """Notes which interrupts have come, and releases their steps' calls. Returns whether it released any.

        Call this only when the run is idle.
        """
        released = False
        for step, plan in self._plans.items():
            if plan and not plan.is_over:
                plan.has_come = any(watch.fired_at is not None for watch in _around(state, step))
                plan.is_stopped = state.steps[step].status == "cancelled"
                plan.is_over = plan.has_come or plan.is_stopped or plan.is_sent
                if plan.is_over and plan.release:
                    plan.release.set()
                    released = True
        return released

    def next_signal(self, state: RunState, now: float, deciding: set[str]) -> PlannedSignal | None:
        """Takes the next signal that is due. `deciding` names the steps whose people have yet to act."""
        for step, plan in self._ready(state):
            if plan.entry.signal:
                if plan.due_at is None:
                    plan.due_at = self._script.interrupt_time(plan.entry, now)
                if plan.due_at <= now and (plan.entry.after or step not in deciding):
                    plan.is_sent = True
                    armed = (each for watch in reversed(_around(state, step)) for each in watch.armed.signals)
                    address = next((each for each in armed if name_of(each) == plan.entry.signal), plan.entry.signal)
                    return PlannedSignal(address, plan.entry.value)
        return None

    def wakes(self, state: RunState) -> list[float]:
        """Returns the times that the clock must reach: those of delayed signals, and the time limits that are to come.

        A wait for a signal that nobody sends runs into its block's time limit, as it would into its own `timeout`.
        """
        ready = self._ready(state)
        outlasting = [step for step, plan in ready if plan.entry.comes == "timeout"]
        outlasting += [step for step in state.paused if state.steps[step].signals and not self._is_spared(step)]
        limits = (watch.armed.until for step in outlasting for watch in _around(state, step))
        return [at for at in (*limits, *(plan.due_at for _, plan in ready)) if at is not None]

    def _is_spared(self, step: str) -> bool:
        plan = self._plans.get(step)
        return plan is not None and plan.entry.comes == "never"

    def problems(self, stopped: set[str]) -> list[str]:
        """Returns a message for each interrupt that did not come as the scenario says.

        `stopped` names the steps that an interrupt stopped.
        """
        found = []
        for step, plan in self._plans.items():
            if plan is None or (plan.has_come or step in stopped) != self._is_spared(step):
                continue
            if plan.entry.comes == "never":
                found.append(f"{step} should never be interrupted, but it was")
            elif plan.is_sent:
                found.append(f"the signal {plan.entry.signal} should interrupt {step}, but something else took it")
            else:
                why = "it was never sent" if plan.entry.late else "it did not wait that long"
                found.append(f"{_cause(plan.entry)} should come at {step}, but {why}")
        for name, entries in self._script.world.interrupts.items():
            if self._script.is_unused("interrupts", name) and any(each.comes != "never" for each in entries):
                found.append(f"an interrupt should come at {name}, which the run did not reach")
        return found


def _around(state: RunState, step: str) -> list[Watch]:
    thread = state.threads.get(state.steps[step].thread)
    return interrupts.around(state, thread) if thread and step in thread.active else []


def _cause(entry: Interruption) -> str:
    return f"the signal {entry.signal}" if entry.signal else "the time limit"
