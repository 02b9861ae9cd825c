"""The scheduler, which calls `decide` on the threads whose state has changed, until no thread can move.

It skips every other thread, so a step costs the same in a run of any size. Everything that the scheduler holds can be
worked out again from the run's state.
"""

import heapq
from collections import deque
from collections.abc import Iterator

from interlock.contracts import events as e
from interlock.contracts.ir import Call, Effect
from interlock.contracts.program import Program
from interlock.journal.run import fold
from interlock.journal.run.state import RunState
from interlock.services.plan import lifecycle, straight
from interlock.services.plan.context import Events
from interlock.services.plan.decide import decide, has_free_slot


class Scheduler:
    """One run's queue of threads to look at, with the times at which waiting threads wake."""

    def __init__(self) -> None:
        self.timer_at: float | None = None
        """When the timer that the planner last set for this run will fire."""
        self._alarms: dict[str, float] = {}
        self._by_time: list[tuple[float, str]] = []
        self._run_alarm: float | None = None
        self._without_slot: dict[str, dict[str, None]] = {}
        self._queue: deque[str] = deque()

    def moves(self, program: Program | None, state: RunState, header: e.DecisionHeader) -> Iterator[Events]:
        """Yields the events of one move after another, applying each move to the state first."""
        now = header.now
        while self._by_time and self._by_time[0][0] <= now:
            _, thread = heapq.heappop(self._by_time)
            self._alarms.pop(thread, None)
            state.touched[thread] = None
        following = self.next_in_line(program, state, now) if program else None
        if program and following and (events := straight.go_straight(program, state, now, following, None)):
            state.seen = header.seen
            yield events
            if isinstance(last := events[-1], e.Command) and (last.step, last.turn) not in state.inbox.results:
                state.touched.clear()
                return
        while events := self._next(program, state, now):
            state.seen = header.seen
            for event in events:
                fold.advance(state, event)
            yield events

    def next_in_line(self, program: Program, state: RunState, now: float) -> Call | Effect | None:
        """Does `straight.next_in_line`, unless a decision about the whole run is due or a thread waits for a time."""
        if self._alarms or state.unannounced or (following := straight.next_in_line(program, state)) is None:
            return None
        events, self._run_alarm, _ = lifecycle.steer(program, state, now)
        return None if events or lifecycle.must_announce_labels(program, state) else following

    def wake_at(self, state: RunState) -> float | None:
        """Returns the earliest time at which the run must be looked at again, if there is one."""
        if not self._by_time and self._run_alarm is None:
            return None
        while self._by_time and self._alarms.get(self._by_time[0][1]) != self._by_time[0][0]:
            heapq.heappop(self._by_time)
        times = [self._run_alarm, self._by_time[0][0] if self._by_time else None]
        return None if state.finished else min((at for at in times if at is not None), default=None)

    def _next(self, program: Program | None, state: RunState, now: float) -> Events:
        events, self._run_alarm, _ = lifecycle.steer(program, state, now)
        while not events and program and not state.finished:
            if self._without_slot and (item := self._first_with_slot(program, state)) is not None:
                self._queue.appendleft(item)
            if not self._queue:
                self._queue.extend(state.touched)
                state.touched.clear()
            if not self._queue:
                break
            events = self._look_at(program, state, self._queue.popleft(), now)
        return events or lifecycle.conclude(program, state, now)

    def _look_at(self, program: Program, state: RunState, name: str, now: float) -> Events:
        if (thread := state.threads.get(name)) is None:
            self._alarms.pop(name, None)
            return []
        events, wake_at, needs_slot = decide(program, state, thread, now)
        if wake_at is None:
            self._alarms.pop(name, None)
        elif self._alarms.get(name) != wake_at:
            self._alarms[name] = wake_at
            heapq.heappush(self._by_time, (wake_at, name))
        if needs_slot:
            self._without_slot.setdefault(needs_slot, {})[name] = None
        return events

    def _first_with_slot(self, program: Program, state: RunState) -> str | None:
        """Returns a waiting item whose fan-out now has a free slot. That item goes before any unstarted item."""
        for step, items in list(self._without_slot.items()):
            if state.steps[step].fan is None or not items:
                del self._without_slot[step]
            elif has_free_slot(program.ir, state, step):
                item = next(iter(items))
                del items[item]
                return item
        return None
