"""The plan stage. For each delivery it catches up with the run, decides, and appends the decision.

`scheduler` and `decide` choose the events, and `fusion` chooses which work stays in this process. Each append is a
compare-and-set, so if two planners decide about a run concurrently, only one decision is stored.
"""

import asyncio
from collections.abc import Sequence
from itertools import islice
from weakref import WeakKeyDictionary

from interlock.contracts import events as e
from interlock.contracts.cel import limits
from interlock.contracts.program import Program
from interlock.journal import fused_ends, routing
from interlock.journal.run import fold, views
from interlock.journal.run.cache import RunCache
from interlock.journal.run.cached_run import CachedRun
from interlock.journal.run.state import RunState
from interlock.journal.stage import Outcome
from interlock.journal.storage import Conflict, Record
from interlock.journal.store import Journal, OpenedRecord, Origin
from interlock.services.plan.decide import PLANNER_VERSION
from interlock.services.plan.fusion import leases
from interlock.services.plan.fusion.fuser import Delivery, Fuser
from interlock.services.plan.fusion.local_stages import Answer, Call
from interlock.services.plan.fusion.stretch import run_stretch
from interlock.services.plan.scheduler import Scheduler

# A long stretch of `set` steps and branches is stored in pieces, so that it cannot hold up other runs or a cancel.
_MOVES_PER_DECISION = 500
_UNANSWERED = Answer()


