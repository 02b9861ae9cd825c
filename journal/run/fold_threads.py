"""The part of the fold that starts, moves, interrupts and ends a run's threads."""

from bisect import insort
from typing import assert_never

from interlock.contracts import events as e
from interlock.journal.run.state import ROOT, Arrival, RunState, StepState, Thread, Watch


def apply(state: RunState, event: e.ThreadEvent) -> None:
    state.touched[event.thread] = None
    if isinstance(event, e.ThreadStarted):
        _start_thread(state, event)
        return
    thread = state.threads[event.thread]
    match event:
        case e.NodeEntered():
            _enter_node(state, thread, event)
        case e.ErrorRaised():
            thread.error = error = thread.error or event.failure
            for watch in thread.watches.values():
                watch.raised |= (error.code, error.path) == ("interrupted", watch.armed.path)
        case e.SlotReleased() | e.SlotAcquired() | e.ItemFinished():
            _item(state, thread, event)
        case e.InterruptArmed():
            # After a `resume`, an outer block can be armed later than an inner one. Its index is always the lower.
            thread.watches = dict(sorted((thread.watches | {event.handler: Watch(event)}).items()))
            state.watching[thread.name] = None
        case e.InterruptFired():
            watch = thread.watches[event.handler]
            watch.fired_at, watch.arrival = event.at, take_signal(state, event.signal) if event.signal else None
            _touch_items(state, thread)
        case e.InterruptDisarmed():
            disarm(state, thread, event.handler)
        case _:
            assert_never(event)


def _start_thread(state: RunState, event: e.ThreadStarted) -> None:
    thread = state.threads[event.thread] = Thread(event.thread, ROOT)
    if event.step and (fan := state.steps[event.step].fan):
        source = fan.source
        thread.parent, thread.step, thread.index = state.steps[event.step].thread, event.step, fan.started
        thread.kind = source.kind
        if source.kind in ("for_each", "effect"):
            thread.artifacts[source.item], thread.expiry[source.item] = source.items[fan.started], source.expiry
        elif source.kind == "workflow":
            thread.artifacts, thread.expiry = dict(source.items[0]), dict(source.input_expiry)
        fan.started += 1
        fan.live[thread.name] = None
        fan.busy.add(thread.name)
        state.touched[thread.parent] = None


def _enter_node(state: RunState, thread: Thread, event: e.NodeEntered) -> None:
    if event.caught is not None:
        error = {name: getattr(thread.error, name) for name in ("code", "message", "stage", "step", "path")}
        thread.artifacts[f"error@{event.caught}"] = error | event.details
    for name in thread.active:
        drop_items(state, state.steps[name])
    thread.node, thread.loops, thread.active, thread.error = event.node, event.loops, {}, None
    activate(state, thread, event.ready)


def activate(state: RunState, thread: Thread, names: tuple[str, ...]) -> None:
    """Makes steps ready to run in the thread."""
    for name in names:
        # A rollback may take over an abandoned undo. The undo's command numbers continue from where they stopped,
        # because the ledger already holds the earlier numbers.
        earlier = state.steps.get(name)
        state.steps[name] = StepState(name, thread.name, turn=earlier.turn if earlier else state.retired.get(name, 0))
        if earlier:
            state.repeated.add(name)
        thread.active[name] = None


def _item(state: RunState, thread: Thread, event: e.ItemEvent) -> None:
    if thread.step and thread.parent is not None and (fan := state.steps[thread.step].fan):
        state.touched[thread.parent] = None
        thread.slot_released = isinstance(event, e.SlotReleased)
        fan.busy.discard(thread.name)
        if isinstance(event, e.SlotAcquired):
            fan.busy.add(thread.name)
        elif isinstance(event, e.ItemFinished):
            del fan.live[thread.name]
            if thread.error:
                fan.failed[thread.name] = thread.error
            else:
                fan.collected[thread.index] = event.value
                expiries = [event.expiry] if thread.kind == "workflow" else thread.expiry.values()
                fan.expiry = min(filter(None, (fan.expiry, *expiries)), default=None)
                _drop_thread(state, thread)


def drop_items(state: RunState, step: StepState) -> None:
    """Removes what is left of a fan-out's threads."""
    for name in [*step.fan.live, *step.fan.failed] if step.fan else ():
        _drop_thread(state, state.threads[name])
    step.fan = None


def _drop_thread(state: RunState, thread: Thread) -> None:
    for handler in list(thread.watches):
        disarm(state, thread, handler)
    for name in thread.active:
        drop_items(state, state.steps[name])
    del state.threads[thread.name]


def _touch_items(state: RunState, thread: Thread) -> None:
    fans = filter(None, (state.steps[name].fan for name in thread.active))
    for item in (item for fan in fans for item in fan.live):
        state.touched[item] = None
        _touch_items(state, state.threads[item])


def take_signal(state: RunState, name: str) -> Arrival | None:
    """Marks the oldest signal of that name as taken, and returns it."""
    arrival = state.next_signal([name])
    if arrival in state.signals_returned:
        state.signals_returned.remove(arrival)
    else:
        state.signals_taken[name] = state.signals_taken.get(name, 0) + 1
    return arrival


def disarm(state: RunState, thread: Thread, handler: int) -> None:
    """Removes an interrupt, and gives back its signal if that stopped nothing."""
    watch = thread.watches.pop(handler)
    if not thread.watches:
        del state.watching[thread.name]
    if watch.arrival and not watch.raised:
        insort(state.signals_returned, watch.arrival, key=lambda arrival: arrival.sequence)
        state.touched.update(dict.fromkeys(state.steps[name].thread for name in state.paused) | state.watching)
