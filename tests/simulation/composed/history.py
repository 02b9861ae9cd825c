"""A run's events in their stored order, each with the state just before it and the blocks that are under way."""

from dataclasses import dataclass, replace
from typing import NamedTuple

from interlock.contracts import events as e
from interlock.journal.run import fold
from interlock.journal.run.state import RunState
from tests.simulation.composed.programs import Step, lies_within


@dataclass
class Pass:
    """One thread's pass through a block, from when its interrupt is armed."""

    block: Step
    armed: e.InterruptArmed
    fired: e.InterruptFired | None = None
    fired_in: int = 0
    """The sequence of the record that holds `fired`."""
    raised: bool = False


class Moment(NamedTuple):
    event: e.Event
    sequence: int
    at: float
    """When the record was stored."""
    header: e.DecisionHeader | None
    state: RunState
    passes: dict
    """The latest pass, by the name of its thread and the index of its `try`."""

    def passes_around(self, step, name):
        passes = self.passes.values()
        return [each for each in passes if each.block in step.blocks and lies_within(name, each.armed.thread)]

    @property
    def readied(self):
        """The names of the steps that this event lets start."""
        return getattr(self.event, "ready", None) or getattr(self.event, "unlocks", ())


def moments(story, program, irs, stored_at):
    """Yields each event of a run. A moment's `state` and `passes` hold only until the next is yielded."""
    state, passes = RunState(story.run), {}
    paths = {at: {step.path: program.step(name) for name, step in ir.steps.items()} for at, ir in irs.items()}
    for message in story.messages:
        sequence, events = message.record.sequence, message.envelope.events
        header = next((each for each in events if isinstance(each, e.DecisionHeader)), None)
        for event in events:
            yield Moment(event, sequence, stored_at[sequence], header, state, passes)
            fold.apply(state, event, message)
            match event:
                case e.InterruptArmed():
                    [block] = paths[state.ir][f"{event.path}.catch[0].then[0]"].targets
                    passes[event.thread, event.handler] = Pass(block, event)
                case e.InterruptFired():
                    fired = passes[event.thread, event.handler]
                    fired.fired, fired.fired_in = event, sequence
                case e.InterruptDisarmed():
                    del passes[event.thread, event.handler]
                case e.ErrorRaised() if own := raised_by(event, passes):
                    own.raised = True
                case e.Upgraded():
                    places = state.inbox.upgrade.threads
                    moved = [(places[x.armed.thread].watches.get(x.armed.handler), x) for x in _live(passes, places)]
                    passes.clear()
                    passes.update({(new.thread, new.handler): replace(x, armed=new) for new, x in moved if new})
                case e.Reopened():
                    for name in [name for name, each in passes.items() if each.raised]:
                        del passes[name]


def _live(passes, threads):
    return [each for each in passes.values() if each.armed.thread in threads]


def raised_by(event, passes):
    """The pass whose interrupt this error is, if the error has reached the thread that entered the block."""
    named = ("interrupted", event.thread, event.failure.path)
    own = (each for each in passes.values() if (event.failure.code, each.armed.thread, each.armed.path) == named)
    return next(own, None)
