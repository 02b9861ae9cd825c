"""The planner's side of fusion: which commands it answers in its own process, and which deliveries it keeps."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from msgspec.structs import replace

from interlock.contracts import events as e
from interlock.journal.routing import Draft
from interlock.journal.run import fold
from interlock.journal.run.cache import CachedRun
from interlock.journal.run.state import RunState
from interlock.journal.store import OpenedRecord
from interlock.services.plan.fusion import leases
from interlock.services.plan.fusion.local_stages import LocalStages


class Opening(NamedTuple):
    """The events that a decision starts with, and whether the current delivery may be the next fused read's lease."""

    events: Sequence[e.Event] = ()
    may_lease: bool = False


@dataclass(slots=True, eq=False)
class Delivery:
    """One message to the plan stage, for as long as the planner keeps it unacknowledged."""

    message: OpenedRecord
    timer: bool
    through: int
    """The sequence up to which the run must be read before the next decision. 0 reads the run to its end."""
    fused_read: e.Invoke | None = None
    """The fused read for which this delivery is the lease."""
    answer: Sequence[e.Event] = ()
    """The events that the local stages returned for `fused_read`, or for the delivered submission."""

    def opening(self, cached: CachedRun) -> Opening:
        """Starts a decision with the local stages' answer, or by handing an unanswered fused read to execute."""
        state, event, pending = cached.state, self.message.event, leases.fused_read(cached.state)
        if self.fused_read:
            if pending != self.fused_read:
                return Opening()
            return Opening(self.answer, not cached.applied) if self.answer else Opening([leases.released(pending)])
        sequence = None if self.timer else self.message.record.sequence
        if pending and leases.takes_over(pending, event, sequence):
            return Opening([leases.released(pending)])
        newest = cached.position == sequence and not cached.applied
        uncompiled = state.inbox.checked is None and not state.inbox.erased
        return Opening(self.answer if uncompiled else (), newest and leases.may_lease(state, event))


@dataclass
class Fuser:
    """Answers a planner's commands with local stages where the rules allow. With no `stages`, it fuses nothing."""

    stages: LocalStages | None = None
    max_leases: int = 0
    """The most deliveries that the planner may hold unacknowledged as leases at the same time."""
    _kept: set[Delivery] = field(default_factory=set)

    async def verify(self, state: RunState, cause: OpenedRecord, proposal: e.Propose) -> Sequence[e.Event]:
        """Runs the gate on a proposed value in this process, and applies the result to the state."""
        events = await self.stages.answer(cause, state.ir, proposal) if self.stages else ()
        for event in events:
            fold.apply(state, event, cause)
        return events

    def address(
        self, cached: CachedRun, delivery: Delivery, opening: Opening, decided: list[e.Event], done: bool
    ) -> tuple[list[Draft], e.Invoke | None, bool]:
        """Splits a decision into records. If the decision ends with a read that is the run's only work, fuses the read.

        Returns the records, the fused read, and whether to append by compare-and-set on the whole run. That kind of
        append is needed for a fused read, and for an answer that another stage's worker could have stored too.
        """
        state, events = cached.state, [*opening.events, *decided]
        records = list(leases.records(events))
        alone = opening.may_lease and done and len(records) == len(state.in_flight) == 1
        may_keep = alone and (delivery in self._kept or len(self._kept) < self.max_leases)
        if self.stages and may_keep and isinstance(read := events[-1], e.Invoke) and self.stages.can_read(read):
            self._kept.add(delivery)
            fused = replace(read, lease=delivery.message.record.sequence)
            fold.advance(state, fused)
            return [(None, [*events[:-1], fused])], fused, True
        answered = bool(opening.events) and not isinstance(opening.events[0], e.PlanEvent)
        return records, None, answered and not cached.applied

    async def read(self, delivery: Delivery, ir: str) -> None:
        """Makes the delivery's fused read, and keeps the answer for the next decision."""
        assert self.stages is not None and delivery.fused_read is not None
        delivery.answer = await self.stages.answer(delivery.message, ir, delivery.fused_read)

    def release(self, delivery: Delivery) -> None:
        """Stops counting the delivery against `max_leases`."""
        self._kept.discard(delivery)
