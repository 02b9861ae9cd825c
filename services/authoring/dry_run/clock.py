"""Chooses the time to which a dry run's clock jumps. This module does no I/O."""

from collections.abc import Iterator

from interlock.contracts.cel.syntax import NOW
from interlock.contracts.ir import IR, Group
from interlock.journal.run.state import RunState


def next_deadline(state: RunState, ir: IR, now: float) -> float | None:
    """Returns the next time at which the run would move by itself.

    A reminder moves nothing, so the clock passes over reminders, and the plan stage sends the missed ones as one.
    """
    return min((at for at in _deadlines(state, ir) if at is not None and at > now), default=None)


def _deadlines(state: RunState, ir: IR) -> Iterator[float | None]:
    yield from (state.steps[name].until for name in (*state.paused, *state.in_flight))
    for task in (state.tasks[name] for name in state.open_tasks):
        yield from (task.expires_at, task.escalate_at)
    for thread in (state.threads[name] for name in state.watching):
        yield from (watch.armed.until for watch in thread.watches.values())
    if ir.telemetry.time_s is not None:
        yield state.budget_from + ir.telemetry.time_s


def reads_clock(ir: IR) -> bool:
    """Whether any step or condition reads `now()`."""
    parts = (*ir.steps.values(), *(node for node in ir.nodes if not isinstance(node, Group)))
    return any(NOW in each.reads for each in parts)


def has_reminders(state: RunState) -> bool:
    return any(state.tasks[name].remind_s for name in state.open_tasks)
