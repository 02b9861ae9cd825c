"""The plan stage: catch up, decide, and append by compare-and-set, so that of two planners one wins."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import Protocol
from weakref import WeakKeyDictionary

from msgspec.structs import replace

from interlock.contracts import events as e
from interlock.journal import routing
from interlock.journal.run import fold
from interlock.journal.run.cache import CachedRun, RunCache
from interlock.journal.stage import Outcome
from interlock.journal.storage import Conflict
from interlock.journal.store import Journal, OpenedRecord, Origin
from interlock.services.plan.decide import PLANNER_VERSION
from interlock.services.plan.fusion import leases
from interlock.services.plan.scheduler import Scheduler

# A long stretch of `set` steps and branches is stored in pieces, so that other runs and a cancel get their turn.
_MOVES_PER_ROUND = 500


class LocalStages(Protocol):
    """The other stages in this process."""

    def can_answer(self, command: e.Invoke | e.Propose) -> bool: ...

    async def answer(self, cause: OpenedRecord, ir: str | None, event: e.Event) -> Sequence[e.Event]:
        """What they would have stored on the way from this event back to plan. Nothing, if it must be handed off."""


@dataclass
class _Notes:
    scheduler: Scheduler = field(default_factory=Scheduler)
    timer_at: float | None = None


@dataclass(slots=True, eq=False)
class _Delivery:
    """One delivery, for as long as the planner keeps it."""

    message: OpenedRecord
    timer: bool
    through: int
    fused_read: e.Invoke | None = None
    answer: Sequence[e.Event] = ()
    """To `carried`, or to the submission that was delivered."""


class Plan:
    def __init__(
        self, journal: Journal, runs: RunCache, local_stages: LocalStages | None = None, max_leases: int = 0
    ) -> None:
        """`room` is how many deliveries it may keep at once, to make reads itself."""
        self._max_leases = max_leases
        self._kept: set[_Delivery] = set()
        self._journal = journal
        self._runs = runs
        self._local_stages = local_stages
        self._notes: WeakKeyDictionary[CachedRun, _Notes] = WeakKeyDictionary()

    async def __call__(self, message: OpenedRecord, timer: bool) -> Outcome:
        await self._follow(_Delivery(message, timer, 0 if timer else message.record.sequence))
        return Outcome()

    async def start(self, message: OpenedRecord, timer: bool, compiled: Sequence[e.Event]) -> None:
        """Takes a submission, with what parse and check in this process have made of it."""
        self._runs.begin(message)
        await self._follow(_Delivery(message, timer, 0 if timer else message.record.sequence, answer=compiled))

    async def _follow(self, delivery: _Delivery) -> None:
        # The run is not held during a read, so that a cancel or a timer gets through.
        try:
            while ir := await self._plan(delivery):
                assert self._local_stages is not None and delivery.fused_read is not None
                delivery.answer = await self._local_stages.answer(delivery.message, ir, delivery.fused_read)
        finally:
            self._kept.discard(delivery)

    async def _plan(self, delivery: _Delivery) -> str | None:
        """Decides all that it can. Returns the run's IR if that ends in a read to make here."""
        run = delivery.message.envelope.run
        while True:
            async with self._runs.hold(run, delivery.through, or_later=True) as folded:
                try:
                    if await self._decide(folded, delivery):
                        await self._set_timer(folded, delivery)
                        return folded.state.ir if delivery.fused_read else None
                except BaseException as error:
                    # The state is ahead of the journal now.
                    self._runs.forget(run)
                    if not isinstance(error, Conflict):
                        raise
            delivery.through = 0
            await asyncio.sleep(0)

    async def _decide(self, folded: CachedRun, delivery: _Delivery) -> bool:
        """Whether nothing is left to decide."""
        state, local_stages = folded.state, self._local_stages
        decided = e.DecisionHeader(PLANNER_VERSION, self._journal.now(), folded.position)
        events, holds_lease = _opening(folded, delivery)
        answered = bool(events) and not isinstance(events[0], e.PlanEvent)
        for event in [decided, *events] if events else ():
            fold.apply(state, event, delivery.message)
        ir = await self._journal.ir(state.ir) if state.ir else None
        notes = self._notes.get(folded) or self._notes.setdefault(folded, _Notes())
        moves = 0
        for move in islice(notes.scheduler.moves(ir, state, decided), _MOVES_PER_ROUND):
            events += move
            moves += 1
            if local_stages and isinstance(last := move[-1], e.Propose) and local_stages.can_answer(last):
                for event in await local_stages.answer(delivery.message, state.ir, last):
                    events.append(event)
                    fold.apply(state, event, delivery.message)
        records, fused_read = list(leases.records(events)), None
        alone = holds_lease and len(records) == len(state.in_flight) == 1 and moves < _MOVES_PER_ROUND
        may_keep = alone and (delivery in self._kept or len(self._kept) < self._max_leases)
        if local_stages and may_keep and isinstance(read := events[-1], e.Invoke) and local_stages.can_answer(read):
            self._kept.add(delivery)
            fused_read = replace(read, lease=delivery.message.record.sequence)
            fold.advance(state, fused_read)
            records = [(None, [*events[:-1], fused_read])]
        # What another stage's worker could also have stored counts only if nothing else has been.
        await self._store(folded, decided, records, follows=bool(fused_read) or (answered and not folded.applied))
        delivery.fused_read, delivery.answer, delivery.through = fused_read, (), folded.position
        return moves < _MOVES_PER_ROUND

    async def _store(
        self, folded: CachedRun, decided: e.DecisionHeader, records: list[leases.Draft], follows: bool
    ) -> None:
        state = folded.state
        for queue, events in records:
            origin = Origin(state.run, state.ir, state.inbox.trace, tuple(folded.causes), state.inbox.key)
            expect = folded.position if follows else folded.lanes.get("plan", 0)
            record = await self._journal.append("plan", queue, origin, [decided, *events], expect, whole_run=follows)
            folded.planned(record, events, follows)
            follows = False

    async def _set_timer(self, folded: CachedRun, delivery: _Delivery) -> None:
        notes = self._notes[folded]
        wake_at = notes.scheduler.wake_at(folded.state)
        # A timer that this machine's clock finds early has to be set again.
        if wake_at is not None and (delivery.timer or wake_at != notes.timer_at):
            await self._journal.queues.schedule(routing.PLAN, delivery.message.record, wake_at)
            notes.timer_at = wake_at


def _opening(folded: CachedRun, delivery: _Delivery) -> tuple[list[e.Event], bool]:
    """What a decision starts with, and whether this delivery may be the lease of a read that it ends with."""
    state, event, pending = folded.state, delivery.message.event, leases.fused_read(folded.state)
    if delivery.fused_read:
        if pending != delivery.fused_read:
            return [], False
        return (list(delivery.answer), not folded.applied) if delivery.answer else ([leases.released(pending)], False)
    sequence = None if delivery.timer else delivery.message.record.sequence
    if pending and leases.takes_over(pending, event, sequence):
        return [leases.released(pending)], False
    newest = folded.position == sequence and not folded.applied
    uncompiled = state.inbox.checked is None and not state.inbox.erased
    return list(delivery.answer) if uncompiled else [], newest and leases.may_lease(state, event)