class Plan:
    """The stage that decides what every run does next."""

    def __init__(self, journal: Journal, runs: RunCache, fuser: Fuser | None = None, skips: bool = False) -> None:
        """Set `skips` if nothing but this stage uses `runs`. It then takes results without reading the journal."""
        self._skips = skips
        self._journal = journal
        self._runs = runs
        self._fuser = fuser or Fuser()
        self._schedulers: WeakKeyDictionary[CachedRun, Scheduler] = WeakKeyDictionary()

    async def __call__(self, message: OpenedRecord, timer: bool, compiled: Sequence[e.Event] = ()) -> Outcome:
        """Handles one delivery.

        If the message is a submission, `compiled` holds the events that this process's parse and check stages made.
        """
        if compiled:
            self._runs.begin(message)
        delivery = Delivery(message, timer, 0 if timer else message.record.sequence, answer=Answer(compiled))
        lock = self._runs.lock(message.envelope.run)
        if self._skips and not timer:
            async with lock:
                self._runs.skip_to(message)
        try:
            cached, scheduler = await self._plan(delivery, lock)
            # The run is not locked during a fused command, so that a cancel or a timer can be handled meanwhile.
            while delivery.call and (stages := self._fuser.stages):
                if isinstance(delivery.call.command, e.Invoke):
                    await run_stretch(self._journal, self._runs, stages, delivery, lock, cached, scheduler)
                else:
                    await self._fuser.call(delivery)
                if delivery.call:
                    cached, scheduler = await self._plan(delivery, lock)
        finally:
            self._fuser.release(delivery)
        if lease := delivery.abandoned_end(cached.state):
            await fused_ends.hand_over(self._journal, message.envelope.run, e.Finished, lease)
        return Outcome()

    async def _plan(self, delivery: Delivery, lock: asyncio.Lock) -> tuple[CachedRun, Scheduler]:
        """Decides until nothing can move, or a fused command is due."""
        run = delivery.message.envelope.run
        while True:
            if rest_s := limits.take_rest_s():
                await asyncio.sleep(rest_s)
                delivery.through = 0
            async with lock:
                if delivery.call and delivery.answer.stored:
                    self._runs.add_after(delivery.call.record.sequence, delivery.answer.stored)
                cached = await self._runs.load(run, delivery.through, or_later=True)
                scheduler = self._schedulers.get(cached) or self._schedulers.setdefault(cached, Scheduler())
                try:
                    if await self._decide_and_append(cached, scheduler, delivery):
                        await self._set_timer(cached, scheduler, delivery)
                        return cached, scheduler
                except BaseException as error:
                    # The cached state includes events that may not have been stored, so it is dropped.
                    self._runs.forget(run)
                    if not isinstance(error, Conflict):
                        raise
            delivery.through = 0
            await asyncio.sleep(0)

    async def _decide_and_append(self, cached: CachedRun, scheduler: Scheduler, delivery: Delivery) -> bool:
        """Makes and stores one decision. Returns whether nothing is left to decide."""
        state, opening = cached.state, delivery.opening(cached)
        header = e.DecisionHeader(PLANNER_VERSION, self._journal.now(), cached.position)
        if opening.events:
            state.seen = header.seen
            for event in opening.events:
                fold.apply(state, event, delivery.message)
        program = await self._journal.program(state.ir) if state.ir else None
        events, done = await self._decide(program, state, scheduler, header, delivery.message)
        records = list(leases.records([*opening.events, *events]))
        fused = (
            self._fuser.lease(state, program.ir, delivery, records) if program and opening.may_lease and done else None
        )
        # Where lanes do not exclude each other, planners must all use their own lane, and read back what they store.
        may_follow = self._journal.storage.lanes_exclude
        origin = Origin(state.run, state.ir, state.inbox.trace, key=state.inbox.key)
        if may_follow and self._skips and not (fused or cached.applied) and len(records) == 1:
            origin = _with_shortcut(origin, state, records[0][1][-1])
        vouches = bool(fused or origin.alone or origin.success)
        whole_run = opening.compiles or (may_follow and (vouches or opening.whole_run))
        guarded = max(whole_run, _racing_records(state, records) if may_follow else 0)
        record = await self._append(cached, origin, header, records, guarded)
        delivery.call = Call(fused, record, state.ir) if fused and record else None
        # Until now the answer was known only here, so another planner may have found nothing to do about a request,
        # and acknowledged it. Unless the append proved that there is no such request, this planner must look.
        reads_back = opening.is_answer and not (fused or (may_follow and guarded))
        delivery.answer = _UNANSWERED
        delivery.through = record.sequence if record and (fused or reads_back) else cached.position
        return done and not reads_back

    async def _decide(
        self,
        program: Program | None,
        state: RunState,
        scheduler: Scheduler,
        header: e.DecisionHeader,
        cause: OpenedRecord,
    ) -> tuple[list[e.Event], bool]:
        """Returns the run's next events, already applied to its state, and whether nothing is left to decide."""
        events: list[e.Event] = []
        ir, moves = state.ir, 0
        for move in islice(scheduler.moves(program, state, header), _MOVES_PER_DECISION):
            events += move
            moves += 1
            if state.ir != ir:
                return events, False  # The run has been upgraded, and its next moves need the new program.
            if isinstance(last := move[-1], (e.Propose, e.Prepare)):
                events += await self._fuser.answer_now(state, cause, last)
            if limits.needs_rest():
                return events, False
        return events, moves < _MOVES_PER_DECISION

    async def _append(
        self, cached: CachedRun, origin: Origin, header: e.DecisionHeader, records: list[routing.Draft], guarded: int
    ) -> Record | None:
        """Stores the records, each by compare-and-set on the plan stage's records, and returns the last.

        The first `guarded` appends conflict with a new record from any sender.
        """
        record = None
        for number, (queue, events) in enumerate(records):
            whole_run = number < guarded
            origin = origin._replace(causes=tuple(cached.causes))
            expect = cached.position if whole_run else cached.lanes.get("plan", 0)
            record = await self._journal.append("plan", queue, origin, [header, *events], expect, whole_run=whole_run)
            cached.planned(record, events, whole_run and self._journal.storage.lanes_exclude)
        return record

    async def _set_timer(self, cached: CachedRun, scheduler: Scheduler, delivery: Delivery) -> None:
        wake_at = scheduler.wake_at(cached.state)
        # A timer may fire early by this machine's clock, and must then be set again.
        if wake_at is not None and (delivery.timer or wake_at != scheduler.timer_at):
            await self._journal.queues.schedule(routing.PLAN, delivery.message.record, wake_at)
            scheduler.timer_at = wake_at


def _racing_records(state: RunState, records: list[routing.Draft]) -> int:
    """Counts a decision's records up to the last one that must not pass a request which the planner has not read.

    An effect must not be released past a signal that interrupts it, nor a task be closed past its decision.
    """
    for number in range(len(records), 0, -1) if state.watching or state.tasks else ():
        for event in records[number - 1][1]:
            is_expiry = isinstance(event, e.TaskClosed) and event.outcome == "expired"
            if is_expiry or isinstance(event, e.InterruptFired) or (state.watching and isinstance(event, e.Apply)):
                return number
    return 0


def _with_shortcut(origin: Origin, state: RunState, last: e.Event) -> Origin:
    """Adds what spares another process a read of the run, to a decision of one record that ends with `last`."""
    if isinstance(last, e.Finished):
        return origin._replace(success=views.success(state))
    return origin._replace(alone=isinstance(last, e.Command) and len(state.in_flight) == 1)
