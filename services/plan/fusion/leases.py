"""The rules of fusion: when a planner may make a read itself, and when it must hand that over after all. Pure.

A carried read is stored, but addressed to no one. It names its lease: the record whose delivery the planner keeps
unacknowledged until the run is handed off, parked or finished. So a crash brings that delivery back, and whoever gets
it addresses the read to execute. That append also stops the first holder, if it was only held up.
"""

from collections.abc import Iterator, Sequence
from itertools import zip_longest

from msgspec.structs import replace

from interlock.contracts import events as e
from interlock.journal import routing
from interlock.journal.run.state import OVERTIME, RunState
from interlock.journal.subjects import Queue

Draft = tuple[Queue | None, list[e.Event]]


def fused_read(state: RunState) -> e.Invoke | None:
    """The read that some planner is making, and that the run still waits for."""
    command = state.fused_read
    step = state.steps[command.step] if command else None
    return command if step and step.command is command and step.status == "running" and not state.result(step) else None


def may_lease(state: RunState, event: e.Event) -> bool:
    """Whether any planner would append on reading this, whatever its clock says.

    Otherwise a rival could acknowledge the same delivery without a trace, and leave the read with no lease.
    """
    if state.halted or OVERTIME in state.threads:
        return False
    if isinstance(event, e.Result):
        step = state.steps.get(event.step)
        return step is not None and step.status == "running" and step.turn == event.turn
    return isinstance(event, e.Submitted | e.Compiled) and state.began is None


def takes_over(command: e.Invoke, event: e.Event, sequence: int | None) -> bool:
    """Whether this delivery means that the read's planner may be gone. `sequence` is None for a timer."""
    # A submission that comes back to a process without plan gets here as a second `Compiled`.
    recompiled = isinstance(event, e.Compiled | e.Rejected)
    return sequence == command.lease or recompiled or (isinstance(event, e.ResumeRequested) and bool(event.retried))


def released(command: e.Invoke) -> e.Invoke:
    return replace(command, lease=None)


def records(events: Sequence[e.Event]) -> Iterator[Draft]:
    """Splits a decision as `routing.hand_offs` does, but hands over nothing that has its answer already."""
    batch: list[e.Event] = []
    for event, following in zip_longest(events, events[1:]):
        batch.append(event)
        if isinstance(event, e.PlanEvent) and not isinstance(following, e.Report) and (queue := routing.reader(event)):
            yield queue, batch
            batch = []
    if batch:
        yield None, batch
