"""Decides when a dry run sends each payload in a scenario's `signals` section. This module does no I/O."""

from collections.abc import Callable, Sequence

from interlock.contracts.ir import IR, Wait
from interlock.contracts.signals import about_of, name_of
from interlock.journal.run.state import RunState
from interlock.services.authoring.dry_run.scripted import PlannedSignal, Script


class Signals:
    """The signals that a dry run has yet to send."""

    def __init__(self, script: Script, ir: IR) -> None:
        self._script, self._ir, self._unsent = script, ir, script.signals()
        self._waiting_since: dict[str, float] = {}
        self.wakes: list[float] = []
        """The times at which the signals that were last found to be delayed are due."""

    def for_wait(self, state: RunState, now: float, is_reserved: Callable[[str], bool]) -> PlannedSignal | None:
        """Takes the next signal that a `wait` step waits for, unless that step is reserved for an interrupt."""
        self.wakes = []
        for step in (step for step in state.paused if not is_reserved(step)):
            since = self._waiting_since.setdefault(step, now)
            if signal := self._first(awaited := state.steps[step].signals):
                if (due_at := signal.at if signal.after_s is None else since + signal.after_s) <= now:
                    return self._take(signal, awaited)
                self.wakes.append(due_at)
        return None

    def for_interrupt(self, state: RunState, now: float) -> PlannedSignal | None:
        """Takes the next signal that would interrupt a block which the run is inside."""
        watches = (watch for thread in state.watching for watch in state.threads[thread].watches.values())
        signal = self._first(
            armed := [name for each in watches if each.fired_at is None for name in each.armed.signals]
        )
        if signal and signal.at > now:
            self.wakes.append(signal.at)
            return None
        return signal and self._take(signal, armed)

    def _first(self, addresses: Sequence[str]) -> PlannedSignal | None:
        """Returns the first unsent signal for any of the addresses. One that is about the very thing goes first."""
        names = set(map(name_of, addresses))
        fitting = [signal for signal in self._unsent if signal.name in names or signal.name in addresses]
        return min(fitting, key=lambda signal: about_of(signal.name) is None, default=None)

    def _take(self, signal: PlannedSignal, addresses: Sequence[str]) -> PlannedSignal:
        self._unsent.remove(signal)
        self._script.used.add(("signals", signal.name))
        return signal._replace(name=next(each for each in addresses if signal.name in (each, name_of(each))))

    def unused(self) -> list[str]:
        """Returns a message for each of the scenario's own signals that was never sent.

        A plain signal that some `wait` takes may go unused.
        """
        awaited = {name for step in self._ir.steps.values() if isinstance(step, Wait) for name in step.signals}
        return [
            f"the signal {name} was never sent, as nothing was left waiting for it"
            + ("" if about_of(name) else f"; say when it comes with interrupts: {{STEP: {{signal: {name}}}}}")
            for name, payloads in self._script.world.signals.items()
            if payloads and name not in awaited and self._script.is_unused("signals", name)
        ]
