"""Finds a run's commands that wait for a tool which has been removed. Pure.

A worker that serves every tool in its settings announces `EVERY_TOOL` among its queues. If such a worker is alive and
none serves a capability, the capability is taken to be gone. That alone changes nothing in a run: its command stays in
its queue until a worker comes, or a person cancels or upgrades the run.
"""

from collections.abc import Collection, Iterator

from interlock.contracts import events as e
from interlock.contracts import ir as i
from interlock.journal import routing
from interlock.journal.run.state import RunState
from interlock.journal.subjects import Queue

EVERY_TOOL = "_every"


def unanswered(state: RunState) -> list[e.Query | e.EffectCommand]:
    """Returns the commands that the run has given to tools and models, and has no result for."""
    steps = (state.steps[name] for name in sorted(state.in_flight))
    running = (step.command for step in steps if step.status == "running" and not state.result(step))
    return [command for command in running if isinstance(command, e.Query | e.EffectCommand)]


def unserved(state: RunState, attended: Collection[Queue]) -> list[e.Query | e.EffectCommand]:
    """Returns the unanswered commands whose capability is gone. `attended` holds the queues that have a live worker."""
    queues = ((command, routing.reader(command)) for command in unanswered(state))
    return [
        command
        for command, queue in queues
        if queue and queue not in attended and Queue(queue.stage, EVERY_TOOL) in attended
    ]


def is_stranded(state: RunState, attended: Collection[Queue]) -> bool:
    """Whether the run can do nothing more until a capability that is gone comes back."""
    if state.seen < state.inbox.last_request or not (commands := unserved(state, attended)):
        return False
    is_closing = any((each.step, each.turn) in state.inbox.abandoned for each in commands)
    return len(commands) == len(state.in_flight) and not is_closing


def may_strand(ir: i.IR, attended: Collection[Queue]) -> bool:
    """Whether a workflow uses a capability that is gone."""
    served = {queue.pool for queue in attended}
    return EVERY_TOOL in served and any(use.capability not in served for x in ir.steps.values() for use in _uses(x))


def _uses(step: i.Step) -> Iterator[i.Use]:
    if isinstance(step, i.Call | i.Effect):
        yield step.use
    elif isinstance(step, i.Agent):
        yield from (step.oracle.use, *(each.use for each in step.tools))
    yield from (each.use for each in step.assessors if isinstance(each, i.Evaluator))
    yield from (each.oracle.use for each in step.assessors if isinstance(each, i.Judge))
