"""The plan stage: catch up, decide, and append by compare-and-set, so that of two planners one wins."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import Protocol
from weakref import WeakKeyDictionary

from msgspec.structs import replace

from interlock.contracts import events as e
from interlock.journal import fold, routing
from interlock.journal.port import Conflict
from interlock.journal.runs import Folded, Runs
from interlock.journal.stage import Outcome
from interlock.journal.store import Journal, Message, Origin
from interlock.services.plan import carrying
from interlock.services.plan.agenda import Agenda
from interlock.services.plan.decide import PLANNER_VERSION

# A long stretch of `set` steps and branches is stored in pieces, so that other runs and a cancel get their turn.
_MOVES_PER_ROUND = 500


class Neighbours(Protocol):
    """The other stages in this process."""

    def can_answer(self, command: e.Invoke | e.Propose) -> bool: ...

    async def answer(self, cause: Message, ir: str | None, event: e.Event) -> Sequence[e.Event]:
        """What they would have stored on the way from this event back to plan. Nothing, if it must be handed off."""


@dataclass
class _Notes:
    agenda: Agenda = field(default_factory=Agenda)
    timer_at: float | None = None


@dataclass(slots=True, eq=False)
class _Visit:
    """One delivery, for as long as the planner keeps it."""

    message: Message
    timer: bool
    through: int
    carried: e.Invoke | None = None
    answer: Sequence[e.Event] = ()
    """To `carried`, or to the submission that was delivered."""


class Plan:
    def __init__(self, journal: Journal, runs: Runs, neighbours: Neighbours | None = None, room: int = 0) -> None:
        """`room` is how many deliveries it may keep at once, to make reads itself."""
        self._room = room
        self._kept: set[_Visit] = set()
        self._journal = journal
        self._runs = runs
        self._neighbours = neighbours
        self._notes: WeakKeyDictionary[Folded, _Notes] = WeakKeyDictionary()

    async def __call__(self, message: Message, timer: bool) -> Outcome:
        await self._follow(_Visit(message, timer, 0 if timer else message.record.sequence))
        return Outcome()

    async def start(self, message: Message, timer: bool, compiled: Sequence[e.Event]) -> None:
        """Takes a submission, with what parse and check in this process have made of it."""
        self._runs.begin(message)
        await self._follow(_Visit(message, timer, 0 if timer else message.record.sequence, answer=compiled))

    async def _follow(self, visit: _Visit) -> None:
        # The run is not held during a read, so that a cancel or a timer gets through.
        try:
            while ir := await self._plan(visit):
                assert self._neighbours is not None and visit.carried is not None
                visit.answer = await self._neighbours.answer(visit.message, ir, visit.carried)
        finally:
            self._kept.discard(visit)

    async def _plan(self, visit: _Visit) -> str | None:
        """Decides all that it can. Returns the run's IR if that ends in a read to make here."""
        run = visit.message.envelope.run
        while True:
            async with self._runs.hold(run, visit.through, or_later=True) as folded:
                try:
                    if await self._decide(folded, visit):
                        await self._set_timer(folded, visit)
                        return folded.state.ir if visit.carried else None
                except BaseException as error:
                    # The state is ahead of the journal now.
                    self._runs.forget(run)
                    if not isinstance(error, Conflict):
                        raise
            visit.through = 0
            await asyncio.sleep(0)

    async def _decide(self, folded: Folded, visit: _Visit) -> bool:
        """Whether nothing is left to decide."""
        state, neighbours = folded.state, self._neighbours
        decided = e.Decided(PLANNER_VERSION, self._journal.now(), folded.position)
        events, holds_lease = _opening(folded, visit)
        answered = bool(events) and not isinstance(events[0], e.Control)
        for event in [decided, *events] if events else ():
            fold.apply(state, event, visit.message)
        ir = await self._journal.ir(state.ir) if state.ir else None
        notes = self._notes.get(folded) or self._notes.setdefault(folded, _Notes())
        moves = 0
        for move in islice(notes.agenda.moves(ir, state, decided), _MOVES_PER_ROUND):
            events += move
            moves += 1
            if neighbours and isinstance(last := move[-1], e.Propose) and neighbours.can_answer(last):
                for event in await neighbours.answer(visit.message, state.ir, last):
                    events.append(event)
                    fold.apply(state, event, visit.message)
        records, carried = list(carrying.records(events)), None
        alone = holds_lease and len(records) == len(state.in_flight) == 1 and moves < _MOVES_PER_ROUND
        may_keep = alone and (visit in self._kept or len(self._kept) < self._room)
        if neighbours and may_keep and isinstance(read := events[-1], e.Invoke) and neighbours.can_answer(read):
            self._kept.add(visit)
            carried = replace(read, lease=visit.message.record.sequence)
            fold.advance(state, carried)
            records = [(None, [*events[:-1], carried])]
        # What another stage's worker could also have stored counts only if nothing else has been.
        await self._store(folded, decided, records, follows=bool(carried) or (answered and not folded.applied))
        visit.carried, visit.answer, visit.through = carried, (), folded.position
        return moves < _MOVES_PER_ROUND

    async def _store(self, folded: Folded, decided: e.Decided, records: list[carrying.Draft], follows: bool) -> None:
        state = folded.state
        for queue, events in records:
            origin = Origin(state.run, state.ir, state.inbox.trace, tuple(folded.causes), state.inbox.key)
            expect = folded.position if follows else folded.lanes.get("plan", 0)
            record = await self._journal.append("plan", queue, origin, [decided, *events], expect, whole_run=follows)
            folded.planned(record, events, follows)
            follows = False

    async def _set_timer(self, folded: Folded, visit: _Visit) -> None:
        notes = self._notes[folded]
        wake_at = notes.agenda.wake_at(folded.state)
        # A timer that this machine's clock finds early has to be set again.
        if wake_at is not None and (visit.timer or wake_at != notes.timer_at):
            await self._journal.port.schedule(routing.PLAN, visit.message.record, wake_at)
            notes.timer_at = wake_at


def _opening(folded: Folded, visit: _Visit) -> tuple[list[e.Event], bool]:
    """What a decision starts with, and whether this delivery may be the lease of a read that it ends with."""
    state, event, pending = folded.state, visit.message.event, carrying.carried(folded.state)
    if visit.carried:
        if pending != visit.carried:
            return [], False
        return (list(visit.answer), not folded.applied) if visit.answer else ([carrying.released(pending)], False)
    sequence = None if visit.timer else visit.message.record.sequence
    if pending and carrying.takes_over(pending, event, sequence):
        return [carrying.released(pending)], False
    newest = folded.position == sequence and not folded.applied
    uncompiled = state.inbox.checked is None and not state.inbox.erased
    return list(visit.answer) if uncompiled else [], newest and carrying.may_lease(state, event)
