"""The pure rules for when a planner may have a command answered in its own process, and when it must use the queue.

A fused command is stored, but addressed to no queue. It names its lease: the record whose delivery the planner keeps
unacknowledged until the run is handed off, parked or finished. After a crash that record is delivered again, and the
planner that gets it stores the command again, addressed to its stage. If the first planner was only slow, its next
compare-and-set then fails. To the commit stage, the second copy of a command is an ordinary redelivery.

A run's `Finished` may be fused under the same lease. `journal/fused_ends.py` says how that is recovered.
"""

from collections.abc import Iterator, Sequence
from typing import TypeVar

from msgspec.structs import replace

from interlock.contracts import events as e
from interlock.contracts.ir import IR
from interlock.journal import routing
from interlock.journal.run.state import OVERTIME, RunState
from interlock.journal.subjects import Queue

Leasable = e.Fusable | e.Finished
_Leased = TypeVar("_Leased", bound=Leasable)


def pending(state: RunState) -> e.Fusable | None:
    """Returns the fused command whose answer the run is still waiting for, if there is one."""
    command = state.fused
    step = state.steps[command.step] if command else None
    return command if step and step.command == command and step.status == "running" and not state.result(step) else None


def may_lease(state: RunState, event: e.Event) -> bool:
    """Whether the delivery of this event can be a lease.

    It can if every planner that received the event would append a record, whatever its clock says. Otherwise a second
    planner could acknowledge the same delivery without appending, and leave the command with no lease.
    """
    if state.halted or OVERTIME in state.threads:
        return False
    if isinstance(event, e.Result):
        step = state.steps.get(event.step)
        return step is not None and step.status == "running" and step.turn == event.turn
    return isinstance(event, e.Submitted | e.Compiled) and state.began is None


def may_fuse_end(state: RunState, ir: IR) -> bool:
    """Whether a run that has just finished may be attested and announced in the planner's process.

    Only a success may, since no round can follow it. A run with a retention needs the gateway's timer for its erasure.
    """
    return state.halted is not None and state.halted.status == "succeeded" and ir.telemetry.retention_s is None


def takes_over(command: Leasable, event: e.Event, sequence: int | None) -> bool:
    """Whether this delivery means that the fused command's planner may be gone. `sequence` is None for a timer."""
    # If a submission is redelivered to a process with no plan stage, it reaches a planner as a second `Compiled`.
    recompiled = isinstance(event, e.Compiled | e.Rejected)
    return sequence == command.lease or recompiled or (isinstance(event, e.ResumeRequested) and bool(event.retried))


def released(command: _Leased) -> _Leased:
    """Returns the same command without its lease, to be addressed to its stage."""
    return replace(command, lease=None)


def records(events: Sequence[e.Event]) -> Iterator[routing.Draft]:
    """Splits a decision as `routing.hand_offs` does, but does not queue a command whose answer is the next event."""
    return routing.hand_offs(events, map(_reader, events, [*events[1:], None]))


def _reader(event: e.Event, following: e.Event | None) -> Queue | None:
    return routing.reader(event) if isinstance(event, e.PlanEvent) and not isinstance(following, e.Report) else None
