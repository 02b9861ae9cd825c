"""The part of the fold that moves a run to a new revision, as its `UpgradeRequested` event describes."""

from msgspec.structs import replace

from interlock.contracts import events as e
from interlock.journal.run import fold_threads
from interlock.journal.run.state import RunState, Thread


def apply(state: RunState, request: e.UpgradeRequested) -> None:
    assert state.began is not None
    state.revisions, state.stops, state.fused = (*state.revisions, request.revision), state.stops + 1, None
    state.began = replace(state.began, task=request.task)
    state.labels |= request.labels
    for name in request.retired:
        step = state.steps.pop(name)
        state.retired[name] = step.turn
        state.repeated.discard(name)
        state.paused.pop(name, None)
        if thread := state.threads.get(step.thread):
            thread.active.pop(name, None)
    for name, place in request.threads.items():
        _move(state, state.threads[name], place)
    for name, terms in request.fan_outs.items():
        if fan := state.steps[name].fan:
            fan.source = replace(fan.source, item=terms.item, expiry=terms.items_expiry)
            fan.expiry = terms.collected_expiry
    for name, reads in request.reads.items():
        if mutation := state.steps[name].mutation:
            state.steps[name].mutation = replace(mutation, reads=reads)


def _move(state: RunState, thread: Thread, place: e.ThreadPlace) -> None:
    thread.node, thread.loops, thread.expiry = place.node, place.loops, dict(place.expiry)
    thread.artifacts |= place.artifacts
    fold_threads.activate(state, thread, tuple(name for name in place.active if name not in thread.active))
    for handler in [each for each in thread.watches if each not in place.watches]:
        fold_threads.disarm(state, thread, handler)
    moved = {armed.handler: replace(thread.watches[old], armed=armed) for old, armed in place.watches.items()}
    thread.watches = dict(sorted(moved.items()))
