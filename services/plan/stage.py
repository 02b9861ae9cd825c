"""The plan stage: catch up, decide, and append by compare-and-set, so that of two planners one wins."""

import asyncio
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import islice
from weakref import WeakKeyDictionary

from interlock.contracts.events import Decided
from interlock.journal import routing
from interlock.journal.port import Conflict
from interlock.journal.runs import Folded, Runs
from interlock.journal.stage import Outcome
from interlock.journal.store import Journal, Message, Origin
from interlock.services.plan.agenda import Agenda
from interlock.services.plan.decide import PLANNER_VERSION
from interlock.services.plan.situation import Events

# A long stretch of `set` steps and branches is stored in pieces, so that other runs and a cancel get their turn.
_MOVES_PER_ROUND = 500


@dataclass
class _Notes:
    agenda: Agenda = field(default_factory=Agenda)
    timer_at: float | None = None


class Plan:
    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self._runs = Runs(journal)
        self._notes: WeakKeyDictionary[Folded, _Notes] = WeakKeyDictionary()

    async def __call__(self, message: Message, timer: bool) -> Outcome:
        run, through = message.envelope.run, 0 if timer else message.record.sequence
        while True:
            async with self._runs.hold(run, through) as folded:
                try:
                    if await self._decide(folded):
                        await self._set_timer(folded, message, timer)
                        return Outcome()
                except BaseException as error:
                    # The state is ahead of the journal now.
                    self._runs.forget(run)
                    if not isinstance(error, Conflict):
                        raise
            through = 0
            await asyncio.sleep(0)

    async def _decide(self, folded: Folded) -> bool:
        """Whether nothing is left to decide."""
        state, now = folded.state, self._journal.now()
        ir = await self._journal.ir(state.ir) if state.ir else None
        agenda = self._notes.setdefault(folded, _Notes()).agenda
        stream: Iterator[Events] = agenda.moves(ir, state, now, folded.position)
        moves = list(islice(stream, _MOVES_PER_ROUND))
        decided = Decided(PLANNER_VERSION, now, folded.position)
        for queue, events in routing.hand_offs(event for move in moves for event in move):
            origin = Origin(state.run, state.ir, state.inbox.trace, tuple(folded.causes), state.inbox.key)
            record = await self._journal.append("plan", queue, origin, [decided, *events], folded.lanes.get("plan", 0))
            folded.wrote("plan", record)
            folded.causes = [record.hash]
        return len(moves) < _MOVES_PER_ROUND

    async def _set_timer(self, folded: Folded, message: Message, timer: bool) -> None:
        notes = self._notes[folded]
        wake_at = notes.agenda.wake_at(folded.state)
        # A timer that this machine's clock finds early has to be set again.
        if wake_at is not None and (timer or wake_at != notes.timer_at):
            await self._journal.port.schedule(routing.PLAN, message.record, wake_at)
            notes.timer_at = wake_at
